//! What a worker is asked to do.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use crate::agent::spec::AgentSpec;
use crate::domain::attempt::AttemptId;
use crate::domain::changes::Changes;
use crate::domain::item::Item;
use crate::domain::outcome::{Failure, Outcome, Reason};
use crate::domain::request::TaskSpec;
use crate::domain::template;
use crate::plan::content::{self, NoFile};
use crate::plan::placeholders::Placeholders;
use crate::plan::review::MAX_REVIEWED_BYTES;
use crate::plan::{MissingValue, Pairing, Plan, layout, prompt, rounds, verify};
use crate::run::gate::Gate;
use crate::run::landing::snapshot::TrialMerge;
use crate::run::scheduler::{JobType, Start};
use crate::store::StoreError;
use crate::store::journal::Journal;
use crate::store::ledger::Ledger;
use crate::store::views::conversation;
use crate::worker::protocol::{
    BatchJob, CheckJob, CheckName, Checker, ItemJob, Job, JobKind, Member, Prompt, Resumption,
};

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
}

impl From<JobError> for Failure {
    fn from(error: JobError) -> Self {
        match error {
            JobError::NoFile(_) => Self::declined(Reason::Unreadable, error.to_string()),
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
    placeholders.check_values(&spec, &item)?;
    let (agent, model) = escalate(placeholders.agent_and_model(&spec, &item), start, plan);
    let kind = if start.job == JobType::Recheck {
        JobKind::Check(CheckJob {
            name: CheckName::Verify,
            script: spec
                .verify
                .as_ref()
                .map(|command| verify::script(command, &placeholders, &item)),
            stdin: last_outcome(journal, id.index)?.checked_text(),
            task: prompt::for_item(&spec, &placeholders, &item),
            edits: journal.changes_at(journal.ledger.items[id.index].latest_changes())?.files,
            checker: checker(&journal.ledger, Some(&item)),
        })
    } else if start.with.is_empty() {
        JobKind::Item(attempt(start, &agent, model, plan, journal)?.into())
    } else {
        JobKind::Batch(batch(start, plan.agents.get(&agent), model, journal)?)
    };
    let timeout = spec.timeout_seconds.map(Duration::from_secs);
    Ok(Job { id, agent, timeout, kind, ..Job::default() })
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
    let mut text = prompt::batch_preamble(&spec);
    let shared_bytes = text.len();
    let mut members = Vec::new();
    let mut documents = Vec::new();
    for &id in [&start.id].into_iter().chain(&start.with) {
        let item = journal.item(id.index)?;
        placeholders.check_values(&spec, &item)?;
        let spec = content::for_agent(&spec, agent, &placeholders, &item);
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
fn escalate((agent, model): Pairing, start: &Start, plan: &Plan) -> Pairing {
    let ladder = plan.roles.escalation_chain(&agent);
    match start.escalation_level.checked_sub(1).and_then(|at| ladder.get(at)) {
        Some(stronger) => (stronger.clone(), default_model(plan, stronger)),
        None => (agent.clone(), model.or_else(|| default_model(plan, &agent))),
    }
}

pub fn default_model(plan: &Plan, agent: &str) -> Option<String> {
    plan.agents.get(agent)?.model.clone()
}

/// One subagent's attempt at one item.
fn attempt(
    Start { id, last_failure, .. }: &Start,
    agent: &str,
    model: Option<String>,
    plan: &Plan,
    journal: &Journal,
) -> Result<ItemJob, JobError> {
    let ledger = &journal.ledger;
    let state = &ledger.items[id.index];
    let item = journal.item(id.index)?;
    let spec = ledger.spec_for(id.index);
    let placeholders = Placeholders::new(&ledger.header.columns);
    let spec = content::for_agent(&spec, plan.agents.get(agent), &placeholders, &item);
    let mut exchanges = conversation::exchanges(journal, id.index)?;
    let asked = spec.task.iter().chain(exchanges.iter().map(|exchange| &exchange.message));
    let documents = content::files(asked, &placeholders, &item)?;
    if let Some(exchange) = exchanges.last() {
        let task = Some(format!("{{{{item}}}}{}", exchange.message));
        placeholders.check_values(&TaskSpec { task, ..TaskSpec::default() }, &item)?;
    }
    let is_follow_up = !exchanges.is_empty();
    // Edits that conflicted would conflict again, so the subagent starts from the project as it is.
    let starts_afresh = state.turn.phase.reason() == Some(Reason::Conflict);
    let is_new_agent = ledger.provenance.agent_name(state).is_some_and(|last| last != agent);

    // Whatever passes next replaces the held edits, so it has to have them in it.
    let held =
        state.held_turn().map(|turn| journal.changes_at(turn.unapplied_changes())).transpose()?;
    let needs_earlier_edits = held.is_some() || (is_follow_up && last_failure.is_none());
    let mut changes = held.clone().unwrap_or_default();
    if !starts_afresh && (is_follow_up || last_failure.is_some()) {
        let latest = journal.changes_at(state.latest_changes())?;
        if keeps(&latest, &changes) {
            changes = latest;
        }
    }
    if let Some(last) = exchanges.last_mut() {
        last.were_edits_discarded |= starts_afresh && held.is_none() && !state.has_applied_edits();
    }

    let opening = layout::first_prompt(plan.layout_of(agent), &spec, &placeholders, &item);
    let mut text = prompt::replay(
        opening.text,
        &spec,
        &placeholders,
        &item,
        &exchanges,
        last_failure.as_ref(),
    );
    let last =
        if last_failure.is_some() { last_outcome(journal, id.index)? } else { Outcome::default() };
    if last_failure.is_some() && is_new_agent && !starts_afresh {
        text = format!("{text}\n{}", prompt::escalation(&last.answer));
    }
    let resumption = match (last_failure, exchanges.last()) {
        _ if starts_afresh || is_new_agent => None,
        // What failed a check is mended by the subagent that knows it. Any other failure may have
        // left its conversation in pieces.
        (Some(failure), _) if failed_a_check(&last) => {
            last.conversation.zip(Some(prompt::retry(failure)))
        }
        (_, Some(exchange)) => (exchange.end.as_ref())
            .and_then(|end| end.outcome.conversation.clone())
            .zip(Some(prompt::follow_up(&spec, &placeholders, &item, exchange))),
        (_, None) => None,
    };
    // A value names a file as it is spelled, whatever it would mean in a pattern.
    let protected = |pattern: &String| {
        template::fill(pattern, |name| {
            Some(globset::escape(&placeholders.value(name, &item)?).into())
        })
    };
    let mut protect: Vec<_> = spec.protect.iter().map(protected).collect();
    let mut instructions = String::new();
    if spec.edit {
        instructions = prompt::for_item(&spec, &placeholders, &item);
        for exchange in &exchanges {
            instructions.extend(["\n", &placeholders.fill(&exchange.message, &item)]);
        }
        let combined = combined_check_spec(ledger, id.index);
        let checker = ledger.checker().map(str::to_owned);
        let commands = [&spec.verify, &combined.verify_all, &combined.verify, &checker];
        for command in commands.into_iter().flatten().collect::<BTreeSet<_>>() {
            let project = &ledger.header.project;
            protect.extend(verify::protected_scripts(
                command,
                &placeholders,
                &item,
                &instructions,
                project,
            ));
        }
    }
    let shared_bytes = if ledger.items.len() > 1 { opening.shared_bytes } else { 0 };
    Ok(ItemJob {
        prompt: Prompt { model, text, shared_bytes, documents },
        instructions,
        resumption: resumption.map(|(conversation, message)| Resumption { conversation, message }),
        schema: spec.result_schema.clone(),
        verify: spec.verify.as_ref().map(|command| verify::script(command, &placeholders, &item)),
        checker: checker(ledger, Some(&item)),
        protect,
        earlier_edits: changes.files,
        earlier_ignored: changes.ignored,
        needs_earlier_edits,
    })
}

/// The run's `items_command`, if it is a check. With an item, it reports only what that one answers for.
fn checker(ledger: &Ledger, item: Option<&Item>) -> Option<Checker> {
    let script = verify::plain_script(ledger.checker()?);
    Some(Checker { script, is_check: true, file: item.map(|item| item.cell(0).to_owned()) })
}

/// This is false if a file that both changed was not stored the second time, as one with a credential is not.
fn keeps(later: &Changes, earlier: &Changes) -> bool {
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

/// The spec that has the command of the combined check: the run's own, if the run has a gate.
pub fn combined_check_spec(ledger: &Ledger, index: usize) -> Cow<'_, TaskSpec> {
    match Gate::of_run(ledger) {
        Gate::None => ledger.spec_for(index),
        Gate::Verify | Gate::VerifyAll | Gate::Findings => Cow::Borrowed(&ledger.pass.spec),
    }
}

/// Which commands a combined check runs.
#[derive(Clone, Copy)]
pub struct Commands {
    /// `verify_all`, or else `verify`.
    pub gate: bool,
    pub items_command: bool,
}

/// The combined check, on the project with a batch of edits. It runs where the subagent of the
/// batch's `last` item ran, and with that item's answer and variables.
pub fn combined_check(
    last: Option<usize>,
    trial: TrialMerge,
    runs: Commands,
    plan: &Plan,
    journal: &Journal,
) -> Result<Job, StoreError> {
    let ledger = &journal.ledger;
    let index = last.unwrap_or_default();
    let item = journal.item(index)?;
    let spec = ledger.spec_for(index);
    let placeholders = Placeholders::new(&ledger.header.columns);
    let (mut agent, _) = placeholders.agent_and_model(&spec, &item);
    if !plan.agents.contains_key(&agent) {
        agent = plan.agents.keys().next().cloned().unwrap_or_default();
    }
    let commands = combined_check_spec(ledger, index);
    let (name, command, stdin) = match &commands.verify_all {
        Some(command) => (CheckName::VerifyAll, Some(command), String::new()),
        None => (
            CheckName::Verify,
            commands.verify.as_ref(),
            last_outcome(journal, index)?.checked_text(),
        ),
    };
    let mut script =
        command.filter(|_| runs.gate).map(|command| verify::script(command, &placeholders, &item));
    // With edits in place, a missing program may be their doing.
    if let (Some(script), Some(_)) = (&mut script, last) {
        script.programs.clear();
    }
    let task = prompt::for_item(&spec, &placeholders, &item);
    let checker = checker(ledger, None).filter(|_| runs.items_command);
    Ok(Job {
        id: AttemptId { index, number: ledger.items[index].attempts },
        agent,
        timeout: plan.spec.timeout_seconds.map(Duration::from_secs),
        snapshot: trial.base.commit,
        kind: JobKind::Check(CheckJob { name, script, checker, stdin, task, edits: trial.steps }),
        ..Job::default()
    })
}

pub fn last_outcome(journal: &Journal, index: usize) -> Result<Outcome, StoreError> {
    Ok(journal.last_attempt(index)?.map(|end| end.outcome).unwrap_or_default())
}
