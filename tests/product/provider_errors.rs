//! What a provider's error does to a run.

use serde_json::json;

use crate::support::transcripts::{self, result_record};
use crate::support::{Counts, Sandbox, assert_mentions, numbered_items, string};

/// An agent in Claude Code's format, whose first `failing` items get this error.
fn failing_with(failing: usize, status: u16, message: &str) -> Sandbox {
    let sandbox = Sandbox::with_agent(&format!(
        r#"[ "$PARALLEL_ITEM_INDEX" -lt {failing} ] && exec cat "$SCRATCH/error"; cat "$SCRATCH/answer""#
    ));
    sandbox.configure("format = 'claude'\n[limits]\nmax_parallel = 2");
    let mut error = result_record(message);
    error["is_error"] = true.into();
    error["api_error_status"] = status.into();
    sandbox.write("error", transcripts::lines(&[error]));
    sandbox.write("answer", transcripts::success("claude", "done"));
    sandbox
}

#[test]
fn a_spent_account_stops_the_run_and_says_until_when() {
    let message = "You've hit your weekly limit · resets Jan 2, 2099, 3:50am (America/Toronto)";
    let sandbox = failing_with(6, 429, message);
    let mut server = sandbox.serve();

    let reply = server.call(json!({"items": numbered_items(6)}));

    assert_eq!(reply.data["stop_reason"], "quota", "{}", reply.text);
    assert!(reply.data["launched"].as_u64() <= Some(2), "{}", reply.text);
    assert_eq!(reply.data["resets_at"], "2099-01-02T08:50:00Z");
    assert_mentions(string(&reply.data["next"]), &["until 2099-01-02T08:50:00Z"]);

    sandbox.write("error", transcripts::lines(&[result_record("done")]));
    let again = server.call(json!({"run_id": reply.data["run_id"], "action": "retry"}));
    assert_eq!((again.counts(), again.data.get("resets_at")), (Counts::ended(6, 0), None));
}

#[test]
fn items_that_the_provider_declines_do_not_stop_the_others() {
    for (status, message) in [(403, "Your input was flagged"), (413, "Too much")] {
        let sandbox = failing_with(5, status, message);
        sandbox.configure("attempts = 1");
        let reply = sandbox.serve().call(json!({"items": numbered_items(8)}));
        assert_eq!(reply.counts(), Counts::ended(3, 5), "{}", reply.text);
    }
}

#[test]
fn geminis_safety_blocks_do_not_stop_the_others() {
    let sandbox = Sandbox::with_agent(r#"cat "$SCRATCH/blocked""#);
    sandbox.configure("format = 'gemini'\n[limits]\nmax_parallel = 1\nattempts = 1");
    let stats = json!({"models": {"m1": {"api": {"errorsByType": {"SAFETY_BLOCKED": 1}}}}});
    let blocked = json!({"response": "", "stats": stats, "error": {"type": "INVALID_STREAM", "message": "Blocked"}});
    sandbox.write("blocked", transcripts::lines(&[blocked]));
    sandbox.serve().call(json!({"items": numbered_items(6)})).assert_finished(0, 6);
}

#[test]
fn a_wait_of_hours_that_opencode_passes_on_is_a_spent_account() {
    let sandbox = Sandbox::with_agent(r#"cat "$SCRATCH/error""#);
    sandbox.configure("format = 'opencode'");
    let data = json!({"message": "Slow down", "statusCode": 429, "responseHeaders": {"retry-after": "14400"}});
    sandbox
        .write("error", transcripts::lines(&[json!({"type": "error", "error": {"data": data}})]));
    let reply = sandbox.serve().call(json!({"items": ["a", "b"], "max_parallel": 1}));
    assert_eq!(reply.data["stop_reason"], "quota");
    assert!(reply.data["resets_at"].is_string());
}
