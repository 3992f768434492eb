//! What `report`, `show`, `runs` and `watch` make of summaries, batches, reuse and escalation.

use std::fs::File;

use serde_json::{Value, json};

use crate::support::project::Project;
use crate::support::*;

fn printed(project: &Project, command: &str) -> String {
    project.cli(&command.split(' ').collect::<Vec<_>>()).expect_code(0).stdout
}

fn words(project: &Project, command: &str) -> String {
    printed(project, command).split_whitespace().collect::<Vec<_>>().join(" ")
}

fn parsed(project: &Project, command: &str) -> Value {
    serde_json::from_str(&printed(project, &format!("{command} --json"))).unwrap()
}

fn report(project: &Project) -> String {
    text_of(printed(project, "report last").trim().as_ref())
}

/// Each subagent costs a cent. `combiner` runs for the summary.
fn combining(combiner: &str) -> Project {
    let project = Project::plain(&[]);
    project.script(
        "fake",
        &format!(
            r#"answer=found; cat >/dev/null
            [ "$PARALLEL_STAGE" != combine ] || {{ answer='<b>All</b> is\nwell'; {combiner}; }}
            printf '{{"type":"result","subtype":"success","result":"%s","total_cost_usd":0.01}}\n' "$answer""#
        ),
    );
    project.configure("format = 'claude'\n[limits]\nattempts = 1");
    project
}

#[test]
fn a_summary_comes_first_and_says_when_it_is_stale() {
    let project = combining(":");
    let mut server = project.serve();
    server.call(json!({"items": ["a", "b"], "combine": "Sum <up>"}));

    let page = report(&project);
    assert_mentions(&page, &["</h1><h2>Summary: completed, of 2 items", "Sum &lt;up&gt;"]);
    assert_mentions(&page, &["&lt;b&gt;All&lt;/b&gt; is\nwell", "part 0, attempt 1: completed"]);
    assert_mentions(&page, &["for the summary</td><td>1<", "all</td><td>3<", "$0.0300"]);
    for command in ["show last", "watch"] {
        assert_mentions(&printed(&project, command), &["of 2 items", "  <b>All</b> is\n  well"]);
    }
    assert_eq!(parsed(&project, "show last")["summary"]["answer"], "<b>All</b> is\nwell");
    let listed = json!({"status": "completed", "covers": 2, "launched": 1});
    assert_eq!(parsed(&project, "runs")["runs"][0]["summary"], listed);

    server.call(json!({"run_id": "last", "action": "continue", "only": [0], "task": "More"}));
    for text in [report(&project), printed(&project, "show last"), printed(&project, "runs")] {
        assert_mentions(&text, &["stale"]);
    }
}

#[test]
fn watch_follows_a_summary_and_fails_with_it() {
    let project = combining("mark up; gate go; echo 'no room' >&2; exit 3");
    let mut server = project.serve();
    server.start(json!({"items": ["a", "b"], "combine": "Sum up"}));
    project.wait_for_marks("up", 1);
    assert_mentions(&printed(&project, "runs"), &["running, summary running"]);
    let output = File::create(project.scratch.join("watched")).unwrap();
    let mut watch = project.command().arg("watch").stdout(output).spawn().unwrap();
    wait_until("watch to begin", || project.read("watched").contains("completed 2"));
    project.open("go");

    assert_eq!(wait_for("the end of watch", || watch.try_wait().unwrap()).code(), Some(1));
    assert_mentions(&project.read("watched"), &["[summary, part 0] failed (exit_code)"]);
    for text in [project.read("watched"), report(&project), printed(&project, "show last")] {
        assert_mentions(&text, &["Summary: failed (exit_code)", "no room"]);
    }
    assert_mentions(&printed(&project, "runs"), &["finished, summary failed"]);
}

#[test]
fn the_report_has_each_diff_and_whole_answer_as_text() {
    let project = Project::committed(&[("f", "same\nold\n")]);
    let items = [
        r"printf 'same\n</pre><script>\n' >f; printf 'one\n  two\n'",
        r"printf '\0\1\2' >'<img>.bin'",
        "yes line | head -n 60000 >long",
        ":",
    ];
    project.edit(&items, json!({"hold": true})).assert_finished(4, 0);

    let page = report(&project);
    assert_mentions(&page, &["<pre>one\n  two</pre>", "Edits held: f<", "no edits"]);
    assert_mentions(&page, &["<del>-old\n</del><ins>+&lt;/pre&gt;&lt;script&gt;\n</ins>"]);
    assert_mentions(&page, &["&lt;img&gt;.bin", "GIT binary patch", "bytes cut", "2` prints all"]);
    assert_eq!(page.matches("<script").count(), 1);
    assert_omits(&page, &["<img", "literal "]);
}

#[test]
fn the_report_has_each_distinct_failure_once() {
    let project = Project::plain(&[]);
    project.configure("[limits]\nattempts = 1\nmax_parallel = 1");
    let failing = |words: &str| format!("echo 'no'' {words}' >&2; exit 3");
    let mut items = vec![":".to_owned(), failing("rare"), failing("luck"), failing("luck")];
    items.extend((0..6).map(|number| failing(&format!("way{number}"))));
    items.push(failing("luck"));
    project.serve().call(json!({"items": items})).assert_finished(1, 10);

    let page = report(&project);
    for words in ["no luck", "no rare", "no way0", "no way5"] {
        assert_eq!(page.matches(words).count(), 1, "{words}");
    }
    assert_mentions(&page, &[r#"exit_code: 10</h3><p id="failure-2">3 items: 2, 3, 10<"#]);
    assert_eq!(page.matches(r##"href="#failure-2""##).count(), 3);
}

#[test]
fn a_batched_item_shows_the_prompt_that_its_batch_got() {
    let project = Project::plain(&[]);
    project.script(
        "fake",
        r#"cat >"$SCRATCH/prompt-${PARALLEL_ITEM_INDEXES:-$PARALLEL_ITEM_INDEX}"
        echo '{"0": "first", "2": "third"}'"#,
    );
    let call = json!({"task": "Label {{item}}", "items": ["a", "b", "c"], "batch_size": 3});
    project.serve().call(call).assert_finished(3, 0);

    let history = &parsed(&project, "show last 1")["history"];
    assert_eq!(history[0]["prompt"], project.read("prompt-0,1,2"));
    assert_eq!(history[1]["prompt"], project.read("prompt-1"));
    assert_eq!((array(&history[0]["batch"]).len(), &history[1]["batch"]), (3, &Value::Null));
    assert_mentions(&words(&project, "show last 2"), &["had items 0-2", "Answer: third"]);
    for text in [printed(&project, "show last"), report(&project)] {
        assert_mentions(&text, &["up to 3 items; subagents started: 2"]);
    }
}

#[test]
fn a_reused_item_shows_its_answer_and_where_that_is_from() {
    let project = Project::plain(&[("a.txt", "ant"), ("b.txt", "bee")]);
    let mut server = project.serve();
    let first = server.call(json!({"task": "cat {{item}}", "items_glob": "*.txt"}));
    project.put("b.txt", "bat");
    server.call(json!({"run_id": "last", "action": "refresh"}));

    let rows = ["0 completed (reused) 0 a.txt ant", "1 completed 1 b.txt bat", first.run_id()];
    assert_mentions(&words(&project, "show last"), &rows);
    assert_mentions(&words(&project, "show last 0"), &[first.run_id(), "Answer: ant"]);
    assert_mentions(&printed(&project, "runs"), &["2/2 (1 reused)"]);
    assert_mentions(&printed(&project, "watch"), &["launched 1, completed 2", "reused 1"]);
    assert_mentions(&report(&project), &["1</b>reused", ", reused</span></header><pre>ant<"]);
}

#[test]
fn an_escalated_item_names_the_agent_of_each_attempt() {
    let project = Project::plain(&[]);
    project.configure("escalate = 'strong'");
    project.agent("strong", r#"cat >"$SCRATCH/strong-prompt"; echo right"#);
    project.configure("[limits]\nattempts = 1");
    let items = ["echo right", "echo guess"];
    let call = json!({"items": items, "agent": "fake", "verify": "grep right"});
    project.serve().call(call).assert_finished(2, 0);

    let history = &parsed(&project, "show last 1")["history"];
    assert_eq!([&history[0]["agent"], &history[1]["agent"]], ["fake", "strong"]);
    assert_eq!(history[1]["prompt"], project.read("strong-prompt"));
    assert_mentions(&printed(&project, "show last 1"), &["Agent: fake", "Agent: strong"]);
    let shown = ["0 completed 1 fake", "1 completed 2 strong", "completed 1 of 2 items"];
    assert_mentions(&words(&project, "show last"), &shown);
    assert_mentions(&report(&project), &["by strong, 2 attempts", "completed 1 of 1 items"]);
}

#[test]
fn a_run_with_no_items_says_so() {
    let project = Project::committed(&[("f", "")]);
    let call = json!({"items_glob": "changed:HEAD", "combine": "Sum up"});
    project.serve().call(call).assert_finished(0, 0);

    let refusal = project.cli(&["show", "last", "0"]).expect_code(2).stderr;
    for text in [printed(&project, "show last"), report(&project), refusal] {
        assert_mentions(&text, &["nothing to do"]);
        assert_omits(&text, &["Summary"]);
    }
    assert_mentions(&words(&project, "runs"), &["finished 0/0"]);
    assert_mentions(&printed(&project, "watch"), &["finished", "total 0"]);
}
