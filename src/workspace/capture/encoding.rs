//! Undoing what an agent's tool did to a text file beside the edit: another encoding, a byte order
//! mark that came or went, and other line ends.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};
use similar::{DiffTag, TextDiff};

use crate::workspace::task_text::Conversions;

const BOM: &[u8] = "\u{FEFF}".as_bytes();
const REPLACEMENT: &str = "\u{FFFD}";
/// After this time, the lines that are not yet matched count as changed.
const DIFF_TIMEOUT: Duration = Duration::from_secs(10);
#[rustfmt::skip]
const LEGACY_ENCODINGS: [&str; 14] = [
    "windows-1252", "iso-8859-15", "windows-1250", "iso-8859-2", "windows-1251", "koi8-r",
    "windows-1253", "windows-1254", "windows-1255", "shift_jis", "euc-jp", "gbk", "big5", "euc-kr",
];

/// Characters were lost, in a way that cannot be undone.
#[derive(Debug, PartialEq)]
pub struct Damaged;

/// What a tool made of the old file's bytes.
#[derive(Clone, Copy, PartialEq)]
enum Recoding {
    None,
    ToUtf8(&'static Encoding),
    FromUtf8(&'static Encoding),
    /// Each sequence, or each byte, that is not UTF-8 became `mark`.
    Lossy {
        mark: &'static str,
        per_byte: bool,
    },
}

/// Returns `new` in the form of `old`, or `None` if `new` is to land as it is. A conversion that
/// loses nothing is meant if the task asks for it, or if it is the whole edit.
pub fn restore(old: &[u8], new: &[u8], asked: Conversions) -> Result<Option<Vec<u8>>, Damaged> {
    let restored = match from_utf16(old) {
        Some(old) => restore_utf16(old, new, asked)?,
        None if old.contains(&0) => new.to_vec(),
        None => match from_utf16(new) {
            Some((_, text)) if !asked.encoding && text.as_bytes() != without_bom(old) => {
                restore_text(old, text.as_bytes(), asked)?
            }
            _ if new.contains(&0) => new.to_vec(),
            _ => restore_text(old, new, asked)?,
        },
    };
    let marks = |bytes| memchr::memmem::find_iter(bytes, REPLACEMENT).count();
    if is_utf8(&restored) && !is_utf8(old) && marks(&restored) > marks(old) {
        return Err(Damaged);
    }
    Ok(if restored == new { None } else { Some(restored) })
}

fn from_utf16(bytes: &[u8]) -> Option<(&'static Encoding, Cow<'_, str>)> {
    let (encoding, length) = Encoding::for_bom(bytes)?;
    if encoding != UTF_16LE && encoding != UTF_16BE {
        return None;
    }
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[length..])?;
    Some((encoding, text))
}

fn restore_utf16(
    (encoding, old): (&'static Encoding, Cow<str>),
    new: &[u8],
    asked: Conversions,
) -> Result<Vec<u8>, Damaged> {
    let (new_encoding, text) = match (from_utf16(new), str::from_utf8(without_bom(new))) {
        (Some((encoding, text)), _) => (Some(encoding), text),
        (None, Ok(text)) if !text.is_empty() && !text.contains('\0') => (None, text.into()),
        _ if new.is_empty() || asked.encoding || asked.bom => return Ok(new.to_vec()),
        _ => return Err(Damaged),
    };
    if new_encoding != Some(encoding) && (asked.encoding || old.lines().eq(text.lines())) {
        return Ok(new.to_vec());
    }
    let text = restore_text(old.as_bytes(), text.as_bytes(), asked)?;
    let text = format!("\u{FEFF}{}", str::from_utf8(&text).map_err(|_| Damaged)?);
    let to_bytes = if encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
    Ok(text.encode_utf16().flat_map(to_bytes).collect())
}

fn restore_text(old: &[u8], new: &[u8], asked: Conversions) -> Result<Vec<u8>, Damaged> {
    let old_body = without_bom(old);
    let new_body = without_bom(new);
    let recoding = Recoding::between(old_body, new_body);
    let is_lossless = match recoding {
        Recoding::None | Recoding::FromUtf8(_) => true,
        Recoding::ToUtf8(_) => !is_utf8(old),
        Recoding::Lossy { .. } => false,
    };
    let has_same_form = recoding == Recoding::None
        && old.starts_with(BOM) == new.starts_with(BOM)
        && sole_line_end(old).is_some_and(|end| sole_line_end(new) == Some(end));
    if has_same_form || old.is_empty() || new.is_empty() {
        return Ok(new.to_vec());
    }
    let old_lines = lines(old_body);
    let new_lines = lines(new_body);
    let recoded: Vec<_> = old_lines.iter().map(|line| recoding.apply(line.text)).collect();
    let old_texts: Vec<&[u8]> = recoded.iter().map(|text| &text[..]).collect();
    let new_texts: Vec<&[u8]> = new_lines.iter().map(|line| line.text).collect();
    if is_lossless && old_texts == new_texts {
        return Ok(new.to_vec());
    }

    // For each new line, the old line that it repeats.
    let mut sources = vec![None; new_lines.len()];
    let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_slices(&old_texts, &new_texts);
    let mut removed = HashMap::new();
    for (tag, old_range, new_range) in diff.ops().iter().map(|op| op.as_tag_tuple()) {
        if tag == DiffTag::Equal {
            for (from, to) in old_range.zip(new_range) {
                sources[to] = Some(old_lines[from]);
            }
        } else {
            removed.extend(old_range.map(|at| (old_texts[at], old_lines[at].text)));
        }
    }
    let has_other_ends = !asked.line_ends
        && sources.iter().zip(&new_lines).any(|(source, line)| {
            source.is_some_and(|old| old.has_end() && line.has_end() && old.end != line.end)
        });
    let keeps_recoding = asked.encoding && recoding != Recoding::None;
    let bom_from = if asked.bom || asked.encoding { new } else { old };
    let mut restored = if bom_from.starts_with(BOM) { BOM.to_vec() } else { Vec::new() };
    let mut old_end = old_lines.first().map_or(&b"\n"[..], |line| line.end);
    for (source, line) in sources.iter().zip(&new_lines) {
        match source {
            _ if keeps_recoding => restored.extend(line.text),
            // Two lines look alike without their lost characters, and either may be the one to go.
            Some(old) if removed.get(line.text).is_some_and(|gone| *gone != old.text) => {
                return Err(Damaged);
            }
            Some(old) => restored.extend(old.text),
            None => restored.extend(recoding.undo(line.text)?.iter()),
        }
        if let Some(old) = source.filter(Line::has_end) {
            old_end = old.end;
        }
        restored.extend(if has_other_ends && line.has_end() { old_end } else { line.end });
    }
    if !keeps_recoding && recoding != Recoding::None && is_utf8(old) && !is_utf8(&restored) {
        return Err(Damaged);
    }
    Ok(restored)
}

impl Recoding {
    /// The recoding under which the most of the old file's non-ASCII words are in the new file.
    fn between(old: &[u8], new: &[u8]) -> Self {
        if old.is_ascii() {
            return Self::None;
        }
        let new_words: HashSet<_> = words(new).collect();
        let old_words: HashSet<_> = words(old).filter(|word| !word.is_ascii()).collect();
        let score = |recoding: Self| {
            old_words.iter().filter(|word| new_words.contains(&recoding.apply(word)[..])).count()
        };
        let mut candidates = Vec::new();
        if is_utf8(old) {
            candidates.extend([Self::ToUtf8(WINDOWS_1252), Self::FromUtf8(WINDOWS_1252)]);
        } else if is_utf8(new) {
            for mark in [REPLACEMENT, "?", ""] {
                candidates.extend([false, true].map(|per_byte| Self::Lossy { mark, per_byte }));
            }
            let labels = LEGACY_ENCODINGS.iter();
            let encodings = labels.filter_map(|label| Encoding::for_label(label.as_bytes()));
            candidates.extend(encodings.map(Self::ToUtf8));
        }
        let mut best = (score(Self::None), Self::None);
        for candidate in candidates {
            let score = score(candidate);
            if score > best.0 {
                best = (score, candidate);
            }
        }
        best.1
    }

    fn apply(self, text: &[u8]) -> Cow<'_, [u8]> {
        match self {
            Self::None => text.into(),
            Self::ToUtf8(encoding) => {
                encoding.decode_without_bom_handling(text).0.as_bytes().to_vec().into()
            }
            Self::FromUtf8(encoding) => encode(encoding, text).map_or(text.into(), Cow::Owned),
            Self::Lossy { mark, per_byte } => {
                let mut result = String::new();
                for chunk in text.utf8_chunks() {
                    let lost = chunk.invalid().len();
                    result += chunk.valid();
                    result += &mark.repeat(if per_byte { lost } else { lost.min(1) });
                }
                result.into_bytes().into()
            }
        }
    }

    /// A line that the agent wrote, in the old file's encoding.
    fn undo(self, text: &[u8]) -> Result<Cow<'_, [u8]>, Damaged> {
        match self {
            Self::None => Ok(text.into()),
            _ if text.is_ascii() => Ok(text.into()),
            Self::ToUtf8(encoding) => encode(encoding, text).map(Cow::Owned).ok_or(Damaged),
            Self::FromUtf8(encoding) => Ok(Self::ToUtf8(encoding).apply(text)),
            Self::Lossy { .. } => Err(Damaged),
        }
    }
}

fn encode(encoding: &'static Encoding, utf8: &[u8]) -> Option<Vec<u8>> {
    let (bytes, _, has_unmappable) = encoding.encode(str::from_utf8(utf8).ok()?);
    if has_unmappable { None } else { Some(bytes.into_owned()) }
}

#[derive(Clone, Copy)]
struct Line<'a> {
    text: &'a [u8],
    end: &'a [u8],
}

impl Line<'_> {
    fn has_end(&self) -> bool {
        !self.end.is_empty()
    }
}

fn lines(bytes: &[u8]) -> Vec<Line<'_>> {
    let mut found = Vec::new();
    for line in bytes.split_inclusive(|byte| *byte == b'\n') {
        let text = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
        found.push(Line { text, end: &line[text.len()..] });
    }
    found
}

/// The line end that all the lines have, if they agree.
fn sole_line_end(bytes: &[u8]) -> Option<&'static str> {
    match memchr::memmem::find_iter(bytes, "\r\n").count() {
        0 => Some("\n"),
        count if count == memchr::memchr_iter(b'\n', bytes).count() => Some("\r\n"),
        _ => None,
    }
}

/// No legacy encoding has a space or one of these signs as the second byte of a character.
fn words(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_separator = |byte: &u8| byte.is_ascii_whitespace() || b"\"'(),.:;<=>/".contains(byte);
    bytes.split(is_separator).filter(|word| !word.is_empty())
}

fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BOM).unwrap_or(bytes)
}

fn is_utf8(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok()
}
