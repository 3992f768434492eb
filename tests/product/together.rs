//! `verify_all` and the merge queue: edits land only once they have passed together.

use std::collections::BTreeSet;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::project::{Project, editing};
use crate::support::*;

/// Every function that a `use-*` file names must be in `lib`.
const SUITE: &str = r#"
mark suite
for name in $(cat use-*); do
    grep -qx "$name" lib || { echo "undefined: $name"; exit 1; }
done"#;

/// Each passes the suite alone.
const RENAME: &str = "mark edited; gate go; echo new >lib; sed -i s/old/new/ use-*";
const NEW_CALLER: &str = "mark edited; gate go; cat lib >use-b";

fn library() -> Project {
    let project = Project::committed(&[("lib", "old\n"), ("use-a", "old\n")]);
    project.script("suite", SUITE);
    project
}

/// Lets no item finish until all have started.
fn finish_together(project: &Project, items: &[impl AsRef<str>], more: Value) -> Reply {
    let mut server = project.serve();
    let id = server.start(editing(items, more));
    project.wait_for_marks("edited", items.len());
    project.open("go");
    server.reply(id)
}

fn status(reply: &Reply) -> &str {
    string(&reply.data["verify_all"]["status"])
}

#[test]
fn of_two_items_that_break_the_suite_together_one_goes_back_and_then_lands() {
    for argument in ["verify_all", "verify"] {
        let project = library();

        let reply = finish_together(&project, &[RENAME, NEW_CALLER], json!({argument: "suite"}));

        reply.assert_finished(2, 0);
        assert_eq!((status(&reply), reply.warnings().as_str()), ("passed", ""), "{}", reply.text);
        assert_eq!(project.sh("suite; cat lib use-a use-b"), "new\nnew\nnew\n");
        let again = (0..2).find(|index| reply.item(*index)["attempts"] == 2).unwrap();
        assert_mentions(&project.prompt(again, 2), &["undefined: old", "have landed"]);
        assert_eq!(project.launches().len(), 3);
        project.assert_no_workspaces();
    }
}

#[test]
fn one_bad_item_among_thirty_two_is_found_in_few_checks() {
    let project = library();
    project.configure("[limits]\nmax_parallel = 32");
    let name = |index| if index == 19 { "missing" } else { "old" };
    let items: Vec<_> =
        (0..32).map(|n| format!("echo {} >use-{n}; mark edited; gate go", name(n))).collect();

    let reply = finish_together(&project, &items, json!({"verify_all": "suite"}));

    reply.assert_finished(31, 1);
    let checks = project.marks("suite").len();
    println!("{checks} runs of verify_all");
    assert!(checks <= 18, "{checks} runs");
    assert_mentions(
        &reply.data["failures"].to_string(),
        &["verify_failed", "[19]", "undefined: missing"],
    );
    assert_eq!(project.launches().len(), 33);
    assert_eq!((status(&reply), project.sh("suite; ls use-*").lines().count()), ("passed", 32));
}

#[test]
fn sixteen_changelog_entries_cost_sixteen_subagents_and_land_in_item_order() {
    let entries: String = (0..16).map(|n| format!("- entry {n}\n")).collect();
    for (attributes, more) in [
        ("", json!({"verify_all": "true"})),
        ("", json!({"verify": "true"})),
        ("LOG merge=union", json!({})),
    ] {
        let project = Project::committed(&[("LOG", "# Changes\n"), (".gitattributes", attributes)]);
        // The first item is the last to finish.
        let wait = |n| {
            if n == 0 {
                "until grep -q 15 \"$(cat \"$SCRATCH/log\")\"; do sleep 0.05; done; "
            } else {
                ""
            }
        };
        project.write("log", project.project.join("LOG").to_str().unwrap());
        let items: Vec<_> =
            (0..16).map(|n| format!("{}echo '- entry {n}' >>LOG", wait(n))).collect();

        let reply = project.serve().call(editing(&items, more));

        reply.assert_finished(16, 0);
        assert_eq!(project.launches(), (0..16).collect::<Vec<_>>());
        assert_eq!(project.text("LOG"), format!("# Changes\n{entries}"));
        project.act(&reply, "undo", &[]);
        assert_eq!(project.text("LOG"), "# Changes\n");
    }
}

#[test]
fn a_check_that_fails_and_then_passes_is_flaky_and_blames_no_item() {
    for count in [1, 4] {
        let project = library();
        project.script(
            "flaky",
            &format!(
                r#"[ $(ls | grep -c made) != {count} ] || [ -e "$SCRATCH/failed" ] || {{ touch "$SCRATCH/failed"; echo timed-out; exit 1; }}"#
            ),
        );
        let items: Vec<_> =
            (0..count).map(|n| format!("touch made-{n}; mark edited; gate go")).collect();

        let reply = finish_together(&project, &items, json!({"verify_all": "flaky"}));

        reply.assert_finished(count, 0);
        assert_mentions(&reply.warnings(), &["flaky", "timed-out"]);
        assert_eq!((status(&reply), project.launches().len() as u64), ("passed", count));
    }
}

#[test]
fn a_check_that_is_red_before_any_edit_is_said_at_once_and_run_again_at_the_end() {
    for (second, edits, expected) in
        [("touch b", "applied", "passed"), ("touch c", "held", "failed")]
    {
        let project = Project::committed(&[]);
        let mut server = project.serve_with(&[("PARALLEL_WAIT", "1")]);
        let items = ["mark working; gate go; touch a", second];
        let run = server.call(editing(&items, json!({"verify_all": "ls a b"})));
        project.wait_for_marks("working", 1);

        let early = server.call(json!({"run_id": run.run_id()}));
        assert_eq!(status(&early), "failed");
        assert_mentions(&early.warnings(), &["before any edit", "No such file"]);
        project.open("go");
        let reply = server.collect(run.run_id());

        assert_eq!((reply.edits(), status(&reply)), (vec![edits; 2], expected));
        assert_eq!(
            string(&reply.data["next"]).contains("Every item completed"),
            expected == "passed"
        );
    }
}

#[test]
fn a_terminal_exits_with_1_if_the_edits_fail_together() {
    let project = Project::committed(&[]);
    let shown = project.cli(&["run", "--edit", "--verify-all", "ls a b", "touch a"]).expect_code(1);
    assert_mentions(&shown.stdout, &["verify_all: failed", "No such file"]);
    project.cli(&["run", "--edit", "--verify-all", "ls a b", "touch a b"]).expect_code(0);
}

#[test]
fn a_verify_all_that_cannot_be_found_costs_no_subagent() {
    let project = library();
    let reply = project.edit(&["touch a"; 3], json!({"verify_all": "siute --all"}));
    reply.assert_stopped("repeated_failure", Counts::default().pending(3));
    assert_mentions(&reply.warnings(), &["siute"]);
    assert_eq!(status(&reply), "not_run");

    let fixed =
        project.serve().call(json!({"run_id": "last", "action": "retry", "verify_all": "suite"}));
    fixed.assert_finished(3, 0);
}

#[test]
fn held_edits_are_checked_together_and_apply_gates_again() {
    for argument in ["verify_all", "verify"] {
        let project = library();
        let before = project.tree();
        let held = finish_together(
            &project,
            &[RENAME, NEW_CALLER],
            json!({argument: "suite", "hold": true}),
        );
        assert_eq!((held.edits(), status(&held)), (vec!["held"; 2], "failed"));
        assert_mentions(&held.text, &["undefined: old"]);
        assert_eq!(project.tree(), before);

        let applied = project.act(&held, "apply", &[]);

        applied.assert_finished(1, 1);
        applied.failed_item(1, "verify_failed");
        assert_eq!((applied.edits(), status(&applied)), (vec!["applied", "not_applied"], "passed"));
        assert_eq!((project.sh("suite"), project.launches().len()), (String::new(), 2));
        assert_eq!(status(&project.act(&held, "undo", &[])), "not_run");
    }
}

#[test]
fn a_gated_apply_needs_no_key_and_leaves_a_pilot_a_pilot() {
    let project = library();
    project.configure("credentials.KEY = { env = 'MY_KEY' }");
    let call =
        editing(&["touch a", "touch b"], json!({"verify_all": "suite", "hold": true, "only": [0]}));
    project.serve_with(&[("MY_KEY", "Zq7madeupXk9notreal")]).call(call);

    let applied = project.cli(&["apply", "last", "--json"]).expect_code(0).json();

    assert_eq!(
        (&applied["stop_reason"], &applied["verify_all"]["status"]),
        (&json!("pilot"), &json!("passed"))
    );
    assert_eq!((project.has("a"), project.launches()), (true, vec![0]));
}

#[test]
fn a_verify_that_reads_its_answer_or_diff_judges_each_item_as_its_own() {
    let project = Project::committed(&[("0", ""), ("1", ""), ("2", ""), ("3", "")]);
    let items: Vec<_> =
        (0..4).map(|n| format!("echo x >{n}; echo {n}; mark edited; gate go")).collect();
    let verify =
        r#"[ "$(git diff --name-only)" = "$(cat)" ] || [ "$(git diff --name-only HEAD)" = never ]"#;

    let reply = finish_together(&project, &items, json!({"verify": verify}));

    reply.assert_finished(4, 0);
    assert_eq!((reply.warnings(), project.launches()), (String::new(), vec![0, 1, 2, 3]));
}

#[test]
fn the_check_sees_what_the_user_changed_even_while_it_ran_and_no_credential() {
    let project = library();
    project.configure("credentials.KEY = { env = 'MY_KEY' }\n[limits]\nattempts = 1");
    project.script(
        "slow",
        r#"env >"$SCRATCH/env"; [ ! -e use-b ] || { mark checking; gate checked; }; suite"#,
    );
    let mut server = project.serve_with(&[("MY_KEY", "Zq7madeupXk9notreal")]);
    let id = server.start(editing(&["cat lib >use-b"], json!({"verify_all": "slow"})));
    project.wait_for_marks("checking", 1);
    project.sh("echo new >lib; echo new >use-a");
    project.open("checked");

    server.reply(id).failed_item(0, "verify_failed");

    assert!(!project.has("use-b"));
    assert_omits(&project.read("env"), &["Zq7madeup"]);
}

#[test]
fn a_project_that_turns_red_during_the_run_holds_the_edits_and_blames_no_item() {
    let project = library();
    let mut server = project.serve();
    let id = server.start(editing(&[NEW_CALLER], json!({"verify_all": "suite"})));
    project.wait_for_marks("edited", 1);
    project.put("use-mine", "unwritten\n");
    project.open("go");

    let reply = server.reply(id);

    assert_eq!((reply.edits(), status(&reply)), (vec!["held"], "failed"));
    project.sh("rm use-mine");
    assert_eq!(project.act(&reply, "apply", &[]).edits(), ["applied"]);
    assert_eq!(project.launches(), [0]);
}

#[test]
fn edits_are_held_if_the_project_moves_to_another_branch() {
    for more in [json!({}), json!({"verify_all": "suite"})] {
        let project = library();
        project.sh("git checkout -qb release-one; touch other; git add other; git commit -qm other; git checkout -qb feature-two main");
        let mut server = project.serve();
        let id = server.start(editing(&[NEW_CALLER], more));
        project.wait_for_marks("edited", 1);
        project.sh("git checkout -q release-one");
        project.open("go");

        let reply = server.reply(id);

        assert_eq!(reply.edits(), ["held"]);
        assert_mentions(&reply.warnings(), &["feature-two", "release-one"]);
        assert_omits(string(&reply.data["next"]), &["Every item completed"]);
        assert_eq!(project.act(&reply, "apply", &[]).edits(), ["held"]);
        assert_eq!(project.act(&reply, "apply", &[0]).edits(), ["applied"]);
        project.act(&reply, "undo", &[]);
        project.sh("git checkout -q feature-two");
        assert_eq!(project.act(&reply, "apply", &[]).edits(), ["applied"]);
        assert_eq!((project.has("use-b"), project.launches()), (true, vec![0]));
    }
}

#[test]
fn verify_all_is_refused_where_it_could_not_do_its_job() {
    let project = library();
    let mut server = project.serve();
    assert_mentions(
        &server.refusal(json!({"items": ["true"], "verify_all": "suite"})),
        &["verify_all", "edit"],
    );
    assert_mentions(
        &server.refusal(editing(&["true"], json!({"verify_all": "suite {{item}}"}))),
        &["verify_all", "placeholder"],
    );
    project.configure("[limits]\nallow = 'edit'");
    assert_mentions(
        &project.serve().refusal(editing(&["true"], json!({"verify_all": "suite"}))),
        &["verify_all", "allow"],
    );
}

/// Items 0 and 1 cannot both land. The check lists each set of files that it passes.
fn killed_during_a_gated_run(seed: u64) {
    let mut dice = fastrand::Rng::with_seed(seed);
    let project = Project::committed(&[("f", "")]);
    project.configure("[limits]\nattempts = 1");
    project.script("check", r#"[ ! -e 0-a ] || [ ! -e 1-a ] && echo * >>"$SCRATCH/passed""#);
    let items: Vec<_> = (0..4).map(|n| format!("touch {n}-a {n}-b {n}-c {n}-d")).collect();
    let mut server = project.serve();
    server.start(editing(&items, json!({"verify_all": "check"})));
    let run = project.wait_for_event("run_started");
    let journal = project.run_folder(string(&run["run_id"])).join("journal.jsonl");
    // Half of the points are just after a check has passed, where its merge is.
    let (file, lines) = match dice.bool() {
        true => (journal, dice.usize(7..22)),
        false => (project.scratch.join("passed"), dice.usize(2..4)),
    };
    wait_until("the point", || {
        complete_lines(&file).len() >= lines || !project.events("run_ended").is_empty()
    });
    std::thread::sleep(Duration::from_millis(dice.u64(..80)));
    let workers = server.workers();
    server.signal(Signal::SIGKILL);
    server.wait_for_exit();
    process::wait_until_gone(&workers);

    let mut next = project.serve();
    let reply = next.call(json!({"run_id": "last"}));

    let has_passed = |files: String| {
        files == "f\n"
            || complete_lines(&project.scratch.join("passed")).contains(&files.trim().to_owned())
    };
    assert!(has_passed(project.sh("echo *")), "seed {seed}: {}", reply.text);
    assert_eq!(project.tree().len(), project.sh("ls").lines().count(), "a stray file");
    for index in 0..4 {
        assert_eq!(
            project.has(&format!("{index}-a")),
            reply.item(index)["edits"] == "applied",
            "seed {seed}"
        );
    }
    if seed.is_multiple_of(5) && reply.data["state"] == "stopped" {
        let paid: BTreeSet<_> =
            (0..4).filter(|index| reply.item(*index)["status"] == "completed").collect();
        next.call(json!({"run_id": "last", "action": "retry"})).assert_finished(3, 1);
        assert!(has_passed(project.sh("echo *")), "seed {seed}");
        let again = project.launches().into_iter().filter(|index| paid.contains(index));
        assert_eq!(again.count(), paid.len(), "seed {seed}");
    }
}

#[test]
fn killed_at_fifty_seeded_points_the_tree_holds_whole_items_that_passed_together() {
    (0..50).for_each(killed_during_a_gated_run);
}

#[test]
fn a_verify_that_leans_on_what_never_lands_fails_at_the_gate() {
    let cases = [
        ("mkdir -p dist; (cd dist; touch util)", "cd dist; ls util", "dist/util"),
        ("touch node_modules/dep", "ls node_modules/dep", "node_modules/dep"),
        ("mkdir -p logs", "ls logs", "empty folders: logs"),
        ("echo V=2 >pkg/version.py", "grep V=2 pkg/version.py", "pkg/version.py"),
    ];
    for (item, check, warning) in cases {
        let ignored = (".gitignore", "dist/\nnode_modules\nversion.py\n");
        let project = Project::committed(&[ignored, ("pkg/__init__.py", ""), ("test", "true\n")]);
        project.sh("mkdir node_modules; touch node_modules/old; echo V=1 >pkg/version.py");
        let item = format!("{item}; echo '{check}' >test");

        let reply = project.edit(&[&item], json!({"verify": "set -e; . ./test"}));

        reply.failed_item(0, "verify_failed");
        assert_mentions(&reply.warnings(), &[warning]);
        assert_mentions(&project.prompt(0, 2), &["never land"]);
        assert_eq!(project.text("test"), "true\n");
    }
}

#[test]
fn an_item_whose_workspace_held_only_what_lands_is_checked_once() {
    let project = library();
    project.sh("mkdir uploads");
    let reply = project.edit(&["mkdir -p new/deep; touch new/deep/f"], json!({"verify": "suite"}));
    assert_eq!((status(&reply), reply.warnings().as_str()), ("passed", ""));
    assert_eq!(project.marks("suite").len(), 1);
}

#[test]
fn a_folder_that_one_item_emptied_is_there_for_the_check_of_the_next() {
    let project = Project::committed(&[("out/deep/stale", "")]);
    let mut server = project.serve();
    let items = ["rm out/deep/stale", "gate go; touch b"];
    let id = server.start(editing(&items, json!({"verify_all": "touch out/deep/log"})));
    wait_until("the first merge", || !project.has("out/deep/stale"));
    project.open("go");

    let reply = server.reply(id);

    assert_eq!((reply.edits(), status(&reply)), (vec!["applied"; 2], "passed"));
    assert_eq!(project.launches(), [0, 1]);
}

#[test]
fn a_verify_that_cannot_be_found_leaves_no_workspace() {
    let project = library();
    let reply = project.edit(&["touch a"], json!({"verify": "siute {{item}}"}));
    assert_eq!((reply.warnings(), project.launches()), (String::new(), Vec::new()));
    project.assert_no_workspaces();
}
