//! `items_file`: reading the file, and telling which kind it is.

use std::char::REPLACEMENT_CHARACTER;
use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{
    Encoding, ISO_8859_2, UTF_8, WINDOWS_1250, WINDOWS_1252, WINDOWS_1254, WINDOWS_1257,
};

use super::dialect::Separator;
use super::table::Table;
use super::{delimited, json, workbook};
use crate::config::encoding::{self, Decoded};
use crate::config::{Settings, line_at};
use crate::document::{MAX_FILE_BYTES, archive};
use crate::domain::item::Item;
use crate::domain::text::{counted, shorten};
use crate::plan::items_error::ItemsError;
use crate::plan::placeholders::{CONTENT, WHOLE_ITEM};

/// Reading goes in steps that grow fourfold from this, so a file with too many or too large
/// items is refused from its start.
const FIRST_STEP_BYTES: u64 = 2 << 20;

/// `path` is `typed` with its links resolved.
pub(super) fn read(
    table: &mut Table,
    typed: &str,
    path: &Path,
    sheet: Option<&str>,
    used_keys: &HashSet<String>,
    settings: &Settings,
) -> Result<(), ItemsError> {
    let shown = || shorten(typed, 200).into_owned();
    let typed = Path::new(typed.trim());
    if [typed, path].iter().any(|path| settings.is_credential_file(path)) {
        return Err(ItemsError::CredentialFile(shown()));
    }
    let unreadable = |error| ItemsError::Unreadable(shown(), error);
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(ItemsError::NotAFile(shown()));
    }
    if metadata.len() > MAX_FILE_BYTES {
        return Err(ItemsError::FileTooLarge(shown()));
    }
    if workbook::has_extension(&typed.to_string_lossy()) {
        let bytes = std::fs::read(path).map_err(unreadable)?;
        let name = workbook::read(table, &bytes, sheet, used_keys)
            .map_err(|error| ItemsError::InFile(shown(), error.into()))?;
        table.reading = Some(format!("sheet {name}, {}", describe(table, UTF_8, false)));
        return if table.items.is_empty() { Err(ItemsError::NoItems(shown())) } else { Ok(()) };
    }
    let extension = typed.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let mut file = File::open(path).map_err(unreadable)?.take(MAX_FILE_BYTES);
    let mut bytes = Vec::new();
    let mut step = FIRST_STEP_BYTES;
    loop {
        let is_whole =
            file.by_ref().take(step).read_to_end(&mut bytes).map_err(unreadable)? < step as usize;
        let mut attempt = table.clone();
        match parse(&mut attempt, &bytes, is_whole, &extension, used_keys) {
            // Any other error may only mean that the step ended in the middle of an item.
            Err(error) if is_whole || error.is_over_limit() => {
                return Err(ItemsError::InFile(shown(), error.into()));
            }
            Ok(()) if is_whole && attempt.items.is_empty() => {
                return Err(ItemsError::NoItems(shown()));
            }
            Ok(()) if is_whole => {
                *table = attempt;
                return Ok(());
            }
            _ => step *= 4,
        }
    }
}

fn parse(
    table: &mut Table,
    bytes: &[u8],
    is_whole: bool,
    extension: &str,
    used_keys: &HashSet<String>,
) -> Result<(), ItemsError> {
    if bytes.starts_with(archive::SIGNATURE) {
        return Err(ItemsError::Archive);
    }
    let decoded = encoding::decode(bytes)?;
    if is_whole {
        check_encoding(bytes, &decoded)?;
    }
    let text = encoding::unix_lines(decoded.text);
    // Files that were joined each bring their BOM.
    let text =
        if text.contains("\n\u{feff}") { text.replace("\n\u{feff}", "\n").into() } else { text };
    // Old tools end a file with Ctrl-Z, and saving twice can add a second BOM.
    let text = text.trim_end_matches(['\u{1a}', '\0']).trim_start_matches('\u{feff}');
    match extension {
        "csv" => delimited::read(table, text, used_keys, Separator::Any),
        "tsv" | "tab" => delimited::read(table, text, used_keys, Separator::LikelyTab),
        "json" | "jsonl" | "ndjson" => json::read(table, text, extension == "json"),
        // Spreadsheets save tables as .txt too.
        _ if delimited::is_table(text, used_keys) => {
            delimited::read(table, text, used_keys, Separator::LikelyTab)
        }
        _ => read_lines(table, text, used_keys),
    }?;
    let has_bom = Encoding::for_bom(bytes).is_some();
    table.needs_bom = has_bom || decoded.encoding != UTF_8;
    table.reading = Some(describe(table, decoded.encoding, has_bom));
    Ok(())
}

fn read_lines(
    table: &mut Table,
    text: &str,
    used_keys: &HashSet<String>,
) -> Result<(), ItemsError> {
    if used_keys.iter().any(|key| key != WHOLE_ITEM && key != CONTENT) {
        table.warnings.push(
            "items_file was read as one item per line, with no columns, so any placeholder but {{item}} stays as typed.".into(),
        );
    }
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    lines.try_for_each(|line| table.push(Item::from_text(line.trim_end())))
}

/// Refuses text that no one encoding reads whole, since some of it would be garbled.
fn check_encoding(bytes: &[u8], decoded: &Decoded) -> Result<(), ItemsError> {
    let damaged = |text: &str, encoding: &'static Encoding| {
        let line = line_at(text.find(REPLACEMENT_CHARACTER).unwrap_or(0), text);
        ItemsError::Damaged { line, encoding: encoding.name() }
    };
    if decoded.is_malformed {
        return Err(damaged(&decoded.text, decoded.encoding));
    }
    if decoded.encoding == UTF_8 || Encoding::for_bom(bytes).is_some() {
        return Ok(());
    }
    // The detector rules UTF-8 out at the first stray byte, as when rows from two programs are
    // joined. Legacy text is valid UTF-8 here and there by chance, but never for the most part.
    let as_utf8 = String::from_utf8_lossy(bytes);
    let strays = as_utf8.matches(REPLACEMENT_CHARACTER).count();
    // In a Latin script, accents are too far apart for a whole line to be valid UTF-8 by chance.
    let is_utf8 = |line: &str| !line.is_ascii() && !line.contains(REPLACEMENT_CHARACTER);
    let has_utf8_line = [ISO_8859_2, WINDOWS_1250, WINDOWS_1252, WINDOWS_1254, WINDOWS_1257]
        .contains(&decoded.encoding)
        && as_utf8.lines().any(is_utf8);
    if has_utf8_line || as_utf8.matches(|c: char| !c.is_ascii()).count() >= 2 * strays {
        return Err(damaged(&as_utf8, UTF_8));
    }
    match decoded.alternative {
        Some(other) => Err(ItemsError::TwoEncodings([decoded.encoding.name(), other.name()])),
        None => Ok(()),
    }
}

fn describe(table: &Table, encoding: &'static Encoding, has_bom: bool) -> String {
    let count = table.items.len();
    let mut read = match &table.header {
        Some(header) => format!("header on line {}, {} read", header.line, counted(count, "row")),
        None => format!("{} read", counted(count, "item")),
    };
    if let Some(header) = &table.header
        && header.repeat_count > 0
    {
        read += &format!(", {} of the header left out", counted(header.repeat_count, "repeat"));
    }
    match (encoding.name(), has_bom) {
        ("UTF-8", _) => read,
        (name, true) => format!("{read}, as {name}"),
        (name, false) => format!("{read}, as {name} (a guess: if wrong, save the file as UTF-8)"),
    }
}
