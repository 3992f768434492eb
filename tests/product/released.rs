//! What was written against a release, or stored by one, still works.

use std::{env, fs};

use serde_json::{Value, json};

use crate::support::checkout::{self, files};
use crate::support::project::Project;
use crate::support::{Counts, Sandbox, array, assert_mentions, put, string, text_of};

const STORED: &str = "tests/fixtures/v1";

#[track_caller]
fn assert_snapshot(name: &str, current: &Value) {
    let stored = || serde_json::from_str::<Value>(&checkout::text(name)).unwrap();
    if env::var_os("UPDATE_SNAPSHOTS").is_some() && stored() != *current {
        fs::write(checkout::path(name), format!("{current:#}\n")).unwrap();
    }
    assert_eq!(stored(), *current, "if it only gained keys, run with UPDATE_SNAPSHOTS=1");
}

/// The project as those runs left it, and their ids: a pilot, applied edits and held edits.
fn with_stored_records() -> (Project, [String; 3]) {
    let project = Project::plain(&[("a.txt", "a, edited\n"), ("b.txt", "b\n"), ("c.txt", "c\n")]);
    let stored = checkout::path(STORED);
    let moved = format!("\"project\":{}", json!(project.project));
    for path in files(&stored) {
        let text = text_of(&path).replace(r#""project":"/project""#, &moved);
        put(&project.state.join(path.strip_prefix(&stored).unwrap()), text);
    }
    let runs = project.cli(&["runs", "--json"]).expect_code(0).json();
    assert_eq!(runs["unreadable"], json!([]));
    let ids: Vec<String> =
        array(&runs["runs"]).iter().rev().map(|run| string(&run["run_id"]).into()).collect();
    (project, ids.try_into().unwrap())
}

#[test]
fn the_tool_matches_its_snapshot() {
    let mut tool = Sandbox::empty().serve().tool();
    tool.as_object_mut().unwrap().remove("description");
    assert_snapshot("tests/fixtures/tool.json", &tool);
}

#[test]
fn the_config_schema_matches_its_snapshot() {
    assert_snapshot("config.schema.json", &Sandbox::empty().cli(&["schema"]).json());
}

#[test]
fn a_released_config_loads() {
    let config = checkout::path(STORED).join("config.toml");
    let shown =
        Sandbox::empty().cli(&["--config", config.to_str().unwrap(), "describe"]).expect_code(0);
    assert_mentions(&shown.stdout, &["Agents: fast (qwen3-coder", "cluster", "custom", "light"]);
}

#[test]
fn a_stored_run_opens_whole_and_can_be_finished() {
    let (project, [pilot, ..]) = with_stored_records();
    let shown = project.cli(&["show", &pilot, "--json"]).expect_code(0).json();
    assert_eq!(Counts::of(&shown), Counts::ended(1, 1).pending(1));
    assert_eq!(shown["items"][0]["result"], json!({"legs": 6}));
    assert_mentions(
        &project.cli(&["show", &pilot, "1"]).stdout,
        &["Attempt 2", "exit_code", "no bee"],
    );

    project.agent("mended", r#"echo '{"legs": 4}'"#);
    let reply =
        project.serve().call(json!({"run_id": pilot, "action": "retry", "agent": "mended"}));
    reply.assert_finished(3, 0);
    assert_eq!(project.launches(), [1, 2]);
}

#[test]
fn stored_edits_can_be_undone_and_applied() {
    let (project, [_, applied, held]) = with_stored_records();
    assert_mentions(&project.cli(&["diff", &held]).stdout, &["+c, edited"]);
    project.cli(&["undo", &applied]).expect_code(0);
    project.cli(&["apply", &held]).expect_code(0);
    assert_eq!(
        ["a.txt", "b.txt", "c.txt"].map(|name| project.text(name)),
        ["a\n", "b\n", "c, edited\n"]
    );

    project.cli(&["undo", &held]).expect_code(0);
    project.cli(&["apply", &applied]).expect_code(0);
    assert_eq!(
        ["a.txt", "b.txt", "c.txt"].map(|name| project.text(name)),
        ["a, edited\n", "b, edited\n", "c\n"]
    );
}

#[test]
fn a_stored_run_is_continued_by_replay() {
    let (project, [pilot, applied, held]) = with_stored_records();
    project.agent(
        "next",
        r#"cat >"$SCRATCH/heard"; echo more >>a.txt; echo more >>c.txt; echo '{"legs": 7}'"#,
    );
    let go_on = |run: &str| {
        project.serve().call(json!({"run_id": run, "action": "continue", "only": [0], "task": "Again", "agent": "next"}))
    };

    assert_eq!(go_on(&held).edits(), ["held"]);
    project.cli(&["apply", &held]).expect_code(0);
    assert_eq!(project.text("c.txt"), "c, edited\nmore\n");
    assert_eq!(go_on(&applied).item(0)["turns"], 2);
    assert_eq!(project.text("a.txt"), "a, edited\nmore\nmore\n");
    assert_eq!(go_on(&pilot).item(0)["result"], json!({"legs": 7}));
    assert_mentions(&project.read("heard"), &["6", "Again"]);
}

#[test]
fn a_stored_call_log_is_read() {
    let (project, [_, applied, held]) = with_stored_records();
    assert_mentions(
        &project.cli(&["doctor"]).stdout,
        &[&format!("run {held}: launched 1, completed 1"), &applied],
    );
}

#[test]
fn stored_experiment_records_are_read_with_their_flag() {
    let records = checkout::path(STORED).join("experiment.jsonl");
    let report =
        Sandbox::empty().cli(&["experiment", "report", records.to_str().unwrap(), "--json"]).json();
    assert_eq!(report["trials"], json!({"total": 3, "valid": 2, "invalid": 1, "controls": 1}));
    assert_eq!(report["arms"][0]["mean_input_tokens"], 1670.0);
}
