//! The subagent gets what the caller meant: every value, every file and every row, or none is paid for.

use encoding_rs::WINDOWS_1252;
use serde_json::{Value, json};

use crate::item_sources::{assert_reads, assert_refused, sandbox_with};
use crate::support::project::Project;
use crate::support::*;

#[test]
fn a_placeholder_reaches_into_a_value() {
    let line = r#"{"id": 1, "ticket": {"body": "REFUND", "tags": ["a", {"Unit Price": 1.10}]}}"#;
    assert_reads("t.jsonl", line, "Label {{id}}: {{ticket.body}}", &["Label 1: REFUND"]);
    let task = "{{ticket.tags[0]}} {{ticket.tags.1.unit_price}} {{item.ticket.body}}";
    assert_reads("t.jsonl", line, task, &["a 1.10 REFUND"]);
    assert_reads("t.jsonl", r#"{"a.b": "flat", "a": {"b": "deep"}}"#, "{{a.b}}", &["flat"]);

    let sandbox = sandbox_with("t.jsonl", line);
    let mut server = sandbox.serve();
    for typo in ["ticket.bdy", "tiket.body", "id.x"] {
        let call = json!({"items_file": "t.jsonl", "task": format!("{{{{id}}}} {{{{{typo}}}}}")});
        assert_mentions(&server.refusal(call), &[typo]);
    }
    let plain = json!({"items": ["a.py"], "task": "Review {{file}}"});
    assert_mentions(&server.refusal(plain), &["{{file}}", "item"]);
    assert!(sandbox.launches().is_empty());
}

#[test]
fn an_item_without_its_value_fails_with_no_launch() {
    for (name, text, task) in [
        ("t.jsonl", "{\"text\":\"a\"}\n{\"id\":2}\n{\"text\":\"c\"}", "Classify: {{text}}"),
        ("t.json", r#"[{"id":1,"text":"a"},{"id":2},{"id":3,"text":""}]"#, "{{id}}: {{text}}"),
        ("t.json", r#"[{"text":"a"},{"text":null},{"text":"c"}]"#, "Classify: {{text}}"),
        ("t.json", r#"[{"text":{"a":1}},{"text":{}},{"text":{"a":3}}]"#, "Do {{text.a}}"),
        ("t.csv", "id,text\n1,a\n2,\n3,c\n", "Classify: {{text}}"),
    ] {
        let sandbox = sandbox_with(name, text);
        let reply = sandbox.serve().call(json!({"items_file": name, "task": task}));
        assert_second_item_lacks_text(&reply);
        assert!(!sandbox.launches().contains(&1), "{text}");
    }
}

#[test]
fn an_item_without_its_value_fails_alone_in_a_batch() {
    let sandbox = Sandbox::with_agent("cat");
    let items = json!([{"text": "a"}, {"id": 2}, {"text": "c"}]);
    let call = json!({"items": items, "task": "Do {{text}}", "batch_size": 3});
    assert_second_item_lacks_text(&sandbox.serve().call(call));
}

#[test]
fn an_agent_that_cannot_read_is_sent_the_files_content() {
    for tools in ["[]", "['list']"] {
        let sandbox = sandbox_with("memos/a.txt", "text");
        sandbox.configure(&format!(
            "[agents.bare]\npreset = 'builtin'\nmodel = 'm'\nbase_url = 'http://127.0.0.1:1/v1'\ntools = {tools}"
        ));
        let dry_run = |source: &[&str]| {
            sandbox
                .cli(&[&["run", "--dry-run", "--agent", "bare", "-t", "Sum up"], source].concat())
        };
        for source in [&["--items-glob", "memos/*.txt"][..], &["memos/a.txt"]] {
            assert_mentions(&dry_run(source).stdout, &["[content of memos/a.txt]"]);
        }
        assert_omits(&dry_run(&["a text"]).expect_code(0).stdout, &["content of"]);
    }
}

#[test]
fn changed_files_leave_out_what_the_remote_branch_has() {
    for link in ["git branch -q -u theirs main", "git update-ref refs/remotes/origin/main theirs"] {
        let project = Project::committed(&[("a", "")]);
        project.sh(&format!(
            "git checkout -qb theirs; touch b c; git add -A; git commit -qm theirs; {link}
             git checkout -qb mine; touch own; git add -A; git commit -qm mine"
        ));
        let reply =
            project.serve().call(json!({"items_glob": "changed:main", "task": "echo {{item}}"}));
        assert_eq!(reply.answers(), ["own"], "{link}");
    }
}

#[test]
fn a_glob_takes_any_case_of_an_extension_and_counts_what_it_leaves_out() {
    let sandbox = sandbox_with(".gitignore", "*old*\n");
    for name in ["a.jpg", "b.JPG", "c.jpg", "old.jpg", "IMG.png", "img.png"] {
        put(&sandbox.project.join("scans").join(name), "");
    }
    let reply = sandbox.serve().call(json!({"items_glob": "scans/*.jpg"}));
    assert_eq!(reply.answers(), ["scans/a.jpg", "scans/b.JPG", "scans/c.jpg"]);
    assert_mentions(string(&reply.data["source"]), &["1 ignored (scans/old.jpg)"]);

    put(&sandbox.project.join("scans/A2.jpg"), "");
    let reply = sandbox.serve().call(json!({"items_glob": "scans/a*"}));
    assert_mentions(string(&reply.data["source"]), &["1 in another letter case (scans/A2.jpg)"]);
}

#[test]
fn a_glob_ignores_only_what_git_does() {
    let project = Project::committed(&[("docs/draft.md", ""), ("docs/kept.md", "")]);
    project.sh("echo 'draft*' >../.gitignore; echo 'kept*' >.gitignore; touch docs/draft2.md docs/kept2.md");
    let reply = project.serve().call(json!({"items_glob": "docs/*.md", "task": "echo {{item}}"}));
    assert_eq!(reply.answers(), ["docs/draft.md", "docs/draft2.md", "docs/kept.md"]);
}

#[test]
fn the_retry_that_a_pilot_of_a_long_table_suggests_is_accepted() {
    let sandbox = sandbox_with("t.csv", format!("id,text\n{}", "1,a\n".repeat(3000)));
    // The first failures stop the run, so that the test launches few subagents.
    sandbox.agent("picky", r#"[ "$PARALLEL_ITEM_INDEX" = 0 ] && echo fine"#);
    let mut server = sandbox.serve();
    let pilot = server.call(json!({"items_file": "t.csv", "agent": "picky", "only": [0]}));
    let next = string(&pilot.data["next"]);
    let mut calls =
        serde_json::Deserializer::from_str(&next[next.find('{').unwrap()..]).into_iter();
    let call: Value = calls.next().unwrap().unwrap();
    assert_eq!(array(&call["only"]).len(), 500);

    assert_eq!(server.call(call).data["stop_reason"], "repeated_failure");
    assert!(sandbox.launches().contains(&1));
}

#[test]
fn a_table_that_may_have_no_header_is_refused_until_that_is_settled() {
    for text in [
        "T-1,Refund please\nT-2,Late again\nT-3,Wrong size\n",
        "Ada,Paris\nBob,Rome\n",
        "apple\npear\nplum\n",
        "2026-03-01,Wrong address\n2026-03-02,Late\n",
    ] {
        assert_refused("t.csv", text, &["line 1", "first item", "name one of its columns"]);
    }
    assert_refused("t.csv", "Who,,What\nid,name,cost\n1,Ada,2\n", &["line 2 is ambiguous"]);
    assert_reads("t.csv", "fruit\napple\n", "{{fruit}}", &["apple"]);
    assert_reads("t.csv", "Nr,Grund\n1,Late\n", "{{item}}", &[r#"{"Nr":"1","Grund":"Late"}"#]);
}

#[test]
fn ditto_marks_and_totals_are_refused_by_line() {
    for (text, line) in [
        ("id,team\n1,web\n2,\"\n3,\"\n", "lines 3 to 4"),
        ("name,team,note\nAda,web,x\nBob,\",late, again\n3M,\",y\n", "lines 3 to 4"),
        ("part,count\nnut,1\nbolt,2\nTotal,3\n", "line 4"),
        ("part,count\nnut,1\nSubtotal,1\nbolt,2\n", "line 3"),
        ("id,part,cost\n1,nut,2\n,Grand total:,$2.00\n", "line 3"),
    ] {
        assert_refused("t.csv", text, &[line, "ambiguous"]);
    }
    assert_reads("t.csv", "name,kind\nmin,function\nsum,function\n", "{{name}}", &["min", "sum"]);
    assert_reads("t.csv", "id,text\n1,\"Hi\nI paid 1,000\"\n", "{{text}}", &["Hi\nI paid 1,000"]);
}

#[test]
fn a_legacy_encoding_is_read_rightly_or_refused() {
    for text in ["Refund of £20", "¥500", "£20 at the café", "¿Que?", "5 m³", "¼ cup", "± 3"]
    {
        let bytes = WINDOWS_1252.encode(&format!("id,text\n1,{text}\n")).0.into_owned();
        let arguments = ["run", "--items-file", "t.csv", "-t", "{{text}}", "--dry-run"];
        let shown = sandbox_with("t.csv", bytes).cli(&arguments);
        if !shown.stdout.contains(text) {
            assert_mentions(&shown.stderr, &["windows-1252", "UTF-8"]);
        }
    }
    let mixed = b"id,text\n1,caf\xe9 cr\xe8me br\xfbl\xe9e\n2,caf\xc3\xa9\n";
    assert_refused("t.csv", mixed, &["line 2", "UTF-8"]);
}

#[track_caller]
fn assert_second_item_lacks_text(reply: &Reply) {
    assert_eq!(reply.data["completed"], 2, "{}", reply.text);
    assert_eq!(reply.data["launched"], 2, "{}", reply.text);
    assert_mentions(
        string(&reply.failed_item(1, "spawn_error")["detail"]),
        &["no value for {{text"],
    );
}
