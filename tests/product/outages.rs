//! A service or an agent that breaks in the middle of a run costs the run few items.

use serde_json::json;

use crate::support::project::Project;
use crate::support::transcripts::{self, result_record};
use crate::support::*;

/// The service answers while the shell test `is_up` holds, in which `$n` counts the launches.
fn service(is_up: &str) -> Project {
    let project = Project::plain(&[]);
    project.script(
        "fake",
        &format!(
            r#"mark request; n=$(grep -c . "$SCRATCH/request.marks")
            if {is_up}; then cat "$SCRATCH/answer"; else cat "$SCRATCH/error"; fi"#
        ),
    );
    project.configure("format = 'claude'\n[limits]\nmax_parallel = 4");
    let mut error = result_record("API Error: 502 Bad Gateway");
    error["is_error"] = true.into();
    error["api_error_status"] = 502.into();
    project.write("error", transcripts::lines(&[error]));
    project.write("answer", transcripts::success("claude", "done"));
    project
}

#[test]
fn an_outage_that_lasts_leaves_the_rest_pending() {
    let sandbox = service(r#"[ $n -le 8 ] || [ -e "$SCRATCH/mended" ]"#);
    sandbox.configure("rate_limit_retries = 2");
    let mut server = sandbox.serve();

    let reply = server.call(json!({"items": numbered_items(200)}));

    assert_eq!(reply.data["stop_reason"], "repeated_failure", "{}", reply.text);
    // An answer that comes late lets a further wave start, so the count varies.
    assert!(reply.data["pending"].as_u64().unwrap() >= 170, "{}", reply.text);
    assert!(sandbox.marks("request").len() < 45);
    sandbox.write("mended", "");
    server.call(json!({"run_id": "last", "action": "retry"})).assert_finished(200, 0);
}

#[test]
fn an_outage_that_ends_costs_no_item() {
    let sandbox = service("[ $n -le 8 ] || [ $n -gt 13 ]");

    sandbox.serve().call(json!({"items": numbered_items(40)})).assert_finished(40, 0);
}

#[test]
fn an_item_that_always_draws_a_server_error_fails_alone() {
    let sandbox = service("[ $PARALLEL_ITEM_INDEX != 7 ]");

    sandbox.serve().call(json!({"items": numbered_items(20)})).assert_finished(19, 1);
}

#[test]
fn an_agent_that_starts_to_fail_alike_stops_the_run() {
    let sandbox = Sandbox::with_agent(
        "[ $PARALLEL_ITEM_INDEX -lt 8 ] || { echo 'the disk is full' >&2; exit 1; }; echo fine",
    );

    let reply = sandbox.serve().call(json!({"items": numbered_items(200), "max_parallel": 4}));

    assert_eq!(reply.data["stop_reason"], "repeated_failure", "{}", reply.text);
    assert_eq!(reply.data["completed"], 8);
    assert!(reply.data["pending"].as_u64().unwrap() >= 150, "{}", reply.text);
}
