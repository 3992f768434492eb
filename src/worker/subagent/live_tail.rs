//! The last lines of a running agent, masked, for those who watch it.

use std::time::{Duration, Instant};

use crate::domain::mask::Masker;
use crate::domain::text::{one_line, printable, tail};
use crate::worker::protocol::ActivityReport;

const SHOWN_BYTES: usize = 4000;
const ACTIVITY_BYTES: usize = 120;
/// A quick item is over before anyone could look, so it reports nothing.
const INTERVAL: Duration = Duration::from_millis(100);

pub struct LiveTail<'a> {
    masker: &'a Masker,
    /// The latest output, not yet masked.
    bytes: Vec<u8>,
    is_cut: bool,
    /// When what has changed is to be reported.
    pub due: Option<Instant>,
}

impl<'a> LiveTail<'a> {
    pub fn new(masker: &'a Masker) -> Self {
        Self { masker, bytes: Vec::new(), is_cut: false, due: None }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let room = SHOWN_BYTES + self.masker.longest_match();
        let excess = (self.bytes.len() + bytes.len()).saturating_sub(room);
        let of_old = excess.min(self.bytes.len());
        self.bytes.drain(..of_old);
        self.bytes.extend_from_slice(&bytes[excess - of_old..]);
        self.is_cut |= excess > 0;
        self.due.get_or_insert_with(|| Instant::now() + INTERVAL);
    }

    pub fn take_if_due(&mut self) -> Option<ActivityReport> {
        self.due.take_if(|due| *due <= Instant::now())?;
        let masked = self.masker.mask_excerpt(&self.bytes, self.is_cut);
        let text = String::from_utf8_lossy(&masked).replace("\r\n", "\n").replace('\r', "\n");
        let last = text.lines().rfind(|line| !line.trim().is_empty())?;
        let output = printable(tail(&text, SHOWN_BYTES));
        Some(ActivityReport { activity: one_line(last, ACTIVITY_BYTES), output })
    }
}
