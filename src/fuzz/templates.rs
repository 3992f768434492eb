//! Placeholders, in a task and in `verify`. An input is a value on one line, then a template.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{Check, two_texts};
use crate::domain::cells::Cells;
use crate::domain::item::Item;
use crate::domain::template::{self, Piece};
use crate::plan::placeholders::Placeholders;
use crate::plan::verify;

pub const CHECKS: &[Check] = &[
    Check {
        run: task,
        samples: &["{{item}}\nGreet {{ First_Name }} of {{item}}, {{{item}}} {{other}} }} {{"],
    },
    Check {
        run: verify,
        samples: &[
            "it's \"$x\"\ntest {{item}} = \"a {{item}}\" -o 'b {{firstname}}' = \\' {{other}}",
            "a b\necho \"$(cat {{item}})\" `wc '{{item}}'` # it's\necho {{item}}",
        ],
    },
];

fn columns() -> [String; 1] {
    ["First Name".into()]
}

fn item(value: &str) -> Item {
    Item { cells: Cells::from_iter([format!("cell {value}")]), ..Item::from_text(value) }
}

fn task(input: &[u8]) {
    // The last opening before the first closing, stated another way than the product does.
    static UP_TO_CLOSING: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s).*?\}\}").unwrap());
    static LAST_OPENING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?s)^(.*)\{\{(.*)\}\}$").unwrap());

    let (value, text) = two_texts(input);
    let raw = |(Piece::Text(raw) | Piece::Placeholder { raw, .. })| raw;
    assert_eq!(template::pieces(&text).map(raw).collect::<String>(), text);

    // The model below knows no paths into a value.
    if template::names(&text).any(|name| name.contains(['.', '['])) {
        return;
    }
    let mut is_used = false;
    let expected = UP_TO_CLOSING.replace_all(&text, |part: &Captures| {
        let Some(found) = LAST_OPENING.captures(&part[0]) else { return part[0].to_owned() };
        let name = found[2].replace(|c: char| c == '_' || c.is_whitespace(), "").to_lowercase();
        let lead = match name.as_str() {
            "item" => "",
            "firstname" => "cell ",
            _ => return part[0].to_owned(),
        };
        is_used = true;
        format!("{}{lead}{value}", &found[1])
    });
    let columns = columns();
    let placeholders = Placeholders::new(&columns);
    assert_eq!(placeholders.fill(&text, &item(&value)), expected);
    assert_eq!(placeholders.are_used_by(&text), is_used);
}

pub fn verify(input: &[u8]) {
    let (value, command) = two_texts(input);
    // A command with a NUL is refused.
    let command = command.replace('\0', "");
    let columns = columns();
    let placeholders = Placeholders::new(&columns);
    let filled = item(&value);
    let script = verify::script(&command, &placeholders, &filled);
    let other = verify::script(&command, &placeholders, &item("other"));
    assert_eq!(script.text, other.text, "a value became part of the script");

    let named = template::names(&command).filter_map(|name| placeholders.value(name, &filled));
    assert!(named.eq(script.values.iter().map(|(_, value)| value.as_str())));

    // The model below knows no substitutions, here-documents or comments.
    if !command.contains(['(', '`', '#'])
        && !command.contains("<<")
        && !command.contains("PARALLEL_VALUE")
    {
        let names: Vec<_> = script.values.iter().map(|(name, _)| name.as_str()).collect();
        assert_eq!(expanded_whole(&script.text), names, "{}", script.text);
    }
}

/// The values that a shell would expand inside double quotes, where they stay one piece.
fn expanded_whole(script: &str) -> Vec<&str> {
    let mut names = Vec::new();
    let mut quote = None;
    let mut chars = script.chars();
    while let Some(c) = chars.next() {
        let rest = chars.as_str();
        match (quote, c) {
            (Some(open), _) if open == c => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => drop(chars.next()),
            (_, '$') if rest.starts_with('$') => drop(chars.next()),
            (None, '\'' | '"') => quote = Some(c),
            (Some(_), '$') if rest.starts_with("{PARALLEL_VALUE") => {
                names.extend(rest[1..].split('}').next());
            }
            _ => {}
        }
    }
    names
}
