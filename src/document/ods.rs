//! An OpenDocument workbook's sheets. The file stores each cell's text as it is shown, which
//! calamine passes over for the bare value.

use std::io::BufRead;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::docx::resolved;
use super::error::{DocumentError, damaged};
use super::sheet::Sheet;
use crate::domain::item::MAX_ITEM_BYTES;

/// No spreadsheet is wider, and no cell is longer.
const MAX_RUN: u32 = 1 << 15;
/// Comments and drawings have paragraphs too.
const SKIPPED: [&str; 4] = ["annotation", "frame", "shapes", "custom-shape"];

/// Some libraries write only one of these, and no text.
const VALUES: [&str; 5] = [
    "office:value",
    "office:date-value",
    "office:time-value",
    "office:boolean-value",
    "office:string-value",
];

#[derive(Default)]
struct Row {
    number: u32,
    repeats: u32,
    next_column: u32,
    /// Each cell that has text: its first column, how often it repeats, and its text.
    cells: Vec<(u32, u32, String)>,
}

pub fn sheets(content: impl BufRead) -> Result<Vec<Sheet>, DocumentError> {
    let mut reader = Reader::from_reader(content);
    reader.config_mut().expand_empty_elements = true;
    let mut sheets = Vec::new();
    let mut sheet = Sheet::default();
    let mut style = String::new();
    let mut hidden_styles = Vec::new();
    let mut row = Row::default();
    let mut cell_repeats = 1;
    let mut text = String::new();
    let mut bare_value = String::new();
    let mut is_in_text = false;
    let mut buffer = Vec::new();
    loop {
        buffer.clear();
        match reader.read_event_into(&mut buffer).map_err(damaged)? {
            Event::Start(tag) => match tag.local_name().as_ref() {
                "style" => style = attribute(&tag, "style:name"),
                "table-properties" if attribute(&tag, "table:display") == "false" => {
                    hidden_styles.push(style.clone());
                }
                "table" => {
                    let is_hidden = hidden_styles.contains(&attribute(&tag, "table:style-name"));
                    sheet = Sheet::new(attribute(&tag, "table:name"), is_hidden);
                    row = Row::default();
                }
                "table-row" => row.repeats = count(&tag, "table:number-rows-repeated"),
                "table-cell" | "covered-table-cell" => {
                    text.clear();
                    bare_value = VALUES.map(|name| attribute(&tag, name)).concat();
                    cell_repeats = count(&tag, "table:number-columns-repeated").min(MAX_RUN);
                    let further_rows = count(&tag, "table:number-rows-spanned") - 1;
                    if further_rows > 0 {
                        let top = (row.number, row.next_column);
                        sheet.merge_down(top, row.number.saturating_add(further_rows));
                    }
                }
                "p" => is_in_text = true,
                "s" => text += &" ".repeat(count(&tag, "text:c").min(MAX_RUN) as usize),
                "tab" => text.push('\t'),
                "line-break" => text.push('\n'),
                name if SKIPPED.contains(&name) => {
                    reader.read_to_end_into(tag.name(), &mut Vec::new()).map_err(damaged)?;
                }
                _ => {}
            },
            Event::End(tag) => match tag.local_name().as_ref() {
                "p" => {
                    is_in_text = false;
                    text.push('\n');
                }
                "table-cell" | "covered-table-cell" => {
                    if text.is_empty() {
                        text = std::mem::take(&mut bare_value);
                    }
                    if !text.trim().is_empty() {
                        let text = text.trim_end_matches('\n').to_owned();
                        row.cells.push((row.next_column, cell_repeats, text));
                    }
                    row.next_column = (row.next_column + cell_repeats).min(MAX_RUN);
                }
                "table-row" => row = end_row(row, &mut sheet)?,
                "table" => sheets.push(std::mem::take(&mut sheet)),
                _ => {}
            },
            Event::Text(own) if is_in_text => text += &own.xml10_content(),
            Event::GeneralRef(entity) if is_in_text => text += &resolved(&entity)?,
            Event::Eof => return Ok(sheets),
            _ => {}
        }
        if text.len() > 2 * MAX_ITEM_BYTES {
            return Err(DocumentError::TableTooLarge);
        }
    }
}

/// Returns the next row.
fn end_row(row: Row, sheet: &mut Sheet) -> Result<Row, DocumentError> {
    let next = row.number.saturating_add(row.repeats);
    for (first, repeats, text) in &row.cells {
        for number in row.number..next {
            (*first..first + repeats).try_for_each(|column| sheet.add((number, column), text))?;
        }
    }
    Ok(Row { number: next, ..Row::default() })
}

fn attribute(tag: &BytesStart, name: &str) -> String {
    let Ok(Some(found)) = tag.try_get_attribute(name) else { return String::new() };
    quick_xml::escape::unescape(&found.value).unwrap_or_default().into_owned()
}

fn count(tag: &BytesStart, name: &str) -> u32 {
    attribute(tag, name).parse().unwrap_or(1).max(1)
}
