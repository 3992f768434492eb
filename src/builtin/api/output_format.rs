//! A JSON Schema in the subset that Anthropic's API enforces, by the rules of its SDK.
//!
//! What the subset lacks goes into descriptions. The answer is still checked against the whole schema.

use serde_json::{Map, Value};

use crate::agent::json::{elements, text};

#[rustfmt::skip]
const STRING_FORMATS: [&str; 10] = [
    "date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid",
];

/// `None` if the subset would forbid an answer that the schema asks for, as it would a map.
pub fn restrict(schema: &Value) -> Option<Value> {
    let has_type = |name: &str| {
        schema["type"] == name || elements(&schema["type"]).iter().any(|listed| listed == name)
    };
    let is_primitive = |value: &Value| !value.is_object() && !value.is_array();
    let mut kept = Map::new();
    let mut described = Vec::new();
    for (key, value) in schema.as_object()? {
        let restricted = match key.as_str() {
            "$schema" => continue,
            "allOf" | "patternProperties" | "prefixItems" => return None,
            "$ref" if !text(value).starts_with("#/$defs/") => return None,
            "additionalProperties" if *value != false => return None,
            "$defs" | "properties" => {
                let each = value.as_object()?.iter();
                let each = each.map(|(name, child)| Some((name.clone(), restrict(child)?)));
                Value::Object(each.collect::<Option<_>>()?)
            }
            "anyOf" | "oneOf" => {
                let choices = elements(value).iter().map(restrict).collect::<Option<_>>()?;
                kept.insert("anyOf".into(), Value::Array(choices));
                continue;
            }
            "items" => restrict(value)?,
            "enum" if elements(value).iter().all(is_primitive) => value.clone(),
            "const" if is_primitive(value) => value.clone(),
            "format" if STRING_FORMATS.contains(&text(value)) => value.clone(),
            "minItems" if *value == 0 || *value == 1 => value.clone(),
            "$ref" | "type" | "title" | "description" | "required" | "additionalProperties" => {
                value.clone()
            }
            _ => {
                described.push(format!("{key}: {value}"));
                continue;
            }
        };
        kept.insert(key.clone(), restricted);
    }
    if has_type("object") {
        let properties = schema["properties"].as_object()?;
        let is_listed = |name: &Value| properties.contains_key(text(name));
        if properties.is_empty() || !elements(&schema["required"]).iter().all(is_listed) {
            return None;
        }
        kept.insert("additionalProperties".into(), false.into());
    }
    if !described.is_empty() {
        let description =
            format!("{}\n\n{{{}}}", text(&schema["description"]), described.join(", "));
        kept.insert("description".into(), description.trim_start().into());
    }
    let has_shape =
        ["type", "anyOf", "enum", "const", "$ref"].iter().any(|key| kept.contains_key(*key));
    has_shape.then_some(Value::Object(kept))
}
