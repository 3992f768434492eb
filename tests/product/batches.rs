//! `batch_size`: several items for one subagent, each with its own result.

use serde_json::{Value, json};

use crate::support::project::Project;
use crate::support::*;

/// Records each launch's indexes. `batch` runs for a batch, and may call `all` for a right answer.
fn project(batch: &str) -> Project {
    let project = Project::plain(&[]);
    project.script(
        "fake",
        &format!(
            r#"indexes=${{PARALLEL_ITEM_INDEXES:-$PARALLEL_ITEM_INDEX}}
            echo "$indexes" >>"$SCRATCH/batches"; cat >"$SCRATCH/prompt-$indexes"
            all() {{ echo "{{$indexes}}" | sed 's/[0-9][0-9]*/"&": "batch &"/g'; }}
            case $indexes in *,*) {batch} ;; *) echo "alone $indexes" ;; esac"#
        ),
    );
    project
}

fn batches(project: &Project) -> Vec<String> {
    let mut lines = complete_lines(&project.scratch.join("batches"));
    lines.sort();
    lines
}

fn call(count: usize, size: usize, mut more: Value) -> Value {
    (more["items"], more["batch_size"]) = (json!(numbered_items(count)), size.into());
    more
}

#[test]
fn a_batch_gets_the_task_once_and_its_items_are_counted_one_by_one() {
    let project = project("all");
    let reply = project.serve().call(call(7, 3, json!({"task": "Label {{item}}"})));

    reply.assert_finished(7, 0);
    assert_eq!(reply.answers()[4..], ["batch 4", "batch 5", "alone 6"]);
    assert_eq!(batches(&project), ["0,1,2", "3,4,5", "6"]);
    assert_eq!(
        [&reply.data["subagents"], &project.wait_for_event("call_answered")["subagents"]],
        [3, 3]
    );
    let prompt = project.read("prompt-3,4,5");
    assert_eq!(prompt.matches("Label").count(), 1);
    assert_mentions(&prompt, &["\n4: {\"item\":\"item-4\"}\n"]);
    assert_mentions(&project.serve().refusal(call(2, 2, json!({"edit": true}))), &["batch_size"]);
}

#[test]
fn an_answer_that_skips_repeats_and_invents_gives_no_item_anothers() {
    let project = project(
        r#"echo '{"4": "for 4", "0": "for 0", "2": "for 2", "2": "for 1", "3": "for 3", "99": "for 1"}'"#,
    );
    project.configure("[limits]\nattempts = 1");
    let reply = project.serve().call(call(5, 5, json!({})));

    assert_eq!(reply.answers(), ["for 0", "alone 1", "alone 2", "for 3", "for 4"]);
    assert_eq!(batches(&project), ["0,1,2,3,4", "1", "2"]);
    assert_mentions(&reply.warnings(), &["99"]);
}

#[test]
fn answers_that_may_be_counted_from_one_go_to_nobody() {
    for (keys, alone) in [
        (&[1, 2, 4, 5][..], &[0, 1, 2, 3, 4][..]),
        (&[1, 2, 3, 4, 5, 5], &[0, 1, 2, 3, 4]),
        (&[1, 2, 3, 4], &[0, 1, 2, 3, 4]),
        (&[0, 2, 2, 3, 4, 5], &[1, 2]),
        (&[1, 2, 2, 3, 4, 99], &[0, 2]),
    ] {
        let members: Vec<_> = keys.iter().map(|key| format!(r#""{key}": "batch {key}""#)).collect();
        let project = project(&format!("echo '{{{}}}'", members.join(", ")));
        let how = |index| if alone.contains(&index) { "alone" } else { "batch" };
        let expected: Vec<_> = (0..5).map(|index| format!("{} {index}", how(index))).collect();
        assert_eq!(project.serve().call(call(5, 5, json!({}))).answers(), expected, "{keys:?}");
    }
}

#[test]
fn raw_line_breaks_and_a_null_that_the_schema_allows_are_answers() {
    let project = project(r#"cat "$SCRATCH/answer""#);
    project.write("answer", "{\"0\": \"one\n\ttwo \\\"}\",\n\"1\": null}\nThat is \"all.\n");
    let schema = json!({"type": ["string", "null"]});
    let reply = project.serve().call(call(2, 2, json!({"result_schema": schema})));
    reply.assert_finished(2, 0);
    assert_eq!(batches(&project), ["0,1"]);
    assert_eq!(
        project.serve().call(call(2, 2, json!({}))).answers(),
        ["one\n\ttwo \"}", "alone 1"]
    );
}

#[test]
fn each_item_has_its_own_schema_check_and_verify() {
    let project =
        project(r#"echo '{"0": {"n": 0}, "1": {"n": "one"}, "2": {"n": 7}, "3": "{\"n\": 3}"}'"#);
    project.configure("[limits]\nattempts = 1");
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
    let verify = r#"[ {{item}} = "item-$PARALLEL_ITEM_INDEX" ] && grep ":$PARALLEL_ITEM_INDEX}""#;
    let reply =
        project.serve().call(call(4, 4, json!({"result_schema": schema, "verify": verify})));

    assert_eq!([&reply.item(0)["result"]["n"], &reply.item(3)["result"]["n"]], [0, 3]);
    assert_eq!(reply.failed_item(1, "invalid_result")["answer"], "alone 1");
    reply.failed_item(2, "verify_failed");
    assert_eq!(batches(&project), ["0,1,2,3", "1"]);
}

#[test]
fn a_batch_that_is_cut_off_or_fails_is_halved() {
    let cut = project("case $indexes in *,*,*) all | head -c 30 ;; *) all ;; esac");
    cut.configure("[limits]\nattempts = 1");
    cut.serve().call(call(8, 8, json!({}))).assert_finished(8, 0);
    assert_eq!(
        batches(&cut),
        ["0,1", "0,1,2,3", "0,1,2,3,4,5,6,7", "2,3", "4,5", "4,5,6,7", "6,7"]
    );

    let poisoned = project("case $indexes in *3*) exit 1 ;; *) all ;; esac");
    poisoned.configure("[limits]\nattempts = 1");
    let reply = poisoned.serve().call(call(4, 4, json!({})));
    assert_eq!(reply.answers(), ["batch 0", "batch 1", "alone 2", "alone 3"]);
}

#[test]
fn a_broken_agent_stops_a_batched_run_early() {
    let sandbox = Sandbox::with_agent("echo broken >&2; exit 1");
    let reply = sandbox.serve().call(call(1000, 20, json!({})));
    assert_eq!(reply.data["stop_reason"], "repeated_failure");
    assert!(
        reply.counts().pending > 600 && reply.data["subagents"].as_u64() < Some(150),
        "{}",
        reply.text
    );
}

#[test]
fn models_are_not_mixed_and_a_batch_stays_within_the_item_limit() {
    let project = project("all");
    let rows: Vec<_> =
        (0..6).map(|at| json!({"model": (["x", "y"][at % 2]), "text": "t"})).collect();
    project
        .serve()
        .call(json!({"task": "{{text}}", "items": rows, "model": "{{model}}", "batch_size": 5}));
    assert_eq!(batches(&project), ["0,2,4", "1,3,5"]);

    project.write("batches", "");
    project.serve().call(json!({"items": vec!["x".repeat(400_000); 4], "batch_size": 4}));
    assert_eq!(batches(&project), ["0,1", "2,3"]);
}

#[test]
fn usage_is_split_and_adds_up() {
    let project = project(r#"cat "$SCRATCH/transcript""#);
    project.configure("format = 'claude'");
    let mut record = transcripts::result_record(r#"{"0": "a", "1": "b", "2": "c"}"#);
    record["total_cost_usd"] = 0.1.into();
    project.write("transcript", transcripts::lines(&[record]));
    let reply = project.serve().call(call(3, 3, json!({})));

    let inputs: Vec<_> =
        reply.results().iter().map(|it| it["usage"]["input_tokens"].clone()).collect();
    assert_eq!(inputs, [34, 33, 33]);
    assert_eq!(
        reply.data["usage"],
        json!({"input_tokens": 100, "output_tokens": 20, "cost_usd": 0.1})
    );
}

#[test]
fn a_key_that_is_escaped_in_a_batchs_answer_is_masked() {
    let project =
        project(r#"printf '%s' '{"0": "made-up-\u006bey-1234", "1": ["made-up-\u006bey-1234"]}'"#);
    project.configure("credentials.KEY = { env = 'KEY' }");
    let reply = project.serve_with(&[("KEY", "made-up-key-1234")]).call(call(2, 2, json!({})));
    reply.assert_finished(2, 0);
    assert_omits(&(reply.text + &project.stored_text()), &["made-up-key-1234"]);
}

#[test]
fn an_interrupted_run_resumes_in_batches_and_cancelling_one_item_spares_the_others() {
    let project = project("case $indexes in 0,*) ;; *) mark waits; gate go ;; esac; all");
    let mut server = project.serve_with(&[("PARALLEL_WAIT", "0")]);
    let call = call(6, 3, json!({"max_parallel": 1}));
    server.call(call.clone());
    project.wait_for_marks("waits", 1);
    server.shut_down();

    let mut server = project.serve();
    let resumed = server.start(call);
    project.wait_for_marks("waits", 2);
    let cancel = server.start(json!({"run_id": "last", "action": "cancel", "only": [3]}));
    server.round_trip();
    project.open("go");
    server.reply(cancel);
    assert_eq!(server.reply(resumed).item(5)["answer"], "batch 5");
    assert_eq!(batches(&project), ["0,1,2", "3,4,5", "3,4,5"]);
}

#[test]
fn a_live_batch_is_handed_over_and_its_summary_is_made_without_the_host() {
    let project = project("mark waits; gate go; all");
    let mut server = project.serve_with(&[("PARALLEL_WAIT", "0")]);
    server.call(call(4, 2, json!({"combine": "Sum up"})));
    project.wait_for_marks("waits", 2);
    assert_eq!(server.call(json!({"run_id": "last", "action": "detach"})).data["detached"], true);
    server.shut_down();
    project.open("go");

    let reply = project.serve().call(json!({"run_id": "last"}));
    reply.assert_finished(4, 0);
    assert_eq!([&reply.data["summary"]["covers"], &reply.data["subagents"]], [4, 3]);
}

#[test]
fn items_that_leave_their_batches_are_counted_in_a_warning() {
    let project = project("echo {}");

    let reply = project.serve().call(call(6, 3, json!({})));

    reply.assert_finished(6, 0);
    assert_mentions(&reply.warnings(), &["6 items", "6 ran alone", "batch_size"]);
}
