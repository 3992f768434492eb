//! Runs that commit ef7fce6 stored, with follow-ups, summaries and steering, still open and go on.
//!
//! Beside the records, `project/` holds the files as those runs left them. `shown/NAME.jsonl` holds
//! what that commit printed for `show RUN --json`, and then for `show RUN INDEX --json` of each item.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::checkout::{self, files};
use crate::support::project::Project;
use crate::support::*;

const STORED: &str = "tests/fixtures/v1-ef7fce6";

struct Stored {
    project: Project,
}

impl Stored {
    fn open() -> Self {
        let project = Project::plain(&[]);
        // The stored tasks call this program, which once kept a subagent or a check waiting.
        project.script("pause", "true");
        let stored = checkout::path(STORED);
        fs::copy(stored.join("config.toml"), &project.config).unwrap();
        for path in files(&stored.join("project")) {
            put(
                &project.project.join(path.strip_prefix(stored.join("project")).unwrap()),
                text_of(&path),
            );
        }
        let this = Self { project };
        for path in files(&stored.join("runs")).into_iter().chain([stored.join("calls.jsonl")]) {
            put(&this.project.state.join(path.strip_prefix(&stored).unwrap()), this.moved(&path));
        }
        this
    }

    /// The text of a stored file, with its paths pointed at this sandbox.
    fn moved(&self, path: &Path) -> String {
        text_of(path)
            .replace(r#""/project""#, &json!(self.project.project).to_string())
            .replace(r#""/state/"#, &format!("\"{}/", self.project.state.display()))
    }

    fn shown(&self, name: &str) -> Vec<Value> {
        let text = self.moved(&checkout::path(&format!("{STORED}/shown/{name}.jsonl")));
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn id(&self, name: &str) -> String {
        string(&self.shown(name)[0]["run_id"]).to_owned()
    }

    #[track_caller]
    fn call(&self, name: &str, mut arguments: Value) -> Reply {
        arguments["run_id"] = json!(self.id(name));
        self.project.serve().call(arguments)
    }

    #[track_caller]
    fn act(&self, name: &str, action: &str) -> Reply {
        self.call(name, json!({"action": action}))
    }

    /// For each file of a folder, the words that edits have added below its first line.
    fn added(&self, folder: &str) -> Vec<String> {
        let mut paths = files(&self.project.project.join(folder));
        paths.sort();
        let added = |path: &Path| text_of(path).lines().skip(1).collect::<Vec<_>>().join(" ");
        paths.iter().map(|path| added(path)).collect()
    }
}

fn run_names() -> Vec<String> {
    let shown = files(&checkout::path(STORED).join("shown"));
    let names: Vec<_> =
        shown.iter().map(|path| path.file_stem().unwrap().to_str().unwrap().to_owned()).collect();
    assert_eq!(names.len(), 12);
    names
}

/// Asserts that two values are equal, but for keys that `current` has gained.
#[track_caller]
fn assert_keeps(current: &Value, released: &Value, place: &str) {
    match (current, released) {
        (Value::Object(_), Value::Object(fields)) => {
            for (key, value) in fields {
                assert_keeps(&current[key], value, &format!("{place}.{key}"));
            }
        }
        (Value::Array(values), Value::Array(expected)) if values.len() == expected.len() => {
            for (index, value) in expected.iter().enumerate() {
                assert_keeps(&values[index], value, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(current, released, "{place}"),
    }
}

#[test]
fn every_run_and_item_is_shown_as_it_was() {
    let stored = Stored::open();
    let listed = stored.project.cli(&["runs", "--json"]).expect_code(0).json();
    assert_eq!((array(&listed["runs"]).len(), &listed["unreadable"]), (12, &json!([])));
    for name in run_names() {
        let id = stored.id(&name);
        let shown = stored.shown(&name);
        let run = stored.project.cli(&["show", &id, "--json"]).expect_code(0).json();
        assert_keeps(&run, &shown[0], &name);
        assert_eq!(run["summary"]["stale"], Value::Null, "{name}");
        for (index, released) in shown[1..].iter().enumerate() {
            let item = stored.project.cli(&["show", &id, &index.to_string(), "--json"]).json();
            assert_keeps(&item, released, &format!("{name}, item {index}"));
        }
    }
}

#[test]
fn every_run_gives_the_results_that_it_gave() {
    let stored = Stored::open();
    let mut server = stored.project.serve();
    for name in run_names() {
        let id = stored.id(&name);
        let results = stored.project.run_folder(&id).join("results.jsonl");
        fs::remove_file(&results).unwrap();

        let reply = server.call(json!({"run_id": id}));

        assert_eq!(reply.counts(), Counts::of(&stored.shown(&name)[0]), "{name}");
        assert_keeps(&json!(reply.results()), &stored.shown(&name)[0]["items"], &name);
    }
}

#[test]
fn every_run_has_a_report_with_its_answers() {
    let stored = Stored::open();
    for name in run_names() {
        let id = stored.id(&name);
        stored.project.cli(&["report", &id]).expect_code(0);
        let page = text_of(&stored.project.run_folder(&id).join("report.html"));
        let answer = string(&stored.shown(&name)[0]["items"][0]["answer"]).to_owned();
        assert_mentions(&page, &[&id, answer.lines().last().unwrap()]);
    }
}

#[test]
fn the_call_log_is_read() {
    let stored = Stored::open();
    let ended = format!("run {}: launched 1, completed 0", stored.id("verify_timed_out"));
    assert_mentions(&stored.project.cli(&["doctor"]).stdout, &[&ended]);
}

#[test]
fn undone_turns_apply_again_and_all_turns_undo() {
    let stored = Stored::open();
    assert_eq!(stored.added("applied"), ["first second", "first", "", ""]);

    stored.call("applied_turns", json!({"action": "apply", "only": [2, 3]}));
    assert_eq!(stored.added("applied"), ["first second", "first", "first second", "first"]);

    assert_eq!(stored.act("applied_turns", "undo").edits(), ["undone"; 4]);
    assert_eq!(stored.added("applied"), [""; 4]);

    stored.act("applied_turns", "apply").assert_finished(4, 0);
    assert_eq!(stored.added("applied"), ["first second", "first", "first second", "first"]);
}

#[test]
fn held_turns_apply_and_undo_and_discarded_edits_stay_out() {
    let stored = Stored::open();

    let applied = stored.act("held_turns", "apply");

    applied.assert_finished(4, 0);
    assert_eq!(applied.edits(), ["applied", "applied", "discarded", "applied"]);
    assert_eq!(stored.added("held"), ["first second", "first", "", "first"]);
    stored.act("held_turns", "undo");
    assert_eq!(stored.added("held"), [""; 4]);
}

#[test]
fn a_follow_up_goes_on_from_the_stored_edits_of_the_turn_before() {
    let stored = Stored::open();
    let call = json!({"action": "continue", "only": [0, 1], "task": "$ echo third >>{{item}}"});

    stored.call("applied_turns", call.clone());
    stored.call("held_turns", call);

    assert_eq!(stored.added("applied"), ["first second third", "first junk third", "", ""]);
    assert_eq!(stored.added("held"), [""; 4]);
    stored.act("held_turns", "apply");
    assert_eq!(stored.added("held")[0], "first second third");
}

#[test]
fn an_owed_follow_up_is_sent_by_retry() {
    let stored = Stored::open();
    assert_mentions(&stored.act("owed_follow_up", "wait").warnings(), &["never reached"]);

    let reply = stored.act("owed_follow_up", "retry");

    assert_eq!(reply.answers(), ["M0M attempt 3", "M1M attempt 2"]);
    assert_eq!(stored.added("owed"), ["first second"; 2]);
}

#[test]
fn a_stored_summary_is_not_paid_for_again() {
    let stored = Stored::open();
    for name in ["summary", "summary_in_rounds"] {
        let released = &stored.shown(name)[0];

        let same = stored.call(name, json!({"combine": "List the marks"}));
        let other = stored.call(name, json!({"combine": "List them again"}));

        assert_keeps(&same.data["summary"], &released["summary"], name);
        assert_eq!(same.data["subagents"], released["subagents"]);
        assert_eq!(other.data["summary"]["answer"], released["summary"]["answer"]);
        assert!(other.data["subagents"].as_u64() > released["subagents"].as_u64());
    }
}

#[test]
fn a_refresh_reuses_what_is_stored_and_unchanged() {
    let stored = Stored::open();
    stored.project.put("refreshed/2.txt", "changed too\n");

    let reply = stored.act("refresh", "refresh");

    assert_eq!(
        [&reply.data["reused"], &reply.data["launched"], &reply.item(0)["turns"]],
        [2, 1, 2]
    );
    assert_mentions(reply.answers()[2], &["changed too"]);
}

#[test]
fn the_edits_of_a_detached_pass_undo() {
    let stored = Stored::open();
    assert_eq!(stored.act("detached", "undo").edits(), ["undone"; 2]);
    assert_eq!(stored.added("detached"), [""; 2]);
}

#[test]
fn edits_that_were_held_for_one_item_apply_and_undo() {
    let stored = Stored::open();

    stored.act("own_settings", "apply");

    assert_eq!(stored.added("own"), ["first", "own", ""]);
    stored.act("own_settings", "undo");
    assert_eq!(stored.added("own"), [""; 3]);
}

#[test]
fn an_item_keeps_the_verify_that_was_sent_for_it_alone() {
    let stored = Stored::open();
    let call = json!({"action": "continue", "only": [1], "task": "$ echo first >{{item}}"});
    stored.call("own_settings", call).failed_item(1, "verify_failed");
}

#[test]
fn items_that_were_cancelled_by_name_run_only_on_a_retry() {
    let stored = Stored::open();
    assert_mentions(&stored.act("cancelled_items", "detach").warnings(), &["nothing to detach"]);

    stored.act("cancelled_items", "retry").assert_finished(3, 0);

    assert_eq!(stored.added("cancelled"), ["first"; 3]);
}

#[test]
fn a_patch_whose_verify_timed_out_is_checked_again_with_no_launch() {
    let stored = Stored::open();

    let reply = stored.call(
        "verify_timed_out",
        json!({"action": "retry", "verify": "true", "timeout_seconds": 600}),
    );

    reply.assert_finished(1, 0);
    assert_eq!(reply.data["subagents"], 1);
    assert_eq!(stored.added("slow"), ["first"]);
}
