//! Reading JSON of another program's, in which any value may be missing or of another type.

use serde_json::{Map, Value};

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

pub fn elements(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn member_values(object: &Value) -> impl Iterator<Item = &Value> {
    object.as_object().into_iter().flat_map(Map::values)
}

/// Joins the `text` of a message's content blocks.
pub fn block_text(blocks: &Value) -> String {
    elements(blocks).iter().map(|block| text(&block["text"])).collect()
}

/// The sum of the object's counts at these JSON pointers, or `None` if all are missing.
pub fn sum(object: &Value, pointers: &[&str]) -> Option<u64> {
    pointers.iter().filter_map(|at| object.pointer(at)?.as_u64()).reduce(u64::saturating_add)
}
