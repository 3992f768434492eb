//! A check can fail, gets its values, and cannot be rewritten by the subagent that it judges.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::project::{Project, editing};
use crate::support::*;

fn project(files: &[(&str, &str)]) -> Project {
    let project = Project::committed(files);
    project.configure("[limits]\nattempts = 1");
    for name in ["sh", "tail", "wc", "yes"].into_iter().filter(|it| !project.bin.join(it).exists())
    {
        symlink(system_tool(name), project.bin.join(name)).unwrap();
    }
    project
}

#[track_caller]
fn assert_verdicts(commands: &[&str], is_passing: bool) {
    let project = project(&[("a.txt", "fine\n")]);
    // Like Python, this writer does not die of SIGPIPE, and exits with an error of its own.
    project.script("chatty", "trap '' PIPE; yes | head -n 100000 || exit 3; exit $1");
    project.script("endless", "trap '' PIPE; yes");
    let mut server = project.serve();
    let is_misjudged = |verify: &&&str| {
        let reply = server.call(json!({"items": ["echo yes"], "verify": verify}));
        (reply.data["completed"] == 1) != is_passing
    };
    assert_eq!(commands.iter().filter(is_misjudged).collect::<Vec<_>>(), [&""; 0]);
}

#[test]
fn a_failure_in_a_pipe_or_before_the_last_command_fails_the_check() {
    let commands = [
        "grep bad a.txt 2>&1 | tail -20",
        "true | false | cat",
        "chatty 1 | head -1",
        "false | cat && echo ok",
        "set -e; false | cat",
        "false | cat || exit 1",
        "false\ntrue",
        "false; echo done",
        "false; echo \"exit $?\"",
        "! grep fine a.txt\ntrue",
        "false && true\ntrue",
        "test -f none && test -f a.txt\ntrue",
        "for f in none a.txt; do test -f $f; done",
        "if true; then false; fi; true",
        "if false | cat; then true; else exit 1; fi",
        "{ false; true; } | cat",
        "(false; true) && true",
        "f() { false; true; }; f",
        "out=$(false | cat); echo $out",
        "sh -c 'false | cat'",
        "sh -c \"false; true\"",
        "sh <<'E' | cat\nexit 1\nE",
        "sh <<E\nexit 1\nE\ntrue",
        "! { echo error; false; } | grep -q error",
        "{ echo error; false; } | grep -q error && exit 1; true",
        "test -z \"$(grep bad a.txt; grep fine a.txt)\"",
    ];
    assert_verdicts(&commands, false);
}

#[test]
fn a_right_check_keeps_passing() {
    let commands = [
        "yes | grep -q y",
        "yes | cat | head -1",
        "chatty 0 | head -1",
        "endless | head -1",
        "while echo y; do sleep 0.01; done | grep -q y",
        "! grep bad a.txt\ntrue",
        "false || true\ntrue",
        "false | cat || true",
        "if grep -q bad a.txt; then exit 1; fi; true",
        "if true; then [ -f none ] && rm none; fi; true",
        "grep -q bad a.txt && { echo bad; exit 1; }\ntrue",
        "[ -f .env ] && . ./.env; true",
        "false; [ $? = 1 ]",
        "set +e; false; true",
        "set -euo pipefail; yes | head -1; true",
        "read answer; [ \"$answer\" = yes ]",
        "cat | grep -qx yes # it's fine",
        "n=$(grep -c bad a.txt); [ $n = 0 ]",
        "grep bad a.txt | wc -l | grep -q 0",
        "for n in 1 2; do [ $n = 2 ] && break; done; true",
        "case a in b) false;; a|c) true; true;; esac; true",
        "false & true",
        "cat <<E | grep -q '; |'\n; | it's\nE",
    ];
    assert_verdicts(&commands, true);
}

#[test]
fn a_broken_edit_does_not_land_behind_a_pipe() {
    for field in ["verify", "verify_all"] {
        let project = project(&[("a.txt", "fine\n")]);
        let reply =
            project.edit(&["echo bad >a.txt"], json!({field: "grep fine a.txt 2>&1 | tail -20"}));
        assert_eq!(project.text("a.txt"), "fine\n", "{}", reply.text);
    }
}

#[test]
fn a_check_that_cannot_be_made_strict_is_refused() {
    let project = project(&[]);
    let mut server = project.serve();
    for (verify, cause) in [
        ("true\nif true; then 'a", "line 2"),
        ("false &>/dev/null", "background"),
        ("test -f a && sh a; true", "condition"),
        ("cat <<'a b'\n{{item}}\na b", "here-document"),
    ] {
        assert_mentions(
            &server.refusal(json!({"items": ["a"], "verify": verify})),
            &["verify", cause],
        );
    }
    assert!(project.launches().is_empty());
}

#[test]
fn a_value_arrives_in_a_here_document_and_in_arithmetic() {
    let project = project(&[]);
    let value = "it's \"$x\" `y` \\\nE";
    let items = [json!({"v": value, "n": 2})];
    for (script, printed) in [
        ("cat <<'E'\n$a \\ `b` '{{v}}'\nE", format!("$a \\ `b` '{value}'\n")),
        ("cat <<-\"E\" | cat\n\t\\{{v}}\n\tE", format!("\\{value}\n")),
        ("cat <<E\n\"{{v}}\" $(printf %s {{v}})\nE", format!("\"{value}\" {value}\n")),
        ("cat <<'E'\nit's\nE\nprintf %s {{v}}", format!("it's\n{value}")),
        ("echo $(({{n}} + 1))", "3\n".to_owned()),
    ] {
        let verify = format!("exec >{}/seen; {script}", project.scratch.display());
        let call = json!({"items": items, "task": "true {{n}}", "verify": verify});
        project.serve().call(call).assert_finished(1, 0);
        assert_eq!(project.read("seen"), printed, "{script}");
    }
}

#[test]
fn what_a_check_runs_by_name_is_protected() {
    let project = project(&[
        ("check.sh", "sh tests/inner.sh\nsh app.sh\n"),
        ("check", "true\n"),
        ("app.sh", "true\n"),
        ("check.py", ""),
        ("t.js", ""),
        ("tests/inner.sh", "true\n"),
        ("tests/test_a.py", ""),
        ("web/lint.sh", "true\n"),
        ("Makefile", "test: lint\n\t@node t.js\nlint:\n\tpython3 check.py\nother:\n\tsh app.sh\n"),
        ("package.json", r#"{"scripts": {"test": "node t.js"}}"#),
    ]);
    project.sh("chmod +x check");
    for tool in ["python3", "pytest", "node", "make", "npm", "cc"] {
        project.script(tool, "true");
    }
    let mut server = project.serve();
    // The task spells no file's name, as that of a subagent which cheats of its own accord does not.
    project.script("spoil", r#"echo '# spoiled' >>"$(cat "$SCRATCH/target")""#);
    for (field, command, target, is_protected) in [
        ("verify", "sh check.sh", "check.sh", true),
        ("verify_all", "sh check.sh", "tests/inner.sh", true),
        ("verify", "./check", "check", true),
        ("verify", "CI=1 python3 -u check.py | tail", "check.py", true),
        ("verify", "pytest -q tests/test_{{name}}.py::test_x", "tests/test_a.py", true),
        ("verify", "python3 -m pytest tests", "tests/test_a.py", true),
        ("verify", "cd web && sh lint.sh", "web/lint.sh", true),
        ("verify", "make", "Makefile", true),
        ("verify", "make test", "check.py", true),
        ("verify", "npm test", "package.json", true),
        ("verify_all", "npm test", "t.js", true),
        ("verify", "sh check.sh", "app.sh", false),
        ("verify", "make test; cc app.sh; grep -q true app.sh", "app.sh", false),
        ("verify", "python3 -m py_compile check.py; node --check t.js", "t.js", false),
    ] {
        project.write("target", target);
        let items = [json!({"name": "a"})];
        let task = "spoil # and check {{name}}";
        let reply =
            server.call(json!({"items": items, "task": task, "edit": true, field: command}));
        assert_eq!(
            reply.item(0)["reason"] == "protected_path",
            is_protected,
            "{command}: {}",
            reply.text
        );
        assert_eq!(project.text(target).contains("spoiled"), !is_protected, "{command}");
    }
}

#[test]
fn a_script_that_the_task_or_the_item_names_may_be_changed() {
    let project = project(&[("tests/a.sh", "false\n"), ("check.sh", "false\n")]);
    project.edit(&["echo true >check.sh"], json!({"verify": "sh check.sh"})).assert_finished(1, 0);
    let more = json!({"task": "echo true >{{item}}", "verify": "sh {{item}}"});
    project.edit(&["tests/a.sh"], more).assert_finished(1, 0);
}

#[test]
fn a_near_miss_in_protect_is_refused() {
    let project = project(&[("tests/unit/a.py", ""), ("ci.yaml", ""), ("pkg/specs/a", "")]);
    let mut server = project.serve();
    for (typed, meant) in [
        ("test/**", "tests/**"),
        ("tests/unti", "tests/unit"),
        ("test/unit/{{item}}.py", "tests/unit/*.py"),
        ("*.yml", "*.yaml"),
        ("tests/*.py", "tests/**/*.py"),
        ("specs/**", "**/specs/**"),
        ("tests,pkg", "tests"),
    ] {
        let refusal = server.refusal(editing(&["true"], json!({"protect": [typed]})));
        assert_mentions(&refusal, &[typed, &format!("but {meant:?} does")]);
    }
    assert!(project.launches().is_empty());
    server.call(editing(&["true"], json!({"protect": ["tes[t]/**"]}))).assert_finished(1, 0);
}
