//! Ignored files that tests need: virtual environments, `node_modules`, and what the user names.
//!
//! A link to the original would test the original's code, because editable installs and npm
//! workspaces point back into the project. So they are copied, and such pointers are moved.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::listing::Listing;
use super::relocate;
use super::snapshot::Source;
use crate::config::WorkspaceConfig;
use crate::sys::files;

/// A larger dependency file is a binary, which installers replace and never edit in place.
/// It is hard-linked, or a workspace could cost gigabytes.
const LARGEST_COPIED_BYTES: u64 = 1 << 20;

/// All paths are relative to the root.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Extras {
    dependencies: Vec<PathBuf>,
    copied: Vec<PathBuf>,
    linked: Vec<PathBuf>,
}

pub fn find(
    source: &Source,
    files: &BTreeSet<PathBuf>,
    listing: &Listing,
    config: &WorkspaceConfig,
    warnings: &mut Vec<String>,
) -> Extras {
    let mut named = |key: &str, paths: &[PathBuf]| -> Vec<PathBuf> {
        let mut found = Vec::new();
        for path in paths {
            if !path
                .components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
            {
                warnings.push(format!(
                    "[workspace] {key} takes paths inside the project, so {} was left out.",
                    path.display()
                ));
            // One config serves many projects, so a path that this one lacks is no fault.
            } else if source.project().join(path).exists() {
                let path = source.prefix.join(path);
                let path = path.components().filter(|part| *part != Component::CurDir).collect();
                found.extend(missing_parts(path, files, listing));
            }
        }
        // Our own records may be kept in the project, and a copy of them would never end.
        found.retain(|path| !source.work_dir.starts_with(source.root.join(path)));
        found
    };
    let (copied, linked) = (named("copy", &config.copy), named("link", &config.link));
    let is_dependency = |path: &&PathBuf| {
        path.ends_with("node_modules")
            || path.extension().is_some_and(|kind| kind == "egg-info")
            || is_environment(&source.root.join(path))
    };
    let is_named =
        |path: &PathBuf| copied.iter().chain(&linked).any(|named| path.starts_with(named));
    let dependencies = listing
        .ignored
        .iter()
        .filter(is_dependency)
        .filter(|path| !is_named(path))
        .map(|path| path.components().collect())
        .collect();
    Extras { dependencies, copied, linked }
}

/// What the snapshot lacks of a named path. The rest is source, and changes to it are edits.
fn missing_parts(named: PathBuf, files: &BTreeSet<PathBuf>, listing: &Listing) -> Vec<PathBuf> {
    if !files.iter().any(|file| file.starts_with(&named)) {
        return vec![named];
    }
    let absent = listing.ignored.iter().chain(&listing.withheld);
    absent.filter(|path| path.starts_with(&named)).map(|path| path.components().collect()).collect()
}

fn is_environment(dir: &Path) -> bool {
    dir.join("pyvenv.cfg").is_file()
}

impl Extras {
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.dependencies.iter().chain(&self.copied).chain(&self.linked)
    }

    pub fn copied(&self) -> &[PathBuf] {
        &self.copied
    }

    pub fn only_copied(&self) -> Self {
        Self { copied: self.copied.clone(), ..Self::default() }
    }

    /// Adds what `tree` lacks. A named file is renewed for each item; a folder stays.
    pub fn provide(&self, root: &Path, tree: &Path) -> io::Result<()> {
        for path in self.paths() {
            let (original, copy) = (root.join(path), tree.join(path));
            let parent = files::parent(&copy);
            fs::create_dir_all(parent)?;
            if !parent.canonicalize()?.starts_with(tree) {
                continue;
            }
            if copy.symlink_metadata().is_ok_and(|metadata| metadata.is_file())
                && self.copied.contains(path)
            {
                fs::remove_file(&copy)?;
            }
            match (copy.symlink_metadata().is_ok(), self.linked.contains(path)) {
                (true, _) => {}
                (false, true) => symlink(original, copy)?,
                (false, false) => {
                    let mirror =
                        Mirror { root, tree, shares_large_files: self.dependencies.contains(path) };
                    original.canonicalize().map_or(Ok(()), |real| mirror.copy(&real, &copy))?;
                }
            }
        }
        Ok(())
    }

    /// The project's virtual environment, the nearest one from the project up.
    pub fn environment(&self, tree: &Path, prefix: &Path) -> Option<PathBuf> {
        let beside = |dir: &Path| {
            self.paths()
                .filter(|path| path.parent() == Some(dir))
                .map(|path| tree.join(path))
                .find(|path| is_environment(path))
        };
        prefix.ancestors().find_map(beside)
    }
}

struct Mirror<'a> {
    root: &'a Path,
    tree: &'a Path,
    shares_large_files: bool,
}

impl Mirror<'_> {
    fn copy(&self, from: &Path, to: &Path) -> io::Result<()> {
        let metadata = from.symlink_metadata()?;
        if metadata.is_symlink() {
            return symlink(self.target_of(from)?, to);
        }
        if metadata.is_dir() {
            fs::create_dir(to)?;
            return fs::read_dir(from)?.try_for_each(|entry| {
                entry.and_then(|entry| self.copy(&entry.path(), &to.join(entry.file_name())))
            });
        }
        let is_large = metadata.len() > LARGEST_COPIED_BYTES;
        if !metadata.is_file()
            || (is_large && self.shares_large_files && fs::hard_link(from, to).is_ok())
        {
            return Ok(());
        }
        if !is_large && may_name_the_project(from) {
            let bytes = fs::read(from)?;
            let moved = relocate::bytes(&bytes, self.root, self.tree);
            if moved != bytes && !bytes.contains(&0) {
                return fs::write(to, moved)
                    .and_then(|()| fs::set_permissions(to, metadata.permissions()));
            }
        }
        fs::copy(from, to)?;
        // Python's compiled files are valid only for a source with the same time.
        File::open(to)?.set_modified(metadata.modified()?)
    }

    fn target_of(&self, link: &Path) -> io::Result<PathBuf> {
        let target = fs::read_link(link)?;
        // A relative link that leaves the project would dangle from anywhere else.
        match link.canonicalize() {
            Ok(real) if target.iter().any(|part| part == "..") && !real.starts_with(self.root) => {
                Ok(real)
            }
            _ => Ok(relocate::path(&target, self.root, self.tree)),
        }
    }
}

/// Launchers, activation scripts and the pointers of editable installs.
fn may_name_the_project(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let folder = files::parent(file);
    folder.ends_with("bin")
        || folder.ends_with(".bin")
        || (folder.ends_with("site-packages") && name.starts_with('_'))
        || [".pth", ".egg-link", "pyvenv.cfg", "direct_url.json"]
            .iter()
            .any(|ending| name.ends_with(ending))
}
