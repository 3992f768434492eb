"""The report, in Chromium."""

import json
import os
import re
import shutil
import subprocess
import urllib.request
from contextlib import contextmanager

from support.scratch import Scratch

ELEMENT = "element-6066-11e4-a52e-4f735466cecf"
FLAGS = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]


@contextmanager
def browser(scratch: Scratch):
    """Yields a function that sends one WebDriver command."""
    path = os.pathsep.join(["/usr/bin", "/bin"])
    driver = shutil.which("chromedriver", path=path)
    assert driver, "Install the packages chromium and chromium-driver."
    env = scratch.base_env | {"PATH": path, "TMPDIR": "/dev/shm"}
    with subprocess.Popen([driver, "--port=0"], env=env, stdout=subprocess.PIPE, text=True) as own:
        try:
            port = next(m[1] for line in own.stdout if (m := re.search(r"ly on port (\d+)", line)))
            url = f"http://127.0.0.1:{port}/session"

            def send(command, method="POST", **body):
                request = urllib.request.Request(
                    url + command, json.dumps(body).encode(), method=method
                )
                with urllib.request.urlopen(request) as response:
                    return json.load(response)["value"]

            options = {"args": FLAGS + ["--no-sandbox"] * (os.geteuid() == 0)}
            session = send("", capabilities={"alwaysMatch": {"goog:chromeOptions": options}})
            url += "/" + session["sessionId"]
            try:
                yield send
            finally:
                send("", "DELETE")
        finally:
            own.terminate()


def test_it_opens_with_the_tally_and_its_results_sort_and_filter(scratch: Scratch) -> None:
    scratch.configure("agents.echo", command=["/bin/sh", "-c", "head -n 1"])
    attack = "<script>document.title='taken'</script>"
    answers = [("sales", 10, attack), ("billing", -2, "refund"), ("sales", 9.5, "quote")]
    items = [json.dumps(dict(zip(["team", "cost", "why"], it, strict=True))) for it in answers]
    schema = {"properties": {"team": {"enum": ["billing", "sales"]}, "cost": {}, "why": {}}}
    with scratch.serve() as server:
        reply = server.run(
            items=[{"id": item} for item in items], task="{{id}}", result_schema=schema
        )
    page = scratch.root / "report.html"
    command = [scratch.binary, "report", reply["run_id"], "--output", page]
    subprocess.run(
        command, env=scratch.base_env | scratch.server_env, cwd=scratch.project, check=True
    )

    with browser(scratch) as send:

        def each(selector, expression="it.textContent"):
            script = f"return [...document.querySelectorAll(arguments[0])].map(it => {expression})"
            return send("/execute/sync", script=script, args=[selector])

        def use(selector, action, **body):
            element = send("/element", using="css selector", value=selector)[ELEMENT]
            send(f"/element/{element}/{action}", **body)

        costs = "#results tbody tr:not([hidden]) td:nth-child(4)"
        send("/url", url=page.as_uri())
        assert each("h2")[:3] == ["Tally of team", "Results", "The run"]
        wide, narrow = each(".chart div div", "it.offsetWidth")
        assert abs(wide - 2 * narrow) < 5 < narrow
        use("#results th:nth-child(4) button", "click")
        assert each(costs) == ["-2", "9.5", "10"]
        use("#results th:nth-child(4) button", "click")
        use("#filter", "value", text="SALES")
        assert (each(costs), each("#shown")) == (["10", "9.5"], ["2 of 3"])
        assert attack in each("#results td") and each("title") != ["taken"]
