//! `demo`: acts as a host, and calls the real server on the bundled memos.

use std::io::{self, Read};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use super::{CliError, Location, Success, say};
use crate::agent::catalog::Catalog;
use crate::builtin::mcp_session::{McpError, Session, text_of, tool_call};
use crate::config::DEFAULT_AGENT_VARIABLES;
use crate::domain::TOOL;
use crate::experiment::bundled::MEMOS;
use crate::sys::files;

pub const AGENT_COMMAND: &str = "__demo-agent";
const TASK: &str = "Read the memo in this file and summarise it in one sentence: {{item}}";
const CALL_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub struct DemoArgs {
    /// One of your agents, or a preset [default: an offline program, with no model]
    #[arg(long, short)]
    agent: Option<String>,
    /// The model [default: the agent's]
    #[arg(long, short, requires = "agent")]
    model: Option<String>,
}

pub fn demo(args: &DemoArgs, location: &Location) -> Success {
    let project = files::private_temp_dir("parallel-subagents-demo-")?;
    MEMOS.iter().try_for_each(|(name, text)| std::fs::write(project.path().join(name), text))?;
    let session =
        Session::start(server(args, location, project.path())?, "parallel-subagents-demo")?;
    session.list_tools()?;

    let mut arguments = json!({ "task": TASK, "items": MEMOS.map(|(name, _)| name) });
    for (name, value) in [("agent", &args.agent), ("model", &args.model)] {
        if let Some(value) = value {
            arguments[name] = value.as_str().into();
        }
    }
    say(&format!("Calling {TOOL} over stdio with:\n{arguments}\n"))?;
    let (text, reply) = call_until_ended(&session, arguments, CALL_TIMEOUT)?;
    say(&text)?;
    if args.agent.is_none() {
        say(
            "\nNo model took part: each subagent was an offline program that prints a memo's subject and length.",
        )?;
        say("To use a real agent, add --agent NAME.")?;
    }
    Ok(reply["completed"] == MEMOS.len())
}

/// Calls the tool and waits for its run to end. Returns the last reply as text and as JSON.
pub fn call_until_ended(
    session: &Session,
    mut arguments: Value,
    timeout: Duration,
) -> Result<(String, Value), McpError> {
    loop {
        let result = session.call_tool(tool_call(TOOL, &arguments), timeout)?;
        let text = text_of(&result);
        let reply = result.structured_content.unwrap_or_default();
        if reply["state"] != "running" {
            return Ok((text, reply));
        }
        arguments = json!({ "run_id": reply["run_id"] });
    }
}

fn server(args: &DemoArgs, location: &Location, project: &Path) -> Result<Command, CliError> {
    let own = std::env::current_exe()?;
    let mut server = Command::new(&own);
    server.arg("serve").arg("--project").arg(project);
    if let Some(agent) = &args.agent {
        let settings = location.settings()?;
        server.args(settings.config_path.iter().flat_map(|path| [Path::new("--config"), path]));
        // A preset that the config does not list can still be tried.
        if Catalog::new(&settings, Some(agent)).default_name().as_ref() == Some(agent) {
            server.env("PARALLEL_AGENT", agent);
        }
        return Ok(server);
    }
    let config = project.join("offline.toml");
    let command = json!([own.to_string_lossy(), AGENT_COMMAND]);
    std::fs::write(&config, format!("[agents.offline]\ncommand = {command}\n"))?;
    for variable in DEFAULT_AGENT_VARIABLES {
        server.env_remove(variable);
    }
    server.arg("--config").arg(config);
    Ok(server)
}

/// The offline subagent: an ordinary program with the prompt on stdin.
pub fn agent() -> Success {
    let mut prompt = String::new();
    io::stdin().read_to_string(&mut prompt)?;
    let name = prompt.lines().next().and_then(|line| line.rsplit(' ').next()).unwrap_or_default();
    let memo = std::fs::read_to_string(name)?;
    let subject = memo.lines().next().unwrap_or_default().trim_start_matches("Subject: ");
    say(&format!("{subject} ({} words)", memo.split_whitespace().count()))?;
    Ok(true)
}
