//! `items_file`: finding the file, and telling which kind it is.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::{Table, delimited, json};
use crate::config::Settings;
use crate::domain::encoding;
use crate::domain::item::Item;
use crate::domain::refusal::Refusal;
use crate::domain::text::shorten;
use crate::plan::paths;

const MAX_FILE_BYTES: u64 = 64 << 20;
/// Reading goes in steps that grow fourfold from this, so a file with too many or too large
/// items is refused from its start.
const FIRST_STEP_BYTES: u64 = 2 << 20;

/// `wanted` holds the keys of the columns that the call's placeholders name.
pub(super) fn read(
    table: &mut Table,
    typed: &str,
    wanted: &[String],
    settings: &Settings,
) -> Result<(), Refusal> {
    let shown = shorten(typed, 200);
    let path = paths::inside_project(table.field, typed, &settings.project)?;
    if [Path::new(typed.trim()), &path].iter().any(|path| settings.holds_credentials(path)) {
        return Err(table.refuse(
            format!("{shown} is a credential file, and items are sent to a model"),
            "Use another file.",
        ));
    }
    let unreadable = |error| {
        table.refuse(
            format!("cannot read {shown}: {error}"),
            "Give a file's path, relative to the project.",
        )
    };
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(table.refuse(
            format!("{shown} is not a regular file"),
            "For the files in a folder, use items_glob.",
        ));
    }
    if metadata.len() > MAX_FILE_BYTES {
        return Err(
            table.refuse(format!("{shown} is over 64 MiB, the limit for a file"), "Split it.")
        );
    }
    let extension =
        Path::new(typed.trim()).extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let mut file = File::open(&path).map_err(unreadable)?.take(MAX_FILE_BYTES);
    let (mut bytes, mut step) = (Vec::new(), FIRST_STEP_BYTES);
    loop {
        let is_whole =
            file.by_ref().take(step).read_to_end(&mut bytes).map_err(unreadable)? < step as usize;
        let mut attempt = table.clone();
        match parse(&mut attempt, &bytes, &extension, wanted) {
            // Any other fault in a part may come from where it was cut.
            Err(refusal) if is_whole || attempt.is_over_limit => {
                return Err(Refusal { cause: format!("{shown}: {}", refusal.cause), ..refusal });
            }
            Ok(()) if is_whole && attempt.items.is_empty() => {
                return Err(table.refuse(format!("{shown} has no items"), "Add at least one row."));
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
    extension: &str,
    wanted: &[String],
) -> Result<(), Refusal> {
    let text = encoding::unix_lines(encoding::decode(bytes));
    // Old tools end a file with Ctrl-Z, and saving twice can add a second BOM.
    let text = text.trim_end_matches(['\u{1a}', '\0']).trim_start_matches('\u{feff}');
    if bytes.starts_with(b"PK\x03\x04") || text.contains('\0') {
        return Err(table.refuse("it is not a text file", "Save it as CSV."));
    }
    if let Some(line) = encoding::first_damaged_line(bytes) {
        return Err(table.refuse(
            format!("line {line} is not valid UTF-8, though the rest of the file is"),
            "Save it again as UTF-8.",
        ));
    }
    match extension {
        "csv" | "tsv" | "tab" => delimited::read(table, text, wanted, extension != "csv"),
        "json" | "jsonl" | "ndjson" => json::read(table, text, extension == "json"),
        // Spreadsheets save tables as .txt too.
        _ if delimited::names_any(text, wanted) => delimited::read(table, text, wanted, true),
        _ => text
            .lines()
            .filter(|line| !line.trim().is_empty())
            .try_for_each(|line| table.push(Item::from_text(line.trim_end()))),
    }
}
