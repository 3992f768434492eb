//! An Excel workbook's sheets, with each number and date in its cell's format.

use std::collections::HashSet;
use std::io::Cursor;

use calamine::{DataRef, Reader, SheetType, SheetVisible, Style, Xlsx};
use ssfmt::{DateSystem, FormatOptions, NumberFormat};

use super::error::{DocumentError, damaged};
use super::sheet::Sheet;

pub(super) struct Workbook<'a>(Xlsx<Cursor<&'a [u8]>>);

impl<'a> Workbook<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self, DocumentError> {
        Xlsx::new(Cursor::new(bytes)).map(Self).map_err(damaged)
    }

    /// The sheets, still without their cells.
    pub fn sheets(&self) -> Vec<Sheet> {
        let all = self.0.sheets_metadata().iter().filter(|it| it.typ == SheetType::WorkSheet);
        all.map(|it| Sheet::new(it.name.clone(), it.visible != SheetVisible::Visible)).collect()
    }

    pub fn has_data(&mut self, name: &str) -> Result<bool, DocumentError> {
        let mut cells = self.0.worksheet_cells_reader(name).map_err(damaged)?;
        while let Some(cell) = cells.next_cell().map_err(damaged)? {
            if *cell.get_value() != DataRef::Empty {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn fill(&mut self, sheet: &mut Sheet) -> Result<(), DocumentError> {
        let date_system =
            if self.0.has_1904_epoch() { DateSystem::Date1904 } else { DateSystem::Date1900 };
        let options = FormatOptions { date_system, ..FormatOptions::default() };
        let mut cells = self.0.worksheet_cells_reader(&sheet.name).map_err(damaged)?;
        let formats: Vec<_> = cells.styles().iter().map(number_format).collect();
        let mut without_value = HashSet::new();
        while let Some((cell, style)) = cells.next_cell_with_style_id().map_err(damaged)? {
            let number = |value: f64| match formats.get(style) {
                Some(Some(format)) => formatted(value, format, &options),
                _ => general(value),
            };
            let text = match cell.get_value() {
                DataRef::Int(value) => number(*value as f64),
                DataRef::Float(value) => number(*value),
                DataRef::DateTime(date) => number(date.as_f64()),
                DataRef::SharedString(text) => (*text).to_owned(),
                DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
                    text.clone()
                }
                DataRef::Bool(value) => value.to_string().to_uppercase(),
                DataRef::Error(error) => error.to_string(),
                DataRef::Empty => {
                    without_value.insert(cell.get_position());
                    continue;
                }
            };
            sheet.add(cell.get_position(), &text)?;
        }
        drop(cells);
        if !without_value.is_empty() {
            let mut cells = self.0.worksheet_cells_reader(&sheet.name).map_err(damaged)?;
            while let Some(formula) = cells.next_formula().map_err(damaged)? {
                if !formula.get_value().is_empty()
                    && without_value.contains(&formula.get_position())
                {
                    return Err(DocumentError::NotCalculated);
                }
            }
        }
        for merge in self.0.merge_cells_by_sheet_name(&sheet.name).map_err(damaged)? {
            sheet.merge_down(merge.start, merge.end.0);
        }
        Ok(())
    }
}

fn number_format(style: &Style) -> Option<NumberFormat> {
    let format = style.number_format.as_ref()?;
    let code = match (format.format_id, format.format_code.as_str()) {
        // These two follow the viewer's country, which the file does not record.
        (Some(14), _) => "yyyy-mm-dd",
        (Some(22), _) => "yyyy-mm-dd hh:mm",
        (_, code) if code == "@" || code.eq_ignore_ascii_case("general") => return None,
        (_, code) => code,
    };
    NumberFormat::parse(code).ok()
}

/// A spreadsheet shows `####` for a number that is no date, in a date's format. Here it stays a number.
fn formatted(value: f64, format: &NumberFormat, options: &FormatOptions) -> String {
    let text = format.format(value, options).trim().to_owned();
    if text.is_empty() && format.is_date_format() { general(value) } else { text }
}

/// All 15 digits that a spreadsheet keeps, so that a long id does not turn into `1.2E+11`.
fn general(value: f64) -> String {
    format!("{value:.14e}").parse().unwrap_or(value).to_string()
}
