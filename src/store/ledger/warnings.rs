//! A pass's warnings. Those that many items raise alike are kept as one, with the items' indexes.

use std::collections::{BTreeSet, HashMap};

use crate::domain::text::{list, ranges};

/// A group lists this many of its distinct details. Each item's result has its own warnings whole.
const MAX_DETAILS: usize = 20;

#[derive(Debug, Clone, Default)]
pub struct Warnings {
    /// The warnings about the whole run, most pressing first.
    pub general: Vec<String>,
    groups: Vec<Group>,
    /// By what its warnings have in common, the position of a group.
    positions: HashMap<String, usize>,
}

#[derive(Debug, Clone, Default)]
struct Group {
    /// This is empty for the subagents of a summary.
    indexes: BTreeSet<usize>,
    /// The first warning's text before any colon.
    heading: String,
    details: Vec<String>,
    /// Some of the warnings say what `heading` and `details` do not.
    has_others: bool,
}

impl Warnings {
    pub(super) fn add_general(&mut self, text: &str) {
        if !self.general.iter().any(|known| known == text) {
            self.general.push(text.to_owned());
        }
    }

    /// With no `index`, the warning is from a part of a summary.
    pub(super) fn add(&mut self, index: Option<usize>, text: &str) {
        let (heading, detail) = text.split_once(": ").unwrap_or((text, ""));
        // Words with a digit or a path's signs differ between items that met the same thing.
        let varies = |word: &&str| {
            word.trim_end_matches('.').contains(|c: char| c.is_ascii_digit() || "./".contains(c))
        };
        let key: String = heading.split(' ').filter(|word| !varies(word)).collect();
        let key = if index.is_some() { key } else { format!("combine {key}") };
        let position = *self.positions.entry(key).or_insert_with(|| {
            self.groups.push(Group { heading: heading.to_owned(), ..Group::default() });
            self.groups.len() - 1
        });
        let group = &mut self.groups[position];
        group.indexes.extend(index);
        let is_new = !detail.is_empty() && !group.details.iter().any(|known| known == detail);
        if heading != group.heading || (is_new && group.details.len() == MAX_DETAILS) {
            group.has_others = true;
        } else if is_new {
            group.details.push(detail.to_owned());
        }
    }

    pub fn texts(&self) -> impl Iterator<Item = String> {
        self.general.iter().cloned().chain(self.groups.iter().map(Group::text))
    }
}

impl Group {
    fn text(&self) -> String {
        let indexes = Vec::from_iter(self.indexes.iter().copied());
        let whose = match indexes[..] {
            [] => "combine".to_owned(),
            [index] => format!("item {index}"),
            _ => format!("items {}", list(&ranges(&indexes), 80)),
        };
        let for_example = if self.has_others { ", for example" } else { "" };
        let colon = if self.details.is_empty() { "" } else { ": " };
        format!("{whose}{for_example}: {}{colon}{}", self.heading, self.details.join(" "))
    }
}
