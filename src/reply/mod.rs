//! What the tool and the terminal say of a run, built from the journal alone. Hosts show either
//! its text or its JSON, so each is complete, and both cover the same items.

mod agents;
mod findings;
mod forecast;
mod next_step;
mod page;
mod tally;
mod text;
mod warnings;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use self::agents::AgentLine;
use self::findings::{FindingCounts, FindingsView};
use self::forecast::Forecast;
pub use self::tally::Tally;
pub use self::text::summary_text;
use crate::domain::changes::Edits;
use crate::domain::check::{CheckReport, CheckStatus};
use crate::domain::counts::Status;
use crate::domain::is_default;
use crate::domain::outcome::{Reason, Usage};
use crate::domain::refusal::Refusal;
use crate::domain::request::{Action, EarlierRun, Request};
use crate::domain::text::{cut_middle, printable};
use crate::plan::paths;
use crate::run::manager::Runs;
use crate::run::ticket::Ticket;
use crate::store::StoreError;
use crate::store::call_log::RunSummary;
use crate::store::journal::Journal;
use crate::store::ledger::{Ledger, StatusAndEdits};
use crate::store::live::awaited::Awaited;
use crate::store::views::export;
use crate::store::views::results::{self, ItemResult};
use crate::store::views::summary::Summary;

const SHOWN_INDEXES: usize = 20;
/// The details of all failure groups share this many bytes.
const DETAILS_BYTES: usize = 1600;
const BRANCHES_BYTES: usize = 2500;
/// What a branch takes in JSON beside its name.
const BRANCH_LINE_BYTES: usize = 30;

/// Which items a reply shows.
#[derive(Default)]
pub struct View {
    /// With an offset, completed items are shown even beside a summary.
    offset: Option<usize>,
    only: Vec<usize>,
    /// Unless this is set, items outside `only` are shown too if all of them fit.
    is_exclusive: bool,
    /// Where to write all results as they stand.
    export_to: Option<String>,
    /// How the items stood before the action. Of a large run, only those that changed are shown.
    before: Option<Vec<StatusAndEdits>>,
}

impl View {
    /// Shows these items, and the others too if all fit.
    pub fn preferring(only: Vec<usize>) -> Self {
        Self { only, ..Self::default() }
    }

    pub fn of(request: &Request, offset: Option<usize>) -> Self {
        match request {
            Request::New(new) => Self::preferring(new.only.clone()),
            Request::Earlier(EarlierRun { command, .. }) => {
                let only_looks = command.action == Action::Wait && !command.is_combine();
                let export_to = command.overrides.output_file.clone();
                Self {
                    // Some models fill in every argument, and mean nothing by a 0.
                    offset: offset.filter(|offset| *offset > 0 || only_looks),
                    before: None,
                    only: command.only.clone(),
                    is_exclusive: only_looks,
                    export_to: if command.action.launches() { None } else { export_to },
                }
            }
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Reply {
    #[serde(flatten)]
    pub run: RunSummary,
    description_variant: String,
    agents: Vec<AgentLine>,
    files: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    base: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    verify_all: Option<CheckReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    findings: Option<FindingCounts>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    branches: Vec<BranchLine>,
    /// The number of branches that there is no room for.
    #[serde(skip_serializing_if = "is_default")]
    more_branches: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    findings_left: Option<String>,
    #[serde(flatten)]
    tally: Tally,
    failures: Vec<FailureGroup>,
    #[serde(skip_serializing_if = "Option::is_none")]
    summary: Option<Summary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    forecast: Option<Forecast>,
    items: Vec<ItemResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_offset: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    results_file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_file: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    usage: Usage,
    warnings: Vec<String>,
    next: String,
    /// The part of `next` that is the same on every page.
    #[serde(skip)]
    pub advice: String,
    /// What this call did. It is the first of the `warnings`, and the text does not head it so.
    #[serde(skip)]
    note: Option<String>,
    /// What `next` says of the findings.
    #[serde(skip)]
    findings_note: Option<String>,
    /// Whether no finding is left, in a run that is to fix them.
    #[serde(skip)]
    is_clean: Option<bool>,
    /// By index, a digest of what the item said before it was cut.
    #[serde(skip)]
    digests: HashMap<usize, String>,
    /// The summary, or a list of changes, stands in for some items.
    #[serde(skip)]
    omits_items: bool,
    #[serde(skip)]
    is_batched: bool,
    /// No edit was kept out of the tree against the caller's wish, and no check of them failed.
    #[serde(skip)]
    pub edits_are_in_order: bool,
    #[serde(skip)]
    owes_follow_ups: bool,
    /// The fingerprint of the call that started the run, if this is the run's final result.
    #[serde(skip)]
    delivers: Option<String>,
    /// The follow-ups whose final results are in this reply.
    #[serde(skip)]
    answers: Vec<Awaited>,
}

#[derive(Debug, Serialize)]
struct BranchLine {
    name: String,
    commits: usize,
}

fn branch_lines(ledger: &Ledger) -> Vec<BranchLine> {
    let made = ledger.merges.branches.iter().filter(|(_, branch)| branch.commits > 0);
    made.map(|(name, branch)| BranchLine { name: name.clone(), commits: branch.commits }).collect()
}

#[derive(Debug, Serialize)]
struct FailureGroup {
    reason: Reason,
    count: usize,
    /// The first few of the failed items.
    indexes: Vec<usize>,
    /// The detail of the first failed item.
    detail: String,
}

impl Reply {
    pub async fn of(runs: &Arc<Runs>, ticket: &Ticket, view: View) -> Result<Self, Refusal> {
        let note = ticket.note.clone();
        let notes = [note.clone(), ticket.write_error(), ticket.warning.clone()]
            .into_iter()
            .flatten()
            .collect();
        let view = View { before: ticket.states_before.clone(), ..view };
        // These are listed before the journal is read, so that the journal knows of each.
        let mut answers = Awaited::all(&ticket.dir);
        let runs = runs.clone();
        let build = move |journal: &Journal| {
            let ledger = &journal.ledger;
            answers.retain(|it| !it.is_under_way(ledger) && !ledger.was_cut_short());
            Ok(Self { answers, ..Self::build(&runs, journal, &view, note, notes)? })
        };
        ticket.read(build).await?
    }

    fn build(
        runs: &Runs,
        journal: &Journal,
        view: &View,
        note: Option<String>,
        notes: Vec<String>,
    ) -> Result<Self, Refusal> {
        let ledger = &journal.ledger;
        let output_file = output_file(runs, journal, view)?;
        let results_file = results::write_file(journal);
        let is_final = !ledger.is_running() && !ledger.was_cut_short();
        let mut branches = branch_lines(ledger);
        let branch_count = branches.len();
        let mut room = BRANCHES_BYTES;
        branches.retain(|branch| {
            room = room.saturating_sub(branch.name.len() + BRANCH_LINE_BYTES);
            room > 0
        });
        let mut reply = Self {
            run: journal.run_summary(),
            description_variant: runs.settings.variant_name().to_owned(),
            agents: agents::lines(ledger),
            files: text::file_access(ledger),
            base: ledger.pass.base.clone(),
            source: ledger.header.reading.clone(),
            verify_all: ledger.pass.spec.edit.then(|| check_report(ledger)),
            findings: None,
            more_branches: branch_count - branches.len(),
            branches,
            findings_left: None,
            findings_note: None,
            is_clean: None,
            tally: Tally::of(journal)?,
            failures: failure_groups(journal)?,
            summary: Summary::of(journal)?,
            forecast: if ledger.is_running() { None } else { Forecast::of(journal)? },
            items: Vec::new(),
            next_offset: None,
            warnings: warnings::to_show(&runs.store, ledger, notes, results_file.as_ref().err()),
            results_file: results_file.ok().map(|path| path.to_string_lossy().into_owned()),
            output_file: output_file.map(|path| path.to_string_lossy().into_owned()),
            usage: ledger.usage.get(),
            next: String::new(),
            advice: String::new(),
            note,
            digests: HashMap::new(),
            omits_items: false,
            is_batched: ledger.pass.spec.items_per_subagent() > 1,
            edits_are_in_order: !has_refused_edits(journal)?
                && ledger.hold_cause().is_none()
                && ledger.merges.check.status != CheckStatus::Failed,
            owes_follow_ups: ledger.items.iter().any(|item| item.is_owed_follow_up()),
            delivers: is_final.then(|| ledger.header.fingerprint.clone()),
            answers: Vec::new(),
        };
        if let Some(FindingsView { counts, left, note, is_clean }) = FindingsView::of(journal)? {
            reply.findings = Some(counts);
            reply.findings_left = left;
            reply.findings_note = Some(note);
            reply.is_clean = ledger.pass.spec.edit.then_some(is_clean);
        }
        reply.advice = next_step::advice(&reply, ledger, &runs.settings.limits);
        page::fill(&mut reply, journal, view)?;
        Ok(reply)
    }

    pub fn has_summary(&self) -> bool {
        self.summary.as_ref().is_some_and(|summary| summary.status == Status::Completed)
    }

    pub fn is_complete(&self) -> bool {
        // One item's fix may leave another nothing to do.
        self.is_clean.unwrap_or(self.run.counts.completed == self.run.counts.total)
            && (self.summary.is_none() || self.has_summary())
            && self.edits_are_in_order
            && !self.owes_follow_ups
    }

    /// The caller has the final result, so an identical call now means a new run.
    pub fn mark_delivered(&self, runs: &Runs) {
        self.answers.iter().for_each(Awaited::mark_reply_delivered);
        if let Some(fingerprint) = &self.delivers {
            runs.store.mark_reply_delivered(&self.run.run_id, fingerprint);
        }
    }
}

/// Writes the export that this call asks for, or else finds the one that the run wrote.
fn output_file(runs: &Runs, journal: &Journal, view: &View) -> Result<Option<PathBuf>, Refusal> {
    match &view.export_to {
        Some(typed) => {
            let path = paths::inside_project("output_file", typed, &runs.settings.project)?;
            export::write(journal, &path)?;
            Ok(Some(path))
        }
        None if journal.ledger.is_running() => Ok(None),
        None => Ok(export::stored_output_file(journal)),
    }
}

fn check_report(ledger: &Ledger) -> CheckReport {
    let detail = match (ledger.merges.check.detail.as_str(), &ledger.pass.spec.verify_all) {
        ("", Some(_)) => "It has not been run on these edits.",
        ("", None) => "The edits were not checked together.",
        (detail, _) => detail,
    };
    CheckReport::new(ledger.merges.check.status, cut_middle(&printable(detail), DETAILS_BYTES))
}

/// Whether an item that passed on its own was then refused by a merge or by the gate.
fn has_refused_edits(journal: &Journal) -> Result<bool, StoreError> {
    for index in journal.ledger.with_edits(Edits::NotApplied) {
        let reason = journal.ledger.items[index].failure_reason();
        let is_reviewers = matches!(reason, Some(Reason::Rejected | Reason::ReviewFailed));
        let is_amended = journal.last_attempt(index)?.is_some_and(|end| end.replaces_verdict);
        if reason == Some(Reason::Conflict) || (is_amended && !is_reviewers) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn failure_groups(journal: &Journal) -> Result<Vec<FailureGroup>, Refusal> {
    let mut by_reason: BTreeMap<Reason, Vec<usize>> = BTreeMap::new();
    for (index, item) in journal.ledger.items.iter().enumerate() {
        if let Some(reason) = item.failure_reason() {
            by_reason.entry(reason).or_default().push(index);
        }
    }
    let share = DETAILS_BYTES / by_reason.len().max(2);
    let group = |(reason, mut indexes): (Reason, Vec<usize>)| {
        let count = indexes.len();
        let detail = ItemResult::of(journal, indexes[0])?.detail.unwrap_or_default();
        indexes.truncate(SHOWN_INDEXES);
        let detail = printable(&detail);
        Ok(FailureGroup { reason, count, indexes, detail: cut_middle(&detail, share).into_owned() })
    };
    by_reason.into_iter().map(group).collect()
}
