//! Looking at stored runs: `runs`, `show`, `watch` and `report`.

use std::fs::{self, File};
use std::io::Write;
use std::process::Child;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{
    Counts, Sandbox, array, assert_mentions, assert_omits, put, string, text_of, wait_for,
    wait_until,
};

/// Keeps its prompt, and fails on the item `bad`.
const PICKY: &str = r#"prompt=$(cat; echo .); prompt=${prompt%.}
printf %s "$prompt" >"$SCRATCH/prompt-$PARALLEL_ITEM_INDEX-$PARALLEL_ATTEMPT"
echo "out $PARALLEL_ATTEMPT"
case $prompt in *bad*) echo "err $PARALLEL_ATTEMPT" >&2; exit 3;; esac"#;

fn run(sandbox: &Sandbox, arguments: &[&str]) -> String {
    let reply = sandbox.cli(&[&["run", "--json"], arguments].concat()).json();
    string(&reply["run_id"]).to_owned()
}

fn ids(runs: &Value) -> Vec<&str> {
    array(runs).iter().map(|run| string(&run["run_id"])).collect()
}

fn start_watching(sandbox: &Sandbox) -> Child {
    let output = File::create(sandbox.scratch.join("watched")).unwrap();
    sandbox.command().arg("watch").stdout(output).spawn().unwrap()
}

fn wait_to_see(sandbox: &Sandbox, text: &str) {
    wait_until(text, || sandbox.read("watched").contains(text));
}

fn exit_code(mut child: Child) -> Option<i32> {
    wait_for("the end of watch", || child.try_wait().unwrap()).code()
}

/// Stores a finished run whose items cost a cent each. Every thousandth one timed out.
fn store_run(sandbox: &Sandbox, id: &str, total: usize) {
    let mut events = vec![
        json!({"event": "run_created", "project": sandbox.project, "fingerprint": "00", "total": total}),
    ];
    events.extend((0..total).map(|index| json!({"event": "item", "index": index, "text": "x"})));
    events.push(json!({"event": "pass_started"}));
    for index in 0..total {
        let verdict = match index % 1000 {
            999 => json!({"failed": {"reason": "timeout", "detail": "too slow"}}),
            _ => json!("completed"),
        };
        events.push(json!({"event": "launched", "index": index, "attempt": 1}));
        events.push(json!({"event": "attempt_ended", "index": index, "attempt": 1,
            "verdict": verdict, "usage": {"cost_usd": 0.01}}));
    }
    events.push(json!({"event": "pass_ended"}));
    let line = |(second, mut event): (i64, Value)| {
        event["v"] = json!(1);
        event["ts"] = json!(jiff::Timestamp::from_second(second).unwrap());
        format!("{event}\n")
    };
    let journal: String = (0..).zip(events).map(line).collect();
    put(&sandbox.run_folder(id).join("journal.jsonl"), journal);
}

#[test]
fn runs_lists_this_project_newest_first() {
    let sandbox = Sandbox::with_agent("cat");
    assert_mentions(&sandbox.cli(&["runs"]).expect_code(0).stdout, &["There are none"]);
    let first = run(&sandbox, &["a"]);
    let second = run(&sandbox, &["--task", "Greet", "b", "c"]);
    let foreign = run(&sandbox, &["--project", sandbox.scratch.to_str().unwrap(), "d"]);

    assert_eq!(ids(&sandbox.cli(&["runs", "--json"]).json()["runs"]), [&second, &first]);
    let all = sandbox.cli(&["runs", "--all", "--limit", "2", "--json"]).json();
    assert_eq!(ids(&all["runs"]), [&foreign, &second]);
    assert_eq!(all["has_more"], true);
    let text = sandbox.cli(&["runs"]).expect_code(0).stdout;
    assert_mentions(&text, &[sandbox.project.to_str().unwrap(), "--all", "2/2", "Greet"]);
}

#[test]
fn runs_names_a_broken_journal_and_never_reaches_old_ones() {
    let sandbox = Sandbox::empty();
    for id in 10..40 {
        store_run(&sandbox, &id.to_string(), 1);
    }
    for id in ["00", "99"] {
        put(&sandbox.run_folder(id).join("journal.jsonl"), "garbage");
    }
    let listing = sandbox.cli(&["runs", "--json"]).expect_code(0).json();
    let expected: Vec<String> = (20..40).rev().map(|id| id.to_string()).collect();
    assert_eq!(ids(&listing["runs"]), expected);
    assert_eq!(ids(&listing["unreadable"]), ["99"]);
}

#[test]
fn show_prints_counts_agents_and_items() {
    let sandbox = Sandbox::with_agent(PICKY);
    let id = run(&sandbox, &["good", "bad"]);
    let text = sandbox.cli(&["show", "last"]).expect_code(0).stdout;
    assert_mentions(&text, &[&id, "completed 1, failed 1", "Agent: fake", "failed (exit_code)"]);
    let shown = sandbox.cli(&["show", &id, "--json"]).expect_code(0).json();
    assert_eq!(Counts::of(&shown), Counts::ended(1, 1));
    assert_eq!(shown["items"][0]["answer"], "out 1");

    assert_mentions(&sandbox.cli(&["show", &id, "2"]).expect_code(2).stderr, &["0 to 1"]);
    assert_mentions(&sandbox.cli(&["show", "nope"]).expect_code(2).stderr, &["runs --all"]);
}

#[test]
fn show_rebuilds_the_prompt_that_each_attempt_received() {
    let sandbox = Sandbox::with_agent(PICKY);
    let mut server = sandbox.serve();
    server.call(json!({"task": "First {{item}}", "items": ["good", "bad"]}));
    server.call(json!({"run_id": "last", "action": "retry", "task": "Second {{item}}"}));

    let shown = sandbox.cli(&["show", "last", "1", "--json"]).expect_code(0).json();
    let history = array(&shown["history"]);
    assert_eq!(history.iter().map(|it| &it["pass"]).collect::<Vec<_>>(), [1, 1, 2, 2]);
    for (number, attempt) in (1..).zip(history) {
        assert_eq!(attempt["prompt"], sandbox.read(&format!("prompt-1-{number}")));
        assert_eq!(string(&attempt["stdout"]).trim(), format!("out {number}"));
        assert_eq!(string(&attempt["stderr"]).trim(), format!("err {number}"));
    }
    let text = sandbox.cli(&["show", "last", "1"]).stdout;
    assert_mentions(&text, &["Attempt 3, pass 2: failed (exit_code)", "Stderr:\n    err 3"]);
}

#[test]
fn watch_prints_changes_and_ends_with_the_run() {
    let sandbox = Sandbox::with_agent(r#"mark up; gate "$(cat)"; echo done"#);
    let mut server = sandbox.serve();
    server.start(json!({"items": ["ant", "bee"]}));
    sandbox.wait_for_marks("up", 2);
    let watch = start_watching(&sandbox);
    wait_to_see(&sandbox, "running 2");
    sandbox.open("bee");
    wait_to_see(&sandbox, "completed 1");
    sandbox.open("ant");
    assert_eq!(exit_code(watch), Some(0));

    let text = sandbox.read("watched");
    let items: Vec<&str> = text.lines().filter(|line| line.starts_with('[')).collect();
    assert_eq!(items, ["[1] completed: bee", "[0] completed: ant"]);
    assert!(text.ends_with("finished: launched 2, completed 2, failed 0, total 2\n"), "{text}");
    assert_eq!(text.matches("running 2").count(), 1, "{text}");
    assert_omits(&text, &["\x1b"]);
}

#[test]
fn watch_ends_when_the_owner_dies() {
    let sandbox = Sandbox::with_agent("mark up; hang");
    let mut server = sandbox.serve();
    server.start(json!({"items": ["ant"]}));
    sandbox.wait_for_marks("up", 1);
    let watch = start_watching(&sandbox);
    wait_to_see(&sandbox, "running 1");
    server.signal(Signal::SIGKILL);
    assert_eq!(exit_code(watch), Some(1));
    assert_mentions(&sandbox.read("watched"), &["stopped (interrupted)", "cancelled 1"]);
    let shown = sandbox.cli(&["show", "last", "0", "--json"]).json();
    assert_eq!(shown["history"][0]["status"], "cancelled");
}

#[test]
fn watch_waits_for_the_rest_of_a_line() {
    let sandbox = Sandbox::empty();
    store_run(&sandbox, "1", 1);
    let path = sandbox.run_folder("1").join("journal.jsonl");
    let whole = text_of(&path);
    let (start, rest) = whole.split_at(whole.find("verdict").unwrap());
    let mut owner = File::create(&path).unwrap();
    owner.lock().unwrap();
    owner.write_all(start.as_bytes()).unwrap();
    let output = File::create(sandbox.scratch.join("watched")).unwrap();
    let watch = sandbox.command().args(["watch", "1"]).stdout(output).spawn().unwrap();
    wait_to_see(&sandbox, "running 1");
    owner.write_all(rest.as_bytes()).unwrap();
    assert_eq!(exit_code(watch), Some(0));
    assert_mentions(&sandbox.read("watched"), &["[0] completed: x", "$0.0100"]);
}

#[test]
fn subagent_text_stays_text() {
    let sandbox = Sandbox::with_agent(
        r#"printf '<script>\033[2J'; printf '<img src="x">\033[2J' >&2; exit $PARALLEL_ITEM_INDEX"#,
    );
    run(&sandbox, &["--task", "<iframe>\x1b", "<video>\x1b", "b"]);
    for command in [&["runs"][..], &["show", "last"], &["show", "last", "1"]] {
        assert_omits(&sandbox.cli(command).expect_code(0).stdout, &["\x1b"]);
    }
    let printed = sandbox.cli(&["report", "last"]).expect_code(0).stdout;
    let page = text_of(printed.trim().as_ref());
    assert_mentions(&page, &["&lt;script&gt;", "&lt;img src=&quot;x", "item 1, attempt 2: failed"]);
    assert_eq!(page.matches("<script").count(), 1);
    assert_omits(&page, &["<img", "<iframe", "<video", "\x1b", "://", "url("]);
}

#[test]
fn the_report_of_a_large_run_is_small_and_counts_everything() {
    let sandbox = Sandbox::empty();
    store_run(&sandbox, "1", 10_000);
    sandbox.cli(&["report", "1", "--output", "page.html"]).expect_code(0);
    let page = fs::read_to_string(sandbox.project.join("page.html")).unwrap();
    assert!(page.len() < 1_000_000, "{} bytes", page.len());
    assert_mentions(&page, &["9990</b>completed", "$100.0000", "timeout: 10", "9750–9999"]);
    assert_eq!(page.matches("<i class=\"failed\" style").count(), 10);

    let refused = sandbox.cli(&["report", "1", "--output", "no/page.html"]).expect_code(2);
    assert_mentions(&refused.stderr, &["no/page.html"]);
}
