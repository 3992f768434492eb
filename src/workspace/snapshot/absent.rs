//! The project's files that no workspace has, as a likely cause when a check fails.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::workspace::build_artifacts::is_rebuildable;
use crate::workspace::disk::normalized;
use crate::workspace::git::listing::Listing;
use crate::workspace::task_text::{names_file, names_path_in};

const MAX_PATHS: usize = 2000;

/// Paths from the project.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Absent {
    files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
}

impl Absent {
    pub fn of(root: &Path, prefix: &Path, listing: &Listing) -> Self {
        let mut absent = Self::default();
        let paths = listing.withheld.iter().chain(&listing.ignored);
        let paths = paths.filter(|path| path.to_str().is_some() && !is_rebuildable(root, path));
        for path in paths.filter_map(|path| path.strip_prefix(prefix).ok()).take(MAX_PATHS) {
            let is_folder = root.join(prefix).join(path).is_dir();
            let list = if is_folder { &mut absent.folders } else { &mut absent.files };
            list.push(normalized(path));
        }
        absent
    }

    /// The files of variables, and whatever `text` names, that are not in `project`.
    pub fn likely_needed(&self, project: &Path, text: &str) -> Vec<String> {
        let is_needed = |path: &&PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with(".env")
                || name.ends_with(".env")
                || names_file(text, Path::new(&*name))
        };
        let folders = self.folders.iter().filter(|path| names_path_in(text, path));
        let needed = self.files.iter().filter(is_needed).chain(folders);
        let missing = needed.filter(|path| !project.join(path).exists());
        missing.map(|path| path.display().to_string()).collect()
    }
}
