//! What went through the relay in one attempt, and whether any more may.

use std::collections::BTreeMap;
use std::io::{PipeWriter, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::agent::pricing::Pricing;
use crate::agent::provider::response_tail::ResponseTail;
use crate::agent::provider::tokens::Tokens;
use crate::domain::outcome::{Budget, Exchange, Usage, Verdict};
use crate::worker::protocol::{JobEvent, notify};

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
pub struct Traffic {
    pub exchanges: Vec<Exchange>,
    /// The last words of each exchange, for an agent that hides how its answer ended.
    pub words: BTreeMap<usize, ResponseTail>,
    /// Why the relay ended the attempt, if it did.
    pub verdict: Option<Verdict>,
    /// The wait that the last error asked for. Few CLIs pass it on.
    pub retry_after_seconds: Option<u64>,
    /// The last that was heard of the provider is that its service failed.
    pub ends_in_outage: bool,
}

impl Traffic {
    pub fn usage(&self) -> Usage {
        self.exchanges.iter().map(|exchange| exchange.usage).sum()
    }
}

pub struct Meter {
    budget: BudgetTracker,
    pricing: Pricing,
    alarm: PipeWriter,
    /// `None` once the attempt is over, so that a late response cannot count for the next.
    traffic: Mutex<Option<Traffic>>,
}

impl Meter {
    pub fn new(budget: BudgetTracker, pricing: Pricing, alarm: PipeWriter) -> Self {
        Self { budget, pricing, alarm, traffic: Mutex::new(Some(Traffic::default())) }
    }

    pub fn close(&self) -> Traffic {
        self.traffic().take().unwrap_or_default()
    }

    /// The number of a new exchange, unless the attempt is over or has to be. The budget refuses
    /// the next request and never cuts a response, which is paid for and may be the answer.
    pub fn admit(&self, exchange: Exchange) -> Option<usize> {
        let mut guard = self.traffic();
        let traffic = guard.as_mut().filter(|traffic| traffic.verdict.is_none())?;
        if self.budget.is_used_up_by(traffic.usage()) {
            drop(guard);
            self.end_attempt(Verdict::Cancelled);
            return None;
        }
        traffic.exchanges.push(exchange);
        Some(traffic.exchanges.len() - 1)
    }

    pub fn record_response(&self, number: usize, status: u16, response_bytes: u64, tokens: Tokens) {
        let mut guard = self.traffic();
        let Some(traffic) = guard.as_mut() else { return };
        traffic.ends_in_outage = false;
        let exchange = &mut traffic.exchanges[number];
        let counted = tokens.usage_or_estimate(exchange.request_bytes);
        let usage = self.pricing.of_request(counted);
        exchange.status = Some(status);
        exchange.response_bytes = response_bytes;
        // An estimate waits for the response's end, since real counts may yet replace the estimate.
        if std::mem::replace(&mut exchange.usage, usage) != usage && !counted.estimated {
            notify(JobEvent::Spent(traffic.usage()));
        }
    }

    pub fn end_response(&self, number: usize) {
        if let Some(traffic) = self.traffic().as_ref()
            && traffic.exchanges[number].usage.estimated
        {
            notify(JobEvent::Spent(traffic.usage()));
        }
    }

    pub fn record_words(&self, number: usize, words: &ResponseTail) {
        if let Some(traffic) = self.traffic().as_mut() {
            traffic.words.insert(number, words.clone());
        }
    }

    pub fn record_retry_after(&self, seconds: Option<u64>) {
        if let Some(traffic) = self.traffic().as_mut() {
            traffic.retry_after_seconds = seconds;
        }
    }

    pub fn record_outage(&self) {
        if let Some(traffic) = self.traffic().as_mut() {
            traffic.ends_in_outage = true;
        }
    }

    pub fn end_attempt(&self, verdict: Verdict) {
        if let Some(traffic) = self.traffic().as_mut().filter(|traffic| traffic.verdict.is_none()) {
            traffic.verdict = Some(verdict);
            // The reading end closes only when the attempt is already over.
            let _ = (&self.alarm).write_all(b"!");
        }
    }

    fn traffic(&self) -> MutexGuard<'_, Option<Traffic>> {
        self.traffic.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
