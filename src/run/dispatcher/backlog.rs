//! What the scheduler has to know of a pass's items to order, batch, escalate and pay for them.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use crate::agent::account::Payer;
use crate::config::Settings;
use crate::domain::item::MAX_ITEM_BYTES;
use crate::domain::outcome::{Budget, Reason, Usage};
use crate::plan::content;
use crate::plan::items::stamps::Stamper;
use crate::plan::placeholders::Placeholders;
use crate::plan::{AgentAndModel, Plan, layout, prompt};
use crate::run::decision::PassItems;
use crate::run::scheduler::{Backlog, FirstJob, JobClass, Profile, QueuedItem};
use crate::store::StoreError;
use crate::store::event::JournalEvent;
use crate::store::journal::{Journal, OwnedJournal};
use crate::store::ledger::{Ledger, Phase};
use crate::store::views::costs;

/// Some CLIs print nothing until they end. After this long, they have signed in.
const LOGIN_HEAD_START: Duration = Duration::from_secs(10);
/// The others take as long to start, so this has only to cover the wait for a first token.
const CACHE_HEAD_START: Duration = Duration::from_secs(5);
/// A smaller first wave saves too little by caching to be held up.
const SMALLEST_CACHED_WAVE: usize = 4;
/// With the built-in agent's own text, this makes the 1,024 tokens that providers cache at the least.
const SHORTEST_CACHED_TASK: usize = 3000;

pub fn backlog(
    journal: &Journal,
    plan: &Plan,
    pass_items: &PassItems,
    budget: Budget,
) -> Result<Backlog, StoreError> {
    let mut queue = queued_items(journal, plan, pass_items)?;
    let leaders = login_leaders(journal, plan, &queue)?;
    queue.sort_by_key(|item| !leaders.contains(&item.index));
    let head_start = if leaders.is_empty() && warms_cache(journal, plan, &queue)? {
        (vec![queue[0].index], CACHE_HEAD_START)
    } else {
        (leaders, LOGIN_HEAD_START)
    };
    Ok(Backlog {
        queue,
        merge: pass_items.to_merge.clone(),
        head_start,
        // Working the costs out reads every item, and only a spending limit has a use for them.
        costs: if budget.is_limited() { known_costs(journal, plan)? } else { Vec::new() },
    })
}

/// The items to launch, with those that may share a batch side by side.
pub fn queued_items(
    journal: &Journal,
    plan: &Plan,
    pass_items: &PassItems,
) -> Result<Vec<QueuedItem>, StoreError> {
    let ledger = &journal.ledger;
    let placeholders = Placeholders::new(&ledger.header.columns);
    let mut queue = Vec::new();
    let mut specs = Vec::new();
    let mut groups = HashMap::new();
    for &index in &pass_items.to_launch {
        let item = &ledger.items[index];
        let spec = ledger.spec_for(index);
        let mut profile = profile_of(journal, plan, index)?;
        let level = interrupted_level(ledger, index).min(profile.max_escalation_level);
        let mut first_job = FirstJob::Attempt;
        if pass_items.to_recheck.contains(&index) {
            first_job = FirstJob::Recheck;
        } else if pass_items.to_review.contains(&index) {
            first_job = FirstJob::Review;
        } else if item.turn_count() == 1 && level > 0 {
            profile.escalation_level = level;
            // After a further launch, the stored failure is out of date.
            let last = match item.turn.phase {
                Phase::Interrupted(_) => journal.last_attempt(index)?,
                _ => None,
            };
            let failure = last.and_then(|end| end.outcome.failure().cloned());
            first_job = FirstJob::Escalation(failure.map(Box::new));
        } else if item.turn_count() == 1 && spec.items_per_subagent() > 1 {
            let item = journal.item(index)?;
            let agent = plan.agents.get(&placeholders.agent_and_model(spec, &item).0);
            let own = content::for_agent(spec, agent, &placeholders, &item);
            let mut bytes = prompt::batch_line(&own, &placeholders, index, &item).len() as u64;
            if own.task.as_ref().is_some_and(|task| placeholders.names_content(task)) {
                bytes += item.file_bytes().min(MAX_ITEM_BYTES as u64);
            }
            profile.bytes = bytes as u32;
            profile.batch_bytes =
                MAX_ITEM_BYTES.saturating_sub(prompt::batch_preamble(spec).len()) as u32;
            profile.batch_size = spec.items_per_subagent();
            let spec_id = specs.iter().position(|known| *known == spec).unwrap_or_else(|| {
                specs.push(spec);
                specs.len() - 1
            });
            // Group 0 is that of the items that run alone.
            let next = groups.len() + 1;
            profile.group = *groups.entry((spec_id, profile.agent_model_index)).or_insert(next);
        }
        queue.push(QueuedItem { index, profile, first_job });
    }
    queue.sort_by_key(|item| item.profile.group);
    Ok(queue)
}

/// Records the present state of the files that each item names. `refresh` compares with that, since
/// an answer is about the files as they were when its item was queued.
pub fn record_file_stamps(
    journal: &mut OwnedJournal,
    pass_items: &PassItems,
    settings: &Settings,
) -> Result<(), StoreError> {
    let mut stamper = Stamper::new(settings);
    for &index in &pass_items.to_launch {
        if pass_items.to_recheck.contains(&index)
            || pass_items.to_review.contains(&index)
            || journal.ledger.items[index].turn_count() > 1
        {
            continue;
        }
        let item = journal.item(index)?;
        let files = stamper.files_of(&item);
        if files != item.files {
            journal.append(JournalEvent::Restamped { index, files })?;
        }
    }
    Ok(())
}

pub fn agent_and_model_of(journal: &Journal, index: usize) -> Result<AgentAndModel, StoreError> {
    let placeholders = Placeholders::new(&journal.ledger.header.columns);
    Ok(placeholders.agent_and_model(journal.ledger.spec_for(index), &journal.item(index)?))
}

fn profile_of(journal: &Journal, plan: &Plan, index: usize) -> Result<Profile, StoreError> {
    // Most runs have one agent, and need not read every item to learn that.
    if plan.agent_models.len() == 1 {
        return Ok(Profile::default());
    }
    let agent_model = agent_and_model_of(journal, index)?;
    let chain = plan.roles.escalation_chain(&agent_model.0);
    let item = &journal.ledger.items[index];
    let answerer = journal.ledger.provenance.agent_name(item);
    // A follow-up goes to the agent that gave the answer.
    let escalation_level = match chain.iter().position(|name| answerer == Some(name)) {
        Some(at) if item.turn_count() > 1 => at + 1,
        _ => 0,
    };
    Ok(Profile {
        agent_model_index: index_in_plan(plan, &agent_model).unwrap_or(plan.agent_models.len()),
        escalation_level,
        max_escalation_level: chain.len(),
        ..Profile::default()
    })
}

fn index_in_plan(plan: &Plan, agent_model: &AgentAndModel) -> Option<usize> {
    plan.agent_models.iter().position(|known| known == agent_model)
}

/// How far the item had been escalated when a stop cut it short, if it is still asked the same.
fn interrupted_level(ledger: &Ledger, index: usize) -> usize {
    let turn = &ledger.items[index].turn;
    let was_cut_short = matches!(
        turn.phase,
        Phase::Interrupted(_) | Phase::Cancelled | Phase::Failed(Reason::Quota | Reason::Auth)
    );
    match ledger.settings_of(index) {
        Some(before)
            if was_cut_short && before.spec.cache_key() == ledger.spec_for(index).cache_key() =>
        {
            turn.origin.escalation_level.into()
        }
        _ => 0,
    }
}

/// The first item of each agent that uses a stored login, which that item may have to renew.
fn login_leaders(
    journal: &Journal,
    plan: &Plan,
    queue: &[QueuedItem],
) -> Result<Vec<usize>, StoreError> {
    let uses_login = |(name, model): &AgentAndModel| {
        let agent = plan.agents.get(name);
        agent.is_some_and(|it| it.payer(model.as_deref().or(it.model.as_deref())) == Payer::Login)
    };
    let mut leaderless: BTreeSet<_> = plan
        .agent_models
        .iter()
        .filter(|agent_model| uses_login(agent_model))
        .map(|(name, _)| name)
        .collect();
    let mut leaders = Vec::new();
    for item in queue.iter().filter(|item| !matches!(item.first_job, FirstJob::Recheck)) {
        if leaderless.is_empty() {
            break;
        }
        let agent_model = agent_and_model_of(journal, item.index)?;
        if uses_login(&agent_model) && leaderless.remove(&agent_model.0) {
            leaders.push(item.index);
        }
    }
    Ok(leaders)
}

/// A provider caches a prefix only once it has begun to answer, so a first wave that starts all at
/// once pays for that prefix in each request. This says whether a head start for one is worth it.
fn warms_cache(journal: &Journal, plan: &Plan, queue: &[QueuedItem]) -> Result<bool, StoreError> {
    let Some(first) = queue.first() else { return Ok(false) };
    let spec = journal.ledger.spec_for(first.index);
    let wave = queue.len().div_ceil(spec.items_per_subagent()).min(plan.max_parallel);
    if wave < SMALLEST_CACHED_WAVE || matches!(first.first_job, FirstJob::Recheck) {
        return Ok(false);
    }
    // A remote subagent may first wait for a node, and the others' nodes would be asked for too late.
    Ok(plan.agents.get(&agent_and_model_of(journal, first.index)?.0).is_some_and(|agent| {
        let is_long = !agent.is_builtin() || layout::common_bytes(spec) >= SHORTEST_CACHED_TASK;
        agent.preset.is_some() && !agent.is_remote() && is_long
    }))
}

/// What jobs like this pass's have cost in earlier ones.
fn known_costs(journal: &Journal, plan: &Plan) -> Result<Vec<(JobClass, Usage)>, StoreError> {
    let mut known = Vec::new();
    for sample in costs::samples(&journal.ledger, &plan.spec) {
        if sample.is_one_attempt
            && let Some(agent_model_index) =
                index_in_plan(plan, &agent_and_model_of(journal, sample.indexes[0])?)
        {
            let count = sample.indexes.len();
            known.push((
                JobClass::Items { agent_model_index, escalation_level: 0, count },
                sample.usage,
            ));
        }
    }
    for (agent_model_index, (name, _)) in plan.agent_models.iter().enumerate() {
        for (below, stronger) in plan.roles.escalation_chain(name).iter().enumerate() {
            let class =
                JobClass::Items { agent_model_index, escalation_level: below + 1, count: 1 };
            let totals = journal.ledger.provenance.agents.iter();
            let own = totals.filter(|total| total.agent == *stronger && total.items > 0);
            let means = own.map(|total| total.usage.share(0, total.items));
            known.extend(means.filter(|mean| mean.tokens() > Some(0)).map(|mean| (class, mean)));
        }
    }
    Ok(known)
}
