//! Which of an earlier run's results still hold, and the records that carry them into a new run.

use std::collections::{HashMap, VecDeque};
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use crate::domain::changes::Edits;
use crate::domain::counts::Status;
use crate::domain::item::Item;
use crate::domain::outcome::Outcome;
use crate::domain::request::{Source, TaskSpec};
use crate::domain::{digest, is_default};
use crate::plan::Plan;
use crate::plan::items::Table;
use crate::plan::placeholders::Placeholders;
use crate::store::StoreError;
use crate::store::event::{AttemptEnd, Event, Inheritance, Portion, Round, WrittenFile};
use crate::store::journal::Journal;
use crate::store::ledger::Entry;

pub struct Reuse<'a> {
    earlier: &'a Journal,
    corrections: &'a TaskSpec,
    written: HashMap<usize, Vec<WrittenFile>>,
}

impl<'a> Reuse<'a> {
    pub fn of(earlier: &'a Journal, corrections: &'a TaskSpec) -> Result<Self, StoreError> {
        Ok(Self { earlier, corrections, written: earlier.written_files()? })
    }

    /// For each item of the table, the earlier item whose result it can take.
    pub fn matches(&self, table: &Table, plan: &Plan) -> Result<Vec<Option<usize>>, StoreError> {
        let header = &self.earlier.ledger.header;
        // An item's own edit shows in its `diff` cell, so such an item is known by its file alone.
        let has_diffs = matches!(header.source, Some(Source::Changed { .. }));
        let (mut contents, mut origins) = (HashMap::new(), HashMap::new());
        let mut on_offer: HashMap<String, VecDeque<usize>> = HashMap::new();
        for index in 0..header.total {
            let Some(mut item) = self.asked_alike(index, plan)? else { continue };
            let written = self.written.get(&index).map_or(&[][..], Vec::as_slice);
            let is_in_tree = written.iter().all(|file| {
                let read = || content_of(&header.project.join(&file.path));
                let (run, own) = &file.origin;
                let origin = origins
                    .entry(run)
                    .or_insert_with(|| Journal::read(&self.earlier.dir.with_file_name(run)).ok());
                let entry = origin.as_ref().and_then(|origin| origin.ledger.entries.get(*own));
                entry.is_none_or(Entry::has_landed)
                    && file.stands_in(contents.entry(&file.path).or_insert_with(read))
            });
            let mut is_edited = false;
            for file in &mut item.files {
                let own = written.iter().find(|it| it.path == file.path);
                if let Some(blob) = own.and_then(|own| own.blob.clone()) {
                    (file.digest, is_edited) = (blob, true);
                }
            }
            if is_in_tree {
                let columns = if has_diffs && is_edited { &[][..] } else { &header.columns };
                on_offer.entry(identity(&item, columns)).or_default().push_back(index);
            }
        }
        let mut take = |item, columns| on_offer.get_mut(&identity(item, columns))?.pop_front();
        let own =
            |item| take(item, &table.columns).or_else(|| take(has_diffs.then_some(item)?, &[]));
        Ok(table.items.iter().map(own).collect())
    }

    /// The item, if it is done and would now be asked the same, of the same agents.
    fn asked_alike(&self, index: usize, plan: &Plan) -> Result<Option<Item>, StoreError> {
        let (ledger, entry) = (&self.earlier.ledger, &self.earlier.ledger.entries[index]);
        // Edits that are not in the tree belong to the earlier run, which alone can apply them.
        let is_done = entry.status() == Status::Completed
            && matches!(entry.edits(), None | Some(Edits::Applied | Edits::Unchanged));
        let Some(terms) = ledger.terms_of(index).filter(|_| is_done) else { return Ok(None) };
        let item = self.earlier.item(index)?;
        let work = ledger.work_for(index).into_owned().overridden_by(self.corrections.clone());
        let (own, _) = Placeholders::new(&ledger.header.columns).agent_and_model(&work, &item);
        let is_unchanged = |agent: &str| {
            plan.roles.setups.get(agent).is_none_or(|now| terms.setups.get(agent) == Some(now))
        };
        let is_alike = terms.work.cache_key() == work.cache_key()
            && is_unchanged(&own)
            && ledger.agent_of(index).is_none_or(is_unchanged);
        Ok(is_alike.then_some(item))
    }

    /// A result that cannot be read has none, and its item is launched.
    pub fn records(&self, old: usize, index: usize) -> Option<Vec<Event>> {
        let ledger = &self.earlier.ledger;
        let corrections = ledger.corrections_of(old).cloned();
        let inheritance = Inheritance {
            index,
            answerer: ledger
                .answerer_of(old)
                .filter(|_| ledger.pass.agents.len() > 1)
                .unwrap_or_default(),
            corrections: corrections
                .map(|own| own.overridden_by(self.corrections.clone()))
                .unwrap_or_default(),
            written: self.written.get(&old).cloned().unwrap_or_default(),
        };
        let is_plain = inheritance.answerer.agent.is_none()
            && is_default(&inheritance.corrections)
            && inheritance.written.is_empty();
        let mut records = Vec::from_iter((!is_plain).then(|| Event::Inherited(inheritance.into())));
        for exchange in self.earlier.exchanges(old).ok()? {
            records.extend(exchange.end.map(|end| reused(end, index)));
            records.push(Event::FollowedUp { indexes: vec![index], message: exchange.message });
        }
        records.push(reused(self.earlier.last_attempt(old).ok()??, index));
        Some(records)
    }

    pub fn summary_records(&self) -> Option<Vec<Event>> {
        let (ledger, total) = (&self.earlier.ledger, self.earlier.ledger.entries.len());
        let parts = vec![Portion { indexes: 0..total, bytes: None }];
        let round = Round { instruction: ledger.pass.work.combine.clone(), parts };
        let end = self.earlier.last_attempt(ledger.round().start).ok()??;
        Some(vec![Event::RoundPlanned(round), reused(end, total)])
    }

    /// For `combine`, which is shown each item's diff.
    pub fn copy_patch(&self, old: usize, run: &Journal, index: usize) -> Result<(), StoreError> {
        match self.written.contains_key(&old) {
            true => run.inherit_patch(index, &self.earlier.whole_patch(old)?),
            false => Ok(()),
        }
    }
}

/// As a blob would name it.
fn content_of(path: &Path) -> Option<String> {
    let target = fs::read_link(path).map(|target| target.into_os_string().into_vec());
    target.or_else(|_| fs::read(path)).ok().map(|bytes| digest(&bytes))
}

/// Equal for the same row and the same contents, wherever the row and its columns now stand.
fn identity(item: &Item, columns: &[String]) -> String {
    let mut cells: Vec<_> =
        columns.iter().zip(&item.cells).filter(|(_, cell)| !cell.is_empty()).collect();
    let mut files: Vec<_> = item.files.iter().map(|file| (&file.path, &file.digest)).collect();
    cells.sort_unstable();
    files.sort_unstable();
    digest(&serde_json::to_vec(&(&item.text, cells, files)).unwrap_or_default())
}

fn reused(end: AttemptEnd, index: usize) -> Event {
    let Outcome { verdict, answer, truncated, result, .. } = end.outcome;
    let outcome = Outcome { verdict, answer, truncated, result, ..Outcome::default() };
    Event::AttemptEnded(AttemptEnd { index, reused: true, outcome, ..AttemptEnd::default() }.into())
}
