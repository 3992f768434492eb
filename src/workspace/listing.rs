//! Which files make up the project now: tracked and untracked, in submodules too, less ignored ones.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::git::Git;
use super::{Result, WorkspaceError};

const MOST_FILES: usize = 500_000;
const LFS_POINTER: &[u8] = b"version https://git-lfs";
const LFS_POINTER_BYTES: std::ops::Range<u64> = 100..200;

/// Made by tools, and never an edit, even in a project that forgot to ignore them.
pub const ALWAYS_IGNORED: [&str; 8] = [
    "__pycache__/",
    "*.pyc",
    ".pytest_cache/",
    ".mypy_cache/",
    ".ruff_cache/",
    "node_modules/",
    ".venv/",
    "venv/",
];

/// All paths are relative to the root.
#[derive(Default)]
pub struct Listing {
    pub files: BTreeSet<PathBuf>,
    /// Ignored files, and the tops of ignored folders.
    pub ignored: Vec<PathBuf>,
    pub missing_submodules: Vec<PathBuf>,
    pub lfs_pointers: Vec<PathBuf>,
    pub withheld: Vec<PathBuf>,
}

pub struct Lister<'a> {
    pub root: &'a Path,
    /// Supplies the ignore rules where there is no repository.
    pub store: &'a Path,
    pub is_repository: bool,
    /// Untracked files that must stay out of a workspace.
    pub is_secret: &'a dyn Fn(&Path) -> bool,
    /// Our own records, in case they are kept inside the project.
    pub state_dir: &'a Path,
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
        let ask = |which: &[&str]| {
            let git = match is_repository {
                true => Git::users(&dir)?,
                false => Git::private(self.store, &dir)?
                    .env("GIT_INDEX_FILE", self.store.join("no-index")),
            };
            let args = ["ls-files", "-z", "--exclude-standard"]
                .into_iter()
                .chain(excludes.iter().map(String::as_str))
                .chain(which.iter().copied());
            git.paths(&args.collect::<Vec<_>>())
                .map(|paths| paths.into_iter().map(|path| folder.join(path)))
        };
        listing.ignored.extend(ask(&["--others", "--ignored", "--directory"])?);
        let tracked = ask(&["--cached"])?.map(|path| (path, true));
        let mut checked_parent = None;
        for (path, is_tracked) in tracked.chain(ask(&["--others"])?.map(|path| (path, false))) {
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
            } else if !is_tracked && (self.is_secret)(&full) {
                listing.withheld.push(path);
            } else if metadata.is_file() || metadata.is_symlink() {
                if metadata.is_file()
                    && LFS_POINTER_BYTES.contains(&metadata.len())
                    && fs::read(&full).is_ok_and(|bytes| bytes.starts_with(LFS_POINTER))
                {
                    listing.lfs_pointers.push(path.clone());
                }
                listing.files.insert(path);
            }
            if listing.files.len() > MOST_FILES {
                return Err(WorkspaceError::TooLarge(MOST_FILES));
            }
        }
        Ok(())
    }

    /// A submodule or a nested repository. Its files count as the project's own.
    fn add_nested(&self, folder: &Path, listing: &mut Listing) -> Result<()> {
        let dir = self.root.join(folder);
        if dir.join(".git").exists() {
            return self
                .add_folder(folder, true, listing)
                .or_else(|_| self.add_folder(folder, false, listing));
        }
        if dir.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
            listing.missing_submodules.push(folder.to_owned());
        }
        Ok(())
    }
}
