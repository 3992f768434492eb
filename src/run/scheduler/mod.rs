//! What to launch, merge and record, and when to stop. Events go in and instructions come out,
//! with no clock and no I/O.
//!
//! Each item's state is its [`Lifecycle`]. The ready queue, the merge queue and the list of jobs
//! only index those states: `enter` fills the two queues, and `start_next` the jobs. This file
//! starts work, and `outcomes.rs` deals with its end.

mod circuit_breaker;
mod head_start;
mod lifecycle;
mod merge_queue;
mod messages;
mod outage;
mod outcomes;
mod pace;
mod quota_wait;
mod ready_queue;
mod reviews;
mod spending;
mod stop_reason;
mod summary_stage;
#[cfg(test)]
mod tests;
mod throttle;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::head_start::HeadStart;
use self::lifecycle::{Input, Lane, Lifecycle, State};
pub use self::lifecycle::{JobType, Policy, Profile};
pub use self::merge_queue::{Check, CheckResult, MergeOutcome, Step};
use self::merge_queue::{MergeQueue, Outlook};
pub use self::messages::{
    Backlog, Ending, FirstJob, Instruction, Next, NextRound, PassKind, QueuedItem, SchedulerEvent,
    Start,
};
pub use self::outcomes::cancelled_after_passing;
use self::pace::Pace;
use self::ready_queue::{OpenLanes, ReadyQueue};
pub use self::spending::JobClass;
use self::spending::Spending;
use self::summary_stage::SummaryStage;
use crate::domain::attempt::AttemptId;
use crate::domain::changes::Edits;
use crate::domain::counts::{Status, StopReason};
use crate::domain::outcome::{Budget, Usage};
use crate::domain::request::is_selected;
use crate::store::event::JournalEvent;
use crate::store::ledger::{ItemState, Ledger};

/// An item that is assigned or running. A batch is known by its first item.
#[derive(Clone, Serialize, Deserialize)]
struct ActiveJob {
    /// The throttle's epoch when the job was assigned.
    epoch: u32,
    class: JobClass,
    spent: Usage,
    /// The other items of its batch.
    with: Vec<AttemptId>,
}

#[derive(Serialize, Deserialize)]
pub struct Scheduler {
    pub policy: Policy,
    pub kind: PassKind,
    now: Duration,
    /// The run's items, and after them the parts of its summaries.
    items: Vec<Lifecycle>,
    item_count: usize,
    ready: ReadyQueue,
    jobs: HashMap<usize, ActiveJob>,
    merges: MergeQueue,
    /// What the latest survey says of the accumulated edits, until they change.
    ending: Option<Ending>,
    summary: SummaryStage,
    pace: Pace,
    head_start: HeadStart,
    spending: Spending,
    /// The run has items that are pending or held, and that are not in this pass.
    has_items_outside: bool,
    /// The items whose held edits join this pass although no caller named them. They are not launched.
    unasked: HashSet<usize>,
    has_cancelled_attempt: bool,
    /// When an abandoned pass is cancelled, unless a caller comes back.
    cancel_at: Option<Duration>,
    #[serde(skip)]
    instructions: Vec<Instruction>,
}

impl Scheduler {
    pub fn new(
        policy: Policy,
        kind: PassKind,
        ledger: &Ledger,
        backlog: Backlog,
        seed: u64,
    ) -> Self {
        let (leaders, longest_lead) = backlog.head_start;
        let has_landed = ledger.items.iter().any(|item| item.has_applied_edits());
        let lifecycle = |(index, item): (usize, &ItemState)| {
            Lifecycle::new(item.attempts, ledger.spec_for(index).review.is_some())
        };
        let mut scheduler = Self {
            policy,
            kind,
            now: Duration::ZERO,
            items: ledger.items.iter().enumerate().map(lifecycle).collect(),
            item_count: ledger.items.len(),
            ready: ReadyQueue::default(),
            jobs: HashMap::new(),
            merges: MergeQueue::new(&policy, kind != PassKind::Items, has_landed),
            ending: None,
            summary: if ledger.pass.combines { SummaryStage::Due } else { SummaryStage::Over },
            pace: Pace::new(&policy, ledger.status.verify_has_passed, seed),
            head_start: HeadStart::new(&leaders, longest_lead),
            spending: Spending::new(policy.budget, ledger.usage.get()),
            has_items_outside: false,
            unasked: HashSet::new(),
            has_cancelled_attempt: false,
            cancel_at: None,
            instructions: Vec::new(),
        };
        let has_work =
            !backlog.queue.is_empty() || (policy.merges_at_end && kind == PassKind::Items);
        if policy.holds_edits && has_work {
            scheduler.merges.schedule_held_edits_check();
        }
        if policy.merges_at_end {
            scheduler.merges.schedule_survey();
        }
        for (class, usage) in backlog.costs {
            scheduler.spending.learn(class, usage);
        }
        for item in backlog.queue {
            scheduler.enqueue(item, Lane::Back);
        }
        if !policy.merges_at_end {
            for index in backlog.merge {
                if !is_selected(&ledger.pass.only, index) {
                    scheduler.unasked.insert(index);
                }
                scheduler.queue_merge(index);
            }
        }
        scheduler.note_items_outside(ledger);
        scheduler
    }

    /// To be called again after a command has changed which items the pass has.
    pub fn note_items_outside(&mut self, ledger: &Ledger) {
        self.has_items_outside = ledger.items.iter().enumerate().any(|(index, item)| {
            let is_outside_pass = self.is_settled(index);
            let may_yet_run =
                item.status() == Status::Pending && !ledger.findings.cleared.contains(&index);
            let may_yet_land = item.edits() == Some(Edits::Held) && !self.policy.merges_at_end;
            is_outside_pass && (may_yet_run || may_yet_land) && !item.was_cancelled_by_name()
        });
    }

    /// The first event is to be `TimePassed`.
    pub fn handle(&mut self, now: Duration, event: SchedulerEvent) -> Vec<Instruction> {
        self.now = now;
        match event {
            SchedulerEvent::TimePassed => {}
            SchedulerEvent::CapacityGranted => self.start_next(),
            SchedulerEvent::Withdrawn(id) => self.on_withdrawn(id),
            SchedulerEvent::Launched { id, process } => self.on_launched(id, &process),
            SchedulerEvent::Spent { id, so_far } => {
                // An error's record has a usage too, of 0.
                if so_far.tokens() > Some(0) {
                    self.head_start.release(id.index);
                }
                self.jobs.entry(id.index).and_modify(|job| job.spent = so_far);
            }
            SchedulerEvent::Finished { id, outcome, each } => self.on_finished(id, *outcome, each),
            SchedulerEvent::Round(parts) => self.on_round(parts),
            SchedulerEvent::Checked(checked) => {
                let actions = self.merges.on_checked(checked, self.outlook());
                self.carry_out(actions);
            }
            SchedulerEvent::Surveyed(round) => self.on_surveyed(round),
            SchedulerEvent::Merged(results) => {
                let actions = self.merges.on_merged(results);
                self.carry_out(actions);
            }
            SchedulerEvent::Cancel(indexes) => self.cancel(indexes),
            SchedulerEvent::Requeue(items) => self.requeue(items),
            SchedulerEvent::EditsWithdrawn => {
                self.merges.outdate_held_edits_check();
                self.outdate_survey_if_any();
            }
            SchedulerEvent::Detached => self.on_detached(),
            SchedulerEvent::QuotaReset => self.pace.quota.is_waiting = false,
            SchedulerEvent::Abandoned => self.cancel_at = Some(now + self.policy.cancel_grace),
            SchedulerEvent::Rejoined => self.cancel_at = None,
            SchedulerEvent::Stop(reason) => self.halt(reason),
        }
        if self.cancel_at.take_if(|at| *at <= now).is_some() {
            self.halt(StopReason::Cancelled);
        }
        self.check_budget();
        self.advance_merges();
        self.advance_summary();
        std::mem::take(&mut self.instructions)
    }

    /// What the dispatcher is to do until the next event.
    pub fn next_action(&self, now: Duration) -> Next {
        if self.summary == SummaryStage::Planning {
            return Next::Wait;
        }
        let next_launch = self.next_launch();
        if next_launch.is_none() && self.is_at_rest() {
            return Next::Done;
        }
        if let Some(cancel_at) = self.cancel_at {
            return Next::WaitUntil(cancel_at);
        }
        let next_launch = if self.awaits_quota() { None } else { next_launch };
        if next_launch.is_some_and(|due| due <= now) {
            return Next::Launch;
        }
        let wake_at = next_launch.into_iter().chain(self.merges.debounce_until()).min();
        wake_at.map_or(Next::Wait, Next::WaitUntil)
    }

    /// No job is under way, and no edits are still to be checked or merged.
    fn is_at_rest(&self) -> bool {
        self.jobs.is_empty() && self.merges.is_done() && self.ending.is_none()
    }

    /// When the next item may be launched, unless something has to end first.
    fn next_launch(&self) -> Option<Duration> {
        let due = self.ready.due(self.open_lanes())?;
        let is_blocked = self.jobs.len() >= self.pace.max_jobs()
            || self.is_halted()
            || self.merges.awaits_baseline()
            || !self.can_afford_next();
        if is_blocked {
            return None;
        }
        let head_start_ends = self.head_start.ends(|index| self.jobs.contains_key(&index))?;
        Some(due.max(self.pace.throttle.paused_until()).max(head_start_ends))
    }

    fn open_lanes(&self) -> OpenLanes {
        let has_edits_to_commit =
            self.policy.commits_edits && (self.ending.is_some() || !self.merges.is_done());
        OpenLanes {
            normal: !self.pace.breaker.is_tripped(),
            alone: self.jobs.is_empty() && self.merges.is_idle() && !has_edits_to_commit,
        }
    }

    fn start_next(&mut self) {
        if self.next_action(self.now) != Next::Launch {
            return;
        }
        let Some(index) = self.ready.pop(self.now, self.open_lanes()) else { return };
        let others = self.take_batch_for(index);
        let class = self.class_of(index, 1 + others.len());
        let with: Vec<_> = others.into_iter().map(|index| self.assign(index)).collect();
        let id = self.assign(index);
        let epoch = self.pace.throttle.epoch();
        self.jobs
            .insert(index, ActiveJob { epoch, class, spent: Usage::default(), with: with.clone() });
        let item = &self.items[index];
        self.instructions.push(Instruction::Start(Start {
            id,
            with,
            escalation_level: item.profile.escalation_level,
            last_failure: item.last_failure.as_deref().cloned(),
            needs_fresh_snapshot: item.needs_fresh_snapshot,
            job: item.next_job,
        }));
    }

    /// Takes the items that may share a job with this one out of the ready queue.
    fn take_batch_for(&mut self, leader: usize) -> Vec<usize> {
        let first = self.items[leader].profile;
        let open = self.open_lanes();
        let mut room = first.batch_bytes.saturating_sub(first.bytes);
        self.ready.take_up_to(first.batch_size.saturating_sub(1), self.now, open, |index| {
            let own = self.items[index].profile;
            let fits =
                own.group == first.group && own.batch_size == first.batch_size && own.bytes <= room;
            if fits {
                room -= own.bytes;
            }
            fits
        })
    }

    fn assign(&mut self, index: usize) -> AttemptId {
        self.transition(index, Input::Assign);
        let item = &self.items[index];
        AttemptId { index, number: item.launches + u32::from(item.next_job == JobType::Attempt) }
    }

    fn class_of(&self, index: usize, count: usize) -> JobClass {
        if index >= self.item_count {
            return JobClass::Part;
        }
        let Profile { agent_model_index, escalation_level, .. } = self.items[index].profile;
        if self.items[index].next_job == JobType::Review {
            return JobClass::Review { agent_model_index };
        }
        JobClass::Items { agent_model_index, escalation_level, count }
    }

    fn enqueue(&mut self, item: QueuedItem, lane: Lane) {
        self.unasked.remove(&item.index);
        let lifecycle = &mut self.items[item.index];
        lifecycle.restart(item.profile, lane);
        match item.first_job {
            FirstJob::Attempt => {}
            FirstJob::Recheck => lifecycle.next_job = JobType::Recheck,
            FirstJob::Review => lifecycle.next_job = JobType::Review,
            FirstJob::Escalation(failure) => lifecycle.resume_escalation(failure, &self.policy),
        }
        self.enter(item.index, State::Queued(lane));
    }

    /// These items go before new ones, and see the project as it is now, as they would in a new pass.
    fn requeue(&mut self, items: Vec<QueuedItem>) {
        for mut item in items {
            let index = item.index;
            // The item's batch group is not numbered like those of the rest of the pass.
            item.profile.batch_size = 1;
            if self.policy.holds_edits {
                self.merges.schedule_held_edits_check();
            }
            self.outdate_survey_if_any();
            self.enqueue(item, Lane::Priority);
            self.items[index].needs_fresh_snapshot = true;
        }
    }

    /// Moves the item to its next state and into the queue for that. Returns the state, unless the
    /// input means nothing in the present one.
    fn transition(&mut self, index: usize, input: Input) -> Option<State> {
        let state = self.items.get_mut(index)?.transition(input, &self.policy)?;
        if !matches!(state, State::Assigned | State::Running) {
            self.head_start.release(index);
        }
        self.enter(index, state);
        Some(state)
    }

    /// Puts the item into the queue that goes with its new state.
    fn enter(&mut self, index: usize, state: State) {
        if state != State::Running {
            self.jobs.remove(&index);
        }
        match state {
            State::Queued(Lane::Front) => self.ready.normal.push_front(index),
            State::Queued(Lane::Alone) => self.ready.alone.push_back(index),
            // A tripped breaker closes that lane, and this item may yet show that the run is sound.
            State::Queued(Lane::Back) if !self.pace.breaker.is_tripped() => {
                self.ready.normal.push_back(index)
            }
            State::Queued(Lane::Back | Lane::Priority) => {
                self.ready.priority.insert((self.now, index));
            }
            State::Queued(Lane::Backoff(failures)) => {
                let due = self.now + self.pace.backoff(failures);
                self.ready.priority.insert((due, index));
            }
            State::Merging => self.merges.push(index, self.now),
            State::Assigned | State::Running | State::Settled => {}
        }
    }

    /// For edits that passed earlier: in another pass, or before the end of this one.
    fn queue_merge(&mut self, index: usize) {
        self.items[index].state = State::Merging;
        self.enter(index, State::Merging);
    }

    fn record(&mut self, record: JournalEvent) {
        self.instructions.push(Instruction::Record(record));
    }

    /// Merges wait while the run is abandoned, and are given up when it is killed.
    fn advance_merges(&mut self) {
        if self.is_killed() {
            self.ending = None;
            for index in self.merges.close() {
                self.transition(index, Input::LeaveMergeQueue);
            }
        } else if self.cancel_at.is_none() {
            self.merge_next_group();
            if self.merges.start_next_step(self.now, self.outlook()) {
                self.instructions.push(Instruction::StartMergeQueueStep);
            }
        }
    }

    fn outlook(&self) -> Outlook {
        let has_jobs = !self.jobs.is_empty();
        // Commits do not wait for an item that is to run alone, since that has to start from them.
        let counted_lanes = OpenLanes { alone: !self.policy.commits_edits, ..self.open_lanes() };
        let can_launch = self.ready.due(counted_lanes).is_some();
        Outlook {
            has_jobs,
            no_more_edits_coming: !has_jobs && (self.is_halted() || !can_launch),
            has_items_elsewhere: self.has_items_outside || !self.ready.is_empty(),
        }
    }

    fn advance_summary(&mut self) {
        if self.is_at_rest() && self.ready.is_empty() && !self.is_halted() {
            self.instructions.extend(self.summary.on_idle());
        }
    }

    /// A round's parts go through the same life cycle as items do.
    fn on_round(&mut self, parts: Vec<(usize, u32)>) {
        self.summary.on_round_planned(parts.len());
        // Items that failed alike say nothing about the subagents of a summary.
        self.pace.breaker.reset_if_tripped();
        for (index, launches) in parts {
            self.items.resize_with(self.items.len().max(index + 1), Lifecycle::default);
            self.items[index].launches = launches;
            let first_job = FirstJob::Attempt;
            self.enqueue(QueuedItem { index, profile: Profile::default(), first_job }, Lane::Back);
            self.items[index].needs_fresh_snapshot = true;
        }
    }

    fn can_afford_next(&self) -> bool {
        let Some(index) = self.ready.peek(self.now, self.open_lanes()) else { return true };
        let item = &self.items[index];
        let count = item.profile.batch_size.min(self.ready.len()).max(1);
        let running = self.jobs.values().map(|job| (job.class, job.spent));
        item.next_job == JobType::Recheck
            || self.spending.has_room(self.class_of(index, count), running)
    }

    fn check_budget(&mut self) {
        if self.spending.is_used_up(self.jobs.values().map(|job| job.spent)) {
            self.halt(StopReason::Budget);
            self.instructions.push(Instruction::StopSpending);
        } else if self.jobs.is_empty() && !self.can_afford_next() {
            self.halt(StopReason::Budget);
        }
    }

    pub fn is_halted(&self) -> bool {
        self.pace.halt.is_some()
    }

    pub fn is_killed(&self) -> bool {
        self.pace.halt.is_some_and(StopReason::is_from_outside)
    }

    /// Whether a job may go to a worker. After a halt, the only such job is a check.
    pub fn may_run_jobs(&self) -> bool {
        !self.is_killed() && self.cancel_at.is_none()
    }

    /// Whether a caller may add items now. While a summary is made, its parts read their results.
    pub fn takes_items(&self) -> bool {
        !self.is_halted() && !self.summary.is_under_way()
    }

    pub fn is_settled(&self, index: usize) -> bool {
        self.items.get(index).is_some_and(|item| item.state == State::Settled)
    }

    pub fn has_queued_work(&self) -> bool {
        !self.is_halted() && !self.ready.is_empty()
    }

    pub fn expects_checks(&self) -> bool {
        !self.is_killed() && self.merges.expects_checks()
    }

    pub fn awaits_quota(&self) -> bool {
        self.pace.quota.is_waiting
    }

    /// Whether the survey that is under way still describes the run.
    pub fn awaits_survey(&self) -> bool {
        self.merges.awaits_survey()
    }

    pub fn current_step(&self) -> Option<Step> {
        self.merges.current.clone()
    }

    /// What a new job may spend at most. What others have under way is left to `check_budget`.
    pub fn budget_left(&self) -> Budget {
        self.spending.left()
    }
}
