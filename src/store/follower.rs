//! Reading a journal as it grows, each record once.

use std::fs::OpenOptions;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use serde::Deserialize;

use super::StoreError;
use super::event::{FORMAT, Record};
use super::journal::{self, JOURNAL, Journal};
use super::ledger::Ledger;
use crate::domain::counts::StopReason;

pub struct Follower {
    pub journal: Journal,
    /// The end of the last whole line that was read.
    offset: u64,
}

impl Follower {
    /// Reads the run so far. `visit` sees each record with its offset.
    pub fn start(dir: &Path, visit: impl FnMut(u64, &Record)) -> Result<Self, StoreError> {
        let file = journal::open(dir, OpenOptions::new().read(true))?;
        let journal = Journal {
            id: journal::id_of(dir),
            dir: dir.to_owned(),
            ledger: Ledger::default(),
            file,
        };
        let mut follower = Self { journal, offset: 0 };
        follower.advance(visit)?;
        let ledger = &follower.journal.ledger;
        if ledger.entries.is_empty() || ledger.entries.len() != ledger.header.total {
            let cause =
                io::Error::new(io::ErrorKind::InvalidData, "its list of items is incomplete");
            return Err(StoreError::Io(dir.join(JOURNAL), cause));
        }
        Ok(follower)
    }

    /// Reads what was added since. All of it is on disk, so it may be reported.
    pub fn advance(&mut self, visit: impl FnMut(u64, &Record)) -> Result<(), StoreError> {
        let was_owned = journal::is_owned(&self.journal.dir);
        let path = self.journal.dir.join(JOURNAL);
        if let Some(format) = self.read_synced(visit).map_err(StoreError::at(&path))? {
            return Err(StoreError::NewerFormat(path, format));
        }
        // Asked on both sides of the read, since an owner may come or go during it.
        if self.journal.ledger.is_running && !was_owned && !journal::is_owned(&self.journal.dir) {
            self.journal.ledger.close(Some(StopReason::Interrupted));
        }
        Ok(())
    }

    /// Stops at a record from a later release, and returns its format.
    fn read_synced(&mut self, mut visit: impl FnMut(u64, &Record)) -> io::Result<Option<u32>> {
        #[derive(Deserialize)]
        struct Versioned {
            v: u32,
        }
        let mut file = &self.journal.file;
        // Measured before the sync, so that nothing written after it is read.
        let unread = file.metadata()?.len().saturating_sub(self.offset);
        if unread == 0 {
            return Ok(None);
        }
        // Fails on a read-only or full disk, where showing what is there still helps.
        let _ = file.sync_data();
        file.seek(SeekFrom::Start(self.offset))?;
        let (mut reader, mut line) = (BufReader::new(file.take(unread)), Vec::new());
        // A line with no end is still being written, and is read again next time.
        while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            match serde_json::from_slice::<Record>(&line) {
                Ok(record) if record.v <= FORMAT => {
                    visit(self.offset, &record);
                    self.journal.ledger.apply(self.offset, record);
                }
                _ => {
                    if let Ok(Versioned { v }) = serde_json::from_slice(&line)
                        && v > FORMAT
                    {
                        return Ok(Some(v));
                    }
                }
            }
            self.offset += line.len() as u64;
            line.clear();
        }
        Ok(None)
    }
}
