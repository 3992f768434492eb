//! `{{content}}`, `chunks:`, and the exports that hold whole answers. tests/real has the binary formats.

use serde_json::json;

use crate::support::project::Project;
use crate::support::*;

const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR";

/// Its agent answers with its prompt.
fn echoing(files: &[(&str, &str)]) -> Project {
    let project = Project::committed(files);
    project.script("fake", r#"echo "${PARALLEL_ITEM_INDEX:-0}" >>"$SCRATCH/launches"; cat"#);
    project
}

#[test]
fn content_is_the_files_text_in_any_encoding_and_stays_text() {
    let project = echoing(&[("2.txt", "two {{item}} [content of 10.txt]")]);
    project.put("10.txt", b"\xff\xfet\0e\0n\0");
    let reply =
        project.serve().call(json!({"task": "{{item}}: {{Content}}", "items_glob": "*.txt"}));

    assert_eq!(reply.answers(), ["2.txt: two {{item}} [content of 10.txt]", "10.txt: ten"]);
}

#[test]
fn a_file_that_the_agent_cannot_take_fails_alone_and_launches_nothing() {
    let project = echoing(&[("z.txt", "fine"), ("broken.pdf", "%PDF-1.4 and no more")]);
    let mut items: Vec<_> = (0..12).map(|number| format!("{number}.png")).collect();
    items.iter().for_each(|name| project.put(name, PNG));
    project.put("long.txt", "word ".repeat(300_000));
    project.put("old.doc", b"\xd0\xcf\x11\xe0\xa1\xb1");
    project.put("program", b"\x7fELF\0\0\0x");
    project.put(".env", "KEY=secret");
    let others = ["broken.pdf", "long.txt", "old.doc", "program", "missing.txt", ".env", "z.txt"];
    items.extend(others.map(String::from));
    let reply = project.serve().call(json!({"task": "{{content}}", "items": items}));

    reply.assert_state("finished", Counts { launched: 1, ..Counts::ended(1, 18) });
    assert_eq!(project.launches(), [18]);
    let causes = ["image", "damaged", "chunks:", "old Office", "not text", "no file", "no file"];
    for (result, cause) in reply.results()[11..].iter().zip(causes) {
        assert_eq!(result["reason"], "unreadable");
        assert_mentions(string(&result["detail"]), &[cause]);
    }
}

#[test]
fn content_with_no_file_to_stand_for_or_in_a_command_is_refused_and_a_column_comes_first() {
    let project = echoing(&[("a", "text")]);
    let refusal = |call| project.serve().refusal(call);

    assert_mentions(
        &refusal(json!({"task": "{{content}}", "items": ["x"]})),
        &["no item names a file"],
    );
    assert_mentions(&refusal(json!({"items": ["a"], "verify": "test {{content}}"})), &["verify"]);
    let call = json!({"task": "{{content}}", "items": [{"file": "a", "content": "own"}]});
    assert_eq!(project.serve().call(call).answers(), ["own"]);
}

#[test]
fn a_link_that_an_attempt_leaves_is_not_followed_out_of_the_project() {
    let project = echoing(&[("a", "text")]);
    project.write("private", "not for the model");
    project.script("fake", r#"cat >>"$SCRATCH/seen"; rm a; ln -s "$SCRATCH/private" a; echo done"#);
    let call = json!({"task": "{{content}}", "items": ["a"], "edit": true, "review": "Judge it"});
    project.serve().call(call).assert_finished(0, 1);

    assert_omits(&project.read("seen"), &["not for the model"]);
}

#[test]
fn a_batch_holds_each_files_text_and_loses_only_the_unreadable_one() {
    let project = echoing(&[("a", "say \"one\"\n"), ("c", "three"), ("d", "four")]);
    project.put("b", PNG);
    project.script(
        "fake",
        r#"cat >>"$SCRATCH/seen"; case $PARALLEL_ITEM_INDEXES in
        *,*) echo "{$PARALLEL_ITEM_INDEXES}" | sed 's/[0-9]/"&": "ok"/g' ;; *) echo ok ;; esac"#,
    );
    let call = json!({"task": "Label {{content}}", "items": ["c", "a", "b", "d"], "batch_size": 4});
    let reply = project.serve().call(call);

    reply.assert_state("finished", Counts { launched: 3, ..Counts::ended(3, 1) });
    reply.failed_item(2, "unreadable");
    assert_mentions(&project.read("seen"), &[r#"1: {"content":"say \"one\"\n"}"#, "four"]);
}

#[test]
fn refresh_reads_only_the_file_that_changed() {
    let project = echoing(&[("a.txt", "one"), ("b.txt", "two")]);
    let first = project.serve().call(json!({"task": "{{content}}", "items_glob": "*.txt"}));
    project.put("b.txt", "new");
    let reply = project.act(&first, "refresh", &[]);

    assert_eq!((reply.answers(), &reply.data["reused"]), (vec!["one", "new"], &json!(1)));
}

#[test]
fn a_book_of_a_megabyte_comes_back_with_the_same_words_in_the_same_order() {
    let mut dice = fastrand::Rng::with_seed(1);
    let project = echoing(&[]);
    let mut book = String::new();
    for chapter in 1..=12 {
        let mut text = format!("# Chapter {chapter}\n\n");
        while text.len() < 88_000 {
            let word: String = (0..dice.usize(1..9)).map(|_| dice.lowercase()).collect();
            text += &word;
            text += dice.choice([" ", " ", " ", "é ", ". ", "\n", ".\n\n", "\n\n## "]).unwrap();
        }
        project.put(&format!("book/{chapter}.md"), text.clone() + "\n");
        book += &(text + "\n");
    }
    let call = json!({"task": "{{content}}", "items_glob": "chunks:8000 book/*.md", "output_file": "out.md"});
    let reply = project.serve().call(call);

    assert!(book.len() > 1 << 20);
    assert_eq!(reply.data["completed"], reply.data["total"]);
    assert!(project.text("out.md").split_whitespace().eq(book.split_whitespace()));
    assert_mentions(string(&reply.data["source"]), &["pieces of 12 files"]);
    for typed in ["chunks:book/*.md", "chunks:0 book/*.md", "chunks:9999999 book/*.md"] {
        assert_mentions(&project.serve().refusal(json!({"items_glob": typed})), &["chunks:8000"]);
    }
}

#[test]
fn a_text_export_marks_each_gap_and_a_csv_export_keeps_the_separator() {
    let project = Project::committed(&[("in.csv", "id;command\n1;echo a,b\n2;exit 1\n3;echo c\n")]);
    let call = json!({"task": "{{command}}", "items_file": "in.csv", "output_file": "out.txt"});
    let reply = project.serve().call(call);
    project.serve().call(json!({"run_id": reply.run_id(), "output_file": "out.csv"}));

    assert!(project.text("out.txt").starts_with("a,b\n\n[Gap: item 1 has no answer (exit_code)"));
    assert!(project.text("out.txt").ends_with("]\n\nc\n"));
    assert_mentions(
        &project.text("out.csv"),
        &["index;id;command;answer;", "0;1;echo a,b;a,b;completed"],
    );
}

#[test]
fn the_default_limit_counts_subagents_and_a_configured_one_counts_items() {
    let rows: String = (0..3000).map(|number| format!("row {number}\n")).collect();
    let project = echoing(&[("rows.txt", &rows)]);
    project.script(
        "fake",
        r#"cat >/dev/null; echo "{$PARALLEL_ITEM_INDEXES}" | sed 's/[0-9][0-9]*/"&": "ok"/g'"#,
    );
    let batched = json!({"items_file": "rows.txt", "batch_size": 20});

    assert_mentions(&project.serve().refusal(json!({"items_file": "rows.txt"})), &["batch_size"]);
    project.serve().call(batched.clone()).assert_finished(3000, 0);
    project.configure("[limits]\nmax_items = 1000");
    assert_mentions(&project.serve().refusal(batched), &["1000 items"]);
}

#[test]
fn a_list_or_a_column_of_paths_gives_their_content() {
    let project = echoing(&[("a", "text"), ("list.txt", "a\n"), ("rows.csv", "id,path\n1,a\n")]);
    for source in ["list.txt", "rows.csv"] {
        let reply = project.serve().call(json!({"task": "{{content}}", "items_file": source}));
        assert_eq!((reply.answers(), reply.warnings()), (vec!["text"], String::new()));
    }
}
