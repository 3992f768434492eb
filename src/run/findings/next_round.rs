//! Which items a report on the accumulated edits calls for.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use crate::domain::changes::{Changes, Edits};
use crate::domain::counts::Status;
use crate::domain::findings::{self, FindingIds, Findings};
use crate::domain::outcome::{Failure, Outcome, Reason, Usage, Verdict};
use crate::store::StoreError;
use crate::store::event::{AttemptEnd, JournalEvent, RoundsEnding, Survey};
use crate::store::journal::Journal;
use crate::store::ledger::{ItemState, Offset};

const SAMPLE_BYTES: usize = 1200;
const NOT_NEEDED: &str = "its edits were left out, since they clashed with those of another item, which fixed its findings too";
const CLASHED: &str = "its edits clash with those of another item, or with the project as it is now, so none were kept";

pub fn first_survey(findings: &Findings) -> JournalEvent {
    JournalEvent::Surveyed(Box::new(survey_of(findings)))
}

fn survey_of(findings: &Findings) -> Survey {
    let firsts = findings.values().filter_map(|own| own.first());
    let others = findings.values().flat_map(|own| own.iter().skip(1));
    let sample = findings::listed(firsts.chain(others), SAMPLE_BYTES);
    Survey { findings: FindingIds::of(findings), sample, ..Survey::default() }
}

/// The records for a report, the survey's own last. `clashed` are the items, in order, whose edits
/// could not be put together with the others'.
pub fn next_round(
    journal: &Journal,
    findings: &Findings,
    clashed: &[usize],
    max_rounds: usize,
) -> Result<Vec<JournalEvent>, StoreError> {
    let ledger = &journal.ledger;
    let mut survey = survey_of(findings);
    survey.ending = ending(journal, &survey.findings, max_rounds)?;
    let goes_on = survey.ending.is_none();
    let mut records = Vec::new();
    let mut latest_for_file = HashMap::new();
    for index in 0..ledger.items.len() {
        let item = journal.item(index)?;
        let has_findings = findings.contains_key(item.cell(0));
        let mut has_completed = ledger.items[index].status() == Status::Completed;
        if clashed.binary_search(&index).is_ok() && !(has_findings && goes_on) {
            // The item's own `verify` may pass only with its edits.
            has_completed = !has_findings && ledger.spec_for(index).verify.is_none();
            records.extend(drop_edits(journal, index, has_completed)?);
        }
        if !has_findings && !has_completed {
            survey.cleared.push(index);
        }
        latest_for_file.insert(item.cell(0).to_owned(), (index, item));
    }

    let mut given = Given { journal, surveys: HashMap::new() };
    let mut total = ledger.items.len();
    for (file, own) in findings {
        let item = findings::item(file, own);
        let mut needs_item = true;
        if let Some((index, earlier)) = latest_for_file.remove(file) {
            let state = &ledger.items[index];
            let has_changed = given.ids(index, file)? != survey.findings.in_file(file);
            let has_clashed = clashed.binary_search(&index).is_ok();
            if state.status() == Status::Completed && !has_clashed {
                // What a caller has taken back is paid for again only after a further call.
                let is_taken_back = matches!(state.edits(), Some(Edits::Undone | Edits::Discarded));
                let is_asked_for = ledger.findings.is_restarted && ledger.pass.covers(index);
                let is_left_alone =
                    state.was_cancelled_by_name() || (is_taken_back && !is_asked_for);
                needs_item = has_changed || !is_left_alone;
                // A pass for named items launches no further ones, so the item itself runs again.
                if is_taken_back && is_asked_for && !ledger.pass.only.is_empty() && goes_on {
                    needs_item = false;
                    survey.due.push(index);
                    records.push(JournalEvent::ItemFound { index, item: item.clone() });
                }
            } else {
                needs_item = false;
                let may_reopen = !state.was_cancelled_by_name() && state.fallback_turn().is_none();
                let is_open = has_clashed || state.status() == Status::Pending;
                if goes_on && (is_open || (has_changed && may_reopen)) {
                    survey.due.push(index);
                }
                if item.cells != earlier.cells {
                    records.push(JournalEvent::ItemFound { index, item: item.clone() });
                }
            }
        }
        if needs_item && goes_on {
            survey.due.push(total);
            records.push(JournalEvent::ItemFound { index: total, item });
            total += 1;
        }
    }
    survey.due.sort_unstable();
    records.push(JournalEvent::Surveyed(Box::new(survey)));
    Ok(records)
}

fn ending(
    journal: &Journal,
    now: &FindingIds,
    max_rounds: usize,
) -> Result<Option<RoundsEnding>, StoreError> {
    let state = &journal.ledger.findings;
    if now.count() == 0 {
        return Ok(None);
    }
    let is_waiting = |(index, item): (usize, &ItemState)| {
        item.status() == Status::Pending && !state.cleared.contains(&index)
    };
    // A round that a stop has cut short is still to be finished.
    if state.ending.is_some() || journal.ledger.items.iter().enumerate().any(is_waiting) {
        return Ok(state.ending);
    }
    let is_judged = state.has_launched_since_survey && !state.is_restarted;
    if is_judged && !journal.latest_survey()?.findings.has_any_gone(now) {
        return Ok(Some(RoundsEnding::FixedNothing));
    }
    Ok((state.rounds_in_a_row >= max_rounds).then_some(RoundsEnding::Limit))
}

/// A second verdict on an attempt whose edits clashed.
fn drop_edits(
    journal: &Journal,
    index: usize,
    is_fixed: bool,
) -> Result<Option<JournalEvent>, StoreError> {
    let Some(last) = journal.last_attempt(index)? else { return Ok(None) };
    // The attempt's usage is already counted.
    let mut outcome = Outcome { usage: Usage::default(), ..last.outcome };
    if is_fixed {
        outcome.changes = Some(Changes::default());
        outcome.warnings.push(NOT_NEEDED.into());
    } else {
        outcome.verdict = Verdict::Failed(Failure::new(Reason::Conflict, CLASHED));
    }
    let end = AttemptEnd { will_retry: false, replaces_verdict: true, outcome, ..last };
    Ok(Some(JournalEvent::AttemptEnded(Box::new(end))))
}

/// The findings that each item was given.
struct Given<'a> {
    journal: &'a Journal,
    surveys: HashMap<Option<Offset>, FindingIds>,
}

impl Given<'_> {
    fn ids(&mut self, index: usize, file: &str) -> Result<&[String], StoreError> {
        let state = &self.journal.ledger.findings;
        let at = state.stated_at.get(&index).copied().or(state.surveys.map(|(first, _)| first));
        let ids = match self.surveys.entry(at) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(free) => free.insert(self.journal.survey_at(at)?.findings),
        };
        Ok(ids.in_file(file))
    }
}
