//! Filling placeholders into `verify` without ever making a value part of the script.
//!
//! Each placeholder becomes a reference to a variable, quoted to suit its place. A shell does not
//! parse what a variable expands to, so even a wrong guess about the quoting runs nothing.

use super::placeholders::Placeholders;
use super::programs;
use crate::domain::item::Item;
use crate::domain::template::{self, Piece};
use crate::worker::protocol::Script;

pub fn script(command: &str, placeholders: &Placeholders, item: &Item) -> Script {
    let mut script = Script { programs: programs::needed_by(command), ..Script::default() };
    let mut quoting = Quoting::default();
    for piece in template::pieces(command) {
        let (value, raw) = match piece {
            Piece::Text(text) => (None, text),
            Piece::Placeholder { name, raw } => (placeholders.value(name, item), raw),
        };
        let Some(value) = value else {
            raw.chars().for_each(|c| quoting.read(c));
            script.text.push_str(raw);
            continue;
        };
        quoting.end_escape(&mut script.text);
        let name = format!("PARALLEL_VALUE_{}", script.values.len());
        script.text.push_str(&match quoting.open.last() {
            Some('"') => format!("${{{name}}}"),
            Some('\'') => format!(r#"'"${{{name}}}"'"#),
            _ => format!(r#""${{{name}}}""#),
        });
        quoting.previous = Some('}');
        script.values.push((name, value.into_owned()));
    }
    script
}

/// Follows a shell's quotes, substitutions and comments.
#[derive(Default)]
struct Quoting {
    open: Vec<char>,
    previous: Option<char>,
    is_escaped: bool,
    /// The last character is a `$` that would take the next as a name.
    is_expanding: bool,
}

impl Quoting {
    /// Keeps a last `\` or `$` from acting on the reference that follows it.
    fn end_escape(&mut self, script: &mut String) {
        if std::mem::take(&mut self.is_expanding) {
            script.insert(script.len() - 1, '\\');
        } else if std::mem::take(&mut self.is_escaped) {
            // As before a letter, a backslash is kept inside double quotes and dropped outside them.
            script.pop();
            script.push_str(if self.open.last() == Some(&'"') { r"\\" } else { "" });
        }
    }

    fn read(&mut self, c: char) {
        let previous = self.previous.replace(c);
        let was_expanding = std::mem::take(&mut self.is_expanding);
        if std::mem::take(&mut self.is_escaped) {
            self.previous = Some('\\');
            return;
        }
        match (self.open.last(), c) {
            (Some('\''), '\'')
            | (Some('"'), '"')
            | (Some('`'), '`')
            | (Some('('), ')')
            | (Some('#'), '\n') => {
                self.open.pop();
            }
            (Some('\'' | '#'), _) => {}
            (_, '\\') => self.is_escaped = true,
            (_, '$') => self.is_expanding = !was_expanding,
            (Some('"'), '(') if previous == Some('$') => self.open.push(c),
            (Some('"'), c) if c != '`' => {}
            (_, '\'' | '"' | '`' | '(') => self.open.push(c),
            (_, '#') if previous.is_none_or(char::is_whitespace) => self.open.push(c),
            _ => {}
        }
    }
}
