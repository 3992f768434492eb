//! The text of a Word document, with tracked changes accepted.

use std::io::BufRead;

use quick_xml::Reader;
use quick_xml::events::{BytesRef, Event};

use super::archive::Archive;
use super::error::{DocumentError, damaged};

const BODY: &str = "word/document.xml";
const NOTES: [&str; 2] = ["word/footnotes.xml", "word/endnotes.xml"];
/// Text that was removed, a second copy for old readers, and the tab stops of a paragraph.
const SKIPPED: [&str; 4] = ["del", "moveFrom", "Fallback", "tabs"];

pub(super) fn text(bytes: &[u8]) -> Result<String, DocumentError> {
    let mut archive = Archive::open(bytes)?;
    let mut text = text_of_part(archive.part(BODY).ok_or(DocumentError::UnknownKind)?)?;
    for name in NOTES {
        if let Some(part) = archive.part(name) {
            text += &text_of_part(part)?;
        }
    }
    Ok(text.trim_end().to_owned())
}

/// A paragraph is a line, and so is a table's row, with a tab after each cell.
pub fn text_of_part(part: impl BufRead) -> Result<String, DocumentError> {
    let mut reader = Reader::from_reader(part);
    reader.config_mut().expand_empty_elements = true;
    let mut text = String::new();
    let mut is_in_text = false;
    let mut buffer = Vec::new();
    loop {
        buffer.clear();
        match reader.read_event_into(&mut buffer).map_err(damaged)? {
            Event::Start(tag) => match tag.local_name().as_ref() {
                "t" => is_in_text = true,
                "tab" => text.push('\t'),
                "br" | "cr" => text.push('\n'),
                "noBreakHyphen" => text.push('-'),
                name if SKIPPED.contains(&name) => {
                    reader.read_to_end_into(tag.name(), &mut Vec::new()).map_err(damaged)?;
                }
                _ => {}
            },
            Event::End(tag) => match tag.local_name().as_ref() {
                "t" => is_in_text = false,
                "p" => text.push('\n'),
                "tc" => end_with(&mut text, '\n', '\t'),
                "tr" => end_with(&mut text, '\t', '\n'),
                _ => {}
            },
            Event::Text(own) if is_in_text => text += &own.xml10_content(),
            Event::GeneralRef(entity) if is_in_text => text += &resolved(&entity)?,
            Event::Eof => return Ok(text),
            _ => {}
        }
    }
}

fn end_with(text: &mut String, old: char, new: char) {
    if text.ends_with(old) {
        text.pop();
    }
    text.push(new);
}

pub(super) fn resolved(entity: &BytesRef) -> Result<String, DocumentError> {
    let written = format!("&{};", entity.xml10_content());
    Ok(quick_xml::escape::unescape(&written).map_err(damaged)?.into_owned())
}
