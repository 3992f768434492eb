//! Edits that pass only together, and checks that are red before any edit.

use serde_json::{Value, json};

use crate::support::project::{Project, editing};
use crate::support::*;

/// Every `part-*` file must have the name that `part-0` has, and no file may say `bad`.
const SUITE: &str = r#"
mark suite
status=0
for file in part-*; do
    grep -qx "$(head -n 1 part-0)" "$file" || { echo "unknown name in $file"; status=1; }
done
if grep -r bad other-*; then status=1; fi
exit $status"#;

fn library(parts: usize) -> Project {
    let project = Project::plain(&[("other-0", "fine\n")]);
    for part in 0..parts {
        project.put(&format!("part-{part}"), "old\n");
    }
    project.sh("git init -q -b main && git add -A && git commit -q -m first");
    project.script("suite", SUITE);
    project
}

fn rename(part: usize) -> String {
    format!("echo new >part-{part}")
}

/// Each item ends only once the one before it has been checked without it.
fn one_after_another(items: &[String]) -> Vec<String> {
    let wait = |at| {
        format!("until [ $(grep -c . \"$SCRATCH/suite.marks\") -gt {at} ]; do sleep 0.05; done")
    };
    items.iter().enumerate().map(|(at, item)| format!("{}; {item}", wait(at))).collect()
}

fn run(project: &Project, items: &[String], more: Value) -> Reply {
    project.serve().call(editing(items, more))
}

fn status(reply: &Reply) -> &str {
    string(&reply.data["verify_all"]["status"])
}

#[test]
fn a_rename_lands_with_one_subagent_each_however_its_items_end() {
    let items: Vec<_> = (0..8).map(rename).collect();
    for (items, parallel) in [(items.clone(), 8), (one_after_another(&items), 8), (items, 1)] {
        let project = library(8);

        let reply = run(&project, &items, json!({"verify_all": "suite", "max_parallel": parallel}));

        reply.assert_finished(8, 0);
        assert_eq!((reply.edits(), status(&reply)), (vec!["applied"; 8], "passed"));
        assert_eq!(project.launches().len(), 8);
        assert_eq!(project.sh("cat part-*"), "new\n".repeat(8));
    }
}

#[test]
fn a_held_rename_with_one_wrong_edit_stays_held_and_lands_after_a_follow_up() {
    let project = library(8);
    // A follow-up's prompt replays the task, so the item's command runs again.
    let mut items: Vec<_> = (0..8).map(rename).collect();
    items[5] = r#"if [ -e "$SCRATCH/told" ]; then echo new; else echo nwe; fi >part-5"#.into();
    let held = run(&project, &items, json!({"verify_all": "suite", "hold": true}));
    assert_eq!((held.edits(), status(&held)), (vec!["held"; 8], "failed"));

    let applied = project.act(&held, "apply", &[]);
    applied.assert_finished(8, 0);
    assert_eq!(status(&applied), "failed");
    assert_mentions(&applied.text, &["8 held"]);
    assert_eq!(project.sh("cat part-*"), "old\n".repeat(8));

    project.write("told", "");
    let follow_up = json!({"run_id": "last", "action": "continue", "only": [5], "task": "Typo"});
    assert_eq!(status(&project.serve().call(follow_up)), "passed");
    assert_mentions(&project.act(&held, "apply", &[]).text, &["8 applied"]);
    assert_eq!(project.sh("cat part-*"), "new\n".repeat(8));
    assert_eq!(project.launches().len(), 9);
}

#[test]
fn a_bad_edit_beside_a_rename_fails_alone() {
    let project = library(4);
    let mut items: Vec<_> = (0..4).map(rename).collect();
    items.insert(2, "echo bad >other-1".into());

    let reply = run(&project, &items, json!({"verify_all": "suite"}));

    reply.assert_finished(4, 1);
    reply.failed_item(2, "verify_failed");
    assert_eq!(project.sh("suite; cat part-*"), "new\n".repeat(4));
}

#[test]
fn two_bad_edits_among_good_ones_both_fail() {
    let project = library(1);
    let word = |index| if index == 2 || index == 9 { "bad" } else { "fine" };
    let items: Vec<_> = (1..13).map(|at| format!("echo {} >other-{at}", word(at))).collect();

    let reply = run(&project, &items, json!({"verify_all": "suite"}));

    reply.assert_finished(10, 2);
    assert_eq!(project.sh("suite; ls other-*").lines().count(), 11);
}

#[test]
fn a_pilot_of_a_rename_is_held_and_lands_with_the_rest() {
    let project = library(4);
    let items: Vec<_> = (0..4).map(rename).collect();

    let pilot = run(&project, &items, json!({"verify_all": "suite", "only": [0, 1]}));
    assert_eq!(project.sh("cat part-*"), "old\n".repeat(4));
    let reply = project.act(&pilot, "retry", &[]);

    assert_eq!((reply.edits(), status(&reply)), (vec!["applied"; 4], "passed"));
    assert_eq!(project.launches().len(), 4);
}

#[test]
fn an_edit_that_mends_a_red_lint_and_breaks_a_test_does_not_land() {
    let project = Project::committed(&[("code", "untidy\nworks\n")]);
    let check = json!({"verify_all": "grep -qx tidy code && grep -qx works code"});

    let reply = project.edit(&["echo tidy >code"], check);

    assert_eq!((reply.edits(), status(&reply)), (vec!["held"], "failed"));
    assert_eq!(project.text("code"), "untidy\nworks\n");
}

#[test]
fn a_check_that_lacks_an_env_file_lands_nothing_and_names_the_setting() {
    let project = Project::committed(&[(".gitignore", ".env\n")]);
    project.put(".env", "MODE=test\n");

    let reply = project.edit(&["touch made"], json!({"verify_all": "grep -q MODE .env"}));

    assert_eq!((reply.edits(), status(&reply)), (vec!["held"], "failed"));
    assert!(!project.has("made"));
    assert_mentions(&reply.text, &[".env", "[workspace] copy"]);
}

#[test]
fn an_edit_is_checked_on_what_the_user_saved_during_two_checks_in_a_row() {
    let project = library(1);
    project.configure("[limits]\nattempts = 1");
    project.script(
        "slow",
        r#"[ ! -e part-1 ] || { mark checking; gate "$(grep -c . "$SCRATCH/checking.marks")"; }; suite"#,
    );
    let mut server = project.serve();
    let id = server.start(editing(&["echo old >part-1"], json!({"verify_all": "slow"})));
    for (check, save) in [(1, "echo more >other-0"), (2, "echo new >part-0")] {
        project.wait_for_marks("checking", check);
        project.sh(save);
        project.open(&check.to_string());
    }
    for check in 3..9 {
        project.open(&check.to_string());
    }

    server.reply(id).failed_item(0, "verify_failed");

    assert!(!project.has("part-1"));
}
