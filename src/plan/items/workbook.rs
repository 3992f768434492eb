//! A workbook's sheet as `items_file`. Its rows are then read as those of any table.

use std::collections::HashSet;
use std::path::Path;

use super::delimited;
use super::dialect::Separator;
use super::table::Table;
use crate::document::workbook::{self, EXTENSIONS};
use crate::plan::items_error::ItemsError;

pub(super) fn has_extension(path: &str) -> bool {
    let extension = Path::new(path.trim()).extension().unwrap_or_default();
    EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

/// The path and the sheet in `FILE#SHEET`. Either may hold a `#` of its own.
pub(super) fn split_sheet(typed: &str) -> (&str, Option<&str>) {
    let mut marks = typed.match_indices('#').map(|(at, _)| at);
    match marks.find(|at| has_extension(&typed[..*at])) {
        Some(at) => (&typed[..at], Some(&typed[at + 1..]).filter(|name| !name.trim().is_empty())),
        None => (typed, None),
    }
}

/// Returns the sheet's name.
pub(super) fn read(
    table: &mut Table,
    bytes: &[u8],
    sheet: Option<&str>,
    used_keys: &HashSet<String>,
) -> Result<String, ItemsError> {
    let sheet = workbook::read(bytes, sheet)?;
    let name = sheet.name.clone();
    delimited::read(table, &sheet.into_text()?, used_keys, Separator::Tab)?;
    table.delimiter = None;
    Ok(name)
}
