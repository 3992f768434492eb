//! `hold`, `apply`, `undo` and `diff`, in the tool and in a terminal.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::support::project::{LINES, Project, editing};
use crate::support::{Counts, assert_mentions, assert_omits, string, wait_until};

const ITEMS: [&str; 3] = ["sed -i s/one/ONE/ a", "sed -i s/nine/NINE/ a", "echo fresh >new"];

fn project() -> Project {
    Project::committed(&[("a", LINES)])
}

#[test]
fn held_edits_show_their_diff_and_land_only_when_applied() {
    let project = project();
    let before = project.tree();

    let held = project.edit(&ITEMS, json!({"hold": true}));

    held.assert_finished(3, 0);
    assert_eq!(held.edits(), ["held"; 3]);
    assert_mentions(string(&held.item(0)["diff"]), &["-one", "+ONE"]);
    assert_mentions(&held.text, &["+ONE", "+fresh", "apply"]);
    assert_eq!(project.tree(), before);
    project.assert_no_workspaces();

    assert_eq!(project.act(&held, "apply", &[1]).edits(), ["held", "applied", "held"]);
    assert_eq!(project.text("a"), LINES.replace("nine", "NINE"));
    for _ in 0..2 {
        assert_eq!(project.act(&held, "apply", &[]).edits(), ["applied"; 3]);
        assert_eq!(project.text("a"), LINES.replace("nine", "NINE").replace("one", "ONE"));
    }
    assert_eq!(project.launches(), [0, 1, 2]);
}

#[test]
fn a_long_diff_is_cut_to_fit() {
    let project = project();
    let reply = project.edit(&["yes line | head -n 20000 >long"], json!({"hold": true}));
    assert_mentions(string(&reply.item(0)["diff"]), &["+line"]);
    let patch = string(&reply.item(0)["patch_file"]);
    assert_eq!(fs::metadata(patch).ok().map(|file| file.len() > 100_000), Some(true), "{patch}");
}

#[test]
fn a_held_item_that_conflicts_fails_alone_and_can_be_retried() {
    let project = project();
    let held = project.edit(&ITEMS, json!({"hold": true}));
    project.sh("sed -i 's/one/one, says the user/' a");

    let reply = project.act(&held, "apply", &[]);

    reply.assert_finished(2, 1);
    reply.failed_item(0, "conflict");
    assert_eq!(reply.edits(), ["not_applied", "applied", "applied"]);
    assert_eq!(
        project.text("a"),
        LINES.replace("one", "one, says the user").replace("nine", "NINE")
    );
    project.act(&held, "retry", &[]).assert_finished(3, 0);
    project.act(&held, "apply", &[]);
    assert!(project.text("a").starts_with("ONE, says the user\n"));
}

#[test]
fn held_edits_outlive_the_commit_that_they_started_from() {
    let project = project();
    let held = project.edit(&ITEMS[..1], json!({"hold": true}));
    project.sh("rm -rf .git; sed -i s/five/FIVE/ a");
    assert_eq!(project.act(&held, "apply", &[]).edits(), ["applied"]);
    assert_eq!(project.text("a"), LINES.replace("five", "FIVE").replace("one", "ONE"));
}

#[test]
fn a_runs_edits_never_land_in_another_project() {
    let mut project = project();
    let held = project.edit(&ITEMS[2..], json!({"hold": true}));
    project.0.project = project.scratch.join("other");
    fs::create_dir(&project.project).unwrap();
    project.cli(&["apply", held.run_id()]);
    assert!(!project.has("new"));
}

#[test]
fn undo_takes_only_keeps_later_edits_and_can_be_reversed() {
    let project = project();
    let run = project.edit(&ITEMS, json!({}));
    project.sh("sed -i s/five/FIVE/ a");
    let applied = project.tree();

    assert_eq!(project.act(&run, "undo", &[0]).edits(), ["undone", "applied", "applied"]);
    assert_eq!(project.text("a"), LINES.replace("five", "FIVE").replace("nine", "NINE"));
    for _ in 0..2 {
        assert_eq!(project.act(&run, "undo", &[]).edits(), ["undone"; 3]);
        assert_eq!(project.text("a"), LINES.replace("five", "FIVE"));
        assert!(!project.has("new"));
    }
    assert_eq!(project.act(&run, "apply", &[]).edits(), ["applied"; 3]);
    assert_eq!(project.tree(), applied);
}

#[test]
fn undo_refuses_whole_when_it_would_lose_a_later_edit() {
    let project = project();
    let run = project.edit(&[ITEMS[0], "echo fresh >notes.txt", ITEMS[1]], json!({}));
    project.sh("echo mine >>notes.txt");
    let before = project.tree();
    let mut server = project.serve();

    let refusal = server.refusal(json!({"run_id": run.run_id(), "action": "undo"}));

    assert_mentions(&refusal, &["notes.txt"]);
    assert_eq!(project.tree(), before);
    assert_eq!(server.call(json!({"run_id": run.run_id()})).edits(), ["applied"; 3]);
}

#[test]
fn a_failed_items_edits_cannot_be_applied() {
    let project = project();
    let run = project.edit(&ITEMS[2..], json!({"verify": "false"}));
    assert_eq!(project.act(&run, "apply", &[0]).edits(), ["not_applied"]);
    assert!(!project.has("new"));
}

#[test]
fn edits_that_pass_while_the_call_is_cancelled_stay_held() {
    let project = project();
    project.configure("[limits]\ncancel_grace = '2s'");
    let mut server = project.serve();
    let id = server.start(editing(&["echo fresh >new; mark edited; gate finish"], json!({})));
    project.wait_for_marks("edited", 1);
    server.cancel(id);
    project.open("finish");

    let ended = project.wait_for_event("run_ended");

    assert!(!project.has("new"));
    assert_eq!(Counts::of(&ended), Counts::ended(1, 0));
    assert_eq!(server.call(json!({"run_id": "last"})).edits(), ["held"]);
    server.call(json!({"run_id": "last", "action": "apply"}));
    assert_eq!(project.text("new"), "fresh\n");
}

#[test]
fn runs_with_edits_that_never_landed_are_not_pruned() {
    let project = project();
    project.configure("[limits]\nkeep_runs = '1h'");
    let runs = [json!({"hold": true}), json!({"verify": "false"}), json!({})]
        .map(|call| project.run_folder(project.edit(&ITEMS[2..], call).run_id()));
    for run in &runs {
        let journal = File::open(run.join("journal.jsonl")).unwrap();
        journal.set_modified(SystemTime::now() - Duration::from_secs(7200)).unwrap();
    }

    let mut server = project.serve();
    server.call(json!({"items": ["true"]}));

    wait_until("the applied run to go", || !runs[2].exists());
    server.shut_down();
    assert!(runs[0].exists() && runs[1].exists());
}

#[test]
fn a_terminal_can_hold_show_apply_and_undo() {
    let project = project();
    project.put("items.txt", [ITEMS[0], ITEMS[2], "touch locked"].join("\n"));
    let before = project.tree();
    let run = "run --items-file items.txt --edit --hold --verify true --protect locked --json";
    let run = project.cli(&run.split(' ').collect::<Vec<_>>()).expect_code(1).json();
    assert_eq!(Counts::of(&run), Counts::ended(2, 1));
    let id = string(&run["run_id"]);

    assert_mentions(&project.cli(&["diff", id]).expect_code(0).stdout, &["+ONE", "+fresh"]);
    let one = project.cli(&["diff", id, "1"]).expect_code(0).stdout;
    assert_mentions(&one, &["+fresh"]);
    assert_omits(&one, &["+ONE"]);

    project.cli(&["apply", id, "--only", "1"]).expect_code(0);
    assert_eq!([project.text("a"), project.text("new")], [LINES, "fresh\n"]);
    project.cli(&["apply", id]).expect_code(0);
    project.cli(&["undo", id, "--only", "1"]).expect_code(0);
    assert_eq!((project.text("a"), project.has("new")), (LINES.replace("one", "ONE"), false));
    project.cli(&["undo", id]).expect_code(0);
    assert_eq!(project.tree(), before);
}
