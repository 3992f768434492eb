//! How often each value of an enum or a boolean came up, and how often it matches a known label.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use crate::domain::counts::Status;
use crate::domain::item::Item;
use crate::domain::text::one_line;
use crate::plan::placeholders::{Placeholders, column_key};
use crate::store::StoreError;
use crate::store::journal::Journal;
use crate::store::views::results::ItemResult;

/// The field's name where the whole result is an enum or a boolean.
const WHOLE_RESULT: &str = "result";
const OTHERS: &str = "(others)";
const MAX_FIELDS: usize = 12;
const MAX_NAME_BYTES: usize = 60;
/// The fields share this many bytes for their values.
const VALUES_BYTES: usize = 2400;
const SHOWN_DISAGREEMENTS: usize = 5;
const MAX_SCHEMA_HOPS: usize = 4;

#[derive(Debug, Default, Serialize)]
pub struct Tally {
    #[serde(rename = "tally", skip_serializing_if = "BTreeMap::is_empty")]
    counts: BTreeMap<String, BTreeMap<String, usize>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub agreement: BTreeMap<String, Agreement>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    disagreements: Vec<Disagreement>,
}

#[derive(Debug, Default, Serialize)]
pub struct Agreement {
    pub compared: usize,
    pub same: usize,
}

#[derive(Debug, Serialize)]
struct Disagreement {
    index: usize,
    field: String,
    expected: String,
    got: String,
}

impl Tally {
    pub fn of(journal: &Journal) -> Result<Self, StoreError> {
        let ledger = &journal.ledger;
        let mut tally = Self::default();
        let Some(schema) = &ledger.pass.spec.result_schema else { return Ok(tally) };
        let fields = counted_fields(schema);
        if fields.is_empty() {
            return Ok(tally);
        }
        let placeholders = Placeholders::new(&ledger.header.columns);
        for index in ledger.indexes_where(|item| item.status() == Status::Completed) {
            let Some(result) = ItemResult::of(journal, index)?.result else { continue };
            for field in &fields {
                let value = field.map_or(Some(&result), |name| result.get(name));
                let Some(value) = value.filter(|it| !it.is_object() && !it.is_array()) else {
                    continue;
                };
                let name = field.unwrap_or(WHOLE_RESULT);
                let label = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                let counts = tally.counts.entry(short(name)).or_default();
                *counts.entry(short(&label)).or_default() += 1;
                if let Some(column) = placeholders.source_column(name)
                    && !placeholders.shows(ledger.spec_for(index), column)
                {
                    tally.compare(index, name, &journal.item(index)?, column, value, &label);
                }
            }
        }
        let room = VALUES_BYTES / fields.len();
        tally.counts.values_mut().for_each(|counts| keep_commonest(counts, room));
        Ok(tally)
    }

    fn compare(
        &mut self,
        index: usize,
        field: &str,
        item: &Item,
        column: usize,
        value: &Value,
        label: &str,
    ) {
        let known = item.cell(column).trim();
        if known.is_empty() {
            return;
        }
        let is_same = match value {
            Value::Bool(true) => ["true", "yes", "y", "1"].contains(&&*known.to_lowercase()),
            Value::Bool(false) => ["false", "no", "n", "0"].contains(&&*known.to_lowercase()),
            Value::Number(number) => known.parse().ok() == number.as_f64(),
            _ => {
                known == label
                    || (column_key(known) == column_key(label) && !column_key(known).is_empty())
            }
        };
        let agreement = self.agreement.entry(short(field)).or_default();
        agreement.compared += 1;
        agreement.same += usize::from(is_same);
        if !is_same && self.disagreements.len() < SHOWN_DISAGREEMENTS {
            let field = short(field);
            let expected = short(known);
            let got = short(label);
            self.disagreements.push(Disagreement { index, field, expected, got });
        }
    }

    /// Each field, with its commonest value first.
    pub fn fields(&self) -> impl Iterator<Item = (&String, Vec<(&String, usize)>)> {
        self.counts.iter().map(|(field, counts)| (field, by_count(counts)))
    }

    pub fn lines(&self) -> Vec<String> {
        let counts = self.fields().map(|(field, values)| {
            let values: Vec<_> =
                values.iter().map(|(value, count)| format!("{value} {count}")).collect();
            format!("Tally of {field}: {}.", values.join(", "))
        });
        counts.chain(self.agreement_lines()).collect()
    }

    pub fn agreement_lines(&self) -> impl Iterator<Item = String> {
        let agreement = self.agreement.iter().map(|(field, Agreement { compared, same })| {
            format!("Agreement with the column {field}: {same} of {compared}.")
        });
        agreement.chain(self.disagreements.iter().map(
            |Disagreement { index, field, expected, got }| {
                format!("  [{index}] {field}: expected {expected}, got {got}")
            },
        ))
    }
}

fn short(text: &str) -> String {
    one_line(text, MAX_NAME_BYTES)
}

fn by_count(counts: &BTreeMap<String, usize>) -> Vec<(&String, usize)> {
    let mut values: Vec<_> = counts.iter().map(|(value, count)| (value, *count)).collect();
    values.sort_by_key(|(_, count)| Reverse(*count));
    values
}

fn keep_commonest(counts: &mut BTreeMap<String, usize>, mut room: usize) {
    let mut kept = BTreeMap::new();
    for (value, count) in by_count(counts) {
        room = room.saturating_sub(format!("{value:?}:{count},").len());
        *kept.entry(if room > 0 { value.clone() } else { OTHERS.into() }).or_default() += count;
    }
    *counts = kept;
}

/// `None` stands for the whole result.
fn counted_fields(schema: &Value) -> Vec<Option<&str>> {
    if has_few_values(schema, schema, MAX_SCHEMA_HOPS) {
        return vec![None];
    }
    let fields = schema["properties"].as_object().into_iter().flatten();
    let fields = fields.filter(|(_, own)| has_few_values(own, schema, MAX_SCHEMA_HOPS));
    fields.map(|(name, _)| Some(name.as_str())).take(MAX_FIELDS).collect()
}

fn has_few_values(own: &Value, root: &Value, hops: usize) -> bool {
    let Some(hops) = hops.checked_sub(1) else { return false };
    let referred = own["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?));
    let mut choices = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| own[key].as_array());
    let is_few = |own: &Value| own["type"] == "null" || has_few_values(own, root, hops);
    own["enum"].is_array()
        || own.get("const").is_some()
        || own["type"] == "boolean"
        || own["type"]
            .as_array()
            .is_some_and(|types| types.iter().all(|it| it == "boolean" || it == "null"))
        || referred.is_some_and(is_few)
        || choices.any(|choices| choices.iter().all(is_few))
}
