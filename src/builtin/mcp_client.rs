//! The smallest MCP host: starts a server and talks to it on stdio, one request at a time.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::store::jsonl;
use crate::sys::tree;

const START_LIMIT: Duration = Duration::from_secs(30);
const EXIT_LIMIT: Duration = Duration::from_secs(3);

pub struct Client {
    server: Child,
    messages: Receiver<Value>,
    last_id: u64,
    /// The result of `initialize`.
    pub info: Value,
}

impl Client {
    pub fn start(command: &mut Command, name: &str) -> io::Result<Self> {
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(server.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        let (sender, messages) = mpsc::channel();
        std::thread::spawn(move || {
            let lines = output.split(b'\n').map_while(Result::ok);
            lines
                .filter_map(|line| serde_json::from_slice(&line).ok())
                .try_for_each(|message| sender.send(message))
        });
        let mut client = Self { server, messages, last_id: 0, info: Value::Null };
        let hello = json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": { "name": name, "version": env!("CARGO_PKG_VERSION") },
        });
        client.info = client.request("initialize", hello, START_LIMIT)?;
        client.send(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }))?;
        Ok(client)
    }

    pub fn list_tools(&mut self) -> io::Result<Vec<Value>> {
        Ok(serde_json::from_value(
            self.request("tools/list", json!({}), START_LIMIT)?["tools"].take(),
        )?)
    }

    pub fn call_tool(
        &mut self,
        name: &str,
        arguments: Value,
        limit: Duration,
    ) -> io::Result<Value> {
        self.request("tools/call", json!({ "name": name, "arguments": arguments }), limit)
    }

    pub(super) fn request(
        &mut self,
        method: &str,
        params: Value,
        limit: Duration,
    ) -> io::Result<Value> {
        self.last_id += 1;
        self.send(
            &json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params }),
        )?;
        let deadline = Instant::now() + limit;
        loop {
            let mut message = self
                .messages
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
                .map_err(|error| match error {
                    RecvTimeoutError::Timeout => io::Error::other(format!(
                        "the server did not answer {method} within {limit:?}"
                    )),
                    RecvTimeoutError::Disconnected => {
                        io::Error::other(format!("the server ended before it answered {method}"))
                    }
                })?;
            if message["id"] == self.last_id && message["method"].is_null() {
                return match message["error"]["message"].as_str() {
                    Some(error) => Err(io::Error::other(format!("{method} failed: {error}"))),
                    None => Ok(message["result"].take()),
                };
            }
        }
    }

    fn send(&mut self, message: &Value) -> io::Result<()> {
        let line = jsonl::encode(message)?;
        let written =
            self.server.stdin.as_mut().is_some_and(|input| input.write_all(&line).is_ok());
        if written {
            Ok(())
        } else {
            Err(io::Error::other("the server ended before it was asked anything more"))
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.server.stdin = None;
        // The channel closes when the server's output does.
        let deadline = Instant::now() + EXIT_LIMIT;
        let mut messages = std::iter::repeat_with(|| {
            self.messages.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        });
        if messages.find_map(Result::err) == Some(RecvTimeoutError::Timeout) {
            tree::kill_tree(self.server.id());
        }
        let _ = self.server.wait();
    }
}

/// The text blocks of a tool's result.
pub fn text_of(result: &Value) -> String {
    let blocks = result["content"].as_array().into_iter().flatten();
    blocks.filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n")
}
