//! One item's way through a pass.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::domain::outcome::{Budget, Failure, Reason};
use crate::run::gate::Gate;

/// A job that takes its worker down before it launches must not go round for ever.
const FREE_WORKER_LOSSES: u32 = 3;

/// Whether a reviewer's job ended with something that is about the item's own work.
pub fn is_about_the_work(failure: &Failure) -> bool {
    matches!(failure.reason, Reason::Rejected | Reason::Conflict)
}

/// What holds for every item of a pass.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Policy {
    pub max_parallel: usize,
    pub attempts: u32,
    pub rate_limit_retries: u32,
    pub budget: Budget,
    /// How long an abandoned run waits for a caller to come back.
    pub cancel_grace: Duration,
    pub gate: Gate,
    pub holds_edits: bool,
    /// Edits that pass wait until no item is left to run.
    pub merges_at_end: bool,
    /// They then become commits, branch by branch.
    pub commits_edits: bool,
    /// The run has a `review`, which further items get too.
    pub reviews: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum State {
    Queued(Lane),
    /// The item has a job, and no process yet: it waits for a worker, or for its workspace.
    Assigned,
    Running,
    /// The item passed its own checks, and its edits are in the merge queue.
    Merging,
    /// This pass has nothing more to do for the item.
    #[default]
    Settled,
}

/// Where in the [`super::ReadyQueue`] an item waits.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Lane {
    /// These two are the ends of the normal queue.
    Front,
    Back,
    /// The item goes before new items, even if the circuit breaker holds those back.
    Priority,
    /// The same as `Priority`, after a delay that grows with this number of failures.
    Backoff(u32),
    /// The item runs with nothing beside it and on top of all that landed, so that it cannot clash again.
    Alone,
}

#[derive(Debug, Clone, Copy)]
pub enum Input<'a> {
    Assign,
    /// The job was taken back before any worker had it.
    Withdraw,
    Launch,
    LoseWorker,
    Succeed {
        has_edits: bool,
    },
    Fail {
        failure: &'a Failure,
        may_retry: bool,
    },
    /// The item passed its checks, and its reviewer is next.
    AwaitReview,
    /// The edits landed, or are held.
    LeaveMergeQueue,
    Cancel,
    /// The item's batch failed it, which costs the item no attempt.
    LeaveBatch,
    /// The account is spent for now, which costs the item no attempt.
    WaitForQuota,
    /// The provider's service is down, which costs the item no attempt.
    WaitForService,
}

/// Which items may share this one's subagent, and which stronger agents may take it over.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Profile {
    /// The position of the item's agent and model in `Plan::agent_models`.
    pub agent_model_index: usize,
    /// Under 2, the item runs alone.
    pub batch_size: usize,
    /// Items with the same task, agent and model have the same group.
    pub group: usize,
    /// The bytes that the item adds to a batch's prompt, and the most that all its items may add.
    pub bytes: u32,
    pub batch_bytes: u32,
    /// How many times the item has been handed to a stronger agent, and how often it can be.
    pub escalation_level: usize,
    pub max_escalation_level: usize,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum JobType {
    #[default]
    Attempt,
    /// The stored result is checked, and nothing is launched.
    Recheck,
    /// A reviewer judges the stored result.
    Review,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Lifecycle {
    pub state: State,
    pub profile: Profile,
    /// The item's launches in all of the run's passes.
    pub launches: u32,
    /// The item's next attempt is told of this.
    pub last_failure: Option<Box<Failure>>,
    pub runs_alone: bool,
    pub needs_fresh_snapshot: bool,
    pub next_job: JobType,
    pub is_reviewed: bool,
    /// The item was cancelled while it had a job, so that job is its last.
    pub is_cancelled: bool,
    attempts_used: u32,
    rate_limits: u32,
    lost_workers: u32,
}

impl Lifecycle {
    pub fn new(launches: u32, is_reviewed: bool) -> Self {
        Self { launches, is_reviewed, ..Self::default() }
    }

    /// Queues a settled item, with all its attempts before it.
    pub fn restart(&mut self, profile: Profile, lane: Lane) {
        *self = Self {
            state: State::Queued(lane),
            profile,
            ..Self::new(self.launches, self.is_reviewed)
        };
    }

    /// The weaker agents had their attempts in an earlier pass.
    pub fn resume_escalation(&mut self, failure: Option<Box<Failure>>, policy: &Policy) {
        self.attempts_used = policy.attempts;
        self.last_failure = failure;
    }

    /// The new state, or `None` if the input means nothing in this one.
    pub fn transition(&mut self, input: Input, policy: &Policy) -> Option<State> {
        use {Input::*, State::*};
        self.state = match (self.state, input) {
            (Queued(_), Assign) => Assigned,
            (Assigned, Withdraw | LoseWorker) if self.is_cancelled => return None,
            (Assigned, Withdraw) => Queued(self.own_lane()),
            (Assigned, LoseWorker) if self.lost_workers < FREE_WORKER_LOSSES => {
                self.lost_workers += 1;
                Queued(self.own_lane())
            }
            (Assigned, Launch) => {
                self.launches += u32::from(self.next_job == JobType::Attempt);
                Running
            }
            (Assigned | Running, AwaitReview) if self.is_cancelled => Settled,
            (Assigned | Running, AwaitReview) => {
                self.next_job = JobType::Review;
                self.profile.batch_size = 1;
                Queued(if self.runs_alone { Lane::Alone } else { Lane::Priority })
            }
            (Assigned | Running, Succeed { has_edits }) => {
                self.next_job = JobType::Attempt;
                if has_edits && !policy.holds_edits && !policy.merges_at_end {
                    Merging
                } else {
                    Settled
                }
            }
            (Merging, LeaveMergeQueue) => Settled,
            (Assigned | Running | Merging, Fail { failure, may_retry }) => {
                match self.charge(failure, policy) {
                    Some(lane) if may_retry && !self.is_cancelled => Queued(lane),
                    _ => Settled,
                }
            }
            (Queued(_) | Assigned | Running, Cancel) => Settled,
            (Assigned | Running, WaitForQuota) => Queued(self.own_lane()),
            // Others go first, in case it is this item that the service cannot answer.
            (Assigned | Running, WaitForService) if !self.runs_alone => Queued(Lane::Back),
            (Assigned | Running, WaitForService) => Queued(Lane::Alone),
            (Assigned | Running, LeaveBatch) => Queued(Lane::Priority),
            _ => return None,
        };
        if self.state == Settled {
            self.last_failure = None;
        }
        Some(self.state)
    }

    fn own_lane(&self) -> Lane {
        match self.last_failure {
            _ if self.runs_alone => Lane::Alone,
            Some(_) => Lane::Priority,
            None => Lane::Front,
        }
    }

    /// Counts a failure against the item, and says where it waits if it has another attempt.
    fn charge(&mut self, failure: &Failure, policy: &Policy) -> Option<Lane> {
        let earlier = self.last_failure.take().map(|earlier| *earlier);
        // Held edits that do not fit the workspace would not do so the next time either.
        let is_stuck = self.state == State::Assigned
            && earlier.as_ref().is_some_and(|earlier| earlier.reason == Reason::Conflict);
        self.last_failure = Some(failure.clone().or_earlier(earlier).into());
        let job = self.next_job;
        let has_no_verdict = job == JobType::Review && !is_about_the_work(failure);
        if !has_no_verdict {
            self.next_job = JobType::Attempt;
        }
        let lane = if job == JobType::Recheck && self.state == State::Assigned {
            // Only the stored result has failed, and no subagent has run in this pass.
            Some(Lane::Priority)
        } else if failure.reason == Reason::RateLimited {
            self.rate_limits += 1;
            // An item that is refused twice may be too large for the limit, so others go first.
            let lane = if self.rate_limits > 1 { Lane::Back } else { Lane::Priority };
            (self.rate_limits <= policy.rate_limit_retries.saturating_mul(3)).then_some(lane)
        } else if has_no_verdict {
            None
        } else {
            // A first conflict is nobody's fault, so it is free unless retries are off.
            let is_first_conflict = failure.reason == Reason::Conflict && !self.runs_alone;
            let is_free = is_first_conflict && !is_stuck && policy.attempts > 1;
            self.attempts_used += u32::from(!is_free);
            self.runs_alone |= self.state == State::Merging;
            self.needs_fresh_snapshot |= self.runs_alone;
            if failure.reason.is_retryable() && self.attempts_used < policy.attempts {
                Some(Lane::Backoff(self.attempts_used))
            } else {
                self.escalate(failure.reason, policy)
            }
        };
        lane.map(|lane| if self.runs_alone { Lane::Alone } else { lane })
    }

    /// One more attempt, where a stronger agent could help.
    fn escalate(&mut self, reason: Reason, policy: &Policy) -> Option<Lane> {
        let may_help =
            reason == Reason::Timeout || (reason.is_retryable() && reason != Reason::Conflict);
        if !may_help || self.profile.escalation_level >= self.profile.max_escalation_level {
            return None;
        }
        self.profile.escalation_level += 1;
        self.profile.batch_size = 1;
        self.attempts_used = policy.attempts;
        Some(Lane::Priority)
    }
}
