//! The worker's stdin. It brings jobs and notices, and its end tells the worker to stop.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::protocol::ToWorker;

pub enum Received {
    Message(ToWorker),
    /// Nothing came, or only a notice that the inbox has handled.
    Nothing,
    End,
}

pub struct Inbox {
    input: BufReader<File>,
    pub budget_is_spent: Arc<AtomicBool>,
    /// Over a network the end of input may never come, so this much silence counts as it.
    pub lease: Option<Duration>,
    /// Set in a bridge, since its remote worker has to get the notices.
    pub passes_notices: bool,
    last_received: Instant,
}

impl Inbox {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            input: BufReader::new(io::stdin().as_fd().try_clone_to_owned()?.into()),
            budget_is_spent: Arc::default(),
            lease: None,
            passes_notices: false,
            last_received: Instant::now(),
        })
    }

    /// How long to wait for input at most. Zero if input is buffered, which no poll would show.
    pub fn poll_timeout(&self) -> Option<Duration> {
        if self.input.buffer().is_empty() {
            Some(self.lease?.saturating_sub(self.last_received.elapsed()))
        } else {
            Some(Duration::ZERO)
        }
    }

    /// To be called after each wait, with whether the input was found ready.
    pub fn read(&mut self, is_ready: bool) -> io::Result<Received> {
        if !is_ready && self.input.buffer().is_empty() {
            let has_lapsed = self.poll_timeout() == Some(Duration::ZERO);
            return Ok(if has_lapsed { Received::End } else { Received::Nothing });
        }
        let mut line = Vec::new();
        self.input.read_until(b'\n', &mut line)?;
        self.last_received = Instant::now();
        if !line.ends_with(b"\n") {
            return Ok(Received::End);
        }
        // The parser's own error could quote a credential.
        let message = serde_json::from_slice(&line)
            .map_err(|_| io::Error::other("a message from the server did not parse"))?;
        Ok(match message {
            notice if self.passes_notices => Received::Message(notice),
            ToWorker::BudgetSpent => {
                self.budget_is_spent.store(true, Ordering::Relaxed);
                Received::Nothing
            }
            ToWorker::Alive => Received::Nothing,
            message => Received::Message(message),
        })
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.input.get_ref().as_fd()
    }
}
