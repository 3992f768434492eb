//! A stream's start and end, masked.

use super::supervisor::{Sink, Stream};
use crate::domain::head_tail::{CapturedText, HeadTail};
use crate::domain::mask::{MaskStream, Masker};

/// Masks before it cuts, or a cut through a secret would leave a part of it.
pub struct MaskedOutput<'a> {
    stream: MaskStream<'a>,
    kept: HeadTail,
}

impl<'a> MaskedOutput<'a> {
    pub fn new(masker: &'a Masker, limit: usize) -> Self {
        Self { stream: masker.stream(), kept: HeadTail::new(limit) }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.stream.push(bytes, |masked| self.kept.push(masked));
    }

    pub fn finish(self) -> CapturedText {
        let Self { stream, mut kept } = self;
        stream.finish(|masked| kept.push(masked));
        kept.take()
    }
}

/// Keeps both streams as one, in the order that they came.
impl Sink for MaskedOutput<'_> {
    fn on_output(&mut self, _: Stream, bytes: &[u8]) {
        self.push(bytes);
    }
}

impl std::io::Write for MaskedOutput<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
