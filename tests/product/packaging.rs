//! What people expect of an installed command: help, completions, a man page and good manners.

use std::process::Command;

use serde_json::Value;

use crate::support::process::Finished;
use crate::support::{Sandbox, assert_mentions, assert_omits, checkout, string, system_tool};

#[test]
fn bash_completes_commands_and_offers_no_hidden_one() {
    let sandbox = Sandbox::empty();
    let script =
        sandbox.write("completion", sandbox.cli(&["completions", "bash"]).expect_code(0).stdout);
    let complete = r#". "$0"; COMP_WORDS=(parallel-subagents ""); COMP_CWORD=1
        $(complete -p parallel-subagents | grep -o '_parallel[^ ]*') parallel-subagents "" parallel-subagents
        echo "${COMPREPLY[*]}""#;
    let offered =
        Finished::run(Command::new(system_tool("bash")).args(["-c", complete]).arg(script)).stdout;
    assert_mentions(&offered, &["doctor", "experiment", "undo", "--config"]);
    assert_omits(&offered, &["__"]);
    for shell in ["zsh", "fish"] {
        assert_mentions(
            &sandbox.cli(&["completions", shell]).expect_code(0).stdout,
            &["items-glob"],
        );
    }
}

#[test]
fn the_man_page_has_every_public_command_with_its_flags() {
    let page = Sandbox::empty().cli(&["man"]).expect_code(0).stdout;
    assert_mentions(
        &page,
        &[".TH parallel-subagents 1", "\"experiment report\"", r"\-\-items\-glob", "Exit codes"],
    );
    assert_omits(&page, &["__"]);
}

#[test]
fn every_flag_in_an_example_is_one_of_that_command() {
    let sandbox = Sandbox::empty();
    let helps = ["--help", "run", "retry", "install", "doctor", "experiment"]
        .map(|command| sandbox.cli(&[command, "--help"]).stdout);
    for help in helps {
        let examples: Vec<_> =
            help.lines().filter_map(|line| line.strip_prefix("  parallel-subagents ")).collect();
        assert!(!examples.is_empty(), "{help}");
        for example in examples {
            let words: Vec<_> = example.split(' ').collect();
            let command = &words[..if words[0] == "experiment" { 2 } else { 1 }];
            let own = sandbox.cli(&[command, &["--help"]].concat()).expect_code(0).stdout;
            let flags: Vec<_> = words.into_iter().filter(|word| word.starts_with("--")).collect();
            assert_mentions(own.split("Example").next().unwrap(), &flags);
        }
    }
}

#[test]
fn no_color_wins_even_where_colour_is_forced() {
    let sandbox = Sandbox::empty();
    let mut command = sandbox.command();
    command.arg("--help").env("CLICOLOR_FORCE", "1");
    assert_mentions(&Finished::run(&mut command).stdout, &["\x1b["]);
    assert_omits(&Finished::run(command.env("NO_COLOR", "1")).stdout, &["\x1b"]);
}

#[test]
fn a_closed_pipe_ends_any_command_quietly() {
    let sandbox = Sandbox::with_agent("cat");
    let commands: [&[&str]; 9] = [
        &["run", "a"],
        &["--help"],
        &["describe"],
        &["runs"],
        &["show", "last"],
        &["completions", "zsh"],
        &["man"],
        &["schema"],
        &["demo"],
    ];
    for arguments in commands {
        // Another test's fork may hold a copy of a reading end, but a shutdown closes them all.
        let (reader, writer) = std::os::unix::net::UnixStream::pair().unwrap();
        reader.shutdown(std::net::Shutdown::Read).unwrap();
        let ended = sandbox
            .command()
            .args(arguments)
            .stdout(std::os::fd::OwnedFd::from(writer))
            .output()
            .unwrap();
        assert_eq!(
            (ended.status.code(), &*String::from_utf8_lossy(&ended.stderr)),
            (Some(0), ""),
            "{arguments:?}"
        );
    }
}

#[test]
fn the_registry_entry_agrees_with_the_crate() {
    let entry: Value = serde_json::from_str(&checkout::text("server.json")).unwrap();
    let package = &entry["packages"][0];
    assert_eq!([&entry["version"], &package["version"]], [env!("CARGO_PKG_VERSION"); 2]);
    assert_eq!(package["identifier"], env!("CARGO_PKG_NAME"));
    assert!(string(&entry["description"]).len() <= 100);
    assert_mentions(
        &checkout::text("README.md"),
        &[&format!("mcp-name: {}", string(&entry["name"]))],
    );
}
