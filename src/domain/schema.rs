//! `result_schema`: finding the JSON in an answer, and checking it.

use serde_json::{Deserializer, Value};

use super::text::{head, shorten};

/// Well under the 128 levels that the journal's own parser reads.
pub const MAX_DEPTH: usize = 64;
/// A schema may go into argv, where one argument has at most 128 KiB.
const MAX_SCHEMA_BYTES: usize = 64 << 10;
const MAX_CANDIDATES: usize = 1000;
const SHOWN_ERRORS: usize = 5;

#[derive(Debug, thiserror::Error)]
pub enum SchemaError {
    #[error("it is over 64 KiB, or nested more than {MAX_DEPTH} deep")]
    TooLarge,
    #[error(
        "it is not a valid JSON Schema that stands alone; a $ref to a URL or file is never fetched ({0})"
    )]
    Invalid(String),
}

pub struct ResultSchema(jsonschema::Validator);

impl ResultSchema {
    /// The validator is built without its HTTP and file resolvers.
    pub fn new(schema: &Value) -> Result<Self, SchemaError> {
        if depth(schema) > MAX_DEPTH || schema.to_string().len() > MAX_SCHEMA_BYTES {
            return Err(SchemaError::TooLarge);
        }
        jsonschema::validator_for(schema)
            .map(Self)
            .map_err(|error| SchemaError::Invalid(shorten(&error.to_string(), 300).into_owned()))
    }

    /// The last value in `answer` that matches, or what to tell the subagent.
    pub fn extract(&self, answer: &str) -> Result<Value, String> {
        let mut candidates = candidates(answer);
        candidates.retain(|value| depth(value) <= MAX_DEPTH);
        if let Some(at) = candidates.iter().rposition(|value| self.0.is_valid(value)) {
            return Ok(candidates.swap_remove(at));
        }
        let likeliest = candidates
            .iter()
            .max_by_key(|value| value.to_string().len())
            .ok_or("the answer holds no valid JSON")?;
        let errors = self.0.iter_errors(likeliest).take(SHOWN_ERRORS).map(|error| {
            let place = error.instance_path().to_string();
            format!(
                "\nat {}: {}",
                if place.is_empty() { "the top" } else { &place },
                shorten(&error.to_string(), 400)
            )
        });
        Err(format!("the answer does not match the schema{}", errors.collect::<String>()))
    }
}

/// The whole answer, else what its code fences hold, else the objects and arrays in its prose.
pub fn candidates(answer: &str) -> Vec<Value> {
    if let Ok(whole) = serde_json::from_str(answer) {
        return vec![whole];
    }
    let fenced = |block: &str| {
        serde_json::from_str(block)
            .or_else(|_| serde_json::from_str(block.trim_start_matches(char::is_alphabetic)))
            .ok()
    };
    let mut found = in_prose(answer);
    found.extend(answer.split("```").skip(1).step_by(2).take(MAX_CANDIDATES).filter_map(fenced));
    // An object that stands alone at the end comes after a fenced draft.
    let rest = answer.rsplit_once("```").map_or("", |(_, rest)| rest);
    found.extend(rest.rfind("\n{").and_then(|at| serde_json::from_str(&rest[at..]).ok()));
    found
}

fn in_prose(mut text: &str) -> Vec<Value> {
    let mut found = Vec::new();
    for _ in 0..MAX_CANDIDATES {
        let Some(start) = text.find(['{', '[']) else { break };
        text = &text[start..];
        let mut values = Deserializer::from_str(text).into_iter();
        let used = match values.next() {
            Some(Ok(value)) => {
                found.push(value);
                values.byte_offset()
            }
            // What lies inside a broken value is a fragment, not the answer.
            Some(Err(error)) if !error.is_eof() => {
                let lines_above: usize =
                    text.split_inclusive('\n').take(error.line() - 1).map(str::len).sum();
                head(text, (lines_above + error.column()).saturating_sub(1)).len().max(1)
            }
            _ => break,
        };
        text = &text[used..];
    }
    found
}

pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(values) => 1 + values.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Whether OpenAI's strict mode takes the schema: every object closed, and every field required.
pub fn is_strict(schema: &Value) -> bool {
    const UNSUPPORTED: [&str; 6] =
        ["allOf", "oneOf", "not", "if", "patternProperties", "uniqueItems"];
    let members = |key: &str| schema[key].as_object().into_iter().flatten();
    let is_required = |name: &String| {
        schema["required"]
            .as_array()
            .is_some_and(|required| required.iter().any(|listed| listed == name))
    };
    let is_object = schema["type"] == "object" || !schema["properties"].is_null();
    let mut children = members("properties")
        .chain(members("$defs"))
        .map(|(_, child)| child)
        .chain(schema.get("items"))
        .chain(schema["anyOf"].as_array().into_iter().flatten());
    ["type", "$ref", "anyOf"].iter().any(|key| schema.get(key).is_some())
        && UNSUPPORTED.iter().all(|key| schema.get(key).is_none())
        && (!is_object
            || (schema["additionalProperties"] == false
                && members("properties").all(|(name, _)| is_required(name))))
        && children.all(is_strict)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn extract(answer: &str) -> Result<Value, String> {
        ResultSchema::new(&json!({"type": "object", "required": ["n"]})).unwrap().extract(answer)
    }

    #[test]
    fn finds_the_last_match_in_prose_or_a_fence() {
        assert_eq!(
            extract(r#"See [1] and {x}. First {"n": 1}, no: {"n": "}"}."#),
            Ok(json!({"n": "}"}))
        );
        assert_eq!(extract("```json\n{\"n\": 2}\n```\nnot {\"n\": 3}"), Ok(json!({"n": 2})));
    }

    #[test]
    fn a_fragment_of_a_cut_answer_is_no_result() {
        assert_eq!(
            extract(r#"{"rows": [{"n": 1}, {"n""#),
            Err("the answer holds no valid JSON".into())
        );
    }

    #[test]
    fn strict_mode_needs_closed_objects() {
        let mut schema =
            json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]});
        assert!(!is_strict(&schema));
        schema["additionalProperties"] = false.into();
        assert!(is_strict(&schema));
    }
}
