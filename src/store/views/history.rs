//! Every attempt of a run, where the ledger keeps only each item's last.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::path::Path;

use jiff::Timestamp;

use crate::domain::attempt::AttemptId;
use crate::domain::counts::Status;
use crate::domain::layout::Layout;
use crate::domain::outcome::{Outcome, Output, Reason, Usage, Verdict};
use crate::domain::request::TaskSpec;
use crate::store::event::{AttemptEnd, JournalEvent, Launch, OutputRecord, Record};
use crate::store::journal::{Journal, OUTPUT};
use crate::store::{StoreError, jsonl};

pub struct History {
    pub journal: Journal,
    pub passes: Vec<PassSpan>,
    /// The attempts at items, in the order that they began.
    pub attempts: Vec<Attempt>,
    /// The attempts at the parts of a summary.
    pub parts: Vec<Attempt>,
    batches: Batches,
}

/// By the place of a batch's first launch in the journal, all of its members.
type Batches = HashMap<u64, Vec<AttemptId>>;

pub struct PassSpan {
    pub spec: TaskSpec,
    pub layouts: BTreeMap<String, Layout>,
    pub started: Timestamp,
    /// The time of its last record, or the present while it runs.
    pub until: Timestamp,
}

/// An attempt holds no text, so that those of a large run fit in memory.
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

    fn cut_off(&mut self) {
        if self.status == Status::Running {
            self.status = Status::Cancelled;
        }
    }
}

impl History {
    /// The attempts at one item, or at all of them.
    pub fn read(dir: &Path, only: Option<usize>) -> Result<Self, StoreError> {
        let mut fold = Fold { only, ..Fold::default() };
        let journal = Journal::read_with(dir, |offset, record| fold.apply(offset, record))?;
        match fold.passes.last_mut() {
            Some(pass) if journal.ledger.is_running() => pass.until = Timestamp::now(),
            _ => fold.cut_off(),
        }
        let Fold { passes, mut attempts, batches, .. } = fold;
        // A further item may have taken the index of a part of an earlier summary.
        let is_of_this_item = |attempt: &Attempt| {
            let found_at = journal.ledger.findings.found_at.get(&attempt.index);
            found_at.is_none_or(|at| attempt.launch_at.or(attempt.end_at) > Some(*at))
        };
        attempts
            .retain(|it| journal.ledger.item_or_part(it.index).is_some() && is_of_this_item(it));
        let is_part = |attempt: &mut Attempt| attempt.index >= journal.ledger.items.len();
        let parts = attempts.extract_if(.., is_part).collect();
        Ok(Self { journal, passes, attempts, parts, batches })
    }

    /// All that shared the attempt's subagent, or none. The output is stored with the first.
    pub fn batch_of(&self, attempt: &Attempt) -> &[AttemptId] {
        attempt.launch_at.and_then(|at| self.batches.get(&at)).map_or(&[], Vec::as_slice)
    }

    pub fn agent_of(&self, attempt: &Attempt) -> Result<Option<String>, StoreError> {
        match self.journal.event_at(attempt.launch_at)? {
            Some(JournalEvent::Launched(launch)) => Ok(launch.process.agent),
            _ => Ok(None),
        }
    }

    pub fn outcome(&self, attempt: &Attempt) -> Result<Outcome, StoreError> {
        match self.journal.event_at(attempt.end_at)? {
            Some(JournalEvent::AttemptEnded(end)) => Ok(end.outcome),
            _ => Ok(Outcome::default()),
        }
    }

    /// What the attempts at an item printed, by attempt number.
    pub fn outputs(&self, index: usize) -> Result<HashMap<u32, Output>, StoreError> {
        let path = self.journal.dir.join(OUTPUT);
        let mut outputs = HashMap::<u32, Output>::new();
        let read = File::open(&path).and_then(|file| {
            jsonl::for_each_line(&file, |_, line| {
                if let Ok(record) = serde_json::from_slice::<OutputRecord>(line)
                    && record.index == index
                {
                    // A second record is that of a later check or review of the same result.
                    let later = record.output;
                    let output = outputs.entry(record.attempt).or_insert_with(|| later.clone());
                    if later.reviewer.is_empty() {
                        output.verify = later.verify;
                    } else {
                        output.reviewer = later.reviewer;
                    }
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
    /// By item, the position in `attempts` of its latest.
    latest: HashMap<usize, usize>,
    follow_ups: HashMap<usize, usize>,
    /// The latest launch that started a process, and its place in the journal.
    leader: (AttemptId, u64),
    batches: Batches,
}

impl Fold {
    fn apply(&mut self, offset: u64, Record { ts, event, .. }: &Record) {
        if let JournalEvent::PassStarted(pass) = event {
            self.cut_off();
            self.passes.push(PassSpan {
                spec: pass.spec.clone(),
                layouts: pass.layouts.clone(),
                started: *ts,
                until: *ts,
            });
        }
        let Some(pass) = self.passes.last_mut() else { return };
        if matches!(
            event,
            JournalEvent::Launched(_)
                | JournalEvent::AttemptEnded(_)
                | JournalEvent::PassEnded { .. }
        ) {
            pass.until = *ts;
        }
        match event {
            JournalEvent::Launched(launch) => self.launch(offset, *ts, launch),
            JournalEvent::AttemptEnded(end) if self.is_wanted(end.index) && !end.reused => {
                self.end(offset, *ts, end)
            }
            JournalEvent::FollowedUp { indexes, .. } => {
                indexes.iter().for_each(|index| *self.follow_ups.entry(*index).or_default() += 1)
            }
            _ => {}
        }
    }

    fn is_wanted(&self, index: usize) -> bool {
        self.only.is_none_or(|only| only == index)
    }

    fn launch(&mut self, offset: u64, time: Timestamp, launch: &Launch) {
        let id = AttemptId { index: launch.index, number: launch.attempt };
        if launch.joins {
            let (leader, at) = self.leader;
            self.batches.entry(at).or_insert_with(|| vec![leader]).push(id);
        } else {
            self.leader = (id, offset);
        }
        if self.is_wanted(id.index) {
            // A full disk may have refused the record of the last attempt's end.
            if let Some(&unended) = self.latest.get(&id.index) {
                self.attempts[unended].cut_off();
            }
            self.begin(id, time, Some(self.leader.1));
        }
    }

    fn end(&mut self, offset: u64, time: Timestamp, end: &AttemptEnd) {
        let position = match self.latest.get(&end.index) {
            Some(&at) if end.replaces_verdict || self.attempts[at].status == Status::Running => at,
            _ => self.begin(AttemptId { index: end.index, number: end.attempt }, time, None),
        };
        let attempt = &mut self.attempts[position];
        attempt.status = match end.outcome.verdict {
            Verdict::Completed => Status::Completed,
            Verdict::Failed(_) => Status::Failed,
            Verdict::Cancelled => Status::Cancelled,
        };
        attempt.reason = end.outcome.failure().map(|failure| failure.reason);
        attempt.ended.get_or_insert(time);
        attempt.end_at = Some(offset);
        attempt.usage.add(end.outcome.usage);
    }

    fn begin(&mut self, id: AttemptId, started: Timestamp, launch_at: Option<u64>) -> usize {
        let position = self.attempts.len();
        self.latest.insert(id.index, position);
        self.attempts.push(Attempt {
            index: id.index,
            number: id.number,
            pass: self.passes.len() - 1,
            follow_ups: self.follow_ups.get(&id.index).copied().unwrap_or(0),
            started,
            ended: None,
            launch_at,
            status: Status::Running,
            reason: None,
            usage: Usage::default(),
            end_at: None,
        });
        position
    }

    /// Whatever is under way when its pass is over did not finish.
    fn cut_off(&mut self) {
        self.attempts.iter_mut().for_each(Attempt::cut_off);
    }
}
