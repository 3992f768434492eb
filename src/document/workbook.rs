//! Choosing a workbook's sheet, and reading it as a table.

use std::io;

use super::archive::Archive;
use super::error::DocumentError;
use super::sheet::Sheet;
use super::{ods, xlsx};
use crate::domain::text::list;

pub const EXTENSIONS: [&str; 4] = ["xlsx", "xlsm", "ods", "xls"];

/// The named sheet, or else the only visible one that has data.
pub fn read(bytes: &[u8], name: Option<&str>) -> Result<Sheet, DocumentError> {
    let mut archive = Archive::open(bytes)?;
    let manifest = archive.part("META-INF/manifest.xml").map(io::read_to_string).transpose()?;
    if manifest.is_some_and(|text| text.contains("encryption-data")) {
        return Err(DocumentError::Password);
    }
    if let Some(content) = archive.part("content.xml") {
        return choose(ods::sheets(content)?, name, |sheet| Ok(!sheet.is_empty()));
    }
    let mut workbook = xlsx::Workbook::open(bytes)?;
    let mut sheet = choose(workbook.sheets(), name, |sheet| workbook.has_data(&sheet.name))?;
    if !sheet.name.is_empty() {
        workbook.fill(&mut sheet)?;
    }
    Ok(sheet)
}

fn choose(
    mut sheets: Vec<Sheet>,
    name: Option<&str>,
    mut has_data: impl FnMut(&Sheet) -> Result<bool, DocumentError>,
) -> Result<Sheet, DocumentError> {
    let names = |sheets: &[Sheet]| list(&sheets.iter().map(|it| &it.name).collect::<Vec<_>>(), 600);
    if let Some(name) = name {
        let key = |name: &str| name.trim().to_lowercase();
        let at = sheets.iter().position(|sheet| key(&sheet.name) == key(name));
        let at = at.ok_or_else(|| DocumentError::NoSuchSheet(names(&sheets)))?;
        return Ok(sheets.swap_remove(at));
    }
    let mut with_data = Vec::new();
    for sheet in sheets {
        if !sheet.is_hidden && has_data(&sheet)? {
            with_data.push(sheet);
        }
    }
    if with_data.len() > 1 {
        return Err(DocumentError::SeveralSheets(names(&with_data)));
    }
    Ok(with_data.pop().unwrap_or_default())
}
