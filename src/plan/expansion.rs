//! The limit on what placeholders expand to, which is checked before any is filled in.

use serde::{Deserialize, Serialize};

use super::error::PlanError;
use super::placeholders::Placeholders;
use crate::domain::item::Item;
use crate::domain::template;

const MAX_EXPANSION_BYTES: usize = 16 << 20;

/// The size in bytes of the longest value that each placeholder has among a plan's items.
#[derive(Serialize, Deserialize)]
pub(super) struct ValueSizes {
    by_column: Vec<usize>,
    whole_item: usize,
}

impl ValueSizes {
    pub fn new(columns: &[String]) -> Self {
        Self { by_column: vec![0; columns.len()], whole_item: 0 }
    }

    pub fn add(&mut self, item: &Item) {
        self.whole_item = self.whole_item.max(item.bytes());
        for (column, cell) in item.cells.filled() {
            if let Some(longest) = self.by_column.get_mut(column) {
                *longest = cell.len().max(*longest);
            }
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.whole_item = self.whole_item.max(other.whole_item);
        for (longest, other) in self.by_column.iter_mut().zip(other.by_column) {
            *longest = other.max(*longest);
        }
    }

    pub fn check<'t>(
        &self,
        field: &'static str,
        texts: impl IntoIterator<Item = &'t String>,
        placeholders: &Placeholders,
    ) -> Result<(), PlanError> {
        let size_of = |name| match placeholders.source_column(name) {
            Some(column) => self.by_column.get(column).copied().unwrap_or(0),
            None if placeholders.knows(name) => self.whole_item + placeholders.name_bytes(),
            None => 0,
        };
        let names = texts.into_iter().flat_map(|text| template::names(text));
        if names.map(size_of).sum::<usize>() > MAX_EXPANSION_BYTES {
            return Err(PlanError::ExpandsTooFar(field));
        }
        Ok(())
    }
}
