//! A successful response's body, counted and masked as it passes.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Bytes, Frame};

use super::meter::Meter;
use crate::agent::provider::tokens::Counter;
use crate::domain::mask::Masker;
use crate::domain::secret::Secret;

pub struct MeteredBody {
    pub meter: Arc<Meter>,
    pub masker: Arc<Masker>,
    pub keys: Vec<Secret>,
    pub exchange: usize,
    pub status: u16,
    /// `None` once the body has ended.
    pub source: Option<reqwest::Body>,
    pub counter: Counter,
    pub size: u64,
    /// Bytes that may be the start of the key.
    pub held: Vec<u8>,
}

impl MeteredBody {
    /// Returns what can be sent now. An empty `piece` is the end. Each piece is counted before it
    /// is passed on, since the CLI may exit as soon as it has the piece.
    fn pass(&mut self, piece: &[u8]) -> Vec<u8> {
        self.size += piece.len() as u64;
        let tokens = self.counter.push(piece);
        self.meter.record_response(self.exchange, self.status, self.size, tokens);
        if let Some(words) = &self.counter.words {
            self.meter.record_words(self.exchange, words);
        }
        self.held.extend_from_slice(piece);
        let mut ready = self.masker.mask_bytes(&self.held).into_owned();
        let held = if piece.is_empty() { 0 } else { self.key_start_at_end(&ready) };
        self.held = ready.split_off(ready.len() - held);
        ready
    }

    /// How many of the last bytes may be a key that the next read completes. An event ends in a
    /// blank line, which no key starts with, so a whole event is never held back.
    fn key_start_at_end(&self, bytes: &[u8]) -> usize {
        let start_of = |key: &[u8]| (1..key.len()).rfind(|length| bytes.ends_with(&key[..*length]));
        self.keys.iter().filter_map(|key| start_of(key.expose().as_bytes())).max().unwrap_or(0)
    }
}

impl Drop for MeteredBody {
    fn drop(&mut self) {
        self.meter.end_response(self.exchange);
    }
}

impl Body for MeteredBody {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        while let Some(source) = &mut self.source {
            let frame = ready!(Pin::new(source).poll_frame(context)).transpose();
            let ready = match frame.inspect_err(|_| self.meter.record_outage())? {
                Some(frame) => match frame.data_ref() {
                    Some(piece) if !piece.is_empty() => self.pass(piece),
                    _ => continue,
                },
                None => {
                    self.source = None;
                    self.pass(&[])
                }
            };
            if !ready.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(ready.into()))));
            }
        }
        Poll::Ready(None)
    }
}
