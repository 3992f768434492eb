//! The variables that every subagent gets. Everything else has to be named.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use super::preset;
use crate::config::credentials::is_unexpanded;
use crate::sys::{files, process};

pub type Environment = BTreeMap<String, OsString>;

const FALLBACK_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

#[rustfmt::skip]
pub const BASE: &[&str] = &[
    "HOME", "USER", "LOGNAME", "PATH", "SHELL",
    "LANG", "LANGUAGE", "LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_NUMERIC", "LC_TIME", "TZ",
    "TMPDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME",
    "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO",
    "CARGO_HOME", "RUSTUP_HOME", "GOPATH", "GOROOT", "JAVA_HOME", "NVM_DIR", "PYENV_ROOT", "VOLTA_HOME",
    "ASDF_DATA_DIR", "MISE_DATA_DIR",
];

/// The base set, from this process's own environment.
pub fn base() -> Environment {
    let mut base: Environment =
        BASE.iter().filter_map(|name| Some(((*name).to_owned(), inherited(name)?))).collect();
    base.entry("PATH".into()).or_insert_with(|| FALLBACK_PATH.into());
    // Some hosts strip these, and a stored login is not found without them.
    if ["USER", "LOGNAME", "HOME"].iter().any(|name| !base.contains_key(*name))
        && let Some((user, home)) = process::account()
    {
        let user = base.entry("USER".into()).or_insert(user.into()).clone();
        base.entry("LOGNAME".into()).or_insert(user);
        base.entry("HOME".into()).or_insert(home.into());
    }
    base
}

/// A host passes a variable that it lacks as empty, or as an unexpanded `${NAME}`.
pub fn inherited(name: &str) -> Option<OsString> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty() && !value.to_str().is_some_and(is_unexpanded))
}

/// The variables of this process that lead a subagent to its provider and its account.
pub fn account_variable_names() -> BTreeSet<String> {
    let presets: Vec<_> = preset::names().into_iter().filter_map(preset::bundled).collect();
    let of_accounts = presets.iter().flat_map(|preset| preset.account.variables_read());
    let is_for_network =
        |name: &&str| ["PROXY", "proxy", "SSL", "_CA_"].iter().any(|part| name.contains(part));
    let names = BASE.iter().copied().filter(is_for_network).chain(of_accounts);
    names.filter(|name| inherited(name).is_some()).map(str::to_owned).collect()
}

pub fn search_path() -> OsString {
    std::env::var_os("PATH").filter(|path| !path.is_empty()).unwrap_or_else(|| FALLBACK_PATH.into())
}

pub fn is_installed(program: &str) -> bool {
    files::find_program(program, &search_path()).is_some()
}
