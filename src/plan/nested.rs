//! The part of a JSON value that a placeholder such as `{{ticket.body}}` or `{{tags[0]}}` names.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

/// A name as it is compared: `First Name`, `first_name` and `FirstName` are one column.
pub fn column_key(name: &str) -> String {
    name.chars().filter(|c| !c.is_whitespace() && *c != '_').flat_map(char::to_lowercase).collect()
}

/// Each way to split a name into a column and a path within it, the longest column first.
pub fn splits(name: &str) -> impl Iterator<Item = (&str, &str)> {
    let ends: Vec<_> = name.match_indices(['.', '[']).take(16).map(|(end, _)| end).collect();
    ends.into_iter().rev().filter(|end| *end > 0).map(|end| name.split_at(end))
}

/// Numbers stay as they were typed, and null is empty.
pub fn find(json: &str, path: &str) -> Option<String> {
    let mut value: &RawValue = serde_json::from_str(json).ok()?;
    for step in path.split(['.', '[', ']']).filter(|step| !step.is_empty()) {
        value = member(value.get(), step.trim_matches(['"', '\'']))?;
    }
    match serde_json::from_str::<Option<String>>(value.get()) {
        Ok(text) => Some(text.unwrap_or_default()),
        Err(_) => Some(value.get().to_owned()),
    }
}

/// An object's member by its key, or an array's by its index.
pub fn member<'a>(json: &'a str, name: &str) -> Option<&'a RawValue> {
    if let Ok(elements) = serde_json::from_str::<Vec<&RawValue>>(json) {
        return elements.get(name.parse::<usize>().ok()?).copied();
    }
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
    let key = column_key(name);
    let respelled = || members.iter().find(|(other, _)| column_key(other) == key);
    members.get_key_value(name).or_else(respelled).map(|(_, value)| *value)
}
