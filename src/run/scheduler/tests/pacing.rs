//! How fast a run goes and when it stops, with agents that fail in set ways.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::super::*;
use super::world::{POLICY, World, edited};
use crate::domain::outcome::{Failure, Outcome, Reason, Verdict};

#[derive(Default)]
struct Simulated {
    /// Every verdict of each item, and whether it was to be tried again.
    verdicts: Vec<Vec<(Verdict, bool)>>,
    /// The item and how many ran at once, at each launch.
    launches: Vec<(usize, usize)>,
    stop_reason: Option<StopReason>,
}

impl Simulated {
    fn launched(&self) -> usize {
        self.verdicts.iter().filter(|verdicts| !verdicts.is_empty()).count()
    }

    fn completed(&self) -> usize {
        self.verdicts.iter().flatten().filter(|(verdict, _)| *verdict == Verdict::Completed).count()
    }
}

fn failed(reason: Reason) -> Verdict {
    Verdict::Failed(Failure::new(reason, "it failed"))
}

/// `agent` gets the item, its earlier attempts and how many accepted attempts are running.
fn simulate(
    policy: Policy,
    total: usize,
    seed: u64,
    mut agent: impl FnMut(usize, usize, usize) -> Verdict,
) -> Simulated {
    let mut world = World::new(policy, Profile::default(), total);
    world.scheduler.pace.jitter.seed(seed);
    let mut lengths = fastrand::Rng::with_seed(seed);
    let mut run = Simulated { verdicts: vec![Vec::new(); total], ..Simulated::default() };
    let mut running: Vec<(Duration, AttemptId, Verdict)> = Vec::new();
    loop {
        running.sort_by_key(|(end, ..)| std::cmp::Reverse(*end));
        match world.scheduler.next_action(world.now) {
            Next::Done => break,
            Next::Launch => {
                world.send(SchedulerEvent::CapacityGranted);
                let id = world.launch(0);
                let accepted =
                    running.iter().filter(|(.., verdict)| *verdict == Verdict::Completed).count();
                let verdict = agent(id.index, run.verdicts[id.index].len(), accepted);
                let longest = if verdict == failed(Reason::RateLimited) { 20 } else { 3000 };
                running.push((
                    world.now + Duration::from_millis(lengths.u64(1..longest)),
                    id,
                    verdict,
                ));
                run.launches.push((id.index, running.len()));
            }
            Next::WaitUntil(due) if running.last().is_none_or(|(end, ..)| due < *end) => {
                world.now = due
            }
            Next::WaitUntil(_) | Next::Wait => {
                let (end, id, verdict) = running.pop().unwrap();
                world.now = end;
                let usage = Usage { input_tokens: Some(10), ..Usage::default() };
                match &verdict {
                    Verdict::Failed(failure) if failure.reason == Reason::Conflict => {
                        world.finish(id, Outcome { usage, ..edited() });
                        world.end_step(CheckResult::Passed, |_| {
                            MergeOutcome::Refused(failure.clone())
                        });
                    }
                    _ => world.finish(
                        id,
                        Outcome { verdict: verdict.clone(), usage, ..Outcome::default() },
                    ),
                }
                let again = matches!(world.scheduler.items[id.index].state, State::Queued(_));
                run.verdicts[id.index].push((verdict, again));
            }
        }
    }
    assert!(running.is_empty());
    Simulated { stop_reason: world.scheduler.stop_reason(&world.ledger), ..run }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn counts_add_up_whatever_agents_do(seed: u64, total in 1..60usize, max_parallel in 1..10usize, attempts in 1..4u32, odds in 0..100u8) {
        use Reason::*;
        let mut rng = fastrand::Rng::with_seed(seed);
        let run = simulate(Policy { max_parallel, attempts, ..POLICY }, total, seed, |_, _, _| {
            if rng.u8(..100) >= odds { Verdict::Completed } else { failed(rng.choice([ExitCode, RateLimited, Timeout, Conflict, WorkerLost]).unwrap()) }
        });
        prop_assert!(run.launches.iter().all(|(_, at_once)| *at_once <= max_parallel));
        prop_assert_eq!(run.stop_reason.is_some(), run.launched() < total);
        for verdicts in &run.verdicts {
            let charged = verdicts.iter().filter(|(verdict, _)| ![failed(RateLimited), failed(Conflict)].contains(verdict));
            prop_assert!(charged.count() <= attempts as usize);
            // Only a failure that was marked for it is ever followed by another attempt.
            prop_assert!(verdicts.iter().rev().skip(1).all(|(verdict, again)| *again && *verdict != Verdict::Completed));
            prop_assert!(!verdicts.contains(&(failed(Timeout), true)));
        }
    }

    #[test]
    fn a_bad_key_launches_one_wave(seed: u64) {
        let run = simulate(POLICY, 200, seed, |_, _, _| failed(Reason::Auth));
        prop_assert_eq!((run.launched(), run.stop_reason), (4, Some(StopReason::Auth)));
    }

    #[test]
    fn a_wave_that_fails_alike_stops_the_run(seed: u64) {
        let run = simulate(POLICY, 200, seed, |_, _, _| failed(Reason::ExitCode));
        prop_assert!(run.launched() < 8);
        prop_assert_eq!(run.stop_reason, Some(StopReason::RepeatedFailure));
    }

    #[test]
    fn a_wave_that_passes_on_its_second_attempt_does_not(seed: u64) {
        let run = simulate(POLICY, 30, seed, |_, earlier, _| if earlier == 0 { failed(Reason::ExitCode) } else { Verdict::Completed });
        prop_assert_eq!((run.completed(), run.stop_reason), (30, None));
    }

    #[test]
    fn a_narrow_provider_completes_everything_with_no_attempt_used(seed: u64, allowed in 1..4usize) {
        let policy = Policy { max_parallel: 8, attempts: 1, ..POLICY };
        let run = simulate(policy, 40, seed, |_, _, accepted| if accepted < allowed { Verdict::Completed } else { failed(Reason::RateLimited) });
        prop_assert_eq!(run.completed(), 40);
        prop_assert!(run.launches.len() <= 65, "{} launches", run.launches.len());
    }

    #[test]
    fn concurrency_recovers_after_a_rate_limit(seed: u64) {
        let run = simulate(POLICY, 60, seed, |index, earlier, _| if index < 4 && earlier == 0 { failed(Reason::RateLimited) } else { Verdict::Completed });
        prop_assert!(run.launches[4..6].iter().all(|(_, at_once)| *at_once <= 2));
        prop_assert!(run.launches[40..].iter().any(|(_, at_once)| *at_once == 4));
    }

    #[test]
    fn endless_rate_limits_end(seed: u64) {
        let run = simulate(POLICY, 200, seed, |_, _, _| failed(Reason::RateLimited));
        prop_assert!(run.launches.len() <= 12);
        prop_assert_eq!(run.stop_reason, Some(StopReason::RepeatedFailure));
    }

    #[test]
    fn a_budget_stops_launches(seed: u64) {
        let run = simulate(Policy { budget: Budget { tokens: Some(100), cost_usd: None }, ..POLICY }, 200, seed, |_, _, _| Verdict::Completed);
        prop_assert_eq!((run.launched(), run.stop_reason), (10, Some(StopReason::Budget)));
    }

    #[test]
    fn conflicts_run_again_alone(seed: u64) {
        let run = simulate(POLICY, 8, seed, |_, earlier, _| if earlier == 0 { failed(Reason::Conflict) } else { Verdict::Completed });
        prop_assert_eq!(run.completed(), 8);
        prop_assert!(run.launches[8..].iter().all(|(_, at_once)| *at_once == 1));
    }
}
