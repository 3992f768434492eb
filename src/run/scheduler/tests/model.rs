//! Every action, on live runs and on ended ones, in random orders of events.

use fastrand::Rng;

use super::super::*;
use super::world::{POLICY, World, edited, passed};
use crate::domain::outcome::{Cause, Failure, Outcome, Reason, Verdict};
use crate::domain::request::{Action, Command, TaskSpec};
use crate::run::gate::Gate;

const MAX_STEPS: usize = 20_000;

fn for_seeds(count: u64, test: fn(&mut Rng)) {
    for seed in 0..count {
        assert!(
            std::panic::catch_unwind(|| test(&mut Rng::with_seed(seed))).is_ok(),
            "seed {seed}"
        );
    }
}

fn random_policy(dice: &mut Rng) -> Policy {
    Policy {
        max_parallel: dice.usize(1..5),
        attempts: dice.u32(1..4),
        gate: dice.choice([Gate::None, Gate::Verify, Gate::VerifyAll]).unwrap(),
        holds_edits: dice.u8(..4) == 0,
        ..POLICY
    }
}

fn random_command(dice: &mut Rng, total: usize) -> Command {
    use Action::*;
    let actions =
        [Retry, Retry, Continue, Continue, Apply, Undo, Discard, Cancel, Detach, Refresh, Wait];
    let action = dice.choice(actions).unwrap();
    let mut overrides = TaskSpec::default();
    match action {
        Continue => overrides.task = Some("more".into()),
        Wait => overrides.combine = Some("sum up".into()),
        Retry if dice.u8(..8) == 0 => overrides.task = Some("again".into()),
        Retry if dice.u8(..4) == 0 => overrides.verify = Some("check".into()),
        _ => {}
    }
    let only = (0..total).filter(|_| dice.u8(..3) == 0).collect();
    Command { action, overrides, only, force: false }
}

fn failure(reason: Reason) -> Failure {
    Failure::new(reason, "it failed")
}

fn rejected() -> Outcome {
    Outcome { verdict: Verdict::Failed(failure(Reason::VerifyFailed)), ..edited() }
}

/// Does one thing that could happen now. A calm world only lets things end.
fn step_at_random(world: &mut World, dice: &mut Rng, is_calm: bool) {
    match dice.u8(..if is_calm { 85 } else { 105 }) {
        0..20 => world.send(SchedulerEvent::CapacityGranted),
        20..40 if !world.assigned.is_empty() => {
            let position = dice.usize(..world.assigned.len());
            let Start { id, job, .. } = world.assigned[position];
            match dice.u8(..12) {
                0 => {
                    world.assigned.remove(position);
                    world.send(SchedulerEvent::Withdrawn(id));
                }
                1 | 2 => world.finish(id, Outcome::failed(failure(Reason::WorkerLost))),
                3 => world.finish(id, Outcome::failed(failure(Reason::SpawnError))),
                _ if job == JobType::Recheck => {
                    world.finish(id, if dice.bool() { edited() } else { rejected() })
                }
                _ => _ = world.launch(position),
            }
        }
        40..60 if !world.running.is_empty() => {
            use Reason::*;
            let id = world.running[dice.usize(..world.running.len())].id;
            let reasons = [ExitCode, VerifyFailed, RateLimited, WorkerLost, Timeout, Quota];
            let outcome = match dice.usize(..19) {
                at @ 0..6 => Outcome::failed(Failure {
                    halts_run: dice.u8(..10) == 0,
                    ..failure(reasons[at])
                }),
                6 => Outcome::default(),
                at @ 17.. => {
                    let cause = if at == 17 { Cause::Unavailable } else { Cause::TooLarge };
                    Outcome::failed(Failure { cause: Some(cause), ..failure(AgentError) })
                }
                _ if id.index >= world.ledger.items.len() => passed(),
                7 => rejected(),
                8..11 => passed(),
                _ => edited(),
            };
            let usage = Usage { input_tokens: Some(10), ..Usage::default() };
            world.finish(id, Outcome { usage, ..outcome });
        }
        60..75 if world.step.is_some() => {
            let mut merges = dice.fork();
            let mut merge = |odds| match merges.u8(..odds) {
                0 | 1 => MergeOutcome::Refused(failure(Reason::Conflict)),
                2 => MergeOutcome::HeldUntilApply("it moved".into()),
                3 => MergeOutcome::StaysQueued,
                _ => MergeOutcome::Landed,
            };
            let checked = match (dice.u8(..10), &world.step) {
                (0..4, _) => CheckResult::Failed(failure(Reason::VerifyFailed)),
                (4, _) => CheckResult::Broken(failure(Reason::WorkerLost)),
                (5, Some(Step::Check(Check::Edits(items)))) => {
                    CheckResult::LeftOut(vec![(items[items.len() - 1], merge(4))])
                }
                _ => CheckResult::Passed,
            };
            world.end_step(checked, |_| merge(9));
        }
        75..85 => {
            world.now += Duration::from_millis(dice.u64(..4000));
            world.send(SchedulerEvent::TimePassed);
        }
        85..88 => world.send(SchedulerEvent::Abandoned),
        88..96 => world.send(SchedulerEvent::Rejoined),
        96 => world.crash_and_resume(),
        97.. => _ = world.command(&random_command(dice, world.ledger.items.len())),
        _ => {}
    }
}

#[test]
fn counts_add_up_and_no_completed_item_runs_twice_in_ten_thousand_orders() {
    for_seeds(10_000, |dice| {
        let mut policy = random_policy(dice);
        policy.budget.tokens = (dice.u8(..6) == 0).then(|| dice.u64(..150));
        let batch_size = if dice.u8(..4) == 0 { dice.usize(2..6) } else { 1 };
        let profile =
            Profile { batch_size, max_escalation_level: dice.usize(..2), ..Profile::default() };
        let total = dice.usize(1..8);
        let mut world = World::new(policy, profile, total);
        for _ in 0..4 {
            let mut steps = 0;
            while !world.has_ended() {
                steps += 1;
                assert!(steps < MAX_STEPS, "the pass never ends");
                step_at_random(&mut world, dice, steps > 300);
            }
            world.command(&random_command(dice, total));
        }
    });
}

/// Runs until nothing is left, or only the `sentinel` item is. How an attempt fares depends on its
/// item and its number alone, so the order of events cannot change it.
fn settle(world: &mut World, seed: u64, sentinel: Option<usize>) {
    let last_item = world.ledger.items.len() - 1;
    let luck = |world: &World, index: usize| {
        let mut dice =
            Rng::with_seed(seed ^ ((index as u64) << 32) ^ u64::from(world.launches(index)));
        if index >= last_item { 9 } else { dice.u8(..9) }
    };
    for _ in 0..MAX_STEPS {
        let ending = world.running.iter().map(|job| job.id).find(|id| Some(id.index) != sentinel);
        if world.has_ended() {
            return;
        } else if let Some(&Start { id, job, .. }) = world.assigned.first() {
            if job == JobType::Recheck { world.finish(id, edited()) } else { _ = world.launch(0) }
        } else if let Some(id) = ending {
            // Each item fails in other words, so that the circuit breaker stays out of it.
            let own = |reason| Failure::new(reason, format!("item {}", id.index));
            let outcome = match luck(world, id.index) {
                0 => Outcome::failed(own(Reason::AgentError)),
                1 | 2 => {
                    Outcome { verdict: Verdict::Failed(own(Reason::VerifyFailed)), ..edited() }
                }
                3 | 9 => passed(),
                _ => edited(),
            };
            world.finish(id, outcome);
        } else if let Some(step) = &world.step {
            let is_bad = matches!(step, Step::Check(Check::Edits(items)) if items.iter().any(|at| luck(world, *at) == 4));
            let checked = if is_bad {
                CheckResult::Failed(failure(Reason::VerifyFailed))
            } else {
                CheckResult::Passed
            };
            let clashing: Vec<_> =
                (0..last_item).filter(|index| luck(world, *index) == 5).collect();
            let conflict = MergeOutcome::Refused(failure(Reason::Conflict));
            world.end_step(checked, |at| {
                if clashing.contains(&at) { conflict.clone() } else { MergeOutcome::Landed }
            });
        } else {
            match world.scheduler.next_action(world.now) {
                Next::WaitUntil(due) => world.now = due,
                Next::Wait => return,
                Next::Launch | Next::Done => {}
            }
            world.send(SchedulerEvent::CapacityGranted);
        }
    }
}

#[test]
fn a_command_has_the_same_result_on_a_live_run_as_on_an_ended_one() {
    for_seeds(2000, |dice| {
        let policy = random_policy(dice);
        let policy = Policy { max_parallel: policy.max_parallel + 1, ..policy };
        let seed = dice.u64(..);
        // The last item is there to keep one of the two runs live.
        let sentinel = dice.usize(1..6);
        let [mut live, mut ended] =
            [(); 2].map(|()| World::new(policy, Profile::default(), sentinel + 1));
        let overrides = TaskSpec { task: Some("wait".into()), ..TaskSpec::default() };
        let keep_live =
            Command { action: Action::Continue, overrides, only: vec![sentinel], force: false };
        for _ in 0..6 {
            let mut command = random_command(dice, sentinel);
            // Without `only`, these would reach the sentinel.
            if matches!(command.action, Action::Cancel | Action::Continue)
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
            } else if dice.bool() {
                live.command(&Command { action: Action::Detach, ..Command::default() });
            }

            let is_taken = ended.command(&command);
            let is_taken_live = live.command(&command) || {
                settle(&mut live, seed, None);
                live.command(&command)
            };

            settle(&mut ended, seed, None);
            settle(&mut live, seed, None);
            assert_eq!((is_taken_live, results(&live)), (is_taken, results(&ended)), "{command:?}");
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
