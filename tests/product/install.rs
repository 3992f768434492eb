//! `install` and `uninstall`, on the files that each host reads.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::support::process::Finished;
use crate::support::*;

const CONFIGS: [(&str, &str); 6] = [
    ("claude", ".claude.json"),
    ("codex", ".codex/config.toml"),
    ("gemini", ".gemini/settings.json"),
    ("opencode", ".config/opencode/opencode.json"),
    ("openhands", ".openhands/mcp.json"),
    ("qwen", ".qwen/settings.json"),
];

fn json_at(sandbox: &Sandbox, path: &str) -> Value {
    serde_json::from_str(&text_of(&sandbox.home.join(path))).unwrap()
}

#[test]
fn each_host_gets_names_in_its_own_syntax_and_never_a_value() {
    let references = [
        "${MY_KEY}",
        r#"env_vars = ["MY_KEY"]"#,
        "${MY_KEY}",
        "{env:MY_KEY}",
        "${MY_KEY}",
        "${MY_KEY}",
    ];
    for ((host, path), reference) in CONFIGS.into_iter().zip(references) {
        let sandbox = Sandbox::empty();
        let arguments = ["install", host, "--credential", "MY_KEY", "--variant", "none"];
        Finished::run(sandbox.command().env("MY_KEY", "made-up-key").args(arguments))
            .expect_code(0);
        let text = text_of(&sandbox.home.join(path));
        assert_mentions(&text, &[BINARY, reference, "PARALLEL_WAIT", "PARALLEL_DESC_VARIANT"]);
        assert_omits(&text, &["made-up-key", "trust", "approve"]);
    }
}

#[test]
fn the_wait_stays_under_the_timeout_that_the_host_will_apply() {
    let sandbox = Sandbox::empty();
    for host in ["qwen", "openhands"] {
        sandbox.cli(&["install", host, "--trust"]).expect_code(0);
    }
    let qwen = &json_at(&sandbox, ".qwen/settings.json")["mcpServers"]["parallel"];
    assert_eq!(
        [&qwen["timeout"], &qwen["env"]["PARALLEL_WAIT"], &qwen["alwaysLoadTools"], &qwen["trust"]],
        [&json!(3_600_000), &json!("3570"), &json!(true), &json!(true)]
    );
    assert_eq!(
        json_at(&sandbox, ".openhands/mcp.json")["mcpServers"]["parallel"]["env"]["PARALLEL_WAIT"],
        "270"
    );
}

#[test]
fn comments_and_other_entries_survive_and_a_second_install_changes_nothing() {
    let jsonc = "\u{feff}{\r\n  // mine\r\n  \"mcpServers\": {\r\n    \"other\": { \"command\": \"x\" }\r\n  }\r\n}\r\n";
    let toml = "# mine\nmodel = \"m\" # kept\n\n[mcp_servers.other]\ncommand = \"x\"\n";
    for (host, path, rules, original) in [
        ("gemini", ".gemini/settings.json", ".gemini/GEMINI.md", jsonc),
        ("codex", ".codex/config.toml", ".codex/AGENTS.md", toml),
    ] {
        let sandbox = Sandbox::empty();
        let path = sandbox.home.join(path);
        let rules = sandbox.home.join(rules);
        put(&path, original);
        put(&rules, "My own rule.");
        let install = || {
            sandbox
                .cli(&["install", host, "--trust", "--rules", "--credential", "MY_KEY"])
                .expect_code(0);
            (text_of(&path), text_of(&rules))
        };
        let first = install();
        assert_mentions(&first.0, &["mine", "other", BINARY]);
        assert_mentions(&first.1, &["My own rule.\n", TOOL]);
        assert_eq!(install(), first);

        sandbox.cli(&["uninstall", host]).expect_code(0);
        assert_eq!(
            (text_of(&path), text_of(&rules)),
            (original.to_owned(), "My own rule.".to_owned())
        );
    }
}

#[test]
fn a_config_that_does_not_parse_is_reported_and_nothing_is_touched() {
    for (host, path) in CONFIGS {
        let sandbox = Sandbox::empty();
        let path = sandbox.home.join(path);
        let broken = if host == "codex" {
            "a = 1\nkey = \"made-up-key"
        } else {
            "{\"a\": 1,\n\"key\": \"made-up-key\" \"b\": 2}"
        };
        put(&path, broken);
        for arguments in [&["install", host, "--rules"][..], &["uninstall", host]] {
            let refused = sandbox.cli(arguments).expect_code(2);
            assert_points_at(&refused.stderr, &path, 2);
            assert_omits(&refused.stderr, &["made-up-key"]);
        }
        assert_eq!(text_of(&path), broken);
        assert!(
            !sandbox.project.join("AGENTS.md").exists()
                && !path.with_file_name("AGENTS.md").exists()
        );
    }
}

#[test]
fn another_server_of_the_same_name_is_left_alone_and_ours_is_updated() {
    let sandbox = Sandbox::empty();
    let path = sandbox.home.join(".cursor/mcp.json");
    let config = |entry: &Value| json!({"mcpServers": {"parallel": entry}}).to_string();
    for entry in [
        json!({"command": "npx", "args": ["other"], "env": {"PARALLEL_API_KEY": "made-up-key"}}),
        json!({"url": "https://example.com/mcp?key=made-up-key"}),
    ] {
        put(&path, config(&entry));
        for command in ["install", "uninstall"] {
            let said = sandbox.cli(&[command, "cursor"]).expect_code(2).stderr;
            assert_mentions(&said, &["another server", "Rename"]);
            assert_omits(&said, &["made-up-key"]);
            assert_eq!(text_of(&path), config(&entry));
        }
    }
    for entry in [
        json!({"command": "parallel-subagents"}),
        json!({"command": "uvx", "args": ["parallel_subagents-0.1.0-py3-none-any.whl"]}),
        json!({"command": "/opt/renamed", "env": {"PARALLEL_WAIT": "50"}}),
    ] {
        put(&path, config(&entry));
        sandbox.cli(&["install", "cursor"]).expect_code(0);
        assert_mentions(&text_of(&path), &[BINARY]);
    }
}

#[test]
fn of_a_key_that_comes_twice_the_last_is_edited() {
    let sandbox = Sandbox::empty();
    let path = sandbox.home.join(".cursor/mcp.json");
    put(&path, r#"{"mcpServers": {"a": {"command": "x"}}, "mcpServers": {"b": {"command": "y"}}}"#);
    sandbox.cli(&["install", "cursor"]).expect_code(0);
    assert_eq!(json_at(&sandbox, ".cursor/mcp.json")["mcpServers"]["parallel"]["command"], BINARY);
    sandbox.cli(&["uninstall", "cursor"]).expect_code(0);
    assert_omits(&text_of(&path), &["parallel"]);
}

#[test]
fn a_linked_private_config_stays_linked_and_private() {
    let sandbox = Sandbox::empty();
    let real = sandbox.write("dotfile.json", "{}");
    fs::set_permissions(&real, fs::Permissions::from_mode(0o600)).unwrap();
    symlink(&real, sandbox.home.join(".claude.json")).unwrap();
    sandbox.cli(&["install", "claude"]).expect_code(0);
    assert!(sandbox.home.join(".claude.json").is_symlink());
    assert_mentions(&text_of(&real), &[BINARY]);
    assert_eq!(fs::metadata(real).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn trust_says_what_it_allows_and_uninstall_takes_it_back() {
    let sandbox = Sandbox::empty();
    put(&sandbox.home.join(".claude/settings.json"), r#"{"permissions": {"allow": ["Read"]}}"#);
    let allowed = || json_at(&sandbox, ".claude/settings.json")["permissions"]["allow"].clone();
    let said = sandbox.cli(&["install", "claude", "--trust"]).expect_code(0).stdout;
    assert_mentions(&said, &["without asking", "money", "run commands"]);
    assert_eq!(allowed(), json!(["Read", "mcp__parallel__run_parallel_subagents"]));
    sandbox.cli(&["uninstall", "claude"]).expect_code(0);
    assert_eq!(allowed(), json!(["Read"]));
}

#[test]
fn a_key_named_for_one_agent_does_not_pass_to_the_next() {
    let sandbox = Sandbox::empty();
    sandbox
        .cli(&["install", "qwen", "--agent", "claude", "--credential", "ANTHROPIC_API_KEY"])
        .expect_code(0);
    sandbox.cli(&["install", "qwen", "--agent", "codex"]).expect_code(0);
    let env = &json_at(&sandbox, ".qwen/settings.json")["mcpServers"]["parallel"]["env"];
    assert_eq!(
        (&env["PARALLEL_AGENT"], &env["PARALLEL_CREDENTIALS"]),
        (&json!("codex"), &Value::Null)
    );
}

#[test]
fn print_writes_nothing_and_serves_any_host() {
    let sandbox = Sandbox::empty();
    let printed = sandbox.cli(&["install", "some-editor", "--print"]).expect_code(0).json();
    assert_eq!(printed["mcpServers"]["parallel"]["command"], BINARY);
    assert_mentions(
        &sandbox.cli(&["install", "codex", "--print"]).stdout,
        &["[mcp_servers.parallel]"],
    );
    assert!(!sandbox.home.join(".codex").exists());
}

#[test]
fn bad_requests_are_refused_with_their_fix() {
    let cases: [(&[&str], &str); 6] = [
        (&["claude-desktop", "--scope", "project"], "--scope user"),
        (&["some-editor"], "--print"),
        (&["openhands", "--scope", "project"], "--scope user"),
        (&["qwen", "--variant", "nonesuch"], "default, none"),
        (&["qwen", "--agent", "nobody"], "PARALLEL_AGENT"),
        (&["qwen", "--credential", "KEY=made-up-key"], "name"),
    ];
    for (arguments, fix) in cases {
        let said = Sandbox::empty().cli(&[&["install"], arguments].concat()).expect_code(2).stderr;
        assert_mentions(&said, &[fix]);
        assert_omits(&said, &["made-up-key"]);
    }
}

#[test]
fn a_second_install_keeps_the_timeout_and_the_config_file() {
    let sandbox = Sandbox::empty();
    let entry = json!({"command": BINARY, "args": ["serve", "--config", "/mine.toml"]});
    put(&sandbox.home.join(".claude.json"), json!({"mcpServers": {"parallel": entry}}).to_string());
    sandbox.cli(&["install", "claude", "--timeout", "7200"]).expect_code(0);
    sandbox.cli(&["install", "claude", "--skill"]).expect_code(0);
    let now = &json_at(&sandbox, ".claude.json")["mcpServers"]["parallel"];
    assert_eq!((&now["args"], &now["timeout"]), (&entry["args"], &json!(7_200_000)));
}

#[test]
fn a_shared_provision_goes_with_its_last_host_and_leaves_no_empty_file() {
    let sandbox = Sandbox::empty();
    let rules = sandbox.project.join("AGENTS.md");
    for host in ["codex", "opencode"] {
        sandbox.cli(&["install", host, "--scope", "project", "--rules"]).expect_code(0);
    }
    sandbox.cli(&["uninstall", "codex", "--scope", "project"]).expect_code(0);
    assert_mentions(&text_of(&rules), &["parallel-subagents:start"]);
    sandbox.cli(&["uninstall", "opencode", "--scope", "project"]).expect_code(0);
    assert!(!rules.exists());
}

#[test]
fn a_password_in_the_base_url_is_not_written_out() {
    let sandbox = Sandbox::empty();
    let refused = sandbox.cli(&["install", "claude", "--base-url", "http://u:made-up@127.0.0.1:9"]);
    assert_mentions(&refused.expect_code(2).stderr, &["--credential"]);
    assert!(!sandbox.home.join(".claude.json").exists());
}

#[test]
fn doctor_sees_a_server_that_the_settings_exclude() {
    let sandbox = Sandbox::with_agent("echo ok");
    put(&sandbox.home.join(".gemini/settings.json"), r#"{"mcp": {"excluded": ["parallel"]}}"#);
    sandbox.cli(&["install", "gemini"]).expect_code(0);
    assert_mentions(&sandbox.cli(&["doctor", "gemini"]).expect_code(1).stdout, &["mcp.excluded"]);
}
