//! Another program's config file, edited so that its comments and other entries survive.

mod json;
mod toml;

use std::io;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::sys::files::{self, Durability};

const BOM: &str = "\u{feff}";

#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    #[error("cannot use {}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
    #[error("{} does not parse at line {}: {}. It was left untouched", .0.display(), .1, .2)]
    Malformed(PathBuf, usize, String),
    #[error("in {}, {} is not of the kind that the host expects. The file was left untouched", .0.display(), .1)]
    WrongKind(PathBuf, String),
}

/// A file's text before and after a change.
pub struct Document {
    pub path: PathBuf,
    old: String,
    new: String,
}

impl Document {
    /// A missing file reads as empty.
    pub fn open(path: &Path) -> Result<Self, DocumentError> {
        let old = match std::fs::read_to_string(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            read => read.map_err(|error| DocumentError::Io(path.to_owned(), error))?,
        };
        Ok(Self { path: path.to_owned(), new: old.clone(), old })
    }

    /// An empty file that is not meant to be saved. Its name decides its syntax.
    pub fn blank(name: &str) -> Self {
        Self { path: name.into(), old: String::new(), new: String::new() }
    }

    pub fn text(&self) -> &str {
        self.new.trim_start_matches(BOM)
    }

    /// Keeps the file's BOM and its kind of line end.
    pub fn set_text(&mut self, text: &str) {
        let bom = if self.old.starts_with(BOM) { BOM } else { "" };
        let text = if self.old.contains("\r\n") {
            text.replace("\r\n", "\n").replace('\n', "\r\n")
        } else {
            text.to_owned()
        };
        self.new = format!("{bom}{text}");
    }

    /// Says whether the file changed. A link, as dotfile managers make, stays a link.
    pub fn save(&self) -> Result<bool, DocumentError> {
        if self.new == self.old {
            return Ok(false);
        }
        let path = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        std::fs::create_dir_all(files::parent(&path))
            .and_then(|()| {
                files::write_atomically(&path, 0o666, Durability::Synced, |file| {
                    file.write_all(self.new.as_bytes())
                })
            })
            .map_err(|error| DocumentError::Io(path, error))?;
        Ok(true)
    }

    /// Deletes the file, and its folder if nothing else is in it.
    pub fn delete(&self) -> Result<(), DocumentError> {
        std::fs::remove_file(&self.path)
            .map_err(|error| DocumentError::Io(self.path.clone(), error))?;
        // This fails, as it should, if the folder holds anything else.
        let _ = std::fs::remove_dir(files::parent(&self.path));
        Ok(())
    }

    fn is_toml(&self) -> bool {
        self.path.extension().is_some_and(|extension| extension == "toml")
    }

    /// The value at `keys`, or null. An error never quotes the line, which may hold a key.
    pub fn get(&self, keys: &[&str]) -> Result<Value, DocumentError> {
        let read = if self.is_toml() { toml::read } else { json::read };
        let root = read(self.text())
            .map_err(|(line, cause)| DocumentError::Malformed(self.path.clone(), line, cause))?;
        Ok(keys.iter().fold(&root, |value, key| &value[*key]).clone())
    }

    /// An object is merged into what is there, null removes it, and anything else replaces it.
    pub fn set(&mut self, keys: &[&str], value: &Value) -> Result<(), DocumentError> {
        match (self.get(keys)?, value) {
            (old, new) if old == *new => Ok(()),
            (Value::Object(_), Value::Object(members)) => members
                .iter()
                .try_for_each(|(key, member)| self.set(&[keys, &[key]].concat(), member)),
            _ if self.is_toml() => self.accept(keys, toml::set(self.text(), keys, value)),
            _ => self.accept(keys, json::set(self.text(), keys, value)),
        }
    }

    /// Puts `name` in the JSON list at `keys`, or takes it out.
    pub fn set_listed(&mut self, keys: &[&str], name: &str, on: bool) -> Result<(), DocumentError> {
        let list = self.get(keys)?;
        if on == list.as_array().is_some_and(|list| list.contains(&name.into())) {
            Ok(())
        } else if list.is_null() {
            self.set(keys, &Value::from([name]))
        } else {
            self.accept(keys, json::set_listed(self.text(), keys, name, on))
        }
    }

    /// `edited` is `None` if something on the way to `keys` was not a table, or not a list.
    fn accept(&mut self, keys: &[&str], edited: Option<String>) -> Result<(), DocumentError> {
        let wrong_kind = || DocumentError::WrongKind(self.path.clone(), keys.join("."));
        self.set_text(&edited.ok_or_else(wrong_kind)?);
        Ok(())
    }
}
