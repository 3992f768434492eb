//! How a subagent says that it could not do its item: the answer `{"cannot_do": "why"}`.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value, json};

use super::embedded_json::{self, Placement};
use super::outcome::{Failure, Reason};

pub const KEY: &str = "cannot_do";
const OFFER: &str = include_str!("../../prompts/cannot-do.md").trim_ascii();
const OFFER_IN_BATCH: &str = include_str!("../../prompts/cannot-do-batch.md").trim_ascii();
const DESCRIPTION: &str =
    "Null if you did the task. If you could not, say why here, and the other fields are ignored.";
/// A model that has to fill the field in may write one of these in place of null.
const NO_REASON: [&str; 5] = ["", "null", "none", "n/a", "false"];
/// With only these keywords at its top, one more property changes nothing else about a schema.
#[rustfmt::skip]
const PLAIN_OBJECT: [&str; 9] = [
    "type", "properties", "required", "additionalProperties", "$defs", "definitions", "$schema",
    "title", "description",
];

/// Tells a subagent whose answer has a set form that it has this way out.
pub fn offer(prompt: &mut String, is_batch: bool) {
    prompt.push('\n');
    prompt.push_str(if is_batch { OFFER_IN_BATCH } else { OFFER });
}

/// The failure of an item whose answer says that it could not be done.
pub fn failure(answer: &str, schema: Option<&Value>) -> Option<Failure> {
    let words = reason(answer, schema)?;
    Some(Failure::declined(Reason::CannotDo, words.trim()))
}

fn reason(answer: &str, schema: Option<&Value>) -> Option<String> {
    let admits = schema.is_some() && admits_it_could_not_read(answer);
    if !admits && (!answer.contains(KEY) || schema.is_some_and(is_own_field)) {
        return None;
    }
    let mut values = embedded_json::scan(answer).values;
    // An answer with no schema is free text, which may quote anything.
    values.retain(|found| match found.placement {
        Placement::Alone => true,
        Placement::InProse => schema.is_some(),
        Placement::Mention => false,
    });
    let mut reasons = values.iter().filter_map(|found| found.value[KEY].as_str());
    match reasons.find(|words| !NO_REASON.contains(&words.trim().to_lowercase().as_str())) {
        Some(words) => Some(words.to_owned()),
        None if admits && values.iter().all(|found| is_empty(&found.value)) => {
            Some(embedded_json::without_reasoning(answer).to_owned())
        }
        None => None,
    }
}

/// A model that overlooks the key says so in words, and a repair would have it invent a result.
fn admits_it_could_not_read(answer: &str) -> bool {
    static ADMISSION: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
        Regex::new(concat!(
            r"^[^{\[`\x22]*(?i-u:\bI)(?: cannot| can['’]t| could not| couldn['’]t|",
            r"(?: am|['’]m| was) (?:unable|not able) to) (?:read|open|access|view|extract) ",
        ))
    });
    let answer = embedded_json::without_reasoning(answer);
    ADMISSION.as_ref().is_ok_and(|admission| admission.is_match(answer))
}

fn is_empty(value: &Value) -> bool {
    value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
}

/// Whether the caller's schema has a field of this name, which is then a field like any other.
pub fn is_own_field(schema: &Value) -> bool {
    schema["properties"].get(KEY).is_some()
}

/// The schema to force on a model, which has to leave it this way out. Strict mode takes no optional
/// field. Returns `None` if the schema's references would no longer mean the same.
pub fn allowed_in(schema: &Value, is_strict: bool) -> Option<Value> {
    if is_own_field(schema) {
        return Some(schema.clone());
    }
    let text = schema.to_string();
    let mut references = text.split(r#""$ref":""#).skip(1);
    if !references.all(|to| to.starts_with("#/$defs/") || to.starts_with("#/definitions/")) {
        return None;
    }
    let mut top = schema.as_object()?.clone();
    let is_plain = top.keys().all(|keyword| PLAIN_OBJECT.contains(&keyword.as_str()));
    if is_plain
        && schema["type"] == "object"
        && let Some(Value::Object(properties)) = top.get_mut("properties")
    {
        // The field comes first, so that the model decides before it writes any other.
        let field = json!({ "type": ["string", "null"], "description": DESCRIPTION });
        properties.shift_insert(0, KEY.into(), field);
        if is_strict && let Value::Array(required) = top.entry("required").or_insert(json!([])) {
            required.insert(0, KEY.into());
        }
        return Some(top.into());
    }
    let mut either = Map::new();
    for keyword in ["$schema", "$defs", "definitions"] {
        either.extend(top.shift_remove_entry(keyword));
    }
    let way_out = json!({
        "type": "object",
        "properties": { KEY: { "type": "string" } },
        "required": [KEY],
        "additionalProperties": false,
    });
    either.insert("anyOf".into(), json!([top, way_out]));
    Some(either.into())
}
