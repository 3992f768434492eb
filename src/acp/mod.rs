//! A client of the Agent Client Protocol, as a program of its own. It takes a prompt on stdin,
//! has the agent that it starts work on it for one turn, and prints the built-in agent's reports.
//!
//! The client offers the agent no files and no terminal, so the agent's own process does all the
//! work, under the worker's confinement.

mod codex_home;
mod errors;
mod lines;
mod session;
mod turn;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agent_client_protocol::ByteStreams;
use tokio::process::Command;
use tokio::time::{sleep, timeout};
use tokio_util::compat::{TokioAsyncReadCompatExt, TokioAsyncWriteCompatExt};

use self::errors::SessionError;
use self::turn::Turn;
use crate::domain::Access;
use crate::domain::outcome::{Failure, Reason};
use crate::sys::process::describe_exit;

/// The time that an agent has to save its state and finish its output, once its input ends.
const EXIT_GRACE: Duration = Duration::from_secs(2);
const PIPE_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_parser = |name: &str| serde_json::from_value::<Access>(name.into()))]
    access: Access,
    #[arg(long)]
    model: Option<String>,
    /// The relay sees how the model's answer ends
    #[arg(long)]
    relayed: bool,
    program: OsString,
    #[arg(allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// Returns the code to exit with. The worker ends whatever is still running.
pub async fn run(args: &Args) -> io::Result<i32> {
    let prompt = io::read_to_string(io::stdin())?;
    let turn = Arc::new(Mutex::new(Turn::new(args.access, args.relayed)));
    let mut command = Command::new(&args.program);
    command.args(&args.arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
    let codex_home = codex_home::create()?;
    if let Some(folder) = &codex_home {
        command.env(codex_home::VARIABLE, folder);
    }
    let request = session::Request {
        prompt: &prompt,
        model: args.model.as_deref(),
        may_log_in: codex_home.is_some() && codex_home::key_variable().is_some(),
    };
    let mut agent = match command.spawn() {
        Ok(agent) => agent,
        Err(error) => {
            let detail = format!("{}: {error}", args.program.display());
            turn::lock(&turn).end(Err(Failure::new(Reason::SpawnError, detail)))?;
            return Ok(0);
        }
    };
    let (input, output) =
        agent.stdin.take().zip(agent.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let (mended, to_reader) = tokio::io::duplex(PIPE_BYTES);
    let listener = Arc::clone(&turn);
    tokio::spawn(async move { lines::forward(output, to_reader, &listener).await });
    let transport = ByteStreams::new(input.compat_write(), mended.compat());
    let ended = tokio::select! {
        ended = session::run(transport, &request, &turn) => ended,
        // A child of the agent's may keep its output open.
        () = async { drop(agent.wait().await); sleep(EXIT_GRACE).await } => Err(SessionError::Disconnected),
    };
    let status = timeout(EXIT_GRACE, agent.wait()).await.ok().and_then(Result::ok);
    let mut turn = turn::lock(&turn);
    match ended {
        Ok(response) => turn.finish(&response).map(|()| 0),
        Err(SessionError::Failed(failure)) => turn.end(Err(failure)).map(|()| 0),
        Err(SessionError::Disconnected) => report_disconnect(status),
    }
}

/// Writes to stderr, where the worker finds the message after the agent's own output.
fn report_disconnect(status: Option<ExitStatus>) -> io::Result<i32> {
    writeln!(
        io::stderr(),
        "The agent {} before its turn ended. Check that `command` starts it in ACP mode, and that \
         the folders it writes to are in `writable`.",
        status.map_or("closed its output".into(), describe_exit)
    )?;
    Ok(status.and_then(|status| status.code()).filter(|code| *code != 0).unwrap_or(1))
}
