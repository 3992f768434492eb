from collections.abc import Iterator

import pytest

pytest.register_assert_rewrite("support", "submitter")

from machines import Cluster  # noqa: E402
from submitter import Submitter  # noqa: E402


@pytest.fixture(scope="session")
def cluster() -> Cluster:
    return Cluster()


@pytest.fixture(params=["slurm", "ssh"])
def engine(request: pytest.FixtureRequest) -> str:
    return request.param


@pytest.fixture
def user(cluster: Cluster, engine: str) -> Iterator[Submitter]:
    cluster.make_ready()
    user = Submitter(cluster, engine)
    yield user
    # Shown only if the test failed.
    for log in (cluster.root / "slurm/controller.log", *user.state.glob("runs/*/journal.jsonl")):
        print(*log.read_text().splitlines()[-15:], sep="\n")
    cluster.run("scancel", "--user=root")
