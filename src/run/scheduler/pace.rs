//! How many jobs may run, when the next may start and when to stop, going by how jobs have ended.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::circuit_breaker::CircuitBreaker;
use super::lifecycle::{JobType, Policy, is_about_the_work};
use super::outage::Outage;
use super::quota_wait::QuotaWait;
use super::throttle::Throttle;
use crate::domain::counts::StopReason;
use crate::domain::outcome::{Cause, Failure, Outcome, Reason, Verdict};

const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(60);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

#[derive(Serialize, Deserialize)]
pub struct Pace {
    /// Once this is set, nothing more is launched.
    pub halt: Option<StopReason>,
    pub throttle: Throttle,
    pub breaker: CircuitBreaker,
    pub quota: QuotaWait,
    outage: Outage,
    /// How many pauses in a row a provider gets before the run gives up.
    max_pauses: u32,
    #[serde(skip)]
    pub jitter: fastrand::Rng,
}

/// A job that has just ended, for one of its items.
#[derive(Clone, Copy)]
pub struct EndedJob {
    pub index: usize,
    pub job_type: JobType,
    /// The throttle's epoch when the job was assigned.
    pub epoch: u32,
    /// The number of jobs that were under way, this one included.
    pub in_flight: usize,
    pub now: Duration,
}

impl Pace {
    pub fn new(policy: &Policy, verify_has_passed: bool, seed: u64) -> Self {
        Self {
            halt: None,
            throttle: Throttle::new(policy.max_parallel),
            breaker: CircuitBreaker::new(policy.max_parallel, verify_has_passed),
            quota: QuotaWait::default(),
            outage: Outage::default(),
            max_pauses: policy.rate_limit_retries,
            jitter: fastrand::Rng::with_seed(seed),
        }
    }

    /// During an outage, one job at a time goes out as a probe.
    pub fn max_jobs(&self) -> usize {
        if self.outage.is_on() { 1 } else { self.throttle.limit() }
    }

    pub fn backoff(&mut self, failures: u32) -> Duration {
        let doublings = failures.saturating_sub(1).min(16);
        let full = FIRST_DELAY.saturating_mul(1 << doublings).min(LONGEST_DELAY);
        full.mul_f64(0.75 + self.jitter.f64() / 4.0)
    }

    /// The first reason stands.
    pub fn stop_launches(&mut self, reason: StopReason) {
        self.halt.get_or_insert(reason);
    }

    /// The provider has given a whole answer.
    pub fn note_answer(&mut self) {
        self.throttle.succeeded();
        self.quota.waits_in_a_row = 0;
    }

    /// Pauses the run while the service is down, and says whether this job failed for that reason.
    pub fn watch_service(&mut self, job: EndedJob, outcome: &Outcome) -> bool {
        let is_unavailable =
            outcome.failure().is_some_and(|it| it.cause == Some(Cause::Unavailable));
        if !is_unavailable {
            if shows_service_is_up(job.job_type, outcome) {
                self.outage.answered();
            }
            return false;
        }
        let is_services_fault = self.outage.failed(job.index);
        // The next probe is timed from the end of the last job that was under way.
        if self.outage.is_on() && job.in_flight == 1 {
            self.outage.pauses += 1;
            let pause = self.backoff(self.outage.pauses);
            self.throttle.pause(job.now + pause);
            if self.outage.pauses > self.max_pauses + 1 {
                self.stop_launches(StopReason::RepeatedFailure);
            }
        }
        is_services_fault
    }

    /// Slows or stops the run, and says whether the failure leaves room for another attempt.
    pub fn on_failure(
        &mut self,
        job: EndedJob,
        failure: &Failure,
        is_due_to_batching: bool,
    ) -> bool {
        match failure.reason {
            Reason::Auth => self.stop_launches(StopReason::Auth),
            Reason::Quota => {
                self.quota.refused.push(job.index);
                self.quota.resets_at = self.quota.resets_at.max(failure.resets_at);
                self.stop_launches(StopReason::Quota);
            }
            Reason::VerifyFailed if failure.halts_run => {
                return self.breaker.verify_could_not_run();
            }
            _ if failure.halts_run => self.stop_launches(StopReason::RepeatedFailure),
            Reason::RateLimited => self.slow_down(job, failure),
            // An audit may well have most of its findings rejected.
            Reason::Rejected => self.breaker.passed(),
            _ if failure.is_items_own || is_due_to_batching => {}
            _ => match job.job_type {
                JobType::Attempt => self.breaker.failed(job.index, failure),
                JobType::Review => {
                    let failure = Failure { reason: Reason::ReviewFailed, ..failure.clone() };
                    self.breaker.failed(job.index, &failure);
                }
                JobType::Recheck => {}
            },
        }
        !failure.halts_run
    }

    fn slow_down(&mut self, job: EndedJob, failure: &Failure) {
        // Launches from before the last slowdown say nothing about the new pace.
        if job.epoch == self.throttle.epoch() {
            let pause = self.backoff(self.throttle.pauses_in_a_row() + 1);
            self.throttle.slow_down(job.in_flight, job.now + pause);
        }
        if let Some(asked) = failure.retry_after_seconds.map(Duration::from_secs) {
            self.throttle.pause(job.now + asked.min(LONGEST_RETRY_AFTER));
        }
        if self.throttle.pauses_in_a_row() > self.max_pauses {
            self.stop_launches(StopReason::RepeatedFailure);
        }
    }

    /// Stops launches at `[limits] plan_share`, so that the user's own host can go on working. A
    /// detached run waits instead, and then this returns true.
    pub fn leave_rest_of_plan(&mut self, resets_at: Timestamp) -> bool {
        if self.quota.is_allowed {
            self.quota.is_waiting = true;
            return true;
        }
        self.quota.resets_at = self.quota.resets_at.max(Some(resets_at));
        self.stop_launches(StopReason::Quota);
        false
    }

    /// Pauses a detached run whose account is spent. Returns when that resets, if the run waits.
    pub fn wait_for_quota(&mut self, failure: &Failure, now: Duration) -> Option<Timestamp> {
        if failure.reason != Reason::Quota || !self.quota.is_allowed || self.halt.is_some() {
            return None;
        }
        let resets_at = failure.resets_at?;
        if !self.quota.is_waiting {
            // A provider that keeps naming a time that has passed must not be asked for ever.
            if self.quota.waits_in_a_row > self.max_pauses {
                return None;
            }
            self.quota.waits_in_a_row += 1;
            let pause = self.backoff(self.quota.waits_in_a_row);
            self.throttle.pause(now + pause);
        }
        self.quota.is_waiting = true;
        Some(resets_at)
    }
}

fn shows_service_is_up(job_type: JobType, outcome: &Outcome) -> bool {
    match (&outcome.verdict, job_type) {
        (Verdict::Cancelled, _) | (_, JobType::Recheck) => false,
        (Verdict::Completed, _) => true,
        (Verdict::Failed(_), JobType::Attempt) => !outcome.answer.is_empty(),
        // Without a verdict, the answer is the author's, and says nothing of the service now.
        (Verdict::Failed(failure), JobType::Review) => {
            !outcome.answer.is_empty() && is_about_the_work(failure)
        }
    }
}
