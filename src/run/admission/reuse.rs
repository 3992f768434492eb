//! Which of an earlier run's results still hold, and the records that carry them into a new run.

use std::collections::{HashMap, HashSet, VecDeque};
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
use crate::store::event::{
    AttemptEnd, Inheritance, JournalEvent, PartInput, Process, Round, WrittenFile,
};
use crate::store::journal::Journal;
use crate::store::ledger::ItemState;
use crate::store::views::{conversation, inheritance};
use crate::worker::reads::present_stamps;

pub struct Reuse<'a> {
    earlier: &'a Journal,
    overrides: &'a TaskSpec,
    written: HashMap<usize, Vec<WrittenFile>>,
    /// Each path that the run's edits wrote, with a content that they gave it.
    landed: HashSet<(String, Option<String>)>,
}

impl<'a> Reuse<'a> {
    pub fn of(earlier: &'a Journal, overrides: &'a TaskSpec) -> Result<Self, StoreError> {
        let written = inheritance::written_files(earlier)?;
        let files = written.values().flatten();
        let landed = files.map(|file| (file.path.clone(), file.blob.clone())).collect();
        Ok(Self { earlier, overrides, written, landed })
    }

    /// For each item of the table, the earlier item whose result it can take.
    pub fn matches(&self, table: &Table, plan: &Plan) -> Result<Vec<Option<usize>>, StoreError> {
        let header = &self.earlier.ledger.header;
        // An item's own edit shows in its `diff` cell, so such an item is known by its file alone.
        let has_diffs = matches!(header.source, Some(Source::Changed { .. }));
        let mut contents = HashMap::new();
        let mut stamps = HashMap::new();
        let mut origins = HashMap::new();
        let mut reusable: HashMap<String, VecDeque<usize>> = HashMap::new();
        for index in 0..self.earlier.ledger.items.len() {
            let Some(mut item) = self.reusable_item(index, plan)? else { continue };
            let written = self.written.get(&index).map_or(&[][..], Vec::as_slice);
            let is_on_branch = self.earlier.ledger.items[index].branch().is_some();
            let is_in_tree = written.iter().all(|file| {
                let (run, own) = &file.origin;
                let read_origin = || Journal::read(&self.earlier.dir.with_file_name(run)).ok();
                // The earlier run's own edits are known to be applied, so it is not read again.
                let origin = if *run == self.earlier.id {
                    None
                } else {
                    origins.entry(run).or_insert_with(read_origin).as_ref()
                };
                let state = origin.and_then(|origin| origin.ledger.items.get(*own));
                let read = || content_of(&header.project.join(&file.path));
                let content = contents.entry(&file.path).or_insert_with(read);
                if is_on_branch {
                    // Only the very content shows that the user has merged the branch.
                    return *content == file.blob;
                }
                state.is_none_or(ItemState::has_applied_edits) && is_still_in(file, content)
            });
            let mut is_edited = false;
            for file in &mut item.files {
                let own = written.iter().find(|it| it.path == file.path);
                if let Some(blob) = own.and_then(|own| own.blob.clone()) {
                    file.digest = blob;
                    is_edited = true;
                }
            }
            if is_in_tree && self.are_reads_current(index, &item, &mut stamps)? {
                let columns = if has_diffs && is_edited { &[][..] } else { &header.columns };
                reusable.entry(identity(&item, columns)).or_default().push_back(index);
            }
        }
        let mut take = |item, columns| reusable.get_mut(&identity(item, columns))?.pop_front();
        let find = |item| match take(item, &table.columns) {
            None if has_diffs => take(item, &[]),
            found => found,
        };
        Ok(table.items.iter().map(find).collect())
    }

    /// Whether the other files that the item's answers rest on are as they were, or as the run's own
    /// edits left them. `stamps` holds the files that have been looked at so far.
    fn are_reads_current(
        &self,
        index: usize,
        item: &Item,
        stamps: &mut HashMap<String, Vec<Option<String>>>,
    ) -> Result<bool, StoreError> {
        let project = &self.earlier.ledger.header.project;
        let written = self.written.get(&index).map_or(&[][..], Vec::as_slice);
        let earlier_turns = conversation::exchanges(self.earlier, index)?.into_iter();
        let ends =
            earlier_turns.filter_map(|turn| turn.end).chain(self.earlier.last_attempt(index)?);
        for reads in ends.map(|end| end.outcome.reads) {
            if reads.is_incomplete {
                return Ok(false);
            }
            for (path, stamp) in reads.files {
                let is_compared_elsewhere = item.files.iter().any(|file| file.path == path)
                    || written.iter().any(|file| file.path == path);
                if is_compared_elsewhere {
                    continue;
                }
                let present = stamps
                    .entry(path.clone())
                    .or_insert_with(|| present_stamps(&project.join(&path)));
                let has_landed =
                    |now: &Option<String>| self.landed.contains(&(path.clone(), now.clone()));
                if !present.contains(&stamp) && !present.iter().any(has_landed) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// The item, if it is done and would now be asked the same, of the same agents.
    fn reusable_item(&self, index: usize, plan: &Plan) -> Result<Option<Item>, StoreError> {
        let ledger = &self.earlier.ledger;
        let state = &ledger.items[index];
        // Held edits belong to the earlier run, which alone can apply them.
        let is_done = state.status() == Status::Completed
            && matches!(
                state.edits(),
                None | Some(Edits::Applied | Edits::Committed | Edits::Unchanged)
            );
        let (true, Some(settings)) = (is_done, ledger.settings_of(index)) else { return Ok(None) };
        let item = self.earlier.item(index)?;
        let spec = ledger.spec_for(index).clone().overridden_by(self.overrides.clone());
        let (own, _) = Placeholders::new(&ledger.header.columns).agent_and_model(&spec, &item);
        let is_unchanged = |agent: &str| {
            let before = settings.agent_digests.get(agent);
            plan.roles.setups.get(agent).is_none_or(|now| before == Some(now))
        };
        let is_alike = settings.spec.cache_key() == spec.cache_key()
            && is_unchanged(&own)
            && ledger.provenance.agent_name(state).is_none_or(is_unchanged);
        Ok(is_alike.then_some(item))
    }

    /// A result that cannot be read has no records, so its item is launched.
    pub fn records(&self, old: usize, index: usize) -> Option<Vec<JournalEvent>> {
        let ledger = &self.earlier.ledger;
        let state = &ledger.items[old];
        let written = self.written.get(&old).cloned().unwrap_or_default();
        let mut own = Inheritance { index, written, ..Inheritance::default() };
        if let Some(id) = state.overrides {
            let overrides = ledger.overrides.get(id).clone();
            own.overrides = overrides.overridden_by(self.overrides.clone().item_part());
        }
        if ledger.pass.agents.len() > 1
            && let Some(by) = ledger.provenance.agent(state)
        {
            own.process =
                Process { node: None, agent: Some(by.agent.clone()), model: by.model.clone() };
        }
        let mut records = Vec::new();
        if own.process.agent.is_some() || !is_default(&own.overrides) || !own.written.is_empty() {
            records.push(JournalEvent::Inherited(Box::new(own)));
        }
        for exchange in conversation::exchanges(self.earlier, old).ok()? {
            records.extend(exchange.end.map(|end| reused(end, index)));
            records
                .push(JournalEvent::FollowedUp { indexes: vec![index], message: exchange.message });
        }
        records.push(reused(self.earlier.last_attempt(old).ok()??, index));
        Some(records)
    }

    pub fn summary_records(&self) -> Option<Vec<JournalEvent>> {
        let ledger = &self.earlier.ledger;
        let total = ledger.items.len();
        let parts = vec![PartInput { indexes: 0..total, bytes: None }];
        let round = Round { instruction: ledger.pass.spec.combine.clone(), parts };
        let end = self.earlier.last_attempt(ledger.summary.round().start).ok()??;
        Some(vec![JournalEvent::RoundPlanned(round), reused(end, total)])
    }

    /// The new run needs the patch because `combine` is shown each item's diff.
    pub fn copy_patch(&self, old: usize, run: &Journal, index: usize) -> Result<(), StoreError> {
        if !self.written.contains_key(&old) {
            return Ok(());
        }
        inheritance::inherit_patch(run, index, &inheritance::whole_patch(self.earlier, old)?)
    }
}

/// Whether the edit is still in a file with that content. Later changes on top do not undo it.
fn is_still_in(edit: &WrittenFile, content: &Option<String>) -> bool {
    *content == edit.blob || (content.is_some() && !edit.before.contains(content))
}

/// The digest by which a blob would name the file's content.
fn content_of(path: &Path) -> Option<String> {
    let target = fs::read_link(path).map(|target| target.into_os_string().into_vec());
    target.or_else(|_| fs::read(path)).ok().map(|bytes| digest(&bytes))
}

/// This is equal for the same row and the same contents, wherever the row and its columns now stand.
fn identity(item: &Item, columns: &[String]) -> String {
    let named = |(column, cell)| Some((columns.get(column)?, cell));
    let mut cells: Vec<(&String, &str)> = item.cells.filled().filter_map(named).collect();
    let mut files: Vec<_> = item.files.iter().map(|file| (&file.path, &file.digest)).collect();
    cells.sort_unstable();
    files.sort_unstable();
    digest(&serde_json::to_vec(&(&item.text, cells, files)).unwrap_or_default())
}

fn reused(end: AttemptEnd, index: usize) -> JournalEvent {
    let Outcome { verdict, answer, truncated, result, reads, review, .. } = end.outcome;
    let outcome =
        Outcome { verdict, answer, truncated, result, reads, review, ..Outcome::default() };
    JournalEvent::AttemptEnded(
        AttemptEnd { index, reused: true, outcome, ..AttemptEnd::default() }.into(),
    )
}
