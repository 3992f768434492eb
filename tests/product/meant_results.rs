//! A completed item has the whole answer that its subagent meant, and any other fails.

use serde_json::{Value, json};

use crate::support::transcripts::{lines, success};
use crate::support::*;

/// Keeps the prompt, and answers with the scratch file for the item and attempt, else for the item.
const SCRIPTED: &str = r#"cat >"$SCRATCH/prompt-$PARALLEL_ATTEMPT"
    file=$SCRATCH/answer-$PARALLEL_ITEM_INDEX
    cat "$file-$PARALLEL_ATTEMPT" 2>/dev/null || cat "$file""#;

fn findings() -> Value {
    json!({"type": "array", "items": {"type": "object"}})
}

/// Each answer has the result beside it, or with `None` fails and is then repaired.
#[track_caller]
fn assert_results(schema: Value, repaired: Value, cases: &[(&str, Option<Value>)]) {
    let sandbox = Sandbox::with_agent(SCRIPTED);
    for (index, (answer, _)) in cases.iter().enumerate() {
        sandbox.write(&format!("answer-{index}-1"), answer);
        sandbox.write(&format!("answer-{index}"), repaired.to_string());
    }
    let call = json!({"items": numbered_items(cases.len()), "result_schema": schema});
    let results = sandbox.serve().call(call).results();
    for ((answer, expected), row) in cases.iter().zip(results) {
        assert_eq!(&row["result"], expected.as_ref().unwrap_or(&repaired), "{answer}");
    }
}

#[test]
fn a_piece_of_a_broken_value_a_remark_or_one_of_two_values_is_never_the_result() {
    let found = || Some(json!([{"line": 3}]));
    let cases = [
        ("[{\"line\": 3}]\nNote that seen=[] at first.", found()),
        ("```json\n[{\"line\": 3}]\n```\nSee [1], and lines [3-5].\n\n[1] The manual", found()),
        ("<think>Perhaps [].</think>\n[{\"line\": 3}]", found()),
        ("No findings: []", Some(json!([]))),
        (r#"[{"line": 3, "note": "say "no"", "tags": []}]"#, None),
        ("[{'line': 3, 'tags': []}]", None),
        (r#""line": 3, "tags": []"#, None),
        (r#"[{"line": 3}], {"line": 4}]"#, None),
        (r#"[{"line": 3, "line": 4}]"#, None),
        ("Line 3 is wrong, since it returns [] too early.", None),
        ("[]\nOn reflection:\n[{\"line\": 3}]", None),
        ("[]\nOn reflection: [{\"line\": 3}, {\"li", None),
    ];
    assert_results(findings(), json!([{"repaired": true}]), &cases);
}

#[test]
fn a_bare_word_of_an_enum_is_a_result() {
    let cases = [
        ("billing", Some(json!("billing"))),
        ("**Billing**.\n", Some(json!("billing"))),
        ("1", Some(json!("1"))),
        ("not billing", None),
    ];
    let schema = json!({"type": "string", "enum": ["billing", "1", "other"]});
    assert_results(schema, json!("other"), &cases);
}

#[test]
fn a_format_and_an_implied_type_are_checked() {
    let schema = json!({"properties": {"due": {"type": "string", "format": "date"}}});
    let cases = [
        (r#"{"due": "2030-02-28"}"#, Some(json!({"due": "2030-02-28"}))),
        (r#"{"due": "next week"}"#, None),
        ("[]", None),
    ];
    assert_results(schema, json!({"due": "2030-01-01"}), &cases);
}

#[test]
fn a_schema_that_checks_nothing_is_refused_with_the_one_that_was_meant() {
    let sandbox = Sandbox::with_agent("echo {}");
    let mut server = sandbox.serve();
    for (schema, meant) in [
        (
            json!({"team": "string", "urgent": "boolean"}),
            r#"{"type":"object","properties":{"team":{"type":"string"},"urgent":{"type":"boolean"}},"required":["team","urgent"]}"#,
        ),
        (json!({"type": "string", "urgent": "boolean"}), r#""urgent":{"type":"boolean"}"#),
        (json!({"items": ["string"], "team": "string"}), r#""team":{"type":"string"}"#),
        (json!({"properties": {"to": {"city": "string"}}}), r#""city":{"type":"string"}"#),
        (json!({"name": "n", "schema": {"type": "array"}}), r#"mean {"type":"array"}"#),
        (json!({"type": "object", "requried": ["a"]}), r#"mean "required""#),
        (json!({"type": "string", "format": "datetime"}), r#"mean "date-time""#),
        (json!({}), "checks nothing"),
    ] {
        let refusal = server.refusal(json!({"items": ["a"], "result_schema": schema.to_string()}));
        assert_mentions(&refusal, &["result_schema", meant]);
    }
    assert!(sandbox.launches().is_empty());

    let annotated = json!({"type": "object", "x-kind": "string", "propertyOrdering": ["a", "b"]});
    server.call(json!({"items": ["a"], "result_schema": annotated})).assert_finished(1, 0);
}

#[test]
fn an_item_that_could_not_be_done_fails_in_its_subagents_words_and_stops_no_other() {
    let sandbox = Sandbox::with_agent(SCRIPTED);
    let answers = [
        r#"{"cannot_do": "The scan is blank."}"#,
        r#"Sorry: {"cannot_do": "The scan is blank.", "total": 0}"#,
        "I cannot read this PDF. The scan is blank.",
        r#"{"cannot_do": "The scan is blank."}"#,
        r#"{"cannot_do": null, "total": 7}"#,
    ];
    for (index, answer) in answers.iter().enumerate() {
        sandbox.write(&format!("answer-{index}"), answer);
    }
    let schema = json!({"properties": {"total": {}}, "additionalProperties": false});
    let call = json!({"items": numbered_items(5), "result_schema": schema, "max_parallel": 1});
    let reply = sandbox.serve().call(call);

    reply.assert_finished(1, 4);
    for index in 0..4 {
        let item = reply.failed_item(index, "cannot_do");
        assert_mentions(string(&item["detail"]), &["The scan is blank."]);
    }
    assert_eq!(reply.item(4)["result"], json!({"total": 7}));
    assert_eq!(sandbox.launches(), [0, 1, 2, 3, 4]);
    assert_mentions(&sandbox.read("prompt-1"), &["cannot_do"]);

    sandbox.write("answer-1", r#"The code prints {"cannot_do": "x"} on failure."#);
    let unchecked = sandbox.serve().call(json!({"items": ["a", "b"]}));
    unchecked.failed_item(0, "cannot_do");
    unchecked.assert_finished(1, 1);
}

#[test]
fn one_item_of_a_batch_can_be_one_that_could_not_be_done() {
    let sandbox = Sandbox::with_agent(r#"echo '{"0": "a", "1": {"cannot_do": "No text."}}'"#);
    for schema in [Value::Null, json!({"type": "string"})] {
        let call = json!({"items": ["a", "b"], "batch_size": 2, "result_schema": schema});
        let reply = sandbox.serve().call(call);
        assert_eq!(reply.failed_item(1, "cannot_do")["detail"], "No text.");
        reply.assert_finished(1, 1);
        assert_eq!(reply.data["subagents"], 1);
    }
}

#[test]
fn an_answer_over_the_limit_fails_and_names_it() {
    let draft = json!({"type": "item.completed", "item": {"type": "agent_message", "text": "Hm."}});
    for (format, stdout) in [
        ("text", "x".repeat(2_000_000)),
        ("claude", success("claude", &"x".repeat(2_000_000))),
        ("codex", lines(&[draft]) + &success("codex", &"x".repeat(5_000_000))),
    ] {
        let sandbox = Sandbox::with_agent(r#"cat "$SCRATCH/stdout""#);
        sandbox.configure(&format!("format = '{format}'\n[limits]\nattempts = 1"));
        sandbox.write("stdout", stdout);
        let reply = sandbox.serve().call(json!({"items": ["a"]}));
        assert_mentions(string(&reply.failed_item(0, "agent_error")["detail"]), &["1 MiB"]);
    }
}

#[test]
fn an_answer_whose_ending_was_not_logged_fails() {
    for preset in ["gemini", "qwen", "openhands"] {
        let sandbox = Sandbox::with_preset(
            preset,
            r#"case $PARALLEL_ITEM_INDEX in 1) : >"$MODEL_CALLS" ;; 2) rm "$MODEL_CALLS" ;; esac"#,
        );
        std::os::unix::fs::symlink(system_tool("rm"), sandbox.bin.join("rm")).unwrap();
        sandbox.configure("[limits]\nattempts = 1");
        let reply = sandbox.serve().call(json!({"items": ["a", "b", "c"]}));
        reply.assert_finished(1, 2);
        for index in [1, 2] {
            let item = reply.failed_item(index, "agent_error");
            assert_mentions(string(&item["detail"]), &["did not log"]);
        }
    }
}
