//! Giving each edited file the form that it is to land in, in the checkout too, so that the checks
//! see what lands.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::diff::Edit;
use super::encoding::{self, Damaged};
use crate::domain::changes::LINK_MODE;
use crate::workspace::checkout::Checkout;
use crate::workspace::disk;
use crate::workspace::error::{Result, WorkspaceError};
use crate::workspace::task_text::Conversions;

/// All paths are relative to the root.
#[derive(Default)]
pub struct Repairs {
    /// The files that got their encoding, byte order mark or line ends back.
    pub restored: Vec<PathBuf>,
    /// The files that must not land, each with the rest of a sentence that says why.
    pub damaged: Vec<(PathBuf, &'static str)>,
}

const LOST_CHARACTERS: &str = "lost characters or its encoding, since it was not read or written in its own encoding. Edit it as bytes, or in that encoding";
const MIXED_FORMS: &str = "has lines in the form that git stores, which its filter cannot convert once they are edited. Edit the file as the project has it";
const NOT_CONVERTED: &str = "was taken from a commit, and git's filter could not check it out";

/// The `verbatim` files stay as they are.
pub fn repair(
    checkout: &Checkout,
    edits: &mut Vec<Edit>,
    task: &str,
    verbatim: &BTreeSet<PathBuf>,
) -> Result<Repairs> {
    let mut repairs = Repairs::default();
    let source = &checkout.source;
    let asked = Conversions::asked_in(task);
    let stored = stored_forms(checkout, edits)?;
    for Edit { path, old, new } in edits.iter_mut() {
        let Some(new) = new else { continue };
        if new.mode == LINK_MODE || verbatim.contains(path) {
            continue;
        }
        let bytes = if stored.contains(path) {
            let id = source.repository.template.blob_id(&new.bytes);
            let Ok(bytes) = source.filters.check_out(&source.root, path, &id) else {
                repairs.damaged.push((path.clone(), NOT_CONVERTED));
                continue;
            };
            bytes
        } else {
            let Some(old) = old.as_ref().filter(|old| old.mode != LINK_MODE) else { continue };
            if source.filters.adds_stored_lines(&source.root, path, &old.bytes, &new.bytes) {
                repairs.damaged.push((path.clone(), MIXED_FORMS));
                continue;
            }
            match encoding::restore(&old.bytes, &new.bytes, asked) {
                Ok(None) => continue,
                Ok(Some(bytes)) => {
                    repairs.restored.push(path.clone());
                    bytes
                }
                Err(Damaged) => {
                    repairs.damaged.push((path.clone(), LOST_CHARACTERS));
                    continue;
                }
            }
        };
        let full = checkout.tree.join(&path);
        disk::replace_content(&full, &bytes).map_err(WorkspaceError::at(&full))?;
        new.bytes = bytes;
    }
    edits.retain(|edit| edit.old != edit.new);
    Ok(repairs)
}

/// The edited files that hold a blob of the user's history, which git would convert on checkout.
fn stored_forms(checkout: &Checkout, edits: &[Edit]) -> Result<BTreeSet<PathBuf>> {
    let source = &checkout.source;
    let mut candidates = Vec::new();
    for edit in edits {
        if !edit.new_bytes().is_empty()
            && edit.new_bytes() != edit.old_bytes()
            && source.filters.may_convert(&edit.path, edit.old.is_none())
        {
            candidates.push((&edit.path, source.repository.template.blob_id(edit.new_bytes())));
        }
    }
    let in_history =
        source.filters.stored(&source.root, candidates.iter().map(|(_, id)| &id[..]))?;
    let mut found = BTreeSet::new();
    for (path, id) in candidates.into_iter().filter(|(_, id)| in_history.contains(id)) {
        // A copy of another of the project's files is in its checked-out form already.
        if !checkout.inventory.has_blob(&id) || source.filters.was_at(&source.root, path, &id)? {
            found.insert(path.clone());
        }
    }
    Ok(found)
}
