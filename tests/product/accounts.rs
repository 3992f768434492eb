//! With no key, a preset uses the account that the user's own shell would, and says which.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::process::Finished;
use crate::support::*;

const LOGIN: &str = r#"{"claudeAiOauth": {"accessToken": "made-up"}}"#;

/// The subagent's environment, and who the reply says has paid.
#[track_caller]
fn run_under(sandbox: &Sandbox, variables: &[(&str, &str)]) -> (String, String) {
    let reply = sandbox.serve_with(variables).call(json!({"items": ["a"]}));
    reply.assert_finished(1, 0);
    (sandbox.read("environment"), string(&reply.data["agents"][0]["paid_by"]).to_owned())
}

fn finding(sandbox: &Sandbox, check: &str, variables: &[(&str, &str)]) -> Value {
    let mut command = sandbox.command();
    let report = Finished::run(command.envs(variables.iter().copied()).args(["doctor", "--json"]));
    let found = array(&report.json()["findings"]).iter().find(|it| it["check"] == check).cloned();
    found.unwrap_or_default()
}

#[test]
fn the_folder_that_a_variable_names_holds_the_login_and_can_be_written() {
    for (preset, variable, told_by) in [
        ("claude", "CLAUDE_CONFIG_DIR", "CLAUDE_SECURESTORAGE_CONFIG_DIR"),
        ("claude", "CLAUDE_SECURESTORAGE_CONFIG_DIR", "CLAUDE_SECURESTORAGE_CONFIG_DIR"),
        ("codex", "CODEX_HOME", "CODEX_HOME"),
        ("gemini", "GEMINI_CLI_HOME", "GEMINI_CLI_HOME"),
        ("qwen", "QWEN_HOME", "QWEN_HOME"),
    ] {
        let sandbox =
            Sandbox::with_preset(preset, &format!("echo new >\"${told_by}/.gemini/token\""));
        let second = sandbox.home.join("second");
        put(&second.join(".gemini/token"), "old");
        let (seen, paid_by) = run_under(&sandbox, &[(variable, "~/second")]);
        assert_mentions(&seen, &[&format!("{told_by}={}\n", second.display())]);
        assert_mentions(&paid_by, &[variable, second.to_str().unwrap()]);
        assert_eq!(text_of(&second.join(".gemini/token")), "new\n", "{preset}");
    }
}

#[test]
fn a_folder_in_the_agents_own_env_counts_too_and_an_unexpanded_reference_does_not() {
    let sandbox = Sandbox::with_preset("claude", "");
    let unexpanded =
        [("CLAUDE_CONFIG_DIR", "${CLAUDE_CONFIG_DIR}"), ("HTTPS_PROXY", "${HTTPS_PROXY}")];
    let (seen, paid_by) = run_under(&sandbox, &unexpanded);
    assert_omits(&seen, &["${"]);
    assert_eq!(paid_by, "the CLI's stored login");

    sandbox.configure("env.CLAUDE_CONFIG_DIR = '/work-login'");
    let (seen, _) = run_under(&sandbox, &[("CLAUDE_CONFIG_DIR", "/other")]);
    assert_mentions(&seen, &["CLAUDE_SECURESTORAGE_CONFIG_DIR=/work-login\n"]);
}

#[test]
fn a_cloud_gets_its_own_variables_but_no_unnamed_key() {
    let cloud = [
        ("CLAUDE_CODE_USE_BEDROCK", "1"),
        ("AWS_PROFILE", "team"),
        ("AWS_SECRET_ACCESS_KEY", "made-up-cloud-key"),
        ("GOOGLE_CLOUD_PROJECT", "unrelated"),
        ("KEY", "made-up-key"),
    ];
    let sandbox = Sandbox::with_preset("claude", "");
    let (seen, paid_by) = run_under(&sandbox, &cloud);
    assert_mentions(&seen, &["CLAUDE_CODE_USE_BEDROCK=1", "AWS_PROFILE=team"]);
    assert_omits(&seen, &["made-up", "unrelated"]);
    assert_mentions(&paid_by, &["AWS", "CLAUDE_CODE_USE_BEDROCK", "team"]);
    assert_mentions(string(&finding(&sandbox, "account", &cloud)["detail"]), &["AWS"]);
    let reply = sandbox.serve_with(&cloud).call(json!({"items": ["a"]}));
    assert_mentions(&reply.warnings(), &["AWS_SECRET_ACCESS_KEY"]);

    // Neither without its switch, nor beside a named key.
    assert_omits(&run_under(&sandbox, &cloud[1..]).0, &["AWS_"]);
    sandbox.configure("credentials.ANTHROPIC_API_KEY = { env = 'KEY' }");
    let (seen, paid_by) = run_under(&sandbox, &cloud);
    assert_omits(&seen, &["AWS_", "BEDROCK"]);
    assert_eq!(paid_by, "key ANTHROPIC_API_KEY");
}

#[test]
fn a_login_keeps_its_project_and_its_keyring() {
    let gemini = Sandbox::with_preset("gemini", "");
    let (seen, paid_by) = run_under(&gemini, &[("GOOGLE_CLOUD_PROJECT", "billing-7")]);
    assert_mentions(&seen, &["GOOGLE_CLOUD_PROJECT=billing-7"]);
    assert_mentions(&paid_by, &["login", "billing-7"]);

    let codex = Sandbox::with_preset("codex", r#"echo "$@" >"$SCRATCH/argv""#);
    put(&codex.home.join(".codex/config.toml"), "cli_auth_credentials_store = 'keyring'");
    run_under(&codex, &[]);
    assert_mentions(&codex.read("argv"), &[r#"cli_auth_credentials_store="keyring""#]);
}

#[test]
fn a_key_that_claude_stored_is_used_and_masked() {
    let sandbox = Sandbox::with_preset("claude", r#"echo "$ANTHROPIC_API_KEY" >&2"#);
    put(&sandbox.home.join(".claude.json"), r#"{"primaryApiKey": "made-up-console-key"}"#);
    assert_mentions(&run_under(&sandbox, &[]).0, &["ANTHROPIC_API_KEY=relay-"]);
    sandbox.configure("relay = false");
    let (seen, paid_by) = run_under(&sandbox, &[]);
    assert_mentions(&seen, &["ANTHROPIC_API_KEY=made-up-console-key"]);
    assert_mentions(&paid_by, &[".claude.json"]);
    assert_omits(&sandbox.stored_text(), &["made-up-console-key"]);

    put(&sandbox.home.join(".claude/.credentials.json"), LOGIN);
    assert_omits(&run_under(&sandbox, &[]).0, &["made-up-console-key"]);
}

#[test]
fn doctor_says_ok_for_a_credential_only_when_there_is_one() {
    let sandbox = Sandbox::with_preset("claude", "");
    let second = [("CLAUDE_CONFIG_DIR", "~/second")];
    assert_eq!(finding(&sandbox, "credential", &[])["status"], "warn");
    put(&sandbox.home.join(".claude/.credentials.json"), LOGIN);
    assert_eq!(finding(&sandbox, "credential", &[])["status"], "ok");
    let moved = finding(&sandbox, "credential", &second);
    assert_eq!(moved["status"], "warn");
    assert_mentions(string(&moved["detail"]), &["CLAUDE_CONFIG_DIR", "none was found"]);
    assert_eq!(finding(&Sandbox::with_agent("echo ok"), "credential", &[]), Value::Null);
}

#[test]
fn install_passes_proxies_and_accounts_through_hosts_that_strip_them() {
    let shell = [
        ("HTTPS_PROXY", "http://user:made-up@127.0.0.1:9"),
        ("CODEX_HOME", "codex-2"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/adc.json"),
    ];
    for (host, stripped) in [("codex", &shell[..]), ("openhands", &shell), ("gemini", &shell[2..])]
    {
        let sandbox = Sandbox::with_agent("echo ok");
        let run = |variables: &[(&str, &str)], more: &[&str]| {
            let mut command = sandbox.command();
            command.envs(variables.iter().copied()).args(["install", host]).args(more);
            Finished::run(&mut command).expect_code(0).stdout
        };
        run(&shell[1..2], &[]);
        assert_mentions(
            string(&finding(&sandbox, "variables", &shell)["detail"]),
            &[host, shell[2].0],
        );
        run(&shell, &[]);
        assert_eq!(finding(&sandbox, "variables", &shell), Value::Null, "{host}");
        let entry = run(&shell, &["--print"]);
        assert_mentions(&entry, &stripped.iter().map(|(name, _)| *name).collect::<Vec<_>>());
        assert_omits(&entry, &["made-up", "/adc.json"]);
    }
}

#[test]
fn retry_from_a_terminal_never_changes_the_account_or_the_model_unasked() {
    let key = ("ANTHROPIC_API_KEY", "made-up-key");
    for of_host in [
        ("PARALLEL_CREDENTIALS", key.0),
        ("PARALLEL_MODEL", "small"),
        ("PARALLEL_BASE_URL", "http://127.0.0.1:9"),
        ("CLAUDE_CONFIG_DIR", "/second"),
    ] {
        let sandbox = Sandbox::with_preset("claude", "");
        let call = json!({"items": ["a", "b", "c"], "only": [0]});
        sandbox.serve_with(&[key, of_host]).call(call);
        let retry = |variables: &[(&str, &str)], more: &[&str]| {
            let mut command = sandbox.command();
            Finished::run(
                command.envs(variables.iter().copied()).args(["retry", "last"]).args(more),
            )
        };
        let refused = retry(&[key], &[]);
        assert_mentions(&refused.stderr, &["in that run fake used", "--agent"]);
        assert_eq!(sandbox.launches(), [0], "{of_host:?}");
        retry(&[key, of_host], &["--only", "1"]);
        retry(&[key], &["--agent", "fake"]).expect_code(0);
        assert_eq!(sandbox.launches(), [0, 1, 2], "{of_host:?}");
    }
}

#[test]
fn with_a_stored_login_the_first_starts_ahead_and_the_rest_run_side_by_side() {
    let (refusal, _) = transcripts::unauthorized("claude");
    let sandbox = Sandbox::with_preset(
        "claude",
        r#"if ! [ -e "$SCRATCH/renewed" ]; then
            (set -C; : >"$SCRATCH/renewing") || { cat "$SCRATCH/refusal"; exit 1; }
            sleep 0.3; : >"$SCRATCH/renewed"
        fi
        echo '{"type":"assistant","message":{"id":"m","usage":{"input_tokens":9}}}'
        mark working; gate all"#,
    );
    sandbox.write("refusal", refusal);
    let mut server = sandbox.serve();
    let call = server.start(json!({"items": numbered_items(4)}));
    sandbox.wait_for_marks("working", 4);
    sandbox.open("all");
    server.reply(call).assert_finished(4, 0);
    assert_eq!(sandbox.launches(), [0, 1, 2, 3]);
}

#[test]
fn a_dead_login_costs_one_launch() {
    let sandbox = Sandbox::with_preset("claude", "");
    sandbox.write("transcript", transcripts::unauthorized("claude").0);
    let reply = sandbox.serve().call(json!({"items": numbered_items(4)}));
    reply.assert_stopped("auth", Counts::ended(0, 1).pending(3));
}

#[test]
fn a_script_finds_the_interpreter_that_it_was_installed_with() {
    let sandbox = Sandbox::empty();
    let nvm = sandbox.scratch.join("nvm");
    let own = sandbox.scratch.join("own");
    put(&nvm.join("bin/.keep"), "");
    put(&own.join(".keep"), "");
    symlink(sandbox.script("the-node", "echo started"), nvm.join("bin/node")).unwrap();
    let script = sandbox.script("cli.js", "");
    let rewrite = format!("echo '#!/usr/bin/env node' >'{}'", script.display());
    Finished::run(std::process::Command::new("/bin/sh").args(["-c", &rewrite])).expect_code(0);
    symlink(&script, nvm.join("bin/cli")).unwrap();
    symlink(nvm.join("bin/cli"), own.join("cli")).unwrap();
    for (name, program) in [("direct", nvm.join("bin/cli")), ("linked", own.join("cli"))] {
        sandbox.configure(&format!("[agents.{name}]\ncommand = ['{}']", program.display()));
        let reply = sandbox.serve().call(json!({"items": ["a"], "agent": name}));
        assert_eq!(reply.answers(), ["started"]);
    }
}
