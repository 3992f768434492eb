//! A private world for one test: project, home, state, configuration and fake agents.

use std::env;
use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use super::process::Finished;
use super::{BINARY, Era, Server, complete_lines, json_lines, wait_for};

/// The only system programs on the sandbox's `PATH`, so that no installed agent CLI is ever found.
const SYSTEM_TOOLS: &[&str] =
    &["base64", "cat", "echo", "env", "head", "setsid", "sh", "sha256sum", "sleep", "yes"];

const PRELUDE: &str = include_str!("prelude.sh");

pub struct Sandbox {
    /// The server's working directory.
    pub project: PathBuf,
    pub home: PathBuf,
    pub state: PathBuf,
    /// Holds the scripts, and is first on `PATH`.
    pub bin: PathBuf,
    /// Shared by the test and its scripts, which know it as `$SCRATCH`.
    pub scratch: PathBuf,
    /// The user's config file. It does not exist until something is configured.
    pub config: PathBuf,
    tools: PathBuf,
    _root: TempDir,
}

impl Sandbox {
    /// A sandbox with no config file and no agent.
    pub fn empty() -> Self {
        let root = TempDir::new().unwrap();
        let base = root.path().canonicalize().unwrap();
        let folder = |name: &str| {
            let path = base.join(name);
            fs::create_dir_all(&path).unwrap();
            path
        };
        let tools = folder("tools");
        for name in SYSTEM_TOOLS {
            symlink(system_tool(name), tools.join(name)).unwrap();
        }
        Self {
            project: folder("project"),
            home: folder("home"),
            state: base.join("state"),
            bin: folder("bin"),
            scratch: folder("scratch"),
            config: folder("home/.config/parallel-subagents").join("config.toml"),
            tools,
            _root: root,
        }
    }

    /// A sandbox whose only agent, `fake`, runs the shell script `body`.
    pub fn with_agent(body: &str) -> Self {
        let sandbox = Self::empty();
        sandbox.agent("fake", body);
        sandbox
    }

    /// A sandbox whose only agent is this preset. Its program records its environment, runs `body`
    /// and answers.
    pub fn with_preset(name: &str, body: &str) -> Self {
        let script = format!("env >\"$SCRATCH/environment\"\n{body}\ncat \"$SCRATCH/transcript\"");
        let sandbox = Self::with_agent(&script);
        sandbox.use_preset(name);
        sandbox.write("transcript", super::transcripts::success(name, "hello"));
        // A preset with no read-only mode gets a workspace.
        symlink(system_tool("git"), sandbox.bin.join("git")).unwrap();
        sandbox
    }

    /// Adds a `command` agent that records its launch and then runs `body`. It may write to `$SCRATCH`.
    pub fn agent(&self, name: &str, body: &str) {
        let record = r#"echo "$PARALLEL_ITEM_INDEX" >>"$SCRATCH/launches""#;
        let program = self.script(name, &format!("{record}\n{body}"));
        let program = program.display();
        let scratch = self.scratch.display();
        self.configure(&format!(
            "[agents.{name}]\ncommand = ['{program}']\nwritable = ['{scratch}']"
        ));
    }

    /// Makes the agent that was added last a preset.
    pub fn use_preset(&self, name: &str) {
        self.configure(&format!("preset = '{name}'"));
    }

    /// Adds paths to the `writable` of every agent so far.
    pub fn allow_writes(&self, paths: &[&str]) {
        let added: String = paths.iter().map(|path| format!("'{path}', ")).collect();
        let config = text_of(&self.config).replace("writable = [", &format!("writable = [{added}"));
        fs::write(&self.config, config).unwrap();
    }

    /// Puts a shell script on `PATH`. It may call the functions in `prelude.sh`.
    pub fn script(&self, name: &str, body: &str) -> PathBuf {
        let path = self.bin.join(name);
        // The name may be a link to one of the machine's own programs, which must not be overwritten.
        if path.is_symlink() {
            std::fs::remove_file(&path).unwrap();
        }
        // A child writes the file. If this process did, another test's fork could inherit the open
        // descriptor, and running the script would fail with ETXTBSY.
        let mut writer = Command::new("/bin/sh")
            .args(["-c", r#"cat >"$0" && chmod +x "$0""#])
            .arg(&path)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let scratch = self.scratch.display();
        let text = format!("#!/bin/sh\nSCRATCH='{scratch}'\n{PRELUDE}\n{body}\n");
        let written = writer.stdin.take().unwrap().write_all(text.as_bytes());
        assert!(writer.wait().unwrap().success() && written.is_ok());
        path
    }

    /// Appends to the config file, so bare keys extend the agent or table that was added last.
    pub fn configure(&self, toml: &str) {
        let before = fs::read_to_string(&self.config).unwrap_or_default();
        fs::write(&self.config, format!("{before}{toml}\n")).unwrap();
    }

    /// Writes a file in the scratch folder.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.scratch.join(name);
        fs::write(&path, contents).unwrap();
        path
    }

    /// Reads a file in the scratch folder.
    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.scratch.join(name)).unwrap()
    }

    pub fn search_path(&self) -> String {
        format!("{}:{}", self.bin.display(), self.tools.display())
    }

    /// The binary, in the project, with an environment built from empty.
    pub fn command(&self) -> Command {
        let mut command = Command::new(BINARY);
        command
            .current_dir(&self.project)
            .env_clear()
            .env("HOME", &self.home)
            .env("PATH", self.search_path())
            .env("PARALLEL_STATE_DIR", &self.state)
            // Beyond the harness's deadline, so a slow machine never turns a result into `running`.
            .env("PARALLEL_WAIT", "600");
        command
    }

    /// Runs the binary to its end.
    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> Finished {
        Finished::run(self.command().args(arguments))
    }

    pub fn serve(&self) -> Server {
        self.serve_with(&[])
    }

    /// Starts a server with extra variables in its environment.
    pub fn serve_with(&self, variables: &[(&str, &str)]) -> Server {
        Server::connect(self.command().envs(variables.iter().copied()), Era::Legacy)
    }

    /// Releases every script that is, or will be, blocked in `gate NAME`.
    pub fn open(&self, gate: &str) {
        self.write(&format!("{gate}.open"), "");
    }

    /// The scripts that have run `mark NAME`.
    pub fn marks(&self, name: &str) -> Vec<Pid> {
        complete_lines(&self.scratch.join(format!("{name}.marks")))
            .iter()
            .map(|line| Pid::from_raw(line.parse().unwrap()))
            .collect()
    }

    #[track_caller]
    pub fn wait_for_marks(&self, name: &str, count: usize) -> Vec<Pid> {
        wait_for(&format!("{count} of the mark {name:?}"), || {
            Some(self.marks(name)).filter(|marks| marks.len() >= count)
        })
    }

    /// The item index of every launch, sorted, as the agents themselves recorded it.
    pub fn launches(&self) -> Vec<usize> {
        let mut indexes: Vec<usize> = complete_lines(&self.scratch.join("launches"))
            .iter()
            .map(|line| line.parse().unwrap())
            .collect();
        indexes.sort_unstable();
        indexes
    }

    /// Every line of `calls.jsonl`.
    pub fn calls(&self) -> Vec<Value> {
        json_lines(&self.state.join("calls.jsonl"))
    }

    /// The lines of `calls.jsonl` for one kind of event.
    pub fn events(&self, event: &str) -> Vec<Value> {
        let mut lines = self.calls();
        lines.retain(|line| line["event"] == event);
        lines
    }

    /// The first event of a kind, once it has been logged.
    #[track_caller]
    pub fn wait_for_event(&self, event: &str) -> Value {
        wait_for(event, || self.events(event).into_iter().next())
    }

    pub fn run_folder(&self, run_id: &str) -> PathBuf {
        self.state.join("runs").join(run_id)
    }

    /// Everything stored under the state folder, as one text.
    pub fn stored_text(&self) -> String {
        text_under(&self.state)
    }
}

fn text_under(path: &Path) -> String {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        entries.map(|entry| text_under(&entry.unwrap().path())).collect()
    } else {
        String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
    }
}

pub fn system_tool(name: &str) -> PathBuf {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("the tests need `{name}` on PATH"))
}

/// Writes a file, and the folders that lead to it.
pub fn put(path: &Path, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

#[track_caller]
pub fn text_of(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}
