//! `refresh` runs an item again once a file that its answer rests on has changed.

use serde_json::{Value, json};

use crate::support::project::Project;
use crate::support::transcripts::{lines, success};
use crate::support::*;

fn launched_by_refresh(server: &mut Server) -> u64 {
    server.call(json!({"run_id": "last", "action": "refresh"})).counts().launched
}

#[test]
fn a_file_that_the_task_names_is_compared_at_each_refresh() {
    for (task, path, launched) in [
        ("Check {{item}} against rules.md.", "rules.md", 2),
        ("Check {{item}} against [these](docs/house rules.md)", "docs/house rules.md", 2),
        ("Check `docs/{{item}}.md`", "docs/a.md", 1),
    ] {
        let sandbox = Sandbox::with_agent("echo fine");
        put(&sandbox.project.join(path), "old");
        let mut server = sandbox.serve();
        server.call(json!({"task": task, "items": ["a", "b"]}));
        put(&sandbox.project.join("other.md"), "new");
        assert_eq!(launched_by_refresh(&mut server), 0, "{task}");

        put(&sandbox.project.join(path), "new");
        assert_eq!(launched_by_refresh(&mut server), launched, "{task}");
        assert_eq!(launched_by_refresh(&mut server), 0, "{task}");
    }
}

#[test]
fn a_batch_shares_the_tasks_files_and_not_those_of_its_items() {
    let sandbox = Sandbox::with_agent(r#"echo '{"0": "fine", "1": "fine"}'"#);
    let change = |name: &str, text: &str| put(&sandbox.project.join(name), text);
    for name in ["a.txt", "b.txt", "rules.md"] {
        change(name, "old");
    }
    let mut server = sandbox.serve();
    server.call(json!({"task": "Use rules.md", "items": ["a.txt", "b.txt"], "batch_size": 2}));
    change("a.txt", "new");
    assert_eq!(launched_by_refresh(&mut server), 1);
    change("rules.md", "new");
    assert_eq!(launched_by_refresh(&mut server), 2);
}

#[test]
fn a_file_that_a_tool_call_used_or_missed_is_compared() {
    let read = |path: &str| -> Value {
        json!({"type": "assistant", "message": {"content": [
            {"type": "tool_use", "name": "Read", "input": {"file_path": path}},
        ]}})
    };
    let command = json!({"type": "item.started", "item": {
        "type": "command_execution", "command": "bash -lc 'sed -n 1,9p ./lib.py|head'",
    }});
    for (format, event, path) in [
        ("claude", read("lib.py"), "lib.py"),
        ("qwen", read("missing.py"), "missing.py"),
        ("codex", command, "lib.py"),
    ] {
        let sandbox = Sandbox::with_agent(r#"cat "$SCRATCH/stdout""#);
        sandbox.configure(&format!("format = '{format}'"));
        sandbox.write("stdout", lines(&[event]) + &success(format, "fine"));
        put(&sandbox.project.join("lib.py"), "old");
        let mut server = sandbox.serve();
        server.call(json!({"items": ["a"]}));
        assert_eq!(launched_by_refresh(&mut server), 0, "{format}");
        put(&sandbox.project.join(path), "new");
        assert_eq!(launched_by_refresh(&mut server), 1, "{format}");
    }
}

#[test]
fn the_runs_own_edits_to_a_named_file_are_no_change() {
    let project = Project::committed(&[("a.txt", "a\n"), ("b.txt", "b\n")]);
    project.edit(&["cat b.txt >a.txt", "echo B >b.txt"], json!({})).assert_finished(2, 0);
    let mut server = project.serve();
    assert_eq!(launched_by_refresh(&mut server), 0);
    project.put("b.txt", "mine\n");
    assert_eq!(launched_by_refresh(&mut server), 1);
}
