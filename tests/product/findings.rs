//! `items_command`: a checker's findings as the items, round after round.

use serde_json::{Value, json};

use crate::support::checked::{FIX, checked, fixing};
use crate::support::project::Project;
use crate::support::*;

fn counts(start: usize, now: usize, rounds: usize) -> Value {
    json!({"start": start, "now": now, "rounds": rounds})
}

fn next(reply: &Reply) -> &str {
    string(&reply.data["next"])
}

#[test]
fn one_call_fixes_what_each_round_uncovers() {
    let project = checked(&[("a.txt", "ok\nONE\nONE\n"), ("b.txt", "TWO\n"), ("c.txt", "THREE\n")]);
    let mut server = project.serve();

    let reply = server.call(fixing(FIX, json!({"verify_all": "! grep -q THREE c.txt"})));

    reply.assert_finished(3, 0);
    assert_eq!(reply.data["findings"], counts(2, 0, 3));
    assert_eq!((reply.edits(), project.launches()), (vec!["applied"; 3], vec![0, 1, 2]));
    assert_eq!(project.sh("cat ?.txt"), "ok\nfixed\nfixed\nfixed\nfixed\n");
    assert_mentions(&project.prompt(0, 1), &["a.txt:2: error: ONE", "a.txt:3: error: ONE"]);
    assert!(next(&reply).starts_with("No finding is left."), "{}", reply.text);
    assert_eq!(reply.data["verify_all"]["status"], "passed");
    assert_mentions(&project.cli(&["show", "last"]).stdout, &["2 → 1 → 1 → 0"]);
    assert_mentions(&json!(server.progress_notices()).to_string(), &["findings 2"]);

    let undone = project.act(&reply, "undo", &[]);
    assert_eq!(
        (project.text("c.txt"), &undone.data["findings"]["now"]),
        ("THREE\n".into(), &json!(2))
    );
    assert_mentions(next(&undone), &["NOT DONE"]);
    project.assert_no_workspaces();
}

#[test]
fn a_later_round_builds_on_the_same_lines() {
    let project = checked(&[("a.txt", "ONE\n"), ("b.txt", "TWO\n"), ("shared", "0\n")]);
    let task = format!("{FIX}; echo $(($(cat shared) + 1)) >shared");
    let reply = project.serve().call(fixing(&task, json!({"hold": true})));
    assert_eq!((reply.edits(), project.text("shared")), (vec!["held"; 2], "0\n".into()));
    assert_mentions(next(&reply), &["With the held edits, no finding is left", "shared"]);

    assert_eq!(project.act(&reply, "apply", &[]).edits(), ["applied"; 2]);
    assert_eq!(project.text("shared"), "2\n");
}

#[test]
fn an_item_that_cannot_be_fixed_costs_its_attempts_once_and_the_others_land() {
    let project = checked(&[("a.txt", "ONE\n"), ("hard.txt", "ONE\n"), ("z.txt", "ONE\n")]);
    let task = format!("[ {{{{item}}}} = hard.txt ] || {FIX}");

    let reply = project.serve().call(fixing(&task, json!({})));

    reply.assert_finished(2, 1);
    assert_eq!(project.launches(), [0, 1, 1, 2]);
    assert_eq!(reply.data["findings"], counts(3, 1, 1));
    assert_eq!(project.sh("cat a.txt hard.txt z.txt"), "fixed\nONE\nfixed\n");
    assert_mentions(&project.prompt(1, 2), &["still has 1 finding in hard.txt"]);
    assert_mentions(string(&reply.data["findings_left"]), &["hard.txt:1: error: ONE"]);
    assert!(next(&reply).starts_with("NOT DONE: 1 finding"), "{}", reply.text);

    let retry = json!({"run_id": "last", "action": "retry", "task": FIX});
    assert_eq!(project.serve().call(retry).data["findings"], counts(3, 0, 2));
    assert_eq!(project.text("hard.txt"), "fixed\n");
}

#[test]
fn a_failed_file_is_taken_up_again_once_its_findings_have_changed() {
    let project = checked(&[("a.txt", "ONE\n"), ("b.txt", "ONE hard\nONE\n")]);
    project.configure("[limits]\nattempts = 1");
    let task = "if [ {{item}} = a.txt ]; then sed -i 's/ONE hard/fixed/' b.txt; echo ok >a.txt; \
        elif ! grep -q hard b.txt; then sed -i s/ONE/fixed/ b.txt; fi";
    let reply = project.serve().call(fixing(task, json!({})));
    reply.assert_finished(2, 0);
    assert_eq!((project.launches(), &reply.data["findings"]), (vec![0, 1, 1], &counts(3, 0, 2)));
    assert_omits(&project.prompt(1, 2), &["error: ONE hard"]);
}

#[test]
fn edits_are_held_while_a_finding_is_left_that_they_uncovered() {
    let project = checked(&[("a.txt", "ONE\n"), ("hard.txt", "TWO\n")]);
    let task = format!("[ {{{{item}}}} = hard.txt ] || {FIX}");
    let reply = project.serve().call(fixing(&task, json!({})));
    reply.assert_finished(1, 1);
    assert_eq!((&reply.item(0)["edits"], project.text("a.txt")), (&json!("held"), "ONE\n".into()));
    assert_mentions(&reply.warnings(), &["did not have at the start", "hard.txt"]);

    project.act(&reply, "apply", &[]);
    assert_eq!(project.text("a.txt"), "fixed\n");
}

#[test]
fn an_emptied_file_or_a_new_error_that_hides_the_rest_does_not_land() {
    let tasks = [
        (": >{{item}}", "emptied"),
        ("echo '# gone' >{{item}}", "emptied"),
        ("echo SYNTAX >{{item}}", "still has"),
        ("echo ok >{{item}}; echo SYNTAX >other.txt", "1 new finding"),
        ("echo ok >{{item}}; touch crash", "broke down"),
    ];
    for (task, cause) in tasks {
        let project = checked(&[("a.txt", "ONE\n"), ("b.txt", "ONE\n"), ("other.txt", "ok\n")]);
        let before = project.tree();
        let reply = project.serve().call(fixing(task, json!({})));
        reply.assert_finished(0, 2);
        assert_mentions(string(&reply.failed_item(0, "verify_failed")["detail"]), &[cause]);
        assert_eq!((project.tree(), &reply.data["findings"]["now"]), (before, &json!(2)));
    }
}

#[test]
fn edits_are_held_if_a_file_that_nobody_fixed_has_dropped_out_of_the_report() {
    let project = checked(&[("a.txt", "ONE\n"), ("b.txt", "ONE\n"), ("c.txt", "ONE\n")]);
    let task = format!("if [ {{{{item}}}} = a.txt ]; then {FIX}; echo b.txt >excluded; fi");
    let reply = project.serve().call(fixing(&task, json!({})));
    assert_eq!(reply.item(0)["edits"], "held");
    assert_mentions(&reply.warnings(), &["may be hiding those of b.txt"]);
}

#[test]
fn a_zero_that_may_be_cheated_is_never_plain_success() {
    let cheats = [
        ("sed -i 's/ONE/ONE  # noqa/' {{item}}", "2 suppressions"),
        ("echo {{item}} >>excluded", "had no finding (excluded)"),
        ("rm {{item}}", "deleted a.txt"),
    ];
    for (task, doubt) in cheats {
        let project = checked(&[("a.txt", "ONE\nONE\n"), ("b.txt", "ok\n")]);
        let reply = project.serve().call(fixing(task, json!({})));
        let (doubts, _) = next(&reply).split_once("No finding is left").unwrap();
        assert_mentions(doubts, &[doubt]);
        assert_eq!(reply.item(0)["suppressions"] == 2, task.contains("noqa"));
    }
}

#[test]
fn items_that_fix_one_cause_in_two_ways_are_paid_for_once() {
    let project = checked(&[("a.txt", "ok\n"), ("b.txt", "ok\n"), ("cause", "wrong\n")]);
    let command =
        r#"if grep -q wrong cause; then printf '%s:1: error: fails\n' a.txt b.txt; exit 1; fi"#;
    let call =
        json!({"items_command": command, "edit": true, "task": "echo right for {{item}} >cause"});
    let reply = project.serve().call(call);
    reply.assert_finished(2, 0);
    assert_eq!((project.launches(), &reply.data["findings"]), (vec![0, 1], &counts(2, 0, 1)));
    assert_mentions(&reply.warnings(), &["fixed its findings too"]);
    assert!(project.text("cause").starts_with("right"));
}

#[test]
fn an_item_whose_edits_clash_runs_again_on_the_others() {
    let project = checked(&[("a.txt", "ONE\n"), ("b.txt", "ONE\n"), ("shared", "x\n")]);
    let task = format!("{FIX}; sed -i 's/$/ {{{{item}}}}/' shared");
    let reply = project.serve().call(fixing(&task, json!({})));
    reply.assert_finished(2, 0);
    assert_eq!((project.launches().len(), &reply.data["findings"]), (3, &counts(2, 0, 2)));
    assert_mentions(&project.text("shared"), &["a.txt", "b.txt"]);
}

#[test]
fn a_fix_that_breaks_verify_all_is_found_and_the_others_land() {
    let project = checked(&[("a.txt", "ONE\n"), ("b.txt", "ONE needed\n"), ("c.txt", "ONE\n")]);
    let reply = project
        .serve()
        .call(fixing("echo ok >{{item}}", json!({"verify_all": "grep -q needed b.txt"})));
    reply.assert_finished(2, 1);
    assert_eq!(project.sh("cat ?.txt"), "ok\nONE needed\nok\n");
    assert_eq!(reply.data["findings"]["now"], 1);
}

#[test]
fn the_limit_on_rounds_ends_a_run_and_a_retry_goes_on() {
    let project = checked(&[("a.txt", "ONE\n"), ("b.txt", "TWO\n"), ("c.txt", "THREE\n")]);
    project.configure("[limits]\nrounds = 2");
    let reply = project.serve().call(fixing(FIX, json!({})));
    assert_eq!((reply.edits(), &reply.data["findings"]), (vec!["held"; 2], &counts(1, 1, 2)));
    assert_mentions(next(&reply), &["NOT DONE", "limit on rounds"]);

    assert_eq!(project.act(&reply, "retry", &[]).edits(), ["applied"; 3]);
}

#[test]
fn a_pilot_lands_its_own_and_a_summary_covers_further_items() {
    let project = checked(&[("a.txt", "ONE\n"), ("b.txt", "ONE\n"), ("c.txt", "TWO\n")]);
    let pilot = project.serve().call(fixing(FIX, json!({"only": [0], "combine": "echo summary"})));
    pilot.assert_stopped("pilot", Counts::ended(1, 0).pending(1));
    assert_eq!(
        (project.text("a.txt"), &pilot.data["findings"]),
        ("fixed\n".into(), &counts(2, 1, 1))
    );

    let rest = project.act(&pilot, "retry", &[]);
    rest.assert_finished(3, 0);
    assert_eq!(
        (&rest.data["summary"]["covers"], &rest.data["findings"]["now"]),
        (&json!(3), &json!(0))
    );
    project.cli(&["report", "last"]).expect_code(0);
}

#[test]
fn a_follow_up_to_held_edits_keeps_them() {
    let project = checked(&[("a.txt", "ONE\n")]);
    let agent =
        r#"if grep -q more; then echo more >>a.txt; else sed -i s/ONE/fixed/ a.txt; fi; echo done"#;
    project.script("fake", agent);
    let reply = project.serve().call(fixing("Fix it.", json!({"hold": true})));
    project.serve().call(json!({"run_id": "last", "action": "continue", "task": "more"}));
    project.act(&reply, "apply", &[]);
    assert_eq!(project.text("a.txt"), "fixed\nmore\n");
}

#[test]
fn a_detached_run_goes_through_its_rounds_and_refresh_takes_what_is_new() {
    let project = checked(&[("a.txt", "ONE\n"), ("b.txt", "TWO\n")]);
    let started = project.serve().call(fixing(FIX, json!({"action": "detach"})));
    let reply = project.serve().collect(started.run_id());
    assert_eq!(reply.data["findings"], counts(1, 0, 2));

    project.put("a.txt", "ONE\n");
    let refreshed = project.act(&reply, "refresh", &[]);
    refreshed.assert_finished(1, 0);
    assert_eq!(
        (project.text("a.txt"), &refreshed.data["findings"]),
        ("fixed\n".into(), &counts(1, 0, 1))
    );
}

#[test]
fn the_terminal_exits_0_only_at_zero() {
    let project = checked(&[("a.txt", "ONE\n")]);
    let run = |more: &[&str]| {
        project.cli(&[&["run", "--items-command", "checker", "--edit"], more].concat())
    };
    assert_mentions(
        &run(&["--dry-run"]).expect_code(0).stdout,
        &["Fix these findings in a.txt", "error: ONE"],
    );
    assert_mentions(&run(&["-t", "true"]).expect_code(1).stdout, &["NOT DONE"]);
    assert_mentions(&run(&["-t", FIX]).expect_code(0).stdout, &["No finding is left"]);
    assert_mentions(&run(&["-t", FIX]).expect_code(0).stdout, &["has no finding"]);
}

#[test]
fn a_read_only_run_gets_the_findings_and_leaves_them() {
    let project = checked(&[("a.txt", "ONE\n")]);
    let reply = project.serve().call(json!({"items_command": "checker", "task": "echo seen"}));
    assert_eq!((reply.answers(), &reply.item(0)["item"]), (vec!["seen"], &json!("a.txt")));
    assert_mentions(&project.prompt(0, 1), &["a.txt:1: error: ONE"]);
    assert_mentions(next(&reply), &["leaves 1 finding"]);
}

#[test]
fn with_no_finding_lines_are_items() {
    let project = Project::committed(&[("a b.txt", "x\n"), ("c/d.txt", "x\n")]);
    let items = |command: &str, edit: bool| {
        let reply =
            project.serve().call(json!({"items_command": command, "edit": edit, "task": "true"}));
        reply.results().iter().map(|row| string(&row["item"]).to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(items("git grep -l x; echo noise >&2", true), ["a b.txt", "c/d.txt"]);
    assert_eq!(items("printf 'one\\r\\n\\ntwo'", false), ["one", "two"]);
    assert_eq!(items("echo All checks passed!", true), [""; 0]);
    assert_eq!(items("git grep -l nowhere", false), [""; 0]);
}

#[test]
fn a_command_that_cannot_be_trusted_is_refused_before_any_launch() {
    let project = checked(&[("a.txt", "ONE\n")]);
    let refusals = [
        ("echo bad flag >&2; exit 1", "bad flag"),
        ("exit 2", "code 2"),
        ("checker || kill -9 $$", "broke down"),
        ("(echo bad flag; exit 2) | cat", "bad flag"),
        ("echo 'error: no config' >&2 || true", "no config"),
        ("echo 'elsewhere.txt:1: error: x'; exit 1", "elsewhere.txt"),
        ("no-such-checker", "no-such-checker"),
        ("echo fixed >a.txt", "changed a.txt"),
        ("checker {{item}}", "placeholder"),
        ("head -c 300000000 /dev/zero", "256 MiB"),
    ];
    for (command, cause) in refusals {
        let refusal = project.serve().refusal(json!({"items_command": command, "edit": true}));
        assert_mentions(&refusal, &["items_command", cause]);
    }
    project.configure("[limits]\nallow = 'edit'");
    assert_mentions(&project.serve().refusal(json!({"items_command": "checker"})), &["allow"]);
    assert_eq!((project.launches(), project.text("a.txt")), (vec![], "ONE\n".into()));
    project.assert_no_workspaces();
}

#[test]
fn the_command_gets_no_credential_and_a_key_in_its_output_is_masked() {
    let project = checked(&[("a.txt", "ONE made-up-key-in-a-file\n")]);
    project.configure("credentials.API_KEY.env = 'K'");
    let call = json!({"items_command": "[ -z \"$API_KEY$K\" ] && checker", "task": "true"});
    project.serve_with(&[("K", "made-up-key-in-a-file")]).call(call).assert_finished(1, 0);
    assert_mentions(&project.prompt(0, 1), &["ONE [masked:"]);
    assert_omits(&project.stored_text(), &["made-up-key-in-a-file"]);
}

#[test]
fn a_path_is_found_from_the_folder_where_the_checker_ran() {
    let files =
        [("web/src/a.ts", ""), ("src/a.ts", ""), ("lib/deep/b.c", ""), (".gitignore", "out\n")];
    let project = Project::committed(&files);
    let command = "cd web; mkdir out; touch out/c.c; printf '%s:1:1: error: x\\n' src/a.ts ../deep/b.c out/c.c; exit 1";
    let reply = project.serve().call(json!({"items_command": command, "task": "true"}));
    let items: Vec<_> = reply.results().iter().map(|row| row["item"].clone()).collect();
    assert_eq!(items, ["lib/deep/b.c", "web/src/a.ts"]);
}

#[test]
fn a_glob_that_ends_in_a_slash_gives_folders() {
    let files = [
        ("p/a/x", ""),
        ("p/b/deep/y", ""),
        ("p/file", ""),
        ("p/out/z", ""),
        (".gitignore", "out\n"),
    ];
    let reply = Project::committed(&files)
        .serve()
        .call(json!({"items_glob": "p/*/", "task": "echo {{item}}"}));
    assert_eq!(reply.answers(), ["p/a", "p/b"]);
}
