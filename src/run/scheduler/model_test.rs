//! The scheduler and the ledger, driven together through random orders of events.

use std::collections::HashSet;

use super::tests::POLICY;
use super::*;
use crate::domain::changes::{Changes, Edits};
use crate::domain::counts::Status;
use crate::domain::item::Item;
use crate::domain::outcome::{Failure, Outcome, Reason, Verdict};
use crate::domain::request::TaskSpec;
use crate::store::event::{self, AttemptEnd, Header, Pass};
use crate::store::ledger::Phase;

/// Stands in for the dispatcher, its workers and the journal.
pub struct World {
    pub scheduler: Scheduler,
    pub ledger: Ledger,
    pub now: Duration,
    policy: Policy,
    assigned: Vec<AttemptId>,
    running: Vec<AttemptId>,
    /// By the first item of a job, the others.
    batches: HashMap<usize, Vec<AttemptId>>,
    /// For every item.
    profile: Profile,
    holds_edits: bool,
    merging: Option<Step>,
    /// The batch that the latest check passed.
    vouched_for: Vec<usize>,
    /// Jobs that check a stored result.
    rechecks: HashSet<usize>,
    /// Items whose result stands: they passed, and no merge has been refused since.
    passed: HashSet<usize>,
    landed: HashSet<usize>,
    launches: Vec<u32>,
}

pub fn edited() -> Outcome {
    let changes = Some(Changes { paths: vec!["file".into()], ..Changes::default() });
    Outcome { verdict: Verdict::Completed, changes, ..Outcome::default() }
}

impl World {
    pub fn new(policy: Policy, holds_edits: bool, total: usize, seed: u64) -> Self {
        Self::with(Profile::default(), policy, holds_edits, total, seed)
    }

    fn with(profile: Profile, policy: Policy, holds_edits: bool, total: usize, seed: u64) -> Self {
        let ledger = Ledger::default();
        let mut world = Self {
            scheduler: Scheduler::new(policy, &ledger, Agenda::default(), seed),
            ledger,
            now: Duration::ZERO,
            policy,
            assigned: Vec::new(),
            running: Vec::new(),
            batches: HashMap::new(),
            profile,
            holds_edits,
            merging: None,
            vouched_for: Vec::new(),
            rechecks: HashSet::new(),
            passed: HashSet::new(),
            landed: HashSet::new(),
            launches: vec![0; total],
        };
        world.record(Record::RunCreated(Header { total, ..Header::default() }));
        (0..total).for_each(|index| world.record(Record::Item { index, item: Item::default() }));
        world.start_pass(Agenda { launch: (0..total).collect(), ..Agenda::default() }, seed);
        world
    }

    fn start_pass(&mut self, mut agenda: Agenda, seed: u64) {
        let fresh = agenda.launch.iter().filter(|index| !agenda.recheck.contains(index));
        agenda.profiles = fresh.map(|index| (*index, self.profile)).collect();
        let work = TaskSpec { edit: true, hold: self.holds_edits, ..TaskSpec::default() };
        let pass = Pass { work, merging: agenda.merge.clone(), ..Pass::default() };
        self.record(Record::PassStarted(Box::new(pass)));
        self.scheduler = Scheduler::new(self.policy, &self.ledger, agenda, seed);
        (self.now, self.assigned, self.running, self.merging) = Default::default();
        self.send(Event::TimePassed);
    }

    fn record(&mut self, event: Record) {
        self.ledger.apply(0, event::Record { v: 1, ts: jiff::Timestamp::UNIX_EPOCH, event });
    }

    pub fn send(&mut self, event: Event) {
        for decision in self.scheduler.handle(self.now, event) {
            match decision {
                Decision::Start(Start { id, with, runs_alone, is_recheck, .. }) => {
                    let others: Vec<_> = self.assigned.iter().chain(&self.running).collect();
                    let busy: Vec<_> = others.iter().flat_map(|job| self.members(**job)).collect();
                    for id in with.iter().chain([&id]) {
                        assert!(!self.passed.contains(&id.index), "{id} runs after it completed");
                        assert!(
                            busy.iter().all(|other| other.index != id.index),
                            "{id} runs twice"
                        );
                    }
                    assert!(with.len() < self.profile.batch_size.max(1));
                    assert!(others.len() < self.policy.max_parallel);
                    assert!(!runs_alone || (others.is_empty() && self.merging.is_none()));
                    assert_eq!(id.number, self.launches[id.index] + u32::from(!is_recheck));
                    self.rechecks.remove(&id.index);
                    self.rechecks.extend(is_recheck.then_some(id.index));
                    self.assigned.push(id);
                    self.batches.insert(id.index, with);
                }
                Decision::Record(record) => self.record(record),
                Decision::Land(step) => {
                    if let Step::Merge { items, vetting } = &step {
                        assert!(items.iter().all(|index| self.passed.contains(index)));
                        let is_red = self
                            .ledger
                            .warnings
                            .iter()
                            .any(|text| text.contains("before any edit"));
                        match vetting {
                            Vetting::Unchecked => assert!(self.policy.gate == Gate::None || is_red),
                            _ => assert_eq!(*items, self.vouched_for, "they did not pass together"),
                        }
                    }
                    assert!(self.merging.replace(step).is_none(), "two steps at once");
                }
                Decision::FailMerge { index, failure, tried_again } => {
                    self.passed.remove(&index);
                    let outcome = Outcome { verdict: Verdict::Failed(failure), ..edited() };
                    let end = AttemptEnd {
                        index,
                        attempt: self.launches[index],
                        tried_again,
                        amends: true,
                        outcome,
                        ..AttemptEnd::default()
                    };
                    self.record(Record::AttemptEnded(Box::new(end)));
                }
                Decision::PlanRound => panic!("no summary was asked for"),
                Decision::StopSpending | Decision::Kill(_) | Decision::KillAll => {}
            }
        }
    }

    fn members(&self, first: AttemptId) -> Vec<AttemptId> {
        [&[first], &self.batches[&first.index][..]].concat()
    }

    pub fn launch(&mut self, position: usize) -> AttemptId {
        let id = self.assigned.swap_remove(position);
        self.members(id).iter().for_each(|id| self.launches[id.index] += 1);
        self.running.push(id);
        self.send(Event::Launched { id, process: Process::default() });
        id
    }

    pub fn finish(&mut self, id: AttemptId, outcome: Outcome) {
        self.running.retain(|other| *other != id);
        let (members, mut each) = (self.members(id), Vec::new());
        if outcome.verdict == Verdict::Completed && members.len() > 1 {
            let own = |id: &AttemptId| match (id.index + id.number as usize) % 4 {
                0 => Outcome::failed(Failure::new(Reason::NoAnswer, "it was skipped")),
                _ => Outcome { verdict: Verdict::Completed, ..Outcome::default() },
            };
            each = members.iter().map(own).collect();
        }
        for (at, id) in members.iter().enumerate() {
            let verdict = &each.get(at).unwrap_or(&outcome).verdict;
            self.passed.extend((*verdict == Verdict::Completed).then_some(id.index));
        }
        self.send(Event::Finished { id, outcome: Box::new(outcome), each });
    }

    pub fn end_step(&mut self, check: impl FnOnce() -> Checked, mut merge: impl FnMut() -> Merged) {
        let items = match self.merging.take().unwrap() {
            Step::Merge { items, .. } => items,
            Step::Check(subject) => {
                let checked = match (subject, check()) {
                    (Check::Batch(items), Checked::Passed) => {
                        self.vouched_for = items;
                        Checked::Passed
                    }
                    (Check::Batch(items), Checked::Unfit(_)) => {
                        Checked::Unfit(vec![(items[items.len() - 1], merge())])
                    }
                    (Check::Control, Checked::Unfit(_)) => Checked::Passed,
                    (_, checked) => checked,
                };
                return self.send(Event::Checked(checked));
            }
        };
        let results: Vec<_> = items.into_iter().map(|index| (index, merge())).collect();
        let landed: Vec<_> =
            results.iter().filter(|(_, merged)| *merged == Merged::Landed).collect();
        for (at, &&(index, _)) in landed.iter().enumerate() {
            assert!(self.landed.insert(index), "{index} lands twice");
            let (merge, steps, has_more) = (String::new(), Vec::new(), at + 1 < landed.len());
            self.record(Record::EditsApplied { merge, index, steps, has_more, is_forced: false });
        }
        self.send(Event::Merged(results));
    }

    /// One thing that could happen now. A calm world only lets things end.
    fn step(&mut self, dice: &mut fastrand::Rng, is_calm: bool) {
        let failure = |reason| Failure::new(reason, "it failed");
        match dice.u8(..if is_calm { 85 } else { 100 }) {
            0..20 => self.send(Event::Turn),
            20..40 if !self.assigned.is_empty() => {
                let position = dice.usize(..self.assigned.len());
                let early_end = match dice.u8(..12) {
                    0 => None,
                    1 | 2 => Some(Outcome::failed(failure(Reason::WorkerLost))),
                    3 => Some(Outcome::failed(failure(Reason::SpawnError))),
                    _ if self.rechecks.contains(&self.assigned[position].index) => {
                        Some(match dice.bool() {
                            true => edited(),
                            false => Outcome::failed(failure(Reason::VerifyFailed)),
                        })
                    }
                    _ => {
                        self.launch(position);
                        return;
                    }
                };
                let id = self.assigned.swap_remove(position);
                match early_end {
                    Some(outcome) => self.finish(id, outcome),
                    None => self.send(Event::Withdrawn(id)),
                }
            }
            40..60 if !self.running.is_empty() => {
                use Reason::*;
                let reasons = [ExitCode, VerifyFailed, RateLimited, WorkerLost, Timeout, Quota];
                let outcome = match dice.usize(..16) {
                    at @ 0..6 => Outcome::failed(Failure {
                        halts_run: dice.u8(..10) == 0,
                        ..failure(reasons[at])
                    }),
                    6 => Outcome::default(),
                    7..10 => Outcome { verdict: Verdict::Completed, ..Outcome::default() },
                    _ => edited(),
                };
                let usage = Usage { input_tokens: Some(10), ..Usage::default() };
                let id = self.running[dice.usize(..self.running.len())];
                self.finish(id, Outcome { usage, ..outcome });
            }
            60..75 if self.merging.is_some() => {
                let checked = match dice.u8(..10) {
                    0..4 => Checked::Failed(failure(Reason::VerifyFailed)),
                    4 => Checked::Broken(failure(Reason::WorkerLost)),
                    5 => Checked::Unfit(Vec::new()),
                    _ => Checked::Passed,
                };
                let may_land = !matches!(checked, Checked::Unfit(_));
                self.end_step(
                    || checked,
                    || match dice.u8(..if may_land { 9 } else { 4 }) {
                        0 | 1 => Merged::Refused(failure(Reason::Conflict)),
                        2 => Merged::Held("it moved".into()),
                        3 => Merged::Deferred,
                        _ => Merged::Landed,
                    },
                )
            }
            75..85 => {
                self.now += Duration::from_millis(dice.u64(..4000));
                self.send(Event::TimePassed);
            }
            85..88 => self.send(Event::Abandoned),
            88..96 => self.send(Event::Rejoined),
            96 => self.send(Event::Stop(StopReason::Cancelled)),
            97 => {
                // The owner is killed. All that the next one has is the journal.
                self.record(Record::PassEnded { stop_reason: Some(StopReason::Interrupted) });
                self.start_pass(Agenda::resume(&self.ledger, &[]), dice.u64(..));
            }
            98 => self.send(Event::Cancel(vec![dice.usize(..self.launches.len())])),
            _ => {}
        }
    }

    fn check(&self) {
        let counts = self.ledger.counts();
        assert_eq!(counts.total, counts.settled() + counts.running + counts.pending);
        assert_eq!(counts.launched, self.launches.iter().filter(|count| **count > 0).count());
        assert_eq!(self.scheduler.jobs.len(), self.assigned.len() + self.running.len());
        for (index, entry) in self.ledger.entries.iter().enumerate() {
            assert_eq!(entry.attempts, self.launches[index]);
            assert_eq!(entry.edits() == Some(Edits::Applied), self.landed.contains(&index));
            let has_passed = matches!(entry.phase, Phase::Completed | Phase::Merging);
            assert_eq!(has_passed, self.passed.contains(&index));
            match self.scheduler.items[index].state {
                State::Running => assert_eq!(entry.phase, Phase::Running),
                State::Merging => assert_eq!(entry.phase, Phase::Merging),
                State::Queued(_) | State::Assigned => assert!(!has_passed),
                State::Settled => {
                    assert!(!matches!(entry.phase, Phase::Running | Phase::Waiting(_)))
                }
            }
        }
    }

    fn run_pass(&mut self, dice: &mut fastrand::Rng) {
        for steps in 0.. {
            self.check();
            if self.scheduler.next(self.now) == Next::Done {
                break;
            }
            assert!(steps < 20_000, "the pass never ends");
            self.step(dice, steps > 300);
        }
        assert!(self.assigned.is_empty() && self.running.is_empty() && self.merging.is_none());
        let stop_reason = self.scheduler.stop_reason(&self.ledger);
        self.record(Record::PassEnded { stop_reason });
        let counts = self.ledger.counts();
        assert_eq!((counts.running, counts.completed), (0, self.passed.len()));
        let is_pending = |entry: &crate::store::ledger::Entry| entry.status() == Status::Pending;
        assert!(stop_reason.is_some() || !self.ledger.entries.iter().any(is_pending));
    }
}

#[test]
fn counts_add_up_and_no_completed_item_runs_twice_in_ten_thousand_orders() {
    for seed in 0..10_000 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let policy = Policy {
            max_parallel: dice.usize(1..5),
            attempts: dice.u32(1..4),
            gate: dice.choice([Gate::None, Gate::Verify, Gate::VerifyAll]).unwrap(),
            budget: Budget { tokens: (dice.u8(..6) == 0).then(|| dice.u64(..150)), cost_usd: None },
            ..POLICY
        };
        let run = move || {
            let batch_size = if dice.u8(..4) == 0 { dice.usize(2..6) } else { 1 };
            let profile = Profile { batch_size, top_rung: dice.usize(..2), ..Profile::default() };
            let mut world = World::with(profile, policy, dice.u8(..6) == 0, dice.usize(1..8), seed);
            world.run_pass(&mut dice);
            let mut agenda = Agenda::retry(&world.ledger, &[], false);
            let has_result = |index: &usize| world.launches[*index] > 0 && dice.bool();
            agenda.recheck = agenda.launch.iter().copied().filter(has_result).collect();
            world.start_pass(agenda, seed);
            world.run_pass(&mut dice);
        };
        assert!(std::panic::catch_unwind(run).is_ok(), "seed {seed}");
    }
}
