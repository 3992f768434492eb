//! Items that come from an earlier run, or from what a branch has changed.

use serde_json::{Value, json};

use crate::support::project::Project;
use crate::support::*;

/// Answers with the file that is named after the prompt, else with the prompt.
fn project() -> Project {
    let project =
        Project::committed(&[("src/a.py", "a\n"), ("src/b.py", "b\n"), ("old name.txt", "kept\n")]);
    project.script(
        "fake",
        r#"echo "$PARALLEL_ITEM_INDEX" >>"$SCRATCH/launches"; prompt=$(cat)
        first=$(echo "$prompt" | head -n 1); [ "$first" != broken ] || exit 1
        cat "$SCRATCH/says-$first" 2>/dev/null || echo "$prompt""#,
    );
    project
}

fn audit(project: &Project, server: &mut Server) -> Reply {
    let findings = json!([{"line": 3, "kind": "leak"}, {"line": 9, "kind": "race"}]);
    project.write(
        "says-a",
        json!({"kind": "module", "findings": findings, "tags": ["x", "y"]}).to_string(),
    );
    project.write(
        "says-b",
        json!({"kind": "module", "findings": [], "tags": [], "none": []}).to_string(),
    );
    server.call(json!({"items": ["a", "b", "broken"], "result_schema": {"type": "object"}}))
}

#[test]
fn each_completed_result_is_an_item_with_its_fields() {
    let project = project();
    let mut server = project.serve();
    let first = audit(&project, &mut server);
    for source in [format!("run:{}", first.run_id()), string(&first.data["results_file"]).into()] {
        let reply = server
            .call(json!({"task": "{{item}} is a {{kind}}: {{answer}}", "items_file": source}));
        reply.assert_finished(2, 0);
        assert!(reply.answers()[1].starts_with(r#"b is a module: {"kind""#), "{}", reply.text);
        assert_mentions(&reply.warnings(), &["did not complete", ": 2"]);
    }
}

#[test]
fn each_element_of_a_field_is_an_item() {
    let project = project();
    let mut server = project.serve();
    let first = audit(&project, &mut server);
    let task = "{{item}}:{{line}} {{kind}} in a {{earlier_kind}}";
    let checks = server.call(json!({"task": task, "items_file": "run:last/findings"}));
    assert_eq!(checks.answers(), ["a:3 leak in a module", "a:9 race in a module"]);

    let tags = format!("run:{}/tags", first.run_id());
    let reply = server.call(json!({"task": "Check {{item}}", "items_file": tags}));
    assert_eq!(reply.answers(), ["Check a\n\ntags: x", "Check a\n\ntags: y"]);
    let shown = project.cli(&["run", "--items-file", &tags, "-t", "{{tags}}", "--json"]).json();
    assert_eq!(shown["items"][1]["answer"], "y");
}

#[test]
fn a_field_is_found_in_prose_in_a_fence_and_however_its_keys_are_spelled() {
    let project = project();
    project.write("says-a", r#"{"findings": [{"line_number": 1}]}"#);
    project.write("says-b", "```json\n{\"findings\": [{\"Line Number\": 2}]}\n```\n");
    project.write("says-c", r#"Here: {"Findings": [{"LineNumber": 3}]}. It quotes {"item": 0}."#);
    project.write("says-d", r#"Nothing in {"item": 0}."#);
    let mut server = project.serve();
    let id = server.call(json!({"items": ["a", "b", "c", "d"]})).run_id().to_owned();
    let mut from = |field: &str, task: &str| {
        server.call(json!({"task": task, "items_file": format!("run:{id}{field}")}))
    };
    let reply = from("/findings", "{{item}}:{{line_number}}");
    assert_eq!(reply.answers(), ["a:1", "b:2", "c:3"]);
    assert_mentions(&reply.warnings(), &["have no findings", "left out: 3."]);
    let reply = from("", "{{item}}:{{findings}}");
    assert_eq!(reply.answers()[2..], [r#"c:[{"LineNumber":3}]"#, "d:"]);
}

#[test]
fn an_empty_source_is_nothing_to_do_and_an_unknown_one_names_those_that_exist() {
    let project = project();
    let mut server = project.serve();
    let id = audit(&project, &mut server).run_id().to_owned();
    let launches = project.launches();
    let from =
        |source: &str| json!({"task": "{{line}}", "items_file": source, "combine": "Sum up"});

    assert_mentions(&server.refusal(from("run:nope")), &["nope", &id]);
    assert_mentions(&server.refusal(from("run:last/fndings")), &["fndings", "findings", "tags"]);
    assert_mentions(&server.refusal(json!({"items_glob": "changed:mian"})), &["mian", "main"]);
    for call in [
        from("run:last/none"),
        json!({"items_glob": "changed:main", "edit": true, "verify": "exit 1"}),
    ] {
        let reply = server.call(call);
        reply.assert_finished(0, 0);
        assert_mentions(&reply.text, &["nothing to do"]);
    }
    for command in ["show", "report", "watch", "retry", "refresh"] {
        project.cli(&[command, "last"]).expect_code(0);
    }
    assert_eq!(project.launches(), launches);
}

#[test]
fn a_call_on_the_last_run_that_is_sent_again_joins_its_own_run() {
    let project = Project::committed(&[]);
    let mut server = project.serve_with(&[("PARALLEL_WAIT", "0")]);
    let first = server.call(json!({"items": ["echo one"]}));
    server.collect(first.run_id());
    let call = json!({"task": "gate go # {{answer}}", "items_file": "run:last"});
    let second = server.call(call.clone());
    assert_eq!(server.call(call).run_id(), second.run_id());
    assert_mentions(&server.refusal(json!({"items_file": "run:last"})), &["still running"]);
    project.open("go");
    server.collect(second.run_id()).assert_finished(1, 0);
}

#[test]
fn a_real_file_comes_before_a_run_or_a_ref() {
    let project = project();
    project.put("run:last", "from the file\n");
    project.put("changed:main", "");
    let mut server = project.serve();
    assert_eq!(server.call(json!({"items_file": "run:last"})).answers(), ["from the file"]);
    assert_eq!(server.call(json!({"items_glob": "changed:main"})).answers(), ["changed:main"]);
}

#[test]
fn changed_files_are_those_since_the_merge_base_each_with_its_diff() {
    let project = project();
    project.sh(
        "git checkout -qb topic; echo committed >>src/a.py; git mv 'old name.txt' 'nëw [1].txt'
        git commit -qam work; git checkout -q main; echo theirs >main-only; git add -A; git commit -qm main
        git checkout -q topic; echo uncommitted >>src/a.py; echo new >src/c.py; touch -d tomorrow src/b.py
        echo KEY=1 >.env; git config diff.external false; git config color.ui always",
    );
    let repository = project.repository();
    let mut server = project.serve();
    let reply = server.call(json!({"task": "{{item}}: {{diff}}", "items_glob": "changed:main"}));

    let names = |reply: &Reply| -> Vec<Value> {
        reply.results().iter().map(|it| it["item"].clone()).collect()
    };
    assert_eq!(names(&reply), ["nëw [1].txt", "src/a.py", "src/c.py"]);
    assert_mentions(reply.answers()[0], &["rename from old name.txt"]);
    assert_mentions(reply.answers()[1], &["\n+committed\n+uncommitted"]);
    assert_mentions(reply.answers()[2], &["\n+new"]);
    assert_mentions(&reply.warnings(), &[".env"]);
    assert_eq!(project.repository(), repository);

    project.sh("rm src/b.py");
    let reply = server.call(json!({"task": "{{diff}}", "items_glob": "changed:main src/[ab].py"}));
    assert_eq!(names(&reply), ["src/a.py", "src/b.py"]);
    let below =
        project.cli(&["--project", "src", "run", "--items-glob", "changed:HEAD", "--json"]).json();
    assert_eq!(
        array(&below["items"]).iter().map(|it| &it["item"]).collect::<Vec<_>>(),
        ["a.py", "b.py", "c.py"]
    );
}

#[test]
fn diffs_are_as_git_gives_them_and_take_no_more_processes_for_more_files() {
    let project = project();
    let git = system_tool("git");
    // The sandbox links to the real git, and a script must not be written through that link.
    std::fs::remove_file(project.bin.join("git")).unwrap();
    project.script("git", &format!(r#"echo >>"$HOME/gits"; exec {} "$@""#, git.display()));
    let changed = || {
        let arguments = ["--items-glob", "changed:main", "-t", "{{diff}}", "--dry-run", "--json"];
        let plan = project.cli(&[&["--project", "src", "run"], &arguments[..]].concat()).json();
        let diffs = array(&plan["items"]).iter().map(|item| string(&item["prompt"]));
        let processes = complete_lines(&project.home.join("gits")).len();
        put(&project.home.join("gits"), "");
        (diffs.collect::<String>(), processes)
    };
    project.sh(
        r#"cd src; for n in $(seq 250); do echo $n >old$n; done; echo 1 >'q"'; git add -A; git commit -qm more
        git config core.splitIndex true; echo 2 >>'q"'; rm a.py; ln -s b.py a.py; chmod +x b.py
        echo 'diff --git a/b.py b/b.py' >'new é'; : >empty; ln -s empty link; printf '\0' >tool; chmod +x tool"#,
    );
    put(&project.home.join("gits"), "");
    let (_, for_few) = changed();
    project.sh("cd src; for n in $(seq 250); do echo more >>old$n; echo new $n >new$n; done");
    let repository = project.repository();
    put(&project.home.join("gits"), "");
    let (diffs, for_many) = changed();

    assert!(for_few > 0 && for_many == for_few, "{for_few} processes, and then {for_many}");
    assert_eq!(project.repository(), repository);
    let by_git =
        project.sh("cd src; git add -N .; git -c core.quotePath=false diff --relative main");
    assert_eq!(diffs.trim_end(), by_git.trim_end());
}

/// Runs these items with an agent that always gives `answer`.
fn run_with_answer(project: &Project, mut call: Value, answer: Value) -> String {
    project.write("says-review", answer.to_string());
    call["task"] = "review".into();
    project.serve().call(call).run_id().to_owned()
}

#[test]
fn a_long_value_is_copied_into_elements_only_if_the_task_names_it() {
    let project = project();
    let item = |name| json!({"name": name, "body": "x".repeat(500_000), "team": "web"});
    let findings: Vec<_> = (0..300).map(|line| json!({"line": line})).collect();
    let call = json!({"items": [item("a"), item("b")]});
    let id = run_with_answer(&project, call, json!({"findings": findings}));
    let mut server = project.serve();
    let pilot =
        |task| json!({"task": task, "items_file": format!("run:{id}/findings"), "only": [301]});

    let reply = server.call(pilot("{{name}}:{{line}}"));
    assert_eq!(reply.results()[301]["answer"], "b:1");
    assert_eq!(reply.results()[301]["item"], r#"{"name":"b","team":"web","line":1}"#);
    assert_mentions(&reply.warnings(), &["does not name them: body."]);
    assert!(project.stored_text().len() < 10 << 20);
    assert_mentions(&server.refusal(pilot("{{body}} {{line}}")), &["items_file", "256 MiB"]);
}

#[test]
fn a_diff_that_was_cut_does_not_keep_its_findings_from_running() {
    let project = project();
    project.put("big.lock", "\"some\" line\n".repeat(100_000));
    let answer = json!({"findings": [{"line": 7}], "notes": "n".repeat(10_000)});
    let id = run_with_answer(&project, json!({"items_glob": "changed:main"}), answer);
    let mut server = project.serve();
    for (field, task) in [("/findings", "{{item}}:{{line}}"), ("", "{{item}}:7")] {
        let reply = server.call(json!({"task": task, "items_file": format!("run:{id}{field}")}));
        assert_eq!(reply.answers(), ["big.lock:7"]);
    }
    let call = json!({"task": "review\n{{diff}}", "items_file": format!("run:{id}/findings")});
    server.call(call).assert_finished(1, 0);
}

#[test]
fn an_answer_with_too_many_keys_is_refused() {
    let project = project();
    let answer = (0..10_000).map(|number| (format!("key{number}"), number)).collect();
    run_with_answer(&project, json!({"items": ["a"]}), answer);
    assert_mentions(&project.serve().refusal(json!({"items_file": "run:last"})), &["1000", "keys"]);
}

#[test]
fn a_pattern_that_matches_no_changed_file_says_so() {
    let project = project();
    project.put("src/a.py", "changed\n");
    let reply = project.serve().call(json!({"items_glob": "changed:main *.py"}));
    assert_mentions(&reply.text, &["1 file differs", "0 matching", "** crosses folders"]);
}

#[test]
fn a_refresh_does_not_take_the_runs_own_export_for_an_item() {
    for (glob, total) in [("changed:main", 1), ("**", 3)] {
        let project = project();
        project.put("src/a.py", "changed\n");
        let mut server = project.serve();
        server.call(json!({"items_glob": glob, "output_file": "review.csv"}));
        for _ in 0..2 {
            let reply = server.call(json!({"run_id": "last", "action": "refresh"}));
            assert_eq!([&reply.data["total"], &reply.data["reused"]], [total, total], "{glob}");
        }
    }
}
