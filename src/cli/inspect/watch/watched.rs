//! What is known of the run: its journal so far, and what its running items are doing.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;

use super::wording::seconds_between;
use crate::domain::outcome::Usage;
use crate::domain::text::one_line;
use crate::store::StoreError;
use crate::store::event::{JournalEvent, Launch, Record};
use crate::store::journal::Journal;
use crate::store::ledger::Ledger;
use crate::store::live::activity::{self, LiveAttempt, LiveAttempts};
use crate::store::views::results::ItemResult;
use crate::store::views::summary::Summary;

pub const POLL: Duration = Duration::from_millis(200);
const ROW_BYTES: usize = 400;

pub struct Watched {
    journal: Journal,
    clock: Clock,
    batches: Batches,
    live_attempts: LiveAttempts,
    pub summary: Option<Summary>,
    /// Of the items that were on the screen. An answer may be a megabyte, so it is read once.
    texts: HashMap<usize, Texts>,
    /// Goes up with each record, and when the run is found to be abandoned.
    pub version: u64,
}

#[derive(Clone)]
pub struct Texts {
    pub item: String,
    /// The start of its answer, or of why it failed.
    pub said: String,
}

impl Watched {
    pub fn open(dir: &Path) -> Result<Self, StoreError> {
        let mut clock = Clock::default();
        let mut batches = Batches::default();
        let journal = Journal::read_with(dir, |_, record| {
            clock.note(record);
            batches.note(&record.event);
        })?;
        Ok(Self {
            live_attempts: activity::read(dir, &journal.ledger),
            summary: Summary::of(&journal)?,
            journal,
            clock,
            batches,
            texts: HashMap::new(),
            version: 0,
        })
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    pub fn ledger(&self) -> &Ledger {
        &self.journal.ledger
    }

    pub fn advance(&mut self) -> Result<(), StoreError> {
        self.advance_with(|_| {})
    }

    pub fn advance_with(&mut self, mut visit: impl FnMut(&JournalEvent)) -> Result<(), StoreError> {
        let version = self.version;
        let was_running = self.ledger().is_running();
        self.journal.catch_up_with(|_, record| {
            self.version += 1;
            self.clock.note(record);
            self.batches.note(&record.event);
            visit(&record.event);
        })?;
        self.version += u64::from(was_running != self.ledger().is_running());
        if self.version != version {
            self.texts.clear();
            self.summary = Summary::of(self.journal())?;
        }
        self.live_attempts = activity::read(&self.journal.dir, self.ledger());
        Ok(())
    }

    pub fn texts(&mut self, index: usize) -> Result<Texts, StoreError> {
        if let Some(texts) = self.texts.get(&index) {
            return Ok(texts.clone());
        }
        let result = ItemResult::of(self.journal(), index)?;
        let texts = Texts {
            item: one_line(&result.item, ROW_BYTES),
            said: one_line(result.detail.as_ref().unwrap_or(&result.answer), ROW_BYTES),
        };
        self.texts.insert(index, texts.clone());
        Ok(texts)
    }

    /// The first item of the batch in which this one is running, unless it is that one.
    pub fn leader_of(&self, index: usize) -> Option<usize> {
        self.ledger().launch_time(index).and(self.batches.leaders.get(&index).copied())
    }

    /// What its subagent is doing.
    pub fn activity_of(&self, index: usize) -> Option<&LiveAttempt> {
        self.live_attempts.get(&self.leader_of(index).unwrap_or(index))
    }

    /// With that of an attempt under way. Until a batch ends, all of its usage is its first item's.
    pub fn usage_of(&self, index: usize) -> Usage {
        let so_far = self.live_attempts.get(&index).map(|live_attempt| live_attempt.usage);
        so_far.into_iter().chain([self.ledger().items[index].usage.get()]).sum()
    }

    pub fn usage(&self) -> Usage {
        self.live_attempts
            .values()
            .map(|live_attempt| live_attempt.usage)
            .chain([self.ledger().usage.get()])
            .sum()
    }

    /// Over all of its attempts.
    pub fn seconds_of(&self, index: usize) -> Option<f64> {
        let launched = self.ledger().launch_time(index);
        let so_far = launched.map(|at| seconds_between(at, Timestamp::now()));
        so_far.into_iter().chain(self.clock.spent.get(&index).copied()).reduce(|a, b| a + b)
    }

    /// Without the waits between passes.
    pub fn seconds(&self) -> f64 {
        let until =
            if self.ledger().is_running() { Timestamp::now() } else { self.clock.last_work };
        self.clock.earlier_passes + self.clock.pass.map_or(0.0, |at| seconds_between(at, until))
    }
}

#[derive(Default)]
struct Batches {
    last_leader: usize,
    /// For each item whose last launch joined a batch, that batch's first item.
    leaders: HashMap<usize, usize>,
}

impl Batches {
    fn note(&mut self, event: &JournalEvent) {
        let JournalEvent::Launched(Launch { index, joins, .. }) = event else { return };
        if *joins {
            self.leaders.insert(*index, self.last_leader);
        } else {
            self.leaders.remove(index);
            self.last_leader = *index;
        }
    }
}

#[derive(Default)]
struct Clock {
    launched: HashMap<usize, Timestamp>,
    spent: HashMap<usize, f64>,
    pass: Option<Timestamp>,
    last_work: Timestamp,
    earlier_passes: f64,
}

impl Clock {
    fn note(&mut self, Record { ts, event, .. }: &Record) {
        match event {
            JournalEvent::PassStarted(_) => {
                self.launched.clear();
                if let Some(started) = self.pass.replace(*ts) {
                    self.earlier_passes += seconds_between(started, self.last_work);
                }
            }
            JournalEvent::Launched(launch) => drop(self.launched.insert(launch.index, *ts)),
            JournalEvent::AttemptEnded(end) => {
                // Otherwise it may be a conflict that an `apply` met days later.
                let Some(launched) = self.launched.remove(&end.index) else { return };
                *self.spent.entry(end.index).or_default() += seconds_between(launched, *ts);
            }
            _ => return,
        }
        self.last_work = *ts;
    }
}
