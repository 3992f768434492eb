import fcntl
import os
import socket
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support.model import MockModel  # noqa: E402
from support.scratch import Scratch  # noqa: E402

SIOCSIFFLAGS = 0x8914
IFF_UP = 0x1


def pytest_sessionstart() -> None:
    """Refuses to run where an agent could reach a real model, then brings loopback up."""
    # Some kernels put tunnel devices in every namespace, so routes are what counts.
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    if routes or "PARALLEL_TEST_SCRATCH" not in os.environ:
        raise pytest.UsageError("Run these tests through .ci/real-agents, which isolates them.")
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


@pytest.fixture(scope="session")
def tools() -> Path:
    """The folder that .ci/install-agents filled."""
    return Path(os.environ["PARALLEL_TEST_TOOLS"])


@pytest.fixture(scope="session")
def binary() -> Path:
    path = Path(os.environ["PARALLEL_BINARY"])
    assert path.is_file(), f"{path} is missing: run cargo build, or set PARALLEL_BINARY"
    return path


@pytest.fixture
def scratch(binary: Path) -> Scratch:
    return Scratch(Path(tempfile.mkdtemp(dir=os.environ["PARALLEL_TEST_SCRATCH"])), binary)


@pytest.fixture
def model() -> Iterator[MockModel]:
    with MockModel() as mock:
        yield mock
