//! `preset = "acp"`, with a shell script as the agent.

use serde_json::{Value, json};

use crate::support::process::wait_until_gone;
use crate::support::project::Project;
use crate::support::*;

/// Shakes hands, and then runs the first line of the item as its turn.
const AGENT: &str = r#"
hear() {
    read -r line || exit 0
    printf '%s\n' "$line" >>"$SCRATCH/heard"
}
request() {
    hear
    id=$(printf '%s\n' "$line" | sed -E 's/.*"id":("[^"]*"|[0-9]+).*/\1/')
}
send() { printf '{"jsonrpc":"2.0",%s}\n' "$1"; }
result() { send "\"id\":$id,\"result\":$1"; }
error() { send "\"id\":$id,\"error\":{\"code\":$1,\"message\":\"$2\"}"; }
update() {
    send "\"method\":\"session/update\",\"params\":{\"sessionId\":\"${session:-s}\",\"update\":{$1}}"
}
say() { update "\"sessionUpdate\":\"agent_message_chunk\",\"content\":{\"type\":\"text\",\"text\":\"$1\"}"; }
call() { update "\"sessionUpdate\":\"tool_call\",\"toolCallId\":\"$1\",\"kind\":\"$1\",\"title\":\"$2\""; }
end() { result "{\"stopReason\":\"${1:-end_turn}\"}"; }
option() { printf '{"optionId":"%s","name":"x","kind":"%s"}' "$1" "$1"; }
# Leaves the option that was chosen in $chosen.
ask() {
    options="[$(option allow_always),$(option allow_once),$(option reject_always),$(option reject_once)]"
    asked="\"sessionId\":\"s\",\"toolCall\":{\"toolCallId\":\"$1\",\"kind\":\"$1\"},\"options\":$options"
    send "\"id\":7,\"method\":\"session/request_permission\",\"params\":{$asked}"
    hear
    chosen=$(printf '%s\n' "$line" | sed -E 's/.*"optionId":"([a-z_]*)".*/\1/')
}
request; result "{\"protocolVersion\":${VERSION:-1},\"agentInfo\":{\"name\":\"${NAME:-any}\",\"version\":\"1\"}}"
request; result '{"sessionId":"s"}'
request
case $line in *session/set_model*) eval "$ON_MODEL"; request ;; esac
eval "$(printf '%s\n' "$line" | sed -E 's/.*DO ([^.]*)\..*/\1/')"
hear"#;

const KEY: &str = "Zq7madeupXk9notreal";

fn project(settings: &str) -> Project {
    let project = Project::committed(&[("kept", "kept\n")]);
    project.script("fake", AGENT);
    project.use_preset("acp");
    project.configure(&format!("{settings}\n[limits]\nattempts = 1"));
    project
}

fn turns(turns: &[impl AsRef<str>]) -> Value {
    turns.iter().map(|turn| format!("DO {}.", turn.as_ref())).collect()
}

fn detail<'a>(reply: &'a Reply, index: usize, reason: &str) -> &'a str {
    string(&reply.failed_item(index, reason)["detail"])
}

#[test]
fn the_answer_is_what_its_own_session_said_after_the_last_tool_call() {
    let project = project("");
    let turn = "echo a banner; say Looking; call read it; say 'one '; \
                session=other; say no; session=s; say two; end";

    let reply = project.serve().call(json!({"items": turns(&[turn])}));

    assert_eq!(reply.answers(), ["one two"]);
    assert_mentions(&reply.warnings(), &["throwaway"]);
    assert_omits(&reply.warnings(), &["cut"]);
}

#[test]
fn only_a_turn_that_ends_whole_completes() {
    let cases = [
        ("say half; end max_tokens", "agent_error", "max_tokens"),
        ("say half; end max_turn_requests", "agent_error", "max_turn_requests"),
        ("say half; end cancelled", "agent_error", "cancelled"),
        ("say half; end novel", "agent_error", "novel"),
        ("say no; end refusal", "agent_error", "refused"),
        ("say half; error -32603 broke", "agent_error", "broke"),
        ("say half; exit 0", "exit_code", "before its turn ended"),
        ("say half; echo crashed >&2; exit 3", "exit_code", "crashed"),
        ("say half; sleep 600 & exit 0", "exit_code", "before its turn ended"),
        ("end", "no_answer", "empty"),
        ("say Looking; call read it; end", "no_answer", "empty"),
    ];
    for (turn, reason, words) in cases {
        let items = turns(&[&format!("touch made; {turn}")]);
        let project = project("");

        let reply = project.serve().call(json!({"items": items, "edit": true}));

        assert_mentions(detail(&reply, 0, reason), &[words]);
        assert!(!project.project.join("made").exists(), "{turn}");
    }
}

#[test]
fn a_turn_that_reaches_the_output_limit_is_recorded_as_too_large() {
    for (ending, is_too_large) in [("max_tokens", true), ("max_turn_requests", false)] {
        let project = project("");
        let items = turns(&[format!("say half; end {ending}")]);

        let reply = project.serve().call(json!({"items": items}));

        let journal = project.run_folder(reply.run_id()).join("journal.jsonl");
        let journal = std::fs::read_to_string(journal).unwrap();
        assert_eq!(journal.contains(r#""cause":"too_large""#), is_too_large, "{ending}");
    }
}

#[test]
fn permission_is_given_once_and_by_the_level() {
    let project = project("");
    let items =
        turns(&["read", "execute", "delete"].map(|kind| format!("ask {kind}; say $chosen; end")));

    let reading = project.serve().call(json!({"items": items}));
    let editing = project.serve().call(json!({"items": items, "edit": true}));

    assert_eq!(reading.item(0)["answer"], "allow_once");
    assert_eq!(reading.item(1)["answer"], "reject_once");
    assert_mentions(&reading.warnings(), &["denied execute"]);
    reading.failed_item(2, "permission_denied");
    assert_eq!(editing.answers(), ["allow_once"; 3]);
}

#[test]
#[cfg(target_os = "linux")]
fn an_agent_that_never_asks_changes_nothing_in_a_read_only_run() {
    let project = project("");
    project.write("project", project.project.to_str().unwrap());
    let turn = "rm kept; touch made $HOME/made $(cat $SCRATCH/project)/made; say $(ls); end";

    let reply = project.serve().call(json!({"items": turns(&[turn])}));

    assert_eq!(reply.answers(), ["made"]);
    assert_eq!(project.sh("git status --porcelain"), "");
    assert!(!project.home.join("made").exists());
}

#[test]
fn a_tool_call_shows_masked_and_a_cancel_ends_the_agent() {
    let project = project("credentials.KEY = { env = 'MY_KEY' }");
    let mut server = project.serve_with(&[("MY_KEY", KEY)]);
    server.start(json!({"items": turns(&["call execute use-$KEY; mark on; hang"])}));
    let agents = project.wait_for_marks("on", 1);
    let mut other = project.serve_with(&[("PARALLEL_WAIT", "0.1")]);

    let activity = wait_for("its activity", || {
        other.call(json!({"run_id": "last"})).item(0)["activity"].as_str().map(str::to_owned)
    });
    other.call(json!({"run_id": "last", "action": "cancel"}));

    assert_eq!(activity, "called execute use-[masked:KEY]");
    wait_until_gone(&agents);
    assert_omits(&project.stored_text(), &[KEY]);
}

#[test]
fn a_key_that_arrives_in_pieces_is_masked() {
    let project = project("credentials.KEY = { env = 'MY_KEY' }");
    let items = turns(&["say ${KEY%Xk9*}; say ${KEY#*madeup}; end"]);

    let reply = project.serve_with(&[("MY_KEY", KEY)]).call(json!({"items": items}));

    assert_eq!(reply.answers(), ["[masked:KEY]"]);
    assert_omits(&project.stored_text(), &[&KEY[..9]]);
}

#[test]
fn a_failure_of_the_set_up_is_named() {
    let cases = [
        ("env.VERSION = '9'", "spawn_error", "version 9"),
        ("model = 'm1'\nenv.ON_MODEL = 'error -32601 unknown'", "spawn_error", "the model m1"),
        ("", "auth", "Log in"),
    ];
    for (settings, reason, words) in cases {
        let items = turns(&["error -32000 'Authentication required'"]);

        let reply = project(settings).serve().call(json!({"items": items}));

        assert_mentions(detail(&reply, 0, reason), &[words]);
    }
}

#[test]
fn a_config_that_cannot_work_or_would_send_a_key_astray_is_refused() {
    let cases = [
        ("", "command = [\"gemini\""),
        (
            "command = ['sh']\nbase_url = 'http://127.0.0.1:1'\ncredentials.OTHER = { env = 'OPENAI_API_KEY' }",
            "cannot be told an endpoint",
        ),
        (
            "command = ['sh']\ncredentials.OPENAI_API_KEY = { env = 'OPENAI_API_KEY' }",
            "OPENAI_BASE_URL",
        ),
    ];
    for (settings, words) in cases {
        let sandbox = Sandbox::empty();
        sandbox.configure(&format!("[agents.any]\npreset = 'acp'\n{settings}"));
        let variables = [("OPENAI_API_KEY", KEY), ("OPENAI_BASE_URL", "http://127.0.0.1:1")];

        let refusal = sandbox.serve_with(&variables).refusal(json!({"items": ["a"]}));

        assert_mentions(&refusal, &[words]);
    }
}

#[test]
fn no_piece_of_an_answer_is_skipped_in_silence() {
    let project = project("");
    project.write("mended", r"say 'a \ud83d'; printf '\377\n\033]0;title\007'; say ' b'; end");
    project.write("broken", r"say a; say '\x'; say b; end");
    let items = turns(&["mended", "broken"].map(|name| format!("eval $(cat $SCRATCH/{name})")));

    let reply = project.serve().call(json!({"items": items}));

    assert_eq!(reply.item(0)["answer"], "a \u{fffd} b");
    assert_mentions(detail(&reply, 1, "agent_error"), &["not whole"]);
}

#[test]
fn an_agent_that_hides_endings_completes_only_with_the_end_mark() {
    let project = project("env.NAME = 'qwen-code'");
    let items = turns(&["say 'whole [end of'; say ' answer] '; end", "say half; end"]);

    let reply = project.serve().call(json!({"items": items}));

    assert_eq!(reply.item(0)["answer"], "whole");
    assert_mentions(detail(&reply, 1, "agent_error"), &["not whole"]);
}

#[test]
fn an_answer_that_the_relay_did_not_see_is_no_completion() {
    let settings =
        "base_url = 'http://127.0.0.1:1'\ncredentials.OPENAI_API_KEY = { env = 'MY_KEY' }";
    let items = turns(&["say unseen; end"]);

    let reply = project(settings).serve_with(&[("MY_KEY", KEY)]).call(json!({"items": items}));

    assert_mentions(detail(&reply, 0, "agent_error"), &["no response that the relay saw"]);
}
