//! An HTTP client that is safe to hand a key to.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};

const CONNECT_LIMIT: Duration = Duration::from_secs(30);

/// The URL, if it is a plain `http` or `https` one.
pub fn endpoint(url: &str) -> Option<Uri> {
    url.trim().parse().ok().filter(|uri: &Uri| {
        matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some()
    })
}

/// It follows no redirect, and uses the system's certificates and proxy variables.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds in a fraction of the time"
)]
pub fn for_endpoint(endpoint: &Uri) -> ureq::Agent {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_connect(Some(CONNECT_LIMIT))
        .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")));
    // A proxy's loopback is not ours.
    if is_loopback(endpoint) { config.proxy(None) } else { config }.build().new_agent()
}

fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
