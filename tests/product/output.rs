//! Output of any size or kind costs neither memory nor the reply's budget.

use std::fs;

use serde_json::json;

use crate::support::{
    Sandbox, array, assert_mentions, numbered_items, process, string, transcripts,
};

const MEBIBYTE: u64 = 1 << 20;

#[test]
fn a_hundred_long_answers_fit_one_reply_that_shows_the_failure_and_the_full_results() {
    let sandbox = Sandbox::with_agent(
        r#"cat "$SCRATCH/answer"; [ "$PARALLEL_ITEM_INDEX" != 50 ] || { echo out of paper >&2; exit 1; }"#,
    );
    let answer = "x".repeat(50_000);
    sandbox.write("answer", &answer);
    let reply = sandbox.serve().call(json!({"items": numbered_items(100)}));

    reply.assert_finished(99, 1);
    assert_eq!(reply.item(0)["truncated"], true);
    assert_eq!(reply.data["failures"][0]["indexes"], json!([50]));
    assert_mentions(string(&reply.data["failures"][0]["detail"]), &["out of paper"]);
    assert_mentions(
        &reply.text,
        &["99", "50", "out of paper", string(&reply.data["results_file"])],
    );

    let results = reply.results();
    assert_eq!(results.len(), 100);
    for (index, result) in results.iter().enumerate() {
        assert_eq!(result["index"], index);
        assert!(index == 50 || result["answer"] == answer, "answer {index} was cut");
    }
}

#[test]
fn a_reply_with_too_many_items_to_show_says_where_it_stopped() {
    let sandbox = Sandbox::with_agent(r#"echo "<answer $PARALLEL_ITEM_INDEX>""#);
    let reply = sandbox.serve().call(json!({"items": numbered_items(400)}));
    reply.assert_finished(400, 0);
    let shown = array(&reply.data["items"]).len();
    assert!((1..400).contains(&shown));
    assert_eq!(reply.data["next_offset"], shown);
    for index in 0..400 {
        let in_text = reply.text.contains(&format!("<answer {index}>"));
        assert_eq!(in_text, index < shown, "the two forms differ on item {index}");
    }
}

#[test]
fn the_budget_holds_for_wide_and_escaped_characters() {
    for unit in ["🐢", "\"\\", "\u{1}", "a\n"] {
        let text = format!("<{}>", unit.repeat(10_000));
        let sandbox = Sandbox::with_agent("cat");
        let reply = sandbox.serve().call(json!({"items": [text, text, text]}));
        reply.assert_finished(3, 0);
        assert_eq!(reply.item(0)["truncated"], true);
        assert!(reply.results()[2]["answer"] == text, "{unit:?} was damaged");
    }
}

#[test]
fn the_budget_holds_for_many_different_long_failures() {
    let sandbox = Sandbox::with_agent(
        r#"[ $((PARALLEL_ITEM_INDEX % 2)) = 0 ] && exec echo ok; yes "error $PARALLEL_ITEM_INDEX" | head -n 2000 >&2; exit 1"#,
    );
    sandbox.configure("[limits]\nattempts = 1");
    let reply = sandbox.serve().call(json!({"items": numbered_items(120), "max_parallel": 1}));
    reply.assert_finished(60, 60);
}

#[test]
fn two_hundred_megabytes_of_output_keep_their_head_and_tail_and_cost_no_memory() {
    let sandbox = Sandbox::with_agent(
        "echo FIRST; head -c 100000000 /dev/zero >&2; yes some-output | head -c 200000000; echo LAST
         mark printed; gate finish",
    );
    sandbox.configure("[limits]\nattempts = 1");
    let mut server = sandbox.serve();
    let id = server.start(json!({"items": ["a"]}));
    sandbox.wait_for_marks("printed", 1);
    let worker_peak = server.workers().into_iter().map(process::peak_memory).max().unwrap();
    sandbox.open("finish");
    let reply = server.reply(id);

    assert_mentions(string(&reply.failed_item(0, "agent_error")["detail"]), &["1 MiB"]);
    for peak in [worker_peak, process::peak_memory(server.pid())] {
        assert!(peak < 90 * MEBIBYTE, "a peak of {peak} bytes");
    }
    let results = reply.results();
    let answer = string(&results[0]["answer"]);
    assert!(answer.starts_with("FIRST\n") && answer.ends_with("LAST"));
    assert!(answer.len() as u64 <= MEBIBYTE + 1_024, "{} bytes kept", answer.len());
    let stored = fs::metadata(sandbox.run_folder(reply.run_id()).join("output.jsonl")).unwrap();
    assert!(stored.len() < 16 * MEBIBYTE, "{} bytes stored", stored.len());
}

#[test]
fn a_final_record_is_found_after_more_output_than_is_kept() {
    let sandbox = Sandbox::with_agent(
        r#"yes '{"type":"stream_event"}' | head -n 300000; cat "$SCRATCH/transcript""#,
    );
    sandbox.configure("format = 'qwen'");
    sandbox.write("transcript", transcripts::success("qwen", "hello"));
    assert_eq!(sandbox.serve().call(json!({"items": ["a"]})).answers(), ["hello"]);
}

#[test]
fn invalid_utf8_is_replaced() {
    let sandbox = Sandbox::with_agent(r"printf 'caf\351 ok'; printf '\377\376' >&2");
    assert_eq!(sandbox.serve().call(json!({"items": ["a"]})).answers(), ["caf\u{fffd} ok"]);
}

#[test]
fn a_character_split_over_two_writes_stays_whole() {
    let sandbox = Sandbox::with_agent(r"printf 'caf\303'; mark halfway; gate rest; printf '\251'");
    let mut server = sandbox.serve();
    let id = server.start(json!({"items": ["a"]}));
    sandbox.wait_for_marks("halfway", 1);
    sandbox.open("rest");
    assert_eq!(server.reply(id).answers(), ["café"]);
}
