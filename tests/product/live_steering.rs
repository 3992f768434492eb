//! Steering that meets work under way: a check, another pass, or the same call sent before.

use serde_json::json;

use crate::follow_ups::{follow_up, project};
use crate::support::project::editing;
use crate::support::*;

const KEY: &str = "Zq7madeupXk9notreal";

fn wait_for_record(sandbox: &Sandbox, event: &str) {
    let runs = || std::fs::read_dir(sandbox.state.join("runs")).into_iter().flatten().flatten();
    let records = || runs().flat_map(|run| json_lines(&run.path().join("journal.jsonl")));
    wait_until(event, || records().any(|record| record["event"] == event));
}

#[test]
fn the_final_check_is_run_again_on_edits_that_changed_under_it() {
    let discard = json!({"run_id": "last", "action": "discard"});
    let cases = [(follow_up(&[0], "$ rm good"), "followed_up"), (discard, "edits_discarded")];
    for (steering, record) in cases {
        let project = project(&[]);
        project.script("suite", "[ -e good ] || exit 1; mark checking; gate go");
        let mut server = project.serve();
        let more = json!({"hold": true, "verify_all": "suite"});
        let call = server.start(editing(&["$ touch good"], more));
        project.wait_for_marks("checking", 1);

        server.start(steering);
        wait_for_record(&project, record);
        project.open("go");

        assert_eq!(server.reply(call).data["verify_all"]["status"], "failed", "{record}");
    }
}

#[test]
fn a_check_of_held_edits_does_not_vouch_for_a_later_turn() {
    let project = project(&[]);
    let run = project
        .edit(&["a", "b"], json!({"hold": true, "verify_all": "[ ! -e bad ]", "max_parallel": 1}));
    let mut server = project.serve();
    server.start(follow_up(&[], "$ touch bad; [ {{item}} = a ] || { mark on; hang; }"));
    project.wait_for_marks("on", 1);

    assert_eq!(project.act(&run, "cancel", &[]).data["verify_all"]["status"], "not_run");
}

#[test]
fn a_gated_apply_that_cannot_mask_the_key_withholds_what_the_check_printed() {
    let project = project(&[]);
    project.configure("credentials.KEY = { env = 'MY_KEY' }");
    project.script("suite", &format!("[ ! -e a ] || {{ echo it is {KEY}; exit 1; }}"));
    let mut server = project.serve_with(&[("MY_KEY", KEY)]);
    server.call(editing(&["$ touch a"], json!({"hold": true, "verify_all": "suite"})));

    let applied = project.cli(&["apply", "last"]);

    assert_mentions(&applied.stdout, &["verify_failed", "withheld"]);
    assert_omits(&(applied.stdout + &project.stored_text()), &[KEY]);
}

#[test]
fn a_key_in_a_follow_up_from_a_terminal_does_not_stay_on_disk() {
    let project = project(&[]);
    project.configure("credentials.KEY = { env = 'MY_KEY' }");
    let mut server = project.serve_with(&[("MY_KEY", KEY)]);
    let call = server.start(json!({"items": ["a", "$ gate go"]}));
    wait_for_record(&project, "attempt_ended");

    project.cli(&["continue", "last", "--only", "0", "-t", &format!("use {KEY}")]);

    project.open("go");
    assert_eq!(server.reply(call).item(0)["turns"], 2);
    assert_omits(&project.stored_text(), &[KEY]);
}

#[test]
fn an_identical_follow_up_joins_or_collects_until_its_result_is_delivered() {
    let project = project(&[]);
    let mut server = project.serve_with(&[("PARALLEL_WAIT", "0.1")]);
    let run = server.call(json!({"items": ["a", "b"], "max_parallel": 1}));
    server.collect(run.run_id());
    let call = follow_up(&[], "$ [ {{item}} = a ] || { mark on; gate go; }");
    server.call(call.clone());
    project.wait_for_marks("on", 1);

    assert_mentions(&server.call(call.clone()).warnings(), &["joined"]);
    project.open("go");
    wait_until("the end", || project.events("run_ended").len() == 2);
    let mut server = project.serve();
    assert_eq!(server.call(call.clone()).answers(), ["answer 2"; 2]);

    assert_eq!(server.call(call).answers(), ["answer 3"; 2]);
}

#[test]
fn an_identical_follow_up_resumes_one_that_was_cut_short() {
    let project = project(&[]);
    let mut server = project.serve();
    server.call(json!({"items": ["a", "b", "c"], "max_parallel": 1}));
    let call = follow_up(&[], "$ [ {{item}} = a ] || { mark on; gate go; }");
    server.start(call.clone());
    project.wait_for_marks("on", 1);
    server.shut_down();
    project.open("go");

    let reply = project.serve().call(call);

    assert_eq!(reply.answers(), ["answer 2", "answer 3", "answer 2"]);
    assert!(reply.results().iter().all(|result| result["turns"] == 2));
}

#[test]
fn an_item_that_was_cancelled_by_name_runs_again_only_on_a_retry() {
    let project = project(&[]);
    let call = editing(&["$ mark on; gate go; touch a", "$ mark on; gate go; touch b"], json!({}));
    let mut server = project.serve();
    server.start(call.clone());
    project.wait_for_marks("on", 2);
    server.call(json!({"run_id": "last", "action": "cancel", "only": [1]}));
    server.shut_down();
    project.open("go");

    let resumed = project.serve().call(call);

    resumed.assert_state("finished", Counts::ended(1, 0).cancelled(1));
    assert_mentions(&project.act(&resumed, "detach", &[]).warnings(), &["nothing to detach"]);
    assert_eq!(project.sh("ls"), "a\n");
    project.act(&resumed, "retry", &[]).assert_finished(2, 0);
}

#[test]
fn a_live_follow_up_goes_to_the_agent_that_answered_or_is_refused() {
    let sandbox = Sandbox::empty();
    let waits = r#"[ "$PARALLEL_ITEM_INDEX.$PARALLEL_ATTEMPT" != 1.2 ] || { mark on; gate go; }"#;
    sandbox.agent("other", "echo other");
    sandbox.agent("strong", "echo strong");
    sandbox.agent(
        "weak",
        &format!(r#"[ "$PARALLEL_ITEM_INDEX" != 0 ] || exit 1; {waits}; echo weak"#),
    );
    sandbox.configure("escalate = 'strong'\n[limits]\nattempts = 1");
    let mut server = sandbox.serve();
    server.call(json!({"items": ["weak", "weak", "other"], "agent": "{{item}}"}));
    let call = server.start(follow_up(&[1], "more"));
    sandbox.wait_for_marks("on", 1);

    assert_eq!(server.call(follow_up(&[0], "more")).item(0)["answer"], "strong");
    assert_mentions(&server.refusal(follow_up(&[2], "more")), &["agent", "Wait for it"]);

    sandbox.open("go");
    assert_eq!(server.reply(call).answers(), ["strong", "weak", "other"]);
    assert_eq!(sandbox.launches(), [0, 0, 0, 1, 1, 2]);
}
