//! Bringing quotes into the form that the csv crate reads rightly.
//!
//! The crate accepts any input. It joins every row after an unclosed quote into one cell, drops
//! the marks of `"Hi", she said`, and splits `a, "b, c"` in three, all without a word.

use std::borrow::Cow;

pub struct Quoted<'a> {
    /// The text as RFC 4180 has it, with each line where it was.
    pub text: Cow<'a, str>,
    /// The line of a quote that is never properly closed. `text` ends with that quote.
    pub unclosed: Option<usize>,
}

pub fn normalize(text: &str, delimiter: char) -> Quoted<'_> {
    let ends = [delimiter, '\n'];
    let mut normalized = String::new();
    let mut copied = 0;
    let mut at = 0;
    let mut unclosed = None;
    let mut end = text.len();
    while let Some(opening) = text[at..].find('"').map(|found| at + found) {
        at = opening + 1;
        let before = text[..opening].trim_end_matches(' ');
        if !before.is_empty() && !before.ends_with(ends) {
            continue;
        }
        let cell_start = before.len();
        let quoted = closing_quote(&text[at..]).map(|closing| &text[opening..=at + closing]);
        let after = quoted.map(|quoted| text[opening + quoted.len()..].trim_start_matches(' '));
        let cell: Cow<str> = match quoted.zip(after) {
            Some((quoted, after)) if after.is_empty() || after.starts_with(ends) => {
                at = text.len() - after.len();
                quoted.into()
            }
            // A cell on one line that goes on after its closing quote starts with a quotation.
            Some((quoted, _)) if !quoted.contains('\n') => {
                at = text[at..].find(ends).map_or(text.len(), |length| at + length);
                format!("\"{}\"", text[cell_start..at].replace('"', "\"\"")).into()
            }
            _ => {
                end = at;
                unclosed = Some(1 + before.matches('\n').count());
                break;
            }
        };
        if cell != text[cell_start..at] {
            normalized.extend([&text[copied..cell_start], &cell]);
            copied = at;
        }
    }
    let rest = &text[copied..end];
    Quoted { text: if copied == 0 { rest.into() } else { (normalized + rest).into() }, unclosed }
}

fn closing_quote(inside: &str) -> Option<usize> {
    let mut from = 0;
    loop {
        let quote = from + inside[from..].find('"')?;
        if !inside[quote + 1..].starts_with('"') {
            return Some(quote);
        }
        from = quote + 2;
    }
}
