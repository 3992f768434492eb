//! Forecasts, limits that are kept ahead of time, and cheap agents first.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::project::Project;
use crate::support::*;

/// `body` sets `tokens`, `cost` and `answer`, which the agent reports as Claude Code does.
fn reporting(body: &str) -> String {
    format!(
        r#"{body}
        printf '{{"type":"result","subtype":"success","result":"%s","total_cost_usd":%s,' "${{answer:-ok}}" "$cost"
        printf '"usage":{{"input_tokens":%s,"output_tokens":%s}}}}\n' "${{tokens:-100}}" "${{output:-10}}""#
    )
}

fn project(body: &str) -> Project {
    let project = Project::plain(&[]);
    project.script(
        "fake",
        &reporting(&format!("echo \"$PARALLEL_ITEM_INDEX\" >>\"$SCRATCH/launches\"\n{body}")),
    );
    project.configure("format = 'claude'");
    project
}

fn add_strong_agent(project: &Project, body: &str) {
    let command = project.script("strong", &reporting(body));
    let command = command.display();
    project.configure(&format!("[agents.strong]\ncommand = ['{command}']\nformat = 'claude'"));
    project.configure(&format!("writable = ['{}']", project.scratch.display()));
}

fn figure(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[test]
fn a_pilot_of_five_forecasts_the_rest_of_uneven_files() {
    let project = project(
        r#"text=$(cat "$(cat)"); tokens=$((3000 + ${#text} / 3 + PARALLEL_ITEM_INDEX * 37 % 100)); cost=${tokens}e-6"#,
    );
    let mut dice = fastrand::Rng::with_seed(1);
    for number in 0..200 {
        let bytes = dice.usize(200..if number < 5 { 6000 } else { 60_000 });
        project.put(&format!("{number:03}.txt"), "x".repeat(bytes));
    }
    let mut server = project.serve();
    let pilot = server.call(json!({"items_glob": "*.txt", "only": [0, 1, 2, 3, 4]}));
    let whole = server.call(json!({"run_id": "last", "action": "retry"}));

    let forecast = &pilot.data["forecast"];
    assert_eq!(forecast["items"], 195);
    assert!(figure(&forecast["seconds"]) > 0.0 && whole.data["forecast"].is_null());
    for name in ["input_tokens", "output_tokens", "cost_usd"] {
        let real = figure(&whole.data["usage"][name]) - figure(&pilot.data["usage"][name]);
        assert!((figure(&forecast[name]) / real - 1.0).abs() < 0.15, "{name}: {real}, {forecast}");
        let range = &forecast["range"][name];
        assert!(
            (figure(&range[0])..figure(&range[1])).contains(&real),
            "{name}: {real}, {forecast}"
        );
    }
    assert_mentions(&pilot.text, &["Forecast for the other 195 items"]);
    assert_omits(&pilot.text, &["batch_size"]);
    let dry = project.cli(&["run", "--items-glob", "*.txt", "--dry-run", "--json"]).json();
    assert!(figure(&dry["input_tokens"]) > 1e6, "{}", dry["input_tokens"]);
}

#[test]
fn a_pilot_offers_batches_where_overhead_dwarfs_the_items() {
    let call = json!({"items": numbered_items(50), "only": [0, 1]});
    let reply = project("tokens=8000; cost=0.01").serve().call(call);
    assert_mentions(string(&reply.data["next"]), &[r#""batch_size":20"#]);
}

#[test]
fn a_run_ends_just_under_its_limit_and_goes_on_with_a_higher_one() {
    for limit in [0.5, 1.0, 3.0] {
        let project = project("cost=$((95 + PARALLEL_ITEM_INDEX * 7 % 11))e-3");
        let mut server = project.serve();
        let reply = server.call(json!({"items": numbered_items(60), "max_cost_usd": limit}));
        let spent = figure(&reply.data["usage"]["cost_usd"]);
        assert_eq!((&reply.data["stop_reason"], reply.counts().cancelled), (&json!("budget"), 0));
        assert!((0.75 * limit..=limit).contains(&spent), "{spent} of {limit}");
        assert_mentions(string(&reply.data["next"]), &["max_cost_usd"]);

        assert_eq!(
            server.call(json!({"run_id": "last", "action": "retry"})).counts(),
            reply.counts()
        );
        server
            .call(json!({"run_id": "last", "action": "retry", "max_cost_usd": "$7"}))
            .assert_finished(60, 0);
        assert_eq!(project.launches().len(), 60);
    }
}

#[test]
fn a_roomy_limit_still_runs_eight_at_once() {
    let project =
        project(r#"cost=0.1; [ "$PARALLEL_ITEM_INDEX" = 0 ] || { mark waits; gate go; }"#);
    let mut server = project.serve();
    let call = server.start(json!({"items": numbered_items(9), "max_cost_usd": 5}));
    project.wait_for_marks("waits", 8);
    project.open("go");
    server.reply(call).assert_finished(9, 0);
}

#[test]
fn the_users_limit_caps_the_calls_and_covers_the_summary() {
    let project = project("cost=0.25");
    project.configure("[limits]\nmax_cost_usd = 1");
    let reply = project
        .serve()
        .call(json!({"items": numbered_items(4), "max_cost_usd": 9, "combine": "Sum up"}));
    reply.assert_stopped("budget", Counts::ended(4, 0));
    assert_eq!(reply.data["summary"]["status"], "pending");
    assert_mentions(&reply.warnings(), &["max_cost_usd was lowered"]);
}

#[test]
fn a_limit_that_cannot_be_kept_refuses_the_call() {
    let sandbox = Sandbox::with_agent("echo ok");
    let mut server = sandbox.serve();
    assert_mentions(
        &server.refusal(json!({"items": ["a"], "max_cost_usd": 1})),
        &["max_cost_usd", "fake", "prices"],
    );
    assert_mentions(&server.refusal(json!({"items": ["a"], "max_cost_usd": -1})), &["above 0"]);
    assert!(sandbox.launches().is_empty());
}

#[test]
fn the_strong_agent_is_launched_only_for_what_the_cheap_one_fails() {
    let project = project("cost=0.01; [ $((PARALLEL_ITEM_INDEX % 8)) != 3 ] || answer=wrong-guess");
    project.configure("escalate = 'strong'\nmodel = 'small'");
    add_strong_agent(&project, r#"mark strong; cat >"$SCRATCH/prompt"; cost=1"#);
    let mut server = project.serve();
    let reply = server.call(json!({"items": numbered_items(32), "agent": "fake", "verify": "grep ok || { echo 'not ok'; false; }"}));

    reply.assert_finished(32, 0);
    assert_eq!((project.marks("strong").len(), project.launches().len()), (4, 36));
    assert_eq!([&reply.item(3)["agent"], &reply.item(4)["agent"]], ["strong", "fake"]);
    assert_mentions(&project.read("prompt"), &["verify_failed", "not ok", "wrong-guess"]);
    let shares = array(&reply.data["agents"]).iter();
    let shares = shares
        .map(|it| json!([it["agent"], it["items"], it["completed"], it["usage"]["cost_usd"]]));
    assert_eq!(shares.collect::<Value>(), json!([["fake", 32, 28, 0.36], ["strong", 4, 4, 4.0]]));

    let followed =
        server.call(json!({"run_id": "last", "action": "continue", "only": [3], "task": "More"}));
    assert_eq!((&followed.item(3)["agent"], project.marks("strong").len()), (&json!("strong"), 5));
}

#[test]
fn the_strong_agent_starts_from_the_cheap_ones_edits_and_gets_one_attempt() {
    let project = Project::committed(&[("f", "")]);
    project.configure("escalate = 'strong'");
    project.agent("strong", r#"echo strong >>f; echo done"#);
    project.configure("[limits]\nattempts = 1");
    let more = json!({"agent": "fake", "verify": r#"[ {{item}} != : ] && grep strong f"#});
    project.edit(&["echo cheap >>f", ":"], more).assert_finished(1, 1);
    assert_eq!(
        (project.text("f"), project.launches()),
        ("cheap\nstrong\n".into(), vec![0, 0, 1, 1])
    );
}

#[test]
fn a_cycle_or_an_unknown_agent_is_a_config_error() {
    for (last, said) in [("a", "a → b → a"), ("b", "b → b"), ("c", "not an agent")] {
        let sandbox = Sandbox::empty();
        sandbox.configure(&format!("[agents.a]\ncommand = ['cat']\nescalate = 'b'\n[agents.b]\ncommand = ['cat']\nescalate = '{last}'"));
        assert_mentions(&sandbox.cli(&["describe"]).expect_code(2).stderr, &["escalate", said]);
    }
}

#[test]
fn the_listing_gives_each_agents_model_and_relative_price() {
    let sandbox = Sandbox::empty();
    for (name, price) in [("cheap", 1), ("strong", 15)] {
        sandbox.configure(&format!("[agents.{name}]\npreset = 'builtin'\nmodel = 'm{price}'\nprices = {{ input = {price}, output = {price} }}"));
    }
    let tool = sandbox.serve().tool();
    assert_mentions(
        string(&tool["description"]),
        &["cheap (m1, 1x price, images, edits, no web), strong (m15, 15x price,"],
    );
}

#[test]
fn a_small_pilot_batch_misleads_neither_the_forecast_nor_the_limit() {
    let project = project(
        r#"IFS=,; set -- $PARALLEL_ITEM_INDEXES
        answer="{$(printf '\\"%s\\":1,' "$@" | sed 's/,$//')}"
        tokens=$((300 + $# * 5)); output=$(($# * 150)); cost=$((tokens * 3 + output * 15))e-6"#,
    );
    let mut server = project.serve();
    let items = numbered_items(403);
    let pilot = server.call(
        json!({"task": "Label {{item}}", "items": items, "batch_size": 20, "only": [0, 1, 2]}),
    );
    let mut spend = |limit: f64| {
        let reply =
            server.call(json!({"run_id": "last", "action": "retry", "max_cost_usd": limit}));
        figure(&reply.data["usage"]["cost_usd"])
    };

    let limited = spend(0.15);
    assert!((0.11..=0.15).contains(&limited), "{limited}");
    let real = spend(9.0) - figure(&pilot.data["usage"]["cost_usd"]);
    let forecast = figure(&pilot.data["forecast"]["cost_usd"]);
    assert!((forecast / real - 1.0).abs() < 0.15, "{forecast}, {real}");
}

#[test]
fn a_cheap_agents_cost_does_not_vouch_for_a_dear_one() {
    let project = project("cost=0.01");
    add_strong_agent(&project, "cost=0.3");
    let item = |index| json!({"who": if index < 2 { "fake" } else { "strong" }, "id": index});
    let items: Vec<_> = (0..10).map(item).collect();
    let reply =
        project.serve().call(json!({"items": items, "agent": "{{who}}", "max_cost_usd": 0.5}));
    reply.assert_stopped("budget", Counts::ended(3, 0).pending(7));
}

#[test]
fn a_stop_between_two_agents_keeps_the_limit_and_repeats_no_cheap_attempt() {
    let project = project("cost=0.01; answer=wrong-guess");
    project.configure("escalate = 'strong'");
    add_strong_agent(&project, r#"cat >"$SCRATCH/prompt"; cost=0.3"#);
    project.configure("[limits]\nattempts = 1\nmax_parallel = 1");
    let mut server = project.serve();
    let stopped = server.call(json!({"items": numbered_items(3), "agent": "fake", "verify": "grep ok", "max_cost_usd": 0.7}));
    let again = server.call(json!({"run_id": "last", "action": "retry"}));
    assert_eq!(again.data["stop_reason"], "budget");
    assert_eq!(again.data["usage"], stopped.data["usage"]);

    project.write("prompt", "");
    server
        .call(json!({"run_id": "last", "action": "retry", "max_cost_usd": 2}))
        .assert_finished(3, 0);
    assert_eq!(project.launches().len(), 3);
    assert_mentions(&project.read("prompt"), &["verify_failed", "wrong-guess"]);
}

#[test]
fn after_a_crash_the_strong_agent_goes_on_and_the_cost_is_marked_partial() {
    let project = project("cost=0.01; answer=wrong");
    project.configure("escalate = 'strong'");
    add_strong_agent(&project, "mark strong; gate go; cost=0.3");
    let (mut server, call) =
        (project.serve(), json!({"items": ["a"], "agent": "fake", "verify": "grep ok"}));
    server.start(call.clone());
    project.wait_for_marks("strong", 1);
    wait_until("the launch is recorded", || {
        project.cli(&["show", "last", "--json"]).json()["subagents"] == 3
    });
    server.signal(Signal::SIGKILL);
    server.wait_for_exit();
    project.open("go");

    let reply = project.serve().call(call);
    reply.assert_finished(1, 0);
    assert_eq!((project.launches().len(), &reply.data["usage"]["partial"]), (2, &json!(true)));
}
