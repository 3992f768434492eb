//! The journal's records. This is a stored format: add fields, never change one.

pub(super) mod upgrade;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::domain::changes::{Changes, FileChange};
use crate::domain::check::CheckReport;
use crate::domain::counts::StopReason;
use crate::domain::findings::FindingIds;
use crate::domain::git_head::GitHead;
use crate::domain::item::{FileStamp, Item};
use crate::domain::layout::Layout;
use crate::domain::outcome::{Outcome, Output};
use crate::domain::request::{ItemOverrides, Source, TaskSpec, is_selected};
use crate::domain::{Access, is_default};

pub const FORMAT: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    pub v: u32,
    pub ts: Timestamp,
    #[serde(flatten)]
    pub event: JournalEvent,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum JournalEvent {
    RunCreated(Header),
    Item {
        index: usize,
        #[serde(flatten)]
        item: Item,
    },
    /// The files that the item names, as they are for its next attempt.
    Restamped {
        index: usize,
        files: Vec<FileStamp>,
    },
    /// A further item, or an earlier one with its findings as they are now. It counts only once the
    /// `Surveyed` record that follows is there.
    ItemFound {
        index: usize,
        #[serde(flatten)]
        item: Item,
    },
    Surveyed(Box<Survey>),
    Inherited(Box<Inheritance>),
    /// The project's HEAD when these items joined a pass that was under way.
    #[serde(rename = "repositioned")]
    HeadRecorded {
        indexes: Vec<usize>,
        #[serde(rename = "position")]
        git_head: GitHead,
    },
    /// A pass is one stretch of ownership: the first call, or a later one on a run that had ended.
    PassStarted(Box<Pass>),
    Launched(Launch),
    /// A reviewer was launched for the attempt. Its verdict amends the attempt's end.
    ReviewLaunched(Launch),
    /// The name of a folder under `work/` that holds this run's snapshot and workspaces.
    WorkDirCreated {
        name: String,
    },
    /// The number of workers that a launcher has been asked for and has not yet given.
    SlotsQueued {
        count: usize,
    },
    AttemptEnded(Box<AttemptEnd>),
    /// `file_ops` is what the merge did to the user's files, which is what undo reverses.
    EditsApplied {
        merge: String,
        index: usize,
        #[serde(rename = "steps")]
        file_ops: Vec<FileChange>,
        /// With this, the changes were made on a branch, and not in the user's files.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        commit: Option<Commit>,
        /// The merge has another item, whose record is the next. Without it, none of them landed.
        #[serde(default, skip_serializing_if = "is_default")]
        has_more: bool,
        /// The item failed its checks, and stays failed.
        #[serde(default, skip_serializing_if = "is_default")]
        is_forced: bool,
    },
    EditsHeld {
        index: usize,
        cause: String,
        /// The edits failed the gate, and the run's next pass checks them again.
        #[serde(rename = "awaits_others", default, skip_serializing_if = "is_default")]
        until_next_pass: bool,
    },
    /// The latest result of the gate.
    Checked(CheckReport),
    /// These items were cancelled while they were queued.
    ItemsCancelled {
        indexes: Vec<usize>,
    },
    /// These items were cancelled while they had a job, or edits waiting to land. How each one
    /// ended is recorded separately.
    CancelAsked {
        indexes: Vec<usize>,
    },
    EditsUndone {
        merge: String,
        indexes: Vec<usize>,
        /// For each item with edits from several turns, the single change that `apply` would land.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        squashed: Vec<(usize, Changes)>,
    },
    EditsDiscarded {
        indexes: Vec<usize>,
    },
    FollowedUp {
        indexes: Vec<usize>,
        message: String,
    },
    /// These items go back to their last turn that passed, since the follow-ups after it failed.
    FollowUpsDropped {
        indexes: Vec<usize>,
    },
    /// These items had ended, and are to run again in the current pass.
    Requeued {
        indexes: Vec<usize>,
    },
    /// Its parts take the next indexes after the run's items and all earlier parts.
    RoundPlanned(Round),
    /// A part was too large for the model, so no part of this summary may be larger than this.
    PartsLimited {
        bytes: usize,
    },
    /// The last round's answers cannot be combined any further.
    CombineFailed {
        detail: String,
    },
    /// From here on, a process of the run's own owns it.
    Detached {
        pid: u32,
    },
    /// The account is spent, and nothing is launched before then.
    Waiting {
        until: Timestamp,
    },
    /// The owner has dealt with that request from its mailbox.
    Acknowledged {
        request: String,
    },
    /// That request is for items that this pass is not set up to run.
    Declined {
        request: String,
    },
    Warning {
        text: String,
    },
    PassEnded {
        #[serde(default, skip_serializing_if = "is_default")]
        stop_reason: Option<StopReason>,
    },
    /// Written by a later release.
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Header {
    pub project: PathBuf,
    /// Equal for identical calls.
    pub fingerprint: String,
    /// The number of items that the run starts with.
    pub total: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    /// How the items' file was read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reading: Option<String>,
    /// Whether a CSV export starts with a byte-order mark.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_bom: bool,
    /// What a CSV export has in place of commas.
    #[serde(default, skip_serializing_if = "is_default")]
    pub delimiter: Option<char>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// The run from which unchanged results were taken.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refreshes: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Commit {
    pub branch: String,
    /// Absent if the branch had the item's edits already.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
}

/// What `items_command` reports on the project with all the edits that have passed.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Survey {
    pub findings: FindingIds,
    /// The text of the first few.
    #[serde(skip_serializing_if = "is_default")]
    pub sample: String,
    /// The items that are to run, from the start, in the next round.
    #[serde(skip_serializing_if = "is_default")]
    pub due: Vec<usize>,
    /// The items that have not completed, and whose files have no finding.
    #[serde(skip_serializing_if = "is_default")]
    pub cleared: Vec<usize>,
    #[serde(skip_serializing_if = "is_default")]
    pub ending: Option<RoundsEnding>,
}

/// Why no further round began, though findings are left.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RoundsEnding {
    FixedNothing,
    Limit,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Launch {
    pub index: usize,
    pub attempt: u32,
    #[serde(flatten)]
    pub process: Process,
    /// The item is in a batch, and shares the process of the launch before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub joins: bool,
}

/// Who was launched, and where.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    /// Absent on the server's own machine.
    #[serde(skip_serializing_if = "is_default")]
    pub node: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub agent: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<String>,
}

/// What an item brings from the run that this one refreshes. Its results follow, marked `reused`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Inheritance {
    pub index: usize,
    #[serde(flatten)]
    pub process: Process,
    #[serde(rename = "corrections", skip_serializing_if = "is_default")]
    pub overrides: ItemOverrides,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub written: Vec<WrittenFile>,
}

/// A file that an item's applied edits changed. An absent blob is an absent file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WrittenFile {
    pub path: String,
    pub blob: Option<String>,
    /// Contents that lack the edit, starting with that before any item's.
    pub before: Vec<Option<String>>,
    /// The run and the item that landed it, and that can undo it.
    pub origin: (String, usize),
}

/// One round of `combine`. With one part, it is the last.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Round {
    /// Only a first round has this. It reads items, and a later round reads the parts before it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub instruction: Option<String>,
    pub parts: Vec<PartInput>,
}

/// What one `combine` subagent reads.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PartInput {
    pub indexes: Range<usize>,
    /// The piece to read, if one result is too large for one subagent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bytes: Option<Range<usize>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pass {
    /// The run's spec, which holds for each item unless the item has overrides of its own.
    #[serde(rename = "work")]
    pub spec: TaskSpec,
    /// The arguments that came with the call. They override the spec of the items in `only`.
    #[serde(rename = "corrections", skip_serializing_if = "is_default")]
    pub overrides: TaskSpec,
    /// The items that the pass may launch, in order. An empty list means all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub only: Vec<usize>,
    /// Items that passed in an earlier pass, and whose edits are to land in this one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub merging: Vec<usize>,
    /// Only older journals have this, and [`upgrade`] turns it into a `Requeued` record.
    #[serde(skip_serializing)]
    pub reopens: Vec<usize>,
    /// The items that the run's summary covers, in order. An empty list means all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub summary_items: Vec<usize>,
    /// The pass ends with a summary.
    #[serde(skip_serializing_if = "is_default")]
    pub combines: bool,
    /// The pass launches no item, and leaves the rest of the run as it was.
    #[serde(skip_serializing_if = "is_default")]
    pub only_combines: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub max_parallel: usize,
    pub description_variant: String,
    pub agents: Vec<AgentSummary>,
    /// By agent, a digest of the settings that shape its answers.
    #[serde(skip_serializing_if = "is_default")]
    pub setups: BTreeMap<String, String>,
    /// The prompt layout of each agent that does not use the default one.
    #[serde(skip_serializing_if = "is_default")]
    pub layouts: BTreeMap<String, Layout>,
    /// What the workspaces were made from, if there were any.
    #[serde(skip_serializing_if = "is_default")]
    pub base: Option<String>,
    /// The commit that the run's branches start from.
    #[serde(skip_serializing_if = "is_default")]
    pub branch_base: Option<String>,
    #[serde(rename = "position", skip_serializing_if = "is_default")]
    pub git_head: GitHead,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Pass {
    /// The record for a pass that launches no item, and so keeps all that this one said of them.
    pub fn carried_over(&self) -> Self {
        Self {
            overrides: TaskSpec::default(),
            merging: Vec::new(),
            combines: false,
            only_combines: false,
            ..self.clone()
        }
    }

    /// Whether the pass may launch that item.
    pub fn covers(&self, index: usize) -> bool {
        is_selected(&self.only, index)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentSummary {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub model: Option<String>,
    /// The names of its credentials. With none, a preset uses its stored login.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<String>,
    /// Absent for a `command` agent, on which nothing is enforced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub access: Option<Access>,
    /// With an endpoint of the user's own, a stored login is not sent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_base_url: bool,
    /// Who pays, in words.
    #[serde(default, skip_serializing_if = "is_default")]
    pub account: Option<String>,
    /// Changes with the endpoint and with where the keys come from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub account_id: Option<String>,
}

impl AgentSummary {
    /// The first release stored no account, so its agents are compared by all else.
    pub fn is_same(&self, other: &Self) -> bool {
        if self.account_id.is_some() && other.account_id.is_some() {
            return self == other;
        }
        let without_account = |it: &Self| Self { account: None, account_id: None, ..it.clone() };
        without_account(self) == without_account(other)
    }

    pub fn paid_by(&self) -> &str {
        self.account.as_deref().unwrap_or_default()
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AttemptEnd {
    pub index: usize,
    pub attempt: u32,
    /// Another attempt was queued.
    #[serde(rename = "tried_again", default, skip_serializing_if = "is_default")]
    pub will_retry: bool,
    /// The attempt had ended before. This is a later verdict on its result, from a merge or a check.
    #[serde(rename = "amends", default, skip_serializing_if = "is_default")]
    pub replaces_verdict: bool,
    /// The result comes from the run that this one refreshes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reused: bool,
    /// The item's batch gave it no usable answer, so it goes on in a smaller batch or alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub left_batch: bool,
    /// How many times the item has now been handed to a stronger agent.
    #[serde(rename = "rung", default, skip_serializing_if = "is_default")]
    pub escalation_level: u8,
    #[serde(flatten)]
    pub outcome: Outcome,
}

/// A line of `output.jsonl`.
#[derive(Debug, Serialize, Deserialize)]
pub struct OutputRecord {
    pub v: u32,
    pub index: usize,
    pub attempt: u32,
    #[serde(flatten)]
    pub output: Output,
}
