//! One run's journal: read by anyone, appended to by the one process that holds its lock.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, BufWriter, Write};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Deserialize;

use super::call_log::RunSummary;
use super::event::{AttemptEnd, Event, FORMAT, OutputRecord, Record};
use super::ledger::Ledger;
use super::{StoreError, jsonl, mailbox};
use crate::domain::attempt::AttemptId;
use crate::domain::counts::StopReason;
use crate::domain::item::Item;
use crate::domain::outcome::Output;
use crate::sys::files;

pub const JOURNAL: &str = "journal.jsonl";
pub const OUTPUT: &str = "output.jsonl";
/// A reader holds the lock for an instant, to see whether there is an owner.
const LOCK_TIMEOUT: Duration = Duration::from_millis(250);

pub struct Journal {
    pub id: String,
    pub dir: PathBuf,
    pub ledger: Ledger,
    pub(super) file: File,
}

impl Journal {
    /// The run as it stands. What is returned is on disk, so it may be reported.
    pub fn read(dir: &Path) -> Result<Self, StoreError> {
        let was_owned = is_owned(dir);
        let mut journal = Self::load(dir, open(dir, OpenOptions::new().read(true))?)?;
        journal.close_if_abandoned(was_owned);
        // Fails on a read-only or full disk, where showing what is there still helps.
        let _ = journal.file.sync_data();
        Ok(journal)
    }

    fn load(dir: &Path, file: File) -> Result<Self, StoreError> {
        let (mut journal, mut readable) = (Self::unread(dir, file), Ok(()));
        jsonl::for_each_line(&journal.file, |offset, line| match decode(dir, line) {
            Ok(Some(record)) => journal.ledger.apply(offset, record),
            Ok(None) => {}
            Err(error) => readable = Err(error),
        })
        .map_err(StoreError::at(dir))?;
        readable.and_then(|()| journal.check_items()).map(|()| journal)
    }

    pub(super) fn unread(dir: &Path, file: File) -> Self {
        Self { id: id_of(dir), dir: dir.to_owned(), ledger: Ledger::default(), file }
    }

    pub(super) fn check_items(&self) -> Result<(), StoreError> {
        let Ledger { entries, header, .. } = &self.ledger;
        if entries.len() != header.total || (entries.is_empty() && header.source.is_none()) {
            let cause =
                io::Error::new(io::ErrorKind::InvalidData, "its list of items is incomplete");
            return Err(StoreError::Io(self.dir.join(JOURNAL), cause));
        }
        Ok(())
    }

    /// `was_owned` is from before the read, since an owner may come or go during it.
    pub(super) fn close_if_abandoned(&mut self, was_owned: bool) {
        if self.ledger.is_running && !was_owned && !is_owned(&self.dir) {
            self.ledger.close(Some(StopReason::Interrupted));
        }
    }

    pub fn summary(&self) -> RunSummary {
        RunSummary {
            run_id: self.id.clone(),
            state: self.ledger.state(),
            stop_reason: self.ledger.stop_reason,
            resets_at: (self.ledger.resets_at)
                .filter(|_| self.ledger.stop_reason == Some(StopReason::Quota)),
            detached: self.ledger.is_detached,
            waiting_until: self.ledger.waiting_until,
            counts: self.ledger.counts(),
        }
    }

    pub fn item(&self, index: usize) -> Result<Item, StoreError> {
        match self.event_at(self.ledger.entries.get(index).map(|entry| entry.item_at))? {
            Some(Event::Item { item, .. }) => {
                match self.event_at(self.ledger.restamped_at.get(&index).copied())? {
                    Some(Event::Restamped { files, .. }) => Ok(Item { files, ..item }),
                    _ => Ok(item),
                }
            }
            _ => Err(StoreError::Io(self.dir.join(JOURNAL), io::ErrorKind::InvalidData.into())),
        }
    }

    pub fn last_attempt(&self, index: usize) -> Result<Option<AttemptEnd>, StoreError> {
        self.attempt_at(self.ledger.entry(index).and_then(|entry| entry.last_end_at))
    }

    pub(super) fn attempt_at(&self, offset: Option<u64>) -> Result<Option<AttemptEnd>, StoreError> {
        match self.event_at(offset)? {
            Some(Event::AttemptEnded(end)) => Ok(Some(*end)),
            _ => Ok(None),
        }
    }

    pub(super) fn event_at(&self, offset: Option<u64>) -> Result<Option<Event>, StoreError> {
        let read = |offset| {
            Ok(serde_json::from_slice::<Record>(&jsonl::line_at(&self.file, offset)?)?.event)
        };
        offset.map(read).transpose().map_err(StoreError::at(&self.dir))
    }
}

/// `None` for a torn line, which nobody was told of.
pub(super) fn decode(dir: &Path, line: &[u8]) -> Result<Option<Record>, StoreError> {
    #[derive(Deserialize)]
    struct Versioned {
        v: u32,
    }
    let record = serde_json::from_slice::<Record>(line).ok();
    let version = record.as_ref().map(|record| record.v);
    match version.or_else(|| serde_json::from_slice(line).ok().map(|Versioned { v }| v)) {
        Some(newer) if newer > FORMAT => Err(StoreError::NewerFormat(dir.join(JOURNAL), newer)),
        _ => Ok(record),
    }
}

pub struct OwnedJournal {
    journal: Journal,
    output: File,
    length: u64,
    /// A write failed part-way, so the file's end is not at `length`.
    is_torn: bool,
    keeps_lock: bool,
}

impl OwnedJournal {
    /// Writes a new journal whole, then names it, so that no reader sees part of one.
    pub(super) fn create(
        dir: &Path,
        events: impl Iterator<Item = Event>,
    ) -> Result<Self, StoreError> {
        let create = || {
            files::create_private_dir(dir)?;
            let staged = dir.join("journal.new");
            let file = files::lock(&staged)?;
            let (mut ledger, mut length) = (Ledger::default(), 0);
            let mut writer = BufWriter::new(&file);
            for event in events {
                let (record, line) = stamp(event)?;
                writer.write_all(&line)?;
                ledger.apply(length, record);
                length += line.len() as u64;
            }
            writer.flush()?;
            drop(writer);
            std::fs::rename(staged, dir.join(JOURNAL))?;
            Self::own(Journal { id: id_of(dir), dir: dir.to_owned(), ledger, file })
        };
        create().map_err(|error| {
            let _ = std::fs::remove_dir_all(dir);
            StoreError::Io(dir.to_owned(), error)
        })
    }

    pub fn take(dir: &Path) -> Result<Self, StoreError> {
        let file = open(dir, OpenOptions::new().read(true).append(true))?;
        let started = Instant::now();
        while let Err(error) = file.try_lock() {
            match error {
                TryLockError::Error(error) => return Err(StoreError::Io(dir.to_owned(), error)),
                _ if started.elapsed() > LOCK_TIMEOUT => {
                    return Err(StoreError::Owned(id_of(dir)));
                }
                TryLockError::WouldBlock => std::thread::sleep(Duration::from_millis(2)),
            }
        }
        mailbox::clear(dir);
        let mut journal = Journal::load(dir, file)?;
        if journal.ledger.is_running {
            journal.ledger.close(Some(StopReason::Interrupted));
        }
        Self::own(journal).map_err(StoreError::at(dir))
    }

    /// Takes over from a live owner, whose lock `file` shares.
    pub fn adopt(dir: &Path, file: File) -> Result<Self, StoreError> {
        Self::own(Journal::load(dir, file)?).map_err(StoreError::at(dir))
    }

    /// For the next owner. The run is never without one.
    pub fn into_locked_file(mut self) -> io::Result<File> {
        self.journal.file.try_clone().inspect(|_| self.keeps_lock = true)
    }

    fn own(journal: Journal) -> io::Result<Self> {
        let output = files::open_private_append(&journal.dir.join(OUTPUT))?;
        jsonl::end_torn_line(&output)?;
        Ok(Self {
            length: jsonl::end_torn_line(&journal.file)?,
            journal,
            output,
            is_torn: false,
            keeps_lock: false,
        })
    }

    /// The ledger changes only if the record was written.
    pub fn append(&mut self, event: Event) -> Result<(), StoreError> {
        let write = || {
            if self.is_torn {
                self.journal.file.set_len(self.length)?;
            }
            let (record, line) = stamp(event)?;
            self.is_torn = true;
            self.journal.file.write_all(&line)?;
            self.is_torn = false;
            self.journal.ledger.apply(self.length, record);
            self.length += line.len() as u64;
            Ok(())
        };
        write().map_err(|error| StoreError::Io(self.journal.dir.join(JOURNAL), error))
    }

    pub fn append_output(&mut self, id: AttemptId, output: Output) -> Result<(), StoreError> {
        jsonl::encode(&OutputRecord { v: FORMAT, index: id.index, attempt: id.number, output })
            .and_then(|line| self.output.write_all(&line))
            .map_err(|error| StoreError::Io(self.dir.join(OUTPUT), error))
    }

    /// Ends the pass in memory even if the disk refuses the record. Readers then see
    /// an interrupted run.
    pub fn end_pass(&mut self, stop_reason: Option<StopReason>) -> Result<(), StoreError> {
        self.append(Event::PassEnded { stop_reason })
            .inspect_err(|_| self.journal.ledger.close(Some(StopReason::Interrupted)))
    }

    /// A job that makes all appended so far durable, to be run off the dispatcher's thread.
    pub fn sync_job(&self) -> impl FnOnce() -> Result<(), StoreError> + Send + use<> {
        let (file, dir) = (self.journal.file.try_clone(), self.dir.clone());
        move || {
            let folders = || {
                [&dir, files::parent(&dir)]
                    .into_iter()
                    .try_for_each(|dir| File::open(dir)?.sync_all())
            };
            file.and_then(|file| file.sync_data())
                .and_then(|()| folders())
                .map_err(StoreError::at(&dir))
        }
    }
}

impl Deref for OwnedJournal {
    type Target = Journal;

    fn deref(&self) -> &Journal {
        &self.journal
    }
}

impl Drop for OwnedJournal {
    /// Closing is not enough while a sync job or a starting child shares the descriptor.
    fn drop(&mut self) {
        if !self.keeps_lock {
            let _ = self.journal.file.unlock();
        }
    }
}

pub fn is_owned(dir: &Path) -> bool {
    File::open(dir.join(JOURNAL)).is_ok_and(|file| match file.try_lock_shared() {
        Ok(()) => file.unlock().is_err(),
        Err(error) => matches!(error, TryLockError::WouldBlock),
    })
}

pub(super) fn open(dir: &Path, options: &OpenOptions) -> Result<File, StoreError> {
    options.open(dir.join(JOURNAL)).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => StoreError::UnknownRun(id_of(dir)),
        _ => StoreError::Io(dir.join(JOURNAL), error),
    })
}

fn stamp(event: Event) -> io::Result<(Record, Vec<u8>)> {
    let record = Record { v: FORMAT, ts: Timestamp::now(), event };
    jsonl::encode(&record).map(|line| (record, line))
}

pub fn id_of(dir: &Path) -> String {
    dir.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
