//! Every call that `next` suggests, and every command that the terminal does, is accepted as written.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::process::Finished;
use crate::support::project::Project;
use crate::support::*;

const WALKS: u64 = 36;
const STEPS: usize = 4;

/// An item names its behaviour, which lasts until the test opens the gate `mended`.
const AGENT: &str = r#"
prompt=$(cat)
answer() { echo "{\"type\":\"result\",\"is_error\":$1,\"result\":\"$2\",\"total_cost_usd\":0.4$3}"; }
[ -e "$SCRATCH/mended.open" ] || case $PARALLEL_STAGE$prompt in
    combine*broken*) exit 1 ;;
    combine*) ;;
    *fail*) exit 1 ;;
    *slow*) gate mended ;;
    *login*) answer true 'Invalid API key' ',"api_error_status":401'; exit 1 ;;
    *plan*) echo '{"type":"rate_limit_event","rate_limit_info":{"utilization":0.95,"resetsAt":4102444800}}' ;;
esac
echo "$PARALLEL_ATTEMPT" >>"made-$PARALLEL_ITEM_INDEX"
answer false "$(yes "$PARALLEL_ITEM_INDEX" | head -n 4000 | sed ':a;N;$!ba;s/\n/ /g')"
"#;

fn project() -> Project {
    let project = Project::with_identity(&[("results.jsonl", "the user's own")]);
    project.script("fake", AGENT);
    project.configure("format = 'claude'\nprices = { input = 1, output = 1 }");
    project
}

fn calls_in(next: &str) -> Vec<Value> {
    let call = |(at, _)| {
        let first = serde_json::Deserializer::from_str(&next[at..]).into_iter().next();
        first.unwrap().unwrap_or_else(|_| panic!("a call is not JSON: {next}"))
    };
    next.match_indices(r#"{"run_id""#).map(call).collect()
}

fn first_call(seed: u64, dice: &mut Rng) -> Value {
    let kinds = ["fine", "fail", "slow", "login", "plan", "fine"];
    let kind = kinds[seed as usize % kinds.len()];
    let items: Vec<_> =
        (0..6).map(|at| if at == 1 || dice.bool() { kind } else { "fine" }).collect();
    let mut call = json!({"items": items, "max_parallel": 1, "task": "Do {{item}}"});
    let extras = [
        json!({"only": [0, 1]}),
        json!({"max_cost_usd": 1}),
        json!({"edit": true}),
        json!({"edit": true, "hold": true}),
        json!({"edit": true, "branch": "fix"}),
        json!({"edit": true, "verify_all": "! test -e made-0"}),
        json!({"combine": "Sum up"}),
        json!({"combine": "It is broken. ".repeat(60)}),
    ];
    for extra in dice.choose_multiple(extras, 2) {
        call.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    }
    call
}

#[test]
fn seeded_walks_send_suggested_calls_and_none_is_refused() {
    let mut states = BTreeSet::new();
    let mut sent = BTreeSet::new();
    for seed in 0..WALKS {
        let mut dice = Rng::with_seed(seed);
        let project = project();
        project.configure(
            ["", "[limits]\ndetach = false", "[limits]\nmax_cost_usd = 1.5"][dice.usize(..3)],
        );
        let call = first_call(seed, &mut dice);
        let wait = if call["items"][1] == "slow" { "0.3" } else { "60" };
        let mut server = project.serve_with(&[("PARALLEL_WAIT", wait)]);
        let mut reply = server.call(call);
        for _ in 0..STEPS {
            states.insert(format!("{} {}", reply.data["state"], reply.data["stop_reason"]));
            let suggested = calls_in(string(&reply.data["next"]));
            let (actions, views): (Vec<_>, Vec<_>) = suggested
                .into_iter()
                .partition(|it| it.get("action").or(it.get("combine")).is_some());
            for call in views {
                server.call(call);
            }
            let Some(call) = dice.choice(actions) else { break };
            sent.insert(call["action"].as_str().unwrap_or("combine").to_owned());
            if call["action"] != "cancel" {
                project.open("mended");
            }
            reply = server.call(call);
            if reply.data["detached"] == true {
                reply = server.collect(reply.run_id());
            }
        }
        project.open("mended");
    }
    let states = Vec::from_iter(states).join(" ");
    assert_mentions(
        &states,
        &["running", "finished", "pilot", "auth", "quota", "budget", "cancelled"],
    );
    assert_eq!(Vec::from_iter(sent), ["apply", "cancel", "combine", "detach", "retry", "undo"]);
}

#[test]
fn a_terminal_run_ends_with_a_command_that_works_and_keeps_its_credential() {
    let project = Project::committed(&[]);
    let terminal = |script: &str| {
        let mut shell =
            project.shell(&format!(r#"parallel_subagents() {{ "$0" "$@"; }}; {script}"#));
        Finished::run(shell.env("MY_KEY", "made-up-key-4c1d9e7a")).stdout
    };
    let pilot = terminal(
        r#"parallel_subagents run --credential MY_KEY --only 0 --edit 'touch a' 'echo ${#MY_KEY} >b'"#,
    );
    let retry = pilot.lines().last().unwrap().split('`').nth(1).unwrap();
    let rest = terminal(&retry.replacen("parallel-subagents", "parallel_subagents", 1));
    assert_eq!(project.text("b"), "20\n");

    let undo =
        rest.lines().last().unwrap().split('`').find(|part| part.contains(" undo ")).unwrap();
    let undone = terminal(&undo.replacen("parallel-subagents", "parallel_subagents", 1));
    assert!(!project.has("b"));
    assert_omits(&undone, &["Warning"]);
}

#[test]
fn the_first_messages_name_a_command_and_the_key_that_fits_the_model() {
    let sandbox = Sandbox::empty();
    assert_mentions(&sandbox.cli(&["run", "a"]).stderr, &["--agent builtin", "--credential"]);
    for (model, key) in
        [("claude-haiku-4-5", "ANTHROPIC_API_KEY"), ("gpt-5-mini", "OPENAI_API_KEY")]
    {
        let refused = sandbox.cli(&["run", "--agent", "builtin", "--model", model, "a"]);
        assert_mentions(&refused.stderr, &[&format!("--credential {key}")]);
    }
}
