//! Copying ignored files into a workspace, with their pointers to the project moved along.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::layout::{Layout, counterpart, leaves_root};
use crate::domain::digest;
use crate::sys::files;
use crate::workspace::disk::copy_with_mtime;
use crate::workspace::relocate;

/// A larger file of a package is a binary, which installers replace and never edit in place.
/// A copy for each slot could cost gigabytes.
const MAX_PRIVATE_BYTES: u64 = 8 << 20;
const MAX_POINTER_BYTES: u64 = 1 << 20;

pub struct Copier<'a> {
    root: &'a Path,
    tree: &'a Path,
    /// The folder in which slots share one copy of each large file, if they may.
    shared: Option<PathBuf>,
    /// Packages have too many files to search them all for the project's path.
    is_for_packages: bool,
}

impl<'a> Copier<'a> {
    pub fn new(layout: Layout<'a>) -> Self {
        Self { root: layout.copy_root, tree: layout.tree, shared: None, is_for_packages: false }
    }

    pub fn for_packages(layout: Layout<'a>) -> Self {
        let is_costly = !files::can_clone(layout.copy_root, layout.tree);
        Self {
            shared: is_costly.then(|| layout.slot.with_file_name("shared")),
            is_for_packages: true,
            ..Self::new(layout)
        }
    }

    /// Copies `from`, or its target if it is a link. A path that has gone meanwhile is skipped.
    pub fn copy_all(&self, from: &Path, to: &Path) -> io::Result<()> {
        from.canonicalize().map_or(Ok(()), |real| self.copy(&real, &real, to))
    }

    fn copy(&self, top: &Path, from: &Path, to: &Path) -> io::Result<()> {
        let metadata = from.symlink_metadata()?;
        if metadata.is_symlink() {
            return symlink(self.target_of(top, from)?, to);
        }
        if metadata.is_dir() {
            fs::create_dir(to)?;
            return fs::read_dir(from)?.try_for_each(|entry| {
                entry.and_then(|entry| self.copy(top, &entry.path(), &to.join(entry.file_name())))
            });
        }
        if !metadata.is_file() {
            return Ok(());
        }
        if metadata.len() <= MAX_POINTER_BYTES
            && (may_name_the_project(from)
                || (!self.is_for_packages && self.is_settings(top, from)))
        {
            let bytes = fs::read(from)?;
            let moved = relocate::bytes(&bytes, self.root, self.tree);
            if moved != bytes && !bytes.contains(&0) {
                return fs::write(to, moved)
                    .and_then(|()| fs::set_permissions(to, metadata.permissions()))
                    .and_then(|()| File::open(to)?.set_modified(metadata.modified()?));
            }
        }
        if let Some(shared) = &self.shared
            && metadata.len() > MAX_PRIVATE_BYTES
            && fs::hard_link(shared_copy(shared, from, &metadata)?, to).is_ok()
        {
            return Ok(());
        }
        copy_with_mtime(from, to)
    }

    /// A file that the user names by itself, such as `.env`, may say where the project is. One short
    /// name, such as /app, is as likely to be a URL's path.
    fn is_settings(&self, top: &Path, file: &Path) -> bool {
        file == top && self.root.iter().count() > 2
    }

    fn target_of(&self, top: &Path, link: &Path) -> io::Result<PathBuf> {
        let target = fs::read_link(link)?;
        if !leaves_root(link.strip_prefix(top).unwrap_or(link), &target) {
            return Ok(target);
        }
        if target.is_absolute() {
            return Ok(counterpart(&target, self.root, self.tree).unwrap_or(target));
        }
        let Ok(real) = link.canonicalize() else { return Ok(target) };
        Ok(match counterpart(&real, self.root, self.tree) {
            Some(_) if link.starts_with(self.root) => target,
            Some(inside) => inside,
            // A relative link that leaves the project could dangle from anywhere else.
            None => real,
        })
    }
}

/// Slots link to a read-only copy, so that no write can reach the user's file.
fn shared_copy(shared: &Path, from: &Path, metadata: &Metadata) -> io::Result<PathBuf> {
    let copy = shared.join(digest(from.as_os_str().as_bytes()));
    let _lock = files::lock(&copy.with_extension("lock"))?;
    if !is_copy_of(&copy, metadata) {
        files::remove_tree(&copy)?;
        copy_with_mtime(from, &copy)?;
        fs::set_permissions(&copy, Permissions::from_mode(metadata.mode() & 0o555))?;
    }
    Ok(copy)
}

/// Whether `copy` is whole and has not been written since.
fn is_copy_of(copy: &Path, original: &Metadata) -> bool {
    let state = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
    copy.symlink_metadata().is_ok_and(|copy| copy.is_file() && state(&copy) == state(original))
}

/// Whether a file is a launcher, an activation script or the pointer of an editable install.
pub fn may_name_the_project(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let folder = files::parent(file);
    folder.ends_with("bin")
        || folder.ends_with(".bin")
        || (folder.ends_with("site-packages") && name.starts_with('_'))
        || [".pth", ".egg-link", "pyvenv.cfg", "direct_url.json"]
            .iter()
            .any(|ending| name.ends_with(ending))
}
