//! A result that is wrapped and broken as models do it is read as meant, or not at all.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Check, choices};
use crate::domain::batch_answer;
use crate::domain::schema::ResultSchema;
use crate::domain::text::head;

const SAMPLES: &[&str] = &["plain", "a [1] b {} c", "x]} \"y\": [] ```", "seen=[] {\"line\": 9}"];

pub const CHECKS: &[Check] = &[
    Check { run: a_whole_result_is_found, samples: SAMPLES },
    Check { run: no_other_value_is_the_result, samples: SAMPLES },
    Check { run: no_other_value_is_a_batchs_answer, samples: SAMPLES },
];

const LEADS: &[&str] =
    &["", "Here it is:\n", "I read [the notes] and {some more}.\n\n", "<think>[7] {}</think>\n"];
/// None of these could be taken for a result.
const REMARKS: &[&str] = &[
    "",
    "\nNote that seen=[] at first, and opts = {}.",
    "\nAs in the manual[1], lines [3-5] of `rows[0]` lie in [0, n).",
    "\n\n[1] The manual\n[^2]: See [the guide](guide.md)",
    "\n- [ ] Check it\n```python\nprint([], {\"line\": 1})\n```",
];
const DOUBTFUL_REMARKS: &[&str] = &[
    "\nAn empty list, [], would mean no findings.",
    "\nSee [1] and [2, 3].",
    "\nThe default is {}.",
    " (it had [\"a\"] before)",
];

/// A schema, and a value that matches it. The schemas are loose, so that fragments match too.
fn case(text: &str, rng: &mut Rng) -> (ResultSchema, Value) {
    let row = |rng: &mut Rng| json!({ "line": rng.u8(..), "note": text, "tags": [], "more": [{ "line": 0 }], "by": {} });
    let count = rng.usize(..4);
    let (schema, value) = match rng.u8(..4) {
        0 => (json!({ "type": "object" }), row(rng)),
        1 => (json!({ "items": { "type": "object" } }), (0..count).map(|_| row(rng)).collect()),
        2 => (json!({ "type": "array" }), (0..count).map(|_| json!([text, rng.u8(..)])).collect()),
        _ => (json!({ "items": { "type": "integer" } }), (0..count).map(|_| rng.u8(..)).collect()),
    };
    (ResultSchema::new(&schema).unwrap(), value)
}

fn written(value: &Value, rng: &mut Rng) -> String {
    if rng.bool() { value.to_string() } else { format!("{value:#}") }
}

fn fenced(json: &str, rng: &mut Rng) -> String {
    match rng.u8(..3) {
        0 => format!("```json\n{json}\n```"),
        1 => format!("```\n{json}\n```"),
        _ => json.to_owned(),
    }
}

fn pick(texts: &[&'static str], rng: &mut Rng) -> &'static str {
    texts[rng.usize(..texts.len())]
}

fn broken(json: &str, rng: &mut Rng) -> String {
    let places = |of: &str| json.match_indices(of).map(|(at, _)| at).collect::<Vec<_>>();
    let (before, added) = match rng.u8(..6) {
        0 => ("\"", "\""),
        1 => ("]", ","),
        2 => (",", " // and\n"),
        3 => return json.replace("\\\"", "\""),
        4 => return json.replace('"', "'"),
        _ => return head(json, rng.usize(1..json.len())).to_owned(),
    };
    match rng.choice(places(before)) {
        Some(at) => format!("{}{added}{}", &json[..at], &json[at..]),
        None => json.to_owned(),
    }
}

fn a_whole_result_is_found(input: &[u8]) {
    let rng = &mut choices(input);
    let (schema, meant) = case(&String::from_utf8_lossy(input), rng);
    let json = fenced(&written(&meant, rng), rng);
    let answer = format!("{}{json}{}", pick(LEADS, rng), pick(REMARKS, rng));
    assert_eq!(schema.extract(&answer), Ok(meant), "{answer}");
}

fn no_other_value_is_the_result(input: &[u8]) {
    let rng = &mut choices(input);
    let text = String::from_utf8_lossy(input);
    let (schema, meant) = case(&text, rng);
    let mut json = written(&meant, rng);
    if rng.bool() {
        json = broken(&json, rng);
    }
    // Damage can leave other valid JSON, which no reader could tell from what was meant.
    if serde_json::from_str::<Value>(&json).is_ok_and(|value| value != meant) {
        return;
    }
    let json = fenced(&json, rng);
    let other = fenced(&written(&case(&text, rng).1, rng), rng);
    let body = match rng.u8(..4) {
        0 => format!("{other}\nOn reflection:\n{json}"),
        1 => format!("{json}\nFor example:\n{other}"),
        _ => json,
    };
    let remark = pick(if rng.bool() { REMARKS } else { DOUBTFUL_REMARKS }, rng);
    let answer = format!("{}{body}{remark}", pick(LEADS, rng));
    if let Ok(found) = schema.extract(&answer) {
        assert_eq!(found, meant, "{answer}");
    }
}

fn no_other_value_is_a_batchs_answer(input: &[u8]) {
    let rng = &mut choices(input);
    let text = String::from_utf8_lossy(input);
    let meant = json!({ "0": case(&text, rng).1, "1": { "0": text, "2": [] }, "2": text });
    let json = broken(&written(&meant, rng), rng);
    if serde_json::from_str::<Value>(&json.replace('\n', " ")).is_ok() {
        return;
    }
    let answer = format!("{}{}", pick(LEADS, rng), fenced(&json, rng));
    let Ok(answers) = batch_answer::split(&answer, &[0, 1, 2]) else { return };
    for (index, found) in answers.each.iter().enumerate() {
        assert!(found.iter().all(|value| *value == meant[index.to_string()]), "{answer}");
    }
}
