//! Schemas that are valid and do not check what their author meant. A validator ignores any keyword
//! that it does not know.

use jsonschema::Draft;
use serde_json::{Map, Value, json};

use super::text::shorten;

#[rustfmt::skip]
const CHECKING: &[&str] = &[
    "type", "properties", "required", "additionalProperties", "items", "enum", "const", "format",
    "pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf",
    "minLength", "maxLength", "minItems", "maxItems", "uniqueItems", "prefixItems", "contains",
    "minContains", "maxContains", "additionalItems", "unevaluatedItems", "minProperties",
    "maxProperties", "patternProperties", "propertyNames", "unevaluatedProperties", "dependencies",
    "dependentRequired", "dependentSchemas", "allOf", "anyOf", "oneOf", "not", "if", "then", "else",
    "$ref", "$dynamicRef", "$recursiveRef",
];
#[rustfmt::skip]
const DESCRIPTIVE: &[&str] = &[
    "title", "description", "default", "examples", "example", "deprecated", "readOnly", "writeOnly",
    "nullable", "definitions", "contentEncoding", "contentMediaType", "contentSchema",
];
const FORMATS: &[&str] = &["date", "date-time", "time", "duration", "email", "uri", "uuid"];
const SHOWN_BYTES: usize = 600;

/// What is wrong with the schema, worded for whoever wrote it.
pub fn find(schema: &Value) -> Option<String> {
    if schema.as_object().is_some_and(checks_something) {
        return find_within(schema);
    }
    let wrapped = [&schema["schema"], &schema["json_schema"]["schema"], &schema["input_schema"]];
    let meant = match wrapped.into_iter().find(|inner| inner.is_object()) {
        Some(inner) => inner.clone(),
        None if schema.as_object().is_none_or(Map::is_empty) => json!({ "type": "object" }),
        None => schema_like(schema),
    };
    Some(format!("it checks nothing, so any JSON would pass. Did you mean {}", shown(&meant)))
}

/// A schema for values like this sketch, such as `{"team": "string", "tags": ["string"]}`.
pub fn schema_like(sketch: &Value) -> Value {
    match sketch {
        Value::String(name) => json!({ "type": type_named(name).unwrap_or("string") }),
        Value::Array(values) => match values.as_slice() {
            [] => json!({ "type": "array" }),
            [Value::String(_), Value::String(_), ..] => json!({ "enum": values }),
            [first, ..] => json!({ "type": "array", "items": schema_like(first) }),
        },
        Value::Object(members) if is_schema(members) => sketch.clone(),
        Value::Object(members) => {
            let fields = members.iter().map(|(name, field)| (name.clone(), schema_like(field)));
            let required: Vec<_> = members.keys().collect();
            json!({ "type": "object", "properties": Map::from_iter(fields), "required": required })
        }
        Value::Bool(_) => json!({ "type": "boolean" }),
        Value::Number(_) => json!({ "type": "number" }),
        Value::Null => json!({}),
    }
}

/// Whether the object has a member such as `"team": "string"`, which names a field and its type.
pub fn is_sketch(schema: &Value) -> bool {
    let mut members = schema.as_object().into_iter().flatten();
    members.any(|(key, value)| is_unknown(key) && value.as_str().and_then(type_named).is_some())
}

pub fn shown(schema: &Value) -> String {
    shorten(&schema.to_string(), SHOWN_BYTES).into_owned()
}

fn find_within(schema: &Value) -> Option<String> {
    let members = schema.as_object()?;
    for (key, value) in members.iter().filter(|(key, _)| is_unknown(key)) {
        let name = shorten(key, 100);
        if describes_field(value) || !checks_something(members) {
            let meant = shown(&schema_like(&json!({ key: value })));
            return Some(format!(
                "{name:?} is no keyword, so it checks nothing. Did you mean {meant}"
            ));
        }
        if let Some(meant) = near_miss(key, CHECKING) {
            return Some(format!(
                "{name:?} is no keyword, so it checks nothing. Did you mean {meant:?}"
            ));
        }
    }
    if let Some(format) = schema["format"].as_str()
        && !FORMATS.contains(&format)
        && format != "iri"
        && let Some(meant) = near_miss(format, FORMATS)
    {
        return Some(format!(
            "{format:?} is no format, so it checks nothing. Did you mean {meant:?}"
        ));
    }
    Draft::Draft202012.subresources_of(schema).find_map(find_within)
}

fn checks_something(members: &Map<String, Value>) -> bool {
    members.keys().any(|key| CHECKING.contains(&key.as_str()))
}

fn is_schema(members: &Map<String, Value>) -> bool {
    checks_something(members) && !members.keys().any(|key| is_unknown(key))
}

fn is_unknown(key: &str) -> bool {
    !CHECKING.contains(&key)
        && !DESCRIPTIVE.contains(&key)
        && !key.starts_with('$')
        && !key.starts_with("x-")
}

fn describes_field(value: &Value) -> bool {
    match value {
        Value::String(name) => type_named(name).is_some(),
        Value::Array(values) => values.len() == 1 && describes_field(&values[0]),
        Value::Object(members) => is_schema(members) || members.values().any(describes_field),
        _ => false,
    }
}

fn type_named(name: &str) -> Option<&'static str> {
    Some(match name.to_ascii_lowercase().as_str() {
        "string" | "str" => "string",
        "integer" | "int" => "integer",
        "number" | "float" => "number",
        "boolean" | "bool" => "boolean",
        "array" | "list" => "array",
        "object" | "dict" => "object",
        _ => return None,
    })
}

fn near_miss(word: &str, known: &[&'static str]) -> Option<&'static str> {
    let plain = |word: &str| word.to_ascii_lowercase().replace(['_', '-'], "");
    let is_near =
        |known: &&str| known.len() > 2 && strsim::osa_distance(&plain(word), &plain(known)) <= 1;
    known.iter().copied().find(is_near)
}
