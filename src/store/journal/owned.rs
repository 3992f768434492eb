//! Appending to a journal, which only the holder of its lock may do.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, BufWriter, Write};
use std::ops::Deref;
use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::reader::{JOURNAL, Journal, OUTPUT};
use crate::domain::attempt::AttemptId;
use crate::domain::counts::StopReason;
use crate::domain::outcome::Output;
use crate::store::event::{FORMAT, JournalEvent, OutputRecord, Record};
use crate::store::live::mailbox;
use crate::store::{StoreError, file, jsonl};
use crate::sys::files;

const STAGED: &str = "journal.new";
/// A reader holds the lock for an instant, to see whether there is an owner.
const LOCK_TIMEOUT: Duration = Duration::from_millis(250);

pub struct OwnedJournal {
    journal: Journal,
    /// The journal's file, open for appending, and locked.
    file: File,
    output: File,
    /// A write failed part-way, so the file is longer than its whole records.
    is_torn: bool,
    keeps_lock: bool,
}

impl OwnedJournal {
    /// Writes a new journal whole, then names it, so that no reader sees part of one.
    pub fn create(
        dir: &Path,
        events: impl Iterator<Item = JournalEvent>,
    ) -> Result<Self, StoreError> {
        let create = || {
            files::create_private_dir(dir)?;
            let file = files::lock(&dir.join(STAGED))?;
            let mut journal = Journal::open(dir, STAGED).map_err(io::Error::other)?;
            let mut writer = BufWriter::new(&file);
            for event in events {
                write_record(&mut writer, &mut journal, event)?;
            }
            writer.flush()?;
            drop(writer);
            fs::rename(dir.join(STAGED), dir.join(JOURNAL))?;
            Self::new(journal, file)
        };
        create().map_err(|error| {
            // Pruning removes the folder later, if this fails too.
            let _ = fs::remove_dir_all(dir);
            StoreError::Io(dir.to_owned(), error)
        })
    }

    /// Becomes the owner of a run that has none.
    pub fn take(mut journal: Journal) -> Result<Self, StoreError> {
        let dir = journal.dir.clone();
        let file = OpenOptions::new().read(true).append(true).open(dir.join(JOURNAL));
        let file = file.map_err(StoreError::at(&dir.join(JOURNAL)))?;
        let started = Instant::now();
        while let Err(error) = file.try_lock() {
            match error {
                TryLockError::Error(error) => return Err(StoreError::Io(dir, error)),
                _ if started.elapsed() > LOCK_TIMEOUT => return Err(StoreError::Owned(journal.id)),
                TryLockError::WouldBlock => std::thread::sleep(Duration::from_millis(2)),
            }
        }
        mailbox::clear(&dir);
        journal.fold_new_records(false, |_, _| {})?;
        if journal.ledger.is_running() {
            journal.ledger_mut().end_pass(Some(StopReason::Interrupted));
        }
        Self::new(journal, file).map_err(StoreError::at(&dir))
    }

    /// Takes over from a live owner, whose lock `file` shares.
    pub fn adopt(dir: &Path, file: File) -> Result<Self, StoreError> {
        Self::new(Journal::read(dir)?, file).map_err(StoreError::at(dir))
    }

    /// Gives the lock to the next owner, so that the run is never without one.
    pub fn into_locked_file(mut self) -> io::Result<File> {
        let file = self.file.try_clone()?;
        self.keeps_lock = true;
        Ok(file)
    }

    fn new(mut journal: Journal, file: File) -> io::Result<Self> {
        let output = files::open_private_append(&journal.dir.join(OUTPUT))?;
        jsonl::end_torn_line(&output)?;
        journal.length = jsonl::end_torn_line(&file)?;
        Ok(Self { journal, file, output, is_torn: false, keeps_lock: false })
    }

    /// The ledger changes only if the record was written.
    pub fn append(&mut self, event: JournalEvent) -> Result<(), StoreError> {
        let write = || {
            if self.is_torn {
                self.file.set_len(self.journal.length)?;
            }
            self.is_torn = true;
            write_record(&mut self.file, &mut self.journal, event)?;
            self.is_torn = false;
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
        self.append(JournalEvent::PassEnded { stop_reason })
            .inspect_err(|_| self.journal.ledger_mut().end_pass(Some(StopReason::Interrupted)))
    }

    /// Makes all that was appended so far durable.
    pub fn sync(&self) -> Result<(), StoreError> {
        self.sync_job()()
    }

    /// The same as `sync`, as a job that can run off the dispatcher's thread.
    pub fn sync_job(&self) -> impl FnOnce() -> Result<(), StoreError> + Send + use<> {
        let file = self.file.try_clone();
        let dir = self.dir.clone();
        move || {
            let sync = || {
                file?.sync_data()?;
                File::open(&dir)?.sync_all()?;
                File::open(files::parent(&dir))?.sync_all()
            };
            sync().map_err(StoreError::at(&dir))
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
    fn drop(&mut self) {
        if !self.keeps_lock {
            file::unlock(&self.file);
        }
    }
}

fn write_record(
    file: &mut impl Write,
    journal: &mut Journal,
    event: JournalEvent,
) -> io::Result<()> {
    let record = Record { v: FORMAT, ts: Timestamp::now(), event };
    let line = jsonl::encode(&record)?;
    file.write_all(&line)?;
    let offset = journal.length;
    journal.ledger_mut().apply(offset, record);
    journal.length += line.len() as u64;
    Ok(())
}
