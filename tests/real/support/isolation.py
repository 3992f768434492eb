"""The inside of .ci/isolated, where no agent can reach a real model."""

import fcntl
import os
import socket
import struct
from pathlib import Path

SIOCSIFFLAGS = 0x8914
IFF_UP = 0x1


def is_in_force() -> bool:
    # Some kernels put tunnel devices in every namespace, so routes are what counts.
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    return not routes and "PARALLEL_TEST_SCRATCH" in os.environ


def bring_loopback_up() -> None:
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
