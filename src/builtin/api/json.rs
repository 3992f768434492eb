//! Putting a response together from the pieces of a stream, whatever their shape.

use serde_json::{Value, json};

/// Returns `Null` if the arguments are not JSON.
pub fn arguments_of(given: &Value) -> Value {
    match given.as_str().map(str::trim) {
        Some("") => json!({}),
        Some(json) => serde_json::from_str(json).unwrap_or_default(),
        None => given.clone(),
    }
}

/// Servers that fill a chat template parse earlier calls, and refuse a request with a broken one.
pub fn repair_arguments(call: &mut Value) {
    if let Some(given) = call.get_mut("arguments").filter(|given| !arguments_of(given).is_object())
    {
        *given = "{}".into();
    }
}

/// Makes the value an object, so that a member can be set whatever a server sent before.
pub fn object(value: &mut Value) -> &mut Value {
    if !value.is_object() {
        *value = json!({});
    }
    value
}

pub fn push(list: &mut Value, element: Value) {
    match list {
        Value::Array(list) => list.push(element),
        _ => *list = json!([element]),
    }
}

/// Text and lists arrive in pieces. Anything else arrives whole.
pub fn append(so_far: &mut Value, piece: &Value) {
    match (so_far, piece) {
        (_, Value::Null) => {}
        (Value::String(so_far), Value::String(piece)) => so_far.push_str(piece),
        (Value::Array(so_far), Value::Array(piece)) => so_far.extend_from_slice(piece),
        (so_far, _) => *so_far = piece.clone(),
    }
}

pub fn members(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let all = value.as_object().into_iter().flatten();
    all.filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.as_str(), value))
}
