//! `result_schema`: finding the JSON in an answer, and checking it.

use serde_json::Value;

use super::embedded_json::{self, Embedded, Placement};
use super::text::shorten;
use super::{cannot_do, schema_mistakes};

/// Well under the 128 levels that the journal's own parser reads.
pub const MAX_DEPTH: usize = 64;
/// A schema may go into argv, where one argument has at most 128 KiB.
const MAX_SCHEMA_BYTES: usize = 64 << 10;
const SHOWN_ERRORS: usize = 5;

#[derive(Debug, thiserror::Error)]
pub enum SchemaError {
    #[error("it is over 64 KiB, or nested more than {MAX_DEPTH} deep")]
    TooLarge,
    #[error(
        "it is not a valid JSON Schema that stands alone; a $ref to a URL or file is never fetched ({0})"
    )]
    Invalid(String),
    #[error("{0}")]
    Mistaken(String),
}

pub struct ResultSchema {
    validator: jsonschema::Validator,
    source: Value,
}

impl ResultSchema {
    /// The validator is built without its HTTP and file resolvers.
    pub fn new(schema: &Value) -> Result<Self, SchemaError> {
        if depth(schema) > MAX_DEPTH || schema.to_string().len() > MAX_SCHEMA_BYTES {
            return Err(SchemaError::TooLarge);
        }
        let options = jsonschema::options().should_validate_formats(true);
        let validator = options.build(&with_implied_type(schema)).map_err(|error| {
            if schema_mistakes::is_sketch(schema) {
                let meant = schema_mistakes::shown(&schema_mistakes::schema_like(schema));
                return SchemaError::Mistaken(format!(
                    "it is no JSON Schema. Did you mean {meant}"
                ));
            }
            SchemaError::Invalid(shorten(&error.to_string(), 300).into_owned())
        })?;
        match schema_mistakes::find(schema) {
            Some(mistake) => Err(SchemaError::Mistaken(mistake)),
            None => Ok(Self { validator, source: schema.clone() }),
        }
    }

    pub fn source(&self) -> &Value {
        &self.source
    }

    /// The one value that `answer` can be taken to mean, or what to tell the subagent.
    pub fn extract(&self, answer: &str) -> Result<Value, String> {
        if let Some(word) = self.bare_word(answer) {
            return Ok(word);
        }
        let mut values = self.values_in(answer)?;
        let may_be_meant = |found: &Embedded| match found.placement {
            Placement::Alone => true,
            Placement::InProse => !is_slight(&found.value),
            Placement::Mention => false,
        };
        let is_result = |found: &Embedded| may_be_meant(found) && self.matches(&found.value);
        let Some(at) = values.iter().position(is_result) else {
            let meant = values.iter().filter(|found| may_be_meant(found));
            let likeliest = meant.max_by_key(|found| found.value.to_string().len());
            return Err(self.mismatch(&likeliest.ok_or("the answer holds no valid JSON")?.value));
        };
        let result = values.swap_remove(at);
        if values.iter().any(|other| self.is_rival(other, &result)) {
            return Err("the answer holds more than one JSON value, so give only the one".into());
        }
        Ok(result.value)
    }

    fn values_in(&self, answer: &str) -> Result<Vec<Embedded>, String> {
        let mut scan = embedded_json::scan(answer);
        if let Some(fault) = scan.broken {
            return Err(format!("the answer holds no valid JSON\n{fault}"));
        }
        scan.values
            .retain(|found| found.placement != Placement::Mention || !is_slight(&found.value));
        if !cannot_do::is_own_field(&self.source) {
            for members in scan.values.iter_mut().filter_map(|found| found.value.as_object_mut()) {
                members.shift_remove(cannot_do::KEY);
            }
        }
        Ok(scan.values)
    }

    fn matches(&self, value: &Value) -> bool {
        depth(value) <= MAX_DEPTH && self.validator.is_valid(value)
    }

    /// Whether `other` could be the value that was meant, with `result` a draft or an example.
    fn is_rival(&self, other: &Embedded, result: &Embedded) -> bool {
        if other.value == result.value {
            return false;
        }
        if other.placement == Placement::Alone || self.matches(&other.value) {
            return true;
        }
        if other.placement == Placement::Mention {
            return false;
        }
        let is_alike = match (&other.value, &result.value) {
            (Value::Object(one), Value::Object(two)) => one.keys().any(|key| two.contains_key(key)),
            (one, two) => one.is_array() && two.is_array(),
        };
        !is_slight(&other.value) && (is_alike || result.placement == Placement::InProse)
    }

    /// An answer that is one of the schema's own words, or one word of its format, needs no quotes.
    fn bare_word(&self, answer: &str) -> Option<Value> {
        let answer = embedded_json::without_reasoning(answer);
        if serde_json::from_str(answer).is_ok_and(|whole| self.matches(&whole)) {
            return None;
        }
        let word = answer.trim_matches(|c: char| c.is_whitespace() || "`*'\".".contains(c));
        let mut listed = Vec::new();
        listed_words(&self.source, &mut listed);
        let meant = if let Some(exact) = [answer, word].iter().find(|it| listed.contains(it)) {
            *exact
        } else if self.source["format"].is_string() && !word.contains(char::is_whitespace) {
            // A format that the validator does not know would let any word through.
            if self.matches(&"no such value".into()) {
                return None;
            }
            word
        } else {
            listed.retain(|listed| listed.eq_ignore_ascii_case(word));
            let [only] = listed[..] else { return None };
            only
        };
        Some(Value::from(meant)).filter(|value| self.matches(value))
    }

    fn mismatch(&self, value: &Value) -> String {
        if depth(value) > MAX_DEPTH {
            return format!("the answer is nested more than {MAX_DEPTH} deep");
        }
        let errors = self.validator.iter_errors(value).take(SHOWN_ERRORS).map(|error| {
            let place = error.instance_path().to_string();
            format!(
                "\nat {}: {}",
                if place.is_empty() { "the top" } else { &place },
                shorten(&error.to_string(), 400)
            )
        });
        format!("the answer does not match the schema{}", errors.collect::<String>())
    }
}

/// `properties` and `required` let anything pass that is not an object, and `items` does so for arrays.
fn with_implied_type(schema: &Value) -> Value {
    let has = |keyword: &str| schema.get(keyword).is_some();
    let mut typed = schema.clone();
    if !["type", "anyOf", "oneOf", "$ref"].into_iter().any(has) {
        match (has("properties") || has("required"), has("items")) {
            (true, false) => typed["type"] = "object".into(),
            (false, true) => typed["type"] = "array".into(),
            _ => {}
        }
    }
    typed
}

/// Prose is full of such values, as `[]` and `[1]`, so one counts only where it stands alone.
fn is_slight(value: &Value) -> bool {
    match value {
        Value::Array(values) => match values.as_slice() {
            [only] => !only.is_object(),
            all => all.iter().all(Value::is_number),
        },
        Value::Object(members) => members.is_empty(),
        _ => false,
    }
}

/// Gathers the strings under each `enum` and `const`.
fn listed_words<'a>(schema: &'a Value, words: &mut Vec<&'a str>) {
    let listed = schema["enum"].as_array().into_iter().flatten().chain([&schema["const"]]);
    words.extend(listed.filter_map(Value::as_str));
    for inner in jsonschema::Draft::Draft202012.subresources_of(schema) {
        listed_words(inner, words);
    }
}

/// The values in an answer that has no schema, less those that are part of some code.
pub fn candidates(answer: &str) -> Vec<Value> {
    let scan = embedded_json::scan(answer);
    if scan.broken.is_some() {
        return Vec::new();
    }
    let meant = scan.values.into_iter().filter(|found| found.placement != Placement::Mention);
    meant.map(|found| found.value).collect()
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
    fn finds_the_one_match_in_prose_or_a_fence() {
        assert_eq!(extract(r#"See [1] and {x}. So: {"n": "}"}."#), Ok(json!({"n": "}"})));
        assert!(extract(r#"First {"n": 1}, no: {"n": 2}."#).is_err());
        assert!(extract("```json\n{\"n\": 2}\n```\nnot {\"n\": 3}").is_err());
    }

    #[test]
    fn a_fragment_of_a_cut_answer_is_no_result() {
        let fault = extract(r#"{"rows": [{"n": 1}, {"n""#).unwrap_err();
        assert!(fault.starts_with("the answer holds no valid JSON"), "{fault}");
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
