//! JSON-RPC lines on stdio.
//!
//! The SDK's own transport drops a malformed line without a word, and notices end of input
//! only after hosts have given up. It also reads through tokio's stdin, whose pending
//! read stalls shutdown. Two plain threads avoid all three.

use std::io::{self, BufRead, Read, Write};

use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::{RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::store::jsonl;

const MAX_LINE_BYTES: usize = 16 << 20;
/// How much of each end of a bad line is searched for its id.
const EDGE_BYTES: usize = 256;
const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;

enum Outgoing {
    Line(Vec<u8>),
    Flush(oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct Writer(mpsc::UnboundedSender<Outgoing>);

impl Writer {
    fn send(&self, message: &impl serde::Serialize) -> io::Result<()> {
        let line = Outgoing::Line(jsonl::encode(message)?);
        self.0.send(line).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    /// Resolves when all that was sent has been written.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        // These calls fail only if the writing thread is gone, which leaves nothing to wait for.
        let _ = self.0.send(Outgoing::Flush(done));
        let _ = flushed.await;
    }
}

pub struct Stdio {
    incoming: mpsc::UnboundedReceiver<ClientJsonRpcMessage>,
    pub writer: Writer,
    pub input_ended: CancellationToken,
}

impl Stdio {
    /// The threads drop their errors, each of which means that the session or the host has gone.
    pub fn open() -> Self {
        let (messages, incoming) = mpsc::unbounded_channel();
        let (lines, mut outgoing) = mpsc::unbounded_channel();
        let input_ended = CancellationToken::new();
        let end = input_ended.clone();
        let writer = Writer(lines);
        let errors = writer.clone();
        std::thread::spawn(move || {
            while let Ok(Some(read)) = read_message(&mut io::stdin().lock()) {
                match read {
                    Ok(message) => drop(messages.send(message)),
                    Err(Some(reply)) => drop(errors.send(&reply)),
                    Err(None) => {}
                }
            }
            end.cancel();
        });
        std::thread::spawn(move || {
            while let Some(next) = outgoing.blocking_recv() {
                match next {
                    Outgoing::Line(line) => drop(io::stdout().write_all(&line)),
                    Outgoing::Flush(done) => drop(done.send(())),
                }
            }
        });
        Self { incoming, writer, input_ended }
    }

    /// Runs the session to its end.
    pub async fn serve(self, server: impl ServerHandler) {
        match server.serve(self).await {
            Ok(service) => drop(service.waiting().await),
            Err(error) => tracing::debug!("the session ended before it began: {error}"),
        }
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        std::future::ready(self.writer.send(&message))
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.incoming.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A message, or the reply that a bad line is owed, if any.
type Incoming = Result<ClientJsonRpcMessage, Option<Value>>;

fn read_message(input: &mut impl BufRead) -> io::Result<Option<Incoming>> {
    let mut line = Vec::new();
    if input.take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    if line.len() < MAX_LINE_BYTES {
        return Ok(Some(parse(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line))));
    }
    while !line.ends_with(b"\n") {
        line.drain(EDGE_BYTES..line.len().saturating_sub(EDGE_BYTES).max(EDGE_BYTES));
        if input.take(1 << 20).read_until(b'\n', &mut line)? == 0 {
            break;
        }
    }
    let message = "the request is over 16 MiB; pass large inputs as files";
    Ok(Some(Err(error(INVALID_REQUEST, message, salvage_id(&line)))))
}

fn parse(line: &[u8]) -> Incoming {
    if line.trim_ascii().is_empty() {
        return Err(None);
    }
    let value: Value = serde_json::from_slice(line).map_err(|cause| {
        error(PARSE_ERROR, &format!("the request is not valid JSON: {cause}"), salvage_id(line))
    })?;
    let id = value.get("id").cloned();
    let is_notification = id.is_none() && value["method"].is_string();
    match serde_json::from_value(value) {
        Ok(message) => Ok(message),
        Err(_) if is_notification => Err(None),
        Err(_) => {
            Err(error(INVALID_REQUEST, "the line is JSON, but not one JSON-RPC 2.0 request", id))
        }
    }
}

/// Clients write the id first or last. With the id, the caller gets the error and stops waiting.
fn salvage_id(line: &[u8]) -> Option<Value> {
    const ID: &str = r#""id"\s*:\s*(-?\d+|"[^"\\]*")"#;
    let pattern =
        regex::bytes::Regex::new(&format!(r"^\s*\{{[^{{\[]*?{ID}|{ID}\s*\}}\s*$")).ok()?;
    let edges =
        [&line[..line.len().min(EDGE_BYTES)], &line[line.len().saturating_sub(EDGE_BYTES)..]];
    let found = edges.into_iter().find_map(|edge| pattern.captures(edge))?;
    serde_json::from_slice(found.get(1).or(found.get(2))?.as_bytes()).ok()
}

fn error(code: i32, message: &str, id: Option<Value>) -> Option<Value> {
    Some(json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } }))
}
