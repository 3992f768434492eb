//! Every attempt of a run, where the ledger keeps only each item's last.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::path::Path;

use jiff::Timestamp;

use super::event::{Event, Launch, OutputRecord, Record};
use super::follower::Follower;
use super::journal::{Journal, OUTPUT};
use super::{StoreError, jsonl};
use crate::domain::attempt::AttemptId;
use crate::domain::counts::Status;
use crate::domain::layout::Layout;
use crate::domain::outcome::{Outcome, Output, Reason, Usage, Verdict};
use crate::domain::request::TaskSpec;

pub struct History {
    pub journal: Journal,
    pub passes: Vec<PassSpan>,
    /// In the order that they began.
    pub attempts: Vec<Attempt>,
    /// Those at the parts of a summary.
    pub parts: Vec<Attempt>,
    batches: Batches,
}

/// By the place of a batch's first launch in the journal, all of its members.
type Batches = HashMap<u64, Vec<AttemptId>>;

pub struct PassSpan {
    pub work: TaskSpec,
    pub layouts: BTreeMap<String, Layout>,
    pub started: Timestamp,
    /// The time of its last record, or the present while it runs.
    pub until: Timestamp,
}

/// Holds no text, so that those of a large run fit in memory.
pub struct Attempt {
    pub index: usize,
    /// Counts launches, so one that never launched shares its number with the next.
    pub number: u32,
    /// A position in [`History::passes`].
    pub pass: usize,
    /// How many follow-ups the item had had.
    pub follow_ups: usize,
    pub started: Timestamp,
    /// Absent while it runs, and if its owner died first.
    pub ended: Option<Timestamp>,
    pub status: Status,
    pub reason: Option<Reason>,
    pub usage: Usage,
    /// Where the launch of its process is recorded. A batch's members share that.
    launch_at: Option<u64>,
    end_at: Option<u64>,
}

impl Attempt {
    pub fn was_launched(&self) -> bool {
        self.launch_at.is_some()
    }
}

impl History {
    /// The attempts at one item, or at all of them.
    pub fn read(dir: &Path, only: Option<usize>) -> Result<Self, StoreError> {
        let mut fold = Fold { only, ..Fold::default() };
        let journal = Follower::start(dir, |offset, record| fold.apply(offset, record))?.journal;
        match fold.passes.last_mut() {
            Some(pass) if journal.ledger.is_running => pass.until = Timestamp::now(),
            _ => fold.cut_off(),
        }
        let Fold { passes, mut attempts, batches, .. } = fold;
        attempts.retain(|attempt| journal.ledger.entry(attempt.index).is_some());
        let is_part = |attempt: &mut Attempt| attempt.index >= journal.ledger.entries.len();
        let parts = attempts.extract_if(.., is_part).collect();
        Ok(Self { journal, passes, attempts, parts, batches })
    }

    /// All that shared the attempt's subagent, or none. The output is stored with the first.
    pub fn batch_of(&self, attempt: &Attempt) -> &[AttemptId] {
        attempt.launch_at.and_then(|at| self.batches.get(&at)).map_or(&[], Vec::as_slice)
    }

    pub fn agent_of(&self, attempt: &Attempt) -> Result<Option<String>, StoreError> {
        match self.journal.event_at(attempt.launch_at)? {
            Some(Event::Launched(launch)) => Ok(launch.process.agent),
            _ => Ok(None),
        }
    }

    pub fn outcome(&self, attempt: &Attempt) -> Result<Outcome, StoreError> {
        match self.journal.event_at(attempt.end_at)? {
            Some(Event::AttemptEnded(end)) => Ok(end.outcome),
            _ => Ok(Outcome::default()),
        }
    }

    /// What the attempts at an item printed, by attempt number.
    pub fn outputs(&self, index: usize) -> Result<HashMap<u32, Output>, StoreError> {
        let (path, mut outputs) = (self.journal.dir.join(OUTPUT), HashMap::<u32, Output>::new());
        let read = File::open(&path).and_then(|file| {
            jsonl::for_each_line(&file, |_, line| {
                if let Ok(record) = serde_json::from_slice::<OutputRecord>(line)
                    && record.index == index
                {
                    // A second record is that of a later check of the same result.
                    let verify = record.output.verify.clone();
                    outputs.entry(record.attempt).or_insert(record.output).verify = verify;
                }
            })
        });
        match read {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(StoreError::Io(path, error))
            }
            _ => Ok(outputs),
        }
    }
}

#[derive(Default)]
struct Fold {
    only: Option<usize>,
    passes: Vec<PassSpan>,
    attempts: Vec<Attempt>,
    /// For each item under way, its position in `attempts`.
    open: HashMap<usize, usize>,
    follow_ups: HashMap<usize, usize>,
    /// The latest launch that started a process, and its place in the journal.
    leader: (AttemptId, u64),
    batches: Batches,
}

impl Fold {
    fn apply(&mut self, offset: u64, Record { ts, event, .. }: &Record) {
        if let Event::PassStarted(pass) = event {
            self.cut_off();
            self.passes.push(PassSpan {
                work: pass.work.clone(),
                layouts: pass.layouts.clone(),
                started: *ts,
                until: *ts,
            });
        }
        let Some(pass) = self.passes.last_mut() else { return };
        let is_wanted = |index| self.only.is_none_or(|only| only == index);
        match event {
            Event::Launched(Launch { index, attempt, joins, .. }) => {
                pass.until = *ts;
                let (id, (leader, at)) =
                    (AttemptId { index: *index, number: *attempt }, self.leader);
                match joins {
                    true => self.batches.entry(at).or_insert_with(|| vec![leader]).push(id),
                    false => self.leader = (id, offset),
                }
                if is_wanted(*index) {
                    let position = self.begin(*index, *attempt, *ts, Some(self.leader.1));
                    // A full disk may have refused the record of the last attempt's end.
                    if let Some(unended) = self.open.insert(*index, position) {
                        self.attempts[unended].status = Status::Cancelled;
                    }
                }
            }
            Event::AttemptEnded(end) => {
                pass.until = *ts;
                if !is_wanted(end.index) || end.reused {
                    return;
                }
                let open = self.open.remove(&end.index);
                // Older records do not mark the second end that a conflict gives an attempt.
                let is_conflict =
                    end.outcome.failure().is_some_and(|failure| failure.reason == Reason::Conflict);
                let earlier = || {
                    self.attempts
                        .iter()
                        .rposition(|attempt| attempt.index == end.index)
                        .filter(|_| end.amends || is_conflict)
                };
                let position = open
                    .or_else(earlier)
                    .unwrap_or_else(|| self.begin(end.index, end.attempt, *ts, None));
                let attempt = &mut self.attempts[position];
                (attempt.status, attempt.reason) = match &end.outcome.verdict {
                    Verdict::Completed => (Status::Completed, None),
                    Verdict::Failed(failure) => (Status::Failed, Some(failure.reason)),
                    Verdict::Cancelled => (Status::Cancelled, None),
                };
                (attempt.ended, attempt.end_at) = (attempt.ended.or(Some(*ts)), Some(offset));
                attempt.usage.add(end.outcome.usage);
            }
            Event::FollowedUp { indexes, .. } => {
                indexes.iter().for_each(|index| *self.follow_ups.entry(*index).or_default() += 1)
            }
            Event::PassEnded { .. } => pass.until = *ts,
            _ => {}
        }
    }

    fn begin(
        &mut self,
        index: usize,
        number: u32,
        started: Timestamp,
        launch_at: Option<u64>,
    ) -> usize {
        self.attempts.push(Attempt {
            index,
            number,
            pass: self.passes.len() - 1,
            follow_ups: self.follow_ups.get(&index).copied().unwrap_or(0),
            started,
            ended: None,
            launch_at,
            status: Status::Running,
            reason: None,
            usage: Usage::default(),
            end_at: None,
        });
        self.attempts.len() - 1
    }

    /// Whatever is under way when its pass is over did not finish.
    fn cut_off(&mut self) {
        for (_, position) in self.open.drain() {
            self.attempts[position].status = Status::Cancelled;
        }
    }
}
