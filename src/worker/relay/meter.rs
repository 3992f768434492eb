//! What went through the relay in one attempt, and whether any more may.

use std::collections::BTreeMap;
use std::io::{PipeWriter, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::agent::pricing::Pricing;
use crate::agent::provider::last_words::LastWords;
use crate::agent::provider::tokens::Tokens;
use crate::domain::outcome::{Budget, Exchange, Usage, Verdict};
use crate::worker::protocol::{FromWorker, report};

#[derive(Clone)]
pub struct BudgetTracker {
    /// What the run had left when the attempt began.
    pub allowance: Budget,
    /// The server says so when the run's items have used it up between them.
    pub is_spent: Arc<AtomicBool>,
}

impl BudgetTracker {
    pub fn is_used_up_by(&self, spent: Usage) -> bool {
        self.is_spent.load(Ordering::Relaxed) || self.allowance.is_used_up_by(spent)
    }
}

#[derive(Default)]
pub struct Reading {
    pub exchanges: Vec<Exchange>,
    /// By exchange, for an agent that hides how its answer ended.
    pub words: BTreeMap<usize, LastWords>,
    /// Why the relay ended the attempt, if it did.
    pub verdict: Option<Verdict>,
    /// What the last error asked for. Few CLIs pass it on.
    pub retry_after_seconds: Option<u64>,
}

impl Reading {
    pub fn usage(&self) -> Usage {
        self.exchanges.iter().map(|exchange| exchange.usage).sum()
    }
}

pub struct Meter {
    budget: BudgetTracker,
    pricing: Pricing,
    bell: PipeWriter,
    /// `None` once the attempt is over, so that a late response cannot count for the next.
    reading: Mutex<Option<Reading>>,
}

impl Meter {
    pub(super) fn new(budget: BudgetTracker, pricing: Pricing, bell: PipeWriter) -> Self {
        Self { budget, pricing, bell, reading: Mutex::new(Some(Reading::default())) }
    }

    pub(super) fn close(&self) -> Reading {
        self.reading().take().unwrap_or_default()
    }

    /// The number of a new exchange, unless the attempt is over or has to be. The budget refuses
    /// the next request and never cuts a response, which is paid for and may be the answer.
    pub(super) fn admit(&self, exchange: Exchange) -> Option<usize> {
        let mut guard = self.reading();
        let reading = guard.as_mut().filter(|reading| reading.verdict.is_none())?;
        if self.budget.is_used_up_by(reading.usage()) {
            drop(guard);
            self.end_attempt(Verdict::Cancelled);
            return None;
        }
        reading.exchanges.push(exchange);
        Some(reading.exchanges.len() - 1)
    }

    pub(super) fn note(&self, number: usize, status: u16, response_bytes: u64, tokens: Tokens) {
        let mut guard = self.reading();
        let Some(reading) = guard.as_mut() else { return };
        let (exchange, usage) =
            (&mut reading.exchanges[number], self.pricing.of_request(tokens.usage()));
        (exchange.status, exchange.response_bytes) = (Some(status), response_bytes);
        if std::mem::replace(&mut exchange.usage, usage) != usage {
            let _ = report(&FromWorker::Spent(reading.usage()));
        }
    }

    pub(super) fn note_words(&self, number: usize, words: &LastWords) {
        if let Some(reading) = self.reading().as_mut() {
            reading.words.insert(number, words.clone());
        }
    }

    pub(super) fn note_wait(&self, seconds: Option<u64>) {
        self.reading().iter_mut().for_each(|reading| reading.retry_after_seconds = seconds);
    }

    pub(super) fn end_attempt(&self, verdict: Verdict) {
        if let Some(reading) = self.reading().as_mut().filter(|reading| reading.verdict.is_none()) {
            reading.verdict = Some(verdict);
            let _ = (&self.bell).write_all(b"!");
        }
    }

    fn reading(&self) -> MutexGuard<'_, Option<Reading>> {
        self.reading.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
