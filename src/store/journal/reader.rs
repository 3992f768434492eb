//! Reading a journal, at once or as it grows. Each record is folded into the ledger once.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

use crate::domain::counts::StopReason;
use crate::domain::item::Item;
use crate::store::call_log::RunSummary;
use crate::store::event::upgrade::upgrade;
use crate::store::event::{AttemptEnd, FORMAT, JournalEvent, Record, Survey};
use crate::store::ledger::{Ledger, Offset};
use crate::store::{StoreError, jsonl};

pub const JOURNAL: &str = "journal.jsonl";
pub const OUTPUT: &str = "output.jsonl";

/// A clone goes on reading from the same record, so it saves folding the journal again. It shares
/// the ledger until one of the two changes it.
#[derive(Clone)]
pub struct Journal {
    pub id: String,
    pub dir: PathBuf,
    pub ledger: Arc<Ledger>,
    file: Arc<File>,
    /// The number of bytes that have been folded into the ledger.
    pub(super) length: Offset,
}

impl Journal {
    /// The run as it stands. What is returned is on disk, so it may be reported.
    pub fn read(dir: &Path) -> Result<Self, StoreError> {
        Self::read_with(dir, |_, _| {})
    }

    /// Reads the run so far, and shows each record with its offset to `visit`.
    pub fn read_with(dir: &Path, visit: impl FnMut(Offset, &Record)) -> Result<Self, StoreError> {
        let mut journal = Self::open(dir, JOURNAL)?;
        journal.catch_up_with(visit)?;
        let Ledger { items, header, .. } = &*journal.ledger;
        if items.len() < header.total || (items.is_empty() && header.source.is_none()) {
            let cause =
                io::Error::new(io::ErrorKind::InvalidData, "its list of items is incomplete");
            return Err(StoreError::Io(dir.join(JOURNAL), cause));
        }
        Ok(journal)
    }

    pub(super) fn open(dir: &Path, name: &str) -> Result<Self, StoreError> {
        let file = File::open(dir.join(name)).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => StoreError::UnknownRun(id_of(dir)),
            _ => StoreError::Io(dir.join(name), error),
        })?;
        let ledger = Arc::default();
        Ok(Self { id: id_of(dir), dir: dir.to_owned(), ledger, file: Arc::new(file), length: 0 })
    }

    pub(super) fn ledger_mut(&mut self) -> &mut Ledger {
        Arc::make_mut(&mut self.ledger)
    }

    /// Reads the records that were added since the last read.
    pub fn catch_up(&mut self) -> Result<(), StoreError> {
        self.catch_up_with(|_, _| {})
    }

    pub fn catch_up_with(&mut self, visit: impl FnMut(Offset, &Record)) -> Result<(), StoreError> {
        // An owner may come or go during the read, so the lock is tested before and after it.
        let was_owned = is_owned(&self.dir);
        self.fold_new_records(was_owned, visit)?;
        if self.ledger.is_running() && !was_owned && !is_owned(&self.dir) {
            self.ledger_mut().end_pass(Some(StopReason::Interrupted));
        }
        Ok(())
    }

    pub(super) fn fold_new_records(
        &mut self,
        has_writer: bool,
        mut visit: impl FnMut(Offset, &Record),
    ) -> Result<(), StoreError> {
        let path = self.dir.join(JOURNAL);
        let failed = |error| StoreError::Io(path.clone(), error);
        // The length is taken before the sync, so that nothing written after the sync is read.
        let unread = self.file.metadata().map_err(failed)?.len().saturating_sub(self.length);
        if unread == 0 {
            return Ok(());
        }
        // This fails on a read-only or full disk, where showing what is there still helps.
        let _ = self.file.sync_data();
        let mut reader = jsonl::reader_at(&self.file, self.length).take(unread);
        let mut line = Vec::new();
        while reader.read_until(b'\n', &mut line).map_err(failed)? > 0 {
            let record = decode(&path, &line)?;
            // A line with no end may still be growing, and is read again next time.
            if !line.ends_with(b"\n") && (has_writer || record.is_none()) {
                break;
            }
            if let Some(mut record) = record {
                let ts = record.ts;
                let added = upgrade(&mut record.event).map(|event| Record { v: FORMAT, ts, event });
                for record in [record].into_iter().chain(added) {
                    visit(self.length, &record);
                    Arc::make_mut(&mut self.ledger).apply(self.length, record);
                }
            }
            self.length += line.len() as u64;
            line.clear();
        }
        Ok(())
    }

    pub fn run_summary(&self) -> RunSummary {
        let ledger = &self.ledger;
        let is_out_of_quota = ledger.stop_reason() == Some(StopReason::Quota);
        RunSummary {
            run_id: self.id.clone(),
            state: ledger.state(),
            stop_reason: ledger.stop_reason(),
            resets_at: if is_out_of_quota { ledger.status.resets_at } else { None },
            detached: ledger.status.is_detached,
            waiting_until: ledger.waiting_until(),
            counts: ledger.counts(),
        }
    }

    pub fn item(&self, index: usize) -> Result<Item, StoreError> {
        let records = self.ledger.items.get(index).map(|item| item.records);
        let Some(JournalEvent::Item { mut item, .. } | JournalEvent::ItemFound { mut item, .. }) =
            self.event_at(records.map(|at| at.item))?
        else {
            return Err(StoreError::Io(self.dir.join(JOURNAL), io::ErrorKind::InvalidData.into()));
        };
        if let Some(JournalEvent::Restamped { files, .. }) =
            self.event_at(records.and_then(|at| at.stamps))?
        {
            item.files = files;
        }
        Ok(item)
    }

    /// With no offset, there are no findings.
    pub fn survey_at(&self, offset: Option<Offset>) -> Result<Survey, StoreError> {
        match self.event_at(offset)? {
            Some(JournalEvent::Surveyed(survey)) => Ok(*survey),
            _ => Ok(Survey::default()),
        }
    }

    pub fn first_survey(&self) -> Result<Survey, StoreError> {
        self.survey_at(self.ledger.findings.surveys.map(|(first, _)| first))
    }

    pub fn latest_survey(&self) -> Result<Survey, StoreError> {
        self.survey_at(self.ledger.findings.surveys.map(|(_, latest)| latest))
    }

    pub fn last_attempt(&self, index: usize) -> Result<Option<AttemptEnd>, StoreError> {
        self.attempt_at(self.ledger.item_or_part(index).and_then(|item| item.last_end_at()))
    }

    pub fn attempt_at(&self, offset: Option<Offset>) -> Result<Option<AttemptEnd>, StoreError> {
        match self.event_at(offset)? {
            Some(JournalEvent::AttemptEnded(end)) => Ok(Some(*end)),
            _ => Ok(None),
        }
    }

    pub fn event_at(&self, offset: Option<Offset>) -> Result<Option<JournalEvent>, StoreError> {
        let read = |offset| {
            let mut record: Record = serde_json::from_slice(&jsonl::line_at(&self.file, offset)?)?;
            upgrade(&mut record.event);
            Ok(record.event)
        };
        offset.map(read).transpose().map_err(StoreError::at(&self.dir))
    }
}

/// Returns `None` for a torn line, which is safe to skip since nobody was told of it.
fn decode(path: &Path, line: &[u8]) -> Result<Option<Record>, StoreError> {
    #[derive(Deserialize)]
    struct Versioned {
        v: u32,
    }
    let record = serde_json::from_slice::<Record>(line).ok();
    let version = record.as_ref().map(|record| record.v);
    match version.or_else(|| serde_json::from_slice(line).ok().map(|Versioned { v }| v)) {
        Some(newer) if newer > FORMAT => Err(StoreError::NewerFormat(path.to_owned(), newer)),
        _ => Ok(record),
    }
}

pub fn is_owned(dir: &Path) -> bool {
    File::open(dir.join(JOURNAL)).is_ok_and(|file| match file.try_lock_shared() {
        Ok(()) => file.unlock().is_err(),
        Err(error) => matches!(error, TryLockError::WouldBlock),
    })
}

pub fn id_of(dir: &Path) -> String {
    dir.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
