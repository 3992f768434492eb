//! The values that a run masks: every secret that the server holds or that a subagent is given.

use std::collections::BTreeMap;

use reqwest::Url;
use serde_json::Value;

use super::account::Payer;
use super::spec::AgentSpec;
use super::{environment, known_keys};
use crate::config::{self, Settings};
use crate::domain::mask::{MIN_KEY_BYTES, MaskError, Masker};
use crate::domain::secret::Secret;

/// Each value, with the name that stands in its place.
pub type NamedSecrets = Vec<(String, Secret)>;

/// A stored value that is shorter is a setting, and not a token.
const MIN_TOKEN_BYTES: usize = 20;
/// Of a longer token only the end is masked, which in a JSON Web Token is its signature.
const MAX_TOKEN_BYTES: usize = 200;

/// A masker for `others`, for the credentials of these agents and of their MCP servers, and for
/// the passwords in the URLs of their environment.
pub fn masker_for(
    agents: &BTreeMap<String, AgentSpec>,
    others: &NamedSecrets,
) -> Result<Masker, MaskError> {
    let mut in_urls = NamedSecrets::new();
    for (name, value) in environment::base() {
        in_urls.extend(passwords(&name, &value.to_string_lossy()));
    }
    let mut credentials = Vec::new();
    for agent in agents.values() {
        in_urls.extend(agent.env.iter().flat_map(|(name, value)| passwords(name, value)));
        in_urls.extend(agent.base_url.iter().flat_map(|url| passwords("base_url", url)));
        credentials.extend(&agent.credentials);
        credentials.extend(agent.mcp_servers.values().flat_map(|server| &server.credentials));
    }
    credentials.extend(others.iter().chain(&in_urls).map(|(name, value)| (name, value)));
    Masker::new(credentials)
}

/// The keys of all configured agents, and the tokens of the stored logins that these agents use.
pub fn other_keys(agents: &BTreeMap<String, AgentSpec>, settings: &Settings) -> NamedSecrets {
    let mut keys = known_keys::values(settings);
    for agent in agents.values() {
        keys.extend(agent.credentials.clone());
        if let Some(file) = &agent.account.login_file
            && agent.payer(None) != Payer::Key
            && let Ok(text) = config::read_text(file)
            && let Ok(login) = serde_json::from_str(&text)
        {
            add_tokens("", &login, &mut keys);
        }
    }
    keys.retain(|(_, value)| known_keys::is_real(value));
    keys
}

fn add_tokens(field: &str, value: &Value, tokens: &mut NamedSecrets) {
    match value {
        Value::Object(fields) => {
            for (field, value) in fields {
                add_tokens(field, value, tokens);
            }
        }
        Value::String(text) if is_token(field, text) => {
            let end = &text[text.len().saturating_sub(MAX_TOKEN_BYTES)..];
            tokens.push(("login".into(), Secret::new(end)));
        }
        _ => {}
    }
}

fn is_token(field: &str, text: &str) -> bool {
    let field = field.to_ascii_lowercase();
    let endings = ["token", "key", "secret", "access", "refresh"];
    endings.iter().any(|ending| field.ends_with(ending))
        && text.len() >= MIN_TOKEN_BYTES
        && text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// The forms in which a URL's password may be printed.
///
/// A short password may be an ordinary word, so it is masked only beside its user's name. Outside
/// a proxy's URL it is left alone: `postgres:postgres@localhost` is in many a project's own files.
fn passwords(name: &str, value: &str) -> NamedSecrets {
    let is_proxy = name.to_ascii_lowercase().ends_with("_proxy");
    let text =
        if is_proxy && !value.contains("://") { format!("http://{value}") } else { value.into() };
    let Ok(url) = Url::parse(&text) else { return Vec::new() };
    let Some(password) = url.password() else { return Vec::new() };
    let decoded =
        |part: &str| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned();
    let password = decoded(password);
    let has_letters_and_more =
        password.contains(char::is_alphabetic) && password.contains(|c: char| !c.is_alphabetic());
    let mut forms = Vec::new();
    if is_proxy {
        let pair = format!("{}:{password}", decoded(url.username()));
        forms.push(format!("{pair}@{}", url.host_str().unwrap_or_default()));
        forms.push(pair);
    }
    if password.len() >= MIN_KEY_BYTES || (is_proxy && has_letters_and_more) {
        forms.push(password);
    }
    forms.into_iter().map(|form| (name.to_owned(), Secret::new(form))).collect()
}
