//! The call log and the run folder.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::{
    Counts, Era, Sandbox, Server, assert_mentions, complete_lines, json_lines, numbered_items,
    string,
};

fn event_names(sandbox: &Sandbox) -> Vec<String> {
    sandbox.calls().iter().map(|line| string(&line["event"]).to_owned()).collect()
}

#[test]
fn a_session_with_no_call_logs_its_start_and_the_host_that_listed() {
    for era in [Era::Legacy, Era::Modern] {
        let sandbox = Sandbox::with_agent("cat");
        let mut server = Server::connect(&mut sandbox.command(), era);
        server.tool();
        server.shut_down();
        assert_eq!(event_names(&sandbox), ["server_started", "tools_listed"]);
        let calls = sandbox.calls();
        assert_eq!(calls[0]["project"], sandbox.project.to_str().unwrap());
        assert_mentions(&calls[1].to_string(), &["product-tests"]);
    }
}

#[test]
fn a_refused_call_is_logged_as_received_and_refused() {
    let sandbox = Sandbox::with_agent("cat");
    sandbox.serve().refusal(json!({"items": ["a"], "agent": "nobody"}));
    assert_eq!(event_names(&sandbox), ["server_started", "call_received", "call_refused"]);
}

#[test]
fn an_answered_call_is_logged_with_its_run_and_counts_on_labelled_lines() {
    let sandbox = Sandbox::with_agent("cat");
    let reply = sandbox
        .serve_with(&[("PARALLEL_LABEL", "trial-7")])
        .call(json!({"items": numbered_items(8)}));
    assert_eq!(
        event_names(&sandbox),
        ["server_started", "call_received", "run_started", "run_ended", "call_answered"]
    );
    let calls = sandbox.calls();
    for line in &calls {
        assert!(line["v"].is_u64() && !line["ts"].is_null(), "{line}");
        assert_eq!(string(&line["server_id"]), calls[0]["server_id"]);
        assert_eq!(line["label"], "trial-7");
    }
    for line in &calls[3..] {
        assert_eq!(line["run_id"], reply.run_id());
        assert_eq!(Counts::of(line), Counts::ended(8, 0));
    }
}

#[test]
fn a_run_folder_holds_the_journal_the_output_and_the_results() {
    let sandbox = Sandbox::with_agent("echo the-answer; echo the-remark >&2");
    let reply = sandbox.serve().call(json!({"items": ["a"]}));
    let folder = sandbox.run_folder(reply.run_id());

    let journal = json_lines(&folder.join("journal.jsonl"));
    assert!(journal.iter().all(|line| line["v"].is_u64()));
    assert_mentions(&json!(journal).to_string(), &["the-answer"]);
    let output = json_lines(&folder.join("output.jsonl"));
    assert_mentions(&json!(output).to_string(), &["the-remark"]);
    assert_eq!(reply.data["results_file"], folder.join("results.jsonl").to_str().unwrap());
    assert_eq!(fs::read_dir(&sandbox.project).unwrap().count(), 0);
}

#[test]
fn records_are_private_and_default_to_the_users_state_folder() {
    let sandbox = Sandbox::with_agent("cat");
    let mut command = sandbox.command();
    command.env_remove("PARALLEL_STATE_DIR");
    let reply = Server::connect(&mut command, Era::Legacy).call(json!({"items": ["a"]}));

    let state = sandbox.home.join(".local/state/parallel-subagents");
    let journal = state.join("runs").join(reply.run_id()).join("journal.jsonl");
    for path in [state.join("calls.jsonl"), journal, state] {
        let mode = fs::metadata(&path).unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{} has mode {mode:o}", path.display());
    }
}

#[test]
fn several_servers_share_one_log() {
    let sandbox = Sandbox::with_agent("cat");
    let mut servers = [(); 4].map(|()| sandbox.serve());
    let mut calls = Vec::new();
    for (number, server) in servers.iter_mut().enumerate() {
        calls
            .extend((0..5).map(|call| {
                (number, server.start(json!({"items": [format!("{number}-{call}")]})))
            }));
    }
    for (number, id) in calls {
        servers[number].reply(id).assert_finished(1, 0);
    }
    drop(servers);

    let answered = sandbox.events("call_answered");
    let distinct = |field: &str| {
        answered.iter().map(|line| string(&line[field])).collect::<HashSet<_>>().len()
    };
    assert_eq!((answered.len(), distinct("run_id"), distinct("server_id")), (20, 20, 4));
}

#[test]
fn a_torn_last_line_in_the_log_costs_no_later_line() {
    let sandbox = Sandbox::with_agent("cat");
    let log = sandbox.state.join("calls.jsonl");
    fs::create_dir(&sandbox.state).unwrap();
    fs::write(&log, r#"{"v":1,"event":"call_rec"#).unwrap();
    sandbox.serve().shut_down();

    let last: Value = serde_json::from_str(complete_lines(&log).last().unwrap()).unwrap();
    assert_eq!(last["event"], "server_started");
}

#[test]
fn results_are_rebuilt_from_a_journal_with_a_torn_last_line() {
    let sandbox = Sandbox::with_agent("cat");
    let first = sandbox.serve().call(json!({"items": ["a", "b"]}));
    let results = first.results();
    let folder = sandbox.run_folder(first.run_id());
    let journal = folder.join("journal.jsonl");
    fs::write(&journal, fs::read_to_string(&journal).unwrap() + r#"{"v":1,"ev"#).unwrap();
    fs::remove_file(folder.join("results.jsonl")).unwrap();

    let second = sandbox.serve().call(json!({"run_id": first.run_id()}));
    second.assert_finished(2, 0);
    assert_eq!(second.results(), results);
}
