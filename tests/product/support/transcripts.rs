//! What agent CLIs print, cut down to the fields that carry meaning.

use serde_json::{Value, json};

pub const FORMATS: [&str; 6] = ["claude", "codex", "gemini", "opencode", "openhands", "qwen"];

/// The message in every [`unauthorized`] transcript.
pub const BAD_KEY: &str = "Incorrect API key provided";

pub fn lines(records: &[Value]) -> String {
    records.iter().map(|record| format!("{record}\n")).collect()
}

/// The final record of Claude Code and of Qwen Code.
pub fn result_record(answer: &str) -> Value {
    json!({
        "type": "result", "subtype": "success", "is_error": false, "session_id": "s1",
        "num_turns": 1, "result": answer, "permission_denials": [],
        "usage": {"input_tokens": 100, "output_tokens": 20},
    })
}

/// The stdout of a run that ends with `answer`.
pub fn success(format: &str, answer: &str) -> String {
    match format {
        "claude" => lines(&[result_record(answer)]),
        "qwen" => lines(&[
            json!({"type": "system", "subtype": "init", "session_id": "s1", "model": "m1"}),
            json!({"type": "assistant", "session_id": "s1", "message": {
                "role": "assistant", "content": [{"type": "text", "text": answer}],
            }}),
            result_record(answer),
        ]),
        "codex" => lines(&[
            json!({"type": "thread.started", "thread_id": "s1"}),
            json!({"type": "turn.started"}),
            json!({"type": "item.completed", "item": {
                "id": "item_0", "type": "agent_message", "text": answer,
            }}),
            json!({"type": "turn.completed", "usage": {"input_tokens": 100, "output_tokens": 20}}),
        ]),
        "gemini" => {
            let tokens = json!({"input": 100, "prompt": 100, "candidates": 20, "total": 120});
            let stats = json!({"models": {"m1": {"tokens": tokens}}});
            format!("{:#}\n", json!({"session_id": "s1", "response": answer, "stats": stats}))
        }
        "opencode" => lines(&[
            json!({"type": "step_start", "sessionID": "s1", "part": {"type": "step-start"}}),
            json!({"type": "text", "sessionID": "s1", "part": {"type": "text", "text": answer}}),
            json!({"type": "step_finish", "sessionID": "s1", "part": {
                "type": "step-finish", "reason": "stop", "cost": 0.25,
                "tokens": {"total": 120, "input": 100, "output": 20},
            }}),
        ]),
        "openhands" => {
            openhands(json!({"kind": "MessageEvent", "source": "agent", "llm_message": {
                "role": "assistant", "content": [{"type": "text", "text": answer}],
            }}))
        }
        // Any other CLI prints only its answer.
        _ => format!("{answer}\n"),
    }
}

/// The stdout and exit code of a run whose provider answers 401.
pub fn unauthorized(format: &str) -> (String, i32) {
    let record = match format {
        "claude" => json!({
            "type": "result", "subtype": "success", "is_error": true, "session_id": "s1",
            "api_error_status": 401, "terminal_reason": "api_error", "permission_denials": [],
            "result": format!("Failed to authenticate. API Error: 401 {BAD_KEY}"),
        }),
        "qwen" => json!({
            "type": "result", "subtype": "error_during_execution", "is_error": true,
            "session_id": "s1", "permission_denials": [],
            "error": {"message": format!("[API Error: 401 {BAD_KEY}]")},
        }),
        "opencode" => json!({"type": "error", "sessionID": "s1", "error": {
            "name": "APIError",
            "data": {"message": BAD_KEY, "statusCode": 401, "isRetryable": false},
        }}),
        "openhands" => {
            let event = json!({
                "kind": "ConversationErrorEvent", "source": "environment",
                "code": "AuthenticationError",
                "detail": format!("litellm.AuthenticationError: OpenAIException - {BAD_KEY}"),
            });
            return (openhands(event), 0);
        }
        _ => panic!("no transcript for {format}"),
    };
    (lines(&[record]), 1)
}

/// OpenHands prints its events among prose, and echoes the prompt as the first of them.
fn openhands(event: Value) -> String {
    let prompt = json!({"kind": "MessageEvent", "source": "user", "llm_message": {
        "role": "user", "content": [{"type": "text", "text": "the prompt"}],
    }});
    format!(
        "\x1b[37mInitializing agent\x1b[0m\n{prompt}\nAgent is working\n{event}\n\
         Goodbye!\nConversation ID: 0123456789abcdef0123456789abcdef\n"
    )
}
