//! Filling `{{item}}` and `{{column}}` in from an item.

use std::borrow::Cow;

use super::PlanError;
use crate::domain::item::Item;
use crate::domain::request::TaskSpec;
use crate::domain::template;
use crate::domain::text::list;

/// The placeholder for all of an item, unless a column has that name.
pub const WHOLE_ITEM: &str = "item";

pub struct Placeholders<'a> {
    columns: &'a [String],
    keys: Vec<String>,
}

/// A name as it is compared: `First Name`, `first_name` and `FirstName` are one column.
pub fn column_key(name: &str) -> String {
    key_chars(name).collect()
}

pub fn is_same_column(a: &str, b: &str) -> bool {
    key_chars(a).eq(key_chars(b))
}

fn key_chars(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| !c.is_whitespace() && *c != '_').flat_map(char::to_lowercase)
}

/// The keys of all that a call's placeholders name.
pub fn keys_named_by(work: &TaskSpec) -> Vec<String> {
    let texts = [&work.task, &work.verify, &work.agent, &work.model].into_iter().flatten();
    let mut keys: Vec<_> = texts
        .chain(&work.protect)
        .flat_map(|text| template::names(text))
        .map(column_key)
        .filter(|key| !key.is_empty())
        .collect();
    keys.sort();
    keys.dedup();
    keys
}

impl<'a> Placeholders<'a> {
    pub fn new(columns: &'a [String]) -> Self {
        Self { columns, keys: columns.iter().map(|name| column_key(name)).collect() }
    }

    fn column(&self, name: &str) -> Option<usize> {
        let key = column_key(name);
        self.columns
            .iter()
            .position(|column| column == name)
            .or_else(|| self.keys.iter().position(|known| *known == key))
    }

    pub fn knows(&self, name: &str) -> bool {
        self.column(name).is_some() || column_key(name) == WHOLE_ITEM
    }

    /// A column named `item` comes before the whole row.
    pub fn value<'i>(&self, name: &str, item: &'i Item) -> Option<Cow<'i, str>> {
        match self.column(name) {
            Some(column) => Some(item.cell(column).into()),
            None => self.knows(name).then(|| self.whole(item)),
        }
    }

    pub fn whole<'i>(&self, item: &'i Item) -> Cow<'i, str> {
        item.text(self.columns)
    }

    pub fn whole_as_json(&self, item: &Item) -> serde_json::Value {
        match item.text.is_none() && self.columns.len() > 1 {
            true => item.row(self.columns).into(),
            false => self.whole(item).into(),
        }
    }

    /// What tells an item from the other elements of its result, if the text leaves that out.
    pub fn unnamed_element<'i>(&self, text: &str, item: &'i Item) -> Option<(&'a str, &'i str)> {
        let names_it = |name| match self.column(name) {
            Some(column) => item.element.contains(&column),
            None => self.knows(name),
        };
        let column = *item.element.first().filter(|_| !template::names(text).any(names_it))?;
        Some((self.columns.get(column)?, item.cell(column)))
    }

    pub fn fill(&self, text: &str, item: &Item) -> String {
        template::fill(text, |name| self.value(name, item))
    }

    pub fn are_used_by(&self, text: &str) -> bool {
        template::names(text).any(|name| self.knows(name))
    }

    pub fn agent_and_model(&self, work: &TaskSpec, item: &Item) -> (String, Option<String>) {
        let filled =
            |text: &Option<String>| Some(self.fill(text.as_deref()?, item).trim().to_owned());
        (
            filled(&work.agent).unwrap_or_default(),
            filled(&work.model).filter(|model| !model.is_empty()),
        )
    }

    /// Whether an unknown name is a slip of the hand away from a column's. One with a sigil, such
    /// as `{{.Name}}` or `{{#name}}`, belongs to some other template language.
    pub(super) fn is_near_miss(&self, name: &str) -> bool {
        let typed = column_key(name);
        let is_near = |key: &String| {
            let lengths = (typed.chars().count(), key.chars().count());
            let slips = match lengths {
                (8.., 8..) => 2,
                (3.., _) | (_, 3..) => 1,
                _ => 0,
            };
            lengths.0.abs_diff(lengths.1) <= slips
                && lengths.0 <= 100
                && strsim::osa_distance(&typed, key) <= slips
        };
        name.starts_with(char::is_alphanumeric) && self.keys.iter().any(is_near)
    }

    /// A mistyped column would send every subagent a question with a hole in it, at full price.
    pub fn check(&self, work: &TaskSpec, warnings: &mut Vec<String>) -> Result<(), PlanError> {
        let typed = |names: &[&str]| {
            list(&names.iter().map(|name| format!("{{{{{name}}}}}")).collect::<Vec<_>>(), 200)
        };
        // A pattern with a hole in it would protect nothing. `{{a,b},{c,d}}` is a pattern's own.
        let names = work.protect.iter().flat_map(|pattern| template::names(pattern));
        let holes: Vec<_> =
            names.filter(|name| !self.knows(name) && !name.contains([',', '}'])).collect();
        if !holes.is_empty() {
            let columns =
                if self.columns.is_empty() { WHOLE_ITEM.into() } else { list(self.columns, 1000) };
            let names = typed(&holes);
            return Err(PlanError::UnknownColumns { field: "protect", names, columns });
        }
        for (field, text) in [("task", &work.task), ("verify", &work.verify)] {
            let text = text.as_deref().unwrap_or_default();
            let unknown: Vec<_> = template::names(text).filter(|name| !self.knows(name)).collect();
            if self.columns.is_empty() || unknown.is_empty() {
                continue;
            }
            let columns = list(self.columns, 1000);
            let has_no_column = field == "task" && !self.are_used_by(text);
            let mut mistyped = unknown.clone();
            mistyped.retain(|name| has_no_column || self.is_near_miss(name));
            if !mistyped.is_empty() {
                return Err(PlanError::UnknownColumns { field, names: typed(&mistyped), columns });
            }
            warnings.push(format!(
                "In {field}, no column matches {}, so it stays as typed. The columns are: {columns}.",
                typed(&unknown)
            ));
        }
        Ok(())
    }
}
