//! `items_file` and `items_glob`, on files as people really save them.

use std::fs::File;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::*;

const TASK: &str = "{{id}}|{{full name}}|{{note}}";
const CLEAN: &str = "id,Full Name,note\n007,Zoë,\"a, b; \"\"c\"\"\"\n008,Bob,\"two\nlines\"\n";
const PROMPTS: [&str; 2] = ["007|Zoë|a, b; \"c\"", "008|Bob|two\nlines"];

pub fn sandbox_with(name: &str, bytes: impl AsRef<[u8]>) -> Sandbox {
    let sandbox = Sandbox::with_agent("cat");
    put(&sandbox.project.join(name), bytes);
    sandbox
}

#[track_caller]
pub fn assert_reads(name: &str, bytes: impl AsRef<[u8]>, task: &str, prompts: &[&str]) {
    let sandbox = sandbox_with(name, &bytes);
    let reply = sandbox.serve().call(json!({"task": task, "items_file": name}));
    assert_eq!(reply.answers(), prompts, "{:?}", String::from_utf8_lossy(bytes.as_ref()));
}

#[track_caller]
pub fn assert_refused(name: &str, bytes: impl AsRef<[u8]>, words: &[&str]) {
    let sandbox = sandbox_with(name, bytes);
    assert_mentions(&sandbox.serve().refusal(json!({"items_file": name})), words);
    assert!(sandbox.launches().is_empty());
}

fn delimited_by(delimiter: &str) -> String {
    CLEAN.replace("a, b", "\0").replace(',', delimiter).replace('\0', "a, b")
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let saved: [Vec<u8>; 13] = [
        CLEAN.into(),
        delimited_by(";").into(),
        delimited_by("\t").into(),
        format!("sep=;\n{}", delimited_by(";")).into(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into(),
        CLEAN.replace('\n', "\r").into(),
        utf16(&format!("\u{feff}{CLEAN}"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{CLEAN}"), u16::to_be_bytes),
        CLEAN.chars().map(|c| c as u8).collect(),
        format!("\n{}\n,,\n", CLEAN.replace("\n008", "\n\n008")).into(),
        format!("Staff list,,\n{CLEAN}").into(),
        format!("Staff, as of March\n\n{}", delimited_by(";")).into(),
        format!("Exported,2026-03-01\n\n{CLEAN}").into(),
    ];
    let rows = [
        r#"{"id":"007","Full Name":"Zoë","note":"a, b; \"c\""}"#,
        r#"{"id":"008","Full Name":"Bob","note":"two\nlines"}"#,
    ];
    for bytes in saved {
        assert_reads("staff.csv", &bytes, TASK, &PROMPTS);
        // With no column named, the header has to be found from the file alone.
        assert_reads("staff.csv", &bytes, "", &rows);
    }
    assert_reads("staff.csv", CLEAN.replace("id,Full Name", " ID ,FULL_NAME"), TASK, &PROMPTS);
    let unicode_text = utf16(&format!("\u{feff}{}", delimited_by("\t")), u16::to_le_bytes);
    assert_reads("staff.txt", unicode_text, TASK, &PROMPTS);
    assert_refused("staff.csv", utf16(CLEAN, u16::to_be_bytes), &["NUL", "UTF-16", "as UTF-8"]);
}

#[test]
fn decimal_commas_do_not_split_a_semicolon_table() {
    assert_reads(
        "t.csv",
        "a;b\n1,5;2,5\n3,0;4,0\n",
        "",
        &[r#"{"a":"1,5","b":"2,5"}"#, r#"{"a":"3,0","b":"4,0"}"#],
    );
}

#[test]
fn one_column_keeps_its_commas() {
    for text in ["name\nLee, A\nKim, B\n", "Team list\n\nName\n\"Lee, A\"\nKim, B\n"] {
        assert_reads("t.csv", text, "{{name}}", &["Lee, A", "Kim, B"]);
    }
    for text in
        ["name\na\nb\n", "name,\na,\nb,\n", "sep=,\nname\na\nb", "Team list\n\nname\na\nb\n"]
    {
        assert_reads("t.csv", text, "{{item}}", &["a", "b"]);
    }
}

#[test]
fn a_header_that_may_be_an_item_is_refused() {
    assert_refused("t.csv", "a.txt\nb.txt\n", &["line 1", "a.txt", "header"]);
}

#[test]
fn json_and_plain_lines() {
    assert_reads(
        "t.jsonl",
        "{\"id\":\"007\",\"n\":1}\r\n\n{\"id\":null,\"n\":2.5}\n",
        "{{id}}:{{n}}",
        &["007:1", ":2.5"],
    );
    assert_reads("t.json", "\u{feff}[\n\"a\", 2, {\"k\": [1]}\n]", "", &["a", "2", r#"{"k":[1]}"#]);
    assert_reads("t.txt", "a, b\r\n\r\n-c \r\n", "<{{item}}>", &["<a, b>", "<-c>"]);
}

#[test]
fn a_broken_or_ambiguous_file_is_refused_by_line() {
    assert_refused("t.csv", "a,b\n1,\"x\ny\"\n1,2,3\n", &["line 4", "3 cells"]);
    assert_refused("t.csv", "a,b\n1,2\n3\n4,5\n", &["line 3", "1 cells"]);
    assert_refused("t.csv", "a,b\n1,\"open\n2,\"x\"\n3,y\n", &["line 2", "quote"]);
    assert_refused("t.csv", "a,b, A\n1,2,3\n", &["line 1", "twice"]);
    assert_refused("t.csv", "a,b;c\n1,2;3\n", &["line 1", "ambiguous"]);
    assert_refused("t.csv", "name\nLee, A\nKim, B\n", &["line 2", "ambiguous"]);
    assert_refused("t.csv", b"a,b\n\xc3\xa9,\xc3\xa9\n\xe9,1\n", &["line 3", "UTF-8"]);
    assert_refused("t.jsonl", "{\"a\":1}\n{\"a\":}\n", &["line 2"]);
    assert_refused("t.csv", "a,b\n", &["no items"]);
    assert_refused("t.xlsx", b"PK\x03\x04", &["damaged"]);
    assert_refused("t.docx", b"PK\x03\x04", &["{{content}}"]);
}

#[test]
fn a_number_in_a_dates_format_that_is_no_date_stays_a_number() {
    let mut workbook = rust_xlsxwriter::Workbook::new();
    let date = rust_xlsxwriter::Format::new().set_num_format("yyyy-mm-dd");
    let sheet = workbook.add_worksheet();
    sheet.write_row(0, 0, ["name", "due"]).unwrap();
    for (row, serial) in (1..).zip([46_000.0, -3.0, 20_261_231.0]) {
        sheet.write_string(row, 0, format!("task-{row}")).unwrap();
        sheet.write_number_with_format(row, 1, serial, &date).unwrap();
    }
    let sandbox = sandbox_with("t.xlsx", workbook.save_to_buffer().unwrap());

    let reply = sandbox.serve().call(json!({"task": "Due {{due}}", "items_file": "t.xlsx"}));

    assert_eq!(reply.answers(), ["Due 2025-12-09", "Due -3", "Due 20261231"]);
}

#[test]
fn placeholders_that_match_no_column_are_refused_with_the_columns() {
    let sandbox = sandbox_with("t.csv", CLEAN);
    let refusal = sandbox.serve().refusal(json!({"task": "{{nmae}}", "items_file": "t.csv"}));
    assert_mentions(&refusal, &["nmae", "id, Full Name, note"]);
}

#[test]
fn each_limit_is_refused_by_name() {
    assert_refused("t.txt", "x\n".repeat(1001), &["max_items"]);
    assert_refused("t.csv", format!("a,b\n1,{}\n", "x".repeat(1 << 20)), &["1 MiB"]);
    assert_refused(
        "t.jsonl",
        format!("{{\"a\":{}{}}}", "[".repeat(70), "]".repeat(70)),
        &["nested"],
    );
    // The fault at the end would be named if the file were read that far.
    assert_refused("t.json", format!("[{}\0x", "\"item\",".repeat(1 << 20)), &["max_items"]);

    let sandbox = Sandbox::with_agent("cat");
    File::create(sandbox.project.join("huge.csv")).unwrap().set_len(1 << 40).unwrap();
    assert_mentions(&sandbox.serve().refusal(json!({"items_file": "huge.csv"})), &["64 MiB"]);
}

#[test]
fn a_text_that_repeats_a_long_value_too_often_is_refused() {
    let sandbox = sandbox_with("t.csv", format!("id,text\n1,{}\n", "x".repeat(1_000_000)));
    let mut server = sandbox.serve();
    for field in ["task", "verify", "agent", "model", "protect"] {
        for placeholder in ["{{item}}", "{{text}}"] {
            let call = json!({"items_file": "t.csv", field: placeholder.repeat(1000)});
            assert_mentions(&server.refusal(call), &[field, "16 MiB"]);
        }
    }
    assert!(sandbox.launches().is_empty());

    server
        .call(json!({"items_file": "t.csv", "task": "{{id}}".repeat(1000)}))
        .assert_finished(1, 0);
    let follow_up =
        json!({"run_id": "last", "action": "continue", "task": "{{text}}".repeat(1000)});
    assert_mentions(&server.refusal(follow_up), &["task", "16 MiB"]);
}

#[test]
fn a_file_outside_the_project_or_with_credentials_is_refused() {
    let sandbox = sandbox_with(".env", "KEY=made-up-key");
    symlink(sandbox.write("outside.txt", "a"), sandbox.project.join("out.txt")).unwrap();
    symlink(".env", sandbox.project.join("alias.txt")).unwrap();
    let mut server = sandbox.serve();
    for (path, cause) in [
        ("out.txt", "outside"),
        ("../scratch/outside.txt", "outside"),
        (".env", "credential"),
        ("alias.txt", "credential"),
        ("none.csv", "cannot read"),
    ] {
        assert_mentions(&server.refusal(json!({"items_file": path})), &["items_file", cause]);
    }
    assert_mentions(
        &server.refusal(json!({"items_file": "a", "items": ["b"]})),
        &["items", "items_file", "one"],
    );
}

#[test]
fn a_glob_gives_sorted_files_and_skips_what_it_should() {
    let sandbox = sandbox_with(".gitignore", "build/\n");
    for name in ["src/b.py", "src/a/z.py", "src/.hidden.py", "src/build/x.py", "top.py", "src/.env"]
    {
        put(&sandbox.project.join(name), "");
    }
    symlink(sandbox.write("outside.py", ""), sandbox.project.join("src/link.py")).unwrap();
    let mut server = sandbox.serve();
    assert_eq!(
        server.call(json!({"items_glob": "./src/**"})).answers(),
        ["src/.hidden.py", "src/a/z.py", "src/b.py"]
    );
    assert_eq!(
        server.call(json!({"items_glob": sandbox.project.join("*.py")})).answers(),
        ["top.py"]
    );
    for (pattern, cause) in [("*.rs", "no file matches"), ("../*", "outside"), ("a[", "unclosed")] {
        assert_mentions(&server.refusal(json!({"items_glob": pattern})), &["items_glob", cause]);
    }
}

#[test]
fn a_column_chooses_the_agent_and_the_model() {
    let sandbox = sandbox_with("t.csv", "who,size\nfake,\nother,small\n");
    sandbox.agent("other", r#"echo "other $PARALLEL_MODEL""#);
    let reply = sandbox.serve().call(json!({"task": "to {{who}}", "agent": "{{who}}", "model": "{{size}}", "items_file": "t.csv"}));
    assert_eq!(reply.answers(), ["to fake", "other small"]);
}
