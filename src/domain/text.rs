//! Cutting text to a size, and making it safe to show.

use std::borrow::Cow;

/// The first `bytes` at most, ending on a character.
pub fn head(text: &str, bytes: usize) -> &str {
    let end = (0..=bytes.min(text.len())).rev().find(|at| text.is_char_boundary(*at));
    &text[..end.unwrap_or(0)]
}

/// The last `bytes` at most, starting on a character.
pub fn tail(text: &str, bytes: usize) -> &str {
    let start =
        (text.len().saturating_sub(bytes)..=text.len()).find(|at| text.is_char_boundary(*at));
    &text[start.unwrap_or(text.len())..]
}

/// Keeps the start and marks the cut.
pub fn shorten(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes { text.into() } else { format!("{}…", head(text, bytes)).into() }
}

/// Keeps the start and the end, where conclusions and errors are.
pub fn cut_middle(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    let start = head(text, bytes / 2);
    let end = tail(text, bytes / 2);
    format!("{start}{}{end}", omission((text.len() - start.len() - end.len()) as u64)).into()
}

pub fn omission(bytes: u64) -> String {
    format!("\n[… {bytes} bytes cut …]\n")
}

/// Replaces control characters, so that a subagent's text cannot drive a terminal.
pub fn printable(text: &str) -> String {
    let shown = |c: char| match c {
        '\n' | '\t' => c,
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => '\u{fffd}',
        c if c.is_control() => '\u{fffd}',
        c => c,
    };
    text.replace("\r\n", "\n").chars().map(shown).collect()
}

pub fn one_line(text: &str, bytes: usize) -> String {
    let words: Vec<&str> = head(text, bytes.saturating_mul(4)).split_whitespace().collect();
    printable(&shorten(&words.join(" "), bytes))
}

/// `1 item`, `2 items`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Joins names with commas, and counts those that do not fit.
pub fn list(names: &[impl AsRef<str>], bytes: usize) -> String {
    let mut text = String::new();
    for (shown, name) in names.iter().enumerate() {
        if shown > 0 && text.len() + name.as_ref().len() > bytes {
            return format!("{text} and {} more", names.len() - shown);
        }
        text.push_str(if shown > 0 { ", " } else { "" });
        text.push_str(&shorten(name.as_ref(), bytes));
    }
    text
}

/// Sorted indexes, with three or more in a row as a range: `0, 2-5`.
pub fn ranges(indexes: &[usize]) -> Vec<String> {
    let spell = |row: &[usize]| match row {
        [first, _, .., last] => vec![format!("{first}-{last}")],
        few => few.iter().map(usize::to_string).collect(),
    };
    indexes.chunk_by(|a, b| a + 1 == *b).flat_map(spell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_fall_between_characters() {
        assert_eq!(head("aéb", 2), "a");
        assert_eq!(tail("aéb", 2), "b");
        assert_eq!(cut_middle("ééééé", 5), "é\n[… 6 bytes cut …]\né");
    }

    #[test]
    fn escape_sequences_are_defused() {
        assert_eq!(printable("a\x1b[2J\r\nb\rc"), "a\u{fffd}[2J\nb\u{fffd}c");
    }
}
