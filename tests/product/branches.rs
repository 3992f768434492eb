//! `branch`: which branches a run makes, and what it leaves alone.

use serde_json::{Value, json};

use crate::support::checked::{FIX, checked, fixing};
use crate::support::project::{Contents, LINES, Project, editing};
use crate::support::*;

fn branch_names(project: &Project) -> String {
    project
        .sh("git for-each-ref --format='%(refname)'")
        .replace("refs/heads/", "")
        .replace('\n', " ")
}

/// All of the user's state that a `branch` run must leave as it is.
fn users_state(project: &Project) -> (Contents, Contents) {
    let mut repository = project.repository();
    let is_ours = |path: &str| path.starts_with("objects") || path.contains("heads/fix");
    repository.retain(|path, _| !is_ours(&path.to_string_lossy()));
    (project.tree(), repository)
}

fn on_branch(items: &[&str], mut more: Value) -> Value {
    more["branch"] = json!("fix");
    editing(items, more)
}

#[test]
fn forty_items_give_three_branches_by_owner_and_the_users_work_is_as_it_was() {
    let folder = |number: usize| ["api", "web", "tools"][number % 3];
    let paths: Vec<_> = (0..40).map(|number| format!("{}/f{number}.txt", folder(number))).collect();
    let mut files: Vec<_> = paths.iter().map(|path| (path.as_str(), "old\n")).collect();
    files.push((".github/CODEOWNERS", "/api/ @shop/backend @second\n/web/ @ann\n"));
    files.extend([("notes", "one\n"), ("check", "! grep -rq BROKEN api web tools\n")]);
    let project = Project::with_identity(&files);
    project.sh("echo stashed >notes; git stash -q; echo staged >notes; git add notes
        echo BROKEN >>api/f0.txt; echo mine >untracked");
    let before = users_state(&project);

    let reply = project.serve().call(json!({
        "task": "sed -i s/old/new/ {{item}}", "items": paths, "edit": true,
        "branch": "fix/{{owner}}", "verify_all": "sh check",
    }));

    reply.assert_finished(40, 0);
    let expected = [("fix/ann", 13), ("fix/shop-backend", 14), ("fix/unowned", 13)];
    let lines = expected.map(|(name, commits)| json!({"name": name, "commits": commits}));
    assert_eq!(reply.data["branches"], json!(lines));
    assert!(reply.results().iter().all(|item| item["edits"] == "committed"));
    assert_mentions(&reply.text.to_lowercase(), &["uncommitted"]);
    assert_eq!(users_state(&project), before);
    project.sh("git fsck --strict");
    for (name, commits) in expected {
        let clone = project.scratch.join(name);
        let changed = project.sh(&format!(
            "git clone -q -b {name} . {0}; cd {0}; sh check; git diff --name-only origin/main",
            clone.display()
        ));
        assert_eq!(changed.lines().count(), commits);
    }
    project.assert_no_workspaces();
}

#[test]
fn a_call_that_could_not_be_delivered_is_refused_before_any_launch() {
    let project = Project::with_identity(&[("f", "old\n")]);
    project.sh("git branch taken; git branch deep/er");
    let cases = [
        ("taken", "exists"),
        ("main", "exists"),
        ("taken/below", "in the way"),
        ("deep", "in the way"),
        ("two words", "not a name"),
        ("--force", "not a name"),
        ("fix/{{team}}", "{{team}}"),
    ];
    for (name, words) in cases {
        let refusal = project.serve().refusal(editing(&["echo new >f"], json!({"branch": name})));
        assert_mentions(&refusal, &["branch", words]);
    }
    assert_mentions(&project.serve().refusal(json!({"items": ["a"], "branch": "fix"})), &["edit"]);
    assert!(project.launches().is_empty());

    let nameless = Project::committed(&[]);
    nameless.sh("git config user.useConfigOnly true");
    for (project, words) in
        [(nameless, "user.name"), (Project::plain(&[]), "not in a git repository")]
    {
        assert_mentions(&project.serve().refusal(on_branch(&["touch a"], json!({}))), &[words]);
        assert!(project.launches().is_empty());
    }
}

#[test]
fn the_user_can_edit_commit_and_switch_branches_meanwhile() {
    let project = Project::with_identity(&[("f", "old\n")]);
    let mut server = project.serve();
    let id = server.start(on_branch(
        &["mark on; gate go; echo new >f"],
        json!({"verify_all": "! grep -q m f"}),
    ));
    project.wait_for_marks("on", 1);
    project.sh("git checkout -q -b other; echo mine >f; git commit -qam mine; echo more >f");
    project.open("go");

    assert_eq!(server.reply(id).edits(), ["committed"]);
    assert_eq!(project.sh("git show fix:f; git diff --stat main fix~1; cat f"), "new\nmore\n");
}

#[test]
fn each_branch_has_to_pass_by_itself() {
    let project =
        Project::with_identity(&[("a/lib", "old\n"), ("b/user", "old\n"), ("c/free", "old\n")]);
    let reply = project.serve().call(json!({
        "task": "echo new >{{item}}", "items": ["a/lib", "b/user", "c/free"], "edit": true,
        "branch": "fix/{{folder}}", "verify_all": "grep -q old b/user || grep -q new a/lib",
    }));

    assert_eq!(branch_names(&project), "fix/a fix/c main ");
    assert_ne!(reply.edits()[1], "committed");
}

#[test]
fn edits_that_pass_only_together_share_a_commit() {
    let project = Project::with_identity(&[("a", "old\n"), ("b", "old\n"), ("c", "old\n")]);
    let check = r#"test "$(cat a)" = "$(cat b)""#;
    let items = ["echo new >a", "echo new >b", "echo new >c"];
    let reply =
        project.serve().call(on_branch(&items, json!({"verify_all": check, "max_parallel": 1})));

    reply.assert_finished(3, 0);
    let log = project.sh("git log --reverse --format=tformat:: --name-only main..fix");
    assert_eq!(log.replace('\n', ""), ":ab:c");
}

#[test]
fn edits_to_one_file_are_merged_and_a_conflict_goes_back() {
    let project = Project::with_identity(&[("f", LINES)]);
    let items = ["sed -i s/one/1/ f", "sed -i s/nine/9/ f", "sed -i '1s/$/!/' f"];
    project.serve().call(on_branch(&items, json!({"max_parallel": 1}))).assert_finished(3, 0);

    assert_eq!(project.sh("git show fix:f"), LINES.replace("one", "1!").replace("nine", "9"));
    assert_eq!(project.sh("git rev-list --count main..fix"), "3\n");
}

#[test]
fn a_pilot_the_rest_and_a_follow_up_add_to_one_branch() {
    let project = Project::with_identity(&[]);
    let pilot = project.serve().call(on_branch(&["echo 1 >a", "echo 1 >b"], json!({"only": [0]})));
    assert_eq!(pilot.data["branches"], json!([{"name": "fix", "commits": 1}]));
    project.sh("echo mine >c; git add c; git commit -qm mine");
    project.act(&pilot, "retry", &[]).assert_finished(2, 0);

    project.script("fake", "cat >/dev/null; echo 2 >>a; echo done");
    let call =
        json!({"run_id": pilot.run_id(), "action": "continue", "only": [0], "task": "Add 2"});
    let reply = project.serve().call(call);

    assert_eq!(reply.data["branches"], json!([{"name": "fix", "commits": 3}]), "{}", reply.text);
    assert_eq!(project.sh("git ls-tree --name-only fix; git show fix:a"), "a\nb\n1\n2\n");
}

#[test]
fn undo_removes_a_branch_only_as_it_was_left() {
    let project = Project::with_identity(&[]);
    let reply = project.serve().call(on_branch(&["touch a", "touch b"], json!({})));
    let undo = |only: &[usize]| json!({"run_id": reply.run_id(), "action": "undo", "only": only});

    assert_mentions(&project.serve().refusal(undo(&[0])), &["whole"]);
    project.sh("git checkout -q fix");
    assert_mentions(&project.serve().refusal(undo(&[])), &["checked out"]);
    project.sh("git commit -q --allow-empty -m mine; git checkout -q main");
    assert_mentions(&project.serve().refusal(undo(&[])), &["not as this run left it"]);
    project.sh("git branch -f fix fix~1");
    assert_eq!(project.serve().call(undo(&[])).edits(), ["undone", "undone"]);
    assert_eq!(branch_names(&project), "main ");

    assert_eq!(project.act(&reply, "apply", &[]).edits(), ["committed", "committed"]);
    assert_eq!(project.sh("git ls-tree --name-only fix; ls"), "a\nb\n");
}

#[test]
fn held_edits_can_go_to_a_branch_from_the_terminal() {
    let project = Project::with_identity(&[("f", "old\n")]);
    let held = project.edit(&["echo new >f"], json!({"hold": true}));
    let applied = project.cli(&["apply", held.run_id(), "--branch", "fix"]).expect_code(0);

    assert_mentions(&applied.stdout, &["Branch fix: 1 commit"]);
    assert_eq!(project.sh("git show fix:f; cat f"), "new\nold\n");
}

#[test]
fn rounds_of_findings_go_to_a_branch_unless_tracked_files_have_changed() {
    let project = checked(&[("a.txt", "ONE\n"), ("b.txt", "TWO\n")]);
    project
        .sh("git config user.name user; git config user.email user@example.invalid; echo >>a.txt");
    let call = fixing(FIX, json!({"branch": "fix"}));
    assert_mentions(&project.serve().refusal(call.clone()), &["uncommitted"]);

    project.sh("git checkout -q a.txt");
    let reply = project.serve().call(call);
    reply.assert_finished(2, 0);
    assert_eq!(reply.data["findings"]["now"], 0);
    assert_eq!(project.sh("git show fix:a.txt fix:b.txt; cat a.txt"), "fixed\nfixed\nONE\n");
}

#[test]
fn a_detached_run_commits_from_a_folder_below_the_top() {
    let project = Project::with_identity(&[("sub/f", "old\n"), ("CODEOWNERS", "/sub/ @team\n")]);
    let call = json!({"task": "echo new >{{item}}", "items": ["f"], "edit": true, "branch": "{{owner}}", "action": "detach"});
    let below = project.project.join("sub");
    let mut server = Server::connect(project.command().current_dir(below), Era::Legacy);
    let started = server.call(call);

    assert_eq!(server.collect(started.run_id()).edits(), ["committed"]);
    assert_eq!(project.sh("git show team:sub/f"), "new\n");
}
