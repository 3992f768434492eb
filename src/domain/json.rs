//! Changing the texts in a JSON value, and nothing of its shape.

use serde_json::Value;

/// Changes keys as well as strings. A value that `is_exempt` stays as it is, with all that it holds.
pub fn edit_texts(
    value: &mut Value,
    is_exempt: &dyn Fn(&Value) -> bool,
    change: &dyn Fn(&mut String),
) {
    if is_exempt(value) {
        return;
    }
    match value {
        Value::String(text) => change(text),
        Value::Array(all) => all.iter_mut().for_each(|one| edit_texts(one, is_exempt, change)),
        Value::Object(members) => {
            for (mut key, mut member) in std::mem::take(members) {
                change(&mut key);
                edit_texts(&mut member, is_exempt, change);
                members.insert(key, member);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
