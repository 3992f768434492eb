//! Ignored files that tests need: installed packages, lock files, and what the user names.
//!
//! A link to the original would test the original's code, because editable installs and npm
//! workspaces point back into the project. So the files are copied, and such pointers are moved.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::copy::Copier;
use super::layout::Layout;
use crate::config::WorkspaceConfig;
use crate::sys::files;
use crate::workspace::build_artifacts::{is_environment, is_lock_file, is_package_folder};
use crate::workspace::disk::{has_extension, make_folder, normalized};
use crate::workspace::git::listing::Listing;

/// What an editable install writes among the source, when it takes the version from git.
const VERSION_FILES: [&str; 3] = ["_version.py", "version.py", "__version__.py"];

/// All paths are relative to the root.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct IgnoredFiles {
    pub packages: BTreeSet<PathBuf>,
    pub copied: BTreeSet<PathBuf>,
    pub linked: BTreeSet<PathBuf>,
    /// What an editable install built in place.
    pub built: BTreeSet<PathBuf>,
    /// Git cannot store an empty folder.
    pub empty_folders: BTreeSet<PathBuf>,
}

impl IgnoredFiles {
    pub fn find(
        root: &Path,
        prefix: &Path,
        work_dir: &Path,
        listing: &Listing,
        config: &WorkspaceConfig,
        warnings: &mut Vec<String>,
    ) -> Self {
        let mut named = |key: &str, paths: &[PathBuf]| {
            let mut found = BTreeSet::new();
            for path in paths {
                let inside: PathBuf =
                    path.components().filter(|part| *part != Component::CurDir).collect();
                if inside != Path::new("") && !files::stays_below(&inside) {
                    warnings.push(format!(
                        "[workspace] {key} takes paths inside the project, so {} was left out.",
                        path.display()
                    ));
                // One config serves many projects, so a path that this one lacks is no fault.
                } else if root.join(prefix).join(path).exists() {
                    found.extend(missing_parts(normalized(&prefix.join(inside)), listing));
                }
            }
            // The state folder may be in the project, and a copy of it would never end.
            found.retain(|path| !work_dir.starts_with(root.join(path)));
            found
        };
        let mut found = Self {
            copied: named("copy", &config.copy),
            linked: named("link", &config.link),
            empty_folders: listing.empty_folders.iter().cloned().collect(),
            ..Self::default()
        };
        for path in &listing.ignored {
            if path.ancestors().any(|top| found.copied.contains(top) || found.linked.contains(top))
            {
                continue;
            } else if is_package_folder(&root.join(path)) {
                found.packages.insert(normalized(path));
            } else if is_lock_file(path) && root.join(path).is_file() {
                found.copied.insert(path.clone());
            } else if is_built_in_place(path, listing) {
                found.built.insert(normalized(path));
            }
        }
        found
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.packages.iter().chain(&self.copied).chain(&self.linked).chain(&self.built)
    }

    /// Adds what the checkout lacks. A single file is renewed for each item, and a folder stays.
    pub fn provide(&self, layout: Layout) -> io::Result<()> {
        for path in self.paths() {
            let original = layout.copy_root.join(path);
            let copy = layout.tree.join(path);
            if !make_folder(files::parent(&copy)) {
                continue;
            }
            match copy.symlink_metadata() {
                Ok(metadata) if metadata.is_file() => fs::remove_file(&copy)?,
                Ok(_) => continue,
                Err(_) => {}
            }
            if self.linked.contains(path) {
                symlink(original, copy)?;
            } else if self.packages.contains(path) {
                Copier::for_packages(layout).copy_all(&original, &copy)?;
            } else {
                Copier::new(layout).copy_all(&original, &copy)?;
            }
        }
        for path in &self.empty_folders {
            make_folder(&layout.tree.join(path));
        }
        Ok(())
    }

    /// The virtual environment in `tree` that is nearest to the project, from the project up.
    pub fn venv(&self, tree: &Path, prefix: &Path) -> Option<PathBuf> {
        prefix.ancestors().find_map(|dir| {
            let inside = self.paths().filter(|path| path.parent() == Some(dir));
            inside.map(|path| tree.join(path)).find(|path| is_environment(path))
        })
    }
}

/// What the snapshot lacks of a named path. The rest is source, and changes to it are edits.
fn missing_parts(named: PathBuf, listing: &Listing) -> Vec<PathBuf> {
    if !listing.files.iter().any(|file| file.starts_with(&named)) {
        return vec![named];
    }
    let absent = listing.ignored.iter().chain(&listing.withheld);
    absent.filter(|path| path.starts_with(&named)).map(|path| normalized(path)).collect()
}

fn is_built_in_place(path: &Path, listing: &Listing) -> bool {
    let is_generated =
        has_extension(path, &["so"]) || VERSION_FILES.iter().any(|name| path.ends_with(name));
    has_extension(path, &["egg-info"])
        || (is_generated && listing.files.contains(&path.with_file_name("__init__.py")))
}
