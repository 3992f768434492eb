//! Which of the secret paths exist on this machine and are closed to one agent.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::agent::secret_paths::SecretPath;
use crate::config::resolve_path;

const MAX_INSPECTED_BYTES: u64 = 1 << 20;
const NPMRC: &str = ".npmrc";

/// Resolves links, and leaves out what is missing, holds no secret, or lies under `opened`.
pub fn existing(secrets: &[SecretPath], opened: &[PathBuf]) -> Vec<SecretPath> {
    let mut hidden = Vec::new();
    for SecretPath { path, login_of } in secrets {
        let named = resolve_path(path, "/".as_ref());
        if !named.exists() || is_harmless(&named) {
            continue;
        }
        let Ok(real) = named.canonicalize() else { continue };
        if is_under(&real, opened) {
            continue;
        }
        // A manager of dotfiles leaves links in `~/.ssh`, and keeps the keys themselves elsewhere.
        let links = real.read_dir().into_iter().flatten().flatten();
        let links = links.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        let mut targets: Vec<_> = links.filter_map(|it| it.path().canonicalize().ok()).collect();
        targets.retain(|to| to.is_file() && !to.starts_with(&real) && !is_under(to, opened));
        // A history file is often a link to /dev/null.
        if real.is_file() || real.is_dir() {
            targets.push(real);
        }
        hidden.extend(
            targets.into_iter().map(|path| SecretPath { path, login_of: login_of.clone() }),
        );
    }
    hidden.sort();
    hidden.dedup();
    hidden
}

pub fn is_under(path: &Path, folders: &[PathBuf]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

/// The user's npm settings less their tokens, if the file itself is hidden. Without its `registry`
/// lines, an install would go to the wrong place.
pub fn public_npmrc(hidden: &[PathBuf]) -> Option<String> {
    let file = std::env::home_dir()?.join(NPMRC).canonicalize().ok()?;
    if !hidden.contains(&file) {
        return None;
    }
    let text = start_of(&file)?;
    Some(text.split_inclusive('\n').filter(|line| !is_npm_secret(line)).collect())
}

/// Builds need certificates and npm's settings, which have the names of secret files.
fn is_harmless(path: &Path) -> bool {
    if path.ends_with(NPMRC) {
        start_of(path).is_some_and(|text| !text.lines().any(is_npm_secret))
    } else if path.extension().is_some_and(|extension| extension == "pem") {
        start_of(path).is_some_and(|text| text.contains("CERTIFICATE") && !text.contains("PRIVATE"))
    } else {
        false
    }
}

fn is_npm_secret(line: &str) -> bool {
    let Some((key, value)) = line.split_once('=') else { return false };
    let key = key.trim().to_ascii_lowercase();
    let is_login = key.contains("_auth") || key.contains("_password") || key.ends_with("key");
    let has_password = value.split('/').nth(2).is_some_and(|host| host.contains('@'));
    (is_login || has_password) && !value.contains("${")
}

fn start_of(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    if !path.is_file() {
        return None;
    }
    File::open(path).ok()?.take(MAX_INSPECTED_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
