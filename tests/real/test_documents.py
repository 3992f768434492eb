"""Images, PDFs and Word files, written by other libraries, on their way to a model."""

import base64
import io
import json
import subprocess
import zipfile
from pathlib import Path

import docx
import pytest
from fpdf import FPDF
from PIL import Image

from support.builtin import Builtin
from support.model import MockModel
from support.scratch import Scratch, results

CHECK = Path(__file__).parent / "support" / "sdk_check.py"
WORDS = "Total due 42 euros"


def picture() -> bytes:
    file = io.BytesIO()
    Image.new("RGB", (64, 48), "teal").save(file, "PNG")
    return file.getvalue()


def pdf(*pages, password=None) -> bytes:
    """A page of `None` is a scan."""
    document = FPDF()
    document.set_font("helvetica")
    if password is not None:
        document.set_encryption(owner_password="owner", user_password=password)
    for text in pages:
        document.add_page()
        if text is None:
            document.image(io.BytesIO(picture()))
        else:
            document.cell(text=text)
    return bytes(document.output())


def receipts(scratch: Scratch) -> dict[str, bytes]:
    files = {"my receipt.png": picture(), "bill.pdf": pdf(WORDS)}
    for name, content in files.items():
        (scratch.project / name).write_bytes(content)
    return files


def was_sent(content: bytes, model: MockModel) -> bool:
    encoded = base64.b64encode(content).decode()
    return any(encoded in json.dumps(request.body) for request in model.requests)


def test_an_agent_with_no_tools_is_sent_each_file_unasked_in_the_sdks_types(
    agent: Builtin, scratch: Scratch, tools: Path
) -> None:
    files = receipts(scratch)
    agent.configure(tools=[])
    agent.model.behaviour = lambda _: "42"

    with scratch.serve() as server:
        reply = server.run(task="What is due?", items=list(files))

    assert (reply["completed"], len(agent.model.requests)) == (2, 2), reply
    assert all(was_sent(content, agent.model) for content in files.values())
    cases = [(f"{agent.api} request", request.body) for request in agent.model.requests]
    command = [tools / "sdks/bin/python", "-P", CHECK]
    faults = subprocess.check_output(command, input=json.dumps(cases), text=True)
    assert json.loads(faults) == [None, None]


@pytest.mark.parametrize("preset", ["claude", "codex", "gemini", "qwen", "opencode"])
def test_a_cli_hands_its_model_the_files_that_it_can(
    scratch: Scratch, model: MockModel, preset: str
) -> None:
    files = receipts(scratch)
    model.behaviour = lambda _: "42"
    scratch.add_agent(preset, model)

    with scratch.serve() as server:
        reply = server.run(task="What is due? {{content}}", items=list(files))

    if preset == "gemini":
        assert [item.get("reason") for item in reply["items"]] == ["unreadable", None]
    else:
        assert reply["completed"] == 2, reply
        # Qwen Code makes a JPEG of it.
        assert was_sent(b"\xff\xd8\xff" if preset == "qwen" else files["my receipt.png"], model)
    if preset in ("codex", "gemini"):
        assert any(WORDS in request.text for request in model.requests)
    else:
        assert was_sent(files["bill.pdf"], model)


def test_an_agent_that_takes_only_text_gets_that_or_the_cause(scratch: Scratch) -> None:
    memo = docx.Document()
    memo.add_paragraph("Fish & chips\tfor two")
    for cell, text in zip(memo.add_table(1, 2).rows[0].cells, "ab", strict=True):
        cell.text = text
    memo.save(scratch.project / "memo.docx")
    with zipfile.ZipFile(scratch.project / "bomb.docx", "w", zipfile.ZIP_DEFLATED, True, 1) as bomb:
        bomb.writestr("word/document.xml", bytes(257 << 20))
    files = {
        "mixed.pdf": pdf(WORDS, None),
        "no-copying.pdf": pdf(WORDS, password=""),
        "scan.pdf": pdf(None),
        "locked.pdf": pdf(WORDS, password="secret"),
        "cut.pdf": pdf(WORDS)[:300],
    }
    for name, content in files.items():
        (scratch.project / name).write_bytes(content)
    scratch.configure("agents.echo", command=["/bin/cat"])

    with scratch.serve() as server:
        rows = results(server.run(task="{{content}}", items=["memo.docx", *files, "bomb.docx"]))
        pieces = results(server.run(task="{{content}}", items_glob="chunks:13 no-*.pdf"))

    assert [row["answer"] for row in rows[:3]] == [
        "Fish & chips\tfor two\na\tb",
        f"{WORDS}\n\n[Page 2 has no text. It may be a scan.]",
        WORDS,
    ]
    for row, cause in zip(rows[3:], ["scan", "password", "damaged", "256 MiB"], strict=True):
        assert row["reason"] == "unreadable" and cause in row["detail"], row
    assert [piece["answer"] for piece in pieces] == ["Total due 42", "euros"]
