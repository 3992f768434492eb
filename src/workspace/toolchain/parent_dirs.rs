//! What lies around the project: `../sibling` dependencies, and the packages and settings that
//! tools look for in the folders above.
//!
//! A checkout sits three folders deep in its slot, among links to the project's neighbours.

use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::copy::Copier;
use super::layout::{Layout, counterpart};
use crate::sys::files;
use crate::workspace::disk::entries;

/// The names of the folders above a checkout, from the top. They differ from the real names, so
/// that no program mistakes a checkout's path for the project's.
pub const LEVELS: [&str; 3] = ["tree", "_", "_"];
const MAX_NEIGHBOURS: usize = 5000;
const STICKY: u32 = 0o1000;
/// Prefixes of the hidden files that build tools read. Other hidden files may hold logins.
#[rustfmt::skip]
const HIDDEN_SETTINGS: &[&str] = &[
    ".babelrc", ".browserslistrc", ".cargo", ".clang", ".clippy", ".editorconfig", ".eslint",
    ".flake8", ".golangci", ".mise", ".mocharc", ".mvn", ".node-version", ".nvmrc", ".prettier",
    ".pylintrc", ".python-version", ".rubocop", ".ruby-version", ".ruff.toml", ".rustfmt",
    ".stylelint", ".swcrc", ".tool-versions", ".venv",
];

/// The names in each folder above the root, nearest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ParentDirs(Vec<Vec<String>>);

/// Some tools name things after the project's folder, so the name is kept.
pub fn tree_in(slot: &Path, root: &Path) -> PathBuf {
    slot.join(LEVELS.join("/")).join(root.file_name().unwrap_or("project".as_ref()))
}

impl ParentDirs {
    pub fn of(root: &Path, is_private: impl Fn(&Path) -> bool) -> Self {
        let home = std::env::home_dir();
        let names_in = |(level, dir): (usize, &Path)| {
            // A shared folder such as /tmp is full of strangers' files.
            let is_shared = dir.metadata().is_ok_and(|metadata| metadata.mode() & STICKY != 0);
            if level > 0 && (is_shared || dir.parent().is_none()) {
                return Vec::new();
            }
            // Tools find the home folder's settings by themselves, and would read them twice.
            let is_setting = |name: &str| {
                home.as_deref() != Some(dir)
                    && HIDDEN_SETTINGS.iter().any(|start| name.starts_with(start))
            };
            entries(dir)
                .filter_map(|entry| entry.file_name().into_string().ok())
                .filter(|name| !name.starts_with('.') || is_setting(name))
                .filter(|name| !is_private(&dir.join(name)))
                .take(MAX_NEIGHBOURS)
                .collect()
        };
        Self(root.ancestors().skip(1).take(LEVELS.len()).enumerate().map(names_in).collect())
    }

    pub fn provide(&self, layout: Layout) -> io::Result<()> {
        let Layout { root, tree, .. } = layout;
        let levels = root.ancestors().zip(tree.ancestors());
        for (names, (inner, inner_copy)) in self.0.iter().zip(levels) {
            let copy = files::parent(inner_copy);
            for name in names.iter().filter(|name| copy.join(name) != inner_copy) {
                let original = files::parent(inner).join(name);
                let link = copy.join(name);
                if original == inner {
                    symlink(inner_copy, link)?;
                } else if name == "node_modules" && has_package_in(&original, root) {
                    Copier::for_packages(layout).copy_all(&original, &link)?;
                } else if original.is_symlink() {
                    symlink(counterpart(&original, root, tree).unwrap_or(original), link)?;
                } else {
                    symlink(original, link)?;
                }
            }
        }
        Ok(())
    }
}

/// Whether an installed package, scoped or not, is a link into `root`.
fn has_package_in(modules: &Path, root: &Path) -> bool {
    entries(modules).any(|entry| {
        let path = entry.path();
        if entry.file_name().to_string_lossy().starts_with('@') {
            return has_package_in(&path, root);
        }
        path.is_symlink() && path.canonicalize().is_ok_and(|target| target.starts_with(root))
    })
}
