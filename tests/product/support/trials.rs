//! Experiments with a fake host. Its script stops at a gate while the test plays its part:
//! starting the servers that the trial's MCP config names, calling them and editing the project.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::process::Finished;
use super::transcripts::success;
use super::{Era, Sandbox, Server, array, json_lines, string, text_of, wait_for};

/// The value of the subagents' credential.
pub const KEY: &str = "made-up-subagent-key-61d4";

const HOST: &str = r#"
[ "$1" = --version ] && { echo 1.2.3; echo >"$HOME/left-by-version"; exit; }
env >"$SCRATCH/$$.env"
cat >"$SCRATCH/$$.prompt"
mark host
gate $$
cat "$SCRATCH/$$.stdout"
"#;

/// Exit 77 is how a plain program reports a missing key.
const SUBAGENT: &str = r#"
[ -n "$SCALES_KEY" ] || exit 77
case $(cat) in *unweighable*) exit 1 ;; *) echo weighed ;; esac
"#;

pub struct Lab {
    pub sandbox: Sandbox,
    pub plan: PathBuf,
    pub records: PathBuf,
}

impl Lab {
    /// A plan of `design`, then the fake host and the fake subagent.
    pub fn new(design: &str) -> Self {
        let sandbox = Sandbox::empty();
        let (host, subagent) = (sandbox.script("host", HOST), sandbox.script("sub", SUBAGENT));
        let cast = format!(
            "[hosts.qwen]\ncommand = [{host:?}]\nmodel = 'm1'\nenv.OPENAI_API_KEY = 'unused'\n\
             [subagent]\ncommand = [{subagent:?}]\ncredentials.SCALES_KEY = {{ env = 'MY_KEY' }}\n"
        );
        let plan = sandbox.write("plan.toml", format!("{design}\n{cast}"));
        Self { records: plan.with_extension("jsonl"), plan, sandbox }
    }

    pub fn edit_plan(&self, old: &str, new: &str) {
        let text = text_of(&self.plan);
        assert!(text.contains(old), "no {old:?} in:\n{text}");
        fs::write(&self.plan, text.replace(old, new)).unwrap();
    }

    pub fn command(&self, flags: &[&str]) -> Command {
        let mut command = self.sandbox.command();
        command.args(["experiment", "run"]).arg(&self.plan).args(flags).env("MY_KEY", KEY);
        command
    }

    pub fn start(&self, flags: &[&str]) -> Running<'_> {
        let output = |name| File::create(self.sandbox.scratch.join(name)).unwrap();
        let hosts_seen = self.sandbox.marks("host").len();
        let mut command = self.command(flags);
        command.stdin(Stdio::null()).stdout(output("stdout")).stderr(output("stderr"));
        Running { sandbox: &self.sandbox, child: command.spawn().unwrap(), hosts_seen }
    }

    /// Runs the plan to its end. `play` acts for each host, which then says that it is done.
    pub fn run(&self, flags: &[&str], mut play: impl FnMut(&Host)) -> Finished {
        self.run_printing(flags, |host| {
            play(host);
            success("qwen", "All done.")
        })
    }

    /// `play` returns what the host prints.
    pub fn run_printing(&self, flags: &[&str], mut play: impl FnMut(&Host) -> String) -> Finished {
        let mut running = self.start(flags);
        while let Some(host) = running.next_host() {
            host.exit(&play(&host));
        }
        running.finish()
    }

    pub fn records(&self) -> Vec<Value> {
        json_lines(&self.records)
    }

    #[track_caller]
    pub fn only_record(&self) -> Value {
        let [record] = self.records().try_into().expect("one record");
        record
    }
}

pub struct Running<'a> {
    sandbox: &'a Sandbox,
    child: Child,
    hosts_seen: usize,
}

impl<'a> Running<'a> {
    /// The next trial's host, or none once the experiment has ended.
    pub fn next_host(&mut self) -> Option<Host<'a>> {
        let sandbox = self.sandbox;
        let pid = wait_for("a host, or the end of the experiment", || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let next = sandbox.marks("host").get(self.hosts_seen).copied();
            (has_ended || next.is_some()).then_some(next)
        })?;
        self.hosts_seen += 1;
        let env: BTreeMap<String, String> = sandbox
            .read(&format!("{pid}.env"))
            .lines()
            .filter_map(|line| line.split_once('='))
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect();
        let prompt = sandbox.read(&format!("{pid}.prompt"));
        Some(Host { sandbox, pid, project: env["PWD"].clone().into(), prompt, env })
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().try_into().unwrap()), signal).unwrap();
    }

    pub fn finish(mut self) -> Finished {
        let status = wait_for("the end of the experiment", || self.child.try_wait().unwrap());
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| self.sandbox.read(name));
        Finished { code: status.code(), stdout, stderr }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A trial's host, waiting at its gate.
pub struct Host<'a> {
    sandbox: &'a Sandbox,
    pub pid: Pid,
    pub project: PathBuf,
    pub prompt: String,
    pub env: BTreeMap<String, String>,
}

impl Host<'_> {
    pub fn mcp_config(&self) -> String {
        text_of(&Path::new(&self.env["HOME"]).join(".qwen/settings.json"))
    }

    /// Starts a server with its `env` entry, less the variables whose names hold one of `dropped`.
    pub fn start_without(&self, name: &str, dropped: &[&str]) -> Server {
        let config: Value = serde_json::from_str(&self.mcp_config()).unwrap();
        let entry = &config["mcpServers"][name];
        let mut command = Command::new(string(&entry["command"]));
        command.args(array(&entry["args"]).iter().map(string)).current_dir(&self.project);
        command.env_clear().envs(["HOME", "PATH"].map(|name| (name, &self.env[name])));
        for (name, value) in entry["env"].as_object().unwrap() {
            let reference = string(value).strip_prefix("${").and_then(|v| v.strip_suffix('}'));
            if !dropped.iter().any(|part| name.contains(part)) {
                command.env(name, reference.map_or(string(value), |name| &self.env[name]));
            }
        }
        Server::connect(&mut command, Era::Legacy)
    }

    /// Starts a server and returns it with the tools that it lists.
    pub fn list(&self, name: &str) -> (Server, Vec<Value>) {
        let mut server = self.start_without(name, &[]);
        let id = server.send("tools/list", serde_json::json!({}));
        let tools = array(&server.response(id)["result"]["tools"]).to_vec();
        (server, tools)
    }

    /// This product's server, with its tool listed.
    pub fn connect(&self) -> Server {
        self.list("parallel").0
    }

    pub fn exit(&self, stdout: &str) {
        self.sandbox.write(&format!("{}.stdout", self.pid), stdout);
        self.sandbox.open(&self.pid.to_string());
    }
}
