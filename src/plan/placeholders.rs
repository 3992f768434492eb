//! Filling `{{item}}` and `{{column}}` in from an item.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use super::error::{MissingValue, PlanError};
use super::nested;
pub use super::nested::column_key;
use crate::domain::item::Item;
use crate::domain::request::TaskSpec;
use crate::domain::text::{list, shorten};
use crate::domain::{attachment, findings, template};

/// The placeholder for all of an item, unless a column has that name.
pub const WHOLE_ITEM: &str = "item";

/// The placeholder for the file that an item names, unless a column has that name.
pub const CONTENT: &str = "content";

pub struct Placeholders<'a> {
    columns: &'a [String],
    /// Built on first use, since most texts that are filled in, such as `agent`, name no column.
    index: OnceCell<ColumnIndex<'a>>,
}

/// What a placeholder stands for.
struct Target<'n> {
    /// Absent for the whole item.
    column: Option<usize>,
    /// The way into a JSON value, such as `.body`. It may be empty.
    path: &'n str,
}

struct ColumnIndex<'a> {
    by_name: HashMap<&'a str, usize>,
    by_key: HashMap<String, usize>,
    name_bytes: usize,
}

/// The `column_key` of every placeholder in the call, and of each column that one may reach into.
pub fn keys_named_by(spec: &TaskSpec) -> HashSet<String> {
    let texts = [&spec.task, &spec.verify, &spec.review, &spec.branch, &spec.agent, &spec.model]
        .into_iter()
        .flatten();
    let names = texts.chain(&spec.protect).flat_map(|text| template::names(text));
    let names = names.flat_map(|name| nested::splits(name).map(|(column, _)| column).chain([name]));
    names.map(column_key).filter(|key| !key.is_empty()).collect()
}

impl<'a> Placeholders<'a> {
    pub fn new(columns: &'a [String]) -> Self {
        Self { columns, index: OnceCell::new() }
    }

    fn index(&self) -> &ColumnIndex<'a> {
        // Columns are taken in reverse, so that the first of two with the same key is kept.
        let columns = || self.columns.iter().enumerate().rev();
        self.index.get_or_init(|| ColumnIndex {
            by_name: columns().map(|(column, name)| (name.as_str(), column)).collect(),
            by_key: columns().map(|(column, name)| (column_key(name), column)).collect(),
            name_bytes: self.columns.iter().map(String::len).sum(),
        })
    }

    fn column(&self, name: &str) -> Option<usize> {
        let ColumnIndex { by_name, by_key, .. } = self.index();
        by_name.get(name).or_else(|| by_key.get(&column_key(name))).copied()
    }

    /// What the column names add to the text of a whole row.
    pub(super) fn name_bytes(&self) -> usize {
        self.index().name_bytes
    }

    /// A column named `item` comes before the whole row, and a name with a dot before a path.
    fn target<'n>(&self, name: &'n str) -> Option<Target<'n>> {
        let at = |(name, path): (&str, &'n str)| match self.column(name) {
            None if column_key(name) != WHOLE_ITEM => None,
            column => Some(Target { column, path }),
        };
        match at((name, "")) {
            None if !self.columns.is_empty() => nested::splits(name).find_map(at),
            target => target,
        }
    }

    /// The column that the placeholder's value comes from.
    pub fn source_column(&self, name: &str) -> Option<usize> {
        self.target(name)?.column
    }

    pub fn knows(&self, name: &str) -> bool {
        self.target(name).is_some() || self.is_content(name)
    }

    fn is_content(&self, name: &str) -> bool {
        name.eq_ignore_ascii_case(CONTENT) && self.column(name).is_none()
    }

    pub fn names_content(&self, text: &str) -> bool {
        template::names(text).any(|name| self.is_content(name))
    }

    /// Whether the column's values reach a subagent.
    pub fn shows(&self, spec: &TaskSpec, column: usize) -> bool {
        let task = spec.task.as_deref().unwrap_or_default();
        let names =
            template::names(task).chain(spec.review.iter().flat_map(|it| template::names(it)));
        let mut targets = names.filter_map(|name| self.target(name));
        !self.are_used_by(task) || targets.any(|it| it.column.is_none_or(|own| own == column))
    }

    pub fn value<'i>(&self, name: &str, item: &'i Item) -> Option<Cow<'i, str>> {
        if self.is_content(name) {
            let mut paths: Vec<_> = item.files.iter().map(|file| file.path.as_str()).collect();
            paths.extend(item.files.is_empty().then_some("no file"));
            return Some(
                paths.into_iter().map(attachment::marker).collect::<Vec<_>>().join("\n\n").into(),
            );
        }
        let Target { column, path } = self.target(name)?;
        let whole = column.map_or_else(|| self.whole(item), |column| item.cell(column).into());
        if path.is_empty() {
            return Some(whole);
        }
        Some(nested::find(&whole, path).unwrap_or_default().into())
    }

    /// Whether the item has no such key. An empty cell of a table is a value.
    fn is_absent(&self, name: &str, item: &Item) -> bool {
        let Some(Target { column, path }) = self.target(name) else { return false };
        match (column, &item.text) {
            (Some(column), _) if !path.is_empty() => {
                nested::find(item.cell(column), path).is_none()
            }
            (None, _) if !path.is_empty() => nested::find(&self.whole(item), path).is_none(),
            (Some(column), Some(json))
                if item.cell(column).is_empty() && item.element.is_empty() =>
            {
                nested::member(json, name).is_none()
            }
            _ => false,
        }
    }

    /// Fails if the item lacks a key that the call names, or if all that the task names is blank.
    pub fn check_values(&self, spec: &TaskSpec, item: &Item) -> Result<(), MissingValue> {
        let missing = |name: &str| {
            Err(MissingValue { whose: "the item has", name: shorten(name, 80).into() })
        };
        let texts = spec.task.iter().chain(&spec.verify).chain(&spec.protect);
        let mut names = texts.flat_map(|text| template::names(text));
        if let Some(name) = names.find(|name| self.is_absent(name, item)) {
            return missing(name);
        }
        let task = spec.task.as_deref().unwrap_or_default();
        let mut values = template::names(task).filter_map(|name| self.value(name, item));
        match template::names(task).find(|name| self.knows(name)) {
            Some(name) if item.element.is_empty() && values.all(|it| it.trim().is_empty()) => {
                missing(name)
            }
            _ => Ok(()),
        }
    }

    pub fn whole<'i>(&self, item: &'i Item) -> Cow<'i, str> {
        match findings::text_of(item) {
            Some(findings) => format!("{}\n\nfindings: {findings}", item.cell(0)).into(),
            None => item.full_text(self.columns),
        }
    }

    pub fn whole_as_json(&self, item: &Item) -> serde_json::Value {
        if item.text.is_none() && self.columns.len() > 1 {
            item.row(self.columns).into()
        } else {
            self.whole(item).into()
        }
    }

    /// The name and value of the item's element, if `text` names no part of that element. Without
    /// them, all elements of one result would get the same prompt.
    pub fn unnamed_element<'i>(&self, text: &str, item: &'i Item) -> Option<(&'a str, &'i str)> {
        let is_in_element = |name| match self.source_column(name) {
            Some(column) => item.element.contains(&column),
            None => self.knows(name),
        };
        let column = *item.element.first()?;
        if template::names(text).any(is_in_element) {
            return None;
        }
        Some((self.columns.get(column)?, item.cell(column)))
    }

    pub fn fill(&self, text: &str, item: &Item) -> String {
        template::fill(text, |name| self.value(name, item))
    }

    pub fn are_used_by(&self, text: &str) -> bool {
        template::names(text).any(|name| self.knows(name))
    }

    pub fn agent_and_model(&self, spec: &TaskSpec, item: &Item) -> (String, Option<String>) {
        let filled =
            |text: &Option<String>| Some(self.fill(text.as_deref()?, item).trim().to_owned());
        (
            filled(&spec.agent).unwrap_or_default(),
            filled(&spec.model).filter(|model| !model.is_empty()),
        )
    }

    /// Whether an unknown name is a typo of a column's name. A name with a sigil, such
    /// as `{{.Name}}` or `{{#name}}`, belongs to some other template language.
    pub(super) fn is_near_miss(&self, name: &str) -> bool {
        let typed = column_key(name.split(['.', '[']).next().unwrap_or(name));
        let is_near = |key: &String| {
            let lengths = (typed.chars().count(), key.chars().count());
            let max_distance = match lengths {
                (8.., 8..) => 2,
                (3.., _) | (_, 3..) => 1,
                _ => 0,
            };
            lengths.0.abs_diff(lengths.1) <= max_distance
                && lengths.0 <= 100
                && strsim::osa_distance(&typed, key) <= max_distance
        };
        name.starts_with(char::is_alphanumeric) && self.index().by_key.keys().any(is_near)
    }

    /// A mistyped column would send every subagent a question with a hole in it, at full price.
    pub fn check(&self, spec: &TaskSpec, warnings: &mut Vec<String>) -> Result<(), PlanError> {
        let in_braces = |names: &[&str]| {
            list(&names.iter().map(|name| format!("{{{{{name}}}}}")).collect::<Vec<_>>(), 200)
        };
        let others = [("verify", &spec.verify), ("branch", &spec.branch)];
        let others = others.into_iter().filter_map(|(field, text)| Some((field, text.as_ref()?)));
        let mut others = others.chain(spec.protect.iter().map(|pattern| ("protect", pattern)));
        if let Some((field, _)) = others.find(|(_, text)| self.names_content(text)) {
            return Err(PlanError::ContentOutsidePrompt(field));
        }
        // An unfilled pattern would protect nothing. `{{a,b},{c,d}}` is glob syntax, and stays.
        let names = spec.protect.iter().flat_map(|pattern| template::names(pattern));
        let unknown: Vec<_> =
            names.filter(|name| !self.knows(name) && !name.contains([',', '}'])).collect();
        if !unknown.is_empty() {
            let columns =
                if self.columns.is_empty() { WHOLE_ITEM.into() } else { list(self.columns, 1000) };
            let names = in_braces(&unknown);
            return Err(PlanError::UnknownColumns { field: "protect", names, columns });
        }
        for (field, text) in [("task", &spec.task), ("verify", &spec.verify)] {
            let text = text.as_deref().unwrap_or_default();
            let unknown: Vec<_> = template::names(text).filter(|name| !self.knows(name)).collect();
            if self.columns.is_empty() {
                // `Review {{file}}` means the item, unless the text names the item as well.
                let meant: Vec<_> =
                    unknown.into_iter().filter(|name| is_plain_name(name)).collect();
                let is_quoted = field == "verify" && text.contains(['\'', '"']);
                if meant.is_empty() || self.are_used_by(text) || is_quoted {
                    continue;
                }
                let columns = WHOLE_ITEM.into();
                return Err(PlanError::UnknownColumns { field, names: in_braces(&meant), columns });
            }
            if unknown.is_empty() {
                continue;
            }
            let columns = list(self.columns, 1000);
            let has_no_column = field == "task" && !self.are_used_by(text);
            let mut mistyped = unknown.clone();
            mistyped.retain(|name| has_no_column || self.is_near_miss(name));
            if !mistyped.is_empty() {
                return Err(PlanError::UnknownColumns {
                    field,
                    names: in_braces(&mistyped),
                    columns,
                });
            }
            warnings.push(format!(
                "In {field}, no column matches {}, so it stays as typed. The columns are: {columns}.",
                in_braces(&unknown)
            ));
        }
        Ok(())
    }
}

fn is_plain_name(name: &str) -> bool {
    name.starts_with(char::is_alphabetic)
        && name.chars().all(|c| c.is_alphanumeric() || "_-.[]".contains(c))
}
