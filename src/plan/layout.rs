//! An item's first prompt, laid out so that a provider's prefix cache can cover a long task.

use std::collections::HashSet;

use super::placeholders::{Placeholders, WHOLE_ITEM};
use super::prompt::{element_note, for_item, schema_note};
use crate::domain::item::Item;
use crate::domain::layout::{LONG_TEXT_BYTES, Layout};
use crate::domain::request::TaskSpec;
use crate::domain::template::{self, Piece};

const VALUES: &str = include_str!("../../prompts/values.md").trim_ascii();

pub struct FirstPrompt {
    pub text: String,
    /// The length of the prefix of `text` that is the same for all items.
    pub shared_bytes: usize,
}

/// The bytes of a prompt that are the same for all items, wherever they stand.
pub fn common_bytes(spec: &TaskSpec) -> usize {
    spec.task.as_deref().map_or(0, |task| task.len() + schema_note(spec).len())
}

pub fn first_prompt(
    layout: Layout,
    spec: &TaskSpec,
    placeholders: &Placeholders,
    item: &Item,
) -> FirstPrompt {
    let task = spec.task.as_deref().unwrap_or_default();
    let length = |piece| match piece {
        Piece::Text(text) => Some(text.len()),
        Piece::Placeholder { name, raw } => (!placeholders.knows(name)).then_some(raw.len()),
    };
    let before_values = template::pieces(task).map_while(length).sum();
    let cacheable_bytes = match layout {
        Layout::InPlace => 0,
        Layout::ValuesLast => common_bytes(spec) - before_values,
        Layout::Apart => common_bytes(spec),
    };
    if cacheable_bytes < LONG_TEXT_BYTES {
        return FirstPrompt {
            text: for_item(spec, placeholders, item),
            shared_bytes: before_values,
        };
    }
    let tagged =
        |name: &str, value: &str| format!("\n<value of=\"{{{{{name}}}}}\">{value}</value>");
    let (task, values) = if placeholders.are_used_by(task) {
        let mut seen = HashSet::new();
        let names = template::names(task).filter(|name| seen.insert(*name));
        let values = names.filter_map(|name| Some(tagged(name, &placeholders.value(name, item)?)));
        (task.to_owned(), values.collect::<String>() + &element_note(task, placeholders, item))
    } else {
        (format!("{task}\n\n{{{{{WHOLE_ITEM}}}}}"), tagged(WHOLE_ITEM, &placeholders.whole(item)))
    };
    let shared = format!("{task}{}\n\n{VALUES}\n", schema_note(spec));
    FirstPrompt { shared_bytes: shared.len(), text: shared + &values }
}
