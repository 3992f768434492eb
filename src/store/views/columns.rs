//! The columns of an export, and each item's values for them.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::results::ItemResult;
use crate::domain::counts::Status;
use crate::domain::wire_name;
use crate::store::StoreError;
use crate::store::journal::Journal;
use crate::store::ledger::Ledger;

/// The columns that follow the index and the input's own.
pub struct Columns<'a> {
    run: &'a Journal,
    added: Vec<Column<'a>>,
}

#[derive(Clone, Copy)]
enum Column<'a> {
    /// The text of an item that has no cells.
    Item,
    /// A field of the run's `result_schema`.
    Field(&'a str),
    /// A result that does not go into those fields.
    Answer,
    Status,
    Reason,
    Detail,
    /// The task that was answered, if items differ in that.
    Task,
}

impl<'a> Columns<'a> {
    pub fn of(run: &'a Journal) -> Result<Self, StoreError> {
        let ledger = &run.ledger;
        let indexes = || 0..ledger.items.len();
        let mut added = Vec::new();
        let mut has_texts = ledger.header.columns.is_empty();
        for index in indexes() {
            has_texts = has_texts || run.item(index)?.cells.is_empty();
        }
        if has_texts {
            added.push(Column::Item);
        }
        added.extend(fields(ledger).map(|field| Column::Field(field)));
        if fields(ledger).next().is_none() || indexes().any(|at| has_own_schema(ledger, at)) {
            added.push(Column::Answer);
        }
        added.extend([Column::Status, Column::Reason, Column::Detail]);
        if indexes().any(|index| ledger.answers_earlier_task(index)) {
            added.push(Column::Task);
        }
        Ok(Self { run, added })
    }

    /// The input's columns keep their names, and any other that clashes gives way.
    pub fn names(&self) -> Vec<String> {
        let mut names = self.run.ledger.header.columns.clone();
        let mut taken: HashSet<_> = names.iter().map(|name| name.to_ascii_lowercase()).collect();
        let added = self.added.iter().map(|column| match column {
            Column::Item => "item",
            Column::Field(field) => field,
            Column::Answer => "answer",
            Column::Status => "status",
            Column::Reason => "reason",
            Column::Detail => "detail",
            Column::Task => "task",
        });
        for name in added.chain(["index"]) {
            let prefixed = ["", "result_", "run_"].map(|prefix| format!("{prefix}{name}"));
            let numbered = (2..).map(|number| format!("{name}_{number}"));
            let mut choices = prefixed.into_iter().chain(numbered);
            names.extend(choices.find(|name| taken.insert(name.to_ascii_lowercase())));
        }
        // The index is the last to choose its name, and the first column.
        names.rotate_right(1);
        names
    }

    pub fn position_of_detail(&self) -> usize {
        let before = self.added.iter().take_while(|column| !matches!(column, Column::Detail));
        1 + self.run.ledger.header.columns.len() + before.count()
    }

    pub fn row(&self, index: usize) -> Result<Vec<Value>, StoreError> {
        let ledger = &self.run.ledger;
        let item = self.run.item(index)?;
        let result = ItemResult::of(self.run, index)?;
        // What a failed item said is in the journal. Here it would pass for a result.
        let has_passed = result.status == Status::Completed || result.earlier_turn;
        let value =
            if has_passed { result.result.unwrap_or(result.answer.into()) } else { Value::Null };
        let is_in_fields = fields(ledger).next().is_some() && !has_own_schema(ledger, index);
        let mut row = vec![Value::from(index)];
        row.extend(item.row(&ledger.header.columns).into_values());
        row.extend(self.added.iter().map(|column| match column {
            Column::Item if item.cells.is_empty() => result.item.clone().into(),
            Column::Answer if !is_in_fields => value.clone(),
            Column::Item | Column::Answer => Value::Null,
            Column::Field(field) => value[*field].clone(),
            Column::Status => wire_name(result.status).into(),
            Column::Reason => result.reason.map(wire_name).into(),
            Column::Detail => result.detail.clone().into(),
            Column::Task => ledger.settings_of(index).and_then(|it| it.spec.task.clone()).into(),
        }));
        Ok(row)
    }
}

fn fields(ledger: &Ledger) -> impl Iterator<Item = &String> {
    let schema = ledger.pass.spec.result_schema.as_ref();
    schema.and_then(|schema| schema["properties"].as_object()).into_iter().flat_map(Map::keys)
}

/// Whether the item completed under another schema than the run's, or under none.
fn has_own_schema(ledger: &Ledger, index: usize) -> bool {
    let item = &ledger.items[index];
    let answered = item.fallback_turn().unwrap_or(&item.turn);
    let settings = ledger.provenance.settings(answered.origin);
    answered.phase.has_passed()
        && settings.is_some_and(|it| it.spec.result_schema != ledger.pass.spec.result_schema)
}
