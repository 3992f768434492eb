"""A test certificate authority, and a proxy that tunnels to one loopback port."""

import select
import socket
import ssl
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

# Only the proxy knows where this is.
PROXIED_HOST = "model.invalid"


def authority(file: Path, hosts: Iterable[str] = (PROXIED_HOST,)) -> ssl.SSLContext:
    """Writes a new authority's certificate to `file`, and returns a server that it vouches for."""
    own_key, server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now, day = datetime.now(UTC), timedelta(days=1)

    def issue(name: str, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType) -> bytes:
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={n}") for n in (file.stem, name))
        serial = x509.random_serial_number()
        draft = x509.CertificateBuilder(
            issuer, subject, key.public_key(), serial, now - day, now + day
        )
        signed = draft.add_extension(extension, critical=False).sign(own_key, hashes.SHA256())
        return signed.public_bytes(Encoding.PEM)

    file.write_bytes(issue(file.stem, own_key, x509.BasicConstraints(ca=True, path_length=None)))
    names = [x509.IPAddress(ip_address("127.0.0.1")), *map(x509.DNSName, hosts)]
    server = file.with_suffix(".server")
    server.write_bytes(
        issue("server", server_key, x509.SubjectAlternativeName(names))
        + server_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(server)
    return context


@contextmanager
def proxy_to(port: int) -> Iterator[tuple[str, list[str]]]:
    """Yields the proxy's URL, and the list of the addresses that it is asked for."""
    asked: list[str] = []

    class Tunnel(BaseHTTPRequestHandler):
        def do_CONNECT(self) -> None:
            asked.append(self.path)
            with socket.create_connection(("127.0.0.1", port)) as far, suppress(ConnectionError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {far: self.connection, self.connection: far}
                while data := (end := select.select(other, [], [])[0][0]).recv(1 << 16):
                    other[end].sendall(data)

    with ThreadingHTTPServer(("127.0.0.1", 0), Tunnel) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()
