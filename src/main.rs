//! An MCP server that runs one subagent per item and reports true counts.
//!
//! docs/ARCHITECTURE.md has the code map.

#![cfg_attr(fuzzing, no_main)]

// Every module is for Unix alone, so that no other error buries this one.
#[cfg(not(unix))]
compile_error!(
    "parallel-subagents runs on Linux and macOS only. On Windows, install it inside WSL 2: \
     https://learn.microsoft.com/windows/wsl/install"
);

#[cfg(unix)]
mod acp;
#[cfg(unix)]
mod agent;
#[cfg(unix)]
mod builtin;
#[cfg(unix)]
mod cli;
#[cfg(unix)]
mod config;
#[cfg(unix)]
mod document;
#[cfg(unix)]
mod domain;
#[cfg(unix)]
mod experiment;
#[cfg(all(unix, any(test, fuzzing)))]
mod fuzz;
#[cfg(unix)]
mod hosts;
#[cfg(unix)]
mod html;
#[cfg(unix)]
mod mcp;
#[cfg(unix)]
mod plan;
#[cfg(unix)]
mod reply;
#[cfg(unix)]
mod run;
#[cfg(unix)]
mod store;
#[cfg(unix)]
mod sys;
#[cfg(unix)]
mod worker;
#[cfg(unix)]
mod workspace;

#[cfg(unix)]
fn main() -> std::process::ExitCode {
    use std::process::ExitCode;

    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    sys::static_glibc::use_built_in_name_services();
    let end = |role: &str, result: std::io::Result<()>| match result {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            cli::fail(&format!("{role}: {error}"))
        }
        _ => ExitCode::SUCCESS,
    };
    // These skip argument parsing and the async runtime, since hundreds may run at once.
    match std::env::args_os().nth(1).as_ref().and_then(|first| first.to_str()) {
        Some(worker::COMMAND | worker::HOST_COMMAND) => end("worker", worker::serve()),
        Some(worker::mcp::keeper::COMMAND) => end("MCP server", worker::mcp::keeper::serve()),
        Some(agent::mcp_servers::BRIDGE_COMMAND) => end("MCP server", worker::mcp::bridge::serve()),
        Some(agent::pricing::table::COMMAND) => end("prices", agent::pricing::table::serve()),
        Some(document::isolated::COMMAND) => end("document", document::isolated::serve()),
        Some(sys::guard::COMMAND) => {
            sys::guard::serve();
            ExitCode::SUCCESS
        }
        _ => cli::main(),
    }
}

#[cfg(not(unix))]
fn main() {}
