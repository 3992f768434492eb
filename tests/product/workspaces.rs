//! Private workspaces: what is in them, what they keep apart, and what is left of them.

use std::fs;
use std::path::Path;

use nix::sys::signal::{Signal, kill};
use serde_json::json;

use crate::support::project::{Project, contents, editing};
use crate::support::{assert_mentions, assert_omits, string, text_of, transcripts};

#[test]
fn every_item_sees_the_branch_with_its_uncommitted_and_untracked_files() {
    let project = Project::committed(&[("a", "first "), ("gone", "x")]);
    project.sh("git checkout -qb feature; printf 'ahead ' >b; git add b; git commit -qm second");
    project.sh("printf 'dirty ' >a; printf untracked >c; rm gone");
    let commit = project.sh("git rev-parse --short=7 HEAD");

    let reply = project.edit(&["[ ! -e gone ]; cat a b c"; 3], json!({"max_parallel": 2}));

    assert_eq!(reply.answers(), ["dirty ahead untracked"; 3]);
    for text in [string(&reply.data["base"]), &reply.text] {
        assert_mentions(text, &["feature", commit.trim(), "uncommitted"]);
    }
    assert_eq!(reply.edits(), ["unchanged"; 3]);
    assert_eq!(reply.item(0)["changed_files"], json!([]));
    assert_eq!(reply.warnings(), "");
    project.assert_no_workspaces();
}

#[test]
fn a_project_needs_no_commit_and_no_repository() {
    for preparation in ["true", "git init -q"] {
        let project = Project::plain(&[("a", "a\n"), (".gitignore", "*.log\n")]);
        project.sh(preparation);
        let before = project.repository();
        let reply = project.edit(&["echo more >>a; echo b >b; echo noise >x.log"], json!({}));
        assert_eq!(reply.item(0)["changed_files"], json!(["a", "b"]), "{}", reply.text);
        assert_eq!([project.text("a"), project.text("b")], ["a\nmore\n", "b\n"]);
        assert_eq!(project.repository(), before);
    }
}

#[test]
fn a_project_may_be_a_linked_worktree() {
    let mut project = Project::committed(&[("a", "a\n")]);
    project.sh("git worktree add -q -b side ../linked");
    let main = project.project.clone();
    let before = contents(&main);
    project.0.project = main.with_file_name("linked");

    let reply = project.edit(&["echo more >>a; git commit -qam mine"], json!({}));

    reply.assert_finished(1, 0);
    assert_mentions(string(&reply.data["base"]), &["side"]);
    assert_eq!(project.text("a"), "a\nmore\n");
    assert_eq!(contents(&main), before);
}

#[test]
fn a_subfolder_project_reads_the_whole_repository_and_changes_only_itself() {
    let mut project = Project::committed(&[("shared", "shared\n"), ("app/a", "a\n")]);
    project.0.project.push("app");

    let reply = project.edit(&["cat ../shared >>a", "touch b; echo no >../shared"], json!({}));

    assert_eq!(reply.item(0)["changed_files"], json!(["a"]));
    assert_mentions(string(&reply.failed_item(1, "protected_path")["detail"]), &["shared"]);
    assert_eq!([project.text("a"), project.text("../shared")], ["a\nshared\n", "shared\n"]);
    assert!(!project.has("b"));
}

#[test]
fn a_subagents_git_commands_reach_neither_the_user_nor_the_next_item() {
    let project = Project::committed(&[("a", "a\n")]);
    project.sh("echo stashed >a; git stash -q; echo staged >s; git add s; echo dirty >a");
    let before = project.repository();
    let items = [
        "echo x >a; git stash -q; git checkout -qb mine; git tag t; git config my.key 1; \
         echo new >new; git add -A; git commit -qm mine",
        "git stash list; git tag; git branch --list mine; git config my.key || ls",
    ];

    let reply = project.edit(&items, json!({"max_parallel": 1}));

    assert_eq!(reply.answers(), ["done", "a\ns"]);
    assert_eq!([project.text("a"), project.text("new")], ["dirty\n", "new\n"]);
    assert_eq!(project.repository(), before);
}

#[test]
fn a_slot_reuses_one_workspace_and_resets_it() {
    let files = [("a", "a\n"), ("b", "b\n"), ("src/c", "c\n"), (".gitignore", "build/\n")];
    let project = Project::committed(&files);
    let place = r#"pwd >>"$SCRATCH/places""#;
    let items = [
        &format!("{place}; echo x >a; rm b; mkdir build; touch new build/out; git init -q src"),
        &format!("{place}; ls; ls -A src; cat a"),
    ];

    let reply = project.edit(&items.map(String::as_str), json!({"max_parallel": 1}));

    assert_eq!(reply.answers(), ["done", "a\nb\nsrc\nc\na"]);
    let places = project.read("places");
    let places: Vec<_> = places.lines().collect();
    assert_eq!(places[0], places[1]);
    assert!(Path::new(places[0]).starts_with(project.state.join("work")));
}

#[test]
fn project_paths_and_pwd_point_into_the_workspace() {
    let project = Project::committed(&[("a", "a\n")]);
    let root = project.project.to_str().unwrap();
    let before = project.tree();
    let call = json!({
        "task": format!(r#"echo task >{root}/b; echo item >{{{{item}}}}; echo pwd >"$PWD/c""#),
        "verify": format!("grep task {root}/b && grep item {{{{item}}}}"),
        "hold": true,
    });

    let reply = project.serve_with(&[("PWD", root)]).call(editing(&[format!("{root}/a")], call));

    reply.assert_finished(1, 0);
    assert_eq!(reply.item(0)["changed_files"], json!(["a", "b", "c"]));
    assert_eq!(project.tree(), before);
}

#[test]
fn writes_to_the_project_itself_are_named_in_a_warning() {
    let project = Project::committed(&[("tracked.txt", "a\n")]);
    project.configure("confine = false");
    let stray = r#"cd "$SCRATCH/../project"; echo x >stray.txt; echo x >>tracked.txt"#;
    let reply = project.edit(&["echo x >proper.txt", stray], json!({}));
    assert_mentions(&reply.warnings(), &["stray.txt", "tracked.txt"]);
    assert_omits(&reply.warnings(), &["proper.txt"]);
    assert_mentions(&reply.text, &["stray.txt"]);
}

#[test]
fn required_signing_and_failing_hooks_lose_no_work() {
    let project = Project::committed(&[("a", "a\n")]);
    project.script("pre-commit", "exit 1");
    project.sh(r#"for scope in --local --global; do
        git config $scope commit.gpgSign true; git config $scope gpg.program missing-signer
        git config $scope core.hooksPath "$HOME/../bin"; done"#);
    let items = ["echo 1 >untracked", "echo 2 >own; git add own; git commit -qm own"];
    project.edit(&items, json!({})).assert_finished(2, 0);
    assert_eq!([project.text("untracked"), project.text("own")], ["1\n", "2\n"]);
}

#[test]
fn ignored_build_files_are_not_merged_and_keep_no_workspace_alive() {
    let project = Project::committed(&[(".gitignore", "build/\n"), ("a", ""), ("b", "")]);
    let build = "mkdir -p build/deep; touch build/deep/out; chmod 555 build/deep";
    let mut items = vec![build.to_owned(); 10];
    items[3] += "; echo 3 >a";
    items[7] += "; echo 7 >b";

    let reply = project.serve().call(editing(&items, json!({"max_parallel": 3})));

    reply.assert_finished(10, 0);
    assert_eq!(project.sh("git status --porcelain --ignored; cat a b"), " M a\n M b\n3\n7\n");
    project.assert_no_workspaces();
}

#[test]
fn ignored_files_are_present_only_when_named_and_are_never_merged() {
    let project = Project::committed(&[(".gitignore", ".env\n*.key\ndata\n")]);
    project.sh("printf 'env ' >.env; echo key >other.key; mkdir data; printf 'data ' >data/set");
    project.configure(&format!(
        "[workspace]\ncopy = ['.env']\nlink = ['data']\nsetup = 'echo ran >>{}/setups; echo made >made'",
        project.scratch.display()
    ));
    let before = project.tree();
    let item = "[ ! -e other.key ]; [ -L data ]; cat .env data/set made; echo x >.env; git add -A";

    let reply = project.edit(&[item; 2], json!({"max_parallel": 1}));

    assert_eq!(reply.answers(), ["env data made"; 2]);
    assert_eq!(reply.edits(), ["unchanged"; 2]);
    assert_eq!(project.read("setups"), "ran\n");
    assert_eq!(project.tree(), before);
    project.assert_no_workspaces();
}

#[test]
fn submodule_files_are_present_and_what_is_missing_is_named() {
    let pointer = format!(
        "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 12345\n",
        "0".repeat(64)
    );
    let project = Project::committed(&[("model.bin", &pointer)]);
    project
        .sh("git init -q ../library; cd ../library; echo inside >f; git add f; git commit -qm f");
    project.sh("for name in present absent; do
        git -c protocol.file.allow=always submodule -q add \"$PWD/../library\" $name; done
        git commit -qm submodules; git submodule -q deinit absent");

    let reply = project.edit(&["cat present/f; echo more >>present/f"], json!({}));

    assert_eq!(reply.answers(), ["inside"]);
    assert_eq!(project.text("present/f"), "inside\nmore\n");
    assert_mentions(&reply.warnings(), &["absent", "model.bin"]);
    project.assert_no_workspaces();
}

#[test]
fn cleanup_never_follows_a_link() {
    let project = Project::committed(&[(".gitignore", "cache\n"), ("src/a", "a\n")]);
    project.sh("mkdir ../outside; echo precious >../outside/a; chmod 500 ../outside");
    let outside = project.project.with_file_name("outside");
    let (before, mode) = (contents(&outside), outside.metadata().unwrap().permissions());
    let links = r#"rm -rf src .git; for name in cache src .git; do ln -s "$SCRATCH/../outside" $name; done"#;

    let reply =
        project.edit(&[links, "cat src/a", links], json!({"max_parallel": 1, "hold": true}));

    assert_eq!(reply.answers(), ["done", "a", "done"]);
    assert_eq!((contents(&outside), outside.metadata().unwrap().permissions()), (before, mode));
    project.assert_no_workspaces();
    project.sh("chmod 700 ../outside");
}

/// Asserts that `message` names a kept workspace with `work.txt` in it, which later runs spare.
#[track_caller]
fn assert_work_is_kept(project: &Project, message: &str) {
    project.edit(&["touch later"], json!({})).assert_finished(1, 0);
    let work = project.leftovers().into_iter().find(|path| path.ends_with("work.txt")).unwrap();
    assert_eq!(text_of(&work), "precious\n");
    let slot = work.ancestors().find(|dir| dir.ancestors().nth(3) == Some(&project.state));
    assert_mentions(message, &[slot.unwrap().to_str().unwrap()]);
    assert!(!project.has("work.txt"));
}

#[test]
fn a_workspace_whose_changes_cannot_be_saved_stays_and_is_named() {
    let project = Project::committed(&[]);
    project.configure("[limits]\nattempts = 1");
    let items = [r#"echo precious >work.txt; touch "$(printf 'bad\377')""#, "touch next"];
    let reply = project.edit(&items, json!({"max_parallel": 1}));
    reply.assert_finished(1, 1);
    assert_work_is_kept(&project, &reply.text);
}

#[test]
fn a_killed_workers_workspace_stays_and_is_named() {
    let project = Project::committed(&[]);
    project.configure("[limits]\nattempts = 1");
    let mut server = project.serve();
    let id = server.start(editing(&["echo precious >work.txt; mark working; hang"], json!({})));
    project.wait_for_marks("working", 1);
    kill(server.workers()[0], Signal::SIGKILL).unwrap();

    let reply = server.reply(id);
    reply.failed_item(0, "worker_lost");
    assert_work_is_kept(&project, &reply.warnings());
}

#[test]
fn two_servers_edit_one_repository_at_once_and_leave_nothing_behind() {
    let project = Project::committed(&[("a", "a\n")]);
    project.sh("git clone -q --bare . ../remote; git remote add origin ../remote
        git fetch -q origin; git branch -q -u origin/main");
    project.configure("[limits]\nmax_parallel = 32\nattempts = 1");
    let before = project.repository();
    let calls = ["left", "right"].map(|side| {
        let items: Vec<_> = (0..32).map(|n| format!("echo {side}-{n} >{side}-{n}")).collect();
        let mut server = project.serve();
        (server.start(editing(&items, json!({}))), server)
    });

    for (id, mut server) in calls {
        let reply = server.reply(id);
        reply.assert_finished(32, 0);
        assert!(reply.results().iter().all(|item| item["edits"] == "applied"), "{}", reply.text);
    }
    for name in (0..32).flat_map(|n| [format!("left-{n}"), format!("right-{n}")]) {
        assert_eq!(project.text(&name), format!("{name}\n"));
    }
    assert_eq!(project.tree().len(), 65);
    assert_eq!(project.repository(), before);
    project.assert_no_workspaces();
}

#[test]
fn a_missing_program_makes_no_workspace() {
    let project = Project::committed(&[]);
    fs::write(&project.config, "[agents.lost]\ncommand = ['no-such-agent']").unwrap();
    let refusal = project.serve().refusal(editing(&["a"; 50], json!({})));
    assert_mentions(&refusal, &["no-such-agent", "PATH"]);
    project.assert_no_workspaces();
}

#[test]
fn a_read_only_run_on_a_preset_with_no_such_mode_gets_a_throwaway_workspace() {
    let project = Project::committed(&[("a", "a\n")]);
    project.agent("hands", r#"cat a >"$SCRATCH/seen"; echo x >a; cat "$SCRATCH/transcript""#);
    project.use_preset("openhands");
    project.configure("model = 'mock/m1'");
    project.write("transcript", transcripts::success("openhands", "looked"));
    let before = project.tree();

    let reply = project.serve().call(json!({"items": ["look"], "agent": "hands"}));

    assert_eq!(reply.answers(), ["looked"]);
    assert_eq!(project.read("seen"), "a\n");
    assert_eq!(project.tree(), before);
    project.assert_no_workspaces();
}

#[test]
fn a_denied_write_shows_that_no_file_changed() {
    let project = Project::committed(&[]);
    project.configure("format = 'claude'");
    let mut record = transcripts::result_record("I have updated the file.");
    record["permission_denials"] = json!([{"tool_name": "Write", "tool_use_id": "t1"}]);
    project.write("transcript", transcripts::lines(&[record]));
    let reply = project.edit(&[r#"cat "$SCRATCH/transcript""#], json!({}));
    assert_eq!(reply.failed_item(0, "permission_denied")["changed_files"], json!([]));
}

#[test]
fn naming_a_folder_with_source_in_it_adds_only_what_the_snapshot_lacks() {
    for named in ["copy = ['config']", "link = ['config']", "copy = ['.', 'config/base']"] {
        let project = Project::committed(&[(".gitignore", "*.local\n"), ("config/base", "base\n")]);
        project.sh("echo ignored >config/key.local; echo withheld >config/.env");
        project.configure(&format!("[workspace]\n{named}"));
        let items = ["cd config; echo more >>base; touch new; cat key.local .env", "ls config"];

        let reply = project.edit(&items, json!({"max_parallel": 1}));

        assert_eq!(reply.answers(), ["ignored\nwithheld", "base\nkey.local"], "{named}");
        assert_eq!(reply.item(0)["changed_files"], json!(["config/base", "config/new"]));
        assert_eq!(reply.edits(), ["applied", "unchanged"]);
        assert_eq!(reply.warnings(), "");
    }
}

#[test]
fn records_kept_in_the_project_are_not_copied_into_a_workspace() {
    let project = Project::committed(&[(".gitignore", "records/\n*.local\n")]);
    project.put("key.local", "");
    project.configure("[workspace]\ncopy = ['.']");
    let records = project.project.join("records");
    let mut server = project.serve_with(&[("PARALLEL_STATE_DIR", records.to_str().unwrap())]);
    assert_eq!(server.call(editing(&["ls"], json!({}))).answers(), ["key.local"]);
    assert!(project.has("records/runs"));
}

#[test]
fn a_project_path_glued_to_an_option_is_moved() {
    let project = Project::committed(&[("inc/price", "1\n")]);
    let root = project.project.display();
    project.put("build.sh", format!("cc -isystem{root}/inc\n"));
    project.script("compile", r#"grep 1 "${1#-I}/price""#);
    let check = json!({"verify_all": format!("compile -I{root}/inc")});

    let reply = project.edit(&["echo 0 >inc/price"], check);

    reply.failed_item(0, "verify_failed");
    let look = r#"grep -c -- "-isystem$PWD/inc" build.sh"#;
    assert_eq!(project.edit(&[look], json!({})).answers(), ["1"]);
}
