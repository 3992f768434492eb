//! Tables in and out: no row is dropped, garbled or altered, and no key in one is shown.

use std::fs;

use encoding_rs::{BIG5, EUC_KR, GBK, SHIFT_JIS, WINDOWS_1250, WINDOWS_1251, WINDOWS_1252};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::item_sources::{assert_reads, assert_refused, sandbox_with};
use crate::support::*;

fn dry_run(bytes: impl AsRef<[u8]>, task: &str) -> Value {
    let arguments = ["run", "--items-file", "t.csv", "--task", task, "--dry-run", "--json"];
    sandbox_with("t.csv", bytes).cli(&arguments).expect_code(0).json()
}

#[test]
fn a_cell_that_says_item_is_no_header() {
    let sandbox = sandbox_with("t.csv", "name,type\nAda,npc\nBob,npc\nsword,item\nCy,npc\n");
    let reply = sandbox.serve().call(json!({"task": "{{item}}", "items_file": "t.csv"}));
    reply.assert_finished(4, 0);
    assert_eq!(reply.answers()[0], r#"{"name":"Ada","type":"npc"}"#);
    assert_eq!(reply.data["source"], "header on line 1, 4 rows read");
    assert_reads("t.csv", "type\nnpc\nitem\nmap\n", "{{item}}", &["npc", "item", "map"]);
    assert_reads("t.csv", "name,type\nname,item\n", "{{name}}", &["name"]);
}

#[test]
fn the_header_is_found_under_titles_and_nowhere_else() {
    for (text, task, line, rows) in [
        ("Stock\nitem,qty\nnut,2\n", "{{item}}", 2, 1),
        ("Exported,2026-03-01\n\nitem,qty\nnut,2\n", "{{item}}", 3, 1),
        ("Exported,2026-03-01\nid,text\n1,a\n", "{{text}}", 2, 1),
        ("Owner,Ann\nTeam,Web\nid,text\n1,a\n", "{{id}} {{text}}", 3, 1),
        ("Person,,Place,\nfirst,last,city,land\na,b,c,d\n", "{{city}}", 2, 1),
        ("item\nLee, A\nKim, B\n", "{{item}}", 1, 2),
        (",name\n0,Ada\n1,Bob\n", "{{item}}", 1, 2),
        ("full name\n\nAda\n\nBob\n\nCy\n", "{{item}}", 1, 3),
        ("\n\nid,text\n\n1,\"a\nb\"\n2,c", "{{item}}", 3, 2),
    ] {
        let source = &dry_run(text, task)["source"];
        let expected = format!("header on line {line}, {rows} row");
        assert!(string(source).starts_with(&expected), "{text:?}: {source}");
    }
}

#[test]
fn two_readings_are_refused_and_both_are_named() {
    let sandbox = sandbox_with("t.csv", "name,type\nAda,npc\nBob,text\nCy,npc\n");
    let refusal = sandbox.serve().refusal(json!({"task": "{{text}}", "items_file": "t.csv"}));
    assert_mentions(&refusal, &["line 3 is ambiguous", "header on line 1"]);
    for text in ["name,\nAda,x\nBob,x\n", "amount\n1,5\n2,5\n", "Made,2026\n\nid,text\n1,a\n"] {
        assert_refused("t.csv", text, &["ambiguous", "header on line 1"]);
    }
    assert_refused("t.csv", "a,b;c\n1,2;3\n", &["','", "';'"]);
}

#[test]
fn quotes_are_read_as_people_type_them() {
    let text = "id, text\n1, \"a, b\" \n2,\"Hi\" she said\n3,5\" disk\n";
    assert_reads("t.csv", text, "{{text}}", &["a, b", "\"Hi\" she said", "5\" disk"]);
}

#[test]
fn a_row_of_units_is_refused_and_a_second_header_is_left_out() {
    assert_refused("t.csv", "part,mass\n,kg\nnut,2\nbolt,3\n", &["line 2", "a row of units"]);
    for text in [
        "part,mass\nnut,2\npart,mass\nbolt,3\n",
        "\u{feff}\"part\",n\na,1\n\u{feff}\"part\",n\nb,2\n",
    ] {
        let plan = dry_run(text, "{{part}}");
        assert_eq!(plan["total"], 2);
        assert_mentions(string(&plan["source"]), &["1 repeat of the header left out"]);
    }
    assert_eq!(dry_run("part,mass\nnut,\nbolt,3\n", "{{part}}")["warnings"], json!([]));
}

#[test]
fn a_row_that_may_be_lost_or_joined_is_refused() {
    assert_refused("t.csv", "Ada,ada@x.org\nBob,bob@x.org\n", &["(Ada | ada@x.org)", "header"]);
    assert_refused("t.csv", "id\ttext\n1\t\"open\n2\tb\n3\tclose\"\n4\tc\n", &["lines 2 to 4"]);
    for text in [
        "Name,Email\nAda,ada@x.org\n",
        "Name,City\nAda,Paris\n",
        "id,text\n1,\"Hello\nAda, and Bob\"\n",
    ] {
        assert_eq!(dry_run(text, "{{item}}")["warnings"], json!([]), "{text:?}");
    }
    assert_eq!(dry_run("Sales\nQ3\nBy Ann\nid,name\n1,a\n2,b\n", "{{item}}")["total"], 2);
    let column = "question\nWhat is it?\nWhy?\nRed,green\nCats,dogs\n";
    assert_refused("t.csv", column, &["line 4 is ambiguous", "header on line 1"]);
    assert_eq!(dry_run(column, "{{question}}")["total"], 4);
}

#[test]
fn a_text_file_is_a_list_unless_the_task_means_its_columns() {
    let call = |task: &str| json!({"task": task, "items_file": "t.txt"});
    let list = sandbox_with("t.txt", "id\nemail\ncity\n");
    let reply = list.serve().call(call("{{item}} {{email}}"));
    assert_eq!(reply.answers(), ["id {{email}}", "email {{email}}", "city {{email}}"]);
    assert_mentions(&reply.warnings(), &["one item per line"]);
    assert_mentions(&list.serve().call(call("{{item}} {{id}}")).warnings(), &["(id) was read as"]);

    let table = sandbox_with("t.txt", "id,text\n1,a\n");
    assert_mentions(&table.serve().refusal(call("{{txet}}")), &["txet", "id, text"]);
}

#[test]
fn json_keeps_its_numbers_as_typed_and_its_keys_in_any_case() {
    let row =
        r#"{"id": 123456789012345678901234, "at": {"v": [1.10, 1e3], "by": "Zo\u00eb \" 1"}}"#;
    let at = r#"{"v":[1.10,1e3],"by":"Zoë \" 1"}"#;
    let prompt =
        format!(r#"123456789012345678901234 {at} {{"id":123456789012345678901234,"at":{at}}}"#);
    assert_reads("t.jsonl", row, "{{id}} {{at}} {{item}}", &[&prompt]);
    assert_reads("t.json", "[1.10, -0]", "", &["1.10", "-0"]);

    let rows = r#"[{"text": "a"}, {"Text": "b"}, {"TEXT": "c", "text": "d"}]"#;
    assert_reads("t.json", rows, "{{text}}/{{TEXT}}", &["a/", "b/", "d/c"]);
}

#[test]
fn an_unknown_placeholder_in_protect_is_refused() {
    let sandbox = sandbox_with("t.txt", "module,owner\na,x\n");
    let mut server = sandbox.serve();
    let call = |pattern: &str| json!({"items_file": "t.txt", "protect": [pattern]});
    assert_mentions(&server.refusal(call("tests/{{modul}}.sh")), &["protect", "module, owner"]);
    assert_mentions(&server.refusal(call("tests/{{name}}.sh")), &["protect", "{{name}}"]);
    server.call(call("tests/{{module}}.sh")).assert_finished(1, 0);
}

#[test]
fn legacy_encodings_are_read_and_named() {
    for (encoding, text) in [
        (GBK, "客户要求退款"),
        (BIG5, "客戶要求退款，請盡快處理"),
        (SHIFT_JIS, "お客様が返金を求めています"),
        (EUC_KR, "고객이 환불을 요청했습니다"),
        (WINDOWS_1251, "Клиент просит вернуть деньги"),
        (WINDOWS_1250, "Klient żąda zwrotu pieniędzy"),
        (WINDOWS_1252, "Le client a été remboursé de 5 €"),
    ] {
        let rows: String = (0..20).map(|id| format!("{id},{text}\r\n")).collect();
        let plan = dry_run(encoding.encode(&format!("id,text\r\n{rows}")).0, "{{text}}");
        assert_eq!(plan["items"][19]["prompt"], text);
        assert_mentions(string(&plan["source"]), &["20 rows", encoding.name()]);
        assert_mentions(string(&plan["source"]), &["a guess"]);
    }
}

#[test]
fn a_few_western_accents_are_enough() {
    let texts = "Zoë|café|Müller|señor|5 €|São Paulo|Åsa|Søren|20 °C|it’s|Straße|crème|½ cup|José|Ørsted|voilà|François";
    let is_misread = |text: &&str| {
        let table = format!("id,text\n1,{text}\n");
        dry_run(WINDOWS_1252.encode(&table).0, "{{text}}")["items"][0]["prompt"] != *text
    };
    assert_eq!(texts.split('|').filter(is_misread).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_near_miss_of_a_column_is_refused_and_other_braces_stay() {
    let sandbox = sandbox_with("t.csv", "id,text,owner\n1,a,x\n");
    let mut server = sandbox.serve();
    for (field, typo) in [("task", "txet"), ("task", "owners"), ("verify", "ownr")] {
        let call = json!({field: format!("{{{{id}}}} {{{{{typo}}}}}"), "items_file": "t.csv"});
        assert_mentions(&server.refusal(call), &[field, typo, "id, text, owner"]);
    }
    assert!(sandbox.launches().is_empty());
    let reply = server.call(json!({"task": "{{id}} {{user}} {{.Text}}", "items_file": "t.csv"}));
    assert_eq!(reply.answers(), ["1 {{user}} {{.Text}}"]);
    assert_mentions(&reply.warnings(), &["{{user}}"]);
}

#[test]
fn an_export_keeps_signed_numbers_and_the_bom() {
    let kept = ["-0.50", "+44 20 7946 0000", "+1 (555) 010-0000", "-1e-5", "Zoë"];
    let guarded = ["=1+1", "-1+SUM(A1:A2)", "-A1", "+cmd|x!A0"];
    let cells = [kept.join("\n"), guarded.join("\n")].join("\n");
    for bom in ["", "\u{feff}"] {
        let sandbox = sandbox_with("t.csv", format!("{bom}value\n{cells}\n"));
        let mut server = sandbox.serve();
        server.call(json!({"items_file": "t.csv", "task": "{{value}}", "only": [0]}));
        server.call(json!({"run_id": "last", "output_file": "out.csv"}));
        let export = text_of(&sandbox.project.join("out.csv"));
        assert!(export.starts_with(&format!("{bom}index,value,")), "{export}");
        let values: Vec<_> = export.lines().filter_map(|row| row.split(',').nth(1)).collect();
        assert_eq!(values[1..6], kept);
        assert_eq!(values[6..], guarded.map(|text| format!("'{text}")));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_huge_json_value_is_refused_without_being_built() {
    let rows = format!("[{}1]", r#"{"id":1,"t":"a"},"#.repeat(620_000));
    for (name, text, cause) in [
        ("t.json", format!(r#"{{"rows":{rows}}}"#), "not an array"),
        ("t.json", format!("[{rows}]"), "1 MiB"),
        ("t.jsonl", format!("1\n{rows}\n"), "1 MiB"),
    ] {
        let sandbox = sandbox_with(name, text);
        let mut server = sandbox.serve();
        let refusal = server.refusal(json!({"items_file": name}));
        assert_mentions(&refusal, &[cause]);
        assert!(process::peak_memory(server.pid()) < 100 << 20);
    }
}

#[test]
fn max_items_limits_what_a_call_launches() {
    let sandbox = sandbox_with("t.csv", format!("id,text\n{}", "1,a\n".repeat(2000)));
    let mut server = sandbox.serve();
    let pilot = server.call(json!({"items_file": "t.csv", "only": [0, 1999]}));
    pilot.assert_stopped("pilot", Counts::ended(2, 0).pending(1998));
    assert_mentions(&pilot.warnings(), &["1998", "max_items"]);
    for call in [
        json!({"items_file": "t.csv"}),
        json!({"items_file": "t.csv", "only": (0..1001).collect::<Vec<_>>()}),
        json!({"run_id": "last", "action": "retry"}),
    ] {
        assert_mentions(&server.refusal(call), &["max_items", "1000"]);
    }
    let more = server.call(json!({"run_id": "last", "action": "retry", "only": [1]}));
    more.assert_stopped("pilot", Counts::ended(3, 0).pending(1997));
}

#[test]
fn empty_cells_take_no_room_in_the_state_folder() {
    let names: Vec<_> = (0..600).map(|column| format!("k{column}")).collect();
    let row = |at: usize| format!("{}v{at}{}\n", ",".repeat(at), ",".repeat(599 - at));
    let csv = format!("{}\n{}", names.join(","), (0..600).map(row).collect::<String>());
    let jsonl = (0..600).map(|at| format!("{{\"k{at}\":\"v{at}\"}}\n")).collect();
    for (name, text) in [("t.csv", csv), ("t.jsonl", jsonl)] {
        let sandbox = sandbox_with(name, text);
        let mut server = sandbox.serve();
        // A JSON line that lacks a key has no value for that key, where a row has an empty cell.
        let task = if name == "t.csv" { "<{{k299}}|{{k300}}|{{K_301}}>" } else { "<|{{K_300}}|>" };
        let pilot = server.call(json!({"items_file": name, "task": task, "only": [300]}));
        assert_eq!(pilot.results()[300]["answer"], "<|v300|>");
        assert_eq!(pilot.results()[599]["item"], r#"{"k599":"v599"}"#);
        assert!(sandbox.stored_text().len() < 300_000, "{name}");

        server.call(json!({"run_id": "last", "output_file": "out.csv"}));
        let export = text_of(&sandbox.project.join("out.csv"));
        assert_mentions(&export, &[&format!("\n40,{},", row(40).trim_end())]);
    }
}

#[test]
fn a_header_that_would_be_repeated_past_the_limit_is_refused() {
    let sandbox =
        sandbox_with("t.csv", format!("id,{}\n{}", "n".repeat(500_000), "1,a\n".repeat(3000)));
    let refusal = sandbox.serve().refusal(json!({"items_file": "t.csv", "only": [0]}));
    assert_mentions(&refusal, &["line 1", "1 GiB"]);
}

#[test]
fn blank_lines_are_no_items() {
    assert_refused("t.csv", format!("id,text\n{}", "\n".repeat(3 << 20)), &["no items"]);
}

#[test]
fn what_a_killed_export_left_is_removed_at_the_next_start() {
    let sandbox = Sandbox::with_agent("cat");
    let rows = format!("1,{}\n", "x".repeat(100_000)).repeat(100);
    put(&sandbox.project.join("t.csv"), format!("id,text\n{rows}"));
    put(&sandbox.project.join(".parallel-subagents-mine"), "precious");
    let strays = || {
        let names = fs::read_dir(&sandbox.project).unwrap().map(|entry| entry.unwrap().file_name());
        names.filter(|name| name.to_string_lossy().starts_with(".parallel-subagents-")).count() - 1
    };
    let mut server = sandbox.serve();
    server.call(json!({"items_file": "t.csv", "task": "{{id}}", "only": [0]}));
    // An export may end before it is caught, so there are as many as it takes.
    for attempt in 0.. {
        let name = format!("out-{attempt}.csv");
        server.start(json!({"run_id": "last", "output_file": name}));
        wait_until("the export", || strays() > 0 || sandbox.project.join(&name).exists());
        server.signal(Signal::SIGKILL);
        server.wait_for_exit();
        if strays() > 0 {
            break;
        }
        server = sandbox.serve();
    }
    sandbox.serve().round_trip();
    assert_eq!(strays(), 0);
    assert_eq!(text_of(&sandbox.project.join(".parallel-subagents-mine")), "precious");
}

#[test]
fn a_key_in_a_title_or_a_header_is_in_no_reply_and_no_record() {
    let key = format!("Zq7madeup{}", "k".repeat(90));
    for (text, task, is_refused) in [
        (format!("Exported with {key}\nfirst\nsecond\n"), "{{item}}", true),
        (format!("id,{key}\n1,2\n"), "{{nmae}}", true),
        (format!("id,{key}\n1,2\n"), "{{id}} {{other}}", false),
        (format!("id,{key},{key}\n1,2,3\n"), "{{id}}", true),
    ] {
        let sandbox = sandbox_with("t.csv", text);
        sandbox.configure("credentials.API_KEY = { env = 'MY_KEY' }");
        let mut server = sandbox.serve_with(&[("MY_KEY", &key)]);
        let call = json!({"task": task, "items_file": "t.csv"});
        let said = if is_refused { server.refusal(call) } else { server.call(call).text };
        assert_mentions(&said, &["[masked:API_KEY]"]);
        server.shut_down();
        let written = [json!(server.messages).to_string(), sandbox.stored_text()].concat();
        assert_omits(&written, &["Zq7madeup"]);
    }
}
