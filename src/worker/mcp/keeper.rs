//! The process that starts an attempt's MCP servers, one for each connection of a bridge.
//!
//! It reads their settings from stdin, listens on the socket that is its stdout, and reports on stderr.
//! The worker's sweep ends the keeper and its servers.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::filter::Filter;
use super::pending::PendingRequests;
use crate::agent::environment;
use crate::agent::mcp_servers::McpServer;
use crate::domain::foreign_json::replace_lone_surrogates;
use crate::domain::json::edit_texts;
use crate::domain::mask::Masker;
use crate::store::jsonl;
use crate::sys::files;
use crate::worker::masked_output::MaskedOutput;

pub const COMMAND: &str = "__mcp-keeper";

const MAX_MESSAGE_BYTES: u64 = 64 << 20;
const MAX_LOG_BYTES: usize = 4000;
/// A process that the server left behind may keep its stderr open.
const FLUSH_GRACE: Duration = Duration::from_millis(500);

pub type Servers = BTreeMap<String, McpServer>;

/// What the keeper tells the worker about a server.
#[derive(Serialize, Deserialize)]
pub enum ServerEvent {
    Answered,
    /// The server ended before any answer, having printed this.
    Ended(String),
    /// The server ended later, in the middle of a request, having printed this.
    Crashed(String),
    LacksTool(String),
}

pub fn serve() -> io::Result<()> {
    let servers: Servers = serde_json::from_reader(io::stdin().lock())?;
    let credentials = servers.values().flat_map(|server| &server.credentials);
    let masker = Masker::new(credentials).map_err(io::Error::other)?;
    let listener = UnixListener::from(io::stdout().as_fd().try_clone_to_owned()?);
    std::thread::scope(|scope| {
        for client in listener.incoming() {
            let client = client?;
            let servers = &servers;
            let masker = &masker;
            std::thread::Builder::new().spawn_scoped(scope, move || {
                // The CLI sees the connection close, and the worker sees a server that never answered.
                let _ = serve_client(&client, servers, masker);
                client.shutdown(Shutdown::Both)
            })?;
        }
        Ok(())
    })
}

fn serve_client(client: &UnixStream, servers: &Servers, masker: &Masker) -> io::Result<()> {
    let mut requests = BufReader::new(client);
    let name = String::from_utf8_lossy(next_line(&mut requests).unwrap_or_default().trim_ascii())
        .into_owned();
    let server = servers.get(&name).ok_or(io::ErrorKind::NotFound)?;
    let report = |event: ServerEvent| {
        jsonl::encode(&(&name, event)).and_then(|it| io::stderr().write_all(&it))
    };
    let mut child = match start(server) {
        Ok(child) => child,
        Err(error) => return report(ServerEvent::Ended(format!("{}: {error}", server.program))),
    };
    let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((mut stdin, stdout), mut stderr) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
    let filter = Filter { allowed: server.tools.as_deref() };
    let writer = Mutex::new(client);
    let reply = |message: &Value| {
        let mut client = writer.lock().unwrap_or_else(PoisonError::into_inner);
        // A CLI that has gone wants no reply, and the server's output must still be drained.
        let _ = jsonl::encode(message).and_then(|line| client.write_all(&line));
    };
    let pending = PendingRequests::default();
    std::thread::scope(|scope| {
        let (has_logged, log) = std::sync::mpsc::channel();
        std::thread::Builder::new().spawn_scoped(scope, move || {
            let mut capture = MaskedOutput::new(masker, MAX_LOG_BYTES);
            // After a read error, what was captured so far is all there is.
            let _ = io::copy(&mut stderr, &mut capture);
            has_logged.send(capture.finish().text)
        })?;
        let filter = &filter;
        let reply = &reply;
        let pending = &pending;
        let asking = std::thread::Builder::new().spawn_scoped(scope, move || {
            for request in messages(requests).flatten() {
                if let Some(refusal) = filter.refusal(&request) {
                    reply(&refusal);
                } else {
                    pending.asked(&request);
                    stdin.write_all(&jsonl::encode(&request)?)?;
                }
            }
            io::Result::Ok(())
        })?;
        let mut has_answered = false;
        let mut listed = Vec::new();
        for message in messages(BufReader::new(stdout)) {
            let Some(mut message) = message else {
                // The CLI would wait for the unreadable reply until the item's time is up.
                pending.fail_all().iter().for_each(&reply);
                continue;
            };
            pending.answered(&message);
            if message.get("result").is_some() && !std::mem::replace(&mut has_answered, true) {
                report(ServerEvent::Answered)?;
            }
            for tool in filter.narrow(&mut message, &mut listed) {
                report(ServerEvent::LacksTool(tool))?;
            }
            // The model never learns a credential from the server that holds it.
            edit_texts(&mut message, &|_| false, &|text| _ = masker.mask(text));
            reply(&message);
        }
        // A server that the CLI gave up on was only slow.
        let was_dropped = asking.is_finished() && asking.join().is_ok_and(|sent| sent.is_ok());
        if !was_dropped && (!has_answered || !pending.fail_all().is_empty()) {
            let printed = log.recv_timeout(FLUSH_GRACE).unwrap_or_default();
            report(if has_answered {
                ServerEvent::Crashed(printed)
            } else {
                ServerEvent::Ended(printed)
            })?;
        }
        // This ends the thread that reads requests. It fails only if the CLI has already gone.
        let _ = client.shutdown(Shutdown::Both);
        child.wait().map(drop)
    })
}

fn start(server: &McpServer) -> io::Result<Child> {
    let path = server.env.get("PATH").map_or_else(environment::search_path, Into::into);
    let program = files::find_program(&server.program, &path).ok_or(io::ErrorKind::NotFound)?;
    Command::new(&program)
        .args(&server.args)
        .envs(&server.env)
        .envs(server.credentials.iter().map(|(name, value)| (name, value.expose())))
        .env("PATH", files::path_for(&program, &path))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
}

/// `None` at the end, and at a line that is too long.
fn next_line(reader: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    reader.take(MAX_MESSAGE_BYTES).read_until(b'\n', &mut line).ok()?;
    line.ends_with(b"\n").then_some(line)
}

/// Splits JSON-RPC batches and skips banners. `None` stands for a message that is not valid JSON.
fn messages(mut reader: impl BufRead) -> impl Iterator<Item = Option<Value>> {
    std::iter::from_fn(move || next_line(&mut reader)).flat_map(|line| {
        let line = String::from_utf8_lossy(&line);
        let values = match serde_json::from_str(&replace_lone_surrogates(&line)) {
            Ok(Value::Array(batch)) => batch,
            Err(_) if line.starts_with('{') && line.contains("\"jsonrpc\"") => return vec![None],
            parsed => parsed.into_iter().collect(),
        };
        values.into_iter().filter(Value::is_object).map(Some).collect()
    })
}
