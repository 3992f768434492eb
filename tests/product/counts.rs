//! Counts are observed: what launched, what completed, what was tried again, and why a run stopped.

use std::fs;

use serde_json::json;

use crate::support::{Counts, Sandbox, assert_mentions, numbered_items, string};

#[test]
fn sixteen_items_overlap_and_one_crash_is_counted_in_the_reply_and_the_log() {
    let sandbox = Sandbox::with_agent(
        r#"mark started; gate finish; [ "$PARALLEL_ITEM_INDEX" = 5 ] && kill -KILL $$; cat"#,
    );
    sandbox.configure("[limits]\nmax_parallel = 16");
    let mut server = sandbox.serve();
    let id = server.start(json!({"items": numbered_items(16), "max_parallel": 16}));
    sandbox.wait_for_marks("started", 16);
    sandbox.open("finish");

    let reply = server.reply(id);
    reply.assert_finished(15, 1);
    assert_eq!(reply.failed_item(5, "exit_code")["attempts"], 2);
    let failure = &reply.data["failures"][0];
    assert_eq!(
        json!([failure["reason"], failure["count"], failure["indexes"]]),
        json!(["exit_code", 1, [5]])
    );
    for event in ["call_answered", "run_ended"] {
        let line = sandbox.wait_for_event(event);
        assert_eq!(line["run_id"], reply.run_id());
        assert_eq!(Counts::of(&line), Counts::ended(15, 1));
    }
}

#[test]
fn a_freed_slot_is_refilled_while_others_still_run_and_results_keep_input_order() {
    let sandbox = Sandbox::with_agent(
        r#"item=$(cat); [ "$item" = a ] && gate finish; mark done; echo "$item""#,
    );
    let mut server = sandbox.serve();
    let id = server.start(json!({"items": ["a", "b", "c", "d"], "max_parallel": 2}));
    sandbox.wait_for_marks("done", 3);
    sandbox.open("finish");
    assert_eq!(server.reply(id).answers(), ["a", "b", "c", "d"]);
    assert_eq!(sandbox.launches(), [0, 1, 2, 3]);
}

/// An agent that notes its start and its end, for [`most_at_once`].
const TRACED: &str =
    r#"echo + >>"$SCRATCH/trace"; mark started; gate finish; echo - >>"$SCRATCH/trace"; echo ok"#;

fn most_at_once(sandbox: &Sandbox) -> usize {
    let trace = sandbox.read("trace");
    let levels = trace.lines().scan(0, |running, step| {
        *running = if step == "+" { *running + 1 } else { *running - 1 };
        Some(*running)
    });
    levels.max().unwrap()
}

#[test]
fn max_parallel_bounds_a_run_and_is_capped_by_the_users_limit() {
    for (asked, allowed) in [(2, 2), (50, 3)] {
        let sandbox = Sandbox::with_agent(TRACED);
        sandbox.configure("[limits]\nmax_parallel = 3");
        let mut server = sandbox.serve();
        let id = server.start(json!({"items": numbered_items(10), "max_parallel": asked}));
        sandbox.wait_for_marks("started", allowed);
        sandbox.open("finish");
        server.reply(id).assert_finished(10, 0);
        assert_eq!(most_at_once(&sandbox), allowed);
    }
}

#[test]
fn the_users_limit_holds_across_a_servers_runs() {
    let sandbox = Sandbox::with_agent(TRACED);
    sandbox.configure("[limits]\nmax_parallel = 3");
    let mut server = sandbox.serve();
    let ids = ["first", "second"]
        .map(|task| server.start(json!({"task": task, "items": numbered_items(5)})));
    sandbox.wait_for_marks("started", 3);
    sandbox.open("finish");
    for id in ids {
        server.reply(id).assert_finished(5, 0);
    }
    assert_eq!(most_at_once(&sandbox), 3);
}

#[test]
fn a_thousand_items_each_launch_once() {
    let sandbox = Sandbox::with_agent(r#"echo "item-$PARALLEL_ITEM_INDEX""#);
    let items = numbered_items(1_000);
    let reply = sandbox.serve().call(json!({"items": items}));
    reply.assert_finished(1_000, 0);
    assert_eq!(sandbox.launches(), Vec::from_iter(0..1_000));
    let results = reply.results();
    assert_eq!(Vec::from_iter(results.iter().map(|result| string(&result["answer"]))), items);
}

#[test]
fn an_empty_answer_is_not_a_success() {
    for body in ["true", r"printf ' \n\t\n'", "echo only-stderr >&2"] {
        let reply = Sandbox::with_agent(body).serve().call(json!({"items": ["a"]}));
        assert_eq!(reply.counts(), Counts::ended(0, 1));
        reply.failed_item(0, "no_answer");
    }
}

#[test]
fn an_answer_with_a_failing_exit_code_is_not_a_success() {
    let sandbox = Sandbox::with_agent("echo all done; echo disk is full >&2; exit 3");
    let reply = sandbox.serve().call(json!({"items": ["a"]}));
    assert_eq!(reply.counts(), Counts::ended(0, 1));
    assert_mentions(string(&reply.failed_item(0, "exit_code")["detail"]), &["3", "disk is full"]);
    assert_mentions(&reply.text, &["exit_code", "disk is full"]);
}

#[test]
fn a_second_attempt_is_told_of_the_failure_and_counts_as_one_launch() {
    let sandbox = Sandbox::with_agent(
        r#"[ "$PARALLEL_ATTEMPT" = 1 ] && { echo disk is full >&2; exit 1; }; cat"#,
    );
    let reply = sandbox.serve().call(json!({"items": ["count the stock"]}));
    reply.assert_finished(1, 0);
    assert_eq!(reply.item(0)["attempts"], 2);
    assert_mentions(reply.answers()[0], &["count the stock", "disk is full"]);
    assert_eq!(sandbox.launches(), [0, 0]);
}

#[test]
fn attempts_are_bounded_by_the_users_limit() {
    for attempts in [1, 3] {
        let sandbox = Sandbox::with_agent("exit 1");
        sandbox.configure(&format!("[limits]\nattempts = {attempts}"));
        let reply = sandbox.serve().call(json!({"items": ["a"]}));
        assert_eq!(reply.failed_item(0, "exit_code")["attempts"], attempts);
        assert_eq!(sandbox.launches().len(), attempts);
    }
}

#[test]
fn a_rate_limited_item_is_tried_again() {
    let sandbox = Sandbox::with_agent(r#"[ "$PARALLEL_ATTEMPT" = 1 ] && exit 75; echo ok"#);
    let reply = sandbox.serve().call(json!({"items": ["a"]}));
    reply.assert_finished(1, 0);
    assert_eq!(sandbox.launches(), [0, 0]);
}

#[test]
fn an_auth_failure_is_not_tried_again_and_stops_the_run() {
    let sandbox = Sandbox::with_agent("exit 77");
    let reply = sandbox.serve().call(json!({"items": numbered_items(20), "max_parallel": 1}));
    reply.assert_stopped("auth", Counts::ended(0, 1).pending(19));
    reply.failed_item(0, "auth");
    assert_eq!(sandbox.launches(), [0]);
}

#[test]
fn an_agent_that_always_fails_stops_the_run_after_about_one_wave() {
    let sandbox = Sandbox::with_agent("echo 'usage: unknown flag --fast' >&2; exit 2");
    let reply = sandbox.serve().call(json!({"items": numbered_items(100), "max_parallel": 4}));
    assert_eq!(reply.data["stop_reason"], "repeated_failure");
    assert_mentions(&reply.text, &["unknown flag --fast"]);

    let counts = reply.counts();
    assert!((1..=12).contains(&counts.launched) && counts.pending >= 88, "{counts:?}");
    assert_eq!((counts.completed, counts.running), (0, 0));
    assert_eq!(reply.results()[99]["status"], "pending");
}

#[test]
fn scattered_failures_do_not_stop_a_run() {
    let sandbox = Sandbox::with_agent("[ $((PARALLEL_ITEM_INDEX % 3)) = 2 ] && exit 1; echo ok");
    let reply = sandbox.serve().call(json!({"items": numbered_items(30), "max_parallel": 2}));
    reply.assert_finished(20, 10);
}

#[test]
fn a_program_that_cannot_start_is_not_counted_as_launched() {
    let sandbox = Sandbox::empty();
    let program = sandbox.script("broken", "");
    fs::write(&program, "#!/no/such/interpreter\n").unwrap();
    sandbox.configure("[agents.broken]\ncommand = ['broken']");
    let reply = sandbox.serve().call(json!({"items": ["a"]}));
    assert_eq!(reply.counts(), Counts { failed: 1, ..Counts::default() });
    reply.failed_item(0, "spawn_error");
}
