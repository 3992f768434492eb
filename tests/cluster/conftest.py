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
    yield Submitter(cluster, engine)
    cluster.run("scancel", "--user=root")
