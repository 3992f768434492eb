//! Every action, on live runs and on ended ones, in random orders of events.
//!
//! `scripts/planted-bugs` shows that each assertion here and in `world.rs` can fail.

use fastrand::Rng;

use super::super::*;
use super::world::{POLICY, World, edited, passed};
use crate::domain::outcome::{Cause, Failure, Outcome, Reason, Verdict};
use crate::domain::request::{Action, Command, TaskSpec};
use crate::run::gate::Gate;

const MAX_STEPS: usize = 20_000;
/// After this many steps of a pass, no more commands or crashes come, so that it has to end.
const DISTURBED_STEPS: usize = 300;
/// One bug may break several assertions, so a test goes on after its first failing seed.
const REPORTED_SEEDS: usize = 30;

fn for_seeds(count: u64, test: fn(&mut Rng)) {
    let fails = |seed: &u64| std::panic::catch_unwind(|| test(&mut Rng::with_seed(*seed))).is_err();
    let failed: Vec<_> = (0..count).filter(fails).take(REPORTED_SEEDS).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

fn one_in(rng: &mut Rng, count: u8) -> bool {
    rng.u8(..count) == 0
}

fn random_policy(rng: &mut Rng) -> Policy {
    Policy {
        max_parallel: rng.usize(1..5),
        attempts: rng.u32(1..4),
        gate: rng.choice([Gate::None, Gate::Verify, Gate::VerifyAll]).unwrap(),
        holds_edits: one_in(rng, 4),
        ..POLICY
    }
}

fn random_command(rng: &mut Rng, total: usize) -> Command {
    use Action::*;
    let actions =
        [Retry, Retry, Continue, Continue, Apply, Undo, Discard, Cancel, Detach, Refresh, Wait];
    let action = rng.choice(actions).unwrap();
    let mut overrides = TaskSpec::default();
    match action {
        Continue => overrides.task = Some("more".into()),
        Wait => overrides.combine = Some("sum up".into()),
        Retry if one_in(rng, 8) => overrides.task = Some("again".into()),
        Retry if one_in(rng, 4) => overrides.verify = Some("check".into()),
        _ => {}
    }
    Command { action, overrides, only: some_of(rng, total), force: false }
}

fn some_of(rng: &mut Rng, total: usize) -> Vec<usize> {
    let mut indexes = Vec::from_iter(0..total);
    indexes.retain(|_| one_in(rng, 3));
    indexes
}

fn failure(reason: Reason) -> Failure {
    Failure::new(reason, "it failed")
}

fn failed_verify(failure: Failure) -> Outcome {
    Outcome { verdict: Verdict::Failed(failure), ..edited() }
}

/// Does one thing that could happen now. Unless it `is_disturbed`, the world only lets things end.
fn step_at_random(world: &mut World, rng: &mut Rng, is_disturbed: bool) {
    match rng.u8(..if is_disturbed { 105 } else { 85 }) {
        0..20 => world.send(SchedulerEvent::CapacityGranted),
        20..40 if !world.assigned.is_empty() => launch_or_lose_a_job(world, rng),
        40..60 if !world.running.is_empty() => finish_a_job(world, rng),
        60..75 if world.step.is_some() => end_the_merge_step(world, rng),
        75..85 => {
            world.now += Duration::from_millis(rng.u64(..4000));
            world.send(SchedulerEvent::TimePassed);
        }
        85..88 => world.send(SchedulerEvent::Abandoned),
        88..96 => world.send(SchedulerEvent::Rejoined),
        96 => world.crash_and_resume(),
        97.. => _ = world.command(&random_command(rng, world.ledger.items.len())),
        _ => {}
    }
}

fn launch_or_lose_a_job(world: &mut World, rng: &mut Rng) {
    let position = rng.usize(..world.assigned.len());
    let Start { id, job, .. } = world.assigned[position];
    match rng.u8(..12) {
        0 => {
            world.assigned.remove(position);
            world.send(SchedulerEvent::Withdrawn(id));
        }
        1 | 2 => world.finish(id, Outcome::failed(failure(Reason::WorkerLost))),
        3 => world.finish(id, Outcome::failed(failure(Reason::SpawnError))),
        _ if job == JobType::Attempt => _ = world.launch(position),
        _ if rng.bool() => world.finish(id, edited()),
        _ => world.finish(id, failed_verify(failure(Reason::VerifyFailed))),
    }
}

fn finish_a_job(world: &mut World, rng: &mut Rng) {
    use Reason::*;
    let id = world.running[rng.usize(..world.running.len())].id;
    let is_summary_part = id.index >= world.ledger.items.len();
    let reasons = [ExitCode, VerifyFailed, RateLimited, WorkerLost, Timeout, Quota];
    let provider_error = |cause| Failure { cause: Some(cause), ..failure(AgentError) };
    let outcome = match rng.usize(..19) {
        at @ 0..6 => {
            Outcome::failed(Failure { halts_run: one_in(rng, 10), ..failure(reasons[at]) })
        }
        6 => Outcome::cancelled(),
        17 => Outcome::failed(provider_error(Cause::Unavailable)),
        18 => Outcome::failed(provider_error(Cause::TooLarge)),
        _ if is_summary_part => passed(),
        7 => failed_verify(failure(VerifyFailed)),
        8..11 => passed(),
        _ => edited(),
    };
    let usage = Usage { input_tokens: Some(10), ..Usage::default() };
    world.finish(id, Outcome { usage, ..outcome });
}

fn end_the_merge_step(world: &mut World, rng: &mut Rng) {
    let mut merges = rng.fork();
    let result = match (rng.u8(..10), &world.step) {
        (0..4, _) => CheckResult::Failed(failure(Reason::VerifyFailed)),
        (4, _) => CheckResult::Broken(failure(Reason::WorkerLost)),
        (5, Some(Step::Check(Check::Edits(items)))) => {
            CheckResult::LeftOut(vec![(items[items.len() - 1], merge_outcome(merges.u8(..4)))])
        }
        _ => CheckResult::Passed,
    };
    world.end_step(result, |_| merge_outcome(merges.u8(..9)));
}

/// The edits land only with a roll of 4 or more.
fn merge_outcome(roll: u8) -> MergeOutcome {
    match roll {
        0 | 1 => MergeOutcome::Refused(failure(Reason::Conflict)),
        2 => MergeOutcome::HeldUntilApply("it moved".into()),
        3 => MergeOutcome::StaysQueued,
        _ => MergeOutcome::Landed,
    }
}

#[test]
fn counts_add_up_and_no_completed_item_runs_twice_in_ten_thousand_orders() {
    for_seeds(10_000, |rng| {
        let mut policy = random_policy(rng);
        if one_in(rng, 6) {
            policy.budget.tokens = Some(rng.u64(..150));
        }
        let batch_size = if one_in(rng, 4) { rng.usize(2..6) } else { 1 };
        let profile =
            Profile { batch_size, max_escalation_level: rng.usize(..2), ..Profile::default() };
        let total = rng.usize(1..8);
        let pilot = if one_in(rng, 4) { some_of(rng, total) } else { Vec::new() };
        let mut world = World::with_pilot(policy, profile, total, &pilot);
        for _ in 0..4 {
            let mut steps = 0;
            while !world.has_ended() {
                steps += 1;
                assert!(steps < MAX_STEPS, "the pass never ends");
                step_at_random(&mut world, rng, steps <= DISTURBED_STEPS);
            }
            world.command(&random_command(rng, total));
        }
    });
}

/// How an attempt fares. It depends on the item and the attempt's number alone, so the order of
/// events cannot change it.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    AgentFails,
    FailsVerify,
    ChangesNothing,
    FailsGate,
    Conflicts,
    Lands,
}

fn fate_of(world: &World, seed: u64, index: usize) -> Fate {
    use Fate::*;
    // The last item and the parts of a summary always pass.
    if index + 1 >= world.ledger.items.len() {
        return ChangesNothing;
    }
    let mut rng = Rng::with_seed(seed ^ ((index as u64) << 32) ^ u64::from(world.launches(index)));
    let fates = [
        AgentFails,
        FailsVerify,
        FailsVerify,
        ChangesNothing,
        FailsGate,
        Conflicts,
        Lands,
        Lands,
        Lands,
    ];
    rng.choice(fates).unwrap()
}

fn finish_as_fated(world: &mut World, seed: u64, id: AttemptId) {
    // Each item fails in other words, so that the circuit breaker stays out of it.
    let own_failure = |reason| Failure::new(reason, format!("item {}", id.index));
    let outcome = match fate_of(world, seed, id.index) {
        Fate::AgentFails => Outcome::failed(own_failure(Reason::AgentError)),
        Fate::FailsVerify => failed_verify(own_failure(Reason::VerifyFailed)),
        Fate::ChangesNothing => passed(),
        Fate::FailsGate | Fate::Conflicts | Fate::Lands => edited(),
    };
    world.finish(id, outcome);
}

fn end_step_as_fated(world: &mut World, seed: u64) {
    let fates: Vec<_> = (0..world.ledger.items.len()).map(|at| fate_of(world, seed, at)).collect();
    let result = match &world.step {
        Some(Step::Check(Check::Edits(items)))
            if items.iter().any(|index| fates[*index] == Fate::FailsGate) =>
        {
            CheckResult::Failed(failure(Reason::VerifyFailed))
        }
        _ => CheckResult::Passed,
    };
    world.end_step(result, |index| match fates[index] {
        Fate::Conflicts => MergeOutcome::Refused(failure(Reason::Conflict)),
        _ => MergeOutcome::Landed,
    });
}

/// Does the next thing that is due, and leaves the `sentinel` item running. Returns false if
/// there was nothing to do.
fn step_as_fated(world: &mut World, seed: u64, sentinel: Option<usize>) -> bool {
    if world.has_ended() {
        return false;
    }
    let running = world.running.iter().map(|job| job.id).find(|id| Some(id.index) != sentinel);
    if let Some(&Start { id, job, .. }) = world.assigned.first() {
        match job {
            JobType::Recheck => world.finish(id, edited()),
            _ => _ = world.launch(0),
        }
    } else if let Some(id) = running {
        finish_as_fated(world, seed, id);
    } else if world.step.is_some() {
        end_step_as_fated(world, seed);
    } else {
        match world.scheduler.next_action(world.now) {
            Next::WaitUntil(due) => world.now = due,
            Next::Wait => return false,
            Next::Launch | Next::Done => {}
        }
        world.send(SchedulerEvent::CapacityGranted);
    }
    true
}

/// Runs until nothing is left, or only the `sentinel` item is.
fn settle(world: &mut World, seed: u64, sentinel: Option<usize>) {
    for _ in 0..MAX_STEPS {
        if !step_as_fated(world, seed, sentinel) {
            return;
        }
    }
}

/// Leaves the run with edits that passed, and whose merge was interrupted.
fn cancel_during_a_check(world: &mut World, seed: u64) {
    let last_item = world.ledger.items.len() - 1;
    while step_as_fated(world, seed, None) {
        if matches!(world.step, Some(Step::Check(Check::Edits(_)))) && world.launches(last_item) > 0
        {
            world.command(&Command { action: Action::Cancel, ..Command::default() });
            return;
        }
    }
}

#[test]
fn a_command_has_the_same_result_on_a_live_run_as_on_an_ended_one() {
    for_seeds(2000, |rng| {
        let mut policy = random_policy(rng);
        let seed = rng.u64(..);
        // The last item is there to keep one of the two runs live, in a slot of its own.
        let sentinel = rng.usize(1..6);
        policy.max_parallel += 1;
        let mut pilot = Vec::new();
        if one_in(rng, 3) {
            pilot = some_of(rng, sentinel);
            pilot.push(sentinel);
        }
        let is_cancelled = one_in(rng, 4);
        let [mut live, mut ended] = [(); 2].map(|()| {
            let mut world = World::with_pilot(policy, Profile::default(), sentinel + 1, &pilot);
            if is_cancelled {
                cancel_during_a_check(&mut world, seed);
            }
            world
        });
        let overrides = TaskSpec { task: Some("wait".into()), ..TaskSpec::default() };
        let keep_live =
            Command { action: Action::Continue, overrides, only: vec![sentinel], force: false };
        for _ in 0..6 {
            let mut command = random_command(rng, sentinel);
            // Without `only`, the first two would reach the sentinel, and `detach` is meant to
            // leave a live pass with the items that it has.
            if matches!(command.action, Action::Cancel | Action::Continue | Action::Detach)
                && command.only.is_empty()
            {
                command.only.push(0);
            }
            for world in [&mut live, &mut ended] {
                settle(world, seed, None);
                world.command(&keep_live);
            }
            settle(&mut ended, seed, None);
            settle(&mut live, seed, Some(sentinel));
            // Edits that wait for all other items to end would wait for the sentinel too.
            if (0..sentinel).any(|index| live.ledger.is_under_way(index)) {
                settle(&mut live, seed, None);
            } else if rng.bool() {
                live.command(&Command::detach());
            }

            let is_taken = ended.command(&command);
            let mut is_taken_live = live.command(&command);
            if !is_taken_live {
                // The caller is told to wait for the end, and then to send the command again.
                settle(&mut live, seed, None);
                is_taken_live = live.command(&command);
            }

            settle(&mut ended, seed, None);
            settle(&mut live, seed, None);
            assert_eq!(
                (is_taken_live, results(&live)),
                (is_taken, results(&ended)),
                "a live run and an ended one disagree on {command:?}"
            );
        }
    });
}

fn results(World { ledger, .. }: &World) -> String {
    let items = ledger.items.iter().map(|item| {
        let turns = (item.turn_count(), item.applied_edits().count());
        format!(
            "{:?} {:?} {} {turns:?}; ",
            item.status_and_edits(),
            item.failure_reason(),
            item.attempts
        )
    });
    let has_summary = ledger.summary.is_finished(&ledger.pass);
    format!("{}{:?}, summary: {has_summary}", items.collect::<String>(), ledger.state())
}
