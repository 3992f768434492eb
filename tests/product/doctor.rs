//! `doctor` names the cause of each planted fault.

use serde_json::{Value, json};

use crate::support::process::Finished;
use crate::support::*;

pub const KEY: (&str, &str) = ("MY_API_KEY", "made-up-key");

pub fn keyed_sandbox() -> Sandbox {
    let sandbox = Sandbox::with_agent("echo ready");
    sandbox.configure("credentials.API_KEY = { env = 'MY_API_KEY' }");
    sandbox
}

pub fn doctor(sandbox: &Sandbox, arguments: &[&str], variables: &[(&str, &str)]) -> Finished {
    let mut command = sandbox.command();
    command.env_remove("PARALLEL_WAIT").envs(variables.iter().copied());
    let finished = Finished::run(command.args(["doctor", "--json"]).args(arguments));
    assert_omits(&finished.stdout, &[KEY.1]);
    finished
}

#[track_caller]
pub fn assert_finding(report: &Finished, check: &str, status: &str, words: &[&str]) {
    let report = report.json();
    let finding = array(&report["findings"]).iter().find(|finding| finding["check"] == check);
    let finding = finding.unwrap_or_else(|| panic!("no {check} in {report:#}"));
    assert_eq!(finding["status"], status, "{report:#}");
    let fix = finding["fix"].as_str().unwrap_or_default();
    assert_mentions(&format!("{} {fix}", string(&finding["detail"])), words);
}

fn register_by_hand(sandbox: &Sandbox, path: &str, mut entry: Value) {
    entry["command"] = BINARY.into();
    put(&sandbox.home.join(path), json!({"mcpServers": {"fan": entry}}).to_string());
}

#[test]
fn what_install_writes_passes_every_check_in_order() {
    for host in ["claude", "codex", "gemini", "opencode", "openhands", "qwen"] {
        let sandbox = keyed_sandbox();
        sandbox.cli(&["install", host, "--trust"]).expect_code(0);
        let report = doctor(&sandbox, &["--live"], &[KEY]).expect_code(0).json();
        let found: Vec<_> = array(&report["findings"])
            .iter()
            .map(|finding| format!("{} {}", string(&finding["status"]), string(&finding["check"])))
            .collect();
        let expected = "ok registered, ok starts, ok listed, ok deferred, ok permitted, ok timeout, ok credential, ok agent, ok holds, ok confinement, ok reads, warn last calls, ok live";
        assert_eq!(found.join(", "), expected, "{host}");
        assert_eq!(sandbox.launches(), [0]);
    }
}

#[test]
fn a_server_that_is_not_registered() {
    let report = doctor(&keyed_sandbox(), &["codex"], &[KEY]).expect_code(1);
    assert_finding(&report, "registered", "fail", &["not registered", "install codex"]);
}

#[test]
fn a_key_that_the_host_strips() {
    for (host, path) in [("gemini", ".gemini/settings.json"), ("openhands", ".openhands/mcp.json")]
    {
        let sandbox = keyed_sandbox();
        register_by_hand(&sandbox, path, json!({}));
        let report = doctor(&sandbox, &[host], &[KEY]).expect_code(1);
        assert_finding(
            &report,
            "credential",
            "fail",
            &["stripped", host, r#""MY_API_KEY": "${MY_API_KEY}""#],
        );
    }
}

#[test]
fn a_key_left_as_a_literal_reference() {
    let sandbox = keyed_sandbox();
    let entry = format!(
        "[mcp_servers.fan]\ncommand = '{BINARY}'\nenv = {{ MY_API_KEY = '${{MY_API_KEY}}' }}"
    );
    put(&sandbox.home.join(".codex/config.toml"), entry);
    assert_finding(
        &doctor(&sandbox, &["codex"], &[KEY]),
        "credential",
        "fail",
        &["literal", "env_vars"],
    );

    sandbox.cli(&["install", "qwen"]).expect_code(0);
    assert_finding(
        &doctor(&sandbox, &["qwen"], &[]),
        "credential",
        "fail",
        &["literal", "export MY_API_KEY"],
    );
}

#[test]
fn a_tool_that_is_deferred_not_permitted_and_outwaited() {
    let sandbox = keyed_sandbox();
    register_by_hand(&sandbox, ".qwen/settings.json", json!({"timeout": 20_000}));
    let report = doctor(&sandbox, &["qwen"], &[KEY]);
    assert_finding(&report, "deferred", "warn", &["alwaysLoadTools", "install qwen"]);
    assert_finding(&report, "permitted", "warn", &["not permitted", "--trust"]);
    assert_finding(&report, "timeout", "fail", &["20 s", "PARALLEL_WAIT"]);
}

#[test]
fn a_tool_that_a_setting_denies() {
    let sandbox = keyed_sandbox();
    sandbox.cli(&["install", "claude", "--trust"]).expect_code(0);
    put(
        &sandbox.project.join(".claude/settings.json"),
        r#"{"permissions": {"deny": ["mcp__parallel"]}}"#,
    );
    assert_finding(
        &doctor(&sandbox, &["claude"], &[KEY]),
        "permitted",
        "fail",
        &["permissions.deny"],
    );
}

#[test]
fn an_agent_that_is_missing_or_untested() {
    let sandbox = Sandbox::empty();
    sandbox.cli(&["install", "claude", "--agent", "qwen"]).expect_code(0);
    assert_finding(
        &doctor(&sandbox, &[], &[]).expect_code(1),
        "agent",
        "fail",
        &["qwen", "not on PATH"],
    );
    sandbox.script("qwen", "echo 0.1.0");
    assert_finding(
        &doctor(&sandbox, &[], &[]).expect_code(0),
        "agent",
        "warn",
        &["0.1.0", "tested version"],
    );
}

#[test]
fn a_server_that_does_not_start() {
    let sandbox = keyed_sandbox();
    register_by_hand(
        &sandbox,
        ".qwen/settings.json",
        json!({"env": {"PARALLEL_DESC_VARIANT": "nonesuch"}}),
    );
    assert_finding(&doctor(&sandbox, &["qwen"], &[KEY]), "starts", "fail", &["nonesuch"]);
}

#[test]
fn the_last_calls_are_shown() {
    let sandbox = keyed_sandbox();
    sandbox.serve().refusal(json!({"items": ["a"], "agent": "nobody"}));
    assert_finding(&doctor(&sandbox, &[], &[KEY]), "last calls", "warn", &["refused", "nobody"]);
}
