//! An item's first prompt, laid out so that a provider's prefix cache can cover a long task.

use super::placeholders::{Placeholders, WHOLE_ITEM};
use super::prompt::{for_item, schema_note};
use crate::domain::item::Item;
use crate::domain::layout::{LONG_TEXT_BYTES, Layout};
use crate::domain::request::TaskSpec;
use crate::domain::template::{self, Piece};

const VALUES: &str = include_str!("../../prompts/values.md").trim_ascii();

pub struct Opening {
    pub text: String,
    /// The length of its start that no item has a part in.
    pub shared_bytes: usize,
}

/// The bytes of a prompt that are the same for all items, wherever they stand.
pub fn common_bytes(work: &TaskSpec) -> usize {
    work.task.as_deref().map_or(0, |task| task.len() + schema_note(work).len())
}

pub fn opening(
    layout: Layout,
    work: &TaskSpec,
    placeholders: &Placeholders,
    item: &Item,
) -> Opening {
    let task = work.task.as_deref().unwrap_or_default();
    let length = |piece| match piece {
        Piece::Text(text) => Some(text.len()),
        Piece::Placeholder { name, typed } => (!placeholders.knows(name)).then_some(typed.len()),
    };
    let before_values = template::pieces(task).map_while(length).sum();
    let at_stake = match layout {
        Layout::InPlace => 0,
        Layout::ValuesLast => common_bytes(work) - before_values,
        Layout::Apart => common_bytes(work),
    };
    if at_stake < LONG_TEXT_BYTES {
        return Opening { text: for_item(work, placeholders, item), shared_bytes: before_values };
    }
    let tagged =
        |name: &str, value: &str| format!("\n<value of=\"{{{{{name}}}}}\">{value}</value>");
    let (task, values) = match placeholders.are_used_by(task) {
        true => {
            let mut names = Vec::new();
            for name in template::names(task).filter(|name| placeholders.knows(name)) {
                names.extend(Some(name).filter(|name| !names.contains(name)));
            }
            let value = |name| Some(tagged(name, &placeholders.value(name, item)?));
            let element = placeholders.unnamed_element(task, item);
            let element = element.map(|(name, value)| format!("\n\n{name}: {value}"));
            (task.to_owned(), names.into_iter().filter_map(value).chain(element).collect())
        }
        false => (
            format!("{task}\n\n{{{{{WHOLE_ITEM}}}}}"),
            tagged(WHOLE_ITEM, &placeholders.whole(item)),
        ),
    };
    let shared = format!("{task}{}\n\n{VALUES}\n", schema_note(work));
    Opening { shared_bytes: shared.len(), text: shared + &values }
}
