//! What the ledger knows of the run's edits as a whole: the last merge, and the gate.

use std::collections::BTreeMap;

use super::turn::Offset;
use crate::domain::check::{CheckReport, CheckStatus};
use crate::store::event::Commit;

#[derive(Debug, Clone, Default)]
pub struct Merges {
    /// The id of the last merge or undo that changed the user's files.
    pub last_id: String,
    pub check: CheckReport,
    pub branches: BTreeMap<String, Branch>,
    /// The id and the records so far of a merge whose last record has not been seen.
    unfinished: (String, Vec<MergedItem>),
}

#[derive(Debug, Clone, Default)]
pub struct Branch {
    /// Absent as long as no item has needed a commit.
    pub tip: Option<String>,
    pub commits: usize,
}

#[derive(Debug, Clone)]
pub(super) struct MergedItem {
    pub commit: Option<Commit>,
    pub index: usize,
    pub offset: Offset,
    pub is_forced: bool,
}

impl Merges {
    /// Returns the merge's items once it has the last of them, since they land all or none.
    pub(super) fn add(&mut self, id: String, item: MergedItem, has_more: bool) -> Vec<MergedItem> {
        if self.unfinished.0 != id {
            self.unfinished = (id, Vec::new());
        }
        self.unfinished.1.push(item);
        if has_more {
            return Vec::new();
        }
        let (id, items) = std::mem::take(&mut self.unfinished);
        self.last_id = id;
        for Commit { branch, id } in items.iter().filter_map(|item| item.commit.as_ref()) {
            let branch = self.branches.entry(branch.clone()).or_default();
            if id.is_some() && *id != branch.tip {
                branch.tip.clone_from(id);
                branch.commits += 1;
            }
        }
        self.outdate_passed_check("Edits were applied since the last check.");
        items
    }

    /// More edits make a pass untrue. A failure is still worth showing.
    pub(super) fn outdate_passed_check(&mut self, detail: &str) {
        if self.check.status == CheckStatus::Passed {
            self.outdate_check(detail);
        }
    }

    pub(super) fn outdate_check(&mut self, detail: &str) {
        if self.check.status != CheckStatus::NotRun {
            self.check = CheckReport::new(CheckStatus::NotRun, detail);
        }
    }
}
