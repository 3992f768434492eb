//! Steering one item leaves the others, and what belongs to the whole run, as they should be.

use std::fs::File;
use std::iter;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use crate::follow_ups::follow_up;
use crate::support::project::{Project, editing};
use crate::support::*;

/// Items that fail until the test calls `mend`.
const A_ONCE_MENDED: &str = r#"$ [ -e "$SCRATCH/mended" ]; touch a"#;
const B_ONCE_MENDED: &str = r#"$ [ -e "$SCRATCH/mended" ]; touch b"#;

/// A check that the files `a` and `b` each pass alone, and fail together.
const NOT_BOTH: &str = "[ ! -e a ] || [ ! -e b ]";

/// An item runs the last line of its prompt that starts with `$`, and answers with a mark.
/// A summary lists the marks that it was given.
fn project(files: &[(&str, &str)]) -> Project {
    let project = Project::committed(files);
    project.script(
        "fake",
        r#"if [ "$PARALLEL_STAGE" = combine ]; then grep -o 'M[0-9]*M'; exit; fi
        echo "$PARALLEL_ITEM_INDEX" >>"$SCRATCH/launches"
        set -e; eval "$(sed -n 's/^\$ //p' | sed -n '$p')"; echo "M${PARALLEL_ITEM_INDEX}M""#,
    );
    project.configure("[limits]\nattempts = 1\nmax_parallel = 4\nkeep_runs = '1h'");
    project
}

fn mend(project: &Project) {
    project.write("mended", "");
}

fn action(name: &str, mut more: Value) -> Value {
    more["run_id"] = json!("last");
    more["action"] = json!(name);
    more
}

fn combine(only: &[usize]) -> Value {
    json!({"run_id": "last", "combine": "List the marks", "only": only})
}

fn wait_for_failure(project: &Project) {
    let mut watcher = project.serve_with(&[("PARALLEL_WAIT", "0.1")]);
    wait_until("the failure", || watcher.call(json!({"run_id": "last"})).counts().failed == 1);
}

#[track_caller]
fn assert_summary_of(reply: &Reply, indexes: &[usize]) {
    let summary = &reply.data["summary"];
    assert_eq!(summary["status"], "completed", "{}", reply.text);
    let marks: Vec<_> = indexes.iter().map(|index| format!("M{index}M")).collect();
    assert_eq!(string(&summary["answer"]).lines().collect::<Vec<_>>(), marks);
    assert_eq!(summary["covers"], indexes.len());
    assert_ne!(summary["stale"], true);
}

/// The run was cancelled while item 0's edits waited for the check, and item 1 has failed.
/// The items in `cancelled_first` were cancelled by name before that.
fn with_cancelled_edits(cancelled_first: &[usize]) -> Project {
    let project = project(&[]);
    project.script("suite", "[ ! -e a ] || { mark checking; gate go; }");
    let mut server = project.serve();
    let call = server.start(editing(&["$ touch a", B_ONCE_MENDED], json!({"verify_all": "suite"})));
    project.wait_for_marks("checking", 1);
    wait_for_failure(&project);
    if !cancelled_first.is_empty() {
        server.start(action("cancel", json!({"only": cancelled_first})));
        let run = project.state.join("runs").read_dir().unwrap().next().unwrap().unwrap().path();
        wait_until("the cancellation", || {
            text_of(&run.join("journal.jsonl")).contains("cancel_asked")
        });
    }
    server.call(action("cancel", json!({})));
    server.reply(call);
    project.open("go");
    mend(&project);
    assert_eq!(project.sh("ls"), "");
    project
}

#[test]
fn a_retry_of_one_item_does_not_land_the_edits_of_a_cancelled_one() {
    let project = with_cancelled_edits(&[0]);

    project.serve().call(action("retry", json!({"only": [1]})));

    assert_eq!(project.sh("ls"), "b\n");
}

#[test]
fn a_follow_up_to_one_item_does_not_land_the_edits_of_a_cancelled_one() {
    let project = with_cancelled_edits(&[0]);

    project.serve().call(follow_up(&[1], "$ touch b"));

    assert_eq!(project.sh("ls"), "b\n");
}

#[test]
fn a_terminals_retry_of_one_item_does_not_land_edits_that_a_stop_held_back() {
    let project = with_cancelled_edits(&[]);

    project.cli(&["retry", "last", "--only", "1"]);

    assert_eq!(project.sh("ls"), "b\n");
    project.cli(&["apply", "last"]).expect_code(0);
    assert_eq!(project.sh("ls"), "a\nb\n");
}

/// Sends `steering` to a live run, after the user has mended the file that item 1 needs.
#[track_caller]
fn assert_sees_the_mended_file(steering: Value) {
    let project = project(&[("needed", "broken\n")]);
    let mut server = project.serve();
    let call = server.start(editing(&["$ mark on; gate go", "$ grep fine needed"], json!({})));
    project.wait_for_marks("on", 1);
    wait_for_failure(&project);
    project.put("needed", "fine\n");

    let steered = server.call(steering);

    assert_eq!(steered.item(1)["status"], "completed", "{}", steered.text);
    project.open("go");
    server.reply(call).assert_finished(2, 0);
}

#[test]
fn a_retry_in_a_live_run_sees_the_tree_as_it_is_now() {
    assert_sees_the_mended_file(action("retry", json!({"only": [1]})));
}

#[test]
fn a_follow_up_in_a_live_run_sees_the_tree_as_it_is_now() {
    assert_sees_the_mended_file(follow_up(&[1], "$ grep fine needed"));
}

#[test]
fn a_retry_of_an_interrupted_merge_is_refused_while_the_run_is_live_and_lands_afterwards() {
    let project = with_cancelled_edits(&[]);
    let mut server = project.serve();
    let call = server.start(follow_up(&[1], "$ mark on; gate on; touch b"));
    project.wait_for_marks("on", 1);
    let retry = action("retry", json!({"only": [0]}));

    assert_mentions(&server.refusal(retry.clone()), &["still running", "Wait for it to end"]);

    project.open("on");
    server.reply(call);
    server.call(retry);
    assert_eq!(project.sh("ls"), "a\nb\n");
}

#[test]
fn an_item_that_joins_a_live_pilot_is_blamed_for_the_check_that_it_fails() {
    let project = project(&[]);
    let mut server = project.serve();
    let items = ["$ mark on; gate go; touch a", "$ touch bad"];
    let pilot = server.start(editing(&items, json!({"only": [0], "verify_all": "[ ! -e bad ]"})));
    project.wait_for_marks("on", 1);
    let retry = server.start(action("retry", json!({"only": [1]})));
    wait_until("the second launch", || text_of(&project.scratch.join("launches")).contains('1'));

    project.open("go");

    server.reply(retry);
    let reply = server.reply(pilot);
    assert_eq!(reply.item(1)["reason"], "verify_failed", "{}", reply.text);
    assert_eq!(project.sh("ls"), "a\n");
}

#[test]
fn detaching_a_live_pilot_adds_the_items_that_are_named_and_no_others() {
    let project = project(&[]);
    let mut server = project.serve();
    let items = ["$ mark on; gate go; touch a", "$ touch b", "$ touch c"];
    server.start(editing(&items, json!({"only": [0]})));
    project.wait_for_marks("on", 1);

    let detached = server.call(action("detach", json!({"only": [0, 1]})));

    assert_eq!(detached.data["detached"], true, "{}", detached.text);
    project.open("go");
    assert_eq!(project.serve().call(json!({"run_id": "last"})).counts().completed, 2);
    assert_eq!(project.sh("ls"), "a\nb\n");
}

#[test]
fn an_item_with_a_verify_of_its_own_still_has_to_pass_the_combined_check() {
    let project = project(&[]);
    project.edit(&["$ touch a", B_ONCE_MENDED], json!({"verify": NOT_BOTH})).assert_finished(1, 1);
    mend(&project);

    let reply = project.serve().call(action("retry", json!({"only": [1], "verify": "true"})));

    assert_eq!(project.sh("ls"), "a\n");
    reply.failed_item(1, "verify_failed");
}

#[test]
fn the_combined_check_stays_on_in_a_pass_whose_items_differ_in_their_verify() {
    let project = project(&[]);
    project.edit(&[A_ONCE_MENDED, B_ONCE_MENDED], json!({"verify": NOT_BOTH}));
    let mut server = project.serve();
    server.call(action("retry", json!({"only": [1], "verify": "true"})));
    mend(&project);

    let reply = server.call(action("retry", json!({})));

    assert_eq!(project.sh("ls").lines().count(), 1, "{}", reply.text);
    reply.assert_finished(1, 1);
}

#[test]
fn a_verify_all_that_is_sent_with_one_item_gates_the_others_too() {
    let project = project(&[]);
    project.edit(&[A_ONCE_MENDED, B_ONCE_MENDED], json!({"verify_all": "true"}));
    let mut server = project.serve();
    server.call(action("retry", json!({"only": [0], "verify_all": NOT_BOTH})));
    mend(&project);

    let reply = server.call(action("retry", json!({})));

    assert_eq!(project.sh("ls").lines().count(), 1, "{}", reply.text);
    reply.assert_finished(1, 1);
}

#[test]
fn held_edits_pass_the_combined_check_at_apply_though_one_has_a_verify_of_its_own() {
    let project = project(&[]);
    project.edit(&["$ touch a", B_ONCE_MENDED], json!({"verify": NOT_BOTH, "hold": true}));
    mend(&project);
    let retry = action("retry", json!({"only": [1], "verify": "true"}));
    assert_eq!(project.serve().call(retry).edits(), ["held"; 2]);

    let applied = project.cli(&["apply", "last"]);

    assert!(!(project.has("a") && project.has("b")), "{}", applied.stdout);
    assert_mentions(&applied.stdout, &["verify_failed"]);
}

/// Both items failed in a read-only run. Item 0 was then retried with `edit` and `hold`.
fn with_one_item_retried_under_hold() -> Project {
    let project = project(&[]);
    let mut server = project.serve();
    server.call(json!({"items": [A_ONCE_MENDED, B_ONCE_MENDED]})).assert_finished(0, 2);
    mend(&project);
    let reply = server.call(action("retry", json!({"only": [0], "edit": true, "hold": true})));
    assert_eq!(reply.item(0)["edits"], "held");
    project
}

#[test]
fn hold_goes_wherever_edit_goes_in_a_later_retry() {
    let project = with_one_item_retried_under_hold();

    let reply = project.serve().call(action("retry", json!({})));

    assert_eq!(project.sh("ls"), "");
    assert_eq!(reply.edits(), ["held"; 2]);
}

#[test]
fn hold_goes_wherever_edit_goes_in_a_later_follow_up() {
    let project = with_one_item_retried_under_hold();

    let reply = project.serve().call(follow_up(&[1], "$ touch b"));

    assert_eq!(project.sh("ls"), "");
    assert_eq!(reply.edits(), ["held"; 2]);
}

/// Sends `combine` with an action that runs three failed items of eight again, to no avail.
#[track_caller]
fn assert_summarises_despite_repeated_failures(name: &str) {
    let project = project(&[]);
    let call = json!({"task": "$ [ {{item}} -lt 5 ]", "max_parallel": 1,
        "items": ["0", "1", "2", "3", "4", "5", "6", "7"]});
    let mut server = project.serve();
    server.call(call).assert_finished(5, 3);

    let reply = server.call(action(name, json!({"combine": "List the marks"})));

    assert_summary_of(&reply, &[0, 1, 2, 3, 4]);
}

#[test]
fn a_retry_whose_items_all_fail_alike_still_makes_its_summary() {
    assert_summarises_despite_repeated_failures("retry");
}

#[test]
fn a_refresh_whose_items_all_fail_alike_still_makes_its_summary() {
    assert_summarises_despite_repeated_failures("refresh");
}

#[test]
fn combine_with_only_covers_those_items() {
    let project = project(&[]);
    let mut server = project.serve();
    server.call(json!({"items": numbered_items(4)}));

    assert_summary_of(&server.call(combine(&[1, 2])), &[1, 2]);
}

#[test]
fn a_summary_of_other_items_does_not_stand_in_for_the_one_asked_for() {
    let project = project(&[]);
    let mut server = project.serve();
    server.call(json!({"items": numbered_items(4), "combine": "List the marks"}));

    assert_summary_of(&server.call(combine(&[0, 3])), &[0, 3]);
    assert_summary_of(&server.call(combine(&[1, 2])), &[1, 2]);
    assert_summary_of(&server.call(combine(&[])), &[0, 1, 2, 3]);
    assert_eq!(project.launches(), [0, 1, 2, 3]);
}

fn exported_statuses(project: &Project) -> Vec<String> {
    let rows = json_lines(&project.project.join("out.jsonl"));
    rows.iter().map(|row| string(&row["status"]).to_owned()).collect()
}

#[test]
fn the_output_file_tells_of_a_conflict_at_apply() {
    let project = project(&[("a", "0\n")]);
    let more = json!({"hold": true, "output_file": "out.jsonl"});
    let run = project.edit(&["$ echo 1 >a", "$ touch b"], more);
    project.put("a", "user\n");

    project.act(&run, "apply", &[]).failed_item(0, "conflict");

    assert_eq!(exported_statuses(&project), ["failed", "completed"]);
}

#[test]
fn the_output_file_tells_of_an_item_that_a_terminals_apply_returned_to_its_good_turn() {
    let project = project(&[]);
    project.edit(&["$ touch a"], json!({"hold": true, "output_file": "out.jsonl"}));
    project.serve().call(follow_up(&[0], "$ false"));
    assert_eq!(exported_statuses(&project), ["failed"]);

    project.cli(&["apply", "last"]).expect_code(0);

    project.serve().call(json!({"run_id": "last"})).assert_finished(1, 0);
    assert_eq!(exported_statuses(&project), ["completed"]);
}

/// Makes a run older than `keep_runs`, and returns its folder.
fn expire(project: &Project, run: &Reply) -> PathBuf {
    let folder = project.run_folder(run.run_id());
    let journal = File::open(folder.join("journal.jsonl")).unwrap();
    journal.set_modified(SystemTime::now() - Duration::from_secs(7200)).unwrap();
    folder
}

#[test]
fn a_refresh_prunes_old_runs() {
    let project = project(&[]);
    let mut server = project.serve();
    let first = server.call(json!({"items": ["a"]}));
    server.call(action("refresh", json!({})));
    let expired = expire(&project, &first);

    let latest = server.call(action("refresh", json!({})));

    wait_until("the old run to go", || !expired.exists());
    assert_eq!(latest.answers(), ["M0M"]);
}

#[test]
fn a_refresh_from_a_terminal_prunes_old_runs() {
    let project = project(&[]);
    let [old, _] = ["old", "new"].map(|item| project.serve().call(json!({"items": [item]})));
    let expired = expire(&project, &old);

    project.cli(&["refresh", "last"]).expect_code(0);

    assert!(!expired.exists());
}

#[test]
fn a_summary_is_stale_once_apply_returns_an_item_to_its_good_turn() {
    let project = project(&[]);
    let run = project.edit(&["$ touch a", "$ touch b"], json!({"hold": true}));
    let mut server = project.serve();
    server.call(follow_up(&[1], "$ false"));
    assert_eq!(server.call(combine(&[])).data["summary"]["covers"], 1);

    let applied = project.act(&run, "apply", &[]);

    applied.assert_finished(2, 0);
    assert_eq!(applied.data["summary"]["stale"], true, "{}", applied.text);
    assert_summary_of(&server.call(combine(&[])), &[0, 1]);
}

#[test]
fn a_summary_is_stale_once_undone_edits_are_applied_again_after_a_failed_follow_up() {
    let project = project(&[]);
    let run = project.edit(&["$ touch a", "$ touch b"], json!({}));
    let mut server = project.serve();
    server.call(follow_up(&[1], "$ false"));
    assert_eq!(server.call(combine(&[])).data["summary"]["covers"], 1);
    project.act(&run, "undo", &[1]);

    let applied = project.act(&run, "apply", &[1]);

    applied.assert_finished(2, 0);
    assert_eq!(applied.data["summary"]["stale"], true, "{}", applied.text);
    assert_summary_of(&server.call(combine(&[])), &[0, 1]);
}

const UNSAVED_WORK: &str = "$ echo precious >work.txt; mark working; hang";

fn kill_the_worker(project: &Project) {
    let agent = project.wait_for_marks("working", 1)[0];
    let mut ancestors = iter::successors(Some(agent), |pid| process::parent(*pid));
    let is_worker = |pid: &_| process::argv(*pid).get(1).is_some_and(|word| word == "__worker");
    kill(ancestors.find(is_worker).unwrap(), Signal::SIGKILL).unwrap();
}

#[track_caller]
fn assert_workspace_is_named_and_goes_with_its_run(project: &Project) {
    let mut server = project.serve();
    let run = server.call(json!({"run_id": "last"}));
    run.failed_item(0, "worker_lost");
    let leftovers = project.leftovers();
    let work = leftovers.iter().find(|path| path.ends_with("work.txt")).unwrap();
    let warnings = run.warnings();
    let names_it = |word: &str| word.starts_with('/') && work.starts_with(word);
    assert!(warnings.split_whitespace().any(names_it), "{}: {}", work.display(), run.text);

    let expired = expire(project, &run);
    wait_until("the run to go", || {
        // A detached owner may hold the journal for a moment after the run's end.
        server.call(json!({"items": ["new"]}));
        !expired.exists()
    });
    wait_until("the workspace to go", || !work.exists());
    server.shut_down();
    project.assert_no_workspaces();
}

#[test]
fn the_workspace_of_a_worker_that_is_killed_after_a_detach_is_named_and_goes_with_its_run() {
    let project = project(&[]);
    let mut server = project.serve();
    server.start(editing(&[UNSAVED_WORK], json!({})));
    project.wait_for_marks("working", 1);
    project.cli(&["detach", "last"]).expect_code(0);

    kill_the_worker(&project);

    assert_workspace_is_named_and_goes_with_its_run(&project);
}

#[test]
fn the_workspace_of_a_killed_worker_goes_with_its_attached_run_too() {
    let project = project(&[]);
    let mut server = project.serve();
    server.start(editing(&[UNSAVED_WORK], json!({})));

    kill_the_worker(&project);

    assert_workspace_is_named_and_goes_with_its_run(&project);
}
