//! What the scheduler has to know of a pass's items to batch them, escalate them and pay for them.

use std::collections::HashMap;

use super::admission::Pass;
use super::scheduler::{Kind, Profile};
use crate::domain::item::MAX_ITEM_BYTES;
use crate::domain::outcome::{Reason, Usage};
use crate::plan::placeholders::Placeholders;
use crate::plan::{Pairing, Plan, prompt};
use crate::store::StoreError;
use crate::store::journal::Journal;
use crate::store::ledger::{Ledger, Phase};

pub fn add(Pass { journal, plan, agenda, .. }: &mut Pass) -> Result<(), StoreError> {
    let ledger = &journal.ledger;
    let placeholders = Placeholders::new(&ledger.header.columns);
    let (mut works, mut groups, mut group_of) = (Vec::new(), HashMap::new(), HashMap::new());
    for &index in &agenda.launch {
        let work = ledger.work_for(index);
        let is_plain = ledger.turns_of(index) == 1 && !agenda.recheck.contains(&index);
        let may_batch = work.items_per_subagent() > 1 && is_plain;
        if !may_batch && plan.pairings.len() == 1 {
            continue;
        }
        let mut profile = alone(journal, plan, index)?;
        if is_plain && let Some(rung) = interrupted_rung(ledger, index) {
            profile.rung = rung.min(profile.top_rung);
        }
        if is_plain && profile.rung > 0 {
            // After a further launch, the stored failure is no longer the item's latest word.
            let last = journal.last_attempt(index)?;
            let last = last.filter(|_| matches!(ledger.entries[index].phase, Phase::Unfinished(_)));
            agenda.escalated.push((index, last.and_then(|end| end.outcome.failure().cloned())));
        } else if may_batch {
            let room = MAX_ITEM_BYTES.saturating_sub(prompt::batch_opening(&work).len());
            let bytes =
                prompt::batch_line(&work, &placeholders, index, &journal.item(index)?).len();
            (profile.room, profile.bytes) = (room as u32, bytes as u32);
            profile.batch_size = work.items_per_subagent();
            let known = works.iter().position(|known| *known == work);
            let (at, next) = (known.unwrap_or(works.len()), groups.len());
            works.extend(known.is_none().then_some(work));
            profile.group = *groups.entry((at, profile.pairing)).or_insert(next);
            group_of.insert(index, profile.group);
        }
        agenda.profiles.push((index, profile));
    }
    agenda.launch.sort_by_key(|index| group_of.get(index));
    agenda.costs = known_costs(journal, plan)?;
    Ok(())
}

/// For an item that is in no batch.
pub fn alone(journal: &Journal, plan: &Plan, index: usize) -> Result<Profile, StoreError> {
    let (ledger, pairing) = (&journal.ledger, pairing_of(journal, index)?);
    let ladder = plan.roles.ladder(&pairing.0);
    // A follow-up goes to the agent that gave the answer.
    let answerer = ledger.agent_of(index).filter(|_| ledger.turns_of(index) > 1);
    Ok(Profile {
        pairing: position(plan, &pairing).unwrap_or(plan.pairings.len()),
        rung: ladder.iter().position(|name| answerer == Some(name)).map_or(0, |at| at + 1),
        top_rung: ladder.len(),
        ..Profile::default()
    })
}

pub fn pairing_of(journal: &Journal, index: usize) -> Result<Pairing, StoreError> {
    let placeholders = Placeholders::new(&journal.ledger.header.columns);
    Ok(placeholders.agent_and_model(&journal.ledger.work_for(index), &journal.item(index)?))
}

fn position(plan: &Plan, pairing: &Pairing) -> Option<usize> {
    plan.pairings.iter().position(|known| known == pairing)
}

/// How far up its ladder the item was when a stop cut it short, if it is still asked the same.
fn interrupted_rung(ledger: &Ledger, index: usize) -> Option<usize> {
    let entry = &ledger.entries[index];
    let was_cut_short = matches!(
        entry.phase,
        Phase::Unfinished(_) | Phase::Cancelled | Phase::Failed(Reason::Quota | Reason::Auth)
    );
    let terms = ledger.terms_of(index).filter(|_| was_cut_short)?;
    (terms.work.cache_key() == ledger.work_for(index).cache_key()).then_some(entry.rung.into())
}

/// What jobs like this pass's have cost in earlier ones.
fn known_costs(journal: &Journal, plan: &Plan) -> Result<Vec<(Kind, Usage)>, StoreError> {
    let (ledger, mut costs) = (&journal.ledger, Vec::new());
    for sample in ledger.samples(&plan.work).into_iter().filter(|sample| sample.is_one_attempt) {
        let own = position(plan, &pairing_of(journal, sample.indexes[0])?);
        let kind = own.map(|pairing| Kind::Items { pairing, rung: 0, count: sample.indexes.len() });
        costs.extend(kind.map(|kind| (kind, sample.usage)));
    }
    for (pairing, (name, _)) in plan.pairings.iter().enumerate() {
        for (below, stronger) in plan.roles.ladder(name).iter().enumerate() {
            let kind = Kind::Items { pairing, rung: below + 1, count: 1 };
            let tallies = ledger.tallies.iter().filter(|it| it.agent == *stronger && it.items > 0);
            let means = tallies.map(|tally| tally.usage.share(0, tally.items));
            costs.extend(means.filter(|mean| mean.tokens() > Some(0)).map(|mean| (kind, mean)));
        }
    }
    Ok(costs)
}
