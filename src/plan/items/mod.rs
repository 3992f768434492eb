//! Where items come from.

mod changed;
mod chunks;
mod delimited;
mod dialect;
mod file;
mod glob;
mod header;
mod inheritance;
mod json;
mod odd_rows;
mod quotes;
mod results;
mod rows;
pub mod stamps;
mod table;
mod workbook;

use std::path::Path;

pub use self::table::Table;
use super::error::PlanError;
use super::items_error::ItemsError;
use super::{paths, placeholders, selection};
use crate::config::Settings;
use crate::domain::findings::{self, report::Report};
use crate::domain::item::Item;
use crate::domain::request::{Source, TaskSpec};
use crate::store::journal::Journal;

/// Tells `run:` and `changed:` from a path. `latest` is what `last` stands for, if the caller knows.
pub fn resolve(
    source: Source,
    settings: &Settings,
    latest: Option<&Path>,
) -> Result<Source, PlanError> {
    let field = source.field();
    let is_a_file = |typed: &str| settings.project.join(typed.trim()).is_file();
    let other = match &source {
        Source::File(typed) => results::as_source(typed, is_a_file(typed), settings, latest),
        Source::Glob(typed) if !is_a_file(typed) => Ok(changed::as_source(typed)),
        _ => Ok(None),
    };
    Ok(other.map_err(|error| PlanError::Items { field, error })?.unwrap_or(source))
}

pub fn names_last_run(typed: &str) -> bool {
    results::parse_source(typed).is_some_and(|(id, _)| id == "last")
}

pub fn load(
    source: Source,
    spec: &TaskSpec,
    only: &[usize],
    settings: &Settings,
) -> Result<Table, PlanError> {
    fill_table(spec, only, settings, |table| read(table, source, spec, settings))
}

/// One item for each file with findings, or else for each line.
pub fn from_report(
    report: &Report,
    spec: &TaskSpec,
    only: &[usize],
    settings: &Settings,
) -> Result<Table, PlanError> {
    fill_table(spec, only, settings, |table| {
        read_report(table, report)
            .map_err(|error| PlanError::Items { field: "items_command", error })
    })
}

/// A pilot launches only the items in `only`, so its source may have more than `max_items`.
fn fill_table(
    spec: &TaskSpec,
    only: &[usize],
    settings: &Settings,
    fill: impl FnOnce(&mut Table) -> Result<(), PlanError>,
) -> Result<Table, PlanError> {
    let launch_limit = only.is_empty().then_some(settings.limits.item_limit(spec));
    let mut table = Table { launch_limit, ..Table::default() };
    fill(&mut table)?;
    selection::check_indexes(only, table.items.len())?;
    table.launch_count = if only.is_empty() { table.items.len() } else { only.len() };
    Ok(table)
}

fn read_report(table: &mut Table, report: &Report) -> Result<(), ItemsError> {
    if !report.findings.is_empty() {
        table.columns = findings::COLUMNS.map(String::from).into();
    }
    table.check_room_for(report.findings.len() + report.lines.len())?;
    let files = report.findings.iter().map(|(file, own)| findings::item(file, own));
    files.chain(report.lines.iter().map(Item::from_text)).try_for_each(|item| table.push(item))
}

/// Reads an earlier run's source again. How many items will be launched is not yet known.
pub fn reload(
    earlier: &Journal,
    source: Source,
    spec: &TaskSpec,
    settings: &Settings,
) -> Result<Table, PlanError> {
    let mut table = Table { refreshed_run: Some(earlier.dir.clone()), ..Table::default() };
    if let Source::Inline(_) = source {
        let items = (0..earlier.ledger.items.len()).map(|index| earlier.item(index));
        table.items = items.collect::<Result<_, _>>()?;
        table.columns.clone_from(&earlier.ledger.header.columns);
    }
    match read(&mut table, source, spec, settings) {
        Err(PlanError::Items {
            error: ItemsError::NoMatch(_) | ItemsError::NoItems(_), ..
        }) => {}
        result => result?,
    }
    table.launch_count = table.items.len().min(settings.limits.item_limit(spec));
    Ok(table)
}

fn read(
    table: &mut Table,
    source: Source,
    spec: &TaskSpec,
    settings: &Settings,
) -> Result<(), PlanError> {
    let field = source.field();
    let used_keys = placeholders::keys_named_by(spec);
    match source {
        Source::Inline(values) => json::read_inline(table, &values),
        // A command's items come from its report.
        Source::Command(_) => Ok(()),
        Source::Glob(pattern) => match pattern.trim_start().strip_prefix(chunks::PREFIX) {
            Some(rest) => chunks::read(table, rest, settings),
            None => glob::read(table, &pattern, settings),
        },
        Source::File(typed) => {
            let (typed, sheet) = workbook::split_sheet(&typed);
            let path = paths::inside_project(field, typed, &settings.project)?;
            file::read(table, typed, &path, sheet, &used_keys, settings)
        }
        Source::Run { id, field } => {
            results::read(table, &id, field.as_deref(), &used_keys, settings)
        }
        Source::Changed { reference, glob } => {
            changed::read(table, &reference, glob.as_deref(), &used_keys, settings)
        }
    }
    .map_err(|error| PlanError::Items { field, error })
}
