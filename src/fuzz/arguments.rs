//! The tool's arguments.

use serde_json::{Map, Value, json};

use super::{Check, choices};
use crate::domain::request::{Action, Request, Source};
use crate::mcp::arguments::{Arguments, schema};

pub const CHECKS: &[Check] = &[Check {
    run: arguments,
    samples: &[
        r#"{"task":"Fix {{item}}","items":["a",2,{"b":"c"}],"only":[2,"0",2.0],"edit":true}"#,
        r#"{"items":"[\"a\"]","hold":"True","max_parallel":"4","timeout_seconds":1e30}"#,
        r#"{"run_id":" last ","action":"Retry","offset":3,"model":7,"protect":"tests/**"}"#,
        r#"{"items_glob":"*.py","result_schema":{"type":"object"},"verify":"","agent":null}"#,
        r#"{"items_file":"a.csv","output_file":"b.csv","protect":["x"],"result_schema":"{}"}"#,
    ],
}];

fn arguments(input: &[u8]) {
    let Ok(sent) = serde_json::from_slice::<Map<String, Value>>(input) else { return };
    let read = match Arguments::read(sent.clone()) {
        Ok(read) => read,
        Err(refusal) => {
            let mut names = sent.keys();
            let field = refusal.field.trim_end_matches('…');
            assert!(names.any(|name| name.starts_with(field)), "names no argument: {refusal}");
            return assert!(refusal.to_string().len() < 1000, "{refusal}");
        }
    };

    // Quoting what is not text, and spelling out what is unset, change nothing.
    let mut sloppy = sent;
    let mut rng = choices(input);
    for (name, property) in schema()["properties"].as_object().unwrap() {
        // An offset of 0 asks for the items that a summary replaces.
        let zero = if name == "offset" { json!(null) } else { json!(0) };
        let unset = rng.choice([json!(null), json!(""), json!([]), zero]).unwrap();
        match sloppy.get_mut(name) {
            None => drop(sloppy.insert(name.clone(), unset)),
            Some(value) if property["type"] == "string" || value.is_string() => {}
            Some(value) => *value = value.to_string().into(),
        }
    }
    assert_eq!(format!("{:?}", Arguments::read(sloppy).unwrap()), format!("{read:?}"));

    let sources = [
        !read.items.is_empty(),
        read.items_glob.is_some(),
        read.items_file.is_some(),
        read.items_command.is_some(),
    ];
    let targets = sources.into_iter().chain([read.run_id.is_some()]).filter(|set| *set).count();
    let items = read.items.clone();
    let asked = read.only.clone();
    let has_action = read.action.is_some();
    let (spec, only) = match read.into_request() {
        Err(refusal) => return assert!(refusal.to_string().len() < 1000, "{refusal}"),
        Ok(Request::Earlier(run)) => {
            assert!(!run.run_id.is_empty() && (has_action || run.command.action == Action::Wait));
            (run.command.overrides, run.command.only)
        }
        Ok(Request::New(run)) => {
            if let Source::Inline(kept) = run.source {
                assert_eq!(kept, items);
            }
            (run.spec, run.only)
        }
    };
    assert_eq!(targets, 1, "a call is about one source of items, or one run");
    assert!(only.is_sorted_by(|a, b| a < b) && asked.iter().all(|index| only.contains(index)));
    for limit in spec.max_parallel.map(|max| max as u64).into_iter().chain(spec.timeout_seconds) {
        assert!((1..=u32::MAX.into()).contains(&limit), "{limit}");
    }
}
