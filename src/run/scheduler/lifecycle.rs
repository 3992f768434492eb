//! One item's way through a pass. docs/ARCHITECTURE.md draws it.

use serde::{Deserialize, Serialize};

use super::Policy;
use crate::domain::outcome::{Failure, Reason};
use crate::store::ledger::Ledger;

/// A job that takes its worker down before it launches must not go round for ever.
const FREE_LOSSES: u32 = 3;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum State {
    Queued(Line),
    /// It has a job, and no process yet: it waits for a worker, or for its workspace.
    Assigned,
    Running,
    /// It passed its own checks, and its edits are in the merge queue.
    Merging,
    /// This pass has nothing more to do for it.
    #[default]
    Settled,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Line {
    Front,
    Back,
    /// It goes before new items, after a delay that grows with this number.
    Retry(u32),
    /// It runs with nothing beside it and on top of all that landed, so that it cannot clash again.
    Alone,
}

#[derive(Debug, Clone, Copy)]
pub enum Input<'a> {
    Assign,
    /// Its job was taken back before any worker had it.
    Withdraw,
    Launch,
    LoseWorker,
    Pass {
        has_edits: bool,
    },
    Fail {
        failure: &'a Failure,
        may_retry: bool,
    },
    /// Its edits landed, or are held.
    LeaveMergeQueue,
    Cancel,
    /// Its batch let it down, which costs it no attempt.
    LeaveBatch,
    /// The account is spent for now, which costs it no attempt.
    Wait,
    /// A caller has sent it a follow-up or a retry.
    Requeue,
}

/// Whom an item may share a subagent with, and who else may have a go at it.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Profile {
    /// The same for items with one agent and model.
    pub pairing: usize,
    /// Under 2, it runs alone.
    pub batch_size: usize,
    /// The same for items with one task, agent and model.
    pub group: usize,
    /// What it adds to a batch's prompt, and what all of a batch's items may.
    pub bytes: u32,
    pub room: u32,
    /// Its place on its agent's ladder of stronger ones, and the highest.
    pub rung: usize,
    pub top_rung: usize,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Lifecycle {
    pub state: State,
    pub profile: Profile,
    /// Over all of the run's passes.
    pub launches: u32,
    /// What its next attempt is told.
    pub last_failure: Option<Box<Failure>>,
    pub runs_alone: bool,
    pub holds_edits: bool,
    /// Its next job checks its stored result, and launches nothing.
    pub needs_recheck: bool,
    /// It was cancelled while it had a job, so whatever that job returns is its last word.
    pub is_cancelled: bool,
    attempts_used: u32,
    rate_limits: u32,
    losses: u32,
}

impl Lifecycle {
    pub fn new(ledger: &Ledger, index: usize) -> Self {
        let launches = ledger.entries[index].attempts;
        Self { launches, holds_edits: ledger.holds_edits_of(index), ..Self::default() }
    }

    /// The weaker agents had their attempts in an earlier pass.
    pub fn resume_escalation(&mut self, failure: Option<Failure>, policy: &Policy) {
        (self.attempts_used, self.last_failure) = (policy.attempts, failure.map(Box::new));
    }

    /// The new state, or `None` if the input means nothing in this one.
    pub fn advance(&mut self, input: Input, policy: &Policy) -> Option<State> {
        use {Input::*, State::*};
        self.state = match (self.state, input) {
            (Queued(_), Assign) => Assigned,
            (Assigned, Withdraw | LoseWorker) if self.is_cancelled => return None,
            (Assigned, Withdraw) => Queued(self.own_line()),
            (Assigned, LoseWorker) if self.losses < FREE_LOSSES => {
                self.losses += 1;
                Queued(self.own_line())
            }
            (Assigned, Launch) => {
                self.launches += 1;
                Running
            }
            (Assigned | Running, Pass { has_edits: true }) if !self.holds_edits => Merging,
            (Assigned | Running, Pass { .. }) | (Merging, LeaveMergeQueue) => Settled,
            (Assigned | Running | Merging, Fail { failure, may_retry }) => {
                let line = self.charge(failure, policy);
                line.filter(|_| may_retry && !self.is_cancelled).map_or(Settled, Queued)
            }
            (Queued(_) | Assigned | Running, Cancel) => Settled,
            (Assigned | Running, Wait) => Queued(self.own_line()),
            (Assigned | Running, LeaveBatch) => Queued(Line::Retry(0)),
            (Settled, Requeue) => {
                *self = Self {
                    profile: Profile { batch_size: 1, ..self.profile },
                    launches: self.launches,
                    holds_edits: self.holds_edits,
                    ..Self::default()
                };
                Queued(Line::Front)
            }
            _ => return None,
        };
        if self.state == Settled {
            self.last_failure = None;
        }
        Some(self.state)
    }

    fn own_line(&self) -> Line {
        match (self.runs_alone, &self.last_failure) {
            (true, _) => Line::Alone,
            (false, Some(_)) => Line::Retry(0),
            (false, None) => Line::Front,
        }
    }

    /// Counts a failure against the item, and says where it waits if it has another attempt.
    fn charge(&mut self, failure: &Failure, policy: &Policy) -> Option<Line> {
        let earlier = self.last_failure.take().map(|earlier| *earlier);
        // Held edits that do not fit the workspace would not do so the next time either.
        let is_stuck = self.state == State::Assigned
            && earlier.as_ref().is_some_and(|earlier| earlier.reason == Reason::Conflict);
        self.last_failure = Some(failure.clone().or_earlier(earlier).into());
        let line = if std::mem::take(&mut self.needs_recheck) && self.state == State::Assigned {
            // No subagent has had its go yet.
            Some(Line::Retry(0))
        } else if failure.reason == Reason::RateLimited {
            self.rate_limits += 1;
            // An item that is refused twice may be too large for the limit, so others go first.
            let line = if self.rate_limits > 1 { Line::Back } else { Line::Retry(0) };
            (self.rate_limits <= policy.rate_limit_retries.saturating_mul(3)).then_some(line)
        } else {
            // A first conflict is nobody's fault, so it is free unless retries are off.
            let is_first_conflict = failure.reason == Reason::Conflict && !self.runs_alone;
            let is_free = is_first_conflict && !is_stuck && policy.attempts > 1;
            self.attempts_used += u32::from(!is_free);
            self.runs_alone |= self.state == State::Merging;
            (failure.reason.is_retryable() && self.attempts_used < policy.attempts)
                .then_some(Line::Retry(self.attempts_used))
                .or_else(|| self.escalate(failure.reason, policy))
        };
        line.map(|line| if self.runs_alone { Line::Alone } else { line })
    }

    /// One more attempt, where a stronger agent could help.
    fn escalate(&mut self, reason: Reason, policy: &Policy) -> Option<Line> {
        let may_help =
            reason == Reason::Timeout || (reason.is_retryable() && reason != Reason::Conflict);
        (may_help && self.profile.rung < self.profile.top_rung).then(|| {
            (self.profile.rung, self.profile.batch_size) = (self.profile.rung + 1, 1);
            self.attempts_used = policy.attempts;
            Line::Retry(0)
        })
    }
}
