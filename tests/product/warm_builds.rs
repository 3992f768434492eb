//! What builds leave in a slot is kept, and never makes a check pass.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::project::{Project, editing};
use crate::support::*;

fn project(files: &[(&str, &str)]) -> Project {
    let project = Project::committed(&[files, &[(".gitignore", "out/\nnotes/\n")]].concat());
    project.configure("[limits]\nattempts = 1\nmax_parallel = 1");
    for tool in ["stat", "cp"].into_iter().filter(|tool| !project.bin.join(tool).exists()) {
        symlink(system_tool(tool), project.bin.join(tool)).unwrap();
    }
    project
}

fn statuses(reply: &Reply) -> Vec<String> {
    reply.results().iter().map(|row| string(&row["status"]).to_owned()).collect()
}

#[test]
fn a_checks_output_is_kept_and_a_subagents_notes_are_not() {
    let project = project(&[]);
    let verify = ": {{item}}; mkdir -p out; echo x >>out/runs";
    let items = [
        "mkdir notes; echo x >notes/n.log; touch a",
        "ls -d out notes || true; touch b",
        "cat out/runs",
    ];
    let reply = project.edit(&items, json!({"verify": verify}));
    assert_eq!(reply.answers(), ["done", "out", "x\nx"]);
    assert_omits(&reply.warnings(), &["out/"]);
    assert!(!project.has("out"));
}

#[test]
fn a_build_that_goes_by_times_sees_each_change() {
    // As make does, this keeps an object that is newer than its source, or whose source is gone.
    let build = ": {{item}}; mkdir -p out; if [ ! -e out/a ] || [ a -nt out/a ]; then cat a a.h >out/a; fi; ! grep bad out/a";
    let project = project(&[("a", "good\n"), ("a.h", "")]);
    let items = [
        "touch one",
        "echo bad >a; touch -t 200001010000 a",
        "touch two",
        "echo bad >a.h",
        "touch three",
        "rm a",
    ];
    let reply = project.edit(&items, json!({"verify": build, "hold": true}));
    assert_eq!(
        statuses(&reply),
        ["completed", "failed", "completed", "failed", "completed", "failed"]
    );
}

#[test]
fn what_was_built_from_another_items_new_file_is_gone_with_that_file() {
    let build =
        ": {{item}}; mkdir -p out; if [ -e b.src ]; then cp b.src out/b.o; fi; [ -e out/b.o ]";
    let project = project(&[]);
    let reply = project.edit(&["touch b.src", "touch c"], json!({"verify": build, "hold": true}));
    assert_eq!(statuses(&reply), ["completed", "failed"]);
}

#[test]
fn a_cache_that_goes_by_size_and_whole_seconds_sees_each_change() {
    let build = r#": {{item}}; mkdir -p out; key=out/$(stat -c %Y-%s a); [ -e "$key" ] || cp a "$key"; grep good "$key""#;
    let project = project(&[("a", "good\n")]);
    let items = ["touch one", "echo evil >a", "touch two", "echo vile >a"];
    let reply = project.edit(&items, json!({"verify": build, "hold": true}));
    assert_eq!(statuses(&reply), ["completed", "failed", "completed", "failed"]);
}

#[test]
fn checks_take_turns_and_the_wait_uses_none_of_an_items_time() {
    let project = Project::committed(&[]);
    project.configure("[limits]\nmax_checks = 1\nattempts = 1");
    // Together the checks take longer than one item may.
    project.script("check", r#"set -e; mkdir "$SCRATCH/turn"; sleep 1; rm -r "$SCRATCH/turn""#);
    let items = ["echo $PARALLEL_SLOT"; 6];
    let call = editing(&items, json!({"verify": "check {{item}}", "timeout_seconds": 5}));
    let reply = project.serve().call(call);
    let mut slots = reply.answers();
    slots.sort_unstable();
    assert_eq!(slots, ["0", "1", "2", "3", "4", "5"]);
}
