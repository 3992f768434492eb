//! Reading a TOML file, with errors that name its line and never quote its values.

use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::{encoding, escalation};

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("{}: {}", .0.display(), .1)]
    Escalation(PathBuf, escalation::EscalationError),
    #[error("cannot read {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error("cannot read {}: {}. Save it as UTF-8", .0.display(), .1)]
    NotText(PathBuf, encoding::NotText),
    #[error("{}, line {line}: {message}", path.display())]
    Invalid { path: PathBuf, line: usize, message: String },
    #[error("{0}: {1}")]
    Variable(&'static str, String),
    #[error("cannot use {} as the project: {}", .0.display(), .1)]
    Project(PathBuf, io::Error),
    #[error("there is no home folder; set HOME")]
    NoHome,
}

pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    let bytes =
        std::fs::read(path).map_err(|error| ConfigError::Unreadable(path.to_owned(), error))?;
    let decoded =
        encoding::decode(&bytes).map_err(|error| ConfigError::NotText(path.to_owned(), error))?;
    Ok(encoding::unix_lines(decoded.text).into_owned())
}

pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T, ConfigError> {
    parse_toml(&read_text(path)?, path)
}

pub fn parse_toml<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T, ConfigError> {
    toml::from_str(text).map_err(|error| ConfigError::Invalid {
        path: path.to_owned(),
        line: line_of(&error, text),
        message: in_plain_words(error.message()),
    })
}

pub fn line_of(error: &toml::de::Error, text: &str) -> usize {
    line_at(error.span().map_or(0, |span| span.start), text)
}

pub fn line_at(offset: usize, text: &str) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}

fn in_plain_words(message: &str) -> String {
    let Some((mut found, expected)) = message.rsplit_once(", expected ") else {
        return message.to_owned();
    };
    // A string in the wrong place may be a key.
    if found.starts_with("invalid type: string ") {
        found = "found a string";
    }
    let expected = match expected {
        "a nonzero usize" | "a nonzero u32" => "a whole number from 1 up",
        "usize" | "u32" | "u64" => "a whole number",
        "f64" => "a number",
        other => other,
    };
    format!("{found}, expected {expected}")
}
