//! A path to this program that a host can still start next month.
//!
//! `uvx`, `npx` and their like run it from a cache, which they clear without notice.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::{CliError, say};
use crate::config::{ConfigError, Folder, PROGRAM};
use crate::domain::refusal::Refusal;
use crate::sys::files::{self, Durability};

/// This program's own path, or that of a copy which is made now.
pub fn of_program(may_write: bool) -> Result<PathBuf, CliError> {
    let own = std::env::current_exe()?;
    if !is_in_cache(&own.canonicalize()?) {
        return Ok(own);
    }
    let cause = format!("{} is in a cache that may be cleared", own.display());
    let fix = "Install it with `uv tool install`, `pipx install` or `npm install --global`, and run this again.";
    if !may_write {
        return Err(Refusal::new("--print", cause, fix).into());
    }
    let home = std::env::home_dir().ok_or(ConfigError::NoHome)?;
    let copy = Folder::Data.under(&home).join("bin").join(PROGRAM);
    replace(&copy, &own).map_err(|error| {
        let cause = format!("{cause}, and cannot be copied to {}: {error}", copy.display());
        Refusal::new("install", cause, fix)
    })?;
    say(&format!(
        "This program was started from a cache, so the host gets a copy: {}\nTo update the copy, run this command again.",
        copy.display()
    ))?;
    Ok(copy)
}

/// The copy is renamed into place, so that a server which runs from the old one goes on.
fn replace(copy: &Path, own: &Path) -> io::Result<()> {
    files::create_private_dir(files::parent(copy))?;
    files::write_atomically(copy, 0o755, Durability::Synced, |file| {
        io::copy(&mut File::open(own)?, file).map(drop)
    })
}

fn is_in_cache(program: &Path) -> bool {
    let mut folders = program.ancestors().skip(1);
    let Some(package) = folders.find(|it| it.ends_with("node_modules") || is_from_wheel(it)) else {
        return false;
    };
    // A tag on the package's own folder says nothing: uv puts one on every environment.
    package.ancestors().skip(1).any(|folder| {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let is_for_one_run = ["_npx", "dlx"].contains(&&*name)
            || ["dlx-", "bunx-"].iter().any(|start| name.starts_with(start));
        is_for_one_run || folder.join("CACHEDIR.TAG").exists()
    })
}

/// Whether the folder is a Python environment, or the unpacked wheel that one links to.
fn is_from_wheel(folder: &Path) -> bool {
    folder.join("pyvenv.cfg").exists() || folder.extension().is_some_and(|kind| kind == "data")
}
