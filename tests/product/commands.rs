//! The commands for people: `run`, `describe` and `demo`.

use std::process::Stdio;

use nix::sys::signal::{self, Signal};
use nix::unistd::Pid;
use serde_json::json;

use crate::support::process::{self, Finished};
use crate::support::{Counts, Sandbox, TOOL, assert_mentions, assert_omits, string, wait_for};

#[test]
fn run_prints_each_item_with_its_answer() {
    let sandbox = Sandbox::with_agent(r#"echo "<$(cat)>""#);
    let finished = sandbox.cli(&["run", "--task", "Greet {{item}}", "ant", "bee"]).expect_code(0);
    assert_mentions(&finished.stdout, &["<Greet ant>", "<Greet bee>", "completed"]);
    assert_omits(&(finished.stdout + &finished.stderr), &["\x1b"]);
    assert_eq!(Counts::of(&sandbox.wait_for_event("run_ended")), Counts::ended(2, 0));
}

#[test]
fn run_json_prints_the_structured_reply() {
    let sandbox = Sandbox::with_agent("echo wrong agent");
    sandbox.agent("other", r#"echo "$PARALLEL_MODEL $(cat)""#);
    let arguments =
        ["run", "--json", "--agent", "other", "--model", "m1", "--max-parallel", "1", "a", "b"];
    let reply = sandbox.cli(&arguments).expect_code(0).json();
    assert_eq!(Counts::of(&reply), Counts::ended(2, 0));
    assert_eq!(reply["items"][1]["answer"], "m1 b");
}

#[test]
fn run_exits_1_unless_every_item_completed() {
    let sandbox = Sandbox::with_agent(r#"[ "$PARALLEL_ITEM_INDEX" = 0 ] || hang; echo ok"#);
    let reply =
        sandbox.cli(&["run", "--json", "--timeout-seconds", "2", "a", "b"]).expect_code(1).json();
    assert_eq!(Counts::of(&reply), Counts::ended(1, 1));
    assert_eq!(reply["items"][1]["reason"], "timeout");
}

#[test]
fn run_exits_2_when_refused_or_misconfigured() {
    let sandbox = Sandbox::with_agent("cat");
    assert_mentions(
        &sandbox.cli(&["run", "--agent", "nobody", "a"]).expect_code(2).stderr,
        &["nobody"],
    );
    sandbox.configure("colour = 'red'");
    assert_mentions(&sandbox.cli(&["run", "a"]).expect_code(2).stderr, &["colour"]);
    assert!(sandbox.launches().is_empty());
}

#[test]
fn interrupting_run_ends_its_subagents_and_is_no_success() {
    let sandbox = Sandbox::with_agent("mark started; hang");
    let mut command = sandbox.command();
    command
        .args(["run", "a", "b"])
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    let agents = sandbox.wait_for_marks("started", 2);
    signal::kill(Pid::from_raw(child.id().try_into().unwrap()), Signal::SIGINT).unwrap();
    assert!(!wait_for("the command's exit", || child.try_wait().unwrap()).success());
    process::wait_until_gone(&agents);
}

#[test]
fn describe_shows_what_the_server_serves() {
    let sandbox = Sandbox::with_agent("cat");
    for variant in ["default", "none"] {
        let variables = [("PARALLEL_DESC_VARIANT", variant)];
        let mut server = sandbox.serve_with(&variables);
        let tool = server.tool();
        let describe = |arguments: &[&str]| {
            Finished::run(sandbox.command().envs(variables).args(arguments)).expect_code(0)
        };

        let listing = describe(&["describe", "--json"]).json();
        assert_eq!(listing["tools"], json!([tool]));
        assert_eq!(listing["instructions"], server.greeting["instructions"]);
        let description = string(&tool["description"]);
        assert_mentions(&describe(&["describe"]).stdout, &[TOOL, description, "max_parallel"]);
    }
}

#[test]
fn the_demo_needs_no_agent_and_says_that_no_model_took_part() {
    let finished = Sandbox::empty().cli(&["demo"]).expect_code(0);
    assert_mentions(&finished.stdout, &["No model took part", "memo-1", "memo-6"]);
}

#[test]
fn the_demo_gives_six_memos_to_a_named_agent() {
    let sandbox = Sandbox::with_agent(r#"echo "summary $PARALLEL_ITEM_INDEX""#);
    let finished = sandbox.cli(&["demo", "--agent", "fake"]).expect_code(0);
    assert_eq!(sandbox.launches(), [0, 1, 2, 3, 4, 5]);
    assert_mentions(&finished.stdout, &["summary 0", "summary 5"]);
    assert_omits(&finished.stdout, &["No model took part"]);
}
