//! What an item writes that cannot be merged as it is: nothing is lost or changed in silence.

use serde_json::json;

use crate::support::project::{LINES, Project, contents, editing};
use crate::support::{array, assert_mentions, assert_omits, put, string, text_of};

const KEY: &str = "Zq7madeupXk9notreal";

#[test]
fn new_ignored_files_are_named_and_kept_with_the_run() {
    let project = Project::committed(&[(".gitignore", "attic/\n.notes/\n")]);
    project.script("leave", "touch edit; mkdir $1; echo $3 >$1/$2");
    let items = ["leave attic report.txt report", "leave .notes a.md note"];

    let reply = project.edit(&items, json!({}));

    assert_mentions(&reply.text, &["attic/report.txt", ".notes/a.md"]);
    let kept = |index| text_of(string(&array(&reply.item(index)["ignored_files"])[0]).as_ref());
    assert_eq!([kept(0), kept(1)], ["report\n", "note\n"]);
    assert!(!project.has("attic") && !project.has(".notes"));
}

#[test]
fn every_source_of_ignore_rules_holds_in_a_workspace() {
    let settings = [
        r#"mkdir -p "$HOME/settings/git"; echo '*.mine' >"$HOME/settings/git/ignore""#,
        r#"echo '*.mine' >"$HOME/rules"; git config --global core.excludesFile '~/rules'"#,
        "echo '*.mine' >.git/info/exclude",
    ];
    for setting in settings {
        let project = Project::committed(&[]);
        project.sh(&format!("{setting}; touch old.mine"));
        let folder = project.home.join("settings");
        let mut server = project.serve_with(&[
            ("XDG_CONFIG_HOME", folder.to_str().unwrap()),
            ("PARALLEL_CONFIG", project.config.to_str().unwrap()),
        ]);

        let reply = server.call(editing(&["touch new.'mine' a; ls; git status -s"], json!({})));

        assert_eq!(reply.answers(), ["a\nnew.mine\n?? a"], "{setting}");
        assert_eq!(reply.item(0)["changed_files"], json!(["a"]));
        assert_mentions(&reply.warnings(), &["new.mine"]);
    }
}

#[test]
fn caches_go_unmentioned_and_an_ignored_file_with_a_credential_is_not_kept() {
    let project = Project::committed(&[(".gitignore", "*.local\n")]);
    project.configure("credentials.KEY = { env = 'MY_KEY' }");
    let item = "mkdir __pycache__; touch __pycache__/m.pyc; echo $KEY >login.'local'";

    let reply = project.serve_with(&[("MY_KEY", KEY)]).call(editing(&[item], json!({})));

    assert_mentions(&reply.warnings(), &["login.local"]);
    assert_omits(&reply.warnings(), &["pycache"]);
    assert_omits(&project.stored_text(), &[KEY]);
}

#[test]
fn a_folder_is_source_unless_it_holds_installed_packages() {
    let project =
        Project::committed(&[("src/venv/__init__.py", ""), ("fixtures/node_modules/old.js", "")]);
    project.put("src/venv/untracked.py", "");
    project.put("node_modules/left-pad/index.js", "padded");
    let items = [
        "mv src/venv/untracked.py src/venv/new.py; touch fixtures/node_modules/new.js",
        "mkdir env; touch env/pyvenv.cfg env/lib.py; cat node_modules/left-pad/index.js",
    ];

    let reply = project.edit(&items, json!({}));

    assert!(project.has("src/venv/new.py") && project.has("fixtures/node_modules/new.js"));
    assert_eq!(reply.answers(), ["done", "padded"]);
    assert_eq!(reply.edits(), ["applied", "unchanged"]);
    assert_mentions(&reply.warnings(), &[": env."]);
}

#[test]
fn a_workspaces_path_becomes_the_projects_or_is_named() {
    let project = Project::committed(&[]);
    let item =
        r#"echo "data = $PWD/data" >paths.cfg; ln -s "$PWD/data" link; printf '\0%s' "$PWD" >db"#;

    let reply = project.edit(&[item], json!({}));

    let data = project.project.join("data");
    assert_eq!(project.text("paths.cfg"), format!("data = {}\n", data.display()));
    assert_eq!(project.project.join("link").read_link().unwrap(), data);
    assert_mentions(&reply.warnings(), &["path of a workspace", ": db."]);
    let reply = project.edit(&[r#"grep -cx "data = $PWD/data" paths.cfg"#], json!({}));
    assert_eq!((reply.answers(), reply.edits()), (vec!["1"], vec!["unchanged"]));
}

fn with_key_in_settings() -> Project {
    let project = Project::committed(&[("settings.py", &format!("KEY = '{KEY}'\n{LINES}"))]);
    project.configure("credentials.KEY = { env = 'MY_KEY' }");
    project
}

const REMOVE_KEY: &str = r#"sed -i "s/^KEY.*/KEY = environ['KEY']/" settings.py"#;

#[test]
fn taking_a_credential_out_of_a_file_is_applied_and_can_be_undone() {
    let project = with_key_in_settings();
    let mut server = project.serve_with(&[("MY_KEY", KEY)]);

    let held = server.call(editing(&[REMOVE_KEY], json!({"hold": true})));
    assert_omits(&project.stored_text(), &[KEY]);
    let reply = project.act(&held, "apply", &[]);

    assert_eq!(reply.edits(), ["applied"]);
    assert_eq!(project.text("settings.py"), format!("KEY = environ['KEY']\n{LINES}"));
    let patch = text_of(string(&reply.item(0)["patch_file"]).as_ref());
    assert_mentions(&patch, &["-KEY = '[masked:KEY]'", "+KEY = environ"]);
    assert_omits(&format!("{}{}", held.data, reply.data), &[KEY]);
    project.act(&reply, "undo", &[]);
    assert_mentions(&project.text("settings.py"), &[KEY]);
}

#[test]
fn a_credential_is_taken_out_again_if_its_file_changed_meanwhile() {
    let project = with_key_in_settings();
    let mut server = project.serve_with(&[("MY_KEY", KEY)]);
    let id = server.start(editing(&[format!("{REMOVE_KEY}; mark edited; gate on")], json!({})));
    project.wait_for_marks("edited", 1);
    project.sh("echo ten >>settings.py");
    project.open("on");

    assert_eq!(server.reply(id).edits(), ["applied"]);
    assert_eq!(project.text("settings.py"), format!("KEY = environ['KEY']\n{LINES}ten\n"));
}

#[test]
fn a_write_to_an_installed_package_reaches_neither_the_user_nor_the_next_item() {
    let project = Project::committed(&[(".gitignore", "node_modules\n")]);
    for (name, bytes) in [("small", 10), ("large", 2 << 20), ("huge", 9 << 20)] {
        project.put(&format!("node_modules/p/{name}"), "x".repeat(bytes));
    }
    let before = project.tree();
    let write = "for f in node_modules/p/*; do chmod u+w $f; echo spoiled >>$f; done";
    let items = [write, "! grep -r spoiled node_modules", "rm node_modules/p/small", "ls */p"];

    let reply = project.edit(&items, json!({"max_parallel": 1}));

    assert_eq!(reply.answers(), ["done", "done", "done", "huge\nlarge\nsmall"]);
    assert_mentions(&reply.warnings(), &["node_modules/p/huge", "node_modules/p/small"]);
    assert!(project.tree() == before);
    project.assert_no_workspaces();
}

#[test]
fn the_combined_check_does_not_see_a_patched_package() {
    let project = Project::committed(&[(".gitignore", "node_modules\n"), ("wanted", "old\n")]);
    project.put("node_modules/p/api", "old\n");
    project.configure("[limits]\nattempts = 1");
    let check = json!({"verify_all": "grep -f wanted node_modules/p/api", "max_parallel": 1});

    let reply = project.edit(&["echo new >wanted; echo new >node_modules/p/api"], check);

    reply.failed_item(0, "verify_failed");
    assert_eq!(project.text("wanted"), "old\n");
}

#[test]
fn a_patch_applies_whatever_the_names_and_kinds_of_change() {
    let project = Project::committed(&[("moved", LINES), ("gone é", "x\n"), ("run", "r\n")]);
    let item = r#"mkdir a; mv moved 'a/b c'; rm gone*; chmod +x run; echo n >'new "one"'; ln -s run l; touch :e"#;
    let reply = project.edit(&[item], json!({}));
    let merged = project.tree();
    project.act(&reply, "undo", &[]);

    project.sh(&format!("git apply '{}'", string(&reply.item(0)["patch_file"])));

    assert_eq!(project.tree(), merged);
}

#[test]
fn patches_of_seeded_text_edits_apply_to_give_the_merged_files() {
    let mut rng = fastrand::Rng::with_seed(13);
    let pieces = ["a\n", "b\n", "c\n", "\n", "d\r\n", "-- e\n", "\\ f\n", "g", "h\ri\n"];
    let project = Project::plain(&[]);
    for name in 0..200 {
        let (mut old, mut new) = (String::new(), String::new());
        for _ in 0..rng.usize(..40) {
            let (piece, side) = (pieces[rng.usize(..pieces.len())], rng.u8(..12));
            old += if side == 0 { "" } else { piece };
            new += if side == 1 { "" } else { piece };
        }
        if name % 10 != 0 {
            project.put(&name.to_string(), old);
        }
        put(&project.scratch.join(format!("new/{name}")), if new.is_empty() { "h" } else { &new });
    }
    project.sh("git init -q; git add -A; git commit -qm old");
    let item = r#"for file in "$SCRATCH"/new/*; do cat "$file" >"${file##*/}"; done"#;
    let reply = project.edit(&[item], json!({"hold": true}));

    project.sh(&format!("git apply --3way '{}'", string(&reply.item(0)["patch_file"])));

    assert_eq!(project.tree(), contents(&project.scratch.join("new")));
}

#[test]
fn a_file_moved_among_caches_or_packages_lands_alone() {
    let files = [("report", "report\n"), ("libfoo.a", "foo\n"), ("y", "y\n")];
    let project = Project::committed(&files);
    project.put(".gitignore", ".cache/\n*.a\nnode_modules\n");
    let item = "mkdir -p .cache pk/node_modules; echo junk >.cache/junk; mv report .cache/; \
        mv libfoo.a libbar.a; mv y pk/node_modules/";

    let reply = project.edit(&[item], json!({}));

    assert_eq!(reply.edits(), ["applied"]);
    assert_eq!(project.sh("cat .cache/* libbar.a pk/node_modules/y"), "report\nfoo\ny\n");
}

#[test]
fn a_write_above_the_project_fails_its_item_and_no_other() {
    let project = Project::committed(&[("x", "x\n")]);
    project.sh("echo old >../beside");
    project.configure("confine = false\n[limits]\nattempts = 1");
    let items = [
        "mv x ../x.bak; echo n >../../notes.md",
        "[ ! -e ../x.bak ]; mkdir ../empty ../.cache; touch ../.cache/junk a",
        "sed -i s/old/new/ ../beside",
        "cat ../beside",
    ];

    let reply = project.edit(&items, json!({"max_parallel": 1, "verify": "touch ../built"}));

    reply.assert_finished(2, 2);
    let detail = |index| string(&reply.failed_item(index, "protected_path")["detail"]);
    assert_mentions(detail(0), &["../x.bak", "../../notes.md"]);
    assert_mentions(detail(2), &["../beside"]);
    assert_eq!((project.text("x").as_str(), string(&reply.item(3)["answer"])), ("x\n", "old"));
}

#[test]
fn a_write_to_what_setup_made_is_named_and_kept() {
    let project = Project::committed(&[]);
    project.configure("[workspace]\nsetup = 'echo v1 >lock; mkdir gen; touch gen/a.py'");

    let reply = project.edit(&["echo second >lock; echo mine >gen/b.py"], json!({}));

    assert_mentions(&reply.warnings(), &["setup", ": gen/b.py, lock."]);
    assert_eq!(array(&reply.item(0)["ignored_files"]).len(), 2);
}

#[test]
fn a_further_attempt_has_the_ignored_files_of_the_last() {
    let project = Project::committed(&[(".gitignore", "attic\n")]);
    let item =
        "if [ -e attic ]; then ls attic >ok; else mkdir attic; cd attic; echo report >report; fi";

    let reply = project.edit(&[item], json!({"verify": "test -e ok"}));

    assert_eq!(project.text("ok"), "report\n");
    assert_eq!(text_of(string(&array(&reply.item(0)["ignored_files"])[0]).as_ref()), "report\n");
}

#[test]
fn an_edit_over_a_file_that_workspaces_lack_is_held_and_costs_one_subagent() {
    let cases = [
        ("test.env", "echo new >test.env"),
        ("dist/a", "rm .gitignore; mkdir dist; echo new >dist/a"),
    ];
    for make in [Project::committed, Project::plain] {
        for (path, item) in cases {
            let project = make(&[(".gitignore", "dist\n")]);
            project.put(path, "mine\n");

            let reply = project.edit(&[item], json!({}));

            assert_eq!((reply.edits(), project.text(path)), (vec!["held"], "mine\n".into()));
            assert_mentions(&reply.warnings(), &[&format!("your {path}, which no workspace has")]);
            project.sh(&format!("rm {path}"));
            assert_eq!(project.act(&reply, "apply", &[]).edits(), ["applied"]);
            assert_eq!((project.text(path), project.launches()), ("new\n".into(), vec![0]));
        }
    }
}

#[test]
fn a_held_removal_of_a_credential_says_why_it_cannot_be_merged() {
    let project = with_key_in_settings();
    let mut server = project.serve_with(&[("MY_KEY", KEY)]);
    let held = server.call(editing(&[REMOVE_KEY], json!({"hold": true})));
    project.sh("echo ten >>settings.py");

    let reply = project.act(&held, "apply", &[]);

    assert_mentions(string(&reply.failed_item(0, "conflict")["detail"]), &["held a credential"]);
}

#[test]
fn a_restored_build_can_be_run_and_is_older_than_its_source() {
    let project = Project::committed(&[(".gitignore", "tool\n"), ("source", "")]);
    let item = "if [ -e tool ]; then [ source -nt tool ]; ./tool >ok; \
        else echo 'echo built' >tool; chmod +x tool; echo new >source; fi";

    project.script("work", &format!("set -e; {item}"));

    project.edit(&["work"], json!({"verify": "test -e ok"})).assert_finished(1, 0);

    assert_eq!(project.text("ok"), "built\n");
}

#[test]
fn thirty_like_warnings_are_one_that_names_every_item() {
    let project = Project::committed(&[]);
    let items: Vec<_> = (0..30).map(|n| format!("touch made-{n}; mkdir empty-{n}")).collect();

    let reply = project.edit(&items.iter().map(String::as_str).collect::<Vec<_>>(), json!({}));

    assert_eq!(array(&reply.data["warnings"]).len(), 1, "{}", reply.text);
    assert_mentions(&reply.warnings(), &["items 0-29", "empty folders"]);
    assert_mentions(&reply.results()[29]["warnings"].to_string(), &["empty-29"]);
}
