//! The MCP servers of one attempt.
//!
//! The CLI starts none of them, and so never holds their credentials. In each one's place it starts
//! a bridge to a socket, behind which the keeper runs the real server and enforces its `tools`.

pub mod bridge;
mod filter;
pub mod keeper;
mod pending;

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use self::keeper::{ServerEvent, Servers};
use super::verdict::with_tail;
use crate::agent::environment;
use crate::agent::launch::{Invocation, Launch};
use crate::agent::mcp_servers::SOCKET;
use crate::agent::spec::AgentSpec;
use crate::domain::head_tail::HeadTail;
use crate::domain::outcome::{Failure, Outcome, Reason, Verdict};
use crate::domain::text::tail;
use crate::store::jsonl;
use crate::sys::confine::Sandbox;
use crate::sys::drain::Drain;
use crate::sys::process;
use crate::sys::tree::ProcessTree;

const MAX_EVENTS_BYTES: usize = 256 << 10;
const QUOTED_BYTES: usize = 200;
const FLUSH_GRACE: Duration = Duration::from_secs(1);

pub struct Keeper<'a> {
    servers: &'a Servers,
    events: Drain<HeadTail>,
    tree: ProcessTree,
}

impl<'a> Keeper<'a> {
    /// Returns `None` for an agent that has no MCP servers.
    pub fn start(
        agent: &'a AgentSpec,
        invocation: &Invocation,
        launch: &Launch,
        sandbox: Option<&Sandbox>,
    ) -> io::Result<Option<Self>> {
        let servers = &agent.mcp_servers;
        let state = match &launch.state {
            Some(state) if !servers.is_empty() => state,
            _ => return Ok(None),
        };
        // Bound here, so that the socket exists before the CLI does.
        let socket = OwnedFd::from(UnixListener::bind(state.path().join(SOCKET))?);
        // What was set for the agent is not the servers' to see.
        let env = invocation.env.iter().filter(|(name, _)| !agent.env.contains_key(*name));
        let mut command = Command::new(process::own_executable()?);
        command.arg(keeper::COMMAND).current_dir(invocation.cwd);
        command.env_clear().envs(environment::base()).envs(env);
        command.process_group(0).stdin(Stdio::piped()).stdout(socket).stderr(Stdio::piped());
        // In the agent's own sandbox, the agent could read the servers' credentials from their memory.
        let sandbox = sandbox.map(Sandbox::sibling).transpose()?;
        let (tree, pipes) = ProcessTree::spawn(command, sandbox.as_ref())?;
        let (mut stdin, stderr) = pipes.stdin.zip(pipes.stderr).ok_or(io::ErrorKind::BrokenPipe)?;
        stdin.write_all(&jsonl::encode(servers)?)?;
        let events = Drain::start(stderr, HeadTail::new(MAX_EVENTS_BYTES))?;
        Ok(Some(Self { servers, events, tree }))
    }

    /// Ends the servers. An answer that was given without one of them is not the one that was
    /// asked for, so it fails the outcome.
    pub fn finish(mut self, outcome: &mut Outcome) {
        self.tree.sweep();
        let text = self.events.at_end(FLUSH_GRACE).take().text;
        let events: Vec<(String, ServerEvent)> =
            text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        for name in self.servers.keys() {
            let mut has_answered = false;
            let mut printed = None;
            for (_, event) in events.iter().filter(|(server, _)| server == name) {
                match event {
                    ServerEvent::LacksTool(tool) => {
                        let warning = format!("the MCP server {name} has no tool {tool:?}");
                        outcome.warnings.retain(|earlier| *earlier != warning);
                        outcome.warnings.push(warning);
                    }
                    ServerEvent::Crashed(output) => outcome.warnings.push(format!(
                        "the MCP server {name} ended in the middle of a request: {}",
                        tail(output.trim(), QUOTED_BYTES)
                    )),
                    ServerEvent::Ended(output) => printed = Some(output),
                    ServerEvent::Answered => has_answered = true,
                }
            }
            if !has_answered && let Some(failure) = unanswered(name, printed, &outcome.verdict) {
                outcome.verdict = Verdict::Failed(failure);
            }
        }
    }
}

fn unanswered(name: &str, printed: Option<&String>, so_far: &Verdict) -> Option<Failure> {
    use Reason::{AgentError, ExitCode, NoAnswer, SpawnError};
    match (printed, so_far) {
        (
            Some(output),
            Verdict::Completed
            | Verdict::Failed(Failure { reason: AgentError | ExitCode | NoAnswer, .. }),
        ) => {
            let detail =
                with_tail(&format!("the MCP server {name} ended before it answered"), output);
            Some(Failure { halts_run: true, ..Failure::new(SpawnError, detail) })
        }
        (None, Verdict::Completed) => Some(Failure::new(
            AgentError,
            format!("the agent went on without the MCP server {name}, which had not answered yet"),
        )),
        _ => None,
    }
}
