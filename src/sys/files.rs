//! Private folders, atomic writes, locks and program look-up.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

pub const PRIVATE: u32 = 0o600;
pub const STAGING_PREFIX: &str = ".parallel-subagents-";

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn open_private_append(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).append(true).create(true).mode(PRIVATE).open(path)
}

/// Blocks until this process holds the lock at `path`. Dropping the file releases it.
pub fn lock(path: &Path) -> io::Result<File> {
    create_private_dir(parent(path))?;
    let file = open_private_append(path)?;
    file.lock()?;
    Ok(file)
}

/// Whether a write must survive a power cut. Files that can be rebuilt need not.
#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    Synced,
    Rebuildable,
}

/// Readers see the old file or the whole new one. An existing file keeps its mode;
/// a new one gets `mode`, less the umask.
pub fn write_atomically(
    path: &Path,
    mode: u32,
    durability: Durability,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    write_atomically_via(&staging_path(path), path, mode, durability, write)
}

/// A new name beside `path`, for a file that is to replace it.
pub fn staging_path(path: &Path) -> PathBuf {
    let random: String = std::iter::repeat_with(fastrand::alphanumeric).take(12).collect();
    parent(path).join(format!("{STAGING_PREFIX}{random}"))
}

/// For a caller that has to know the staging path, so as to clean up after a crash.
pub fn write_atomically_via(
    staging: &Path,
    path: &Path,
    mode: u32,
    durability: Durability,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let staged = tempfile::Builder::new()
        .prefix(staging.file_name().unwrap_or_default())
        .rand_bytes(0)
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(parent(staging))?;
    if let Ok(existing) = fs::metadata(path) {
        staged.as_file().set_permissions(existing.permissions())?;
    }
    let mut writer = BufWriter::new(staged.as_file());
    write(&mut writer)?;
    writer.flush()?;
    drop(writer);
    if durability == Durability::Synced {
        staged.as_file().sync_data()?;
    }
    staged.persist(path).map(drop).map_err(|failed| failed.error)
}

pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn is_empty_folder(path: &Path) -> bool {
    path.read_dir().is_ok_and(|mut entries| entries.next().is_none())
}

/// Whether a relative path names something under the folder that it is joined to.
pub fn stays_below(path: &Path) -> bool {
    path.file_name().is_some()
        && path.components().all(|part| matches!(part, std::path::Component::Normal(_)))
}

/// The absolute path of `program`. Relative `PATH` entries are skipped: they would run
/// a file from the project being worked on.
pub fn find_program(program: &str, path: &OsStr) -> Option<PathBuf> {
    let runnable = |file: &PathBuf| {
        fs::metadata(file)
            .is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
    };
    if program.contains('/') {
        return std::path::absolute(program).ok().filter(runnable);
    }
    std::env::split_paths(path)
        .filter(|dir| dir.is_absolute())
        .map(|dir| dir.join(program))
        .find(runnable)
}

/// The `PATH` to start `program` with. Under nvm and its like, a script that starts with
/// `#!/usr/bin/env node` is linked from the folder of its `node`, which only a login shell adds.
pub fn path_for(program: &Path, path: &OsStr) -> OsString {
    let mut folders: Vec<_> = std::env::split_paths(path).collect();
    match interpreter_folder(program) {
        Some(folder) if !folders.contains(&folder) => folders.insert(0, folder),
        _ => return path.to_owned(),
    }
    std::env::join_paths(folders).unwrap_or_else(|_| path.to_owned())
}

/// The first folder along the links to `script` that holds the program of its `#!…/env` line.
fn interpreter_folder(script: &Path) -> Option<PathBuf> {
    const MAX_LINKS: usize = 8;
    let mut start = [0; 256];
    let length = File::open(script).ok()?.read(&mut start).ok()?;
    let start = String::from_utf8_lossy(&start[..length]);
    let mut words = start.strip_prefix("#!")?.lines().next()?.split_whitespace();
    words.next().filter(|first| first.ends_with("/env"))?;
    let interpreter = words.find(|word| !word.starts_with('-') && !word.contains('='))?;
    let follow = |link: &PathBuf| Some(parent(link).join(fs::read_link(link).ok()?));
    std::iter::successors(Some(script.to_owned()), follow)
        .take(MAX_LINKS)
        .map(|file| parent(&file).to_owned())
        .find(|folder| find_program(interpreter, folder.as_os_str()).is_some())
}

/// Whether `fs::copy` from one folder to the other is sure to make clones, which take no room.
/// That is so within one APFS volume. On Linux it clones where it can, which cannot be told ahead.
#[cfg_attr(not(target_os = "macos"), expect(unused_variables))]
pub fn can_clone(from: &Path, to: &Path) -> bool {
    #[cfg(target_os = "macos")]
    {
        let device =
            |path: &Path| path.metadata().ok().map(|it| std::os::unix::fs::MetadataExt::dev(&it));
        nix::sys::statfs::statfs(from).is_ok_and(|disk| disk.filesystem_type_name() == "apfs")
            && device(from) == device(to)
    }
    #[cfg(not(target_os = "macos"))]
    false
}

pub fn private_temp_dir(prefix: &str) -> io::Result<tempfile::TempDir> {
    tempfile::Builder::new().prefix(prefix).permissions(Permissions::from_mode(0o700)).tempdir()
}

/// Gives one temporary folder after another the same name.
pub struct StableTempName(Mutex<Option<OsString>>);

impl StableTempName {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// The folder is always a new one: if anything has taken the name, it gets another.
    pub fn private_temp_dir(&self, prefix: &str) -> io::Result<tempfile::TempDir> {
        let mut name = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let again = name.as_ref().and_then(|name| {
            let private = Permissions::from_mode(0o700);
            tempfile::Builder::new().prefix(name).rand_bytes(0).permissions(private).tempdir().ok()
        });
        let dir = again.map_or_else(|| private_temp_dir(prefix), Ok)?;
        *name = dir.path().file_name().map(OsStr::to_owned);
        Ok(dir)
    }
}

/// Like `canonicalize`, for a path whose last parts may not exist yet.
pub fn resolve_links(path: &Path) -> io::Result<PathBuf> {
    match (path.canonicalize(), path.parent().zip(path.file_name())) {
        // A dangling link is not a missing file: writing to it would go wherever it points.
        (Err(error), Some((parent, name)))
            if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() =>
        {
            Ok(resolve_links(parent)?.join(name))
        }
        (resolved, _) => resolved,
    }
}

/// Removes a file, a link or a whole folder, read-only parts too. It never follows a link.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    fn unlock(dir: &Path) {
        // If this fails, the removal that follows reports the error.
        let _ = fs::set_permissions(dir, Permissions::from_mode(0o700));
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .for_each(|entry| unlock(&entry.path()));
    }
    match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            unlock(path);
            fs::remove_dir_all(path)
        }),
        _ => fs::remove_file(path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recurring_name_comes_back_empty_and_never_shares_a_folder() {
        let name = StableTempName::new();
        let first = name.private_temp_dir("ps-").unwrap();
        let path = first.path().to_owned();
        fs::write(path.join("left"), "").unwrap();
        drop(first);

        let second = name.private_temp_dir("ps-").unwrap();

        assert_eq!((second.path(), fs::read_dir(&path).unwrap().count()), (path.as_path(), 0));
        assert_ne!(name.private_temp_dir("ps-").unwrap().path(), path);
    }
}
