//! Reading and replacing single files in a working tree, never through a link.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use nix::unistd::{getegid, geteuid};

use crate::domain::changes::{FileChange, Folder, LINK_MODE, Version, is_same};
use crate::domain::digest;
use crate::sys::files;
use crate::sys::names::{self, CaseResolver};
use crate::workspace::blobs::Blobs;
use crate::workspace::disk::{content_of, may_be_merged, sync_folder};
use crate::workspace::error::{Conflict, Result, WorkspaceError};

/// Whether the file at `path` under `root` is `version`.
pub fn has_version(root: &Path, path: &str, version: Option<&Version>) -> bool {
    let is_spelled_otherwise = || {
        names::ignores_case(root)
            && CaseResolver::default().as_stored(root, path.as_ref()) != Path::new(path)
    };
    Tree { root, blobs: Blobs::of(root) }.has_version(path, version).unwrap_or(false)
        || (version.is_none() && is_spelled_otherwise())
}

pub struct Tree<'a> {
    pub root: &'a Path,
    pub blobs: Blobs,
}

impl Tree<'_> {
    /// The first parent of `path` that exists and is not a real folder.
    pub fn blocking_parent<'p>(&self, path: &'p str) -> Option<&'p str> {
        let mut parents = path.match_indices('/').map(|(at, _)| &path[..at]);
        parents.find(|parent| {
            self.root.join(parent).symlink_metadata().is_ok_and(|metadata| !metadata.is_dir())
        })
    }

    /// The file at `path` and its bytes. A folder counts as no file.
    pub fn read(&self, path: &str) -> Result<Option<(Version, Vec<u8>)>> {
        if !may_be_merged(path.as_ref()) {
            return Err(Conflict::Forbidden.at(path));
        }
        let full = self.root.join(path);
        let metadata = match full.symlink_metadata() {
            _ if self.blocking_parent(path).is_some() => return Ok(None),
            Ok(metadata) if metadata.is_file() || metadata.is_symlink() => metadata,
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(WorkspaceError::Io(full, error));
            }
            _ => return Ok(None),
        };
        let mode = if metadata.is_symlink() { LINK_MODE } else { metadata.mode() & 0o777 };
        let bytes = content_of(&full).map_err(WorkspaceError::at(&full))?;
        Ok(Some((Version { blob: digest(&bytes), mode, owner: owner_of(&metadata) }, bytes)))
    }

    pub fn has_version(&self, path: &str, version: Option<&Version>) -> Result<bool> {
        Ok(is_same(self.read(path)?.map(|(version, _)| version).as_ref(), version))
    }

    /// The folders that a new file at `path` needs. `stored` is the path as the disk spells it,
    /// and a folder that is spelled otherwise counts as new.
    pub fn missing_folders(&self, path: &str, stored: &Path) -> Vec<Folder> {
        let is_there = |dir: &Path| {
            stored.starts_with(dir)
                && self.root.join(dir).symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
        };
        folders_above(path).take_while(|dir| !is_there(dir)).map(|_| Folder::default()).collect()
    }

    /// The folders that a deletion takes along, as they are now.
    pub fn removed_folders(&self, change: &FileChange) -> Vec<Folder> {
        let describe = |dir| {
            let metadata = self.root.join(dir).symlink_metadata().ok().filter(fs::Metadata::is_dir);
            Folder {
                mode: metadata.as_ref().map(|metadata| metadata.mode() & 0o7777),
                owner: metadata.as_ref().and_then(owner_of),
            }
        };
        folders_above(&change.path).take(change.folder_count()).map(describe).collect()
    }

    /// Deletions go first, so that a file can take a folder's place or the reverse. Of the writes,
    /// those that restore a folder's mode come before any other could make that folder.
    pub fn in_order(file_ops: &[FileChange]) -> impl DoubleEndedIterator<Item = &FileChange> {
        let mut ordered: Vec<_> = file_ops.iter().collect();
        ordered.sort_by_key(|op| {
            let is_write = op.new.is_some();
            let restored = op.folders.iter().flatten().filter(|folder| folder.mode.is_some());
            (is_write, Reverse(if is_write { restored.count() } else { 0 }))
        });
        ordered.into_iter()
    }

    pub fn apply_all(&self, file_ops: &[FileChange]) -> Result<()> {
        Self::in_order(file_ops).try_for_each(|op| self.apply(op))?;
        // One item may remove a folder whose last file another item deletes afterwards.
        for op in file_ops.iter().filter(|op| op.new.is_none()) {
            self.clean_up(op);
        }
        Ok(())
    }

    /// Makes the renames and deletions durable, so that a power cut cannot undo a merge that the
    /// journal has.
    pub fn sync_folders(&self, file_ops: &[FileChange]) {
        let above = file_ops.iter().flat_map(|op| Path::new(&op.path).ancestors().skip(1));
        for folder in above.collect::<BTreeSet<_>>() {
            // A deletion may have taken the folder along, and some file systems cannot sync one.
            if let Err(error) = sync_folder(&self.root.join(folder)) {
                tracing::debug!(%error, "cannot sync a folder after a merge");
            }
        }
    }

    /// The file is always whole: the old one, or the new one.
    pub fn apply(&self, op: &FileChange) -> Result<()> {
        let full = self.root.join(&op.path);
        if let Some(version) = &op.new {
            if self.blocking_parent(&op.path).is_some() {
                return Err(Conflict::ParentNotFolder.at(&op.path));
            }
            let bytes = self.blobs.get(&version.blob)?;
            make_folders(&full, op.folders.as_deref().unwrap_or_default())
                .and_then(|()| self.stage(&full, version, &bytes))
                .map_err(WorkspaceError::at(&full))?;
        }
        // The file is checked at the last moment, since the user's editor does not take our lock.
        if !self.has_version(&op.path, op.old.as_ref())? {
            return Err(Conflict::ChangedDuringMerge.at(&op.path));
        }
        let done = if op.new.is_some() {
            remove_empty_folders(&full).and_then(|()| fs::rename(self.staged_beside(&full), &full))
        } else {
            fs::remove_file(&full)
        };
        done.map_err(WorkspaceError::at(&full))?;
        self.clean_up(op);
        Ok(())
    }

    /// The new file takes over all that the old one had besides its content.
    fn stage(&self, full: &Path, version: &Version, bytes: &[u8]) -> io::Result<()> {
        let staged = self.staged_beside(full);
        // A crash may have left a staged file. If it stays, creating the new one fails.
        let _ = fs::remove_file(&staged);
        let replaced = full.symlink_metadata().ok().filter(|metadata| !metadata.is_dir());
        let owner = replaced.as_ref().map(|old| (old.uid(), old.gid())).or(version.owner);
        if version.is_link() {
            symlink(OsStr::from_bytes(bytes), &staged)?;
            set_owner(&staged, owner);
            return Ok(());
        }
        let mut file =
            OpenOptions::new().write(true).create_new(true).mode(version.mode).open(&staged)?;
        file.write_all(bytes)?;
        set_owner(&staged, owner);
        if let Some(old) = replaced.filter(fs::Metadata::is_file) {
            copy_attributes(full, &staged);
            // The mode is set last, since a write or a change of owner clears the set-id bits.
            file.set_permissions(fs::Permissions::from_mode(version.mode | old.mode() & 0o7000))?;
        } else if version.mode & 0o022 != 0 {
            // Only a file of the user's, moved or restored, has these bits, which the umask took.
            file.set_permissions(fs::Permissions::from_mode(version.mode))?;
        }
        file.sync_data()
    }

    /// Removes a staged file beside the operation's, and those of its folders that are left empty.
    pub fn clean_up(&self, op: &FileChange) {
        if self.blocking_parent(&op.path).is_some() {
            return;
        }
        // There is usually no staged file to remove.
        let _ = fs::remove_file(self.staged_beside(&self.root.join(&op.path)));
        for dir in folders_above(&op.path).take(op.folder_count()) {
            let removed = fs::remove_dir(self.root.join(dir));
            if removed.is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
                break;
            }
        }
    }

    /// The name is fixed, so that recovery can find a staged file that a crash left.
    fn staged_beside(&self, full: &Path) -> PathBuf {
        let root = digest(self.root.as_os_str().as_bytes());
        full.with_file_name(format!(".parallel-subagents-merge-{}", &root[..8]))
    }
}

/// The folders between `path` and the root, nearest first.
fn folders_above(path: &str) -> impl Iterator<Item = &Path> {
    Path::new(path).ancestors().skip(1).filter(|dir| dir.file_name().is_some())
}

fn make_folders(file: &Path, folders: &[Folder]) -> io::Result<()> {
    let missing: Vec<_> =
        file.ancestors().skip(1).zip(folders).filter(|(dir, _)| !dir.exists()).collect();
    fs::create_dir_all(files::parent(file))?;
    missing.into_iter().try_for_each(|(dir, Folder { mode, owner })| {
        set_owner(dir, *owner);
        mode.map_or(Ok(()), |mode| fs::set_permissions(dir, fs::Permissions::from_mode(mode)))
    })
}

/// Returns `None` for this process's own user and group.
fn owner_of(metadata: &fs::Metadata) -> Option<(u32, u32)> {
    Some((metadata.uid(), metadata.gid()))
        .filter(|owner| *owner != (geteuid().as_raw(), getegid().as_raw()))
}

/// Only root may give a file away. Anyone else keeps the group if they are in it.
fn set_owner(path: &Path, owner: Option<(u32, u32)>) {
    if let Some((user, group)) = owner
        && lchown(path, Some(user), Some(group)).is_err()
        && let Err(error) = lchown(path, None, Some(group))
    {
        tracing::debug!(?path, %error, "cannot keep a file's group");
    }
}

/// Copies access lists, labels and tags. Capabilities are left, since they vouch for the old content.
fn copy_attributes(from: &Path, to: &Path) {
    for name in xattr::list(from).into_iter().flatten().filter(|name| name != "security.capability")
    {
        if let Ok(Some(value)) = xattr::get(from, &name)
            && let Err(error) = xattr::set(to, &name, &value)
        {
            tracing::debug!(path = ?from, ?name, %error, "cannot keep an extended attribute");
        }
    }
}

/// Clears the way for a file. It fails on a folder that holds anything but folders.
fn remove_empty_folders(path: &Path) -> io::Result<()> {
    if !path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
        return Ok(());
    }
    fs::read_dir(path)?.try_for_each(|entry| remove_empty_folders(&entry?.path()))?;
    fs::remove_dir(path)
}
