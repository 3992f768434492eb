//! Filling `{{item}}` and `{{column}}` in from an item.

use std::borrow::Cow;

use crate::domain::item::Item;
use crate::domain::refusal::Refusal;
use crate::domain::request::Work;
use crate::domain::template;
use crate::domain::text::list;

pub struct Placeholders<'a> {
    columns: &'a [String],
    keys: Vec<String>,
}

/// A name as it is compared: `First Name`, `first_name` and `FirstName` are one column.
pub fn column_key(name: &str) -> String {
    name.chars().filter(|c| !c.is_whitespace() && *c != '_').flat_map(char::to_lowercase).collect()
}

/// The keys of all that a call's placeholders name.
pub fn keys_named_by(work: &Work) -> Vec<String> {
    let texts = [&work.task, &work.verify, &work.agent, &work.model].into_iter().flatten();
    let mut keys: Vec<_> = texts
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

    fn knows(&self, name: &str) -> bool {
        self.column(name).is_some() || column_key(name) == "item"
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

    pub fn fill(&self, text: &str, item: &Item) -> String {
        template::fill(text, |name| self.value(name, item))
    }

    pub fn are_used_by(&self, text: &str) -> bool {
        template::names(text).any(|name| self.knows(name))
    }

    pub fn agent_and_model(&self, work: &Work, item: &Item) -> (String, Option<String>) {
        let filled =
            |text: &Option<String>| Some(self.fill(text.as_deref()?, item).trim().to_owned());
        (
            filled(&work.agent).unwrap_or_default(),
            filled(&work.model).filter(|model| !model.is_empty()),
        )
    }

    /// A mistyped column would send every subagent the same empty question, at full price.
    pub fn check(&self, work: &Work, warnings: &mut Vec<String>) -> Result<(), Refusal> {
        let task = work.task.as_deref().unwrap_or_default();
        let unknown: Vec<_> = template::names(task)
            .filter(|name| !self.knows(name))
            .map(|name| format!("{{{{{name}}}}}"))
            .collect();
        if self.columns.is_empty() || unknown.is_empty() {
            return Ok(());
        }
        let (cause, columns) =
            (format!("no column matches {}", list(&unknown, 200)), list(self.columns, 1000));
        if !self.are_used_by(task) {
            return Err(Refusal::new("task", cause, format!("The columns are: {columns}.")));
        }
        warnings
            .push(format!("In task, {cause}, so it stays as typed. The columns are: {columns}."));
        Ok(())
    }
}
