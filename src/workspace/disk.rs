//! File operations that several stages need.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::error::{Result, WorkspaceError};
use crate::sys::files::{self, Durability};

/// Whether a path from the project's top stays in the project and out of its repository.
pub fn may_be_merged(path: &Path) -> bool {
    files::stays_below(path) && path.iter().all(|part| !part.eq_ignore_ascii_case(".git"))
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|name| found == *name))
}

/// Drops a trailing slash, which git prints after a folder's name.
pub fn normalized(path: &Path) -> PathBuf {
    path.components().collect()
}

/// A folder that cannot be read counts as empty.
pub fn entries(dir: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten()
}

/// A file's bytes, or a link's target.
pub fn content_of(path: &Path) -> io::Result<Vec<u8>> {
    if path.is_symlink() {
        return Ok(fs::read_link(path)?.into_os_string().into_vec());
    }
    fs::read(path)
}

/// Git's index and Python's compiled files are valid only while modification times match.
pub fn copy_with_mtime(from: &Path, to: &Path) -> io::Result<()> {
    fs::copy(from, to)?;
    File::open(to)?.set_modified(from.metadata()?.modified()?)
}

/// Makes a new file with the old one's mode, since the old one may be read-only or a hard link.
pub fn replace_content(file: &Path, bytes: &[u8]) -> io::Result<()> {
    let permissions = file.metadata()?.permissions();
    fs::remove_file(file)?;
    fs::write(file, bytes)?;
    fs::set_permissions(file, permissions)
}

/// Returns whether the folder now exists. It is never made through a link.
pub fn make_folder(dir: &Path) -> bool {
    files::resolve_links(dir).is_ok_and(|real| real == dir) && fs::create_dir_all(dir).is_ok()
}

pub fn remove_tree(path: &Path) -> Result<()> {
    files::remove_tree(path).map_err(WorkspaceError::at(path))
}

/// Writes a file atomically, in a folder that only the user can read.
pub fn store(path: &Path, bytes: &[u8], mode: u32, durability: Durability) -> Result<()> {
    files::create_private_dir(files::parent(path))
        .and_then(|()| files::write_atomically(path, mode, durability, |to| to.write_all(bytes)))
        .map_err(WorkspaceError::at(path))
}

pub fn sync_folder(dir: &Path) -> Result<()> {
    File::open(dir).and_then(|dir| dir.sync_all()).map_err(WorkspaceError::at(dir))
}

pub fn temp_dir() -> Result<tempfile::TempDir> {
    files::private_temp_dir("parallel-subagents-")
        .map_err(WorkspaceError::at(&std::env::temp_dir()))
}
