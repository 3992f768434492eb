//! Landing and undoing edits where the user's tree is shared, busy, full or someone else's.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, chown};

use serde_json::json;

use crate::support::process::Finished;
use crate::support::project::{Project, editing};
use crate::support::*;

/// A server in a mount namespace of its own, after `mounts` has run there.
fn serve_with_mounts(project: &Project, mounts: &str) -> Server {
    for name in ["unshare", "mount", "cp"] {
        let _ = std::os::unix::fs::symlink(system_tool(name), project.bin.join(name));
    }
    let script = format!(r#"exec unshare -Urm sh -ec '{mounts}; cd "$PWD"; exec "$0"' "$0""#);
    Server::connect(&mut project.shell(&script), Era::Legacy)
}

#[test]
fn a_repository_and_a_folder_in_it_take_turns() {
    let lines: String = (1..=30).map(|n| format!("{n}\n")).collect();
    let project = Project::committed(&[("sub/list.txt", &lines)]);
    let mut outer = project.serve();
    let mut inner =
        Server::connect(project.command().current_dir(project.project.join("sub")), Era::Legacy);
    let hold = |edit: &str| editing(&[edit], json!({"hold": true}));
    let first = outer.call(hold("sed -i 2s/.*/outer/ sub/list.txt"));
    let second = inner.call(hold("sed -i 27s/.*/inner/ list.txt"));
    project.sh("sed -i 15s/.*/user/ sub/list.txt; rm \"$(command -v git)\"");
    let git = system_tool("git").display().to_string();
    let pause = r#"case " $* " in *" merge-file "*) mark merging; gate merge;; esac"#;
    project.script("git", &format!("{pause}\nexec '{git}' \"$@\""));

    let waiting = outer.start(json!({"run_id": first.run_id(), "action": "apply"}));
    project.wait_for_marks("merging", 1);
    let folder = File::open(&project.project).unwrap();
    assert!(folder.try_lock_shared().is_err(), "the inner project's lock is free during a merge");
    let queued = inner.start(json!({"run_id": second.run_id(), "action": "apply"}));
    project.open("merge");

    assert_eq!([outer.reply(waiting).edits(), inner.reply(queued).edits()], [["applied"]; 2]);
    assert_mentions(&project.text("sub/list.txt"), &["outer", "user", "inner"]);
}

#[test]
fn a_project_whose_lock_is_held_is_refused_as_busy_and_nothing_is_lost() {
    let project = Project::committed(&[]);
    let held = project.edit(&["touch a"], json!({"hold": true}));
    let stuck = File::open(&project.project).unwrap();
    stuck.lock().unwrap();
    let mut server = project.serve_with(&[("PARALLEL_WAIT", "1")]);

    for call in
        [json!({"run_id": held.run_id(), "action": "apply"}), editing(&["touch b"], json!({}))]
    {
        assert_mentions(&server.refusal(call), &["busy"]);
    }

    stuck.unlock().unwrap();
    assert_eq!(project.act(&held, "apply", &[]).edits(), ["applied"]);
    assert_eq!(project.launches(), [0]);
}

#[test]
fn checked_edits_wait_for_a_busy_project_longer_than_a_call_does() {
    let project = Project::committed(&[]);
    project.script("suite", "[ ! -e a ] || { mark checking; gate go; }");
    let mut server = project.serve_with(&[("PARALLEL_WAIT", "1")]);
    server.start(editing(&["touch a"], json!({"verify_all": "suite"})));
    project.wait_for_marks("checking", 1);
    let stuck = File::open(&project.project).unwrap();
    stuck.lock().unwrap();

    project.open("go");

    // Each of these calls waits for twice as long as the server waits for the lock at a time.
    for _ in 0..2 {
        assert_eq!(server.call(json!({"run_id": "last"})).data["state"], "running");
    }
    stuck.unlock().unwrap();
    assert_eq!(project.serve().call(json!({"run_id": "last"})).edits(), ["applied"]);
}

#[test]
fn a_file_that_two_items_made_is_undone_with_both_or_not_at_all() {
    let project = Project::committed(&[]);
    let items = [0, 1].map(|n| format!("echo shared >common.py; touch m{n}.py"));
    let run = project.serve().call(editing(&items, json!({"hold": true})));
    project.act(&run, "apply", &[]);

    let undo = json!({"run_id": run.run_id(), "action": "undo", "only": [0]});
    assert_mentions(&project.serve().refusal(undo), &["item 1", "common.py"]);
    assert_eq!(project.sh("ls"), "common.py\nm0.py\nm1.py\n");

    project.act(&run, "undo", &[]);
    assert_eq!(project.sh("ls"), "");
}

#[test]
fn one_items_entry_is_undone_from_among_the_others() {
    let project = Project::committed(&[("LOG", "top\n"), (".gitattributes", "LOG merge=union")]);
    let items = [0, 1, 2].map(|n| format!("echo entry-{n} >>LOG"));
    let run = project.serve().call(editing(&items, json!({"hold": true})));
    project.act(&run, "apply", &[]);

    project.act(&run, "undo", &[1]);

    assert_eq!(project.text("LOG"), "top\nentry-0\nentry-2\n");
}

#[test]
fn an_edit_to_a_read_only_folder_is_held_and_costs_one_subagent() {
    let project = Project::committed(&[("locked/a.txt", "old\n")]);
    let mut server = serve_with_mounts(&project, "mount --bind -o ro locked locked");

    let reply = server.call(editing(&["echo new >locked/a.txt"], json!({})));

    assert_eq!(reply.edits(), ["held"]);
    assert_omits(&reply.text, &["conflict"]);
    assert_mentions(&reply.text, &["Read-only", "apply"]);
    assert_eq!(project.act(&reply, "apply", &[]).edits(), ["applied"]);
    assert_eq!((project.text("locked/a.txt"), project.launches()), ("new\n".into(), vec![0]));
}

#[test]
fn a_merge_that_fills_the_disk_leaves_every_file_as_it_was() {
    let big = "line\n".repeat(60_000);
    let project = Project::plain(&[("a/data.txt", &big), ("z/data.txt", "small\n")]);
    let before = project.tree();
    let mounts =
        r#"cp -a . ../copy; mount -t tmpfs -o size=1m none "$PWD"; cp -a ../copy/. "$PWD""#;
    let mut server = serve_with_mounts(&project, mounts);

    let item = "echo cut >a/data.txt; head -c 2000000 /dev/zero >z/data.txt";
    let reply = server.call(editing(&[item], json!({})));

    assert_eq!(reply.edits(), ["held"]);
    assert_mentions(&reply.text, &["No space left"]);
    assert!(project::contents(format!("/proc/{}/cwd/", server.pid()).as_ref()) == before);
}

#[test]
fn owner_group_mode_and_attributes_survive_a_merge_and_an_undo() {
    let project = Project::committed(&[("a.txt", "old\n"), ("gone.txt", "old\n")]);
    Finished::run(&mut project.shell("chmod 600 a.txt gone.txt")).expect_code(0);
    let [edited, deleted] = ["a.txt", "gone.txt"].map(|name| project.project.join(name));
    // Only root can give a file away, and not every file system has attributes.
    for path in [&edited, &deleted] {
        let _ = chown(path, Some(1234), Some(1234));
    }
    let _ = xattr::set(&edited, "user.tag", b"blue");
    let facts = |path| {
        let metadata = fs::metadata(path).unwrap();
        (metadata.uid(), metadata.gid(), metadata.mode(), xattr::get(path, "user.tag").ok())
    };
    let before = [facts(&edited), facts(&deleted)];

    let run = project.edit(&["echo new >a.txt; rm gone.txt"], json!({}));

    assert_eq!((project.text("a.txt").as_str(), &facts(&edited)), ("new\n", &before[0]));
    project.act(&run, "undo", &[]);
    assert_eq!([facts(&edited), facts(&deleted)], before);
}

fn owner_and_mode(project: &Project, path: &str) -> (u32, u32) {
    let metadata = fs::metadata(project.project.join(path)).unwrap();
    (metadata.uid(), metadata.mode() & 0o7777)
}

#[test]
fn a_moved_file_keeps_its_owner_and_mode_and_a_private_one_stays_private() {
    let project = Project::committed(&[("private", "p\n"), ("shared", "s\n")]);
    project.sh("chmod 600 private; chmod 664 shared");
    let _ = chown(project.project.join("private"), Some(1234), Some(1234));
    let facts = |paths: [&str; 2]| paths.map(|path| owner_and_mode(&project, path));
    let before = facts(["private", "shared"]);
    let item =
        "mv private renamed; mkdir d; mv shared d; echo more >>d/shared; umask 077; echo k >key";

    let run = project.edit(&[item], json!({}));

    assert_eq!(facts(["renamed", "d/shared"]), before);
    assert_eq!(owner_and_mode(&project, "key").1, 0o600);
    project.act(&run, "undo", &[]);
    assert_eq!(facts(["private", "shared"]), before);
}

#[test]
fn folders_come_and_go_as_in_the_workspace_and_undo_puts_them_back() {
    let project = Project::committed(&[("emptied/f", "e\n"), ("gone/deep/f", "g\n")]);
    project.sh("mkdir uploads; chmod 700 emptied gone; chmod 750 uploads gone/deep");
    let _ = chown(project.project.join("gone"), Some(1234), Some(1234));
    let facts =
        || ["emptied", "gone", "gone/deep", "uploads"].map(|dir| owner_and_mode(&project, dir));
    let before = (project.tree(), facts());
    let items =
        ["rm -r emptied/f gone; mkdir new; touch uploads/a new/a", "mkdir new; touch new/b"];
    let run = project.edit(&items, json!({"hold": true}));

    (0..2).for_each(|index| _ = project.act(&run, "apply", &[index]));

    assert_eq!(project.sh("ls"), "emptied\nnew\nuploads\n");
    project.act(&run, "undo", &[]);
    assert_eq!((project.tree(), facts()), before);
}
