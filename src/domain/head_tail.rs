//! A stream's start and end, in bounded memory.

use std::io;

use super::text::omission;

pub struct HeadTail {
    half: usize,
    head: Vec<u8>,
    tail: Vec<u8>,
    dropped: u64,
}

pub struct CapturedText {
    pub text: String,
    pub is_cut: bool,
}

impl HeadTail {
    pub fn new(limit: usize) -> Self {
        Self { half: limit / 2, head: Vec::new(), tail: Vec::new(), dropped: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend_from_slice(tail);
        if self.tail.len() > 2 * self.half {
            self.trim();
        }
    }

    /// Leaves the buffer empty.
    pub fn take(&mut self) -> CapturedText {
        self.trim();
        let Self { mut head, tail, dropped, .. } =
            std::mem::replace(self, Self::new(2 * self.half));
        if dropped > 0 {
            head.extend_from_slice(omission(dropped).as_bytes());
        }
        head.extend(tail);
        CapturedText { text: String::from_utf8_lossy(&head).into_owned(), is_cut: dropped > 0 }
    }

    fn trim(&mut self) {
        let excess = self.tail.len().saturating_sub(self.half);
        self.tail.drain(..excess);
        self.dropped += excess as u64;
    }
}

impl io::Write for HeadTail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
