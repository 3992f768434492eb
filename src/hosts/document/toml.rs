//! TOML.

use serde_json::Value;
use toml_edit::{DocumentMut, Item, Table};

use super::{Edit, Syntax};
use crate::config::line_of;

pub struct Toml;

impl Syntax for Toml {
    fn read(&self, text: &str) -> Result<Value, (usize, String)> {
        toml::from_str(text).map_err(|error| (line_of(&error, text), error.message().to_owned()))
    }

    fn edit(&self, text: &str, parents: &[&str], key: &str, edit: Edit) -> Option<String> {
        let mut document: DocumentMut = text.parse().ok()?;
        let mut implicit = Table::new();
        implicit.set_implicit(true);
        let parent = parents.iter().try_fold(document.as_item_mut(), |item, key| {
            Some(item.as_table_like_mut()?.entry(key).or_insert(Item::Table(implicit.clone())))
        })?;
        let takes_sections = parent.is_table() && parents.len() == 1;
        let table = parent.as_table_like_mut()?;
        let mut orphaned_comments = String::new();
        match edit {
            Edit::Set(value) => {
                match (table.get_mut(key).and_then(Item::as_value_mut), convert(value)?) {
                    (Some(old), mut new) => {
                        *new.decor_mut() = old.decor().clone();
                        *old = new;
                    }
                    (None, toml_edit::Value::InlineTable(new)) if takes_sections => {
                        drop(table.insert(key, Item::Table(new.into_table())))
                    }
                    (None, new) => drop(table.insert(key, Item::Value(new))),
                }
            }
            Edit::Remove => {
                let removed = table.remove(key)?;
                // Comments above a section belong to it in the syntax, but they are the user's.
                let above =
                    removed.as_table().and_then(|section| section.decor().prefix()?.as_str());
                orphaned_comments =
                    above.filter(|text| text.contains('#')).unwrap_or_default().to_owned();
            }
            Edit::Append(name) => table.get_mut(key)?.as_array_mut()?.push(name),
            Edit::Drop(name) => {
                table.get_mut(key)?.as_array_mut()?.retain(|listed| listed.as_str() != Some(name))
            }
        }
        Some(document.to_string() + &orphaned_comments)
    }
}

fn convert(value: &Value) -> Option<toml_edit::Value> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.as_i64()?.into(),
        Value::String(text) => text.into(),
        Value::Array(values) => values.iter().map(convert).collect::<Option<_>>()?,
        Value::Object(members) => members
            .iter()
            .map(|(key, member)| Some((key.as_str(), convert(member)?)))
            .collect::<Option<_>>()?,
    })
}
