//! Append-only JSON Lines that stay usable after a torn last line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::Serialize;

use crate::sys::files;

/// Ends a line that a crash left open, so that the next record starts on its own line.
/// Returns the file's length.
pub fn end_torn_line(mut file: &File) -> io::Result<u64> {
    let length = file.metadata()?.len();
    let mut last = [b'\n'];
    if length > 0 {
        file.read_exact_at(&mut last, length - 1)?;
    }
    if last == [b'\n'] { Ok(length) } else { file.write_all(b"\n").map(|()| length + 1) }
}

pub fn encode(record: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(record)?;
    line.push(b'\n');
    Ok(line)
}

/// Appends one record to a file that other processes append to as well.
pub fn append_shared(path: &Path, record: &impl Serialize) -> io::Result<()> {
    let mut file = files::lock(path)?;
    end_torn_line(&file)?;
    file.write_all(&encode(record)?)
}

/// Calls `visit` with each line and its offset.
pub fn for_each_line(file: &File, mut visit: impl FnMut(u64, &[u8])) -> io::Result<()> {
    let mut reader = reader_at(file, 0);
    let mut offset = 0;
    let mut line = Vec::new();
    while reader.read_until(b'\n', &mut line)? > 0 {
        visit(offset, &line);
        offset += line.len() as u64;
        line.clear();
    }
    Ok(())
}

pub fn reader_at(file: &File, offset: u64) -> impl BufRead {
    BufReader::with_capacity(64 << 10, ReadAt { file, offset })
}

pub fn line_at(file: &File, offset: u64) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    BufReader::with_capacity(1024, ReadAt { file, offset }).read_until(b'\n', &mut line)?;
    Ok(line)
}

/// Reads without moving the file's own position.
struct ReadAt<'a> {
    file: &'a File,
    offset: u64,
}

impl io::Read for ReadAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}
