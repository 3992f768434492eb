//! Stands in for admission, the dispatcher, its workers and the journal. It keeps its own account
//! of what happened, and holds the scheduler and the ledger to that at every step.

use std::collections::HashSet;

use super::super::*;
use crate::domain::changes::Changes;
use crate::domain::item::Item;
use crate::domain::outcome::{Failure, Outcome, Reason, Verdict};
use crate::domain::request::{Action, Command, TaskSpec};
use crate::plan::selected;
use crate::run::decision::{self, Decision, Effect, PassItems, decide};
use crate::run::gate::Gate;
use crate::store::event::{self, AttemptEnd, Header, PartInput, Pass, Process, Round};
use crate::store::ledger::{Phase, SummaryStep};

pub const POLICY: Policy = Policy {
    max_parallel: 4,
    attempts: 2,
    rate_limit_retries: 6,
    budget: Budget { tokens: None, cost_usd: None },
    cancel_grace: Duration::from_secs(5),
    gate: Gate::None,
    merges_at_end: false,
    commits_edits: false,
    reviews: false,
    holds_edits: false,
};

pub struct World {
    pub scheduler: Scheduler,
    pub ledger: Ledger,
    pub now: Duration,
    pub assigned: Vec<Start>,
    pub running: Vec<Start>,
    pub step: Option<Step>,
    /// Every item has this profile.
    profile: Profile,
    records: u64,
    truth: GroundTruth,
}

/// What has really happened, by index.
#[derive(Default)]
struct GroundTruth {
    launches: HashMap<usize, u32>,
    /// The items that the callers of this pass have asked for.
    asked_for: HashSet<usize>,
    /// The items whose result stands: they passed, and no merge has been refused since.
    passed: HashSet<usize>,
    /// The items with a follow-up that has not had an attempt.
    followed_up: HashSet<usize>,
    /// The items with passing edits that have not landed.
    unlanded: HashSet<usize>,
    /// The items whose edits have failed the gate together, and may land with any pass.
    waiting: HashSet<usize>,
    merges: HashMap<usize, usize>,
    /// The batch that the latest check passed.
    checked: Vec<usize>,
    has_red_baseline: bool,
}

pub fn passed() -> Outcome {
    Outcome { verdict: Verdict::Completed, changes: Some(Changes::default()), ..Outcome::default() }
}

pub fn edited() -> Outcome {
    let changes = Some(Changes { paths: vec!["file".into()], ..Changes::default() });
    Outcome { changes, answer: "done".into(), ..passed() }
}

fn members(job: &Start) -> impl Iterator<Item = AttemptId> {
    [job.id].into_iter().chain(job.with.iter().copied())
}

impl World {
    pub fn new(policy: Policy, profile: Profile, total: usize) -> Self {
        Self::with_pilot(policy, profile, total, &[])
    }

    /// The first pass is for the items in `only`, or for all if that is empty.
    pub fn with_pilot(policy: Policy, profile: Profile, total: usize, only: &[usize]) -> Self {
        let to_launch = selected(only, total);
        let ledger = Ledger::default();
        let mut world = Self {
            scheduler: Scheduler::new(policy, PassKind::Items, &ledger, Backlog::default(), 0),
            ledger,
            now: Duration::ZERO,
            assigned: Vec::new(),
            running: Vec::new(),
            step: None,
            profile,
            records: 0,
            truth: GroundTruth {
                asked_for: to_launch.iter().copied().collect(),
                ..GroundTruth::default()
            },
        };
        world.record(JournalEvent::RunCreated(Header { total, ..Header::default() }));
        (0..total)
            .for_each(|index| world.record(JournalEvent::Item { index, item: Item::default() }));
        let spec = TaskSpec { edit: true, hold: policy.holds_edits, ..TaskSpec::default() };
        world.record(JournalEvent::PassStarted(Box::new(Pass {
            spec,
            only: only.to_vec(),
            ..Pass::default()
        })));
        world.start(&PassItems { to_launch, ..PassItems::default() }, PassKind::Items);
        world
    }

    /// Carries the command out, on the live run or on the ended one. Returns false if it is refused.
    pub fn command(&mut self, command: &Command) -> bool {
        let Ok(decision) = decide("run", &self.ledger, command) else { return false };
        if !self.ledger.is_running() {
            self.truth.asked_for =
                selected(&command.only, self.ledger.items.len()).into_iter().collect();
            self.act_on_ended_run(decision, command);
            return true;
        }
        let is_open = self.scheduler.takes_items() && self.scheduler.kind == PassKind::Items;
        let is_settled =
            decision.effect.items(command).all(|index| self.scheduler.is_settled(index));
        match decision.effect {
            Effect::Launch(_) | Effect::Discard(_) if !is_settled => return false,
            Effect::Launch(_) if !is_open || self.ledger.pass.only_combines => return false,
            Effect::Launch(pass_items) => {
                self.truth.asked_for.extend(selected(&command.only, self.ledger.items.len()));
                decision.records.into_iter().for_each(|record| self.record(record));
                self.send(SchedulerEvent::Requeue(self.queue(&pass_items)));
            }
            Effect::Discard(_) => {
                decision.records.into_iter().for_each(|record| self.record(record));
                self.send(SchedulerEvent::EditsWithdrawn);
            }
            Effect::Cancel { .. } if command.only.is_empty() => {
                self.send(SchedulerEvent::Stop(StopReason::Cancelled))
            }
            Effect::Cancel { .. } => {
                decision.records.into_iter().for_each(|record| self.record(record));
                self.send(SchedulerEvent::Cancel(command.only.clone()));
            }
            effect => {
                assert!(matches!(effect, Effect::None | Effect::Refresh), "it needs an ended run")
            }
        }
        self.scheduler.note_items_outside(&self.ledger);
        if command.action == Action::Detach {
            let handed_over = serde_json::to_vec(&self.scheduler).unwrap();
            self.scheduler = serde_json::from_slice(&handed_over).unwrap();
            self.scheduler.pace.jitter.seed(self.records);
            self.record(JournalEvent::Detached { pid: 1 });
            self.send(SchedulerEvent::Detached);
        }
        true
    }

    fn act_on_ended_run(&mut self, Decision { records, effect, .. }: Decision, command: &Command) {
        let mut pass = self.ledger.pass.carried_over();
        match effect {
            Effect::Launch(pass_items) => {
                pass.only.clone_from(&pass_items.only);
                pass.merging.clone_from(&pass_items.to_merge);
                pass.overrides = pass_items.overrides.clone();
                pass.combines = pass_items.combines;
                self.record(JournalEvent::PassStarted(Box::new(pass)));
                records.into_iter().for_each(|record| self.record(record));
                self.start(&pass_items, PassKind::Items);
            }
            Effect::Summarise => {
                pass.spec.combine.clone_from(&command.overrides.combine);
                pass.summary_items.clone_from(&command.only);
                let pass = Pass { combines: true, only_combines: true, ..pass };
                self.record(JournalEvent::PassStarted(Box::new(pass)));
                self.start(&PassItems::default(), PassKind::Items);
            }
            Effect::Apply(merge) => {
                records.into_iter().for_each(|record| self.record(record));
                self.truth.passed.extend(&merge);
                self.truth.unlanded.extend(&merge);
                self.record(JournalEvent::PassStarted(Box::new(Pass {
                    merging: merge.clone(),
                    ..pass
                })));
                let kind = PassKind::Apply { ignores_head_change: false };
                self.start(&PassItems { to_merge: merge, ..PassItems::default() }, kind);
            }
            Effect::Undo(indexes) => {
                let mut squashed = indexes.clone();
                squashed.retain(|index| self.ledger.items[*index].has_applied_earlier_turn());
                let squashed =
                    squashed.into_iter().map(|at| (at, edited().changes.unwrap())).collect();
                self.truth.merges.retain(|index, _| !indexes.contains(index));
                self.record(JournalEvent::EditsUndone { merge: String::new(), indexes, squashed });
            }
            _ => records.into_iter().for_each(|record| self.record(record)),
        }
    }

    /// The owner is killed, and an identical call resumes the run from the journal alone.
    pub fn crash_and_resume(&mut self) {
        self.record(JournalEvent::PassEnded { stop_reason: Some(StopReason::Interrupted) });
        let only = self.ledger.pass.only.clone();
        self.truth.asked_for = selected(&only, self.ledger.items.len()).into_iter().collect();
        self.act_on_ended_run(decision::resume(&self.ledger, &only), &Command::default());
    }

    fn queue(&self, pass_items: &PassItems) -> Vec<QueuedItem> {
        let queued = |&index: &usize| match pass_items.to_recheck.contains(&index) {
            true => QueuedItem { index, profile: Profile::default(), first_job: FirstJob::Recheck },
            false => QueuedItem { index, profile: self.profile, first_job: FirstJob::Attempt },
        };
        pass_items.to_launch.iter().map(queued).collect()
    }

    fn start(&mut self, pass_items: &PassItems, kind: PassKind) {
        let backlog = Backlog {
            queue: self.queue(pass_items),
            merge: pass_items.to_merge.clone(),
            ..Backlog::default()
        };
        self.scheduler =
            Scheduler::new(self.scheduler.policy, kind, &self.ledger, backlog, self.records);
        self.now = Duration::ZERO;
        self.assigned.clear();
        self.running.clear();
        self.step = None;
        self.truth.has_red_baseline = false;
        self.send(SchedulerEvent::TimePassed);
    }

    fn record(&mut self, event: JournalEvent) {
        if let JournalEvent::FollowedUp { indexes, .. } = &event {
            self.truth.followed_up.extend(indexes);
        }
        // Held edits that are checked again stand until that check fails.
        if let JournalEvent::AttemptEnded(end) = &event
            && end.replaces_verdict
            && end.outcome.failure().is_some()
        {
            self.truth.passed.remove(&end.index);
        }
        self.records += 1;
        self.ledger
            .apply(self.records, event::Record { v: 1, ts: jiff::Timestamp::UNIX_EPOCH, event });
    }

    pub fn send(&mut self, event: SchedulerEvent) {
        for instruction in self.scheduler.handle(self.now, event) {
            match instruction {
                Instruction::Start(start) => self.assign(start),
                Instruction::Record(record) => self.record(record),
                Instruction::StartMergeQueueStep => {
                    self.start_step(self.scheduler.current_step().unwrap())
                }
                Instruction::PlanRound => self.plan_round(),
                Instruction::RecordLeftOut {
                    index,
                    merged: MergeOutcome::Refused(failure),
                    will_retry,
                } => {
                    self.truth.passed.remove(&index);
                    let outcome = Outcome { verdict: Verdict::Failed(failure), ..edited() };
                    let end = AttemptEnd {
                        index,
                        will_retry,
                        replaces_verdict: true,
                        outcome,
                        ..Default::default()
                    };
                    self.record(JournalEvent::AttemptEnded(Box::new(end)));
                }
                Instruction::SplitParts => self.send(SchedulerEvent::Round(Vec::new())),
                Instruction::RecordLeftOut { index, merged, .. } => {
                    let until_next_pass = matches!(merged, MergeOutcome::HeldUntilNextPass(_));
                    if until_next_pass {
                        self.truth.waiting.insert(index);
                    }
                    self.record(JournalEvent::EditsHeld {
                        index,
                        cause: String::new(),
                        until_next_pass,
                    })
                }
                Instruction::StopSpending | Instruction::Kill(_) | Instruction::KillAll => {}
            }
        }
    }

    fn assign(&mut self, job: Start) {
        let GroundTruth { launches, asked_for, passed, followed_up, .. } = &self.truth;
        let others: Vec<_> = self.assigned.iter().chain(&self.running).collect();
        for AttemptId { index, number } in members(&job) {
            let is_busy = others.iter().any(|other| members(other).any(|id| id.index == index));
            assert!(!is_busy, "an item runs twice at once");
            assert!(
                !passed.contains(&index)
                    || followed_up.contains(&index)
                    || job.job == JobType::Recheck,
                "a completed item runs"
            );
            assert!(
                asked_for.contains(&index) || index >= self.ledger.items.len(),
                "it runs unasked"
            );
            let before = launches.get(&index).unwrap_or(&0);
            assert_eq!(
                number,
                before + u32::from(job.job == JobType::Attempt),
                "the attempt's number is wrong"
            );
        }
        assert!(job.with.len() < self.profile.batch_size.max(1), "the batch is too large");
        assert!(others.len() < self.scheduler.policy.max_parallel, "too many run at once");
        let is_alone = others.is_empty() && self.step.is_none();
        assert!(
            is_alone || !self.scheduler.items[job.id.index].runs_alone,
            "it does not run alone"
        );
        self.assigned.push(job);
    }

    fn start_step(&mut self, step: Step) {
        if let Step::Merge { items, has_passed_gate, .. } = &step {
            let GroundTruth { asked_for, waiting, passed, checked, has_red_baseline, .. } =
                &self.truth;
            assert!(items.iter().all(|index| passed.contains(index)), "failed edits land");
            assert!(
                items.iter().all(|index| asked_for.contains(index) || waiting.contains(index)),
                "edits land unasked"
            );
            if !has_passed_gate {
                let has_gate = self.scheduler.policy.gate != Gate::None;
                let is_apply = self.scheduler.kind != PassKind::Items;
                assert!(!has_gate || (is_apply && *has_red_baseline), "edits land unchecked");
            } else {
                assert_eq!(items, checked, "they did not pass together");
            }
        }
        assert!(self.step.replace(step).is_none(), "two steps at once");
    }

    /// A summary of more than two items takes two rounds.
    fn plan_round(&mut self) {
        let Ledger { summary, pass, .. } = &self.ledger;
        let counts = self.ledger.summary_counts();
        let round = |instruction, count| {
            let parts = vec![PartInput { indexes: 0..0, bytes: None }; count];
            Some(JournalEvent::RoundPlanned(Round { instruction, parts }))
        };
        let planned = match summary.next_step(pass, counts) {
            SummaryStep::FirstRound => {
                round(pass.spec.combine.clone(), counts.completed.div_ceil(2))
            }
            SummaryStep::NextRound => round(None, 1),
            SummaryStep::Parts(_) | SummaryStep::Nothing => None,
        };
        planned.into_iter().for_each(|record| self.record(record));
        let mut parts = Vec::new();
        if let SummaryStep::Parts(due) = self.ledger.summary.next_step(&self.ledger.pass, counts) {
            parts.extend(due.into_iter().map(|index| (index, self.launches(index))));
        }
        self.send(SchedulerEvent::Round(parts));
    }

    pub fn launches(&self, index: usize) -> u32 {
        self.truth.launches.get(&index).copied().unwrap_or(0)
    }

    pub fn launch(&mut self, position: usize) -> AttemptId {
        let job = self.assigned.remove(position);
        let id = job.id;
        for AttemptId { index, .. } in members(&job) {
            *self.truth.launches.entry(index).or_default() += 1;
            self.truth.passed.remove(&index);
            self.truth.followed_up.remove(&index);
        }
        self.running.push(job);
        self.send(SchedulerEvent::Launched { id, process: Process::default() });
        id
    }

    /// Ends the job, whether or not it was launched.
    pub fn finish(&mut self, id: AttemptId, outcome: Outcome) {
        let is_it = |job: &mut Start| job.id == id;
        let job =
            self.running.extract_if(.., is_it).chain(self.assigned.extract_if(.., is_it)).next();
        let job = job.unwrap();
        let mut each = Vec::new();
        if outcome.verdict == Verdict::Completed && !job.with.is_empty() {
            each.extend(members(&job).map(|id| match (id.index + id.number as usize) % 4 {
                0 => Outcome::failed(Failure::new(Reason::NoAnswer, "it was skipped")),
                _ => passed(),
            }));
        }
        for (at, AttemptId { index, .. }) in members(&job).enumerate() {
            let own = each.get(at).unwrap_or(&outcome);
            if own.verdict == Verdict::Completed {
                self.truth.passed.insert(index);
                self.truth.unlanded.extend(own.has_edits().then_some(index));
            }
        }
        self.send(SchedulerEvent::Finished { id, outcome: Box::new(outcome), each });
    }

    /// Ends the merge queue's step, with `checked` if it is a check, and else as `merge` says for each item.
    pub fn end_step(&mut self, checked: CheckResult, mut merge: impl FnMut(usize) -> MergeOutcome) {
        let items = match self.step.take().unwrap() {
            Step::Merge { items, .. } => items,
            Step::Check(check) => {
                match (check, &checked) {
                    (Check::Edits(items), CheckResult::Passed) => self.truth.checked = items,
                    (Check::Baseline, CheckResult::Failed(_)) => self.truth.has_red_baseline = true,
                    _ => {}
                }
                return self.send(SchedulerEvent::Checked(checked));
            }
        };
        let results: Vec<_> = items.into_iter().map(|index| (index, merge(index))).collect();
        let landed: Vec<_> =
            results.iter().filter(|(_, merged)| *merged == MergeOutcome::Landed).collect();
        for (at, &&(index, _)) in landed.iter().enumerate() {
            assert!(self.truth.unlanded.remove(&index), "edits land twice");
            *self.truth.merges.entry(index).or_default() += 1;
            let has_more = at + 1 < landed.len();
            let merge = String::new();
            self.record(JournalEvent::EditsApplied {
                merge,
                index,
                file_ops: Vec::new(),
                has_more,
                is_forced: false,
                commit: None,
            });
        }
        self.send(SchedulerEvent::Merged(results));
    }

    /// Ends the pass if the scheduler is done, and says whether the run has ended.
    pub fn has_ended(&mut self) -> bool {
        if self.ledger.is_running() && self.scheduler.next_action(self.now) == Next::Done {
            let is_idle =
                self.assigned.is_empty() && self.running.is_empty() && self.step.is_none();
            assert!(is_idle, "the pass ends with work under way");
            let stop_reason = self.scheduler.stop_reason(&self.ledger);
            self.record(JournalEvent::PassEnded { stop_reason });
            let counts = self.ledger.counts();
            assert_eq!(counts.running, 0, "an item outlives its pass");
            assert!(
                stop_reason.is_some() || counts.pending == 0,
                "a finished run has pending items"
            );
        }
        self.check();
        !self.ledger.is_running()
    }

    fn check(&self) {
        let Self { ledger, truth, .. } = self;
        let counts = ledger.counts();
        let total = ledger.header.total;
        assert_eq!(
            counts.settled() + counts.running + counts.pending,
            total,
            "an item is not counted"
        );
        let launched = truth.launches.keys().filter(|index| **index < total).count();
        assert_eq!(counts.launched, launched, "`launched` is wrong");
        let jobs = self.assigned.len() + self.running.len();
        assert_eq!(self.scheduler.jobs.len(), jobs, "the scheduler has lost count of its jobs");
        if ledger.summary.is_current(&ledger.pass) && !ledger.is_running() {
            let now = ledger.summary_counts().completed;
            assert_eq!(ledger.summary.counts.completed, now, "an old summary is not stale");
        }
        for (index, item) in ledger.items.iter().enumerate() {
            let phase = item.turn.phase;
            assert_eq!(item.attempts, self.launches(index), "`attempts` is wrong");
            let merges = truth.merges.get(&index).copied().unwrap_or(0);
            assert_eq!(item.applied_edits().count(), merges, "the applied edits are wrong");
            if !truth.followed_up.contains(&index) {
                assert_eq!(
                    phase.has_passed(),
                    truth.passed.contains(&index),
                    "`completed` is wrong"
                );
            }
            let agrees = match self.scheduler.items[index].state {
                _ if !ledger.is_running() => true,
                State::Running => phase == Phase::Running,
                State::Merging => phase == Phase::Merging,
                State::Queued(_) | State::Assigned => {
                    !phase.has_passed() || self.scheduler.items[index].next_job == JobType::Recheck
                }
                State::Settled => !matches!(phase, Phase::Running | Phase::Retrying(_)),
            };
            assert!(agrees, "the scheduler and the ledger disagree");
        }
    }
}
