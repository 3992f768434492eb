//! Only a whole answer from a CLI counts, and any other ending gets its right reason.

use serde_json::{Value, json};

use crate::support::transcripts::{lines, result_record, success};
use crate::support::*;

fn replay(preset: &str, stdout: &str, items: usize) -> (Sandbox, Reply) {
    let sandbox = Sandbox::with_preset(preset, "");
    sandbox.configure(
        "model = 'mock/m1'\nbase_url = 'http://127.0.0.1:9'\n[limits]\nrate_limit_retries = 0",
    );
    sandbox.write("transcript", stdout);
    let reply = sandbox.serve().call(json!({"items": numbered_items(items), "max_parallel": 2}));
    (sandbox, reply)
}

fn record_with(answer: &str, fields: Value) -> Value {
    let mut record = result_record(answer);
    record.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    record
}

fn said(text: &str) -> Value {
    json!({"type": "assistant", "message": {
        "id": text, "model": "real-model-7", "content": [{"type": "text", "text": text}],
        "usage": {"input_tokens": 100, "output_tokens": 20},
    }})
}

#[test]
fn an_ending_that_is_not_listed_as_whole_fails_and_is_named() {
    let claude = |fields| lines(&[record_with("half", fields)]);
    let opencode =
        |reason: &str| success("opencode", "half").replace(r#""stop""#, &format!("{reason:?}"));
    let gemini = json!({"response": "half", "warnings": ["Loop detected, stopping execution"]});
    for (preset, stdout, ending) in [
        ("claude", claude(json!({"stop_reason": "max_tokens"})), "max_tokens"),
        ("claude", claude(json!({"stop_reason": "tool_use"})), "tool_use"),
        ("claude", claude(json!({"stop_reason": "novel"})), "novel"),
        ("claude", claude(json!({"terminal_reason": "hook_stopped"})), "hook_stopped"),
        ("qwen", claude(json!({"subtype": "error_max_turns"})), "error_max_turns"),
        ("opencode", opencode("content-filter"), "content-filter"),
        ("opencode", opencode("unknown") + &success("opencode", "the rest"), "unknown"),
        ("gemini", lines(&[gemini]), "Loop detected"),
    ] {
        let (_sandbox, reply) = replay(preset, &stdout, 1);
        assert_mentions(string(&reply.failed_item(0, "agent_error")["detail"]), &[ending]);
    }
}

#[test]
fn a_failure_is_too_large_by_what_happened_and_not_by_the_words_in_its_detail() {
    for (record, is_too_large) in [
        (record_with("half", json!({"stop_reason": "max_tokens"})), true),
        (record_with("Prompt is too long", json!({"is_error": true})), true),
        (record_with("The connection was cut off", json!({"is_error": true})), false),
    ] {
        let (sandbox, reply) = replay("claude", &lines(&[record]), 1);
        reply.failed_item(0, "agent_error");
        let journal = sandbox.run_folder(reply.run_id()).join("journal.jsonl");
        let journal = std::fs::read_to_string(journal).unwrap();
        assert_eq!(journal.contains(r#""cause":"too_large""#), is_too_large, "{}", reply.text);
    }
}

#[test]
fn an_answer_that_claude_resumed_after_the_limit_keeps_its_start_and_names_its_model() {
    let resume = json!({"type": "user", "message": {
        "content": [{"type": "text", "text": "Output token limit hit. Resume directly"}],
    }});
    let stream = [said("One, tw"), resume, said("o, three."), result_record("o, three.")];
    let (_sandbox, reply) = replay("claude", &lines(&stream), 1);
    assert_eq!(reply.answers(), ["One, two, three."]);
    assert_eq!(reply.data["agents"][0]["answered_by"], json!(["real-model-7"]));
    assert_mentions(&reply.text, &["mock/m1 (answered by real-model-7)"]);
    assert_eq!(reply.results()[0]["answered_by"], "real-model-7");
}

#[test]
fn a_spent_claude_plan_stops_the_run_however_it_is_told() {
    let error = |words| record_with(words, json!({"is_error": true, "api_error_status": 429}));
    let rejected = json!({"type": "rate_limit_event", "rate_limit_info": {
        "status": "rejected", "rateLimitType": "five_hour", "resetsAt": 1_924_992_000,
    }});
    let billing = json!({"type": "assistant", "error": "billing_error", "message": {}});
    for stream in [
        vec![error("You've hit your session limit · resets 3:50am (America/Toronto)")],
        vec![error("5-hour limit reached ∙ resets 5am")],
        vec![billing, error("New words")],
        vec![rejected.clone(), error("New words")],
    ] {
        let (sandbox, reply) = replay("claude", &lines(&stream), 6);
        assert_eq!(reply.data["stop_reason"], "quota", "{stream:?}");
        assert!(sandbox.launches().len() <= 2);
        if stream[0] == rejected {
            assert_eq!(reply.data["resets_at"], "2031-01-01T00:00:00Z");
        }
    }
    let busy = error("Server is temporarily limiting requests (not your usage limit)");
    replay("claude", &lines(&[rejected, busy]), 1).1.failed_item(0, "rate_limited");
}

#[test]
fn usage_so_far_survives_a_timeout_and_a_cancel() {
    let step = json!({"type": "step_finish", "part": {
        "reason": "tool-calls", "tokens": {"input": 100, "output": 20},
    }});
    let logged = json!({"attributes": {
        "event.name": "gemini_cli.api_response", "input_token_count": 100, "output_token_count": 20,
    }});
    for (preset, event) in [
        ("claude", said("so far")),
        ("qwen", said("so far")),
        ("opencode", step),
        ("gemini", logged),
    ] {
        let print = r#"cat "$SCRATCH/so-far" >>"${GEMINI_TELEMETRY_OUTFILE:-/dev/stdout}""#;
        let sandbox = Sandbox::with_preset(preset, &format!("{print}; mark spent; hang"));
        sandbox.write("so-far", lines(&[event]));
        let mut server = sandbox.serve();
        let call = server.start(json!({"items": ["a"], "model": "mock/m1"}));
        sandbox.wait_for_marks("spent", 1);
        server.call(json!({"run_id": "last", "action": "cancel"}));
        assert_eq!(server.reply(call).data["usage"]["input_tokens"], 100, "{preset}");
        if preset == "claude" {
            let reply = server.call(json!({"items": ["b"], "timeout_seconds": 3}));
            reply.failed_item(0, "timeout");
            assert_eq!(reply.data["usage"]["output_tokens"], 20);
        }
    }
}
