//! The MCP tasks extension, and the share of a subscription. tests/real has the official client.

use serde_json::{Value, json};

use crate::support::*;

fn declaring(mut params: Value) -> Value {
    let capabilities = json!({"extensions": {"io.modelcontextprotocol/tasks": {}}});
    params["_meta"] = json!({"io.modelcontextprotocol/clientCapabilities": capabilities});
    params
}

fn start(server: &mut Server, arguments: Value) -> Value {
    let call = json!({"name": "run_parallel_subagents", "arguments": arguments});
    server.request("tools/call", declaring(call))
}

fn ended(server: &mut Server, task: &Value) -> Value {
    wait_for("the task's end", || {
        let answer = server.request("tasks/get", declaring(json!({"taskId": task["taskId"]})));
        Some(answer).filter(|answer| answer["status"] != "working")
    })
}

#[test]
fn another_server_follows_and_cancels_a_task() {
    let sandbox = Sandbox::with_agent("mark on; hang");
    let mut owner = Server::connect(&mut sandbox.command(), Era::Modern);
    let task = start(&mut owner, json!({"items": ["a"]}));
    assert_eq!([&task["resultType"], &task["status"]], ["task", "working"]);
    let agents = sandbox.wait_for_marks("on", 1);

    let mut other = Server::connect(&mut sandbox.command(), Era::Modern);
    other.request("tasks/cancel", declaring(json!({"taskId": task["taskId"]})));
    assert_eq!(ended(&mut other, &task)["status"], "cancelled");
    process::wait_until_gone(&agents);
    for id in ["unknown", "last", "../x", ""] {
        let sent = other.send("tasks/get", declaring(json!({"taskId": id})));
        assert_eq!(other.response(sent)["error"]["code"], -32602, "{id}");
    }
}

#[test]
fn the_task_of_a_killed_server_ends_with_a_reply_that_says_how_to_go_on() {
    let sandbox = Sandbox::with_agent("hang");
    let mut owner = Server::connect(&mut sandbox.command(), Era::Modern);
    let task = start(&mut owner, json!({"items": ["a"]}));
    owner.signal(nix::sys::signal::Signal::SIGKILL);
    owner.wait_for_exit();

    let end = ended(&mut Server::connect(&mut sandbox.command(), Era::Modern), &task);
    assert_eq!(end["result"]["structuredContent"]["stop_reason"], "interrupted");
}

#[test]
fn an_older_protocol_gets_no_task_whatever_it_declares() {
    let sandbox = Sandbox::with_agent("hang");
    let mut server = Server::spawn(sandbox.command().env("PARALLEL_WAIT", "0"), Era::Legacy);
    let opening = json!({
        "protocolVersion": "2025-11-25",
        "capabilities": {"extensions": {"io.modelcontextprotocol/tasks": {}}},
        "clientInfo": {"name": "older", "version": "1"},
    });
    assert_omits(&server.request("initialize", opening).to_string(), &["extensions", "error"]);
    server.notify("notifications/initialized", json!({}));

    assert_eq!(server.call(json!({"items": ["a"]})).data["state"], "running");
}

fn on_a_plan(share: f64, resets_at: i64) -> Sandbox {
    let sandbox = Sandbox::with_preset("claude", r#"cat "$SCRATCH/window""#);
    let windows = json!({
        "five_hour": {"utilization": 0.1, "resetsAt": 4_000_000_000_i64},
        "seven_day": {"utilization": share, "resetsAt": resets_at},
    });
    let info = json!({"status": "allowed", "unifiedWindows": windows});
    sandbox.write(
        "window",
        transcripts::lines(&[json!({"type": "rate_limit_event", "rate_limit_info": info})]),
    );
    sandbox
}

#[test]
fn launches_stop_at_the_plans_share_with_nothing_failed() {
    let call = json!({"items": numbered_items(3), "max_parallel": 1});
    let sandbox = on_a_plan(0.9, 4_102_444_800);
    let reply = sandbox.serve().call(call.clone());
    reply.assert_stopped("quota", Counts::ended(1, 0).pending(2));
    assert_eq!(reply.data["resets_at"], "2100-01-01T00:00:00Z");

    sandbox.configure("[limits]\nplan_share = 0.95");
    sandbox.serve().call(call.clone()).assert_finished(3, 0);
    on_a_plan(0.99, 1_000_000_000).serve().call(call).assert_finished(3, 0);
    on_a_plan(0.99, 4_102_444_800).serve().call(json!({"items": ["last"]})).assert_finished(1, 0);
}
