//! Each distinct failure once, with the items that had it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use maud::{Markup, html};

use super::item_label;
use crate::domain::outcome::Reason;
use crate::domain::text::{cut_middle, list, ranges};
use crate::domain::{digest, wire_name};
use crate::html::note;
use crate::store::StoreError;
use crate::store::journal::Journal;
use crate::store::views::results::ItemResult;

/// Of each reason, the commonest are open, and more are behind a fold.
const OPEN: usize = 5;
const SHOWN: usize = 200;
const DETAIL_BYTES: usize = 2000;
const INDEXES_BYTES: usize = 300;

/// By reason, the groups of items that failed with the same words, largest first.
pub struct Failures(BTreeMap<Reason, Vec<Vec<usize>>>);

impl Failures {
    pub fn of(journal: &Journal) -> Result<Self, StoreError> {
        let mut alike: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, item) in journal.ledger.items.iter().enumerate() {
            let Some(reason) = item.failure_reason() else { continue };
            let detail = ItemResult::of(journal, index)?.detail.unwrap_or_default();
            alike.entry((reason, digest(detail.as_bytes()))).or_default().push(index);
        }
        let mut by_reason: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for ((reason, _), indexes) in alike {
            by_reason.entry(reason).or_default().push(indexes);
        }
        for groups in by_reason.values_mut() {
            groups.sort_by_key(|indexes| (Reverse(indexes.len()), indexes[0]));
        }
        Ok(Self(by_reason))
    }

    /// Where on the page the item's failure stands, if it does.
    pub fn link_for(&self, index: usize) -> Option<String> {
        let mut shown = self.0.values().flat_map(|groups| groups.iter().take(SHOWN));
        let indexes = shown.find(|indexes| indexes.binary_search(&index).is_ok())?;
        Some(format!("#{}", anchor(indexes)))
    }

    pub fn draw(&self, journal: &Journal) -> Result<Markup, StoreError> {
        let items = |groups: &[Vec<usize>]| groups.iter().map(Vec::len).sum::<usize>();
        Ok(html! {
            h2 { "Failures" }
            @if self.0.is_empty() { (note("No item failed.")) }
            @for (reason, groups) in &self.0 {
                @let (shown, unshown) = groups.split_at(groups.len().min(SHOWN));
                @let (open, folded) = shown.split_at(shown.len().min(OPEN));
                h3 { (wire_name(reason)) ": " (items(groups)) }
                @for indexes in open { (failure(journal, indexes)?) }
                @if !folded.is_empty() {
                    details {
                        summary { (items(folded)) " more, in other words" }
                        @for indexes in folded { (failure(journal, indexes)?) }
                    }
                }
                @if !unshown.is_empty() { p.muted { "… and " (items(unshown)) " more." } }
            }
        })
    }
}

fn anchor(indexes: &[usize]) -> String {
    format!("failure-{}", indexes[0])
}

fn failure(journal: &Journal, indexes: &[usize]) -> Result<Markup, StoreError> {
    let whose = match indexes {
        [index] => item_label(journal, *index)?,
        _ => format!("{} items: {}", indexes.len(), list(&ranges(indexes), INDEXES_BYTES)),
    };
    let detail = ItemResult::of(journal, indexes[0])?.detail.unwrap_or_default();
    Ok(html! {
        p id=(anchor(indexes)) { (whose) }
        @if !detail.is_empty() { pre { (cut_middle(&detail, DETAIL_BYTES)) } }
    })
}
