//! A run's results, in each format that `output_file` takes.

use std::borrow::Cow;
use std::io::{self, Write};

use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};
use serde_json::{Map, Value};

use super::columns::Columns;
use super::results;
use crate::domain::counts::Status;
use crate::domain::text::{head, one_line};
use crate::domain::wire_name;
use crate::store::journal::Journal;
use crate::store::jsonl;

/// Excel's limit, in UTF-16 units.
const MAX_CELL_LENGTH: usize = 32_767;
const CUT: &str = "… [cut here: a .csv or .jsonl export has all of it]";
/// A spreadsheet would round a larger whole number.
const MAX_EXACT_NUMBER: f64 = 1e15;

/// The header, and then each item's row.
fn for_each_row(
    journal: &Journal,
    mut write: impl FnMut(Vec<Value>) -> io::Result<()>,
) -> io::Result<()> {
    let columns = Columns::of(journal).map_err(io::Error::other)?;
    write(columns.names().into_iter().map(Value::from).collect())?;
    (0..journal.ledger.items.len())
        .try_for_each(|at| write(columns.row(at).map_err(io::Error::other)?))
}

pub fn json_lines(journal: &Journal, file: &mut dyn Write) -> io::Result<()> {
    let columns = Columns::of(journal).map_err(io::Error::other)?;
    let names = columns.names();
    for index in 0..journal.ledger.items.len() {
        let row = columns.row(index).map_err(io::Error::other)?;
        let object: Map<_, _> = names.iter().cloned().zip(row).collect();
        file.write_all(&jsonl::encode(&object)?)?;
    }
    Ok(())
}

pub fn csv(journal: &Journal, file: &mut dyn Write) -> io::Result<()> {
    let header = &journal.ledger.header;
    if header.needs_bom {
        file.write_all("\u{feff}".as_bytes())?;
    }
    let delimiter = header.delimiter.unwrap_or(',') as u8;
    let mut csv = csv::WriterBuilder::new().delimiter(delimiter).from_writer(file);
    for_each_row(journal, |row| Ok(csv.write_record(row.iter().map(cell))?))?;
    csv.flush()
}

pub fn workbook(journal: &Journal, file: &mut dyn Write) -> io::Result<()> {
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet_with_constant_memory().map_err(io::Error::other)?;
    sheet.set_freeze_panes(1, 0).map_err(io::Error::other)?;
    sheet.set_row_format(0, &Format::new().set_bold()).map_err(io::Error::other)?;
    let mut number = 0;
    for_each_row(journal, |row| {
        for (value, column) in row.iter().zip(0..) {
            write_cell(sheet, number, column, value).map_err(io::Error::other)?;
        }
        number += 1;
        Ok(())
    })?;
    file.write_all(&workbook.save_to_buffer().map_err(io::Error::other)?)
}

/// A string is stored as one, so it is never a formula.
fn write_cell(
    sheet: &mut Worksheet,
    row: u32,
    column: u16,
    value: &Value,
) -> Result<(), XlsxError> {
    let mut text = match (value, value.as_f64()) {
        (Value::Null, _) => return Ok(()),
        (Value::Bool(value), _) => return sheet.write_boolean(row, column, *value).map(drop),
        (_, Some(number)) if value.is_f64() || number.abs() < MAX_EXACT_NUMBER => {
            return sheet.write_number(row, column, number).map(drop);
        }
        (Value::String(text), _) => text.clone(),
        (other, _) => other.to_string(),
    };
    if text.encode_utf16().count() > MAX_CELL_LENGTH {
        text = format!("{}{CUT}", head(&text, MAX_CELL_LENGTH - CUT.len()));
    }
    sheet.write_string(row, column, text).map(drop)
}

/// The answers in order, with a mark where an item has none.
pub fn text(journal: &Journal, file: &mut dyn Write) -> io::Result<()> {
    for result in results::all(journal) {
        let result = result.map_err(io::Error::other)?;
        if result.index > 0 {
            writeln!(file)?;
        }
        if result.status == Status::Completed || result.earlier_turn {
            let answer = match result.result {
                Some(Value::String(text)) => text,
                Some(other) => other.to_string(),
                None => result.answer,
            };
            writeln!(file, "{}", answer.trim_end())?;
            if result.truncated {
                writeln!(file, "[Gap: the answer of item {} was cut]", result.index)?;
            }
        } else {
            let cause = result.reason.map_or_else(|| wire_name(result.status), wire_name);
            let item = one_line(&result.item, 80);
            writeln!(file, "[Gap: item {} has no answer ({cause}): {item}]", result.index)?;
        }
    }
    Ok(())
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => as_plain_text(text).into_owned(),
        other => other.to_string(),
    }
}

/// A spreadsheet would run a cell that starts with a sign as a formula. A signed number or a
/// phone number can call nothing and refer to nothing, so it stays as it is.
fn as_plain_text(text: &str) -> Cow<'_, str> {
    let is_figure = |rest: &str| {
        rest.chars().all(|c| c.is_ascii_digit() || " \u{a0}.,-/()%$€£¥".contains(c))
            || (rest.starts_with(|c: char| c.is_ascii_digit()) && rest.parse::<f64>().is_ok())
    };
    let start = text.trim_start();
    let is_formula = start.starts_with(['=', '@'])
        || start.strip_prefix(['+', '-']).is_some_and(|rest| !is_figure(rest));
    if is_formula { format!("'{text}").into() } else { text.into() }
}
