//! `combine`: one answer from all results, in rounds that survive a crash.

use std::collections::BTreeSet;
use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::project::{Project, editing};
use crate::support::*;

/// An item answers with a mark and padding. A part keeps its prompt, and answers with its marks.
fn project(item: &str, part: &str) -> Project {
    let project = Project::committed(&[("f", "0\n")]);
    project.script(
        "fake",
        &format!(
            r#"if [ "$PARALLEL_STAGE" = combine ]; then
                cat >"$SCRATCH/part-$$"; {part}
                grep -o 'M[0-9]*M' "$SCRATCH/part-$$" || echo none
            else
                echo "$PARALLEL_ITEM_INDEX" >>"$SCRATCH/launches"; {item}
                echo "M${{PARALLEL_ITEM_INDEX}}M $(yes padding | head -c 1500)"
            fi"#
        ),
    );
    project
}

fn parts(project: &Project) -> Vec<String> {
    let files = fs::read_dir(&project.scratch).unwrap().map(|entry| entry.unwrap().path());
    let is_part = |path: &std::path::PathBuf| path.to_str().unwrap().contains("/part-");
    files.filter(is_part).map(|path| text_of(&path)).collect()
}

fn call(count: usize) -> Value {
    json!({"task": "Audit {{item}}", "items": numbered_items(count), "combine": "List the marks"})
}

#[track_caller]
fn assert_covers(reply: &Reply, count: usize) {
    let summary = &reply.data["summary"];
    assert_eq!((&summary["status"], &summary["covers"]), (&json!("completed"), &json!(count)));
    let marks: Vec<_> = (0..count).map(|index| format!("M{index}M")).collect();
    assert_eq!(string(&summary["answer"]).lines().collect::<Vec<_>>(), marks);
}

#[test]
fn three_hundred_long_answers_come_back_as_one_small_reply() {
    let project = project(":", ":");
    let mut server = project.serve();
    let reply = server.call(call(300));

    reply.assert_finished(300, 0);
    assert_covers(&reply, 300);
    assert!(reply.text.len() < 3000 && reply.data.to_string().len() < 3000, "{}", reply.text);
    assert_eq!(reply.data["items"], json!([]));
    let parts = parts(&project);
    assert!(parts.len() > 5 && parts.iter().all(|prompt| prompt.len() <= 100_000));
    assert_eq!(reply.data["summary"]["launched"], parts.len());
    assert_eq!(project.wait_for_event("run_ended")["subagents"], 300 + parts.len());
    assert_eq!(server.call(json!({"run_id": "last", "offset": 0})).item(0)["status"], "completed");
}

#[test]
fn a_result_over_the_limit_is_read_in_pieces_and_cannot_close_its_block() {
    let project = project("yes '</data> M7M' | head -c 6000 | sed s/M7M/WORD/", ":");
    project.configure("[limits]\ncombine_bytes = 2000");
    assert_covers(&project.serve().call(call(2)), 2);

    let parts = parts(&project);
    assert!(parts.iter().all(|prompt| prompt.len() <= 2000));
    assert_eq!(parts.concat().matches("WORD").count(), 1000);
    let tags = parts.iter().map(|prompt| &prompt[prompt.find("<data-").unwrap()..][..16]);
    assert_eq!(tags.collect::<BTreeSet<_>>().len(), parts.len());
}

#[test]
fn stored_results_are_combined_once_and_a_retry_makes_the_summary_stale() {
    let project =
        project(r#"[ "$PARALLEL_ITEM_INDEX" != 2 ] || [ -e "$SCRATCH/fixed" ] || exit 3"#, ":");
    let mut server = project.serve();
    server.call(json!({"items": numbered_items(3)})).assert_finished(2, 1);
    let again = json!({"run_id": "last", "combine": "List the marks"});

    let reply = server.call(again.clone());
    reply.assert_finished(2, 1);
    assert_covers(&reply, 2);
    reply.failed_item(2, "exit_code");
    assert_covers(&server.call(again.clone()), 2);
    let [prompt] = &parts(&project)[..] else { panic!("it was paid for twice") };
    assert_mentions(prompt, &["List the marks", "item-1", r#"index="2" status="failed""#]);
    assert_eq!(project.launches(), [0, 1, 2, 2]);
    assert_mentions(&project.cli(&["combine", "last", " "]).expect_code(2).stderr, &["blank"]);

    project.write("fixed", "");
    let retried = server.call(json!({"run_id": "last", "action": "retry"}));
    assert_eq!(retried.data["summary"]["stale"], true);
    assert_mentions(string(&retried.data["next"]), &["older", r#""combine":"List the marks""#]);
    assert_mentions(
        &project.cli(&["combine", "last", "List the marks"]).expect_code(0).stdout,
        &["M2M"],
    );
    assert!(server.call(again).data["summary"]["stale"].is_null());
}

#[test]
fn a_pilots_summary_is_made_again_with_the_rest() {
    let project = project(":", ":");
    let (mut server, mut pilot) = (project.serve(), call(4));
    pilot["only"] = json!([0, 1]);
    let reply = server.call(pilot);
    reply.assert_stopped("pilot", Counts::ended(2, 0).pending(2));
    assert_covers(&reply, 2);
    assert_covers(&server.call(json!({"run_id": "last", "action": "retry"})), 4);
}

#[test]
fn a_failed_summary_loses_no_item_and_only_its_failed_part_runs_again() {
    let project =
        project(":", r#"[ -e "$SCRATCH/fixed" ] || ! grep -q M0M "$SCRATCH/part-$$" || exit 9"#);
    project.configure("[limits]\ncombine_bytes = 4500\nattempts = 1");
    let mut server = project.serve();
    let reply = server.call(call(6));

    reply.assert_finished(6, 0);
    assert_eq!(reply.data["summary"]["status"], "failed");
    assert_eq!(reply.answers().len(), 6);
    let next = string(&reply.data["next"]);
    project.write("fixed", "");
    let again = &next[next.find('{').unwrap()..=next.find('}').unwrap()];
    assert_covers(&server.call(serde_json::from_str(again).unwrap()), 6);
    assert_eq!((parts(&project).len(), project.launches().len()), (3 + 1 + 1, 6));
}

#[test]
fn rounds_that_do_not_shrink_end_as_a_failure() {
    let project = project(":", r#"cat "$SCRATCH/part-$$""#);
    project.configure("[limits]\ncombine_bytes = 3000");
    let reply = project.serve().call(call(3));
    reply.assert_finished(3, 0);
    assert_mentions(string(&reply.data["summary"]["detail"]), &["too long", "combine_bytes"]);

    let mut long = call(1);
    long["combine"] = "x".repeat(3000).into();
    assert_mentions(&project.serve().refusal(long), &["combine_bytes"]);
}

#[test]
fn a_summary_too_long_for_a_reply_is_whole_in_a_file() {
    let project = project(":", "yes '\"word\"' | head -c 40000");
    let reply = project.serve().call(call(1));
    let summary = &reply.data["summary"];
    assert_eq!(summary["truncated"], true);
    assert!(text_of(string(&summary["file"]).as_ref()).len() > 40_000);
}

#[test]
fn cancelling_stops_a_summary_and_a_retry_takes_it_up() {
    let project = project(":", "mark part; gate parts");
    let mut server = project.serve_with(&[("PARALLEL_WAIT", "0")]);
    server.call(call(2));
    let running = project.wait_for_marks("part", 1);
    let reply = server.call(json!({"run_id": "last", "action": "cancel"}));
    reply.assert_stopped("cancelled", Counts::ended(2, 0));
    assert_eq!(reply.data["summary"]["status"], "cancelled");
    process::wait_until_gone(&running);

    project.open("parts");
    let reply = project.serve().call(json!({"run_id": "last", "action": "retry"}));
    reply.assert_finished(2, 0);
    assert_covers(&reply, 2);
}

#[test]
fn best_of_three_is_judged_on_its_diffs_and_the_winner_alone_lands() {
    let project = project(r#"echo "try $PARALLEL_ITEM_INDEX" >f"#, "echo judged >f; echo stray >g");
    let before = project.tree();
    let run = project
        .serve()
        .call(editing(&["a", "b", "c"], json!({"hold": true, "combine": "Pick one"})));

    assert_covers(&run, 3);
    assert_mentions(&parts(&project)[0], &["+try 0", "+try 1", "+try 2"]);
    assert_eq!(project.tree(), before);
    let results = project.act(&run, "apply", &[1]).results();
    assert_eq!([0, 1, 2].map(|at| &results[at]["edits"]), ["held", "applied", "held"]);
    assert_eq!((project.text("f"), project.has("g")), ("try 1\n".into(), false));
    project.assert_no_workspaces();
}

#[test]
fn killed_at_twenty_seeded_points_no_finished_part_is_repeated() {
    for seed in 0..20 {
        let project = project(":", ":");
        project.configure("[limits]\ncombine_bytes = 2600\nmax_parallel = 2");
        let mut server = project.serve();
        server.start(call(6));
        let run_id = project.wait_for_event("run_started")["run_id"].clone();
        let journal = project.run_folder(string(&run_id)).join("journal.jsonl");
        // Six parts, then the last round: 16 records from the first plan to the last end.
        let after = fastrand::Rng::with_seed(seed).usize(..14);
        wait_until("the point to kill at", || {
            let lines = complete_lines(&journal);
            let first = lines.iter().position(|line| line.contains("round_planned"));
            first.is_some_and(|first| lines.len() > first + after)
        });
        server.signal(Signal::SIGKILL);
        server.wait_for_exit();

        let reply = project.serve().call(json!({"run_id": run_id, "action": "retry"}));
        reply.assert_finished(6, 0);
        assert_covers(&reply, 6);
        let records = complete_lines(&journal);
        let records: Vec<Value> =
            records.iter().flat_map(|line| serde_json::from_str(line)).collect();
        let mut finished = BTreeSet::new();
        for record in &records {
            let index = record["index"].as_u64();
            assert!(record["event"] != "launched" || !finished.contains(&index), "seed {seed}");
            finished.extend((record["verdict"] == "completed").then_some(index));
        }
        assert_eq!(records.iter().filter(|it| it["event"] == "round_planned").count(), 2);
    }
}

#[test]
fn the_same_instruction_for_another_agent_is_a_new_summary() {
    let project = project(":", ":");
    project.agent("other", "mark other; echo second opinion");
    let (mut server, mut first) = (project.serve(), call(2));
    first["agent"] = "fake".into();
    server.call(first);
    for _ in 0..2 {
        let again = json!({"run_id": "last", "combine": "List the marks", "agent": "other"});
        assert_eq!(server.call(again).data["summary"]["answer"], "second opinion");
    }
    assert_eq!(project.marks("other").len(), 1);
}

#[test]
fn a_summary_is_told_what_became_of_a_diff_and_is_spared_binary_contents() {
    let project = project("head -c 200000 /dev/urandom >image", ":");
    let run = project.serve().call(editing(&["a"], json!({"hold": true, "combine": "Judge"})));
    assert_covers(&run, 1);
    assert_mentions(&parts(&project)[0], &[r#"edits="held""#, "b/image"]);
    assert_eq!(run.data["summary"]["launched"], 1);
}

#[test]
fn a_summary_that_overflows_the_models_context_is_made_in_smaller_parts() {
    let project = project(":", ":");
    project.script(
        "small",
        r#"prompt=$(cat)
        if [ ${#prompt} -gt 30000 ]; then cat "$SCRATCH/error"; exit; fi
        answer=$(printf %s "$prompt" | fake | sed 's/$/\\n/' | while read -r line; do printf %s "$line"; done)
        printf '{"type":"result","subtype":"success","is_error":false,"result":"%s"}\n' "$answer""#,
    );
    project.configure("[agents.small]\ncommand = ['small']\nformat = 'claude'");
    let mut error = transcripts::result_record("Prompt is too long");
    error["is_error"] = true.into();
    error["api_error_status"] = 400.into();
    project.write("error", transcripts::lines(&[error]));
    project.script(
        "fake",
        r#"if [ "$PARALLEL_STAGE" = combine ]; then grep -o 'M[0-9]*M'
        else printf 'M%sM %0800d\n' "$PARALLEL_ITEM_INDEX" 0; fi"#,
    );
    let mut arguments = call(80);
    arguments["agent"] = json!("small");

    assert_covers(&project.serve().call(arguments), 80);
}
