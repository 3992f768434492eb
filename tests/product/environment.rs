//! A subagent's environment is built from empty.

use std::collections::BTreeMap;

use nix::unistd::{Uid, User};
use serde_json::json;

use crate::support::assert_mentions;
use crate::support::{Era, Sandbox, Server, array, assert_omits, transcripts};

const RECORD_ENVIRONMENT: &str = r#"env >"$SCRATCH/environment"; echo ok"#;

fn recorded_environment(sandbox: &Sandbox) -> BTreeMap<String, String> {
    sandbox
        .read("environment")
        .lines()
        .filter_map(|line| line.split_once('='))
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}

/// What a subagent sees when the server has these variables.
#[track_caller]
fn environment_under(sandbox: &Sandbox, variables: &[(&str, &str)]) -> BTreeMap<String, String> {
    sandbox.serve_with(variables).call(json!({"items": ["a"]})).assert_finished(1, 0);
    recorded_environment(sandbox)
}

#[test]
fn an_unnamed_variable_never_reaches_a_subagent() {
    let sandbox = Sandbox::with_agent(RECORD_ENVIRONMENT);
    let names = [
        "ANTHROPIC_API_KEY",
        "OPENAI_API_KEY",
        "GITHUB_TOKEN",
        "NODE_OPTIONS",
        "FAVOURITE_COLOUR",
        "PARALLEL_LABEL",
    ];
    let seen = environment_under(&sandbox, &names.map(|name| (name, "decoy")));
    assert_omits(&format!("{seen:?}"), &["decoy"]);
}

#[test]
fn the_log_lists_injected_names_and_never_values() {
    let sandbox = Sandbox::with_agent(RECORD_ENVIRONMENT);
    sandbox.configure(
        "env = { MODE = 'set-value' }\npass_env = ['REGION']\ncredentials.KEY = { env = 'MY_KEY' }",
    );
    environment_under(
        &sandbox,
        &[
            ("REGION", "passed-value"),
            ("MY_KEY", "key-value"),
            ("ANTHROPIC_API_KEY", "decoy-value"),
        ],
    );

    let started = sandbox.wait_for_event("run_started");
    let names = array(&started["env_names"]);
    for (name, listed) in
        [("MODE", true), ("REGION", true), ("KEY", true), ("ANTHROPIC_API_KEY", false)]
    {
        assert_eq!(names.contains(&json!(name)), listed, "{name} in {started}");
    }
    assert_omits(
        &json!(sandbox.calls()).to_string(),
        &["set-value", "passed-value", "key-value", "decoy-value"],
    );
}

#[test]
fn the_base_set_is_forwarded() {
    let sandbox = Sandbox::with_agent(RECORD_ENVIRONMENT);
    let scratch = sandbox.scratch.to_str().unwrap();
    let base = [
        ("LANG", "C.UTF-8"),
        ("TMPDIR", scratch),
        ("NO_PROXY", "localhost"),
        ("SSL_CERT_FILE", "/certificates/bundle.pem"),
        ("CARGO_HOME", "/toolchains/cargo"),
    ];
    let private = environment_under(&sandbox, &base).remove("TMPDIR").unwrap();
    assert_eq!(std::path::Path::new(&private).parent(), Some(&*sandbox.scratch));
    sandbox.configure("confine = false");
    let seen = environment_under(&sandbox, &base);
    for (name, value) in base {
        assert_eq!(seen.get(name).map(String::as_str), Some(value), "{name}");
    }
    assert_eq!(seen["HOME"], sandbox.home.to_str().unwrap());
    assert_eq!(seen["PATH"], sandbox.search_path());
}

#[test]
fn a_missing_user_is_filled_in_from_the_uid() {
    let sandbox = Sandbox::with_agent(RECORD_ENVIRONMENT);
    let account = User::from_uid(Uid::current()).unwrap().map(|user| user.name);
    assert_eq!(environment_under(&sandbox, &[]).remove("USER"), account);
}

#[test]
fn a_subagent_works_in_the_project() {
    let sandbox = Sandbox::with_agent("pwd -P");
    let mut command = sandbox.command();
    command.current_dir(&sandbox.home).arg("--project").arg(&sandbox.project);
    let reply = Server::connect(&mut command, Era::Legacy).call(json!({"items": ["a"]}));
    assert_eq!(reply.answers(), [sandbox.project.to_str().unwrap()]);
}

#[test]
fn pwd_names_the_project_whatever_the_servers_says() {
    let sandbox = Sandbox::empty();
    // No shell in between: it would correct a wrong PWD by itself.
    sandbox.configure("[agents.plain]\ncommand = ['env']");
    let reply = sandbox.serve_with(&[("PWD", "/elsewhere")]).call(json!({"items": ["a"]}));
    let pwd = reply.answers()[0].lines().find_map(|line| line.strip_prefix("PWD="));
    assert_eq!(pwd, sandbox.project.to_str());
}

#[test]
fn a_subagent_is_told_its_run_item_and_attempt() {
    let sandbox =
        Sandbox::with_agent(r#"echo "$PARALLEL_RUN_ID $PARALLEL_ITEM_INDEX $PARALLEL_ATTEMPT""#);
    let reply = sandbox.serve().call(json!({"items": ["a", "b"]}));
    let run_id = reply.run_id();
    assert_eq!(reply.answers(), [format!("{run_id} 0 1"), format!("{run_id} 1 1")]);
}

#[test]
fn set_and_forwarded_values_are_literal() {
    let sandbox = Sandbox::with_agent(RECORD_ENVIRONMENT);
    sandbox.configure(
        "env = { SET = '$HOME #x \"y\"', LANG = 'C' }\npass_env = ['FORWARDED', 'ABSENT']",
    );
    let seen = environment_under(&sandbox, &[("FORWARDED", "a $b 'c'"), ("LANG", "C.UTF-8")]);
    assert_eq!(seen["SET"], r#"$HOME #x "y""#);
    assert_eq!(seen["FORWARDED"], "a $b 'c'");
    assert_eq!(seen["LANG"], "C");
    assert_eq!(seen.get("ABSENT"), None);
}

#[test]
fn the_hosts_env_entry_is_enough_with_no_config_file() {
    let sandbox = Sandbox::empty();
    sandbox.write("transcript", transcripts::success("qwen", "hello"));
    // With no config there is no `writable`, so the report goes to a folder of the preset's own.
    let report = sandbox.home.join(".qwen/environment");
    std::os::unix::fs::symlink(report, sandbox.scratch.join("environment")).unwrap();
    sandbox.script("qwen", r#"env >"$SCRATCH/environment"; cat "$SCRATCH/transcript""#);
    let seen = environment_under(
        &sandbox,
        &[
            ("PARALLEL_AGENT", "qwen"),
            ("PARALLEL_CREDENTIALS", "OPENAI_API_KEY,SECOND_KEY"),
            ("PARALLEL_PASS_ENV", "REGION, ZONE, OPENAI_BASE_URL"),
            ("OPENAI_BASE_URL", "http://127.0.0.1:9/v1"),
            ("OPENAI_API_KEY", "made-up-first"),
            ("SECOND_KEY", "made-up-second"),
            ("REGION", "north"),
            ("ZONE", "two"),
            ("UNNAMED_KEY", "decoy"),
        ],
    );
    let named = ["SECOND_KEY", "REGION", "ZONE"].map(|name| seen[name].as_str());
    assert_eq!(named, ["made-up-second", "north", "two"]);
    assert!(seen["OPENAI_API_KEY"].starts_with("relay-"));
    assert_eq!(seen.get("UNNAMED_KEY"), None);
}

#[test]
fn names_in_the_hosts_env_entry_go_to_the_default_agent_alone() {
    let body = r#"echo "key=${KEY:+present} region=$REGION""#;
    let sandbox = Sandbox::with_agent(body);
    sandbox.agent("other", body);
    let mut server = sandbox.serve_with(&[
        ("PARALLEL_AGENT", "fake"),
        ("PARALLEL_CREDENTIALS", "KEY"),
        ("PARALLEL_PASS_ENV", "REGION"),
        ("KEY", "made-up-key"),
        ("REGION", "north"),
    ]);
    assert_eq!(server.call(json!({"items": ["a"]})).answers(), ["key=present region=north"]);
    assert_eq!(server.call(json!({"items": ["a"], "agent": "other"})).answers(), ["key= region="]);
}

/// CONTRIBUTING.md names this as the test to copy for a new preset.
#[test]
fn a_preset_gets_its_prompt_model_and_key() {
    let body = r#"cat >"$SCRATCH/prompt"; echo "$@" >"$SCRATCH/arguments""#;
    let sandbox = Sandbox::with_preset("claude", body);
    sandbox.configure("model = 'small'\nrelay = false");
    sandbox.configure("credentials.ANTHROPIC_API_KEY = { env = 'MY_KEY' }");
    let reply =
        sandbox.serve_with(&[("MY_KEY", "made-up-key")]).call(json!({"items": ["a colour"]}));

    assert_eq!(reply.answers(), ["hello"]);
    assert_mentions(&sandbox.read("prompt"), &["a colour"]);
    assert_mentions(&sandbox.read("arguments"), &["--model=small"]);
    assert_eq!(recorded_environment(&sandbox)["ANTHROPIC_API_KEY"], "made-up-key");
}
