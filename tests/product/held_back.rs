//! Edits that have passed and not yet landed answer to what a caller sends in the meantime.

use serde_json::{Value, json};

use crate::support::checked::{FIX, checked, fixing};
use crate::support::project::{Project, editing};
use crate::support::*;

const A_UNLESS_BROKEN: &str = r#"[ ! -e "$SCRATCH/broken" ]; touch a"#;
const SLOW_B: &str = "mark on; gate go; touch b";

fn action(name: &str, mut more: Value) -> Value {
    more["run_id"] = json!("last");
    more["action"] = json!(name);
    more
}

fn project() -> Project {
    let project = Project::with_identity(&[("kept", "")]);
    project.configure("[limits]\nattempts = 1");
    project
}

fn on_branch(project: &Project) -> String {
    project.sh("git ls-tree --name-only fix").replace('\n', " ")
}

fn wait_for_first_item(project: &Project) {
    let mut watcher = project.serve_with(&[("PARALLEL_WAIT", "0.1")]);
    wait_until("an item", || watcher.call(json!({"run_id": "last"})).counts().completed == 1);
}

/// A run with a branch, in which item 0 has passed and item 1 still runs.
fn start_with_one_passed(project: &Project, server: &mut Server) -> u64 {
    let call = server.start(editing(&[A_UNLESS_BROKEN, SLOW_B], json!({"branch": "fix"})));
    project.wait_for_marks("on", 1);
    wait_for_first_item(project);
    call
}

fn cancelled_with_one_passed() -> Project {
    let project = project();
    let mut server = project.serve();
    let call = start_with_one_passed(&project, &mut server);
    server.call(action("cancel", json!({})));
    server.reply(call);
    project.open("go");
    project
}

#[test]
fn a_retry_puts_waiting_edits_through_its_new_verify_or_protect() {
    for check in [json!({"verify": "[ -n {{item}} ] && [ ! -e a ]"}), json!({"protect": ["/a"]})] {
        let project = cancelled_with_one_passed();
        project.put("a", "");

        let reply = project.serve().call(action("retry", check));

        assert_eq!(reply.item(0)["status"], "failed", "{}", reply.text);
        assert_eq!(on_branch(&project), "b kept ");
    }
}

#[test]
fn waiting_edits_that_pass_a_new_verify_land_with_no_new_subagent() {
    let project = cancelled_with_one_passed();

    project
        .serve()
        .call(action("retry", json!({"verify": "[ -n {{item}} ]"})))
        .assert_finished(2, 0);

    assert_eq!((on_branch(&project), project.launches()), ("a b kept ".into(), vec![0, 1, 1]));
}

#[test]
fn a_retry_of_one_item_commits_no_other_that_a_stop_held_back() {
    let project = cancelled_with_one_passed();

    let reply = project.serve().call(action("retry", json!({"only": [1]})));

    assert_eq!(on_branch(&project), "b kept ");
    assert_eq!(reply.item(0)["edits"], "held");
}

#[test]
fn an_item_that_is_cancelled_after_it_passed_stays_off_its_branch_until_apply() {
    let project = project();
    let mut server = project.serve();
    let call = start_with_one_passed(&project, &mut server);

    server.call(action("cancel", json!({"only": [0]})));

    project.open("go");
    assert_mentions(&server.reply(call).text, &["item 0 was cancelled after it passed"]);
    assert_eq!(on_branch(&project), "b kept ");
    server.call(action("apply", json!({})));
    assert_eq!(on_branch(&project), "a b kept ");
}

#[test]
fn edits_that_are_discarded_during_their_branchs_check_are_not_committed() {
    let project = project();
    project.script("suite", "[ ! -e a ] || { mark checking; gate go; }");
    let mut server = project.serve();
    let more = json!({"branch": "fix", "verify_all": "suite"});
    let call = server.start(editing(&["touch a", "touch b"], more));
    project.wait_for_marks("checking", 1);

    let discarded = server.call(action("discard", json!({"only": [0]})));

    assert_eq!(discarded.item(0)["edits"], "discarded", "{}", discarded.text);
    project.open("go");
    server.reply(call);
    assert_eq!(on_branch(&project), "b kept ");
}

#[test]
fn discarding_an_item_whose_edits_are_being_checked_is_refused() {
    let project = project();
    project.script("suite", "[ ! -e a ] || { mark checking; gate go; }");
    let mut server = project.serve();
    server.start(editing(&["touch a"], json!({"verify_all": "suite"})));
    project.wait_for_marks("checking", 1);

    let refusal = server.refusal(action("discard", json!({"only": [0]})));

    assert_mentions(&refusal, &["item 0 has not ended", "cancel"]);
}

#[test]
fn held_edits_that_a_follow_ups_own_check_failed_land_only_by_name() {
    let project = project();
    let mut server = project.serve();
    server.call(editing(&["touch a", "touch b"], json!({"hold": true})));
    let check = "[ -z {{item}} ]";
    server.call(action("continue", json!({"only": [0], "task": "true", "verify": check})));

    let applied = server.call(action("apply", json!({})));

    assert_mentions(&applied.text, &["were not applied", "`only`"]);
    assert_eq!(project.sh("ls"), "b\nkept\n");
    server.call(action("apply", json!({"only": [0]})));
    assert_eq!(project.sh("ls"), "a\nb\nkept\n");
}

#[test]
fn edits_whose_new_check_was_cut_short_land_only_once_they_pass_it() {
    let project = project();
    project.script("suite", "mark checking; gate go");
    let mut server = project.serve();
    server.call(editing(&["touch a"], json!({"hold": true})));
    let retry = server.start(action("retry", json!({"verify": "suite {{item}}"})));
    project.wait_for_marks("checking", 1);
    server.call(action("cancel", json!({})));
    server.reply(retry);

    assert_eq!(server.call(action("apply", json!({}))).edits(), ["held"]);

    project.open("go");
    server.call(action("retry", json!({})));
    assert_eq!(server.call(action("apply", json!({}))).edits(), ["applied"]);
    assert_eq!(project.launches(), [0]);
}

#[test]
fn a_cancel_by_name_holds_edits_on_a_stopped_run_too_whatever_check_a_retry_brings() {
    let project = cancelled_with_one_passed();
    let mut server = project.serve();
    server.call(action("cancel", json!({"only": [0]})));

    let reply = server.call(action("retry", json!({"protect": ["kept"]})));

    assert_eq!(on_branch(&project), "b kept ");
    assert_eq!(reply.item(0)["edits"], "held");
}

#[test]
fn a_file_whose_fix_is_cancelled_after_it_passed_gets_no_second_subagent() {
    let project = checked(&[("a.txt", "ONE\n"), ("b.txt", "ONE\n")]);
    let mut server = project.serve();
    let task = format!("[ {{{{item}}}} = a.txt ] || {{ mark on; gate go; }}; {FIX}");
    let call = server.start(fixing(&task, json!({})));
    project.wait_for_marks("on", 1);
    wait_for_first_item(&project);

    project.cli(&["cancel", "last", "--only", "0"]).expect_code(0);

    project.open("go");
    server.reply(call);
    assert_eq!(
        (project.sh("cat a.txt b.txt"), project.launches()),
        ("ONE\nfixed\n".into(), vec![0, 1])
    );
}

#[test]
fn a_follow_up_that_fails_before_a_branch_is_written_says_why_the_edits_are_held() {
    let project = project();
    let mut server = project.serve();
    let call = start_with_one_passed(&project, &mut server);

    project.write("broken", "");
    server.call(action("continue", json!({"only": [0], "task": "Again"})));

    project.open("go");
    assert_mentions(&server.reply(call).text, &["held, since a follow-up failed", ": 0."]);
    assert_eq!(on_branch(&project), "b kept ");
}

#[test]
fn a_retry_fixes_the_findings_of_a_file_whose_edits_were_undone() {
    for only in [json!([]), json!([1])] {
        let project = checked(&[("a.txt", "ONE\n"), ("b.txt", "ONE\n")]);
        let mut server = project.serve();
        server.call(fixing(FIX, json!({})));
        server.call(action("undo", json!({"only": [1]})));

        let reply = server.call(action("retry", json!({"only": only})));

        assert_eq!(reply.data["findings"]["now"], 0, "{}", reply.text);
        assert_eq!(project.sh("cat a.txt b.txt"), "fixed\nfixed\n");
    }
}

#[test]
fn a_retry_after_a_pilot_goes_by_the_findings_as_they_are_now() {
    let project = checked(&[("a.txt", "ONE\n"), ("b.txt", "ONE\n"), ("c.txt", "ONE\n")]);
    let mut server = project.serve();
    server.call(fixing(FIX, json!({"only": [0]})));
    project.put("b.txt", "mine\n");
    project.put("c.txt", "new\nONE\n");

    let reply = server.call(action("retry", json!({})));

    assert_eq!((&reply.data["findings"]["now"], project.launches()), (&json!(0), vec![0, 2]));
    assert_mentions(&project.prompt(2, 1), &["c.txt:2:"]);
}

#[test]
fn refresh_reuses_committed_items_once_their_branch_is_merged() {
    let project = Project::with_identity(&[("a.txt", ""), ("b.txt", "")]);
    let mut server = project.serve();
    let task = "echo more >>{{item}}";
    server.call(json!({"task": task, "items_glob": "*.txt", "edit": true, "branch": "fix"}));
    project.sh("git merge -q fix; git branch -qd fix");

    let reply = server.call(action("refresh", json!({})));

    assert_eq!((&reply.data["reused"], project.launches()), (&json!(2), vec![0, 1]));
}
