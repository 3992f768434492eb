//! What lands is what was checked, and a check sees what the project has.

use serde_json::json;

use crate::support::project::{Project, editing};
use crate::support::{assert_mentions, assert_omits, string};

#[test]
fn ignored_lock_files_are_in_workspaces() {
    let project =
        Project::committed(&[(".gitignore", "*.lock\npackage-lock.json\n"), ("web/a", "")]);
    project.sh("echo rust >Cargo.lock; echo node >web/package-lock.json; touch server.lock");
    let read = "[ ! -e server.lock ] && cat Cargo.lock web/package-lock.json";
    let reply = project.edit(&[&format!("touch a; {read}")], json!({"verify_all": read}));
    assert_eq!((reply.answers(), reply.edits()), (vec!["rust\nnode"], vec!["applied"]));
    assert_eq!(reply.warnings(), "");
}

const FIX: &str = "sed -i s/bad/good/ a; touch report; grep good a";

#[test]
fn what_verify_fixes_lands_with_the_edit() {
    for (item, expected) in [("true", "good\n"), ("echo bad too >>a", "good\ngood too\n")] {
        let project = Project::committed(&[("a", "bad\n")]);
        let reply = project.edit(&[item], json!({"verify": FIX}));
        reply.assert_finished(1, 0);
        assert_eq!([project.text("a"), project.sh("ls")], [expected, "a\n"]);
        assert_eq!((reply.warnings(), project.launches()), (String::new(), vec![0]));
    }
}

#[test]
fn what_verify_changes_is_subject_to_protect_and_the_secret_scan() {
    let project = Project::committed(&[("a", "bad\n")]);
    project.configure("credentials.KEY = { env = 'MY_KEY' }");
    let key = "Zq7madeupXk9notreal";
    let mut server = project.serve_with(&[("MY_KEY", key)]);
    let reply = server.call(editing(&["touch b"], json!({"verify": FIX, "protect": ["a"]})));
    reply.failed_item(0, "protected_path");

    let leak = format!("cat '{}' >a", project.write("key", key).display());
    server.call(editing(&["touch b"], json!({"verify": leak}))).failed_item(0, "secret_in_changes");
    assert_eq!(project.sh("ls; cat a"), "a\nbad\n");
    assert_omits(&project.stored_text(), &[key]);
}

#[test]
fn a_verify_that_never_stops_changing_a_file_or_removes_one_fails() {
    for verify in ["echo more >>a", "[ ! -e a ] || mv a moved"] {
        let project = Project::committed(&[("a", "a\n")]);
        let reply = project.edit(&["touch b"], json!({"verify": verify}));
        assert_mentions(string(&reply.failed_item(0, "verify_failed")["detail"]), &["changed a,"]);
        assert_eq!(project.sh("ls; cat a"), "a\na\n");
    }
}

#[test]
fn a_combined_check_that_passes_by_fixing_an_edit_fails_it() {
    let project = Project::committed(&[("a", "good\n")]);
    let reply = project.edit(&["echo bad >a"], json!({"verify_all": FIX}));
    assert_mentions(&reply.text, &["verify_all passed only after it changed a,"]);
    assert_eq!(project.text("a"), "good\n");
}

#[test]
fn caches_and_build_output_that_a_check_writes_trouble_nobody() {
    let old = ["Cargo.lock", ".coverage", "coverage.xml", "build/out.js", "test.log", "db"];
    let check = format!(
        r"mkdir -p __pycache__; for f in __pycache__/a.pyc new.lock {}; do echo $$ >>$f; done; printf '\0' >>db",
        old.join(" ")
    );
    for argument in ["verify", "verify_all"] {
        let project = Project::committed(&old.map(|path| (path, "old\n")));
        let reply = project.edit(&["touch a"], json!({argument: check}));
        assert_eq!(reply.data["verify_all"]["status"], "passed", "{}", reply.text);
        assert_eq!(project.sh("git status --porcelain --ignored"), "?? a\n");
    }
}

#[test]
fn a_script_that_names_the_project_tests_the_edit() {
    for argument in ["verify", "verify_all"] {
        for from_home in [false, true] {
            let mut project = Project::plain(&[]);
            project.0.project = project.home.join("app");
            let root =
                if from_home { "~/app".into() } else { project.project.display().to_string() };
            let script = format!(". ./settings\ncd {root} && grep fine $DIR/a && grep fine a\n");
            project.put("check.sh", &script);
            project.put("settings", format!("DIR={root}\nold=1\n"));
            project.put("a", "fine\n");
            project.sh("git init -q; git add -A; git commit -qm first");
            let items = ["echo broken >a", "git status -s; sed -i s/old/new/ settings"];

            let reply = project.edit(&items, json!({argument: "sh check.sh", "max_parallel": 1}));

            assert_eq!(reply.item(1)["answer"], "done");
            assert_eq!([project.text("a"), project.text("check.sh")], ["fine\n", &script]);
            assert_eq!(project.text("settings"), format!("DIR={root}\nnew=1\n"), "{}", reply.text);
        }
    }
}

#[test]
fn a_script_outside_the_project_that_names_it_is_refused_before_any_launch() {
    let project = Project::committed(&[("a", "fine\n")]);
    let script =
        project.script("check", &format!("cd {} && grep fine a", project.project.display()));
    for verify in ["check".to_owned(), format!("sh {}", script.display())] {
        let reply = project.edit(&["echo broken >a"], json!({"verify": verify}));
        assert_mentions(
            string(&reply.failed_item(0, "verify_failed")["detail"]),
            &["absolute path"],
        );
        assert_eq!((project.text("a"), project.launches()), ("fine\n".into(), vec![]));
    }
}

#[test]
fn a_link_on_path_to_an_ignored_program_never_runs_the_original() {
    let project = Project::committed(&[(".gitignore", "tool\n"), ("a", "fine\n")]);
    project.sh(r#"echo true >tool; chmod +x tool; ln -s "$PWD/tool" "$HOME/../bin/tool""#);
    project.edit(&["echo broken >a"], json!({"verify": "tool"})).failed_item(0, "verify_failed");
    assert_eq!(project.text("a"), "fine\n");
}

#[test]
fn a_file_moved_into_an_ignored_folder_stays_in_the_project() {
    let files = [(".gitignore", "archive/\n"), ("a", "a\n"), ("b", "b\n"), ("c", "c\n")];
    let project = Project::committed(&files);
    let items = ["mv a $d/renamed", "echo more >>b; mv b $d", "cat c >$d/c; rm c"];
    let items = items.map(|item| format!("d=archive; mkdir $d; {item}"));

    let reply = project.serve().call(editing(&items, json!({})));

    assert_eq!(project.sh("ls; cd archive; cat renamed b c"), "archive\na\nb\nmore\nc\n");
    project.act(&reply, "undo", &[]);
    assert_eq!(project.sh("git status --porcelain --ignored"), "");
}

#[test]
fn the_tasks_own_output_lands_from_an_ignored_folder_and_build_output_does_not() {
    let cases = [
        ("touch edit; write # Write out/a.html.", None),
        ("touch edit; write # Put the pages in out/", None),
        ("write", None),
        ("touch edit; write", Some("ls out/a.html # {{item}}")),
    ];
    for (item, verify) in cases {
        let project = Project::committed(&[(".gitignore", "out/\nbuild/\nnode_modules/\n*.o\n")]);
        project.script(
            "write",
            "mkdir -p out build node_modules; touch out/a.html build/a.html node_modules/a.json a.o",
        );
        let call = verify.map_or(json!({}), |verify| json!({"verify": verify}));
        let reply = project.edit(&[item], call);
        assert_eq!(
            project.sh("rm -f edit; ls . out"),
            ".:\nout\n\nout:\na.html\n",
            "{}",
            reply.text
        );
        assert_omits(&reply.warnings(), &["out/a.html"]);
    }
}

#[test]
fn an_ignored_file_that_verify_does_not_need_does_not_land() {
    let project = Project::committed(&[(".gitignore", "scratch.txt\n")]);
    project.script("work", "touch a scratch.txt");
    project.edit(&["work"], json!({"verify": "ls a"})).assert_finished(1, 0);
    assert_eq!(project.sh("ls"), "a\n");
}

#[test]
fn ignored_output_that_has_landed_is_there_for_the_next_check() {
    let project = Project::committed(&[(".gitignore", "out/\n")]);
    let mut server = project.serve();
    let items = ["mkdir out; touch out/a.html", "gate go; touch index"];
    let call = json!({"verify_all": "[ ! -e index ] || ls out/a.html"});
    let id = server.start(editing(&items, call));
    crate::support::wait_until("the first merge", || project.has("out/a.html"));
    project.open("go");

    let reply = server.reply(id);

    assert_eq!((reply.edits(), reply.warnings()), (vec!["applied"; 2], String::new()));
}

#[test]
fn a_failed_check_names_the_files_that_workspaces_lack() {
    let project = Project::committed(&[(".gitignore", "*.local\ndata/\n")]);
    project.sh("mkdir data; touch .env db.local other.local data/set");
    project.script("check", "cat db.local data/set");
    let reply = project.edit(&["touch a"], json!({"verify": "check"}));
    let detail = string(&reply.failed_item(0, "verify_failed")["detail"]);
    assert_mentions(detail, &[": .env, db.local, data. ", "[workspace] copy"]);
}

#[test]
fn a_repository_of_another_user_works_as_the_users_own_git_does() {
    let project = Project::committed(&[("kept.gen", "tracked\n")]);
    project.put(".gitignore", "*.gen\n");
    let git = project.bin.join("git").read_link().unwrap();
    project
        .script("git", &format!("GIT_TEST_ASSUME_DIFFERENT_OWNER=1 exec {} \"$@\"", git.display()));
    let call = || editing(&["cat kept.gen"], json!({}));
    let no_system = ("GIT_CONFIG_NOSYSTEM", "1");

    let refusal = project.serve_with(&[no_system]).refusal(call());
    assert_mentions(&refusal, &["dubious ownership", "safe.directory"]);

    let trusting = [
        no_system,
        ("GIT_CONFIG_COUNT", "1"),
        ("GIT_CONFIG_KEY_0", "safe.directory"),
        ("GIT_CONFIG_VALUE_0", project.project.to_str().unwrap()),
    ];
    assert_eq!(project.serve_with(&trusting).call(call()).answers(), ["tracked"]);
}
