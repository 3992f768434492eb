//! What a reused item brings along from the run that is refreshed, beside its answers.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::PathBuf;

use crate::store::event::{JournalEvent, WrittenFile};
use crate::store::journal::Journal;
use crate::store::{StoreError, write_private};
use crate::sys::files::Durability;

/// By item, what its applied edits wrote, in this run and in those that it refreshes.
pub fn written_files(journal: &Journal) -> Result<HashMap<usize, Vec<WrittenFile>>, StoreError> {
    let mut written: BTreeMap<(usize, String), WrittenFile> = BTreeMap::new();
    // By path, the content before any item's edit.
    let mut originals: HashMap<String, Option<String>> = HashMap::new();
    for (index, item) in journal.ledger.items.iter().enumerate() {
        let Some(JournalEvent::Inherited(own)) = journal.event_at(item.records.inheritance)? else {
            continue;
        };
        for file in own.written {
            if let Some(original) = file.before.first() {
                originals.insert(file.path.clone(), original.clone());
            }
            written.insert((index, file.path.clone()), file);
        }
    }
    for (index, applied) in journal.ledger.applied_edits() {
        for step in journal.file_ops_of(applied)? {
            let old = step.old.map(|version| version.blob);
            let original = originals.entry(step.path.clone()).or_insert(old.clone());
            let file = written.entry((index, step.path.clone())).or_insert(WrittenFile {
                path: step.path,
                blob: None,
                before: vec![original.clone()],
                origin: (journal.id.clone(), index),
            });
            if !file.before.contains(&old) {
                file.before.push(old);
            }
            file.blob = step.new.map(|version| version.blob);
        }
    }
    let mut by_item: HashMap<usize, Vec<WrittenFile>> = HashMap::new();
    for ((index, _), file) in written {
        by_item.entry(index).or_default().push(file);
    }
    Ok(by_item)
}

/// The item's patches from earlier runs, and then those from this one.
pub fn whole_patch(journal: &Journal, index: usize) -> Result<Vec<u8>, StoreError> {
    // Only a reused item with applied edits has this file.
    let inherited = fs::read(inherited_patch(journal, index)).unwrap_or_default();
    Ok([inherited, journal.patch(index)?].concat())
}

pub fn inherit_patch(journal: &Journal, index: usize, patch: &[u8]) -> Result<(), StoreError> {
    write_private(&inherited_patch(journal, index), patch, Durability::Rebuildable)
}

fn inherited_patch(journal: &Journal, index: usize) -> PathBuf {
    journal.dir.join(format!("patches/{index}-reused.patch"))
}
