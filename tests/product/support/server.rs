//! A raw JSON-RPC client for a server on stdio. It uses no SDK, so it sees what is on the wire.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Instant;

use nix::sys::signal::{self, Signal};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{DEADLINE, Reply, TOOL, poll, process, reply, wait_for};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Era {
    /// Opened by `initialize`.
    Legacy,
    /// No handshake: each request names its protocol version.
    Modern,
}

/// Every message read is checked: it is JSON-RPC, a tool reply keeps the rules for replies, and
/// progress rises and ends with its call's reply.
pub struct Server {
    /// The result of `initialize` or `server/discover`.
    pub greeting: Value,
    /// Everything read from the server so far, in order.
    pub messages: Vec<Value>,
    era: Era,
    child: Child,
    input: Option<Sender<Vec<u8>>>,
    output: Receiver<Vec<u8>>,
    stderr: NamedTempFile,
    last_id: u64,
    tool_calls: HashSet<u64>,
    progress: HashMap<u64, f64>,
}

impl Server {
    /// Starts a server and sends it nothing.
    pub fn spawn(command: &mut Command, era: Era) -> Self {
        let stderr = NamedTempFile::new().unwrap();
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap();

        // Threads own both pipes, so that a stuck server fails a test at the deadline.
        let mut stdin = child.stdin.take().unwrap();
        let (input, to_write) = mpsc::channel::<Vec<u8>>();
        thread::spawn(move || to_write.iter().try_for_each(|line| stdin.write_all(&line)));
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let (read, output) = mpsc::channel();
        thread::spawn(move || {
            stdout.split(b'\n').map_while(Result::ok).try_for_each(|line| read.send(line))
        });

        Self {
            greeting: Value::Null,
            messages: Vec::new(),
            era,
            child,
            input: Some(input),
            output,
            stderr,
            last_id: 0,
            tool_calls: HashSet::new(),
            progress: HashMap::new(),
        }
    }

    /// Starts a server and opens the conversation as a client of that era does.
    pub fn connect(command: &mut Command, era: Era) -> Self {
        let mut server = Self::spawn(command, era);
        server.greeting = match era {
            Era::Legacy => server.initialize("2025-11-25"),
            Era::Modern => server.request("server/discover", json!({})),
        };
        server
    }

    /// Performs the legacy handshake. Later requests are legacy ones.
    pub fn initialize(&mut self, version: &str) -> Value {
        self.era = Era::Legacy;
        let params =
            json!({"protocolVersion": version, "capabilities": {}, "clientInfo": client_info()});
        let result = self.request("initialize", params);
        self.notify("notifications/initialized", json!({}));
        result
    }

    pub fn send_line(&self, line: impl AsRef<[u8]>) {
        let input = self.input.as_ref().expect("stdin is open");
        // If the server has gone, the next read reports it, along with its stderr.
        let _ = input.send([line.as_ref(), b"\n"].concat());
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.send_line(json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string());
    }

    /// Sends a request without waiting, and returns its id.
    pub fn send(&mut self, method: &str, mut params: Value) -> u64 {
        self.last_id += 1;
        let id = self.last_id;
        if self.era == Era::Modern {
            let meta = &mut params["_meta"];
            meta["io.modelcontextprotocol/protocolVersion"] = json!("2026-07-28");
            let capabilities = &mut meta["io.modelcontextprotocol/clientCapabilities"];
            if capabilities.is_null() {
                *capabilities = json!({});
            }
            meta["io.modelcontextprotocol/clientInfo"] = client_info();
        }
        if method == "tools/call" && params["name"] == TOOL {
            self.tool_calls.insert(id);
        }
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        self.send_line(request.to_string());
        id
    }

    /// The first message that matches, whether already read or still to come.
    #[track_caller]
    pub fn wait_for_message(&mut self, what: &str, matches: impl Fn(&Value) -> bool) -> Value {
        let deadline = Instant::now() + DEADLINE;
        loop {
            if let Some(message) = self.messages.iter().find(|message| matches(message)) {
                return message.clone();
            }
            match self.output.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(line) => self.accept(&line),
                Err(error) => panic!("gave up waiting for {what}: {error}"),
            }
        }
    }

    /// The whole response to a request, be it a result or an error.
    #[track_caller]
    pub fn response(&mut self, id: u64) -> Value {
        self.wait_for_message(&format!("response {id}"), |message| message["id"] == id)
    }

    #[track_caller]
    fn result(&mut self, id: u64) -> Value {
        let mut response = self.response(id);
        assert!(response["error"].is_null(), "{response}");
        response["result"].take()
    }

    /// Sends a request that must succeed, and returns its result.
    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.result(id)
    }

    /// The listing of the one tool.
    #[track_caller]
    pub fn tool(&mut self) -> Value {
        self.request("tools/list", json!({}))["tools"][0].take()
    }

    /// Returns once the server has read all that was sent, and all that it sent before is read.
    #[track_caller]
    pub fn round_trip(&mut self) {
        self.tool();
    }

    /// Calls the tool without waiting. The request's id is also its progress token.
    pub fn start(&mut self, arguments: Value) -> u64 {
        let meta = json!({"progressToken": self.last_id + 1});
        self.send("tools/call", json!({"name": TOOL, "arguments": arguments, "_meta": meta}))
    }

    #[track_caller]
    pub fn reply(&mut self, id: u64) -> Reply {
        Reply::from_result(&self.result(id))
    }

    #[track_caller]
    pub fn call(&mut self, arguments: Value) -> Reply {
        let id = self.start(arguments);
        self.reply(id)
    }

    /// Makes a call that must be refused, and returns the refusal's text.
    #[track_caller]
    pub fn refusal(&mut self, arguments: Value) -> String {
        let id = self.start(arguments);
        let result = self.result(id);
        assert_eq!(result["isError"], true, "not refused: {result}");
        reply::text_of(&result)
    }

    /// Waits on a run, through as many calls as it takes, until it is no longer running.
    #[track_caller]
    pub fn collect(&mut self, run_id: &str) -> Reply {
        wait_for("the end of the run", || {
            Some(self.call(json!({"run_id": run_id})))
                .filter(|reply| reply.data["state"] != "running")
        })
    }

    /// Cancels a request, as a host does on its timeout or the user's Esc.
    pub fn cancel(&mut self, id: u64) {
        self.notify("notifications/cancelled", json!({"requestId": id}));
        self.round_trip();
    }

    /// The parameters of the progress notifications read so far.
    pub fn progress_notices(&self) -> Vec<&Value> {
        self.messages
            .iter()
            .filter(|message| message["method"] == "notifications/progress")
            .map(|message| &message["params"])
            .collect()
    }

    pub fn has_answered(&self, id: u64) -> bool {
        self.messages.iter().any(|message| message["id"] == id)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().try_into().unwrap())
    }

    pub fn workers(&self) -> Vec<Pid> {
        let mut pids = process::descendants(self.pid());
        pids.retain(|&pid| {
            process::parent(pid) == Some(self.pid())
                && process::argv(pid).get(1).is_some_and(|first| first == "__worker")
        });
        pids
    }

    pub fn signal(&self, signal: Signal) {
        signal::kill(self.pid(), signal).unwrap();
    }

    pub fn close_stdin(&mut self) {
        self.input = None;
    }

    /// Waits for the server to end, and reads the rest of its output.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        let status = wait_for("the server's exit", || self.child.try_wait().unwrap());
        while let Ok(line) = self.output.recv_timeout(DEADLINE) {
            self.accept(&line);
        }
        status
    }

    /// Closes stdin and asserts a clean exit.
    #[track_caller]
    pub fn shut_down(&mut self) {
        self.close_stdin();
        assert_eq!(self.wait_for_exit().code(), Some(0));
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.stderr.path()).unwrap_or_default()).into_owned()
    }

    fn accept(&mut self, line: &[u8]) {
        let message: Value = serde_json::from_slice(line).unwrap_or_else(|error| {
            panic!("not JSON on stdout ({error}): {}", String::from_utf8_lossy(line))
        });
        let kinds =
            ["method", "result", "error"].into_iter().filter(|key| message.get(key).is_some());
        assert!(message["jsonrpc"] == "2.0" && kinds.count() == 1, "not JSON-RPC: {message}");

        if let (Some(id), Some(result)) = (message["id"].as_u64(), message.get("result"))
            && self.tool_calls.contains(&id)
            && result["resultType"] != "task"
        {
            reply::check(result);
        }
        if message["method"] == "notifications/progress" {
            self.check_progress(&message["params"]);
        }
        self.messages.push(message);
    }

    fn check_progress(&mut self, notice: &Value) {
        let id = notice["progressToken"].as_u64().expect("a token that was sent");
        let value = notice["progress"].as_f64().expect("a progress value");
        assert!(!self.has_answered(id), "progress after the reply: {notice}");
        let previous = self.progress.insert(id, value);
        assert!(previous < Some(value), "progress did not rise from {previous:?}: {notice}");
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.close_stdin();
        if thread::panicking() {
            eprintln!("server stderr:\n{}", self.stderr());
        } else {
            poll(|| self.child.try_wait().ok().flatten());
        }
        // Neither does anything to a server that has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn client_info() -> Value {
    json!({"name": "product-tests", "version": "1.0.0"})
}
