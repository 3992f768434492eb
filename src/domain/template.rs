//! `{{name}}` placeholders: one pass, literal, no logic.

use std::borrow::Cow;

#[derive(Debug, PartialEq)]
pub enum Piece<'a> {
    Text(&'a str),
    /// `raw` includes the braces.
    Placeholder {
        name: &'a str,
        raw: &'a str,
    },
}

pub fn pieces(template: &str) -> impl Iterator<Item = Piece<'_>> {
    template.split_inclusive("}}").flat_map(|part| {
        let opening = part.strip_suffix("}}").and_then(|inner| inner.rfind("{{"));
        let (text, raw) = part.split_at(opening.unwrap_or(part.len()));
        let placeholder =
            opening.map(|_| Piece::Placeholder { name: raw[2..raw.len() - 2].trim(), raw });
        std::iter::once(Piece::Text(text)).chain(placeholder)
    })
}

pub fn names(template: &str) -> impl Iterator<Item = &str> {
    pieces(template).filter_map(|piece| match piece {
        Piece::Placeholder { name, .. } => Some(name),
        Piece::Text(_) => None,
    })
}

/// A placeholder that `value_of` does not know stays as typed.
pub fn fill<'a>(template: &'a str, value_of: impl Fn(&str) -> Option<Cow<'a, str>>) -> String {
    let text = |piece| match piece {
        Piece::Text(text) => Cow::Borrowed(text),
        Piece::Placeholder { name, raw } => value_of(name).unwrap_or(raw.into()),
    };
    pieces(template).map(text).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fills_once_and_keeps_what_it_does_not_know() {
        let filled = fill("{{{ a }}} {{b}} }} {{", |name| (name == "a").then(|| "{{a}}".into()));
        assert_eq!(filled, "{{{a}}} {{b}} }} {{");
    }
}
