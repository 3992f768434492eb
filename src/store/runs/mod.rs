//! The folder of runs, and the small pointers that find one without a scan.

mod prune;

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

pub use self::prune::prune;
use super::event::{Header, JournalEvent, Pass, Record};
use super::journal::{JOURNAL, OwnedJournal, id_of};
use super::ledger::Ledger;
use super::{StoreError, file, jsonl};
use crate::domain::digest;
use crate::domain::item::Item;
use crate::domain::text::shorten;
use crate::sys::files::{self, Durability};

/// The folder, in the state folder, that has every run's snapshots and workspaces.
pub const WORK: &str = "work";

#[derive(Clone)]
pub struct RunStore {
    root: PathBuf,
}

impl RunStore {
    pub fn new(state_dir: &Path) -> Self {
        Self { root: state_dir.to_owned() }
    }

    /// `known` has the records of any results that the run starts with.
    pub fn create(
        &self,
        header: Header,
        items: Vec<Item>,
        pass: Pass,
        known: impl Iterator<Item = JournalEvent>,
    ) -> Result<OwnedJournal, StoreError> {
        // Ids sort by time, so the newest runs are found without opening any.
        let random = uuid::Uuid::new_v4().simple().to_string();
        let id = format!("{}-{}", Timestamp::now().strftime("%Y%m%d-%H%M%S%3f"), &random[..10]);
        let pointers =
            [self.last_pointer(&header.project), self.undelivered_pointer(&header.fingerprint)];
        let events = std::iter::once(JournalEvent::RunCreated(header))
            .chain(
                items
                    .into_iter()
                    .enumerate()
                    .map(|(index, item)| JournalEvent::Item { index, item }),
            )
            .chain([JournalEvent::PassStarted(Box::new(pass))])
            .chain(known);
        let journal = OwnedJournal::create(&self.runs_dir().join(&id), events)?;
        pointers.iter().try_for_each(|pointer| point(pointer, &id))?;
        Ok(journal)
    }

    fn dir(&self, id: &str) -> Result<PathBuf, StoreError> {
        let dir = self.runs_dir().join(id);
        let is_id = id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        if is_id && dir.join(JOURNAL).exists() {
            Ok(dir)
        } else {
            Err(StoreError::UnknownRun(shorten(id, 80).into_owned()))
        }
    }

    /// The folder of the run with that id. `last` is the project's latest.
    pub fn find(&self, id: &str, project: &Path) -> Result<PathBuf, StoreError> {
        match id {
            "last" => self.dir(
                &fs::read_to_string(self.last_pointer(project))
                    .map_err(|_| StoreError::NoRunYet)?,
            ),
            _ => self.dir(id),
        }
    }

    /// Run folders, newest first. With a `project`, a journal's first line is read as the
    /// iterator reaches it; one that names no project is kept, since it may be this one's.
    pub fn newest_first(
        &self,
        project: Option<&Path>,
    ) -> Result<impl Iterator<Item = PathBuf>, StoreError> {
        let folder = self.runs_dir();
        let mut ids: Vec<_> = match fs::read_dir(&folder) {
            Ok(entries) => entries.flatten().map(|entry| entry.file_name()).collect(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(error) => return Err(StoreError::Io(folder, error)),
        };
        ids.sort_unstable();
        Ok(ids.into_iter().rev().map(move |id| folder.join(id)).filter(move |dir| {
            let is_foreign =
                project.is_some_and(|own| header_of(dir).is_some_and(|its| its.project != own));
            // A folder with no journal is a run that is being created or removed.
            !is_foreign && dir.join(JOURNAL).exists()
        }))
    }

    /// The id of the run's latest refresh, or of that one's, and so on. With none, its own.
    pub fn latest_refresh(&self, id: &str) -> Result<String, StoreError> {
        let later: Vec<_> = self.newest_first(None)?.take_while(|dir| *id_of(dir) > *id).collect();
        let mut chain = vec![id.to_owned()];
        for dir in later.iter().rev() {
            let refreshed = header_of(dir).and_then(|header| header.refreshes);
            if refreshed.is_some_and(|id| chain.contains(&id)) {
                chain.push(id_of(dir));
            }
        }
        Ok(chain.pop().unwrap_or_default())
    }

    /// The lock is held from looking for an identical call until its run exists, so that two
    /// servers that get the same call start one run.
    pub fn lock_fingerprint(&self, fingerprint: &str) -> Result<File, StoreError> {
        let path = self.root.join("locks").join(&fingerprint[..2]);
        files::lock(&path).map_err(StoreError::at(&path))
    }

    /// The run of an identical call whose final result no caller has received.
    pub fn run_owing_reply(&self, fingerprint: &str) -> Option<PathBuf> {
        self.dir(&fs::read_to_string(self.undelivered_pointer(fingerprint)).ok()?).ok()
    }

    /// Until a caller has the run's final reply, an identical call joins the run and starts no other.
    pub fn mark_reply_owed(&self, id: &str, fingerprint: &str) -> Result<(), StoreError> {
        point(&self.undelivered_pointer(fingerprint), id)
    }

    pub fn mark_reply_delivered(&self, id: &str, fingerprint: &str) {
        let pointer = self.undelivered_pointer(fingerprint);
        if fs::read_to_string(&pointer).is_ok_and(|open| open == id) {
            file::remove(&pointer);
        }
    }

    pub fn runs_dir(&self) -> PathBuf {
        self.root.join("runs")
    }

    /// Names come from a file, so one that could lead out of the folder is left out.
    pub fn work_dirs_of(&self, ledger: &Ledger) -> impl Iterator<Item = PathBuf> {
        let is_name = |name: &&String| !name.is_empty() && name.chars().all(char::is_alphanumeric);
        ledger.work_dirs.iter().filter(is_name).map(|name| self.root.join(WORK).join(name))
    }

    fn last_pointer(&self, project: &Path) -> PathBuf {
        self.root.join("last").join(digest(project.as_os_str().as_bytes()))
    }

    fn undelivered_pointer(&self, fingerprint: &str) -> PathBuf {
        self.root.join("undelivered").join(fingerprint)
    }
}

fn point(pointer: &Path, id: &str) -> Result<(), StoreError> {
    file::write_private(pointer, id.as_bytes(), Durability::Rebuildable)
}

fn header_of(dir: &Path) -> Option<Header> {
    let line = jsonl::line_at(&File::open(dir.join(JOURNAL)).ok()?, 0).ok()?;
    match serde_json::from_slice::<Record>(&line).ok()?.event {
        JournalEvent::RunCreated(header) => Some(header),
        _ => None,
    }
}
