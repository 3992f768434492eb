//! An HTTP client that is safe to hand a key to.

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::OsString;
use std::net::IpAddr;
use std::time::Duration;

use hyper::Uri;
use reqwest::{Certificate, ClientBuilder, NoProxy, Proxy, Url, redirect};

type Environment = BTreeMap<String, OsString>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const CERTIFICATE_VARIABLES: [&str; 4] =
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CODEX_CA_CERTIFICATE"];

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The value is not quoted, since it may hold a password.
    #[error("{0} is not a proxy's URL; write it as http://HOST:PORT, or unset it")]
    Proxy(&'static str),
    #[error("cannot set up HTTP: {}", root_cause(.0))]
    Build(#[from] reqwest::Error),
}

/// The URL, if it is a plain `http` or `https` one.
pub fn endpoint(url: &str) -> Option<Uri> {
    Url::parse(url).ok()?;
    url.trim().parse().ok().filter(|uri: &Uri| {
        matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some()
    })
}

/// A client for code with no runtime. Reading a response has no timeout.
pub fn blocking(
    endpoint: &Uri,
    env: &Environment,
) -> Result<reqwest::blocking::Client, ClientError> {
    let builder = builder(endpoint, env)?;
    Ok(reqwest::blocking::ClientBuilder::from(builder).timeout(None).build()?)
}

/// A client that connects as an agent with this environment would.
pub fn asynchronous(endpoint: &Uri, env: &Environment) -> Result<reqwest::Client, ClientError> {
    Ok(builder(endpoint, env)?.build()?)
}

/// The outer errors only say that a request failed.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.last().unwrap_or(error).to_string()
}

/// The client follows no redirect, and uses the system's certificates and proxy variables.
fn builder(endpoint: &Uri, env: &Environment) -> Result<ClientBuilder, ClientError> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds much faster")]
    let provider = rustls::crypto::ring::default_provider();
    // Installing fails only if a provider is installed already.
    let _ = provider.install_default();
    let mut builder = reqwest::Client::builder()
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
        .no_proxy();
    if let Some(proxy) = proxy_for(endpoint, env)? {
        builder = builder.proxy(proxy);
    } else if endpoint.scheme_str() == Some("http") {
        // Reading the system's certificates costs more than the rest of a short item.
        return Ok(builder.tls_certs_only([]));
    }
    Ok(builder.tls_certs_merge(added_certificates(env)))
}

/// The authorities that the agent CLIs are told to trust. Like Node.js, this passes over a bad file.
fn added_certificates(env: &Environment) -> Vec<Certificate> {
    let files = CERTIFICATE_VARIABLES.iter().filter_map(|name| std::fs::read(env.get(*name)?).ok());
    files.filter_map(|pem| Certificate::from_pem_bundle(&pem).ok()).flatten().collect()
}

/// Follows curl's rules. reqwest's own prefer upper case, and take an empty variable for a choice.
fn proxy_for(endpoint: &Uri, env: &Environment) -> Result<Option<Proxy>, ClientError> {
    let first_set = |names: &[&'static str]| {
        names.iter().find_map(|name| {
            Some((*name, env.get(*name)?.to_str().filter(|value| !value.is_empty())?))
        })
    };
    let exempt = first_set(&["no_proxy", "NO_PROXY"]).unwrap_or_default().1;
    // A proxy's loopback is not ours, and to reqwest `*` covers names but no addresses.
    if is_loopback(endpoint) || exempt == "*" {
        return Ok(None);
    }
    let chosen = first_set(match endpoint.scheme_str() {
        Some("https") => &["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"],
        _ => &["http_proxy", "all_proxy", "ALL_PROXY"],
    });
    let Some((name, value)) = chosen else { return Ok(None) };
    let url = if value.contains("://") { value.to_owned() } else { format!("http://{value}") };
    // reqwest would pass over any other scheme, and connect directly.
    let schemes = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"];
    let url = Url::parse(&url).ok().filter(|url| schemes.contains(&url.scheme()));
    let proxy = url.and_then(|url| Proxy::all(url).ok()).ok_or(ClientError::Proxy(name))?;
    Ok(Some(proxy.no_proxy(NoProxy::from_string(exempt))))
}

fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
