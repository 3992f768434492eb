//! What a worker is asked to do.

use std::collections::HashSet;
use std::time::Duration;

use super::merger::Trial;
use super::scheduler::Start;
use crate::domain::attempt::AttemptId;
use crate::domain::changes::Changes;
use crate::domain::outcome::{Outcome, Reason};
use crate::domain::template;
use crate::plan::placeholders::Placeholders;
use crate::plan::{Plan, layout, prompt, rounds, verify};
use crate::store::StoreError;
use crate::store::journal::Journal;
use crate::store::ledger::Phase;
use crate::worker::protocol::{
    BatchJob, CheckJob, CheckName, ItemJob, Job, JobKind, Member, Prompt, Resumption,
};

/// What the scheduler has chosen, as a job.
pub fn of(
    start: &Start,
    plan: &Plan,
    journal: &Journal,
    snapshot: &str,
) -> Result<Job, StoreError> {
    let job = match start {
        Start { id, .. } if journal.ledger.part(id.index).is_some() => part(*id, plan, journal)?,
        Start { with, .. } if with.is_empty() => attempt(start, plan, journal)?,
        Start { .. } => batch(start, plan, journal)?,
    };
    Ok(Job { snapshot: snapshot.to_owned(), ..job })
}

/// One subagent's share of `combine`.
fn part(id: AttemptId, plan: &Plan, journal: &Journal) -> Result<Job, StoreError> {
    let (agent, model) = plan.roles.combiner.clone().unwrap_or_default();
    let model = model.or_else(|| default_model(plan, &agent));
    let prompt = Prompt { model, text: rounds::prompt(journal, id.index)?, shared_bytes: 0 };
    let kind = JobKind::Summary(prompt);
    Ok(Job { id, agent, timeout: Some(plan.timeout), kind, ..Job::default() })
}

/// Several items for one subagent, with the settings of the first.
fn batch(start: &Start, plan: &Plan, journal: &Journal) -> Result<Job, StoreError> {
    let work = journal.ledger.work_for(start.id.index);
    let placeholders = Placeholders::new(&journal.ledger.header.columns);
    let chosen = placeholders.agent_and_model(&work, &journal.item(start.id.index)?);
    let (agent, model) = escalate(chosen, start.rung, plan);
    let (mut text, mut members) = (prompt::batch_opening(&work), Vec::new());
    let shared_bytes = text.len();
    for &id in [&start.id].into_iter().chain(&start.with) {
        let item = journal.item(id.index)?;
        text += &prompt::batch_line(&work, &placeholders, id.index, &item);
        let verify =
            work.verify.as_ref().map(|command| verify::script(command, &placeholders, &item));
        members.push(Member { id, verify });
    }
    let prompt = Prompt { model, text, shared_bytes };
    let kind = JobKind::Batch(BatchJob { prompt, schema: work.result_schema.clone(), members });
    let timeout = work.timeout_seconds.map(Duration::from_secs);
    Ok(Job { id: start.id, agent, timeout, kind, ..Job::default() })
}

/// The agent and model that run an item after it has been escalated `rung` times.
fn escalate(
    (agent, model): (String, Option<String>),
    rung: usize,
    plan: &Plan,
) -> (String, Option<String>) {
    let stronger = rung.checked_sub(1).and_then(|at| plan.roles.ladder(&agent).get(at));
    let (agent, model) = stronger.map_or((agent.clone(), model), |name| (name.clone(), None));
    let model = model.or_else(|| default_model(plan, &agent));
    (agent, model)
}

fn default_model(plan: &Plan, agent: &str) -> Option<String> {
    plan.agents.get(agent)?.model.clone()
}

/// A subagent's attempt, or the check of its stored result.
fn attempt(
    Start { id, rung, earlier, is_recheck, .. }: &Start,
    plan: &Plan,
    journal: &Journal,
) -> Result<Job, StoreError> {
    let (item, ledger) = (journal.item(id.index)?, &journal.ledger);
    let work = ledger.work_for(id.index);
    let placeholders = Placeholders::new(&ledger.header.columns);
    let (agent, model) = escalate(placeholders.agent_and_model(&work, &item), *rung, plan);
    let is_handed_over = ledger.agent_of(id.index).is_some_and(|last| last != agent);
    let mut exchanges = journal.exchanges(id.index)?;
    let entry = &ledger.entries[id.index];
    let starts_afresh = entry.phase == Phase::Waiting(Reason::Conflict)
        || entry.failed_for() == Some(Reason::Conflict);
    let builds_on_last =
        *is_recheck || (!starts_afresh && (earlier.is_some() || !exchanges.is_empty()));
    let latest = builds_on_last.then(|| journal.latest_changes(id.index)).transpose()?;
    // Whatever passes next replaces the held edits, so it has to have them in it.
    let held = journal.held_changes(id.index)?.filter(|_| !is_recheck);
    let needs_earlier_edits = held.is_some() || (earlier.is_none() && !exchanges.is_empty());
    if let Some(last) = exchanges.last_mut() {
        last.were_edits_discarded |= starts_afresh && held.is_none() && !entry.has_landed();
    }
    let changes = latest.filter(|it| held.as_ref().is_none_or(|held| keeps(it, held))).or(held);
    let last =
        (*is_recheck || earlier.is_some()).then(|| last_outcome(journal, id.index)).transpose()?;
    let opening = layout::opening(plan.layout_of(&agent), &work, &placeholders, &item);
    let mut prompt =
        prompt::replay(opening.text, &work, &placeholders, &item, &exchanges, earlier.as_ref());
    if let Some(last) = last.as_ref().filter(|_| is_handed_over && !starts_afresh) {
        prompt = format!("{prompt}\n{}", prompt::escalation(&last.answer));
    }
    // What failed a check is mended by the subagent that knows it. Any other failure may have left
    // its conversation in pieces.
    let resumption = match (
        last.as_ref().filter(|last| failed_a_check(last)).zip(earlier.as_ref()),
        exchanges.last(),
    ) {
        _ if starts_afresh || is_handed_over => None,
        (Some((last, failure)), _) => last.conversation.clone().zip(Some(prompt::retry(failure))),
        (None, Some(exchange)) => (exchange.end.as_ref())
            .and_then(|end| end.outcome.conversation.clone())
            .zip(Some(prompt::follow_up(&work, &placeholders, &item, exchange))),
        (None, None) => None,
    };
    // A value names a file as it is spelled, whatever it would mean in a pattern.
    let protected = |pattern: &String| {
        template::fill(pattern, |name| {
            Some(globset::escape(&placeholders.value(name, &item)?).into())
        })
    };
    let verify = work.verify.as_ref().map(|command| verify::script(command, &placeholders, &item));
    let changes = changes.unwrap_or_default();
    let kind = if *is_recheck {
        JobKind::Check(CheckJob {
            name: CheckName::Verify,
            script: verify,
            stdin: last.unwrap_or_default().checked_text(),
            task: prompt,
            edits: changes.files,
        })
    } else {
        let shared_bytes = if ledger.entries.len() > 1 { opening.shared_bytes } else { 0 };
        JobKind::Item(ItemJob {
            prompt: Prompt { model, text: prompt, shared_bytes },
            resumption: resumption
                .map(|(conversation, message)| Resumption { conversation, message }),
            schema: work.result_schema.clone(),
            verify,
            protect: work.protect.iter().map(protected).collect(),
            earlier_edits: changes.files,
            earlier_ignored: changes.ignored,
            needs_earlier_edits,
        })
    };
    let timeout = work.timeout_seconds.map(Duration::from_secs);
    Ok(Job { id: *id, agent, timeout, kind, ..Job::default() })
}

/// False if a file that both changed was not stored the second time, as one with a credential is not.
fn keeps(later: &Changes, earlier: &Changes) -> bool {
    let mut unstored: HashSet<_> = later.paths.iter().collect();
    later.files.iter().for_each(|file| _ = unstored.remove(&file.path));
    !earlier.paths.iter().any(|path| unstored.contains(path))
}

fn failed_a_check(outcome: &Outcome) -> bool {
    use Reason::{InvalidResult, ProtectedPath, VerifyFailed};
    outcome.failure().is_some_and(|failure| {
        matches!(failure.reason, VerifyFailed | InvalidResult | ProtectedPath)
    })
}

/// The combined check, on the project with a batch of edits. It runs where `last`'s subagent ran,
/// and as its `verify` did.
pub fn check(
    last: Option<usize>,
    trial: Trial,
    plan: &Plan,
    journal: &Journal,
) -> Result<Job, StoreError> {
    let (index, ledger) = (last.unwrap_or_default(), &journal.ledger);
    let (item, work) = (journal.item(index)?, ledger.work_for(index));
    let placeholders = Placeholders::new(&ledger.header.columns);
    let own = Some(placeholders.agent_and_model(&work, &item).0);
    let agent = own.filter(|name| plan.agents.contains_key(name));
    let (name, command, stdin) = match &work.verify_all {
        Some(command) => (CheckName::VerifyAll, Some(command), String::new()),
        None => {
            (CheckName::Verify, work.verify.as_ref(), last_outcome(journal, index)?.checked_text())
        }
    };
    let mut script = command.map(|command| verify::script(command, &placeholders, &item));
    // With edits in place, a missing program may be their doing.
    script.iter_mut().filter(|_| last.is_some()).for_each(|script| script.programs.clear());
    let task = prompt::for_item(&work, &placeholders, &item);
    Ok(Job {
        id: AttemptId { index, number: ledger.entries[index].attempts },
        agent: agent.or_else(|| plan.agents.keys().next().cloned()).unwrap_or_default(),
        timeout: plan.work.timeout_seconds.map(Duration::from_secs),
        snapshot: trial.base.commit,
        kind: JobKind::Check(CheckJob { name, script, stdin, task, edits: trial.steps }),
        ..Job::default()
    })
}

pub fn last_outcome(journal: &Journal, index: usize) -> Result<Outcome, StoreError> {
    Ok(journal.last_attempt(index)?.map(|end| end.outcome).unwrap_or_default())
}
