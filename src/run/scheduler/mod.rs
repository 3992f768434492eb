//! What to launch, merge and record, and when to stop. Events in, decisions out: no clock, no I/O.
//!
//! Each item's state is its [`Lifecycle`]. The lines, the merge queue and the list of jobs only
//! index those states, and `advance` alone files an item in them.

pub mod agenda;
mod batches;
mod combining;
mod first_wave;
mod head_start;
mod landing;
mod lifecycle;
mod lines;
mod merge_queue;
mod messages;
#[cfg(test)]
mod model_test;
mod spending;
mod steering;
mod stopping;
#[cfg(test)]
mod tests;
mod throttle;
mod verdicts;

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::agenda::Agenda;
use self::combining::Stage;
use self::first_wave::CircuitBreaker;
use self::head_start::HeadStart;
pub use self::lifecycle::Profile;
use self::lifecycle::{Input, Lifecycle, Line, State};
use self::lines::{Lines, Open};
use self::merge_queue::MergeQueue;
pub use self::merge_queue::{Check, Checked, Gate, Merged, Step, Vetting};
pub use self::messages::{Decision, Event, Next, Start};
pub use self::spending::Kind;
use self::spending::Spending;
use self::throttle::Throttle;
use crate::domain::attempt::AttemptId;
use crate::domain::counts::StopReason;
use crate::domain::outcome::{Budget, Usage};
use crate::store::event::{Event as Record, Launch, Process};
use crate::store::ledger::Ledger;

const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Policy {
    pub max_parallel: usize,
    pub attempts: u32,
    pub rate_limit_retries: u32,
    pub budget: Budget,
    /// How long an abandoned run waits for a caller to come back.
    pub cancel_grace: Duration,
    pub gate: Gate,
}

/// An item that is assigned or running. A batch is known by its first.
#[derive(Serialize, Deserialize)]
struct Job {
    /// The throttle's epoch when it was assigned.
    epoch: u32,
    kind: Kind,
    spent: Usage,
    with: Vec<AttemptId>,
}

#[derive(Serialize, Deserialize)]
pub struct Scheduler {
    policy: Policy,
    now: Duration,
    items: Vec<Lifecycle>,
    lines: Lines,
    jobs: HashMap<usize, Job>,
    merges: MergeQueue,
    throttle: Throttle,
    first_wave: CircuitBreaker,
    head_start: HeadStart,
    spending: Spending,
    /// The run's items. Past them in `items` come the parts of its summaries.
    total: usize,
    stage: Stage,
    has_cancelled: bool,
    halt: Option<StopReason>,
    cancel_at: Option<Duration>,
    is_detached: bool,
    awaits_account: bool,
    /// The items that a spent account failed, and the latest time named for its reset.
    turned_away: Vec<usize>,
    resets_at: Option<Timestamp>,
    /// With nothing completed in between.
    waits_in_a_row: u32,
    /// An `apply`, which leaves the run's state as it was.
    is_review: bool,
    #[serde(skip)]
    jitter: fastrand::Rng,
    #[serde(skip)]
    decisions: Vec<Decision>,
}

impl Scheduler {
    pub fn new(policy: Policy, ledger: &Ledger, agenda: Agenda, seed: u64) -> Self {
        let holds_edits =
            !agenda.is_review && agenda.items().any(|index| ledger.holds_edits_of(index));
        let mut scheduler = Self {
            policy,
            now: Duration::ZERO,
            items: (0..ledger.entries.len()).map(|index| Lifecycle::new(ledger, index)).collect(),
            lines: Lines::default(),
            jobs: HashMap::new(),
            merges: MergeQueue::new(policy.gate, holds_edits),
            throttle: Throttle::new(policy.max_parallel),
            first_wave: CircuitBreaker::new(policy.max_parallel, ledger.verify_has_passed),
            head_start: HeadStart::new(&agenda.leaders, agenda.leads_for_cache),
            spending: Spending::new(policy.budget, ledger.usage),
            total: ledger.entries.len(),
            stage: if ledger.pass.combines { Stage::Owed } else { Stage::Over },
            has_cancelled: false,
            halt: None,
            cancel_at: None,
            is_detached: false,
            awaits_account: false,
            turned_away: Vec::new(),
            resets_at: None,
            waits_in_a_row: 0,
            is_review: agenda.is_review,
            jitter: fastrand::Rng::with_seed(seed),
            decisions: Vec::new(),
        };
        agenda.recheck.iter().for_each(|index| scheduler.items[*index].needs_recheck = true);
        for (index, profile) in agenda.profiles {
            scheduler.items[index].profile = profile;
        }
        for (index, failure) in agenda.escalated {
            scheduler.items[index].resume_escalation(failure, &policy);
        }
        agenda.costs.into_iter().for_each(|(kind, usage)| scheduler.spending.learn(kind, usage));
        let queued = agenda.launch.into_iter().map(|index| (index, State::Queued(Line::Back)));
        for (index, state) in queued.chain(agenda.merge.into_iter().map(|at| (at, State::Merging)))
        {
            scheduler.items[index].state = state;
            scheduler.file(index, state);
        }
        scheduler
    }

    /// The first event is to be `TimePassed`.
    pub fn handle(&mut self, now: Duration, event: Event) -> Vec<Decision> {
        self.now = now;
        match event {
            Event::TimePassed => {}
            Event::Turn => self.start_next(),
            Event::Withdrawn(id) => self.on_withdrawn(id),
            Event::Launched { id, process } => self.on_launched(id, &process),
            Event::Spent { id, so_far } => {
                // An error's record has a usage too, of 0.
                if so_far.tokens() > Some(0) {
                    self.head_start.release(id.index);
                }
                self.jobs.entry(id.index).and_modify(|job| job.spent = so_far);
            }
            Event::Finished { id, outcome, each } => self.on_finished(id, *outcome, each),
            Event::Round(parts) => self.on_round(parts),
            Event::Checked(checked) => {
                let rulings = self.merges.on_checked(checked);
                self.follow(rulings);
            }
            Event::Merged(results) => {
                let rulings = self.merges.on_merged(results);
                self.follow(rulings);
            }
            Event::Cancel(indexes) => self.cancel(indexes),
            Event::Requeue(items) => self.requeue(items),
            Event::Discarded => self.merges.expect_other_edits(false),
            Event::Detached => self.detach(),
            Event::AccountReset => self.awaits_account = false,
            Event::Abandoned => self.cancel_at = Some(now + self.policy.cancel_grace),
            Event::Rejoined => self.cancel_at = None,
            Event::Stop(reason) => self.halt(reason),
        }
        if self.cancel_at.take_if(|at| *at <= now).is_some() {
            self.halt(StopReason::Cancelled);
        }
        self.check_budget();
        self.advance_merges();
        self.advance_combining();
        std::mem::take(&mut self.decisions)
    }

    pub fn next(&self, now: Duration) -> Next {
        match (self.due(), self.cancel_at) {
            _ if self.stage == Stage::Planning => Next::Wait,
            (None, _) if self.jobs.is_empty() && self.merges.is_done() => Next::Done,
            (_, Some(cancel_at)) => Next::WaitUntil(cancel_at),
            (Some(_), None) if self.awaits_account => {
                self.merges.gathers_until().map_or(Next::Wait, Next::WaitUntil)
            }
            (Some(due), None) if due <= now => Next::Launch,
            (due, None) => due
                .into_iter()
                .chain(self.merges.gathers_until())
                .min()
                .map_or(Next::Wait, Next::WaitUntil),
        }
    }

    /// When the next item may be launched, unless something has to end first.
    fn due(&self) -> Option<Duration> {
        let has_room = self.jobs.len() < self.throttle.limit();
        let is_open = has_room && self.halt.is_none() && !self.merges.holds_launches();
        Some(
            self.lines
                .due(self.open_lines())
                .filter(|_| is_open && self.can_afford_next())?
                .max(self.throttle.paused_until())
                .max(self.head_start.ends(|index| self.jobs.contains_key(&index))?),
        )
    }

    fn open_lines(&self) -> Open {
        Open {
            fresh: !self.first_wave.is_suspect(),
            alone: self.jobs.is_empty() && self.merges.is_idle(),
        }
    }

    fn start_next(&mut self) {
        let (is_due, open) = (self.next(self.now) == Next::Launch, self.open_lines());
        let Some(index) = is_due.then(|| self.lines.pop(self.now, open)).flatten() else { return };
        let others = self.companions(index);
        let kind = self.kind_of(index, 1 + others.len());
        let with: Vec<_> = others.into_iter().map(|index| self.assign(index)).collect();
        let (id, epoch) = (self.assign(index), self.throttle.epoch());
        self.jobs.insert(index, Job { epoch, kind, spent: Usage::default(), with: with.clone() });
        let item = &self.items[index];
        self.decisions.push(Decision::Start(Start {
            id,
            with,
            rung: item.profile.rung,
            earlier: item.last_failure.as_deref().cloned(),
            runs_alone: item.runs_alone,
            is_recheck: item.needs_recheck,
        }));
    }

    fn assign(&mut self, index: usize) -> AttemptId {
        self.advance(index, Input::Assign);
        let item = &self.items[index];
        AttemptId { index, number: item.launches + u32::from(!item.needs_recheck) }
    }

    fn kind_of(&self, index: usize, count: usize) -> Kind {
        let Profile { pairing, rung, .. } = self.items[index].profile;
        if index < self.total { Kind::Items { pairing, rung, count } } else { Kind::Part }
    }

    fn on_launched(&mut self, leader: AttemptId, process: &Process) {
        for AttemptId { index, number: attempt } in self.members(leader) {
            if self.advance(index, Input::Launch).is_some() {
                self.head_start.launched(index, self.now);
                let (process, joins) = (process.clone(), index != leader.index);
                self.record(Record::Launched(Launch { index, attempt, process, joins }));
            }
        }
    }

    fn advance(&mut self, index: usize, input: Input) -> Option<State> {
        let state = self.items.get_mut(index)?.advance(input, &self.policy)?;
        if !matches!(state, State::Assigned | State::Running) {
            self.head_start.release(index);
        }
        self.file(index, state);
        Some(state)
    }

    fn file(&mut self, index: usize, state: State) {
        if state != State::Running {
            self.jobs.remove(&index);
        }
        match state {
            State::Queued(Line::Front) => self.lines.fresh.push_front(index),
            State::Queued(Line::Alone) => self.lines.alone.push_back(index),
            // A suspect wave closes that line, and this item may yet clear it.
            State::Queued(Line::Back) if !self.first_wave.is_suspect() => {
                self.lines.fresh.push_back(index)
            }
            State::Queued(Line::Back | Line::Retry(0)) => {
                self.lines.retries.insert((self.now, index));
            }
            State::Queued(Line::Retry(failures)) => {
                let due = self.now + self.backoff(failures);
                self.lines.retries.insert((due, index));
            }
            State::Merging => self.merges.push(index, self.now),
            State::Assigned | State::Running | State::Settled => {}
        }
    }

    fn record(&mut self, record: Record) {
        self.decisions.push(Decision::Record(record));
    }

    fn backoff(&mut self, failures: u32) -> Duration {
        let full =
            FIRST_DELAY.saturating_mul(1 << failures.saturating_sub(1).min(16)).min(LONGEST_DELAY);
        full.mul_f64(0.75 + self.jitter.f64() / 4.0)
    }

    /// Whether a job may go to a worker. After a halt, the only such job is a check.
    pub fn may_run_jobs(&self) -> bool {
        !self.is_killed() && self.cancel_at.is_none()
    }

    pub fn has_queued_work(&self) -> bool {
        self.halt.is_none() && !self.lines.is_empty()
    }

    pub fn expects_checks(&self) -> bool {
        !self.is_killed() && self.merges.expects_checks()
    }

    pub fn current_step(&self) -> Option<Step> {
        self.merges.current.clone()
    }

    pub fn is_review(&self) -> bool {
        self.is_review
    }

    pub fn gate(&self) -> Gate {
        self.policy.gate
    }
}
