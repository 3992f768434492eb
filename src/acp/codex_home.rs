//! A private `CODEX_HOME`, for an agent that is given a key or an endpoint.
//!
//! Codex's adapter takes a key only as a login, which Codex would store over the user's own, and
//! reads no endpoint from the environment. A wrapper may hide the adapter, so every agent gets the
//! folder, and the others ignore it.

use std::path::PathBuf;
use std::{env, fs, io};

use toml::{Table, toml};

use crate::sys::files;

pub const VARIABLE: &str = "CODEX_HOME";
/// The preset sets this variable to the attempt's private folder.
const STATE_VARIABLE: &str = "PARALLEL_ACP_STATE";
const KEY_VARIABLES: [&str; 2] = ["CODEX_API_KEY", "OPENAI_API_KEY"];
const CONFIG: &str = "config.toml";

pub fn key_variable() -> Option<&'static str> {
    KEY_VARIABLES.into_iter().find(|name| env::var_os(name).is_some())
}

/// Returns the new folder, which has the user's settings and no login.
pub fn create() -> io::Result<Option<PathBuf>> {
    let endpoint = env::var("OPENAI_BASE_URL").ok();
    let Some(state) = env::var_os(STATE_VARIABLE) else { return Ok(None) };
    if endpoint.is_none() && key_variable().is_none() {
        return Ok(None);
    }
    let usual = || PathBuf::from(env::var_os("HOME").unwrap_or_default()).join(".codex");
    let own = env::var_os(VARIABLE).map_or_else(usual, PathBuf::from);
    let folder = PathBuf::from(state).join("codex");
    files::create_private_dir(&folder)?;
    // Most users have no such file, and Codex could not read one that this process cannot.
    let stored = fs::read_to_string(own.join(CONFIG)).unwrap_or_default();
    let config = match stored.parse() {
        Ok(settings) => adjusted(settings, endpoint).to_string(),
        // Codex reports the fault. Going on without the file could send the key to another provider.
        Err(_) => stored,
    };
    fs::write(folder.join(CONFIG), config)?;
    Ok(Some(folder))
}

fn adjusted(mut settings: Table, endpoint: Option<String>) -> Table {
    settings.insert("cli_auth_credentials_store".into(), "ephemeral".into());
    if let Some(endpoint) = endpoint {
        let mut provider = toml! {
            name = "endpoint"
            base_url = endpoint
            wire_api = "responses"
            request_max_retries = 1
            stream_max_retries = 1
        };
        if let Some(name) = key_variable() {
            provider.insert("env_key".into(), name.into());
        }
        settings.insert("model_provider".into(), "endpoint".into());
        settings.insert("model_providers".into(), toml! { endpoint = provider }.into());
    }
    settings
}
