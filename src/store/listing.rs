//! The latest runs, found by name so that old ones cost next to nothing.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::event::{Event, Record};
use super::journal::JOURNAL;
use super::runs::RunStore;
use super::{StoreError, jsonl};

impl RunStore {
    /// Run folders, newest first. With a `project`, a journal's first line is read as the
    /// iterator reaches it; one that names no project is kept, since it may be this one's.
    pub fn newest_first(
        &self,
        project: Option<&Path>,
    ) -> Result<impl Iterator<Item = PathBuf>, StoreError> {
        let folder = self.root.join("runs");
        let mut ids: Vec<_> = match fs::read_dir(&folder) {
            Ok(entries) => entries.flatten().map(|entry| entry.file_name()).collect(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(error) => return Err(StoreError::Io(folder, error)),
        };
        ids.sort_unstable();
        Ok(ids.into_iter().rev().map(move |id| folder.join(id)).filter(move |dir| {
            let is_foreign =
                project.is_some_and(|own| project_of(dir).is_some_and(|its| its != own));
            // A folder with no journal is a run that is being created or removed.
            !is_foreign && dir.join(JOURNAL).exists()
        }))
    }
}

fn project_of(dir: &Path) -> Option<PathBuf> {
    let line = jsonl::line_at(&File::open(dir.join(JOURNAL)).ok()?, 0).ok()?;
    match serde_json::from_slice::<Record>(&line).ok()?.event {
        Event::RunCreated(header) => Some(header.project),
        _ => None,
    }
}
