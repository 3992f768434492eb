"""A loopback server with one thing to fetch for each of cargo, npm, pip and git."""

import hashlib
import io
import json
import tarfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from support.scratch import Scratch
from support.secrets import plant


def pack(archive: Path, files: dict[str, str]) -> None:
    with tarfile.open(archive, "w:gz") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))


def publish(folder: Path, url: str) -> None:
    """A crate and an npm package, both named `say`."""
    manifest = '[package]\nname = "say"\nversion = "1.0.0"\n'
    pack(folder / "say.crate", {"say-1.0.0/Cargo.toml": manifest, "say-1.0.0/src/lib.rs": ""})
    checksum = hashlib.sha256((folder / "say.crate").read_bytes()).hexdigest()
    crate = {"name": "say", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
    package = {"name": "say", "version": "1.0.0", "dist": {"tarball": f"{url}/say.tgz"}}
    pack(folder / "say.tgz", {"package/package.json": json.dumps(package)})
    indexes = {
        "cargo/config.json": {"dl": f"{url}/{{crate}}.crate"},
        "cargo/3/s/say": crate,
        "npm/say": {"name": "say", "versions": {"1.0.0": package}},
    }
    plant(folder, {name: json.dumps(index) for name, index in indexes.items()})


@contextmanager
def registries(scratch: Scratch, wheels: Path) -> Iterator[str]:
    """Yields the URL under which `cargo`, `npm`, `wheels` and `repository` are served."""
    folder = scratch.root / "registries"
    folder.mkdir()
    (folder / "wheels").symlink_to(wheels)
    (folder / "repository").symlink_to(scratch.project / ".git")
    scratch.git("update-server-info")
    handler = partial(SimpleHTTPRequestHandler, directory=str(folder))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        publish(folder, url)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield url
        finally:
            server.shutdown()
