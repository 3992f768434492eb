//! Where secrets are kept: the files that no subagent may read unless they are its own login.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::environment;
use crate::config::credentials::CredentialSource;
use crate::config::{AgentConfig, Settings, absolute, resolve_path};

/// Where each variable points unless it is set. Both places are hidden.
const USUAL_FOLDERS: &[(&str, &str)] = &[
    ("HOME", "~"),
    ("XDG_CONFIG_HOME", "~/.config"),
    ("XDG_DATA_HOME", "~/.local/share"),
    ("CARGO_HOME", "~/.cargo"),
    ("HF_HOME", "~/.cache/huggingface"),
    ("CLAUDE_CONFIG_DIR", "~/.claude"),
    ("CODEX_HOME", "~/.codex"),
    ("GEMINI_CLI_HOME", "~"),
    ("QWEN_HOME", "~/.qwen"),
    ("OPENHANDS_PERSISTENCE_DIR", "~/.openhands"),
];

/// A tool's settings are listed where they commonly hold keys, as those of MCP servers do.
#[rustfmt::skip]
const LOGINS: &[(&str, &[&str])] = &[
    ("claude", &[
        "$CLAUDE_CONFIG_DIR/.credentials.json", "$CLAUDE_CONFIG_DIR/settings.json",
        "$CLAUDE_CONFIG_DIR/.claude.json", "$CLAUDE_CONFIG_DIR/backups", "$HOME/.claude.json",
        "$HOME/.claude.json.backup", "$CLAUDE_SECURESTORAGE_CONFIG_DIR/.credentials.json",
    ]),
    ("codex", &[
        "$CODEX_HOME/auth.json", "$CODEX_HOME/config.toml", "$CODEX_HOME/.env",
        "$CODEX_HOME/.credentials.json", "$CODEX_HOME/shell_snapshots",
    ]),
    ("gemini", &[
        "$GEMINI_CLI_HOME/.gemini/oauth_creds.json", "$GEMINI_CLI_HOME/.gemini/settings.json",
        "$GEMINI_CLI_HOME/.gemini/.env", "$GEMINI_CLI_HOME/.gemini/gemini-credentials.json",
        "$GEMINI_CLI_HOME/.gemini/mcp-oauth-tokens.json",
    ]),
    ("qwen", &[
        "$QWEN_HOME/oauth_creds.json", "$QWEN_HOME/settings.json", "$QWEN_HOME/.env",
        "$QWEN_HOME/mcp-oauth-tokens.json",
    ]),
    ("opencode", &[
        "$XDG_DATA_HOME/opencode/auth.json", "$XDG_DATA_HOME/opencode/mcp-auth.json",
        "$XDG_CONFIG_HOME/opencode/opencode.json", "$XDG_CONFIG_HOME/opencode/opencode.jsonc",
    ]),
    ("openhands", &[
        "$OPENHANDS_PERSISTENCE_DIR/agent_settings.json", "$OPENHANDS_PERSISTENCE_DIR/mcp.json",
        "$HOME/.openhands/auth",
    ]),
    ("copilot", &[
        "$HOME/.copilot/config.json", "$HOME/.copilot/mcp-config.json",
        "$XDG_CONFIG_HOME/github-copilot",
    ]),
    ("cursor", &["$HOME/.cursor/mcp.json", "$XDG_CONFIG_HOME/cursor/auth.json"]),
    ("aws", &[
        "$HOME/.aws", "$AWS_SHARED_CREDENTIALS_FILE", "$AWS_WEB_IDENTITY_TOKEN_FILE",
        "$AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    ]),
    ("google", &["$XDG_CONFIG_HOME/gcloud", "$CLOUDSDK_CONFIG", "$GOOGLE_APPLICATION_CREDENTIALS"]),
    ("azure", &["$HOME/.azure", "$AZURE_CONFIG_DIR", "$AZURE_FEDERATED_TOKEN_FILE"]),
];

#[rustfmt::skip]
const STORES: &[&str] = &[
    "$HOME/.ssh", "$HOME/.gnupg", "$GNUPGHOME", "$HOME/.password-store", "$HOME/.secrets",
    "$HOME/.netrc", "$NETRC", "$HOME/.authinfo", "$HOME/.git-credentials",
    "$XDG_CONFIG_HOME/git/credentials", "$XDG_CONFIG_HOME/gh/hosts.yml", "$XDG_CONFIG_HOME/hub",
    "$XDG_CONFIG_HOME/glab-cli", "$HOME/.kube", "$KUBECONFIG", "$HOME/.docker/config.json",
    "$DOCKER_CONFIG/config.json", "$XDG_CONFIG_HOME/containers/auth.json",
    "$HOME/.terraform.d/credentials.tfrc.json", "$HOME/.terraformrc", "$HOME/.vault-token",
    "$HOME/.pulumi/credentials.json", "$HOME/.oci", "$HOME/.s3cfg", "$HOME/.boto",
    "$HOME/.databrickscfg", "$HOME/.kaggle", "$HOME/.fly/config.yml", "$XDG_CONFIG_HOME/doctl",
    "$XDG_CONFIG_HOME/rclone", "$XDG_CONFIG_HOME/op", "$XDG_CONFIG_HOME/sops",
    "$HOME/.env", "$HOME/.envrc", "$HOME/.npmrc", "$HOME/.pypirc", "$HOME/.gem/credentials",
    "$CARGO_HOME/credentials", "$CARGO_HOME/credentials.toml", "$HF_HOME/token",
    "$HF_HOME/stored_tokens", "$HOME/.pgpass", "$HOME/.my.cnf", "$HOME/.mylogin.cnf",
    "$HOME/.bash_history", "$HOME/.zsh_history", "$XDG_DATA_HOME/fish/fish_history",
    "$HOME/.python_history", "$HOME/.node_repl_history", "$HOME/.psql_history",
    "$HOME/.mysql_history", "$XDG_DATA_HOME/keyrings", "$XDG_DATA_HOME/kwalletd",
    "$XDG_DATA_HOME/python_keyring", "$HOME/.mozilla", "$HOME/.thunderbird",
    "$XDG_CONFIG_HOME/google-chrome", "$XDG_CONFIG_HOME/chromium", "$XDG_CONFIG_HOME/BraveSoftware",
    "$XDG_CONFIG_HOME/microsoft-edge", "$XDG_CONFIG_HOME/Claude/claude_desktop_config.json",
    "$XDG_CONFIG_HOME/Code/User/mcp.json", "$HOME/.codeium/windsurf/mcp_config.json",
    "$HOME/Library/Keychains", "$HOME/Library/Application Support/Claude/claude_desktop_config.json",
];

/// Where containers are handed their secrets.
const MOUNTED_SECRETS: &str = "/run/secrets";
const SECRET_WORDS: [&str; 4] = ["KEY", "TOKEN", "SECRET", "PASSWORD"];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SecretPath {
    /// A leading `~` is the home on the machine where the agent runs.
    pub path: PathBuf,
    /// The CLI or the cloud that logs in with this path.
    pub login_of: Option<String>,
}

impl From<PathBuf> for SecretPath {
    fn from(path: PathBuf) -> Self {
        Self { path, login_of: None }
    }
}

/// The usual stores, every login, the files of every configured credential, and `project_files`.
/// Most of these do not exist.
pub fn all(settings: &Settings, project_files: &[PathBuf]) -> Vec<SecretPath> {
    let mut paths = BTreeSet::from([SecretPath::from(PathBuf::from(MOUNTED_SECRETS))]);
    paths.extend(project_files.iter().cloned().map(SecretPath::from));
    for (owner, places) in LOGINS {
        let found = places.iter().flat_map(|place| expand(place, settings));
        paths.extend(found.map(|path| SecretPath { path, login_of: Some((*owner).to_owned()) }));
    }
    paths.extend(STORES.iter().flat_map(|place| expand(place, settings)).map(SecretPath::from));
    for source in settings.agents.values().flat_map(AgentConfig::credential_sources) {
        paths.extend(files_of(source, &settings.config_dir).into_iter().map(SecretPath::from));
    }
    if settings.agents.values().any(has_key_in_config) {
        paths.extend(settings.config_path.clone().map(SecretPath::from));
    }
    paths.into_iter().collect()
}

/// The CLIs and clouds whose logins are known.
pub fn login_owners() -> impl Iterator<Item = &'static str> {
    LOGINS.iter().map(|(owner, _)| *owner)
}

/// Where a CLI keeps its state, which it has to write when it runs as a plain `command`.
pub fn state_of(cli: &str) -> &'static [&'static str] {
    match cli {
        "claude" => &["~/.claude", "~/.claude.json"],
        "codex" => &["~/.codex"],
        "gemini" => &["~/.gemini"],
        "qwen" => &["~/.qwen"],
        "opencode" => &[
            "~/.cache/opencode",
            "~/.config/opencode",
            "~/.local/share/opencode",
            "~/.local/state/opencode",
        ],
        "openhands" => &["~/.openhands"],
        "copilot" => &["~/.copilot", "~/.cache/copilot"],
        "cursor" => &["~/.cursor", "~/.config/cursor"],
        _ => &[],
    }
}

/// Each path that `$VARIABLE/rest` may stand for: by default, for the server, and for any agent.
fn expand(place: &str, settings: &Settings) -> Vec<PathBuf> {
    let place = place.trim_start_matches('$');
    let (variable, rest) = place.split_once('/').unwrap_or((place, ""));
    let usual = USUAL_FOLDERS.iter().find(|(name, _)| *name == variable);
    let mut folders: Vec<PathBuf> = usual.map(|(_, folder)| folder.into()).into_iter().collect();
    if variable != "HOME" {
        folders.extend(environment::inherited(variable).map(|moved| absolute(moved.as_ref())));
    }
    for (name, value) in settings.agents.values().flat_map(|agent| &agent.env) {
        if name.0 == variable {
            folders.push(absolute(value.as_ref()));
        }
    }
    // Collecting the parts drops the slash that an empty rest would leave at the end.
    folders.iter().map(|folder| folder.join(rest).components().collect()).collect()
}

fn files_of(source: &CredentialSource, base: &Path) -> Vec<PathBuf> {
    match source {
        CredentialSource::Env(_) => Vec::new(),
        CredentialSource::File(path) | CredentialSource::EnvFile(path) => {
            let mut files = vec![resolve_path(path, base)];
            if path.starts_with("~") {
                files.push(path.clone());
            }
            files
        }
        // A command such as `sh -c "cat ~/key"` names its file among its words.
        CredentialSource::Command(argv) => {
            let arguments = argv.iter().skip(1);
            let is_separator = |c: char| c.is_whitespace() || "\"';&|()<=".contains(c);
            let words = arguments.clone().flat_map(|argument| argument.split(is_separator));
            let words = words.chain(arguments.map(String::as_str));
            let paths = words.map(|word| resolve_path(word.replace("$HOME", "~").as_ref(), base));
            paths.filter(|path| is_data_file(path)).collect()
        }
    }
}

fn is_data_file(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 == 0)
}

fn has_key_in_config(agent: &AgentConfig) -> bool {
    let of_servers = agent.mcp_servers.values().flat_map(|server| server.env.keys());
    let mut names = agent.env.keys().chain(of_servers).map(|name| name.0.to_ascii_uppercase());
    names.any(|name| SECRET_WORDS.iter().any(|word| name.contains(word)))
}
