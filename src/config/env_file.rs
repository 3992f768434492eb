//! A literal reader for `.env` files.
//!
//! The usual crates expand `$` inside a value, and quote the value in their errors. Here
//! nothing is expanded or unescaped, and errors give a line number only.

use super::encoding::unix_lines;
use super::variable::VariableName;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum EnvFileError {
    #[error("line {0} is not of the form NAME=value")]
    NotAnAssignment(usize),
    #[error("line {0} opens a quote that is not closed at the end of a value")]
    UnclosedQuote(usize),
    #[error("it does not set {0}")]
    Missing(String),
}

/// The last value that `text` gives to `wanted`.
pub fn lookup(text: &str, wanted: &str) -> Result<String, EnvFileError> {
    let text = unix_lines(text.into());
    let mut lines = (1..).zip(text.lines());
    let mut found = None;
    while let Some((number, line)) = lines.next() {
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') || is_bare_name(line) {
            continue;
        }
        let (name, value) = line.split_once('=').ok_or(EnvFileError::NotAnAssignment(number))?;
        let name = match name.split_whitespace().collect::<Vec<_>>()[..] {
            [name] | ["export", name] => name,
            _ => return Err(EnvFileError::NotAnAssignment(number)),
        };
        VariableName::try_from(name.replace(['.', '-'], "_"))
            .map_err(|_| EnvFileError::NotAnAssignment(number))?;
        let value = match value.trim_start().chars().next() {
            Some(quote @ ('"' | '\'')) => {
                let mut ahead = lines.clone();
                let rest = ahead.by_ref().map(|(_, line)| line);
                let closed = quoted(&value.trim_start()[1..], quote, rest);
                // Another variable may use a shell's syntax, such as `BIN="$HOME"/bin`.
                if closed.is_none() && name != wanted {
                    continue;
                }
                lines = ahead;
                closed.ok_or(EnvFileError::UnclosedQuote(number))?
            }
            _ => without_comment(value).trim().to_owned(),
        };
        if name == wanted {
            found = Some(value);
        }
    }
    found.ok_or_else(|| EnvFileError::Missing(wanted.to_owned()))
}

/// Docker passes a variable on by its bare name. Any other line with no `=` may be part of a key.
fn is_bare_name(line: &str) -> bool {
    let name = line.trim_end();
    name.strip_prefix("export ").unwrap_or(name).chars().all(|c| c.is_ascii_uppercase() || c == '_')
}

/// As in a shell, `#` starts a comment only after white space.
fn without_comment(value: &str) -> &str {
    let comment = value.match_indices('#').find(|(at, _)| value[..*at].ends_with([' ', '\t']));
    comment.map_or(value, |(at, _)| &value[..at])
}

/// A value ends at the first matching quote that only a comment follows.
fn quoted<'a>(first: &'a str, quote: char, rest: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut value = String::new();
    for line in std::iter::once(first).chain(rest) {
        let is_closing = |at: &usize| without_comment(&line[at + 1..]).trim().is_empty();
        let mut quotes = line.match_indices(quote).map(|(at, _)| at);
        // On a later line, any other quote belongs to the next assignment.
        let end = if value.is_empty() { quotes.find(is_closing) } else { quotes.next() };
        match end {
            Some(at) => return is_closing(&at).then(|| value + &line[..at]),
            None => value = value + line + "\n",
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_literal() {
        let cases = [
            ("K=a$b#c", "a$b#c"),
            ("export K=\"a$b #c\" # note\r\n", "a$b #c"),
            ("K = 'it's' ", "it's"),
            (r"K=C:\new dir # note", r"C:\new dir"),
            ("K=\"two\nlines==\"\nL=1", "two\nlines=="),
            ("P=\"$HOME\"/bin\nDEBUG\nK=1\nexport K\nL=\"x\"", "1"),
            ("K=old\rK=new==", "new=="),
        ];
        for (text, value) in cases {
            assert_eq!(lookup(text, "K").as_deref(), Ok(value), "{text:?}");
        }
    }

    #[test]
    fn a_broken_line_is_named_by_number() {
        assert_eq!(lookup("K=1\n\nsk-made-up", "K"), Err(EnvFileError::NotAnAssignment(3)));
        assert_eq!(lookup("K=\"open\nL=\"x\"", "K"), Err(EnvFileError::UnclosedQuote(1)));
    }
}
