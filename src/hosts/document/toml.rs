//! TOML.

use serde::Serialize;
use serde_json::Value;
use toml_edit::{DocumentMut, Item, Table};

use crate::config::line_of;

/// The error is a line number and a cause.
pub fn read(text: &str) -> Result<Value, (usize, String)> {
    toml::from_str(text).map_err(|error| (line_of(&error, text), error.message().to_owned()))
}

pub fn set(text: &str, keys: &[&str], value: &Value) -> Option<String> {
    let (key, parents) = keys.split_last()?;
    let mut document: DocumentMut = text.parse().ok()?;
    let mut implicit = Table::new();
    implicit.set_implicit(true);
    let parent = parents.iter().try_fold(document.as_item_mut(), |item, key| {
        Some(item.as_table_like_mut()?.entry(key).or_insert(Item::Table(implicit.clone())))
    })?;
    let takes_sections = parent.is_table() && parents.len() == 1;
    let table = parent.as_table_like_mut()?;
    if value.is_null() {
        let removed = table.remove(key)?;
        // Comments above a section belong to it in the syntax, but they are the user's.
        let above = removed.as_table().and_then(|section| section.decor().prefix()?.as_str());
        let comments = above.filter(|text| text.contains('#')).unwrap_or_default();
        return Some(format!("{document}{comments}"));
    }
    let mut written = String::new();
    value.serialize(toml::ser::ValueSerializer::new(&mut written)).ok()?;
    let mut new: toml_edit::Value = written.parse().ok()?;
    if let Some(old) = table.get_mut(key).and_then(Item::as_value_mut) {
        *new.decor_mut() = old.decor().clone();
        *old = new;
    } else if takes_sections && let toml_edit::Value::InlineTable(section) = new {
        table.insert(key, Item::Table(section.into_table()));
    } else {
        new.decor_mut().clear();
        table.insert(key, Item::Value(new));
    }
    Some(document.to_string())
}
