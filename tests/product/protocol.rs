//! The wire: both protocol eras, the listing, the two forms of a reply, and broken requests.

use serde_json::{Value, json};

use crate::support::{Era, Reply, Sandbox, Server, TOOL, array, assert_mentions, string};

#[test]
fn both_eras_list_the_one_tool_and_complete_a_call() {
    let sandbox = Sandbox::with_agent("cat");
    let listings = [Era::Legacy, Era::Modern].map(|era| {
        let mut server = Server::connect(&mut sandbox.command(), era);
        assert_mentions(&server.greeting.to_string(), &[r#""name":"parallel-subagents""#]);
        let reply = server.call(json!({"items": ["a", "b"]}));
        reply.assert_finished(2, 0);
        assert_eq!(reply.answers(), ["a", "b"]);
        server.request("tools/list", json!({}))["tools"].take()
    });
    assert_eq!(listings[0], listings[1]);
    assert_eq!(array(&listings[0]).len(), 1);
    assert_eq!(listings[0][0]["name"], TOOL);
}

#[test]
fn every_legacy_revision_is_served() {
    let sandbox = Sandbox::with_agent("cat");
    for version in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        let mut server = Server::spawn(&mut sandbox.command(), Era::Legacy);
        assert_eq!(server.initialize(version)["protocolVersion"], version);
        assert_eq!(server.call(json!({"items": [version]})).answers(), [version]);
    }
}

#[test]
fn a_modern_client_may_call_without_discovery() {
    let sandbox = Sandbox::with_agent("cat");
    let mut server = Server::spawn(&mut sandbox.command(), Era::Modern);
    assert_eq!(server.call(json!({"items": ["a"]})).answers(), ["a"]);
}

#[test]
fn discovery_may_be_followed_by_initialize() {
    let sandbox = Sandbox::with_agent("cat");
    let mut server = Server::connect(&mut sandbox.command(), Era::Modern);
    assert_eq!(server.initialize("2025-11-25")["protocolVersion"], "2025-11-25");
    assert_eq!(server.tool()["name"], TOOL);
}

fn assert_portable(schema: &Value) {
    let kind = string(&schema["type"]);
    for keyword in ["$ref", "$defs", "$schema", "nullable", "format", "anyOf", "oneOf"] {
        assert!(schema.get(keyword).is_none(), "{keyword} in {schema}");
    }
    if kind == "array" {
        assert_portable(&schema["items"]);
    }
    if let Some(properties) = schema["properties"].as_object() {
        properties.values().for_each(assert_portable);
    }
}

#[test]
fn schemas_use_only_what_every_host_accepts() {
    let tool = Sandbox::with_agent("cat").serve().tool();
    assert_portable(&tool["inputSchema"]);
    if let Some(schema) = tool.get("outputSchema") {
        assert_portable(schema);
    }
}

#[test]
fn the_input_schema_is_flat_described_optional_and_small() {
    let tool = Sandbox::with_agent("cat").serve().tool();
    let schema = &tool["inputSchema"];
    let properties = schema["properties"].as_object().unwrap();
    for name in
        ["task", "items", "agent", "model", "max_parallel", "timeout_seconds", "run_id", "action"]
    {
        assert!(properties.contains_key(name), "{name} is not listed");
    }
    for (name, property) in properties {
        assert_ne!(property["type"], "object", "{name}");
        assert_ne!(string(&property["description"]), "", "{name}");
    }
    assert!(schema["required"].as_array().is_none_or(Vec::is_empty));
    let size = string(&tool["description"]).len() + schema.to_string().len();
    assert!(size <= 4_000, "description and schema take {size} bytes");
}

#[test]
fn running_finished_and_stopped_replies_match_any_output_schema() {
    let sandbox = Sandbox::with_agent("case $(cat) in slow) hang;; bad) exit 3;; esac; echo ok");
    let mut server = sandbox.serve_with(&[("PARALLEL_WAIT", "1")]);
    let schema = server.tool().get("outputSchema").cloned().unwrap_or(json!({"type": "object"}));

    let mixed = server.call(json!({"items": ["good", "bad"]}));
    let finished = server.collect(mixed.run_id());
    let running = server.call(json!({"items": ["slow"]}));
    server.call(json!({"run_id": running.run_id(), "action": "cancel"}));
    let stopped = server.collect(running.run_id());

    for (reply, state) in [(finished, "finished"), (running, "running"), (stopped, "stopped")] {
        assert_eq!(reply.data["state"], state);
        if let Err(error) = jsonschema::validate(&schema, &reply.data) {
            panic!("{error}: {}", reply.data);
        }
    }
}

#[test]
fn each_form_of_the_reply_is_complete_alone() {
    let sandbox = Sandbox::with_agent(r#"echo "about $(cat)""#);
    let reply = sandbox.serve().call(json!({"items": ["ant", "bee", "cow"], "model": "m-small"}));
    let answers = ["about ant", "about bee", "about cow"];

    reply.assert_finished(3, 0);
    assert_eq!(reply.answers(), answers);
    assert_eq!(reply.data["description_variant"], "default");
    assert_eq!(reply.results(), array(&reply.data["items"]));

    let opening = reply.text.lines().take(2).collect::<String>().to_lowercase();
    assert_mentions(&opening, &["3", "launched", "completed", "default"]);
    assert_mentions(&reply.text, &answers);
    let results_file = string(&reply.data["results_file"]);
    assert_mentions(&reply.text, &[reply.run_id(), results_file, "fake", "m-small"]);
}

#[test]
fn stdout_stays_protocol_only_under_trace_logging_and_a_noisy_agent() {
    let sandbox = Sandbox::with_agent("yes noise | head -n 2000; yes racket | head -n 2000 >&2");
    let mut server = sandbox.serve_with(&[("PARALLEL_LOG", "trace")]);
    server.call(json!({"items": ["a", "b", "c"]})).assert_finished(3, 0);
    // The client checks each line as it reads it, and this reads to the end.
    server.shut_down();
    assert_ne!(server.stderr(), "");
}

#[test]
fn progress_arrives_while_the_call_waits() {
    let sandbox = Sandbox::with_agent(r#"item=$(cat); gate "$item"; echo "$item""#);
    let mut server = sandbox.serve();
    sandbox.open("quick");
    let id = server.start(json!({"items": ["quick", "slow"]}));
    let notice = server
        .wait_for_message("progress", |message| message["method"] == "notifications/progress");
    assert_eq!(notice["params"]["progressToken"], id);
    sandbox.open("slow");
    server.reply(id).assert_finished(2, 0);
    server.shut_down();
}

#[test]
fn a_call_without_a_token_gets_no_progress() {
    let sandbox = Sandbox::with_agent("cat");
    let mut server = sandbox.serve();
    let result =
        server.request("tools/call", json!({"name": TOOL, "arguments": {"items": ["a", "b"]}}));
    Reply::from_result(&result).assert_finished(2, 0);
    assert!(server.progress_notices().is_empty());
}

#[test]
fn a_line_that_is_not_json_gets_a_parse_error_and_the_session_goes_on() {
    let sandbox = Sandbox::with_agent("cat");
    let lines: [&[u8]; 3] = [b"hello", br#"{"jsonrpc": "2.0", "method": "#, b"\xff\xfe{}"];
    for line in lines {
        let mut server = sandbox.serve();
        server.send_line(line);
        let error = server.wait_for_message("an error", |message| message["error"].is_object());
        assert_eq!(error["error"]["code"], -32700);
        assert_eq!(server.call(json!({"items": ["a"]})).answers(), ["a"]);
    }
}

#[test]
fn json_that_is_no_request_gets_an_error_and_the_session_goes_on() {
    let sandbox = Sandbox::with_agent("cat");
    let mut server = sandbox.serve();
    server.send_line(r#"{"greeting": "hello"}"#);
    let error = server.wait_for_message("an error", |message| message["error"].is_object());
    assert_eq!(error["error"]["code"], -32600);
    assert_eq!(server.call(json!({"items": ["a"]})).answers(), ["a"]);
}

#[test]
fn an_unknown_tool_is_a_protocol_error() {
    let sandbox = Sandbox::with_agent("cat");
    let mut server = sandbox.serve();
    let id = server.send("tools/call", json!({"name": "other", "arguments": {"items": ["a"]}}));
    assert_eq!(server.response(id)["error"]["code"], -32602);
    assert!(sandbox.launches().is_empty());
}

#[test]
fn end_of_input_before_any_request_is_a_clean_exit() {
    assert_eq!(Sandbox::empty().cli(&[]).expect_code(0).stdout, "");
}
