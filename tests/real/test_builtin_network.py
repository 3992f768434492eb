"""How the built-in agent reaches its endpoint: redirects, certificates and proxies."""

import pytest

from support.builtin import Builtin, one_api
from support.model import MockModel
from support.scratch import KEY
from support.tls import PROXIED_HOST, authority, proxy_to
from support.wires import HttpError


@pytest.mark.parametrize("status", [302, 307])
def test_no_redirect_is_followed(agent: Builtin, status: int) -> None:
    with MockModel() as elsewhere:
        location = {"Location": f"{elsewhere.url}/v1/messages"}
        result = agent.run(HttpError(status, headers=location))

    assert result["detail"].startswith("HTTP ") and f" {status}" in result["detail"], result
    assert elsewhere.requests == []


@pytest.mark.parametrize("trusted", ["own.pem", "other.pem"])
def test_https_needs_a_trusted_certificate(agent: Builtin, trusted: str) -> None:
    root = agent.scratch.root
    authority(root / "other.pem")
    with MockModel(tls=authority(root / "own.pem")) as secure:
        agent.configure(base_url=secure.url)
        result = agent.run(env={"SSL_CERT_FILE": str(root / trusted)})

    if trusted == "own.pem":
        assert result["status"] == "completed", result
        assert [request.key for request in secure.requests] == [KEY]
    else:
        assert "certificate" in result["detail"], result
        assert secure.requests == []


@pytest.mark.parametrize("host", [PROXIED_HOST, "127.0.0.1"])
def test_a_proxy_is_used_except_for_loopback(agent: Builtin, host: str) -> None:
    trusted = agent.scratch.root / "own.pem"
    with MockModel(tls=authority(trusted)) as secure, proxy_to(secure.port) as (proxy, asked):
        agent.configure(base_url=f"https://{host}:{secure.port}")
        result = agent.run(env={"SSL_CERT_FILE": str(trusted), "HTTPS_PROXY": proxy})

    assert result["status"] == "completed", result
    assert asked == ([f"{host}:{secure.port}"] if host == PROXIED_HOST else [])


# It reaches the test's own servers, and is not exempt from proxies as loopback is.
OWN_HOST = "0.0.0.0"


@one_api
@pytest.mark.parametrize(
    ("scheme", "variables", "is_proxied"),
    [
        ("https", {"https_proxy": "{proxy}", "HTTPS_PROXY": "{other}"}, True),
        ("https", {"https_proxy": "", "HTTPS_PROXY": "{proxy}", "ALL_PROXY": "{other}"}, True),
        ("https", {"all_proxy": "{bare}"}, True),
        ("https", {"http_proxy": "{proxy}", "HTTP_PROXY": "{proxy}"}, False),
        ("https", {"https_proxy": "{proxy}", "NO_PROXY": "*"}, False),
        ("https", {"https_proxy": "{proxy}", "no_proxy": "a.invalid, 0.0.0.0/8"}, False),
        ("https", {"https_proxy": "{proxy}", "no_proxy": "a.invalid", "NO_PROXY": "*"}, True),
        ("http", {"http_proxy": "{other}"}, True),
        ("http", {"HTTP_PROXY": "{other}", "https_proxy": "{other}"}, False),
    ],
)
def test_proxy_variables_are_read_as_curl_reads_them(
    agent: Builtin, scheme: str, variables: dict[str, str], is_proxied: bool
) -> None:
    with (
        MockModel(tls=authority(agent.scratch.root / "own.pem")) as secure,
        proxy_to(secure.port) as (proxy, asked),
        MockModel() as other,
    ):
        port = secure.port if scheme == "https" else agent.model.port
        agent.configure(base_url=f"{scheme}://{OWN_HOST}:{port}")
        urls = {"proxy": proxy, "bare": proxy.removeprefix("http://"), "other": other.url}
        env = {name: value.format(**urls) for name, value in variables.items()}
        result = agent.run(env=env | {"SSL_CERT_FILE": str(agent.scratch.root / "own.pem")})

    if scheme == "https":
        # Either way it gets as far as the certificate, which is for another name.
        assert "certificate" in result["detail"], result
        assert len(asked) == is_proxied
    else:
        assert (len(other.requests), len(agent.model.requests)) == (is_proxied, not is_proxied)


@one_api
@pytest.mark.parametrize("relay", [False, True])
def test_a_bad_proxy_variable_is_named_and_not_passed_over(agent: Builtin, relay: bool) -> None:
    agent.configure(base_url=f"http://{OWN_HOST}:{agent.model.port}", relay=relay)

    result = agent.run(env={"http_proxy": f"ftp://me:hunter2@127.0.0.1:{agent.model.port}"})

    assert "http_proxy is not a proxy's URL" in result["detail"], result
    assert "hunter2" not in result["detail"] and agent.model.requests == []


@one_api
def test_plain_http_needs_no_certificates(agent: Builtin) -> None:
    nothing = str(agent.scratch.root / "nothing")

    result = agent.run("Done.", env={"SSL_CERT_FILE": nothing, "SSL_CERT_DIR": nothing})

    assert result["status"] == "completed", result
