//! Checked results and exports: `result_schema`, `output_file`, and files in to files out.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::paging::all_pages;
use crate::support::{
    Counts, Sandbox, assert_mentions, assert_omits, json_lines, put, string, text_of,
};

/// Keeps each prompt, and answers item N with the scratch file `answer-N`.
const SCRIPTED: &str = r#"cat >"$SCRATCH/prompt-$PARALLEL_ITEM_INDEX-$PARALLEL_ATTEMPT"
    cat "$SCRATCH/answer-$PARALLEL_ITEM_INDEX""#;

fn answering(answers: &[&str]) -> Sandbox {
    let sandbox = Sandbox::with_agent(SCRIPTED);
    for (index, answer) in answers.iter().enumerate() {
        sandbox.write(&format!("answer-{index}"), answer);
    }
    sandbox
}

fn score_schema() -> Value {
    json!({
        "type": "object",
        "properties": {"score": {"type": "integer"}, "label": {"type": "string"}},
        "required": ["score"],
    })
}

/// The rows of a CSV file in the project, header first.
fn rows(sandbox: &Sandbox, name: &str) -> Vec<Vec<String>> {
    let text = text_of(&sandbox.project.join(name));
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
    reader.deserialize().map(Result::unwrap).collect()
}

#[test]
fn a_thousand_csv_rows_become_a_checked_csv_in_one_small_call() {
    let sandbox = Sandbox::with_agent(
        r#"read -r _ id name
        printf 'Here it is: {"score": %s, "label": "%s/%s"}' "$PARALLEL_ITEM_INDEX" "$id" "$name""#,
    );
    let input: String = (0..1000).map(|row| format!("{row:04},\"Firm {row}, Ltd\"\n")).collect();
    put(&sandbox.project.join("firms.csv"), format!("id,name\n{input}"));
    let arguments = json!({
        "task": "Rate {{id}} {{name}}", "items_file": "firms.csv",
        "result_schema": score_schema().to_string(), "output_file": "rated.csv",
    });
    assert!(arguments.to_string().len() < 1000);
    let mut server = sandbox.serve();

    let reply = server.call(arguments);

    reply.assert_finished(1000, 0);
    let (rows, shown) = (rows(&sandbox, "rated.csv"), all_pages(&mut server, &reply));
    assert_eq!(rows[0], ["index", "id", "name", "score", "label", "status", "reason", "detail"]);
    assert_eq!(rows.len(), 1001);
    for (index, row) in rows[1..].iter().enumerate() {
        let (id, name) = (format!("{index:04}"), format!("Firm {index}, Ltd"));
        let (number, label) = (index.to_string(), format!("{id}/{name}"));
        assert_eq!(*row, [&number, &id, &name, &number, &label, "completed", "", ""]);
        assert_eq!(shown[index]["result"], json!({"score": index, "label": label}));
    }
    assert_eq!(sandbox.launches(), Vec::from_iter(0..1000));
}

#[test]
fn the_schema_is_in_the_prompt_and_json_is_found_bare_fenced_or_in_prose() {
    let answers = [
        r#"{"score": 0}"#,
        "Done.\n```json\n{\"score\": 1}\n```\nAnything else?",
        r#"I read [the notes] and {some more}. So: {"score": 2}. Thanks!"#,
        r#"It is {"score": 3, "label": "a } and a \" inside"} I think"#,
    ];
    let sandbox = answering(&answers);

    let reply = sandbox
        .serve()
        .call(json!({"items": ["a", "b", "c", "d"], "result_schema": score_schema()}));

    reply.assert_finished(4, 0);
    assert_mentions(&sandbox.read("prompt-0-1"), &[r#""score""#, r#""integer""#, r#""required""#]);
    assert_eq!(reply.item(3)["result"]["label"], "a } and a \" inside");
    for (index, stored) in reply.results().iter().enumerate() {
        let shown = reply.item(index);
        assert_eq!(shown["result"]["score"], index);
        assert!(shown.get("answer").is_none(), "{shown}");
        assert_eq!(stored["result"], shown["result"]);
        assert_eq!(stored["answer"], answers[index]);
    }
}

#[test]
fn a_miss_is_tried_again_with_the_validators_message() {
    let sandbox = Sandbox::with_agent(
        r#"cat >"$SCRATCH/prompt-$PARALLEL_ATTEMPT"
        case $PARALLEL_ATTEMPT in 1) echo '{"score": "high"}';; *) echo '{"score": 9}';; esac"#,
    );

    let reply = sandbox.serve().call(json!({"items": ["a"], "result_schema": score_schema()}));

    reply.assert_finished(1, 0);
    assert_eq!(reply.item(0)["result"], json!({"score": 9}));
    assert_eq!(reply.item(0)["attempts"], 2);
    assert_omits(&sandbox.read("prompt-1"), &["is not of type"]);
    assert_mentions(&sandbox.read("prompt-2"), &[r#""high" is not of type "integer""#]);
}

#[test]
fn an_answer_that_never_matches_fails_with_no_result() {
    let sandbox = answering(&[r#"{"score": 1}"#, r#"{"label": "x"}"#, "I could not tell."]);

    let reply =
        sandbox.serve().call(json!({"items": ["a", "b", "c"], "result_schema": score_schema()}));

    reply.assert_finished(1, 2);
    assert_mentions(string(&reply.item(1)["detail"]), &["score", "required"]);
    for index in [1, 2] {
        assert!(reply.failed_item(index, "invalid_result").get("result").is_none());
    }
    assert_eq!(sandbox.launches(), [0, 1, 1, 2, 2]);
}

#[test]
fn a_reference_within_the_schema_is_followed() {
    let sandbox = answering(&[r#"{"score": 1}"#, r#"{"score": "one"}"#]);
    let schema = json!({
        "properties": {"score": {"$ref": "#/$defs/whole"}}, "$defs": {"whole": {"type": "integer"}},
    });

    let reply = sandbox.serve().call(json!({"items": ["a", "b"], "result_schema": schema}));

    reply.assert_finished(1, 1);
    reply.failed_item(1, "invalid_result");
}

#[test]
fn an_unusable_schema_refuses_the_call_and_nothing_is_fetched() {
    let sandbox = answering(&["{}"]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let file = sandbox.write("schema.json", score_schema().to_string());
    let deep = (0..70).fold(json!({}), |inner, _| json!({"items": inner}));
    let cases = [
        (json!({"$ref": format!("http://{}/s.json", listener.local_addr().unwrap())}), "ref"),
        (json!({"$ref": format!("file://{}", file.display())}), "ref"),
        (json!({"type": "whole number"}), "whole number"),
        (deep, "64"),
        (json!({"description": "x".repeat(64 << 10)}), "64"),
    ];
    let mut server = sandbox.serve();

    for (schema, cause) in cases {
        let refusal = server.refusal(json!({"items": ["a"], "result_schema": schema.to_string()}));
        assert_mentions(&refusal, &["result_schema", cause]);
    }
    let not_json = server.refusal(json!({"items": ["a"], "result_schema": "{\"type\": "}));

    assert_mentions(&not_json, &["result_schema"]);
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert!(sandbox.launches().is_empty());
}

#[test]
fn a_csv_has_a_row_for_every_item_whatever_became_of_it() {
    let sandbox = answering(&["two\nlines, \"quoted\"", ""]);

    let reply = sandbox
        .serve()
        .call(json!({"items": ["a", "b", "c"], "only": [0, 1], "output_file": "out.csv"}));

    assert!(string(&reply.data["output_file"]).ends_with("out.csv"));
    assert_mentions(&reply.text, &["out.csv"]);
    let expected = [
        ["index", "item", "answer", "status", "reason", "detail"],
        ["0", "a", "two\nlines, \"quoted\"", "completed", "", ""],
        ["1", "b", "", "failed", "no_answer", "the answer was empty"],
        ["2", "c", "", "pending", "", ""],
    ];
    assert_eq!(rows(&sandbox, "out.csv"), expected);
}

#[test]
fn a_later_column_whose_name_clashes_gets_a_prefix() {
    let sandbox = answering(&[r#"{"score": 7, "label": "new"}"#]);

    sandbox.serve().call(json!({
        "items": [{"label": "old", "status": "open"}],
        "result_schema": score_schema(), "output_file": "out.csv",
    }));

    let expected = [
        ["index", "label", "status", "score", "result_label", "result_status", "reason", "detail"],
        ["0", "old", "open", "7", "new", "completed", "", ""],
    ];
    assert_eq!(rows(&sandbox, "out.csv"), expected);
}

#[test]
fn text_that_looks_like_a_formula_stays_text_in_csv_and_is_untouched_in_json_lines() {
    let texts = ["=1+1", "+A1", "-1+SUM(A1:A2)", "@sum"];
    let answers = texts.map(|text| json!({"score": -5, "label": text}).to_string());
    let sandbox = answering(&answers.each_ref().map(String::as_str));
    let mut server = sandbox.serve();

    server.call(json!({"items": texts, "result_schema": score_schema(), "output_file": "o.csv"}));
    server.call(json!({"run_id": "last", "output_file": "o.jsonl"}));

    let (rows, lines) = (rows(&sandbox, "o.csv"), json_lines(&sandbox.project.join("o.jsonl")));
    for (index, text) in texts.into_iter().enumerate() {
        let guarded = format!("'{text}");
        assert_eq!(rows[index + 1][1..4], [&guarded, "-5", &guarded]);
        let expected = json!({
            "index": index, "item": text, "score": -5, "label": text,
            "status": "completed", "reason": null, "detail": null,
        });
        assert_eq!(lines[index], expected);
    }
}

#[test]
fn an_output_file_outside_the_project_in_git_or_of_another_kind_is_refused() {
    let sandbox = answering(&["done"]);
    let (project, outside) = (&sandbox.project, sandbox.scratch.join("out.csv"));
    fs::create_dir(project.join(".git")).unwrap();
    symlink(&sandbox.scratch, project.join("away")).unwrap();
    symlink(project.join(".git"), project.join("inner")).unwrap();
    symlink(&outside, project.join("dangling.csv")).unwrap();
    let mut server = sandbox.serve();

    for path in [
        "../scratch/out.csv",
        outside.to_str().unwrap(),
        "away/out.csv",
        "dangling.csv",
        ".git/out.csv",
        "inner/out.csv",
        "out.pdf",
    ] {
        let refusal = server.refusal(json!({"items": ["a"], "output_file": path}));
        assert_mentions(&refusal, &["output_file"]);
    }

    assert!(!outside.exists() && !project.join(".git/out.csv").exists());
    assert!(sandbox.launches().is_empty());
    server.call(json!({"items": ["a"], "output_file": project.join("out.csv")}));
    assert_eq!(rows(&sandbox, "out.csv").len(), 2);
}

#[test]
fn a_file_that_the_user_or_another_run_wrote_is_never_overwritten() {
    let sandbox = answering(&["done"]);
    put(&sandbox.project.join("mine.csv"), "precious\n");
    let mut server = sandbox.serve();
    server.call(json!({"items": ["a"], "output_file": "theirs.csv"}));
    server.call(json!({"items": ["b"]}));

    for name in ["mine.csv", "theirs.csv"] {
        let before = text_of(&sandbox.project.join(name));
        let new_run = server.refusal(json!({"items": ["c"], "output_file": name}));
        let export = server.refusal(json!({"run_id": "last", "output_file": name}));
        assert_mentions(&new_run, &["output_file", name]);
        assert_mentions(&export, &["output_file", name]);
        assert_eq!(text_of(&sandbox.project.join(name)), before);
    }
    assert_eq!(sandbox.launches(), [0, 0]);
}

#[test]
fn a_file_that_appears_during_the_run_is_kept_and_so_are_the_results() {
    let sandbox = Sandbox::with_agent("mark waiting; gate finish; echo done");
    let mut server = sandbox.serve();
    let call = server.start(json!({"items": ["a"], "output_file": "out.csv"}));
    sandbox.wait_for_marks("waiting", 1);
    put(&sandbox.project.join("out.csv"), "precious\n");

    sandbox.open("finish");

    let reply = server.reply(call);
    assert_eq!(reply.answers(), ["done"]);
    assert_mentions(&reply.data["warnings"].to_string(), &["out.csv"]);
    assert_eq!(text_of(&sandbox.project.join("out.csv")), "precious\n");
}

#[test]
fn an_export_launches_nothing_and_may_be_repeated() {
    let sandbox = answering(&["first", "second"]);
    let pilot = sandbox.serve().call(json!({"items": ["a", "b"], "only": [0]}));

    for _ in 0..2 {
        let reply =
            sandbox.serve().call(json!({"run_id": pilot.run_id(), "output_file": "out.csv"}));
        reply.assert_stopped("pilot", Counts::ended(1, 0).pending(1));
        assert!(string(&reply.data["output_file"]).ends_with("out.csv"));
        assert_eq!(rows(&sandbox, "out.csv")[1], ["0", "a", "first", "completed", "", ""]);
    }
    assert_eq!(sandbox.launches(), [0]);
}

#[test]
fn a_retry_rewrites_the_output_file_unless_it_was_edited() {
    let sandbox = answering(&["first", "second", "third"]);
    sandbox.serve().call(json!({"items": ["a", "b", "c"], "only": [0], "output_file": "out.csv"}));
    let (mut server, path) = (sandbox.serve(), sandbox.project.join("out.csv"));

    server.call(json!({"run_id": "last", "action": "retry", "only": [1]}));
    let answers: Vec<_> = rows(&sandbox, "out.csv").into_iter().map(|row| row[2].clone()).collect();
    assert_eq!(answers, ["answer", "first", "second", ""]);

    let edited = text_of(&path).replace("first", "FIRST");
    put(&path, &edited);
    let refusal = server.refusal(json!({"run_id": "last", "action": "retry"}));

    assert_mentions(&refusal, &["out.csv"]);
    assert_eq!(text_of(&path), edited);
    assert_eq!(sandbox.launches(), [0, 1]);
}

#[test]
fn the_run_command_takes_a_glob_a_schema_and_an_output_file() {
    let sandbox = answering(&[r#"{"score": 1}"#, r#"{"score": 2}"#]);
    for name in ["notes/b.md", "notes/a.md", "notes/c.txt"] {
        put(&sandbox.project.join(name), "text");
    }
    let schema = score_schema().to_string();
    let source = ["run", "--task", "Rate {{item}}", "--items-glob", "notes/*.md"];
    let results = ["--result-schema", &schema, "--output-file", "out.csv"];

    sandbox.cli(&[&source[..], &results].concat()).expect_code(0);

    let expected = [
        ["0", "notes/a.md", "1", "", "completed", "", ""],
        ["1", "notes/b.md", "2", "", "completed", "", ""],
    ];
    assert_eq!(rows(&sandbox, "out.csv")[1..], expected);
}

#[test]
fn a_dry_run_prints_the_count_and_the_first_prompt_and_leaves_no_trace() {
    let sandbox = answering(&[]);
    let input: String = (0..37).map(|row| format!("firm-{row},Oslo\n")).collect();
    put(&sandbox.project.join("firms.csv"), format!("name,city\n{input}"));
    let source = ["run", "--task", "Find {{name}} in {{city}}", "--items-file", "firms.csv"];

    let printed = sandbox
        .cli(&[&source[..], &["--output-file", "out.csv", "--dry-run"]].concat())
        .expect_code(0);

    assert_mentions(&printed.stdout, &["37", "Find firm-0 in Oslo"]);
    assert_omits(&printed.stdout, &["firm-1"]);
    assert!(sandbox.launches().is_empty());
    assert!(!sandbox.state.join("runs").exists() && !sandbox.project.join("out.csv").exists());
}

#[test]
fn a_fenced_value_and_another_that_ends_the_answer_are_ambiguous() {
    let sandbox = Sandbox::with_agent(r#"cat "$SCRATCH/answer""#);
    sandbox.write("answer", "```json\n{\"spam\": true}\n```\nOn reflection:\n{\"spam\": false}\n");
    let reply = sandbox.serve().call(json!({"items": ["a"], "result_schema": {"type": "object"}}));
    assert_mentions(string(&reply.failed_item(0, "invalid_result")["detail"]), &["more than one"]);
}
