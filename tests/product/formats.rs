//! Success comes from an agent's parsed output, not from its exit code alone.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::transcripts::{self, BAD_KEY, FORMATS};
use crate::support::{
    Counts, Reply, Sandbox, assert_mentions, assert_omits, numbered_items, string, system_tool,
};

const REPLAY: &str = r#"cat "$SCRATCH/transcript""#;

/// Runs one item on an agent that prints `stdout`, in `format`, and exits with `code`.
fn replay(format: &str, stdout: &str, code: i32) -> Reply {
    let sandbox = Sandbox::with_agent(&format!("{REPLAY}; exit {code}"));
    sandbox.configure(&format!("format = '{format}'"));
    sandbox.write("transcript", stdout);
    sandbox.serve().call(json!({"items": [format]}))
}

/// A sandbox whose only agent is a preset, with a script in place of its program.
fn preset(name: &str, stdout: &str, code: i32) -> Sandbox {
    let sandbox =
        Sandbox::with_agent(&format!(r#"echo "$@" >"$SCRATCH/argv"; {REPLAY}; exit {code}"#));
    sandbox.use_preset(name);
    sandbox.configure("model = 'mock/m1'");
    sandbox.write("transcript", stdout);
    // A preset with no read-only mode gets a workspace.
    symlink(system_tool("git"), sandbox.bin.join("git")).unwrap();
    sandbox
}

#[test]
fn every_format_yields_its_answer() {
    let answer = "Two lines,\nwith \"quotes\" and {braces}.";
    for format in FORMATS {
        assert_eq!(replay(format, &transcripts::success(format, answer), 0).answers(), [answer]);
    }
}

#[test]
fn a_banner_before_the_json_is_skipped() {
    for format in FORMATS {
        let stdout = format!("Update available {{1.2}}\n{}", transcripts::success(format, "hello"));
        assert_eq!(replay(format, &stdout, 0).answers(), ["hello"]);
    }
}

#[test]
fn prose_in_place_of_json_fails_and_is_kept() {
    for format in FORMATS {
        let reply = replay(format, "Please log in first.\n", 0);
        let item = reply.failed_item(0, "no_answer");
        assert_mentions(string(&item["detail"]), &["did not parse"]);
        assert_eq!(string(&item["answer"]).trim(), "Please log in first.");
    }
}

#[test]
fn a_well_formed_empty_answer_fails() {
    for format in FORMATS {
        replay(format, &transcripts::success(format, ""), 0).failed_item(0, "no_answer");
    }
}

#[test]
fn a_stream_with_no_final_event_fails() {
    for format in ["codex", "opencode", "qwen"] {
        let whole = transcripts::success(format, "half of it");
        let (unfinished, _) = whole.trim_end().rsplit_once('\n').unwrap();
        assert_eq!(replay(format, unfinished, 0).counts(), Counts::ended(0, 1), "{format}");
    }
}

#[test]
fn a_rejected_key_is_an_auth_failure_with_the_providers_message() {
    for format in ["claude", "opencode", "openhands", "qwen"] {
        let (stdout, code) = transcripts::unauthorized(format);
        let reply = replay(format, &stdout, code);
        let item = reply.failed_item(0, "auth");
        assert_mentions(string(&item["detail"]), &[BAD_KEY]);
        assert_eq!(item["attempts"], 1);
    }
}

#[test]
fn an_answer_that_talks_about_errors_is_still_an_answer() {
    let answer = "The handler returns 401 Unauthorized, or 429 on a rate limit.";
    for format in FORMATS {
        assert_eq!(replay(format, &transcripts::success(format, answer), 0).answers(), [answer]);
    }
}

#[test]
fn a_success_record_with_a_denied_write_is_a_failure() {
    let mut record = transcripts::result_record("I have updated the file.");
    record["permission_denials"] = json!([
        {"tool_name": "Write", "tool_use_id": "t1", "tool_input": {"file_path": "notes.txt"}},
    ]);
    let reply = replay("claude", &transcripts::lines(&[record]), 0);
    let item = reply.failed_item(0, "permission_denied");
    assert_mentions(string(&item["detail"]), &["Write"]);
    assert_eq!(item["attempts"], 1);
    assert_mentions(&reply.text, &["permission_denied"]);
}

#[test]
fn a_write_with_a_tool_that_claude_withheld_is_a_failure() {
    let stream = |is_error: bool| {
        let content = "<tool_use_error>Error: No such tool available: Write</tool_use_error>";
        let result = json!({"type": "tool_result", "is_error": is_error, "content": content});
        transcripts::lines(&[
            json!({"type": "user", "message": {"role": "user", "content": [result]}}),
            transcripts::result_record("Done."),
        ])
    };
    let reply = replay("claude", &stream(true), 0);
    assert_mentions(string(&reply.failed_item(0, "permission_denied")["detail"]), &["Write,"]);
    // The same words in a file that the agent read.
    assert_eq!(replay("claude", &stream(false), 0).answers(), ["Done."]);
}

#[test]
fn copies_of_claude_each_rewrite_their_own_config() {
    const COPIES: usize = 16;
    let sandbox = Sandbox::with_agent(
        r#"cd "${CLAUDE_CONFIG_DIR:-$HOME}" || exit
        echo "$PARALLEL_ITEM_INDEX" >.claude.json; mark written; gate all
        printf "$(cat "$SCRATCH/transcript")" "$(cat .claude.json)""#,
    );
    sandbox.use_preset("claude");
    sandbox.configure("credentials.ANTHROPIC_API_KEY = { env = 'KEY' }");
    sandbox.configure(&format!("[limits]\nmax_parallel = {COPIES}"));
    sandbox.write("transcript", transcripts::success("claude", "%s"));
    let own = sandbox.home.join(".claude.json");
    std::fs::write(&own, "the user's").unwrap();

    let mut server = sandbox.serve_with(&[("KEY", "made-up-key")]);
    let call = server.start(json!({"items": numbered_items(COPIES)}));
    sandbox.wait_for_marks("written", COPIES);
    sandbox.open("all");

    let indexes: Vec<_> = (0..COPIES).map(|index| index.to_string()).collect();
    assert_eq!(server.reply(call).answers(), indexes);
    assert_eq!(std::fs::read_to_string(own).unwrap(), "the user's");
}

#[test]
fn usage_is_summed_over_items() {
    let sandbox = preset("opencode", &transcripts::success("opencode", "hello"), 0);
    let reply = sandbox.serve().call(json!({"items": ["a", "b", "c"]}));
    let usage = &reply.data["usage"];
    assert_eq!(
        json!([usage["input_tokens"], usage["output_tokens"], usage["cost_usd"]]),
        json!([300, 60, 0.75])
    );
}

#[test]
fn an_unknown_cost_is_absent_rather_than_zero() {
    let reply = replay("codex", &transcripts::success("codex", "hello"), 0);
    assert_eq!(reply.data["usage"]["input_tokens"], 100);
    assert_eq!(reply.data["usage"].get("cost_usd"), None);
}

#[test]
fn a_presets_program_can_be_replaced_and_keeps_its_arguments_and_format() {
    for (name, flag) in
        [("opencode", "--format"), ("openhands", "--headless"), ("qwen", "stream-json")]
    {
        let sandbox = preset(name, &transcripts::success(name, "hello"), 0);
        assert_eq!(sandbox.serve().call(json!({"items": ["a"]})).answers(), ["hello"]);
        assert_mentions(&sandbox.read("argv"), &[flag]);
    }
}

#[test]
fn an_auth_failure_names_the_key_that_was_present_but_not_named() {
    let (stdout, code) = transcripts::unauthorized("qwen");
    let sandbox = preset("qwen", &stdout, code);
    let reply =
        sandbox.serve_with(&[("OPENAI_API_KEY", "made-up-key")]).call(json!({"items": ["a"]}));
    reply.failed_item(0, "auth");
    for form in [&reply.text, &reply.data.to_string()] {
        assert_mentions(form, &["OPENAI_API_KEY"]);
        assert_omits(form, &["made-up-key"]);
    }
}

#[test]
fn the_reply_warns_that_openhands_can_write() {
    let sandbox = preset("openhands", &transcripts::success("openhands", "hello"), 0);
    let reply = sandbox.serve().call(json!({"items": ["a"]}));
    assert_mentions(&reply.data["warnings"].to_string(), &["write"]);
}
