//! The one place that the relay's requests may go.

use hyper::Uri;
use reqwest::Url;

pub struct Upstream {
    /// The scheme and host.
    pub origin: String,
    /// The path below which requests have to stay.
    pub prefix: String,
}

impl Upstream {
    pub fn new(base_url: &Uri) -> Option<Self> {
        Some(Self {
            origin: format!("{}://{}", base_url.scheme()?, base_url.authority()?),
            prefix: base_url.path().trim_end_matches('/').to_owned(),
        })
    }

    /// Where a request for `target` goes, unless that is outside the base URL.
    pub fn resolve(&self, target: &Uri) -> Option<Url> {
        let rest = target.path().strip_prefix(&self.prefix)?;
        let is_below = rest.is_empty() || rest.starts_with('/');
        let climbs = rest.to_ascii_lowercase().replace("%2e", ".").contains("..");
        if !is_below || climbs || target.host().is_some() {
            return None;
        }
        Url::parse(&format!("{}{}", self.origin, target.path_and_query()?)).ok()
    }
}
