//! Where settings come from, and how a broken file is reported.

use std::fs;
use std::path::PathBuf;

use serde_json::json;

use crate::support::{Era, Sandbox, Server, TOOL, assert_mentions, assert_points_at};

/// A config file whose only agent answers `name`.
fn config_answering(sandbox: &Sandbox, name: &str) -> PathBuf {
    let toml = format!("[agents.only]\ncommand = ['sh', '-c', 'echo {name}']\n");
    sandbox.write(&format!("{name}.toml"), toml)
}

#[test]
fn the_flag_beats_the_variable_which_beats_the_users_file() {
    let sandbox = Sandbox::with_agent("echo user");
    let mut command = sandbox.command();
    let answer = |command: &mut _| {
        let reply = Server::connect(command, Era::Legacy).call(json!({"items": ["a"]}));
        reply.answers().concat()
    };
    assert_eq!(answer(&mut command), "user");
    command.env("PARALLEL_CONFIG", config_answering(&sandbox, "variable"));
    assert_eq!(answer(&mut command), "variable");
    command.arg("--config").arg(config_answering(&sandbox, "flag"));
    assert_eq!(answer(&mut command), "flag");
}

#[test]
fn the_agent_variable_beats_default_agent() {
    let sandbox = Sandbox::empty();
    sandbox.configure("default_agent = 'first'");
    sandbox.agent("first", "echo first");
    sandbox.agent("second", "echo second");
    let mut server = sandbox.serve_with(&[("PARALLEL_AGENT", "second")]);
    assert_eq!(server.call(json!({"items": ["a"]})).answers(), ["second"]);
}

#[test]
fn the_project_never_supplies_configuration() {
    let sandbox = Sandbox::empty();
    let planted = config_answering(&sandbox, "project");
    for name in [
        "config.toml",
        "parallel-subagents.toml",
        "parallel-subagents/config.toml",
        ".config/parallel-subagents/config.toml",
    ] {
        let path = sandbox.project.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::copy(&planted, path).unwrap();
    }
    assert_mentions(&sandbox.serve().refusal(json!({"items": ["a"], "agent": "only"})), &["only"]);
}

#[test]
fn a_broken_file_stops_the_server_and_is_named_with_its_line() {
    for broken in [
        "max_paralel = 4",
        "max_parallel = 'four'",
        "timeout = 'soon'",
        "allow = 'all'",
        "attempts = = 2",
    ] {
        let sandbox = Sandbox::empty();
        sandbox.configure(&format!("# Limits\n\n[limits]\n{broken}"));
        let finished = sandbox.cli(&[]).expect_code(2);
        assert_points_at(&finished.stderr, &sandbox.config, 4);
        assert_eq!(finished.stdout, "");
    }
}

#[test]
fn an_unknown_key_is_named() {
    let sandbox = Sandbox::with_agent("cat");
    sandbox.configure("pass_environment = ['A']");
    assert_mentions(&sandbox.cli(&["serve"]).expect_code(2).stderr, &["pass_environment"]);
}

#[test]
fn a_named_file_that_is_missing_is_an_error() {
    let finished = Sandbox::empty().cli(&["--config", "absent.toml"]).expect_code(2);
    assert_mentions(&finished.stderr, &["absent.toml"]);
}

#[test]
fn the_example_file_loads() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/config.example.toml");
    let listing =
        Sandbox::empty().cli(&["--config", example, "describe", "--json"]).expect_code(0).json();
    assert_eq!(listing["tools"][0]["name"], TOOL);
}

#[test]
fn a_number_in_quotes_is_refused_in_plain_words() {
    let sandbox = Sandbox::empty();
    sandbox.configure("[limits]\nmax_parallel = '2'");
    let refusal = sandbox.cli(&["describe"]).expect_code(2).stderr;
    assert_mentions(&refusal, &["line 2: found a string, expected a whole number from 1 up"]);
}
