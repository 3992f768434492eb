//! What a worker is asked to do.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use crate::agent::spec::AgentSpec;
use crate::domain::attempt::AttemptId;
use crate::domain::changes::Changes;
use crate::domain::item::Item;
use crate::domain::outcome::{Failure, Outcome, Reason};
use crate::domain::request::TaskSpec;
use crate::domain::template;
use crate::domain::text::list;
use crate::plan::content::{self, NoFile};
use crate::plan::placeholders::Placeholders;
use crate::plan::review::MAX_REVIEWED_BYTES;
use crate::plan::{AgentAndModel, MissingValue, Plan, layout, prompt, rounds, verify};
use crate::run::gate::Gate;
use crate::run::landing::snapshot::DryRun;
use crate::run::scheduler::{JobType, Start};
use crate::store::StoreError;
use crate::store::journal::Journal;
use crate::store::ledger::{ItemState, Ledger};
use crate::store::views::conversation::{self, Exchange};
use crate::worker::protocol::{
    BatchJob, CheckJob, CheckName, ItemJob, ItemsCommandJob, Job, JobKind, Member, Prompt,
    Resumption,
};
use crate::workspace::protect::Protected;

#[derive(Debug, thiserror::Error)]
pub enum JobError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{0}, so no subagent was launched")]
    MissingValue(#[from] MissingValue),
    #[error(
        "its answer and diff have {0} bytes, and a reviewer is given at most {MAX_REVIEWED_BYTES}. Split the item, or read its patch and use apply --force"
    )]
    TooLargeToReview(usize),
    #[error(transparent)]
    NoFile(#[from] NoFile),
    #[error("protect is not a pattern for this item: {0}")]
    Pattern(#[from] globset::Error),
    #[error("it changed protected files, so none of its edits were applied\nLeave these as they were: {}", list(.0, 1000))]
    Protected(Vec<String>),
}

impl From<JobError> for Failure {
    fn from(error: JobError) -> Self {
        match error {
            JobError::NoFile(_) => Self::declined(Reason::Unreadable, error.to_string()),
            JobError::Pattern(_) | JobError::Protected(_) => {
                Self::new(Reason::ProtectedPath, error.to_string())
            }
            _ => Self::new(Reason::SpawnError, error.to_string()),
        }
    }
}

/// The job that the scheduler has chosen. The caller adds its snapshot and its budget.
pub fn for_start(start: &Start, plan: &Plan, journal: &Journal) -> Result<Job, JobError> {
    let id = start.id;
    if id.index >= journal.ledger.items.len() {
        return Ok(summary_part(id, plan, journal)?);
    }
    let spec = journal.ledger.spec_for(id.index);
    let item = journal.item(id.index)?;
    let placeholders = Placeholders::new(&journal.ledger.header.columns);
    placeholders.check_values(spec, &item)?;
    let (agent, model) = escalate(placeholders.agent_and_model(spec, &item), start, plan);
    let kind = if start.job == JobType::Recheck {
        JobKind::Check(recheck(id.index, &item, journal)?)
    } else if start.with.is_empty() {
        JobKind::Item(attempt(start, &item, &agent, model, plan, journal)?.into())
    } else {
        JobKind::Batch(batch(start, plan.agents.get(&agent), model, journal)?)
    };
    let timeout = spec.timeout_seconds.map(Duration::from_secs);
    Ok(Job { id, agent, timeout, kind, ..Job::default() })
}

/// The item's own checks, on its stored answer and edits.
fn recheck(index: usize, item: &Item, journal: &Journal) -> Result<CheckJob, JobError> {
    let ledger = &journal.ledger;
    let spec = ledger.spec_for(index);
    let placeholders = Placeholders::new(&ledger.header.columns);
    let changes = journal.changes_at(ledger.items[index].latest_changes())?;
    let patterns = protect_patterns(spec, &placeholders, item);
    let protected = Protected::new(&patterns, &ledger.header.project)?;
    let mut forbidden = changes.paths;
    forbidden.retain(|path| protected.covers(path.as_ref()));
    if !forbidden.is_empty() {
        return Err(JobError::Protected(forbidden));
    }
    Ok(CheckJob {
        name: CheckName::Verify,
        script: spec.verify.as_ref().map(|command| verify::script(command, &placeholders, item)),
        stdin: last_outcome(journal, index)?.checked_text(),
        task: prompt::for_item(spec, &placeholders, item),
        edits: changes.files,
        items_command: items_command_job(ledger, Some(item)),
    })
}

/// One subagent's share of `combine`.
fn summary_part(id: AttemptId, plan: &Plan, journal: &Journal) -> Result<Job, StoreError> {
    let (agent, model) = plan.roles.combiner.clone().unwrap_or_default();
    let model = model.or_else(|| default_model(plan, &agent));
    let prompt = Prompt { model, text: rounds::prompt(journal, id.index)?, ..Prompt::default() };
    let kind = JobKind::Summary(prompt);
    Ok(Job { id, agent, timeout: Some(plan.timeout), kind, ..Job::default() })
}

/// Several items for one subagent, with the settings of the first.
fn batch(
    start: &Start,
    agent: Option<&AgentSpec>,
    model: Option<String>,
    journal: &Journal,
) -> Result<BatchJob, JobError> {
    let spec = journal.ledger.spec_for(start.id.index);
    let placeholders = Placeholders::new(&journal.ledger.header.columns);
    let mut text = prompt::batch_preamble(spec);
    let shared_bytes = text.len();
    let mut members = Vec::new();
    let mut documents = Vec::new();
    for &id in [&start.id].into_iter().chain(&start.with) {
        let item = journal.item(id.index)?;
        placeholders.check_values(spec, &item)?;
        let spec = content::for_agent(spec, agent, &placeholders, &item);
        documents.extend(content::files(&spec.task, &placeholders, &item)?);
        text += &prompt::batch_line(&spec, &placeholders, id.index, &item);
        let verify =
            spec.verify.as_ref().map(|command| verify::script(command, &placeholders, &item));
        members.push(Member { id, verify });
    }
    let prompt = Prompt { model, text, shared_bytes, documents };
    Ok(BatchJob { prompt, schema: spec.result_schema.clone(), members })
}

/// The agent and model that run an item at its level of escalation.
fn escalate((agent, model): AgentAndModel, start: &Start, plan: &Plan) -> AgentAndModel {
    let chain = plan.roles.escalation_chain(&agent);
    match start.escalation_level.checked_sub(1).and_then(|at| chain.get(at)) {
        Some(stronger) => (stronger.clone(), default_model(plan, stronger)),
        None => (agent.clone(), model.or_else(|| default_model(plan, &agent))),
    }
}

pub fn default_model(plan: &Plan, agent: &str) -> Option<String> {
    plan.agents.get(agent)?.model.clone()
}

/// One subagent's attempt at one item. `last_failure` is there only for a further attempt within a
/// pass, so the first attempt of a `retry` starts clean.
fn attempt(
    Start { id, last_failure, .. }: &Start,
    item: &Item,
    agent: &str,
    model: Option<String>,
    plan: &Plan,
    journal: &Journal,
) -> Result<ItemJob, JobError> {
    let ledger = &journal.ledger;
    let state = &ledger.items[id.index];
    let spec = ledger.spec_for(id.index);
    let placeholders = Placeholders::new(&ledger.header.columns);
    let spec = content::for_agent(spec, plan.agents.get(agent), &placeholders, item);
    let mut follow_ups = conversation::exchanges(journal, id.index)?;
    let asked = spec.task.iter().chain(follow_ups.iter().map(|exchange| &exchange.message));
    let documents = content::files(asked, &placeholders, item)?;

    // Edits that conflicted would conflict again, so the subagent starts from the project as it is.
    let had_conflict = state.turn.phase.reason() == Some(Reason::Conflict);
    let has_earlier_held_edits = state.earlier_held_turn().is_some();
    if let Some(follow_up) = follow_ups.last_mut() {
        // With `{{item}}` in it, the message counts as a whole task, and is checked as one.
        let task = Some(format!("{{{{item}}}}{}", follow_up.message));
        placeholders.check_values(&TaskSpec { task, ..TaskSpec::default() }, item)?;
        follow_up.were_edits_discarded |=
            had_conflict && !has_earlier_held_edits && !state.has_applied_edits();
    }
    let is_follow_up = !follow_ups.is_empty();
    let builds_on_last_attempt = !had_conflict && (is_follow_up || last_failure.is_some());
    let earlier = starting_edits(state, builds_on_last_attempt, journal)?;

    let opening = layout::first_prompt(plan.layout_of(agent), &spec, &placeholders, item);
    let failure = last_failure.as_ref();
    let mut text = prompt::replay(opening.text, &spec, &placeholders, item, &follow_ups, failure);
    let is_new_agent = ledger.provenance.agent_name(state).is_some_and(|last| last != agent);
    let mut resumption = None;
    if is_new_agent && failure.is_some() && !had_conflict {
        let weaker_answer = last_outcome(journal, id.index)?.answer;
        text = format!("{text}\n{}", prompt::escalation(&weaker_answer));
    } else if !is_new_agent && !had_conflict {
        let follow_up = follow_ups
            .last()
            .map(|exchange| (exchange, prompt::follow_up(&spec, &placeholders, item, exchange)));
        resumption = conversation_to_resume(id.index, failure, follow_up, journal)?;
    }

    let mut instructions = String::new();
    if spec.edit {
        instructions = prompt::for_item(&spec, &placeholders, item);
        for follow_up in &follow_ups {
            instructions.extend(["\n", &placeholders.fill(&follow_up.message, item)]);
        }
    }
    let shared_bytes = if ledger.items.len() > 1 { opening.shared_bytes } else { 0 };
    Ok(ItemJob {
        prompt: Prompt { model, text, shared_bytes, documents },
        protect: protected_paths(id.index, item, &spec, &instructions, ledger),
        instructions,
        resumption,
        schema: spec.result_schema.clone(),
        verify: spec.verify.as_ref().map(|command| verify::script(command, &placeholders, item)),
        items_command: items_command_job(ledger, Some(item)),
        earlier_edits: earlier.files,
        earlier_ignored: earlier.ignored,
        needs_earlier_edits: has_earlier_held_edits || (is_follow_up && failure.is_none()),
    })
}

/// The edits that are put into the workspace before the subagent starts. Whatever passes next
/// replaces the item's held edits, so those are always among them.
fn starting_edits(
    item: &ItemState,
    builds_on_last_attempt: bool,
    journal: &Journal,
) -> Result<Changes, StoreError> {
    let held =
        journal.changes_at(item.earlier_held_turn().and_then(|turn| turn.unapplied_changes()))?;
    if builds_on_last_attempt {
        let latest = journal.changes_at(item.latest_changes())?;
        if stores_all_files_of(&latest, &held) {
            return Ok(latest);
        }
    }
    Ok(held)
}

/// The stored conversation that the agent can go on with, and the message to add to it.
fn conversation_to_resume(
    index: usize,
    last_failure: Option<&Failure>,
    follow_up: Option<(&Exchange, String)>,
    journal: &Journal,
) -> Result<Option<Resumption>, StoreError> {
    if let Some(failure) = last_failure {
        // What failed a check is mended by the subagent that knows it. Any other failure may have
        // left its conversation in pieces.
        let failed = last_outcome(journal, index)?;
        if failed_a_check(&failed) {
            let message = prompt::retry(failure);
            return Ok(failed
                .conversation
                .map(|conversation| Resumption { conversation, message }));
        }
    }
    let Some((exchange, message)) = follow_up else { return Ok(None) };
    let stored = exchange.end.as_ref().and_then(|end| end.outcome.conversation.clone());
    Ok(stored.map(|conversation| Resumption { conversation, message }))
}

fn protect_patterns(spec: &TaskSpec, placeholders: &Placeholders, item: &Item) -> Vec<String> {
    // A value names a file as it is spelled, whatever it would mean in a pattern.
    let escaped = |name: &str| Some(globset::escape(&placeholders.value(name, item)?).into());
    spec.protect.iter().map(|pattern| template::fill(pattern, escaped)).collect()
}

/// The patterns of `protect`, and the scripts and tests that the item's checks run by name.
fn protected_paths(
    index: usize,
    item: &Item,
    spec: &TaskSpec,
    instructions: &str,
    ledger: &Ledger,
) -> Vec<String> {
    let placeholders = Placeholders::new(&ledger.header.columns);
    let mut patterns = protect_patterns(spec, &placeholders, item);
    if !spec.edit {
        return patterns;
    }
    let gate = gate_spec(ledger, index);
    let checks = [&spec.verify, &gate.verify_all, &gate.verify].map(Option::as_deref);
    let commands: BTreeSet<_> =
        checks.into_iter().flatten().chain(ledger.findings_command()).collect();
    let project = &ledger.header.project;
    for command in commands {
        let scripts =
            verify::protected_scripts(command, &placeholders, item, instructions, project);
        patterns.extend(scripts);
    }
    patterns
}

/// The run's `items_command`, if it is a check. With an item, it reports only what that one answers for.
fn items_command_job(ledger: &Ledger, item: Option<&Item>) -> Option<ItemsCommandJob> {
    let script = verify::plain_script(ledger.findings_command()?);
    Some(ItemsCommandJob { script, is_check: true, file: item.map(|item| item.cell(0).to_owned()) })
}

/// This is false if a file that both changed was not stored the second time, as one with a credential is not.
fn stores_all_files_of(later: &Changes, earlier: &Changes) -> bool {
    let stored: HashSet<_> = later.files.iter().map(|file| &file.path).collect();
    let unstored: HashSet<_> = later.paths.iter().filter(|path| !stored.contains(path)).collect();
    !earlier.paths.iter().any(|path| unstored.contains(path))
}

fn failed_a_check(outcome: &Outcome) -> bool {
    use Reason::{InvalidResult, ProtectedPath, Rejected, VerifyFailed};
    outcome.failure().is_some_and(|failure| {
        matches!(failure.reason, VerifyFailed | InvalidResult | ProtectedPath | Rejected)
    })
}

/// The spec that has the gate's command: the run's own, if the run has a gate, and else the item's.
pub fn gate_spec(ledger: &Ledger, index: usize) -> &TaskSpec {
    match Gate::of_run(ledger) {
        Gate::None => ledger.spec_for(index),
        Gate::Verify | Gate::VerifyAll | Gate::Findings => &ledger.pass.spec,
    }
}

/// Which commands a check of the merge queue runs.
#[derive(Clone, Copy)]
pub struct CheckCommands {
    /// `verify_all`, or else `verify`.
    pub gate: bool,
    pub items_command: bool,
}

/// The gate, on the project with a set of edits. It runs where the subagent of the set's
/// `last_item` ran, and with that item's answer and variables.
pub fn gate_check(
    last_item: Option<usize>,
    dry_run: DryRun,
    commands: CheckCommands,
    plan: &Plan,
    journal: &Journal,
) -> Result<Job, StoreError> {
    let ledger = &journal.ledger;
    let index = last_item.unwrap_or_default();
    let item = journal.item(index)?;
    let spec = ledger.spec_for(index);
    let placeholders = Placeholders::new(&ledger.header.columns);
    let (mut agent, _) = placeholders.agent_and_model(spec, &item);
    if !plan.agents.contains_key(&agent) {
        agent = plan.agents.keys().next().cloned().unwrap_or_default();
    }
    let gate = gate_spec(ledger, index);
    let (name, command, stdin) = match &gate.verify_all {
        Some(command) => (CheckName::VerifyAll, Some(command), String::new()),
        None => {
            (CheckName::Verify, gate.verify.as_ref(), last_outcome(journal, index)?.checked_text())
        }
    };
    let mut script = None;
    if commands.gate {
        script = command.map(|command| verify::script(command, &placeholders, &item));
    }
    // With edits in place, a missing program may be their doing.
    if last_item.is_some()
        && let Some(script) = &mut script
    {
        script.programs.clear();
    }
    let task = prompt::for_item(spec, &placeholders, &item);
    let items_command = if commands.items_command { items_command_job(ledger, None) } else { None };
    Ok(Job {
        id: AttemptId { index, number: ledger.items[index].attempts },
        agent,
        timeout: plan.spec.timeout_seconds.map(Duration::from_secs),
        start_commit: dry_run.base.commit,
        kind: JobKind::Check(CheckJob {
            name,
            script,
            items_command,
            stdin,
            task,
            edits: dry_run.file_changes,
        }),
        ..Job::default()
    })
}

pub fn last_outcome(journal: &Journal, index: usize) -> Result<Outcome, StoreError> {
    Ok(journal.last_attempt(index)?.map(|end| end.outcome).unwrap_or_default())
}
