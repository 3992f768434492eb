//! A JSON array or JSON Lines, read one value at a time so that limits apply early.

use serde::Deserializer as _;
use serde::de::{Error, SeqAccess, Visitor};
use serde_json::{Deserializer, Value};

use super::Table;
use crate::domain::refusal::Refusal;

pub(super) fn read(table: &mut Table, text: &str, is_one_document: bool) -> Result<(), Refusal> {
    let field = table.field;
    let malformed = |error: serde_json::Error| {
        Refusal::new(field, format!("it is not valid JSON: {error}"), "Correct that line.")
    };
    // In JSON Lines, a first line that is a whole array is an item.
    let first_line_is_whole = || {
        text.trim()
            .split_once('\n')
            .is_some_and(|(line, _)| serde_json::from_str::<Value>(line).is_ok())
    };
    if text.trim_start().starts_with('[') && (is_one_document || !first_line_is_whole()) {
        let (mut input, mut refusal) = (Deserializer::from_str(text), None);
        let read = input
            .deserialize_seq(Elements { table, refusal: &mut refusal })
            .and_then(|()| input.end());
        return refusal.map_or(read.map_err(malformed), Err);
    }
    for value in Deserializer::from_str(text).into_iter() {
        table.push_value(value.map_err(malformed)?)?;
    }
    if is_one_document && table.items.len() == 1 {
        return Err(table.refuse(
            "it holds one value, not an array of items",
            "Save the items as a top-level JSON array.",
        ));
    }
    Ok(())
}

struct Elements<'a> {
    table: &'a mut Table,
    refusal: &'a mut Option<Refusal>,
}

impl<'de> Visitor<'de> for Elements<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        while let Some(value) = elements.next_element()? {
            if let Err(refusal) = self.table.push_value(value) {
                *self.refusal = Some(refusal);
                return Err(A::Error::custom("refused"));
            }
        }
        Ok(())
    }
}
