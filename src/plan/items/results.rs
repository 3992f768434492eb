//! `run:RUN` and `run:RUN/FIELD`: an earlier run's results as items.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::inheritance::Inheritance;
use super::table::Table;
use crate::config::Settings;
use crate::domain::counts::Status;
use crate::domain::item::{Item, MAX_COLUMNS};
use crate::domain::request::Source;
use crate::domain::schema;
use crate::domain::text::{counted, ranges, shorten};
use crate::plan::items_error::ItemsError;
use crate::plan::placeholders::{WHOLE_ITEM, column_key};
use crate::store::journal::{self, Journal};
use crate::store::runs::RunStore;
use crate::store::views::results::RESULTS;

const ANSWER: &str = "answer";
/// The one field of a result that is not an object.
const RESULT: &str = "result";
const SHOWN_RUNS: usize = 10;

type Object = Map<String, Value>;

/// An item's values by name. A newer value takes over a name, however that name is spelled.
#[derive(Clone, Default)]
struct Row {
    values: Object,
    /// The names in `values`, by `column_key`.
    names: HashMap<String, String>,
}

/// A completed item of the earlier run.
struct Parent {
    /// The item's columns, its answer, and its result's fields other than `FIELD`.
    row: Row,
    /// The name and the elements of `FIELD`, if the result has that field.
    elements: Option<(String, Vec<Value>)>,
    /// The names of the result's fields that are arrays.
    arrays: Vec<String>,
}

/// Returns the run and the field, which may be empty.
pub(super) fn parse_source(typed: &str) -> Option<(&str, &str)> {
    let named = typed.trim().strip_prefix("run:")?;
    let (id, field) = named.split_once('/').unwrap_or((named, ""));
    Some((id.trim(), field.trim()))
}

/// A file of the project's own comes before a run of the same name.
pub(super) fn as_source(
    typed: &str,
    is_a_file: bool,
    settings: &Settings,
    latest: Option<&Path>,
) -> Result<Option<Source>, ItemsError> {
    let (id, field) = match (parse_source(typed), run_of_results_file(typed, settings)) {
        (Some(named), _) if !is_a_file => named,
        (_, Some(id)) => (id, ""),
        _ => return Ok(None),
    };
    let dir = match latest {
        Some(dir) if id == "last" => dir.to_owned(),
        _ => find(id, settings)?,
    };
    let field = (!field.is_empty()).then(|| field.to_owned());
    Ok(Some(Source::Run { id: journal::id_of(&dir), field }))
}

fn run_of_results_file<'a>(typed: &'a str, settings: &Settings) -> Option<&'a str> {
    let path = Path::new(typed.trim());
    let run_dir = path.parent()?;
    let runs_dir = RunStore::new(&settings.state_dir).runs_dir().canonicalize().ok()?;
    if !path.ends_with(RESULTS) || run_dir.parent()?.canonicalize().ok()? != runs_dir {
        return None;
    }
    run_dir.file_name()?.to_str()
}

fn find(id: &str, settings: &Settings) -> Result<PathBuf, ItemsError> {
    let store = RunStore::new(&settings.state_dir);
    store.find(id, &settings.project).or_else(|_| {
        let latest = store.newest_first(Some(&settings.project))?.take(SHOWN_RUNS);
        let known = latest.map(|dir| journal::id_of(&dir)).collect();
        Err(ItemsError::UnknownRun { id: shorten(id, 80).into(), known })
    })
}

pub(super) fn read(
    table: &mut Table,
    id: &str,
    field: Option<&str>,
    used_keys: &HashSet<String>,
    settings: &Settings,
) -> Result<(), ItemsError> {
    let run = Journal::read(&find(id, settings)?)?;
    if run.ledger.is_running() {
        return Err(ItemsError::RunIsLive(run.id));
    }
    let entries = &run.ledger.items;
    let (completed, incomplete): (Vec<_>, Vec<_>) =
        (0..entries.len()).partition(|index| entries[*index].status() == Status::Completed);

    // The results are read twice, so that every limit is checked before anything is copied.
    let mut arrays = declared_arrays(&run);
    let mut inheritance = Inheritance::default();
    let mut lacking = Vec::new();
    let mut total = 0;
    for &index in &completed {
        let parent = Parent::read(&run, index, field, used_keys)?;
        let item_count = match (field, &parent.elements) {
            (None, _) => 1,
            (Some(_), Some((_, elements))) => elements.len(),
            (Some(_), None) => {
                lacking.push(index);
                0
            }
        };
        total += item_count;
        table.check_room_for(total)?;
        inheritance.add(&parent.row.values, item_count);
        arrays.extend(parent.arrays);
    }
    let omitted = inheritance.omitted_keys(used_keys)?;
    let mut omitted_names = BTreeSet::new();
    for &index in &completed {
        let Parent { mut row, elements, .. } = Parent::read(&run, index, field, used_keys)?;
        omitted_names.extend(omitted.iter().filter_map(|key| Some(row.remove(key)?.0)));
        if field.is_none() {
            let cells = table.cells_of(&row.values)?;
            table.push(Item { cells, ..Item::default() })?;
        } else if let Some((name, elements)) = elements {
            for element in elements {
                push_element(table, row.clone(), &name, element)?;
            }
        }
    }

    let mut reading = format!("{} of run {id}", counted(completed.len(), "result"));
    let items = format!("These items of run {id}");
    table.warn_of(&format!("{items} did not complete, and are left out"), &ranges(&incomplete));
    if let Some(field) = field {
        let is_known = arrays.iter().any(|name| column_key(name) == column_key(field));
        if !is_known && completed.len() + arrays.len() > 0 {
            let field = shorten(field, 80).into();
            return Err(ItemsError::UnknownField { field, arrays: Vec::from_iter(arrays) });
        }
        let message = format!("{items} have no {field} in their answer, and are left out");
        table.warn_of(&message, &ranges(&lacking));
        reading = format!("{} of {field} in {reading}", counted(total, "element"));
    }
    table.warn_of(
        "These columns are left out, since they are large and the task does not name them",
        &Vec::from_iter(omitted_names),
    );
    table.reading = Some(reading);
    Ok(())
}

/// A schema's array is a field even if no result has it.
fn declared_arrays(run: &Journal) -> BTreeSet<String> {
    let schema = run.ledger.pass.spec.result_schema.as_ref();
    let properties = schema.and_then(|schema| schema["properties"].as_object());
    let arrays = properties.into_iter().flatten().filter(|(_, field)| field["type"] == "array");
    arrays.map(|(name, _)| name.clone()).collect()
}

impl Parent {
    fn read(
        run: &Journal,
        index: usize,
        field: Option<&str>,
        used_keys: &HashSet<String>,
    ) -> Result<Self, ItemsError> {
        let item = run.item(index)?;
        let columns = &run.ledger.header.columns;
        let mut row = Row::new(if item.cells.is_empty() {
            Object::from_iter([(WHOLE_ITEM.to_owned(), item.text(columns).into())])
        } else {
            item.row(columns)
        });
        let outcome = run.last_attempt(index)?.map(|end| end.outcome).unwrap_or_default();
        let field_key = field.map(column_key);
        let is_asked_for = |key: &str| match &field_key {
            Some(field_key) => key == field_key,
            None => {
                used_keys.contains(key)
                    && !row.names.contains_key(key)
                    && ![ANSWER, WHOLE_ITEM].contains(&key)
            }
        };
        let mut fields = match outcome.result {
            Some(result) => fields_of(result),
            None => unchecked_fields(&outcome.answer, is_asked_for),
        };
        let arrays = fields.iter().filter(|(_, value)| value.is_array());
        let arrays = arrays.map(|(name, _)| name.clone()).collect();
        // With every element, the whole answer would be sent and paid for many times over.
        if field.is_none() || used_keys.contains(ANSWER) {
            row.insert(ANSWER.to_owned(), outcome.answer.into());
        }
        let name = fields.keys().find(|name| Some(column_key(name)) == field_key).cloned();
        let elements = name.and_then(|name| fields.shift_remove_entry(&name));
        let elements = elements.map(|(name, value)| match value {
            Value::Null => (name, Vec::new()),
            Value::Array(elements) => (name, elements),
            single => (name, vec![single]),
        });
        // A result that gives no item is not held to the limit on keys.
        if field.is_none() || elements.as_ref().is_some_and(|(_, all)| !all.is_empty()) {
            row.extend(fields)?;
        }
        Ok(Self { row, elements, arrays })
    }
}

fn fields_of(result: Value) -> Object {
    match result {
        Value::Object(fields) => fields,
        other => Object::from_iter([(RESULT.to_owned(), other)]),
    }
}

/// With no schema, an answer that is all JSON still has fields. JSON in prose or in a code fence may
/// be a mere quotation, so it counts only if it has a field that the call asks for.
fn unchecked_fields(answer: &str, is_asked_for: impl Fn(&str) -> bool) -> Object {
    let is_structured = |value: &Value| value.is_object() || value.is_array();
    if let Some(whole) = serde_json::from_str(answer).ok().filter(is_structured) {
        return fields_of(whole);
    }
    let mut found = schema::candidates(answer).into_iter().filter(is_structured).map(fields_of);
    found
        .rfind(|fields| fields.keys().any(|name| is_asked_for(&column_key(name))))
        .unwrap_or_default()
}

fn push_element(
    table: &mut Table,
    mut row: Row,
    name: &str,
    element: Value,
) -> Result<(), ItemsError> {
    let mut names = vec![name.to_owned()];
    let mut text = None;
    if let Value::Object(members) = &element {
        names.extend(members.keys().cloned());
        row.extend(members.clone())?;
        // The members are in the row now, so the text does not repeat the object.
        text = Some(serde_json::to_string(&row.values)?);
    }
    let key = column_key(name);
    if !names[1..].iter().any(|member| column_key(member) == key) {
        row.insert(name.to_owned(), element);
    }
    let cells = table.cells_of(&row.values)?;
    let element = names.iter().filter_map(|name| table.column_for(name, |_| true)).collect();
    table.push(Item { text, cells, element, ..Item::default() })
}

impl Row {
    fn new(values: Object) -> Self {
        let names = values.keys().rev().map(|name| (column_key(name), name.clone())).collect();
        Self { values, names }
    }

    fn remove(&mut self, key: &str) -> Option<(String, Value)> {
        self.values.shift_remove_entry(&self.names.remove(key)?)
    }

    /// An older value of that name stays as `earlier_NAME`, if it differs.
    fn insert(&mut self, name: String, value: Value) {
        let key = column_key(&name);
        if let Some((older_name, older)) = self.remove(&key)
            && older != value
        {
            self.insert(format!("earlier_{older_name}"), older);
        }
        self.names.insert(key, name.clone());
        self.values.insert(name, value);
    }

    fn extend(&mut self, newer: Object) -> Result<(), ItemsError> {
        if newer.len() > MAX_COLUMNS {
            return Err(ItemsError::TooManyKeys);
        }
        for (name, value) in newer {
            self.insert(name, value);
        }
        Ok(())
    }
}
