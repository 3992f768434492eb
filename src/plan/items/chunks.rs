//! `chunks:SIZE GLOB`: one item for each piece of each matching file.

use super::glob;
use super::table::Table;
use crate::config::Settings;
use crate::document::{self, Content, chunks};
use crate::domain::item::Item;
use crate::domain::text::{counted, shorten};
use crate::plan::items_error::{ItemsError, MAX_CHUNK_CHARACTERS};

pub(super) const PREFIX: &str = "chunks:";
const COLUMNS: [&str; 3] = ["file", "part", "content"];

/// `typed` is what follows the prefix.
pub(super) fn read(table: &mut Table, typed: &str, settings: &Settings) -> Result<(), ItemsError> {
    let (size, pattern) = typed.trim().split_once([' ', ':']).ok_or(ItemsError::ChunkSize)?;
    let size = size.replace([',', '_'], "").parse().ok();
    let size = size.filter(|size| (1..=MAX_CHUNK_CHARACTERS).contains(size));
    let size = size.ok_or(ItemsError::ChunkSize)?;
    glob::read(table, pattern, settings)?;
    let files = std::mem::take(&mut table.items);
    table.columns = COLUMNS.map(String::from).into();
    let mut blank = Vec::new();
    for file in files.iter().filter_map(|item| item.text.as_deref()) {
        let in_file =
            |error: ItemsError| ItemsError::InFile(shorten(file, 200).into(), error.into());
        let content = document::read(&settings.project.join(file), &[]);
        let Content::Text(text) = content.map_err(|error| in_file(error.into()))? else { continue };
        if text.trim().is_empty() {
            blank.push(file.to_owned());
            continue;
        }
        for (piece, part) in chunks::split(&text, size).into_iter().zip(1_usize..) {
            let cells = [file, &part.to_string(), piece].into_iter().collect();
            table.push(Item { cells, ..Item::default() })?;
        }
    }
    table.warn_of("These files have no text, and give no items", &blank);
    if table.items.is_empty() {
        return Err(ItemsError::NoItems(shorten(pattern, 200).into()));
    }
    let files = table.reading.take().unwrap_or_else(|| counted(files.len(), "file"));
    table.reading = Some(format!("{} of {files}", counted(table.items.len(), "piece")));
    Ok(())
}
