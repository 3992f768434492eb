//! Where a credential's value comes from. No error here quotes a value.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::encoding;
use super::env_file::{self, EnvFileError};
use super::paths::{resolve_path, resolve_program};
use super::variable::VariableName;
use crate::domain::secret::Secret;
use crate::sys::{capture, files, process};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_VALUE_BYTES: usize = 16 << 10;

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "toml::Value")]
#[schemars(!try_from, rename_all = "snake_case")]
pub enum CredentialSource {
    Env(String),
    File(PathBuf),
    EnvFile(PathBuf),
    Command(Vec<String>),
}

impl TryFrom<toml::Value> for CredentialSource {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let source = || {
            let (kind, value) = value.as_table().filter(|table| table.len() == 1)?.iter().next()?;
            Some(match kind.as_str() {
                "env" => Self::Env(VariableName::try_from(value.as_str()?.to_owned()).ok()?.0),
                "file" => Self::File(value.as_str()?.into()),
                "env_file" => Self::EnvFile(value.as_str()?.into()),
                "command" => Self::Command(
                    value.clone().try_into().ok().filter(|argv: &Vec<_>| !argv.is_empty())?,
                ),
                _ => return None,
            })
        };
        source().ok_or(
            r#"a credential names its one source, never its value: { env = "NAME" }, { file = "…" }, { env_file = "…" } or { command = ["…"] }"#,
        )
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CredentialError {
    #[error("the variable {0} is not set in the server's environment")]
    Unset(String),
    #[error("its value is empty")]
    Empty,
    #[error(
        "its value is an unexpanded ${{…}} reference, so the host had no such variable or does not expand that syntax"
    )]
    Unexpanded,
    #[error("its value is not text of at most {MAX_VALUE_BYTES} bytes")]
    NotText,
    #[error("cannot read {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error("cannot read {}: {}; save it as UTF-8", .0.display(), .1)]
    Undecodable(PathBuf, encoding::NotText),
    #[error("{}: {}", .0.display(), .1)]
    EnvFile(PathBuf, EnvFileError),
    #[error("the command {0} failed: {1}")]
    Command(String, String),
}

impl std::fmt::Display for CredentialSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Env(name) => write!(f, "the variable {name}"),
            Self::File(path) | Self::EnvFile(path) => write!(f, "the file {}", path.display()),
            Self::Command(_) => f.write_str("a command"),
        }
    }
}

impl CredentialSource {
    /// Relative paths start at `base`, the config file's folder, and never at the project.
    pub fn resolve(&self, name: &str, base: &Path) -> Result<Secret, CredentialError> {
        match self {
            Self::Env(variable) => match std::env::var(variable) {
                Ok(value) => checked(&value),
                Err(std::env::VarError::NotPresent) => {
                    Err(CredentialError::Unset(variable.clone()))
                }
                Err(std::env::VarError::NotUnicode(_)) => Err(CredentialError::NotText),
            },
            Self::File(path) => checked(&read(&resolve_path(path, base))?),
            Self::EnvFile(path) => {
                let path = resolve_path(path, base);
                let value = env_file::lookup(&read(&path)?, name);
                checked(&value.map_err(|error| CredentialError::EnvFile(path, error))?)
            }
            Self::Command(argv) => checked(&run(argv, base)?),
        }
    }

    pub(super) fn reads(&self, real_path: &Path, base: &Path) -> bool {
        let (Self::File(path) | Self::EnvFile(path)) = self else { return false };
        resolve_path(path, base).canonicalize().is_ok_and(|path| path == real_path)
    }

    /// The value of another variable in the same `.env` file.
    pub fn sibling_variable(&self, variable: &str, base: &Path) -> Option<String> {
        let Self::EnvFile(path) = self else { return None };
        env_file::lookup(&read(&resolve_path(path, base)).ok()?, variable).ok()
    }
}

/// Refuses what hosts leave behind when they cannot fill a variable in.
pub fn checked(value: &str) -> Result<Secret, CredentialError> {
    let value = value.trim();
    if value.is_empty() {
        Err(CredentialError::Empty)
    } else if is_unexpanded(value) {
        Err(CredentialError::Unexpanded)
    } else if value.len() > MAX_VALUE_BYTES || value.contains('\0') {
        Err(CredentialError::NotText)
    } else {
        Ok(Secret::new(value))
    }
}

/// Whether the value is what some hosts leave in place of a variable that they do not have.
pub fn is_unexpanded(value: &str) -> bool {
    (value.starts_with("${") || value.starts_with("{env:")) && value.ends_with('}')
}

fn read(path: &Path) -> Result<String, CredentialError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
        .map_err(|error| CredentialError::Unreadable(path.to_owned(), error))?;
    let decoded = encoding::decode(&bytes)
        .map_err(|error| CredentialError::Undecodable(path.to_owned(), error))?;
    Ok(decoded.text.into_owned())
}

fn run(argv: &[String], base: &Path) -> Result<String, CredentialError> {
    let (program, args) = argv.split_first().ok_or(CredentialError::Empty)?;
    let failed = |cause: String| CredentialError::Command(program.clone(), cause);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = files::find_program(&resolve_program(program, base), &path);
    let found = found.ok_or_else(|| failed("it was not found".into()))?;
    let variables =
        std::env::vars_os().filter(|(_, value)| !value.to_str().is_some_and(is_unexpanded));
    let mut command = Command::new(&found);
    let (status, output) = capture::output_within(
        command
            .args(args)
            .envs(variables)
            .env("PATH", files::path_for(&found, &path))
            .current_dir(base),
        COMMAND_TIMEOUT,
    )
    .map_err(|error| failed(error.to_string()))?;
    if !status.success() {
        return Err(failed(format!("it {}", process::describe_exit(status))));
    }
    String::from_utf8(output).map_err(|_| CredentialError::NotText)
}

pub fn has_credential_name(path: &Path) -> bool {
    const NAMES: &[&str] = &[
        ".env",
        ".envrc",
        ".netrc",
        ".npmrc",
        ".pypirc",
        ".pgpass",
        ".git-credentials",
        ".credentials.json",
        "auth.json",
        "credentials",
        "credentials.json",
        "oauth_creds.json",
        "secrets.json",
        "id_rsa",
        "id_dsa",
        "id_ecdsa",
        "id_ed25519",
    ];
    const ENDINGS: &[&str] = &[".env", ".pem", ".key", ".p12", ".pfx"];
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    NAMES.contains(&name.as_str())
        || name.starts_with(".env.")
        || ENDINGS.iter().any(|ending| name.ends_with(ending))
}
