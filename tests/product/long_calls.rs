//! Runs that outlast a call: the wait budget, `run_id`, identical calls and ownership.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{Counts, Era, Reply, Sandbox, Server, assert_mentions, process, wait_until};

/// Answers with its item, at once if that is `quick` and otherwise after the gate `finish`.
const AGENT: &str =
    r#"item=$(head -n 1); [ "$item" = quick ] || { mark waiting; gate finish; }; echo "$item""#;
const ITEMS: [&str; 3] = ["quick", "slow", "queued"];

/// One item at a time, so that the run halts with one item done, one running and one pending.
fn job() -> Value {
    json!({"items": ITEMS, "max_parallel": 1})
}

fn halfway() -> Counts {
    Counts::ended(1, 0).running(1).pending(1)
}

fn impatient_server(sandbox: &Sandbox) -> Server {
    sandbox.serve_with(&[("PARALLEL_WAIT", "1")])
}

/// Starts [`job`] and returns its `running` reply once the run is halfway.
fn start_job(sandbox: &Sandbox, server: &mut Server) -> Reply {
    let reply = server.call(job());
    assert_eq!(reply.data["state"], "running");
    sandbox.wait_for_marks("waiting", 1);
    reply
}

#[track_caller]
fn assert_delivered_once(sandbox: &Sandbox, reply: &Reply) {
    reply.assert_finished(3, 0);
    assert_eq!(reply.answers(), ITEMS);
    assert_eq!(sandbox.launches(), [0, 1, 2]);
}

#[test]
fn a_spent_wait_budget_replies_running_and_the_run_goes_on() {
    let sandbox = Sandbox::with_agent(AGENT);
    let mut server = impatient_server(&sandbox);
    let first = start_job(&sandbox, &mut server);
    assert_mentions(&first.data["next"].to_string(), &[first.run_id()]);
    assert_mentions(&first.text, &[first.run_id(), "host"]);

    let second = server.call(json!({"run_id": first.run_id(), "action": "wait"}));
    second.assert_state("running", halfway());
    assert_eq!(second.item(0)["answer"], "quick");

    sandbox.open("finish");
    assert_delivered_once(&sandbox, &server.collect(first.run_id()));
}

#[test]
fn no_progress_follows_a_reply() {
    let sandbox = Sandbox::with_agent(AGENT);
    let mut server = impatient_server(&sandbox);
    start_job(&sandbox, &mut server);
    let before = server.progress_notices().len();
    sandbox.open("finish");
    sandbox.wait_for_event("run_ended");
    server.shut_down();
    assert_eq!(server.progress_notices().len(), before);
}

#[test]
fn an_abandoned_call_sent_again_joins_its_run() {
    let sandbox = Sandbox::with_agent(AGENT);
    let mut server = sandbox.serve();
    let abandoned = server.start(job());
    sandbox.wait_for_marks("waiting", 1);
    let repeated = server.start(job());
    wait_until("the second call", || sandbox.events("call_received").len() == 2);
    server.round_trip();
    sandbox.open("finish");

    let reply = server.reply(repeated);
    assert_delivered_once(&sandbox, &reply);
    assert_mentions(&reply.text.to_lowercase(), &["join"]);
    assert_eq!(server.reply(abandoned).run_id(), reply.run_id());
}

#[test]
fn identical_calls_sent_together_share_one_run() {
    let sandbox = Sandbox::with_agent(AGENT);
    let mut server = impatient_server(&sandbox);
    let replies = [(); 3].map(|()| server.start(job())).map(|id| server.reply(id));
    assert!(replies.iter().all(|reply| reply.run_id() == replies[0].run_id()));
    sandbox.open("finish");
    assert_delivered_once(&sandbox, &server.collect(replies[0].run_id()));
}

#[test]
fn a_call_that_differs_starts_its_own_run() {
    let sandbox = Sandbox::with_agent(AGENT);
    let mut server = impatient_server(&sandbox);
    let first = start_job(&sandbox, &mut server);
    for (name, value) in [
        ("items", json!(["quick", "slow"])),
        ("model", json!("large")),
        ("task", json!("Read {{item}}")),
    ] {
        let mut arguments = job();
        arguments[name] = value;
        assert_ne!(server.call(arguments).run_id(), first.run_id(), "{name}");
    }
}

#[test]
fn an_identical_call_collects_an_undelivered_run_once() {
    let sandbox = Sandbox::with_agent(AGENT);
    let mut server = impatient_server(&sandbox);
    let first = start_job(&sandbox, &mut server);
    sandbox.open("finish");
    sandbox.wait_for_event("run_ended");

    let collected = server.call(job());
    assert_eq!(collected.run_id(), first.run_id());
    assert_delivered_once(&sandbox, &collected);
    assert_ne!(server.call(job()).run_id(), first.run_id());
}

#[test]
fn an_undelivered_run_is_collected_after_a_restart() {
    let sandbox = Sandbox::with_agent(AGENT);
    let mut server = impatient_server(&sandbox);
    let first = start_job(&sandbox, &mut server);
    sandbox.open("finish");
    sandbox.wait_for_event("run_ended");
    server.shut_down();

    let collected = sandbox.serve().call(job());
    assert_eq!(collected.run_id(), first.run_id());
    assert_delivered_once(&sandbox, &collected);
}

#[test]
fn repeating_a_delivered_call_starts_a_new_run() {
    let sandbox = Sandbox::with_agent("cat");
    let mut server = sandbox.serve();
    let first = server.call(job());
    assert_ne!(server.call(job()).run_id(), first.run_id());
    assert_eq!(sandbox.launches(), [0, 0, 1, 1, 2, 2]);
}

#[test]
fn a_killed_servers_run_reads_as_interrupted_and_an_identical_call_resumes_it() {
    let sandbox = Sandbox::with_agent(AGENT);
    let mut killed = impatient_server(&sandbox);
    let first = start_job(&sandbox, &mut killed);
    let tree = process::descendants(killed.pid());
    killed.signal(Signal::SIGKILL);
    killed.wait_for_exit();
    process::wait_until_gone(&tree);

    let mut server = sandbox.serve();
    let found = server.call(json!({"run_id": first.run_id()}));
    assert_eq!(found.data["stop_reason"], "interrupted");
    assert_eq!((found.counts().completed, found.counts().running), (1, 0));
    assert_eq!(sandbox.launches(), [0, 1]);

    sandbox.open("finish");
    let resumed = server.call(job());
    assert_eq!(resumed.run_id(), first.run_id());
    resumed.assert_finished(3, 0);
    assert_eq!(resumed.answers(), ITEMS);
    assert_mentions(&resumed.text.to_lowercase(), &["resum"]);
    assert_eq!(sandbox.launches(), [0, 1, 1, 2]);
}

#[test]
fn last_is_this_servers_latest_run_else_the_projects() {
    let sandbox = Sandbox::with_agent("cat");
    let last = || json!({"run_id": "last"});
    let mut server = sandbox.serve();
    server.call(json!({"items": ["old"]}));
    server.call(json!({"items": ["own"]}));
    sandbox.serve().call(json!({"items": ["newest"]}));

    assert_eq!(server.call(last()).answers(), ["own"]);
    assert_eq!(sandbox.serve().call(last()).answers(), ["newest"]);
    assert_eq!(sandbox.launches().len(), 3);
}

#[test]
fn another_project_neither_joins_a_run_nor_finds_it_as_last() {
    let sandbox = Sandbox::with_agent(AGENT);
    let mut owner = impatient_server(&sandbox);
    let first = start_job(&sandbox, &mut owner);

    let mut command = sandbox.command();
    command.current_dir(&sandbox.scratch).env("PARALLEL_WAIT", "1");
    let mut elsewhere = Server::connect(&mut command, Era::Legacy);
    assert_mentions(&elsewhere.refusal(json!({"run_id": "last"})), &["run_id"]);
    assert_ne!(elsewhere.call(job()).run_id(), first.run_id());
}

#[test]
fn an_unknown_run_or_action_is_refused() {
    let sandbox = Sandbox::with_agent("cat");
    let mut server = sandbox.serve();
    let reply = server.call(json!({"items": ["a"]}));
    for run_id in ["no-such-run".to_owned(), format!("../runs/{}", reply.run_id())] {
        assert_mentions(&server.refusal(json!({"run_id": run_id})), &["run_id"]);
    }
    assert_mentions(&server.refusal(json!({"action": "cancel"})), &["run_id"]);
    let refusal = server.refusal(json!({"run_id": reply.run_id(), "action": "pause"}));
    assert_mentions(&refusal, &["action", "wait", "cancel"]);
}

#[test]
fn another_process_reads_and_joins_a_live_run_without_launching() {
    let sandbox = Sandbox::with_agent(AGENT);
    let mut owner = impatient_server(&sandbox);
    let first = start_job(&sandbox, &mut owner);

    let mut reader = impatient_server(&sandbox);
    reader.call(json!({"run_id": first.run_id()})).assert_state("running", halfway());
    assert_eq!(reader.call(job()).run_id(), first.run_id());
    assert!(reader.workers().is_empty());
    sandbox.open("finish");
    assert_delivered_once(&sandbox, &reader.collect(first.run_id()));
}
