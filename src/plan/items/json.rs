//! A JSON array or JSON Lines, read one value at a time so that limits apply early.

use std::collections::HashMap;

use serde::Deserializer as _;
use serde::de::{Error, IgnoredAny, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use super::table::{Table, as_text};
use crate::domain::item::MAX_ITEM_BYTES;
use crate::plan::items_error::ItemsError;

pub(super) fn read_inline(table: &mut Table, values: &[Value]) -> Result<(), ItemsError> {
    if let Some(limit) = table.launch_limit
        && values.len() > limit
    {
        return Err(ItemsError::TooMany { limit, count: Some(values.len()) });
    }
    for value in values {
        table.check_depth(value)?;
        table.push_json(as_text(value), value)?;
    }
    Ok(())
}

pub(super) fn read(table: &mut Table, text: &str, is_one_document: bool) -> Result<(), ItemsError> {
    let is_one_value = |text| serde_json::from_str::<IgnoredAny>(text).is_ok();
    // In JSON Lines, a first line that is a whole array is an item.
    let first_line_is_whole =
        || text.trim().split_once('\n').is_some_and(|(line, _)| is_one_value(line));
    if text.trim_start().starts_with('[') && (is_one_document || !first_line_is_whole()) {
        let mut input = Deserializer::from_str(text);
        let mut error = None;
        let read =
            input.deserialize_seq(Elements { table, error: &mut error }).and_then(|()| input.end());
        return error.map_or(read.map_err(Into::into), Err);
    }
    if is_one_document && is_one_value(text) {
        return Err(ItemsError::NotAnArray);
    }
    Deserializer::from_str(text).into_iter().try_for_each(|raw| push(table, raw?))
}

/// Checks the size before parsing, since a `Value` takes some 35 times its text.
fn push(table: &mut Table, raw: &RawValue) -> Result<(), ItemsError> {
    let index = table.items.len();
    let text = raw.get();
    if text.len() > MAX_ITEM_BYTES && min_compact_bytes(text) > MAX_ITEM_BYTES {
        return Err(ItemsError::ItemTooLarge(index));
    }
    let mut value: Value =
        serde_json::from_str(text).map_err(|error| ItemsError::JsonItem(index, error))?;
    table.check_depth(&value)?;
    if let Value::Object(row) = &mut value {
        for (name, raw) in serde_json::from_str::<HashMap<String, &RawValue>>(text)? {
            if let Some(cell) = row.get_mut(&name) {
                *cell = verbatim_text(cell, raw.get())?.into();
            }
        }
    }
    table.push_json(verbatim_text(&value, text)?, &value)
}

/// The text of `value`, which was parsed from `json`. Parsing rounds a long number and turns 1.10
/// into 1.1, so numbers are copied, and only strings and white space are brought into one form.
fn verbatim_text(value: &Value, mut json: &str) -> serde_json::Result<String> {
    if value.is_null() || value.is_string() {
        return Ok(as_text(value));
    }
    let mut text = String::new();
    loop {
        let (plain, rest) = json.split_at(json.find('"').unwrap_or(json.len()));
        text.extend(plain.split_ascii_whitespace());
        let mut strings = Deserializer::from_str(rest).into_iter::<String>();
        let Some(string) = strings.next().transpose()? else { return Ok(text) };
        text.push_str(&serde_json::to_string(&string)?);
        json = &rest[strings.byte_offset()..];
    }
}

/// A lower bound on the size, once indentation, escapes and a string's own quotes are gone.
fn min_compact_bytes(json: &str) -> usize {
    let visible = json.bytes().filter(|byte| !byte.is_ascii_whitespace()).count();
    visible.saturating_sub(2 + json.matches('\\').count() + 4 * json.matches("\\u").count())
}

struct Elements<'a> {
    table: &'a mut Table,
    error: &'a mut Option<ItemsError>,
}

impl<'de> Visitor<'de> for Elements<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        while let Some(raw) = elements.next_element()? {
            if let Err(error) = push(self.table, raw) {
                *self.error = Some(error);
                return Err(A::Error::custom("refused"));
            }
        }
        Ok(())
    }
}
