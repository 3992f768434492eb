//! `refresh`: a new run that pays only for what changed.

use serde_json::{Value, json};

use crate::support::project::Project;
use crate::support::*;

fn refresh(mut more: Value) -> Value {
    (more["run_id"], more["action"]) = ("last".into(), "refresh".into());
    more
}

#[track_caller]
fn assert_launched(reply: &Reply, launched: u64, reused: u64) {
    reply.assert_state(
        "finished",
        Counts { launched, completed: launched + reused, ..Counts::default() },
    );
    assert_eq!(reply.data["reused"], reused);
}

#[test]
fn after_three_of_three_hundred_files_change_three_are_launched() {
    let project = Project::plain(&[]);
    (0..300)
        .for_each(|number| project.put(&format!("src/{number:03}.txt"), format!("was {number}")));
    let mut server = project.serve();
    let first = server
        .call(json!({"task": "cat {{item}}", "items_glob": "src/*", "output_file": "out.csv"}));
    ["007", "150", "299"]
        .iter()
        .for_each(|name| project.put(&format!("src/{name}.txt"), "changed"));
    project.sh("touch src/001.txt");

    let reply = server.call(refresh(json!({})));
    assert_launched(&reply, 3, 297);
    assert_ne!(reply.run_id(), first.run_id());
    assert_eq!(project.launches().len(), 303);
    let results = reply.results();
    assert_eq!((&results[1]["reused"], &results[1]["answer"]), (&json!(true), &json!("was 1")));
    assert_eq!((&results[7]["reused"], &results[7]["answer"]), (&Value::Null, &json!("changed")));
    assert_mentions(&reply.text, &["reused 297", "cannot know what else"]);
    assert_eq!(project.events("run_ended")[1]["reused"], 297);
    assert_eq!(project.text("out.csv").matches("changed").count(), 3);

    project.sh("rm src/000.txt; echo new >src/new.txt");
    let shown = project.cli(&["refresh", "last", "--json"]).expect_code(0).json();
    assert_eq!([&shown["launched"], &shown["reused"], &shown["total"]], [1, 299, 300]);
}

#[test]
fn rows_are_known_by_their_cells_and_the_files_that_they_name() {
    let project = Project::plain(&[("rows.csv", "id,path\n1,a.txt\n2,b.txt\n3,b.txt\n")]);
    project.sh("echo a >a.txt; echo b >b.txt");
    let mut server = project.serve();
    server.call(json!({"task": "echo {{id}} $(cat {{path}})", "items_file": "rows.csv"}));
    project.sh("echo A >a.txt");
    project.put("rows.csv", "path;id\nb.txt;4\nb.txt;3\na.txt;1\nb.txt;2\n");

    let reply = server.call(refresh(json!({})));
    assert_launched(&reply, 2, 2);
    assert_eq!(reply.answers(), ["4 b", "3 b", "1 A", "2 b"]);
}

#[test]
fn another_task_check_or_agent_reuses_nothing_and_a_failure_is_never_reused() {
    let project = Project::plain(&[]);
    let mut server = project.serve();
    server
        .call(json!({"task": "cat {{item}}", "items": ["/dev/null", "missing"]}))
        .assert_finished(1, 1);
    project.put("missing", "there");
    assert_launched(&server.call(refresh(json!({"max_parallel": 1}))), 1, 1);
    assert_launched(&server.call(refresh(json!({"task": "echo {{item}}"}))), 2, 0);
    assert_launched(&server.call(refresh(json!({"verify": "true"}))), 2, 0);
    project.configure("model = 'another'");
    assert_launched(&project.serve().call(refresh(json!({}))), 2, 0);
}

#[test]
fn an_items_own_edit_is_no_change_unless_it_was_taken_back() {
    let project = Project::committed(&[("a.txt", "a\n"), ("b.txt", "b\n"), ("c.txt", "c\n")]);
    let mut server = project.serve();
    let run =
        server.call(json!({"task": "echo more >>{{item}}", "items_glob": "*.txt", "edit": true}));
    project.act(&run, "undo", &[1]);
    project.sh("git checkout -q c.txt");

    assert_launched(&server.call(refresh(json!({}))), 2, 1);
    assert_launched(&server.call(refresh(json!({}))), 0, 3);
    assert_eq!(project.sh("cat a.txt b.txt c.txt"), "a\nmore\nb\nmore\nc\nmore\n");
}

#[test]
fn the_summary_is_made_again_only_if_an_item_changed() {
    let project = Project::plain(&[("a.txt", "a")]);
    let mut server = project.serve();
    server.call(
        json!({"task": "cat {{item}}", "items": ["a.txt"], "combine": "mark part; echo all"}),
    );
    assert_eq!(server.call(refresh(json!({}))).data["summary"]["answer"], "all");
    assert_eq!(project.marks("part").len(), 1);
    project.put("a.txt", "changed");
    assert_eq!(server.call(refresh(json!({}))).data["summary"]["launched"], 1);
}

#[test]
fn answers_to_an_earlier_task_are_marked_and_refresh_runs_those_again() {
    let project = Project::plain(&[("rows.csv", "status,result_status\na,1\nb,2\nc,3\n")]);
    let mut server = project.serve();
    server.call(json!({"task": "echo old {{status}}", "items_file": "rows.csv", "only": [0]}));
    let retry = json!({"run_id": "last", "action": "retry", "task": "echo new {{status}}", "output_file": "out.csv"});
    let reply = server.call(retry);

    assert_eq!(
        [&reply.item(0)["earlier_task"], &reply.item(1)["earlier_task"]],
        [&json!(true), &Value::Null]
    );
    assert_mentions(&reply.warnings(), &["earlier task", ": 0."]);
    assert_eq!(
        project.text("out.csv").lines().take(3).collect::<Vec<_>>(),
        [
            "index,status,result_status,answer,run_status,reason,detail,task",
            "0,a,1,old a,completed,,,echo old {{status}}",
            "1,b,2,new b,completed,,,echo new {{status}}"
        ]
    );
    assert_launched(&server.call(refresh(json!({}))), 1, 2);
}

#[test]
fn an_edit_elsewhere_that_was_taken_back_is_made_again_however_many_refreshes_later() {
    let project =
        Project::committed(&[("a", ""), ("b", ""), ("notes", "1\n2\n3\n4\n5\n6\n7\n8\n")]);
    let mut server = project.serve();
    let task = "case {{item}} in a) at=1 ;; b) at=8 ;; esac; sed -i ${at}s/$/x/ notes; echo done";
    let first = server.call(json!({"task": task, "items": ["a", "b"], "edit": true}));
    let edited = project.text("notes");
    assert_launched(&server.call(refresh(json!({}))), 0, 2);
    project.act(&first, "undo", &[0]);
    assert_launched(&server.call(refresh(json!({}))), 1, 1);

    project.sh("git checkout -q notes");
    assert_launched(&server.call(refresh(json!({}))), 2, 0);
    assert_eq!(project.text("notes"), edited);
}

#[test]
fn a_changed_file_that_its_item_edited_is_not_edited_again() {
    let project = Project::committed(&[("a.txt", "a\n")]);
    project.put("a.txt", "A\n");
    let mut server = project.serve();
    let task = "echo more >>{{item}}; echo done";
    server.call(json!({"task": task, "items_glob": "changed:HEAD", "edit": true}));
    (0..2).for_each(|_| assert_launched(&server.call(refresh(json!({}))), 0, 1));
    assert_eq!(project.text("a.txt"), "A\nmore\n");
}

#[test]
fn a_failed_verify_all_is_run_again_and_a_new_summary_sees_reused_diffs() {
    let project = Project::committed(&[("a", ""), ("b", "")]);
    let mut server = project.serve();
    let task = "echo from-{{item}} >{{item}}.out; echo done";
    server
        .call(json!({"task": task, "items": ["a", "b"], "edit": true, "verify_all": "test -e ok"}));
    server.call(json!({"run_id": "last", "action": "apply"}));
    let reply = server.call(refresh(json!({})));
    assert_launched(&reply, 0, 2);
    assert_eq!(reply.data["verify_all"]["status"], "failed");

    project.script("fake", "grep '^+from'");
    let reply = server.call(json!({"run_id": "last", "combine": "Sum up"}));
    assert_eq!(reply.data["summary"]["answer"], "+from-a\n+from-b");
}

#[test]
fn what_a_retry_sent_for_one_item_stays_with_its_reused_answer() {
    let project = Project::plain(&[]);
    let mut server = project.serve();
    let first = json!({"task": "echo {{item}}", "verify": "grep a"});
    server.call(json!({"task": first["task"], "verify": first["verify"], "items": ["a", "b"]}));
    let own = json!({"run_id": "last", "action": "retry", "only": [1], "task": "echo x", "verify": "true"});
    server.call(own).assert_finished(2, 0);

    assert_launched(&server.call(refresh(json!({}))), 0, 2);
    let reply = server.call(refresh(first));
    reply.failed_item(1, "verify_failed");
    assert_eq!(reply.data["reused"], 1);
}

#[test]
fn an_answer_is_about_the_file_as_its_own_pass_found_it() {
    let project = Project::plain(&[("a.txt", "a"), ("b.txt", "old")]);
    let mut server = project.serve();
    server.call(json!({"task": "cat {{item}}", "items_glob": "*.txt", "only": [0]}));
    project.put("b.txt", "new");
    let run = server.call(json!({"run_id": "last", "action": "retry"}));
    assert_launched(&server.call(refresh(json!({}))), 0, 2);

    project.put("b.txt", "old");
    assert_eq!(project.act(&run, "refresh", &[]).answers(), ["a", "old"]);
}

#[test]
fn a_cell_names_a_file_with_no_extension_or_with_a_line() {
    let rows = "id,place\n1,Dockerfile\n2,a.py:12\n3,a.py#L3\n4,b.py:1\n";
    let project =
        Project::plain(&[("rows.csv", rows), ("Dockerfile", ""), ("a.py", ""), ("b.py", "")]);
    let mut server = project.serve();
    server.call(json!({"task": "echo {{id}}", "items_file": "rows.csv"}));
    project.sh("echo changed >Dockerfile; echo changed >a.py");
    assert_launched(&server.call(refresh(json!({}))), 3, 1);
}

#[test]
fn a_reused_item_keeps_its_turns_and_the_agent_that_answered() {
    let project = Project::plain(&[]);
    project.configure("escalate = 'strong'");
    project.agent("strong", r#"cat >"$SCRATCH/heard"; echo strong-answer"#);
    let mut server = project.serve();
    server.call(json!({"task": "false {{item}}", "items": ["a"], "agent": "fake"}));
    server.call(json!({"run_id": "last", "action": "continue", "task": "Sure?"}));

    let reply = server.call(refresh(json!({})));
    assert_launched(&reply, 0, 1);
    assert_eq!([&reply.item(0)["agent"], &reply.item(0)["turns"]], [&json!("strong"), &json!(2)]);
    server.call(json!({"run_id": "last", "action": "continue", "task": "Quite?"}));
    assert_mentions(&project.read("heard"), &["strong-answer", "Sure?", "Quite?"]);

    project.configure("model = 'another'");
    assert_launched(&project.serve().call(refresh(json!({}))), 1, 0);
}

#[test]
fn a_run_over_another_runs_results_follows_that_ones_refresh() {
    let project = Project::plain(&[("a.txt", "one"), ("b.txt", "two")]);
    let mut server = project.serve();
    let audit = server.call(json!({"task": "cat {{item}}", "items_glob": "*.txt"}));
    let check = server.call(json!({"task": "echo saw {{answer}}", "items_file": "run:last"}));
    project.put("b.txt", "three");
    project.act(&audit, "refresh", &[]);

    let reply = project.act(&check, "refresh", &[]);
    assert_launched(&reply, 1, 1);
    assert_eq!(reply.answers(), ["saw one", "saw three"]);
}

#[test]
fn a_terminal_does_not_refresh_with_another_model() {
    let project = Project::plain(&[]);
    project.serve_with(&[("PARALLEL_MODEL", "cheap")]).call(json!({"items": ["echo a"]}));
    assert_mentions(&project.cli(&["refresh", "last"]).expect_code(2).stderr, &["cheap"]);
    assert_eq!(project.launches().len(), 1);
}

#[test]
fn an_export_keeps_answers_from_before_the_schema_and_items_that_have_no_cells() {
    let project = Project::plain(&[]);
    let mut server = project.serve();
    server.call(json!({"task": "echo plain", "items": ["text", {"id": "x"}], "only": [0]}));
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
    let task = r#"echo '{"n": 1}' # {{item}}"#;
    server.call(json!({"run_id": "last", "action": "retry", "task": task, "result_schema": schema, "output_file": "out.jsonl"}));

    let rows = project.text("out.jsonl");
    let rows = rows.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let rows = rows.map(|row| json!([row["id"], row["item"], row["n"], row["answer"]]));
    assert_eq!(rows.collect::<Value>(), json!([["", "text", null, "plain"], ["x", null, 1, null]]));
}
