//! A stream's start and end, masked, in bounded memory.

use crate::domain::mask::{MaskStream, Masker};
use crate::domain::text::omission;

/// Masks before it cuts, or a cut through a secret would leave a part of it.
pub struct Capture<'a> {
    stream: MaskStream<'a>,
    ends: Ends,
}

pub struct Captured {
    pub text: String,
    pub is_cut: bool,
}

struct Ends {
    half: usize,
    head: Vec<u8>,
    tail: Vec<u8>,
    dropped: u64,
}

impl<'a> Capture<'a> {
    pub fn new(masker: &'a Masker, limit: usize) -> Self {
        Self {
            stream: masker.stream(),
            ends: Ends { half: limit / 2, head: Vec::new(), tail: Vec::new(), dropped: 0 },
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.stream.push(bytes, |masked| self.ends.push(masked));
    }

    pub fn finish(self) -> Captured {
        let Self { stream, mut ends } = self;
        stream.finish(|masked| ends.push(masked));
        ends.trim();
        if ends.dropped > 0 {
            ends.head.extend_from_slice(omission(ends.dropped).as_bytes());
        }
        ends.head.append(&mut ends.tail);
        Captured {
            text: String::from_utf8_lossy(&ends.head).into_owned(),
            is_cut: ends.dropped > 0,
        }
    }
}

impl Ends {
    fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend_from_slice(tail);
        if self.tail.len() > 2 * self.half {
            self.trim();
        }
    }

    fn trim(&mut self) {
        let excess = self.tail.len().saturating_sub(self.half);
        self.tail.drain(..excess);
        self.dropped += excess as u64;
    }
}
