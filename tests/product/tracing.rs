//! With `PARALLEL_LOG=debug`, one item can be followed through a run, and no line holds a key.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::project::{Project, editing};
use crate::support::*;

const KEY: &str = "Zq7madeupXk9notreal";
const DEBUG: (&str, &str) = ("PARALLEL_LOG", "debug");
const STEPS: [&str; 7] = [
    "workspace ready",
    "launched pid=",
    "the agent exited with code 0",
    "edits captured files=1",
    "verify started",
    "verify exited with code 0",
    "verdict: completed",
];

/// Asserts that the lines about an item's first attempt tell of `steps`, in that order.
#[track_caller]
fn assert_steps(log: &str, run_id: &str, item: usize, steps: &[&str]) {
    let spans = format!("run{{id={run_id}}}:job{{item={item} attempt=1}}:");
    let mut lines = log.lines().filter(|line| line.contains(&spans));
    for step in steps {
        assert!(lines.any(|line| line.contains(step)), "item {item} lacks {step:?} in:\n{log}");
    }
}

#[test]
fn an_item_is_followed_on_the_servers_stderr() {
    let project = Project::committed(&[]);
    let mut server = project.serve_with(&[DEBUG]);

    let reply = server.call(editing(&["touch a", "touch b"], json!({"verify": "true"})));

    reply.assert_finished(2, 0);
    server.shut_down();
    assert_steps(&server.stderr(), reply.run_id(), 1, &STEPS);
    assert!(!project.run_folder(reply.run_id()).join("log").exists());
}

#[test]
fn a_detached_run_logs_to_a_private_file_even_for_a_worker_that_was_handed_over() {
    let project = Project::committed(&[]);
    let mut server = project.serve_with(&[DEBUG]);
    let items = ["mark on; gate go; touch a", "touch b"];
    let call = server.start(editing(&items, json!({"max_parallel": 1, "verify": "true"})));
    project.wait_for_marks("on", 1);
    project.cli(&["detach", "last"]).expect_code(0);
    server.cancel(call);
    server.shut_down();

    project.open("go");
    let reply = project.serve().call(json!({"run_id": "last"}));

    reply.assert_finished(2, 0);
    let path = project.run_folder(reply.run_id()).join("log");
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    let log = text_of(&path);
    assert_steps(&(server.stderr() + &log), reply.run_id(), 0, &STEPS);
    assert_steps(&log, reply.run_id(), 0, &STEPS[2..]);
    assert_steps(&log, reply.run_id(), 1, &STEPS);
}

#[test]
fn each_item_of_a_batch_has_lines_of_its_own() {
    let sandbox = Sandbox::with_agent("exit 1");
    sandbox.configure("[limits]\nattempts = 1");
    let mut server = sandbox.serve_with(&[DEBUG]);

    let reply = server.call(json!({"task": "Sort it.", "items": ["a", "b"], "batch_size": 2}));

    server.shut_down();
    assert_steps(&server.stderr(), reply.run_id(), 1, &["batched first=0"]);
}

#[test]
fn no_log_holds_a_key_that_a_failure_or_a_logged_path_has() {
    for action in [None, Some("detach")] {
        let sandbox = Sandbox::empty();
        let agent = sandbox.script(KEY, r#"echo "bad key $KEY" >&2; exit 1"#);
        sandbox.configure(&format!(
            "[agents.a]\ncommand = ['{}']\ncredentials.KEY = {{ env = 'MY_KEY' }}",
            agent.display()
        ));
        let mut server = sandbox.serve_with(&[DEBUG, ("MY_KEY", KEY)]);

        let started = server.call(json!({"items": ["a"], "action": action}));

        let reply = server.collect(started.run_id());
        assert_mentions(string(&reply.failed_item(0, "exit_code")["detail"]), &["bad key"]);
        server.shut_down();
        let file = fs::read_to_string(sandbox.run_folder(reply.run_id()).join("log"));
        let log = server.stderr() + &file.unwrap_or_default();
        assert_steps(&log, reply.run_id(), 0, &["/[masked:KEY]", "failed reason=exit_code"]);
        assert_omits(&log, &[KEY, "bad key"]);
    }
}

#[test]
fn the_level_reaches_neither_a_subagent_nor_its_check() {
    let sandbox = Sandbox::with_agent(r#"echo "${PARALLEL_LOG-unset}""#);
    let arguments = json!({"items": ["a"], "verify": r#"[ -z "${PARALLEL_LOG+set}" ]"#});
    let reply = sandbox.serve_with(&[DEBUG]).call(arguments);
    reply.assert_finished(1, 0);
    assert_eq!(reply.answers(), ["unset"]);
}

#[test]
fn a_run_that_goes_well_logs_nothing_by_default() {
    let sandbox = Sandbox::with_agent("cat");
    let mut server = sandbox.serve();
    server.call(json!({"items": ["a"]})).assert_finished(1, 0);
    server.shut_down();
    assert_eq!(server.stderr(), "");
}

#[test]
fn a_worker_behind_a_launcher_logs_to_its_server() {
    let project = Project::committed(&[]);
    let node = project.script("to-node", r#"exec "$@""#);
    let node = node.display();
    project.configure(&format!("launcher = {{ command = ['{node}'], worker = '{BINARY}' }}"));
    let mut server = project.serve_with(&[DEBUG]);

    let reply = server.call(editing(&["touch a"], json!({"verify": "true"})));

    reply.assert_finished(1, 0);
    server.shut_down();
    assert_mentions(&server.stderr(), &["remote worker ready"]);
    assert_steps(&server.stderr(), reply.run_id(), 0, &STEPS);
}
