//! Reading a journal as it grows, each record once.

use std::fs::OpenOptions;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use super::StoreError;
use super::event::Record;
use super::journal::{self, JOURNAL, Journal};

pub struct Follower {
    pub journal: Journal,
    /// The end of the last whole line that was read.
    offset: u64,
}

impl Follower {
    /// Reads the run so far. `visit` sees each record with its offset.
    pub fn start(dir: &Path, visit: impl FnMut(u64, &Record)) -> Result<Self, StoreError> {
        let file = journal::open(dir, OpenOptions::new().read(true))?;
        let mut follower = Self { journal: Journal::unread(dir, file), offset: 0 };
        follower.advance(visit)?;
        follower.journal.check_items().map(|()| follower)
    }

    /// Reads what was added since. All of it is on disk, so it may be reported.
    pub fn advance(&mut self, visit: impl FnMut(u64, &Record)) -> Result<(), StoreError> {
        let was_owned = journal::is_owned(&self.journal.dir);
        self.read_synced(visit)?;
        self.journal.close_if_abandoned(was_owned);
        Ok(())
    }

    fn read_synced(&mut self, mut visit: impl FnMut(u64, &Record)) -> Result<(), StoreError> {
        let (mut file, dir) = (&self.journal.file, &self.journal.dir);
        let failed = |error| StoreError::Io(dir.join(JOURNAL), error);
        // Measured before the sync, so that nothing written after it is read.
        let unread = file.metadata().map_err(failed)?.len().saturating_sub(self.offset);
        if unread == 0 {
            return Ok(());
        }
        // Fails on a read-only or full disk, where showing what is there still helps.
        let _ = file.sync_data();
        file.seek(SeekFrom::Start(self.offset)).map_err(failed)?;
        let (mut reader, mut line) = (BufReader::new(file.take(unread)), Vec::new());
        // A line with no end is still being written, and is read again next time.
        while reader.read_until(b'\n', &mut line).map_err(failed)? > 0 && line.ends_with(b"\n") {
            if let Some(record) = journal::decode(dir, &line)? {
                visit(self.offset, &record);
                self.journal.ledger.apply(self.offset, record);
            }
            self.offset += line.len() as u64;
            line.clear();
        }
        Ok(())
    }
}
