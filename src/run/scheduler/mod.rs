//! What to launch next, and when to stop. Events in, decisions out: no clock, no I/O.

mod first_wave;
#[cfg(test)]
mod tests;
mod throttle;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use self::first_wave::FirstWave;
use self::throttle::Throttle;
use crate::domain::counts::StopReason;
use crate::domain::outcome::{Allowance, Failure, Reason, Usage, Verdict};

const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy)]
pub struct Policy {
    pub max_parallel: usize,
    pub attempts: u32,
    pub rate_limit_retries: u32,
    pub budget: Allowance,
}

/// Times count from the start of the pass.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Next {
    Launch,
    WaitUntil(Duration),
    WaitForRunning,
    Done,
}

/// An item that was launched and is not settled.
#[derive(Debug, Default)]
struct Tries {
    used: u32,
    rate_limits: u32,
    had_conflict: bool,
    /// The throttle's epoch at its last launch.
    epoch: u32,
    last_failure: Option<Failure>,
}

pub struct Scheduler {
    policy: Policy,
    fresh: VecDeque<usize>,
    /// Retries, by when each is due.
    delayed: BTreeSet<(Duration, usize)>,
    /// Items whose edits conflicted. Each runs with nothing beside it, so that it cannot again.
    alone: VecDeque<usize>,
    tries: HashMap<usize, Tries>,
    running: usize,
    throttle: Throttle,
    first_wave: FirstWave,
    spent: Usage,
    /// What running items are known to have spent so far.
    spending: HashMap<usize, Usage>,
    has_cancelled: bool,
    halt: Option<StopReason>,
    jitter: fastrand::Rng,
}

impl Scheduler {
    pub fn new(policy: Policy, queue: Vec<usize>, spent: Usage, seed: u64) -> Self {
        let mut scheduler = Self {
            policy,
            fresh: queue.into(),
            delayed: BTreeSet::new(),
            alone: VecDeque::new(),
            tries: HashMap::new(),
            running: 0,
            throttle: Throttle::new(policy.max_parallel),
            first_wave: FirstWave::new(policy.max_parallel),
            spent,
            spending: HashMap::new(),
            has_cancelled: false,
            halt: None,
            jitter: fastrand::Rng::with_seed(seed),
        };
        scheduler.check_budget();
        scheduler
    }

    pub fn next(&self, now: Duration) -> Next {
        let idle = if self.running == 0 { Next::Done } else { Next::WaitForRunning };
        if self.halt.is_some() || self.running >= self.throttle.limit() {
            return idle;
        }
        let due = if self.may_start_fresh() || self.may_start_alone() {
            Some(Duration::ZERO)
        } else {
            self.delayed.first().map(|(due, _)| *due)
        };
        match due.map(|due| due.max(self.throttle.paused_until())) {
            Some(due) if due <= now => Next::Launch,
            Some(due) => Next::WaitUntil(due),
            None => idle,
        }
    }

    fn may_start_fresh(&self) -> bool {
        !self.fresh.is_empty() && !self.first_wave.is_suspect()
    }

    fn may_start_alone(&self) -> bool {
        !self.alone.is_empty()
            && self.running == 0
            && self.fresh.is_empty()
            && self.delayed.is_empty()
    }

    /// The item to launch now, with its last failure.
    pub fn take(&mut self, now: Duration) -> Option<(usize, Option<Failure>)> {
        if self.next(now) != Next::Launch {
            return None;
        }
        let index = if self.delayed.first().is_some_and(|(due, _)| *due <= now) {
            self.delayed.pop_first()?.1
        } else if self.may_start_fresh() {
            self.fresh.pop_front()?
        } else {
            self.alone.pop_front()?
        };
        self.running += 1;
        let tries = self.tries.entry(index).or_default();
        tries.epoch = self.throttle.epoch();
        Some((index, tries.last_failure.clone()))
    }

    /// Undoes `take`, for an item that was not launched after all.
    pub fn give_back(&mut self, index: usize) {
        self.running -= 1;
        match self.tries.get(&index).filter(|tries| tries.last_failure.is_some()) {
            Some(tries) if tries.had_conflict => self.alone.push_front(index),
            Some(_) => drop(self.delayed.insert((Duration::ZERO, index))),
            None => {
                self.tries.remove(&index);
                self.fresh.push_front(index);
            }
        }
    }

    /// Says whether the item is to be tried again.
    pub fn finished(
        &mut self,
        now: Duration,
        index: usize,
        verdict: &Verdict,
        usage: Usage,
    ) -> bool {
        self.running -= 1;
        self.spending.remove(&index);
        self.spent.add(usage);
        let tries = self.tries.remove(&index).unwrap_or_default();
        match verdict {
            Verdict::Completed => {
                self.first_wave.clear();
                self.throttle.succeeded();
            }
            Verdict::Failed(failure) => self.failed(now, index, tries, failure),
            Verdict::Cancelled => self.has_cancelled = true,
        }
        self.check_budget();
        self.tries.contains_key(&index)
    }

    fn failed(&mut self, now: Duration, index: usize, mut tries: Tries, failure: &Failure) {
        match failure.reason {
            Reason::Auth => self.halt(StopReason::Auth),
            Reason::Quota => self.halt(StopReason::Quota),
            _ if failure.halts_run => self.halt(StopReason::RepeatedFailure),
            Reason::RateLimited => return self.rate_limited(now, index, tries, failure),
            // The item's own work passed.
            Reason::Conflict => self.first_wave.clear(),
            _ => self.first_wave.failed(index, failure),
        }
        // A first conflict is nobody's fault, so it is free unless retries are off.
        let is_conflict = failure.reason == Reason::Conflict;
        let is_free = is_conflict && !tries.had_conflict && self.policy.attempts > 1;
        tries.used += u32::from(!is_free);
        if !failure.reason.is_tried_again()
            || failure.halts_run
            || tries.used >= self.policy.attempts
        {
            return;
        }
        tries.had_conflict |= is_conflict;
        if tries.had_conflict {
            self.alone.push_back(index);
        } else {
            let due = now + self.backoff(tries.used);
            self.delayed.insert((due, index));
        }
        self.tries.insert(index, Tries { last_failure: Some(failure.clone()), ..tries });
    }

    fn rate_limited(&mut self, now: Duration, index: usize, mut tries: Tries, failure: &Failure) {
        // Launches from before the last slowdown say nothing about the new pace.
        if tries.epoch == self.throttle.epoch() {
            let asked = Duration::from_secs(failure.retry_after_seconds.unwrap_or(0))
                .min(5 * LONGEST_DELAY);
            let pause = self.backoff(self.throttle.pauses_in_a_row() + 1).max(asked);
            self.throttle.slow_down(self.running + 1, now + pause);
        }
        if self.throttle.pauses_in_a_row() > self.policy.rate_limit_retries {
            self.halt(StopReason::RepeatedFailure);
        }
        tries.rate_limits += 1;
        if tries.rate_limits > self.policy.rate_limit_retries.saturating_mul(3) {
            return;
        }
        // An item that is refused twice may be too large for the limit, so others go first.
        match (tries.had_conflict, tries.rate_limits) {
            (true, _) => self.alone.push_back(index),
            (false, 2..) if !self.first_wave.is_suspect() => self.fresh.push_back(index),
            (false, _) => drop(self.delayed.insert((now, index))),
        }
        tries.last_failure.get_or_insert_with(|| failure.clone());
        self.tries.insert(index, tries);
    }

    fn backoff(&mut self, failures: u32) -> Duration {
        let full =
            FIRST_DELAY.saturating_mul(1 << failures.saturating_sub(1).min(16)).min(LONGEST_DELAY);
        full.mul_f64(0.75 + self.jitter.f64() / 4.0)
    }

    pub fn note_spending(&mut self, index: usize, so_far: Usage) {
        self.spending.insert(index, so_far);
        self.check_budget();
    }

    /// What a new job may spend at most. What others have under way is left to `is_over_budget`.
    pub fn allowance(&self) -> Allowance {
        self.policy.budget.less(self.spent)
    }

    pub fn is_over_budget(&self) -> bool {
        self.policy.budget.is_used_up_by(self.spending.values().copied().chain([self.spent]).sum())
    }

    fn check_budget(&mut self) {
        if self.is_over_budget() {
            self.halt(StopReason::Budget);
        }
    }

    /// Stops launches. The first reason stands, unless a later one kills what is running.
    pub fn halt(&mut self, reason: StopReason) {
        let kills = |reason| matches!(reason, StopReason::Cancelled | StopReason::Interrupted);
        if self.halt.is_none_or(|earlier| kills(reason) && !kills(earlier)) {
            self.halt = Some(reason);
        }
    }

    pub fn is_halted(&self) -> bool {
        self.halt.is_some()
    }

    pub fn runs_alone(&self, index: usize) -> bool {
        self.tries.get(&index).is_some_and(|tries| tries.had_conflict)
    }

    pub fn has_queued_work(&self) -> bool {
        !(self.fresh.is_empty() && self.delayed.is_empty() && self.alone.is_empty())
    }

    /// Why the pass ended early, once it is done.
    pub fn stop_reason(&self) -> Option<StopReason> {
        let has_unstarted = self.fresh.iter().any(|index| !self.tries.contains_key(index));
        match self.halt {
            // A limit that held nothing back did not stop the run.
            Some(StopReason::Budget) => {
                self.halt.filter(|_| self.has_queued_work() || self.has_cancelled)
            }
            Some(StopReason::RepeatedFailure) | None => {
                has_unstarted.then_some(StopReason::RepeatedFailure)
            }
            halt => halt,
        }
    }
}
