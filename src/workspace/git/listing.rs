//! Which files make up the project now: tracked and untracked, in submodules too, less ignored ones.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::command::Git;
use super::repository::top_of;
use crate::config::Settings;
use crate::sys::files;
use crate::sys::names::{self, CaseResolver};
use crate::workspace::build_artifacts::{ALWAYS_IGNORED, PACKAGE_FOLDERS, is_package_folder};
use crate::workspace::disk::normalized;
use crate::workspace::error::{Result, WorkspaceError};

const MAX_FILES: usize = 500_000;
const MAX_EMPTY_FOLDERS: usize = 1000;
const LFS_POINTER: &[u8] = b"version https://git-lfs";
const LFS_POINTER_BYTES: std::ops::Range<u64> = 100..200;

/// All paths are relative to the root.
#[derive(Default)]
pub struct Listing {
    pub files: BTreeSet<PathBuf>,
    /// Ignored files, and the tops of ignored folders.
    pub ignored: Vec<PathBuf>,
    /// Submodules and other nested repositories.
    pub nested: Vec<PathBuf>,
    pub empty_folders: Vec<PathBuf>,
    pub missing_submodules: Vec<PathBuf>,
    pub lfs_pointers: Vec<PathBuf>,
    /// Untracked files that look secret.
    pub withheld: Vec<PathBuf>,
}

pub struct Lister<'a> {
    pub root: &'a Path,
    /// A private repository, whose ignore rules apply where the user has no repository.
    pub store: &'a Path,
    pub is_repository: bool,
    pub settings: &'a Settings,
    /// The state folder's real path. The folder may be inside the project, and is never listed.
    pub state_dir: &'a Path,
    /// Whether to look for what git leaves out, too: ignored files and empty folders.
    pub lists_ignored: bool,
}

impl Lister<'_> {
    pub fn list(&self) -> Result<Listing> {
        let mut listing = Listing::default();
        self.add_folder(Path::new(""), self.is_repository, &mut listing)?;
        Ok(listing)
    }

    fn add_folder(&self, folder: &Path, is_repository: bool, listing: &mut Listing) -> Result<()> {
        let dir = self.root.join(folder);
        let excludes = ALWAYS_IGNORED.map(|pattern| format!("--exclude={pattern}"));
        let ls_files = |options: &[&str]| {
            let git = if is_repository {
                Git::users(&dir)?
            } else {
                Git::private(self.store, &dir)?.env("GIT_INDEX_FILE", self.store.join("no-index"))
            };
            let mut args = [&["ls-files", "-z", "--exclude-standard"], options].concat();
            args.extend(excludes.iter().map(String::as_str));
            git.paths(&args).map(|paths| paths.into_iter().map(|path| folder.join(path)))
        };
        let mut tracked: BTreeSet<_> = ls_files(&["--cached"])?.collect();
        // The index may spell a name otherwise than the disk, or in two ways. A workspace would
        // hold one of those files, and the other would seem to have been removed.
        if names::ignores_case(&dir) {
            let mut speller = CaseResolver::default();
            tracked = tracked.iter().map(|path| speller.as_stored(self.root, path)).collect();
        }
        let (untracked, packages) = self.split_off_packages(ls_files(&["--others"])?, &tracked);
        if self.lists_ignored {
            let ignored: BTreeSet<_> =
                ls_files(&["--others", "--ignored", "--directory"])?.collect();
            let skipped = ignored.union(&packages).cloned().collect();
            for top in ls_files(&["--others", "--directory"])? {
                self.add_empty_folders(&top, &skipped, listing);
            }
            let is_top =
                |path: &&PathBuf| !path.ancestors().skip(1).any(|dir| packages.contains(dir));
            listing.ignored.extend(skipped.iter().filter(is_top).cloned());
        }
        let mut checked_parent = None;
        let tracked = tracked.into_iter().map(|path| (path, true));
        for (path, is_tracked) in tracked.chain(untracked.into_iter().map(|path| (path, false))) {
            let full = self.root.join(&path);
            let Ok(metadata) = full.symlink_metadata() else { continue };
            // The index may list a file below what has since become a link.
            let parent = full.parent().map(Path::to_owned);
            if full.starts_with(self.state_dir)
                || (parent != checked_parent
                    && parent.as_ref().and_then(|dir| dir.canonicalize().ok()) != parent)
            {
                continue;
            }
            checked_parent = parent;
            if metadata.is_dir() {
                self.add_nested(&path, listing)?;
            } else if !is_tracked && self.settings.is_credential_file(&full) {
                listing.withheld.push(path);
            } else if metadata.is_file() || metadata.is_symlink() {
                if is_lfs_pointer(&full, &metadata) {
                    listing.lfs_pointers.push(path.clone());
                }
                listing.files.insert(path);
            }
            if listing.files.len() > MAX_FILES {
                return Err(WorkspaceError::TooLarge(MAX_FILES));
            }
        }
        Ok(())
    }

    /// Splits untracked files into source, and package folders that the project forgot to ignore.
    fn split_off_packages(
        &self,
        untracked: impl Iterator<Item = PathBuf>,
        tracked: &BTreeSet<PathBuf>,
    ) -> (Vec<PathBuf>, BTreeSet<PathBuf>) {
        let mut source = Vec::new();
        let mut packages = BTreeSet::new();
        let mut visited = BTreeSet::from([PathBuf::new()]);
        let has_tracked = |dir: &Path| {
            tracked.range(dir.to_owned()..).next().is_some_and(|file| file.starts_with(dir))
        };
        for path in untracked {
            let mut folders: Vec<_> = path.ancestors().skip(1).collect();
            folders.reverse();
            // Git lists a link to a package folder as a file.
            let full = self.root.join(&path);
            let has_package_name = PACKAGE_FOLDERS.iter().any(|name| path.ends_with(name));
            if has_package_name && full.is_symlink() && full.is_dir() {
                folders.push(&path);
            }
            let top = folders.into_iter().find(|dir| {
                packages.contains(*dir)
                    || (visited.insert(dir.to_path_buf())
                        && !has_tracked(dir)
                        && is_package_folder(&self.root.join(dir)))
            });
            match top {
                Some(top) => _ = packages.insert(top.to_owned()),
                None => source.push(path),
            }
        }
        (source, packages)
    }

    fn add_empty_folders(&self, path: &Path, skipped: &BTreeSet<PathBuf>, listing: &mut Listing) {
        let full = self.root.join(path);
        let is_left_out =
            skipped.contains(path) || path.ends_with(".git") || full == self.state_dir;
        if is_left_out || full.is_symlink() || path.to_str().is_none() {
            return;
        }
        let Ok(entries) = fs::read_dir(full) else { return };
        let entries: Vec<_> = entries.flatten().collect();
        if entries.is_empty() && listing.empty_folders.len() < MAX_EMPTY_FOLDERS {
            listing.empty_folders.push(normalized(path));
        }
        for entry in
            entries.iter().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        {
            self.add_empty_folders(&path.join(entry.file_name()), skipped, listing);
        }
    }

    /// The files of a submodule or a nested repository count as the project's own.
    fn add_nested(&self, folder: &Path, listing: &mut Listing) -> Result<()> {
        let dir = self.root.join(folder);
        if dir.join(".git").exists() {
            return self
                .add_folder(folder, true, listing)
                .map(|()| listing.nested.push(normalized(folder)))
                .or_else(|_| {
                    // Without its index, a repository's tracked but ignored files would be missing.
                    top_of(&dir)?;
                    self.add_folder(folder, false, listing)
                });
        }
        if files::is_empty_folder(&dir) {
            listing.missing_submodules.push(folder.to_owned());
        }
        Ok(())
    }
}

fn is_lfs_pointer(path: &Path, metadata: &fs::Metadata) -> bool {
    metadata.is_file()
        && LFS_POINTER_BYTES.contains(&metadata.len())
        && fs::read(path).is_ok_and(|bytes| bytes.starts_with(LFS_POINTER))
}
