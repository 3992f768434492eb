//! What the scheduler is told, and what it tells the dispatcher to do.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::lifecycle::{JobType, Profile};
use super::merge_queue::{CheckResult, MergeOutcome};
use super::spending::JobClass;
use crate::domain::attempt::AttemptId;
use crate::domain::counts::StopReason;
use crate::domain::outcome::{Failure, Outcome, Usage};
use crate::store::event::{JournalEvent, Process};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum PassKind {
    /// The pass runs items, and then any summary.
    Items,
    /// The pass only checks and lands stored edits, and leaves the run's state as it found it.
    Apply { ignores_head_change: bool },
}

/// What a pass starts with.
#[derive(Debug, Default)]
pub struct Backlog {
    /// The items to launch, in order.
    pub queue: Vec<QueuedItem>,
    /// The items whose edits go straight to the merge queue.
    pub merge: Vec<usize>,
    /// The first items of `queue`, which start ahead of the rest for at most this long.
    pub head_start: (Vec<usize>, Duration),
    /// What like jobs have cost in earlier passes.
    pub costs: Vec<(JobClass, Usage)>,
}

#[derive(Debug)]
pub struct QueuedItem {
    pub index: usize,
    pub profile: Profile,
    pub first_job: FirstJob,
}

#[derive(Debug)]
pub enum FirstJob {
    Attempt,
    /// The stored answer and patch are checked, and a subagent is launched only if that fails.
    Recheck,
    /// The stored answer and patch go to the reviewer.
    Review,
    /// The weaker agents had their attempts in an earlier pass. The stronger one is told of this failure.
    Escalation(Option<Box<Failure>>),
}

#[derive(Debug)]
pub struct NextRound {
    /// The number of the run's items, further ones included.
    pub total: usize,
    pub launch: Vec<QueuedItem>,
    pub ending: Ending,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Ending {
    /// The items whose edits have accumulated, by branch if there are branches. The last group is next.
    pub groups: Vec<Vec<usize>>,
    /// Why their edits may not land.
    pub obstacle: Option<String>,
}

#[derive(Debug)]
pub enum SchedulerEvent {
    TimePassed,
    /// The server has room for one more subagent.
    CapacityGranted,
    /// The job was taken back before any worker had it.
    Withdrawn(AttemptId),
    Launched {
        id: AttemptId,
        process: Process,
    },
    Spent {
        id: AttemptId,
        so_far: Usage,
    },
    Finished {
        id: AttemptId,
        outcome: Box<Outcome>,
        /// For a batch that was answered, the outcome of each of its items.
        each: Vec<Outcome>,
    },
    /// The parts of `combine` to launch next, each with its launches so far.
    Round(Vec<(usize, u32)>),
    Checked(CheckResult),
    /// The survey has ended. There is no round if the run had changed under it.
    Surveyed(Option<NextRound>),
    Merged(Vec<(usize, MergeOutcome)>),
    Cancel(Vec<usize>),
    /// A caller wants these settled items to run again.
    Requeue(Vec<QueuedItem>),
    /// The edits of a settled item were discarded, or are not to land after all.
    EditsWithdrawn,
    /// The pass has a new owner, which waits a spent account out.
    Detached,
    QuotaReset,
    /// The last caller gave up: nothing launches or lands, and after the grace all is killed.
    Abandoned,
    Rejoined,
    Stop(StopReason),
}

#[derive(Debug)]
pub enum Instruction {
    Start(Start),
    Record(JournalEvent),
    /// Begin [`super::Scheduler::current_step`], which is a check or a merge.
    StartMergeQueueStep,
    PlanRound,
    /// Plan the latest round again, with smaller parts in place of those that did not complete.
    SplitParts,
    /// Record that the item's edits left the merge queue without landing.
    RecordLeftOut {
        index: usize,
        merged: MergeOutcome,
        will_retry: bool,
    },
    StopSpending,
    Kill(usize),
    KillAll,
}

#[derive(Debug)]
pub struct Start {
    pub id: AttemptId,
    /// The other items of its batch.
    pub with: Vec<AttemptId>,
    /// How many times the item has been handed to a stronger agent.
    pub escalation_level: usize,
    /// Why the item's last attempt in this pass failed.
    pub last_failure: Option<Failure>,
    /// The job starts from the project as it is now, and not as it was when the pass began.
    pub needs_fresh_snapshot: bool,
    pub job: JobType,
}

/// Times count from the start of the pass.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Next {
    Launch,
    WaitUntil(Duration),
    Wait,
    Done,
}
