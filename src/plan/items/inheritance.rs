//! Which of an earlier result's values are copied into the items that are made from that result.
//!
//! Each element of a result gets a copy of the values beside it, so a long value can make a run
//! hundreds of times the size of its source. Such a value is copied only if the call names it.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Map, Value};

use crate::domain::item::MAX_ITEM_BYTES;
use crate::plan::items_error::{ItemsError, MAX_COPIED_BYTES};
use crate::plan::placeholders::{WHOLE_ITEM, column_key};

/// Up to this total, values that the call does not name are kept, for an export or a later task.
const MAX_UNUSED_BYTES: usize = 16 << 20;
/// The rest of an item's size limit is left for the element.
const MAX_ROW_BYTES: usize = MAX_ITEM_BYTES - (64 << 10);

/// The size of each inherited column, by `column_key`.
#[derive(Default)]
pub(super) struct Inheritance(BTreeMap<String, ColumnSize>);

#[derive(Default)]
struct ColumnSize {
    longest: usize,
    /// What the copies take, beyond the one that the earlier run has too.
    copied: usize,
}

impl Inheritance {
    pub fn add(&mut self, row: &Map<String, Value>, item_count: usize) {
        let Some(copies) = item_count.checked_sub(1) else { return };
        for (name, value) in row {
            let bytes =
                name.len() + value.as_str().map_or_else(|| value.to_string().len(), str::len);
            let size = self.0.entry(column_key(name)).or_default();
            size.longest = size.longest.max(bytes);
            size.copied += bytes * copies;
        }
    }

    /// The keys of the columns to leave out of every item, so that all items have the same ones.
    pub fn omitted_keys(self, used_keys: &HashSet<String>) -> Result<Vec<String>, ItemsError> {
        let sends_whole_row = used_keys.is_empty()
            || (used_keys.contains(WHOLE_ITEM) && !self.0.contains_key(WHOLE_ITEM));
        let allowance = if sends_whole_row { MAX_COPIED_BYTES } else { MAX_UNUSED_BYTES };
        // A value that an element's key displaces is named with the prefix `earlier_`.
        let used: HashSet<_> =
            used_keys.iter().map(|key| key.trim_start_matches("earlier")).collect();
        let (needed, mut optional): (Vec<_>, Vec<_>) = self
            .0
            .into_iter()
            .partition(|(key, _)| used.contains(key.trim_start_matches("earlier")));
        if needed.iter().map(|(_, size)| size.copied).sum::<usize>() > MAX_COPIED_BYTES {
            return Err(ItemsError::TooMuchCopied);
        }
        let mut row_bytes: usize = needed.iter().map(|(_, size)| size.longest).sum();
        let mut copied = 0;
        let mut omitted = Vec::new();
        optional.sort_by_key(|(_, size)| size.copied + size.longest);
        for (key, size) in optional {
            if copied + size.copied > allowance || row_bytes + size.longest > MAX_ROW_BYTES {
                omitted.push(key);
            } else {
                copied += size.copied;
                row_bytes += size.longest;
            }
        }
        Ok(omitted)
    }
}
