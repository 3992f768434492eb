//! Edits on their way into the user's tree: whole or not at all, whatever else happens.

use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::process::{self, Finished};
use crate::support::project::{LINES, Project, editing};
use crate::support::{
    Era, Reply, Server, assert_mentions, assert_omits, json_lines, put, string, system_tool,
    text_of, wait_until,
};

/// Runs one item, and lets the user act between its edits and their merge.
fn edit_while(project: &Project, item: &str, users_script: &str) -> Reply {
    let mut server = project.serve();
    let id = server.start(editing(&[format!("{item}; mark edited; gate merge")], json!({})));
    project.wait_for_marks("edited", 1);
    project.sh(users_script);
    project.open("merge");
    server.reply(id)
}

#[test]
fn every_kind_of_change_lands_as_if_made_in_place_and_can_be_undone() {
    let start = r"mkdir -p dir was-dir/deep; for name in gone old tool plain was-file was-dir/deep/f \
        dir/f to-link private; do echo $name >$name; done; chmod +x plain; chmod 600 private
        ln -s gone link; printf '\0\1' >binary; printf 'a\r\n' >crlf; echo '* text=auto' >.gitattributes";
    let change = r#"rm gone; mv old dir/renamed; chmod +x tool; chmod -x plain; echo x >>private;
        printf '\0\377' >binary; printf 'b\r\n' >>crlf; rm link to-link; ln -s dir link;
        ln -s nowhere to-link; rm -r was-file was-dir; mkdir -p was-file new/deep;
        touch was-file/f was-dir new/deep/empty; echo x >'-a "b" *é'"#
        .replace('\n', " ");
    let [project, expected] = [(); 2].map(|()| Project::committed(&[]));
    project.sh(&format!("{start}; git add -A; git commit -qm files"));
    expected.sh(&format!("{start}; {change}"));
    let before = (project.tree(), project.repository());

    let reply = project.edit(&[&change], json!({}));

    assert_eq!(reply.edits(), ["applied"], "{}", reply.text);
    assert_eq!(reply.warnings(), "");
    assert_eq!(project.tree(), expected.tree());
    project.act(&reply, "undo", &[]);
    assert_eq!((project.tree(), project.repository()), before);
}

#[test]
fn a_file_takes_the_place_of_empty_folders() {
    let project = Project::committed(&[("out/f", "f\n")]);
    project.sh("mkdir -p out/empty/deeper");
    project.edit(&["rm -r out; echo file >out"], json!({})).assert_finished(1, 0);
    assert_eq!(project.text("out"), "file\n");
}

#[test]
fn files_in_a_repository_that_the_subagent_made_are_merged() {
    let project = Project::committed(&[]);
    project.edit(&["git init -q new; echo f >new/f"], json!({})).assert_finished(1, 0);
    assert_eq!(project.sh("ls -A new; cat new/f"), "f\nf\n");
}

#[test]
fn what_the_user_edited_meanwhile_is_kept() {
    let project = Project::committed(&[("a", LINES)]);
    let reply = edit_while(&project, "sed -i s/one/ONE/ a", "sed -i s/nine/NINE/ a; echo b >b");
    assert_eq!(reply.item(0)["attempts"], 1);
    assert_eq!(project.text("a"), LINES.replace("one", "ONE").replace("nine", "NINE"));
    assert_eq!(project.text("b"), "b\n");
}

#[test]
fn a_conflict_runs_the_item_again_on_the_merged_result() {
    let project = Project::committed(&[("a", "start\n")]);
    let reply = edit_while(&project, "echo item >>a; echo once >>b", "echo user >>a");
    reply.assert_finished(1, 0);
    assert_eq!([project.text("a"), project.text("b")], ["start\nuser\nitem\n", "once\n"]);
    assert_mentions(&project.prompt(0, 2), &["conflict"]);
}

#[test]
fn with_one_attempt_a_conflict_is_final_and_lands_nothing() {
    let cases = [
        ("echo item >>a", "echo user >>a"),
        ("echo item >>a", "rm a"),
        ("rm a", "echo user >>a"),
        ("echo item >new", "echo user >new"),
        ("echo item >new", "mkdir new; echo user >new/f"),
        ("echo item >dir/new", "mv dir moved; ln -s moved dir"),
    ];
    for (item, user) in cases {
        let [project, expected] =
            [(); 2].map(|()| Project::committed(&[("a", "start\n"), ("dir/f", "")]));
        project.configure("[limits]\nattempts = 1");
        expected.sh(user);

        let reply = edit_while(&project, &format!("echo harmless >0; {item}"), user);

        let failed = reply.failed_item(0, "conflict");
        assert_eq!((&failed["edits"], &failed["attempts"]), (&json!("not_applied"), &json!(1)));
        assert_mentions(&text_of(string(&failed["patch_file"]).as_ref()), &["+harmless"]);
        assert_eq!(project.tree(), expected.tree(), "{item} against {user}");
    }
}

#[test]
fn eight_items_that_append_to_one_changelog_all_land() {
    let project = Project::committed(&[("CHANGELOG", "changes\n")]);
    let before = project.tree();
    let items: Vec<_> = (0..8).map(|n| format!("echo entry-{n} >>CHANGELOG")).collect();

    let reply = project.serve().call(editing(&items, json!({})));

    reply.assert_finished(8, 0);
    assert_eq!(reply.warnings(), "");
    let changelog = project.text("CHANGELOG");
    let mut entries: Vec<_> = changelog.strip_prefix("changes\n").unwrap().lines().collect();
    entries.sort_unstable();
    assert_eq!(entries, (0..8).map(|n| format!("entry-{n}")).collect::<Vec<_>>());
    project.act(&reply, "undo", &[]);
    assert_eq!(project.tree(), before);
}

#[test]
fn a_failed_item_lands_nothing_and_keeps_a_patch_that_git_applies() {
    let project = Project::committed(&[("a", "a\n")]);
    project.configure("[limits]\nattempts = 1");
    let before = project.tree();
    let reply = project.edit(&[r"echo more >>a; printf 'x\0y' >binary; exit 3"], json!({}));

    let item = reply.failed_item(0, "exit_code");
    assert_eq!(item["changed_files"], json!(["a", "binary"]));
    assert_eq!(project.tree(), before);
    project.sh(&format!("git apply '{}'", string(&item["patch_file"])));
    assert_eq!([project.text("a"), project.text("binary")], ["a\nmore\n", "x\0y"]);
    project.assert_no_workspaces();
}

#[test]
fn changes_that_hold_a_credential_are_neither_merged_nor_stored() {
    let project = Project::committed(&[("a", "a\n")]);
    project.put("old", "Pm1firstline\nPm2secondline\nPm3thirdline\n1\n2\n");
    project.configure("credentials.KEY = { env = 'MY_KEY' }\ncredentials.PEM = { env = 'MY_PEM' }");
    let before = project.tree();
    let mut server = project.serve_with(&[
        ("MY_KEY", "Zq7madeupXk9notreal"),
        ("MY_PEM", "Pm1firstline\nPm2secondline\nPm3thirdline"),
    ]);
    let items = [
        r#"echo "key=$KEY" >>a; echo harmless >b"#,
        r#"printf '\0%s' "$KEY" >binary"#,
        r#"touch "name-$KEY""#,
        r#"ln -s "$KEY" link"#,
        r#"echo "$PEM" >pem"#,
        r#"echo "$PEM" >pem; echo "$KEY" >key"#,
        "echo 3 >>old",
        "git mv old moved",
    ];

    let reply = server.call(editing(&items, json!({})));

    for index in 0..items.len() {
        assert_eq!(reply.failed_item(index, "secret_in_changes")["attempts"], 1);
    }
    assert_mentions(string(&reply.item(1)["detail"]), &["binary", "KEY"]);
    let patch = |index| text_of(string(&reply.item(index)["patch_file"]).as_ref());
    assert_mentions(&patch(0), &["+harmless"]);
    assert_omits(&patch(1), &["GIT binary patch"]);
    server.call(json!({"run_id": "last", "action": "apply", "only": [0]}));
    assert_eq!(project.tree(), before);
    server.shut_down();
    let written = [json!(server.messages).to_string(), server.stderr(), project.stored_text()];
    assert_omits(&written.concat(), &["Zq7madeup", "Pm1first", "Pm2second", "Pm3third"]);
}

const FILES_PER_ITEM: usize = 30;

/// How many of an item's files, half new and half rewritten, have its text.
fn landed(project: &Project, item: usize) -> usize {
    let has_landed = |file: &usize| {
        let path = format!("{item}/{file:02}");
        let text = project.has(&path).then(|| project.text(&path));
        let is_new = text.as_deref() == Some(&format!("new {path}\n"));
        assert!(is_new || text.as_deref() == file.is_multiple_of(2).then_some("old\n"), "{text:?}");
        is_new
    };
    (0..FILES_PER_ITEM).filter(has_landed).count()
}

#[test]
fn a_server_killed_while_merging_leaves_each_item_whole_or_absent() {
    const ITEMS: usize = 4;
    for seed in 0..5 {
        let mut random = fastrand::Rng::with_seed(seed);
        let project = Project::committed(&[]);
        let paths = |item| (0..FILES_PER_ITEM).map(move |file| format!("{item}/{file:02}"));
        for path in (0..ITEMS).flat_map(|item| paths(item).step_by(2)) {
            project.put(&path, "old\n");
        }
        let items: Vec<_> = (0..ITEMS)
            .map(|item| paths(item).collect::<Vec<_>>().join(" "))
            .map(|paths| format!("for path in {paths}; do echo new $path >$path; done"))
            .collect();
        let trigger = format!("{}/{:02}", random.usize(..ITEMS), random.usize(..8) * 2 + 1);

        let mut server = project.serve();
        server.start(editing(&items, json!({})));
        wait_until("the merge", || project.has(&trigger));
        server.signal(Signal::SIGKILL);
        server.wait_for_exit();

        let mut next = project.serve();
        let reply = next.call(json!({"run_id": "last"}));
        let mut kept = 0;
        for index in 0..ITEMS {
            let item = reply.item(index);
            let expected = if item["edits"] == "applied" { FILES_PER_ITEM } else { 0 };
            assert_eq!(landed(&project, index), expected, "seed {seed}: {item}");
            kept += u64::from(item["edits"] == "applied" || item["edits"] == "held");
        }
        assert_eq!(reply.counts().completed, kept, "seed {seed}: {}", reply.text);
        let is_expected = |name: &str| name.bytes().all(|byte| b"0123456789/".contains(&byte));
        assert!(project.tree().keys().all(|path| is_expected(path.to_str().unwrap())));

        if kept < ITEMS as u64 {
            next.call(json!({"run_id": "last", "action": "retry"}));
        }
        let finished = next.call(json!({"run_id": "last", "action": "apply"}));
        assert_eq!(finished.edits(), ["applied"; ITEMS], "seed {seed}");
        assert!((0..ITEMS).all(|index| landed(&project, index) == FILES_PER_ITEM));
    }
}

/// A limit on file size stops root too. `m` is over it, and is written between `a` and `z`.
const OVERSIZED: &str =
    "rm gone; echo new >a; mkdir dir; echo new >dir/f; yes | head -c 2000000 >m; echo new >z";

fn project_for_oversized() -> Project {
    Project::committed(&[("a", "old\n"), ("gone", "old\n"), ("m", "old\n"), ("z", "old\n")])
}

#[track_caller]
fn assert_oversized_applies(project: &Project, reply: &Reply) {
    assert_eq!(project.act(reply, "apply", &[0]).edits(), ["applied"]);
    assert_eq!((project.text("m").len(), project.text("z")), (2_000_000, "new\n".to_owned()));
}

#[test]
fn a_write_that_fails_during_a_merge_is_rolled_back() {
    let project = project_for_oversized();
    let before = project.tree();
    let mut server = Server::connect(&mut project.shell(r#"trap '' XFSZ; exec "$0""#), Era::Legacy);
    let id = server.start(editing(&[format!("{OVERSIZED}; mark edited; gate merge")], json!({})));
    project.wait_for_marks("edited", 1);
    let mut limit = Command::new(system_tool("prlimit"));
    Finished::run(limit.arg(format!("--pid={}", server.pid())).arg("--fsize=1000000"))
        .expect_code(0);
    project.open("merge");

    let reply = server.reply(id);

    assert_eq!(reply.edits(), ["held"]);
    assert_mentions(&reply.warnings(), &["rolled back", "too large"]);
    assert_eq!(project.tree(), before);
    assert_oversized_applies(&project, &reply);
}

#[test]
fn an_apply_that_dies_half_way_is_rolled_back_at_the_next_start() {
    let project = project_for_oversized();
    let mut expected = project.tree();
    let reply = project.edit(&[OVERSIZED], json!({"hold": true}));
    let mut dying = project.shell(r#"ulimit -c 0; ulimit -f 1000; exec "$0" apply last"#);
    assert_eq!(Finished::run(&mut dying).code, None);
    assert_eq!([project.text("a"), project.text("m")], ["new\n", "old\n"]);
    project.put("z", "the user's\n");
    expected.insert("z".into(), project.tree()[std::path::Path::new("z")].clone());

    let after = project.serve().call(json!({"run_id": "last"}));

    assert_eq!(after.edits(), ["held"]);
    assert_eq!(project.tree(), expected);
    project.put("z", "old\n");
    assert_oversized_applies(&project, &reply);
}

#[test]
fn a_killed_server_loses_nothing_that_a_subagent_had_written() {
    let project = Project::committed(&[]);
    let mut server = project.serve();
    server.start(editing(&["echo precious >work.txt; mark working; hang"], Value::Null));
    project.wait_for_marks("working", 1);
    let workers = server.workers();
    server.signal(Signal::SIGKILL);
    process::wait_until_gone(&workers);

    let reply = project.serve().call(json!({"run_id": "last"}));

    assert!(!project.has("work.txt"));
    let patch = project.run_folder(reply.run_id()).join("patches/0-1.patch");
    assert_mentions(&text_of(&patch), &["+precious"]);
    project.assert_no_workspaces();
}

#[test]
fn a_journal_that_cannot_be_read_does_not_roll_a_recorded_merge_back() {
    let project = Project::committed(&[("a", "old\n")]);
    let reply = project.edit(&["echo new >a"], json!({}));
    let journal = project.run_folder(reply.run_id()).join("journal.jsonl");
    let recorded = text_of(&journal);
    // As a crash leaves it between the merge's record and the removal of its intent.
    let merge = json_lines(&journal).into_iter().find(|line| line["event"] == "edits_applied");
    let (merge, run_dir) = (merge.unwrap(), journal.parent());
    let intent = json!({"id": merge["merge"], "project": project.project, "run_dir": run_dir, "steps": merge["steps"]});
    let name = project.sh(r#"printf %s "$PWD" | sha256sum | head -c 32"#);
    put(&project.state.join("merging").join(name), intent.to_string());
    put(&journal, format!("{recorded}{{\"v\":999}}\n"));

    let refusal = project.serve().refusal(editing(&["echo other >b"], json!({})));

    assert_mentions(&refusal, &["cut short", "journal.jsonl"]);
    assert_eq!(project.text("a"), "new\n");
    put(&journal, recorded);
    project.edit(&["echo other >b"], json!({})).assert_finished(1, 0);
    assert_eq!(project.text("a"), "new\n");
}

#[test]
fn a_reset_to_a_sibling_commit_holds_edits_and_an_amend_does_not() {
    let amend = "touch d; git add d; git commit -q --amend -m d; git commit -q --allow-empty -m e";
    for (user, edits) in [("git reset -q --hard sibling", "held"), (amend, "applied")] {
        let project = Project::committed(&[("a", "a\n")]);
        project.sh("git checkout -qb sibling; touch c; git add c; git commit -qm c
            git checkout -q main; touch b; git add b; git commit -qm b");
        assert_eq!(edit_while(&project, "echo x >>a", user).edits(), [edits]);
    }
}

#[test]
fn a_nested_repository_that_moves_holds_the_edits_to_its_own_files() {
    for (item, edits) in [("echo x >>sub/a", "held"), ("echo x >>a", "applied")] {
        let project = Project::committed(&[("a", "a\n")]);
        project.sh("git init -qb work sub; cd sub; echo a >a; git add a; git commit -qm a
            git checkout -qb old; touch o; git add o; git commit -qm o; git checkout -q work");

        let reply = edit_while(&project, item, "git -C sub checkout -q old");

        assert_eq!(reply.edits(), [edits]);
        if edits == "held" {
            assert_mentions(&reply.warnings(), &["repository sub", "work", "old"]);
            assert_eq!(project.act(&reply, "apply", &[0]).edits(), ["applied"]);
        }
    }
}

#[test]
fn a_log_of_short_lines_costs_about_its_own_size_and_has_a_patch_that_git_applies() {
    const LOG_BYTES: u64 = 20_000_000;
    let project = Project::committed(&[("a", "a\n")]);
    let log = format!("yes | head -c {LOG_BYTES} >'a log'; echo more >>a");
    let mut server = project.serve();
    let items = [&log, "mark captured; gate finish"];
    let id = server.start(editing(&items, json!({"max_parallel": 1, "hold": true})));
    project.wait_for_marks("captured", 1);
    let peak = process::peak_memory(server.workers()[0]);
    project.open("finish");

    let patch = server.reply(id).item(0)["patch_file"].clone();

    assert!(peak < 4 * LOG_BYTES, "a peak of {peak} bytes");
    assert_mentions(&text_of(string(&patch).as_ref()), &["+more"]);
    project.sh(&format!("git apply '{}'", string(&patch)));
    assert!(project.text("a log") == "y\n".repeat(LOG_BYTES as usize / 2));
}
