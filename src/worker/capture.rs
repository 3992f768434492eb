//! A stream's start and end, masked.

use crate::domain::ends::{Captured, Ends};
use crate::domain::mask::{MaskStream, Masker};

/// Masks before it cuts, or a cut through a secret would leave a part of it.
pub struct Capture<'a> {
    stream: MaskStream<'a>,
    ends: Ends,
}

impl<'a> Capture<'a> {
    pub fn new(masker: &'a Masker, limit: usize) -> Self {
        Self { stream: masker.stream(), ends: Ends::new(limit) }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.stream.push(bytes, |masked| self.ends.push(masked));
    }

    pub fn finish(self) -> Captured {
        let Self { stream, mut ends } = self;
        stream.finish(|masked| ends.push(masked));
        ends.take()
    }
}
