//! Following one call through one host's set-up.

use std::io::{self, Seek};
use std::process::Command;
use std::time::Duration;

use serde_json::json;

use super::agents::{self, Report};
use super::findings::{Finding, Findings};
use super::history;
use crate::agent::environment;
use crate::builtin::mcp_session::Session;
use crate::cli::demo::call_until_ended;
use crate::domain::TOOL;
use crate::domain::text::one_line;
use crate::hosts::registration::{Permission, Registration, Variables};
use crate::hosts::{self, Scope};
use crate::sys::capture;

const CHECK_TIMEOUT: Duration = Duration::from_secs(300);
const LIVE_SECONDS: u64 = 180;

struct HostCheck<'a> {
    entry: &'a Registration,
    /// This shell's variables, which are taken to be the host's too.
    shell_env: Variables,
    /// The variables that the host would give the server.
    server_env: Variables,
    /// The command that repairs the entry.
    install: String,
}

pub(super) fn check(entry: &Registration, live: bool, findings: &mut Findings) {
    let scope = if entry.scope == Scope::Project { " --scope project" } else { "" };
    let install = format!("parallel-subagents install {}{scope}", entry.host.name);
    let shell_env = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect();
    let server_env = entry.environment(&shell_env);
    HostCheck { entry, shell_env, server_env, install }.run(live, findings);
}

impl HostCheck<'_> {
    /// Stops at a failure that makes the later checks pointless.
    fn run(&self, live: bool, findings: &mut Findings) {
        let Self { entry, install, .. } = self;
        let path = entry.path.display();
        if entry.is_disabled() {
            let detail = format!("the entry in {path} is disabled");
            return findings.fail("registered", detail, "Enable it there.");
        }
        findings.ok("registered", format!("in {path}"));

        let session = match self.start() {
            Ok(session) => session,
            Err(error) => {
                return findings.fail("starts", error, format!("Correct that, or run: {install}"));
            }
        };
        let version = session.server_version().unwrap_or_else(|| "unknown".into());
        findings.ok("starts", format!("version {version}"));

        let reinstall = format!("Run: {install}");
        if !session.list_tools().is_ok_and(|tools| tools.iter().any(|tool| tool.name == TOOL)) {
            return findings.fail(
                "listed",
                format!("that program does not list {TOOL}"),
                reinstall,
            );
        }
        findings.ok("listed", TOOL);
        self.check_deferral(findings);
        self.check_permission(findings);
        if entry.lacks_project() {
            let detail = "the entry names no project, so a call that needs files may be refused";
            findings.warn("project", detail, format!("{reinstall} --project DIR"));
        }

        let mut report = match self.ask_server() {
            Ok(report) => report,
            Err(error) => {
                let detail = format!("the registered program could not check its agents: {error}");
                return findings.fail("agent", detail, reinstall);
            }
        };
        self.check_timeout(report.wait.unwrap_or(entry.host.default_wait()), findings);
        self.check_stripped_variables(findings);
        for (position, variable) in &report.lost_variables {
            if let Some(finding) = report.findings.0.get_mut(*position) {
                self.explain_loss(finding, variable);
            }
        }
        findings.0.extend(report.findings.0);
        history::check(&report.state_dir, Some(entry.host), findings);
        if live {
            run_one_item(&session, findings);
        }
    }

    /// The command of these words, as the host would start it.
    fn command(&self, words: &[String]) -> Command {
        let mut command = Command::new(words.first().map_or("", String::as_str));
        command.args(words.iter().skip(1)).current_dir(&self.entry.project);
        command.env_clear().envs(&self.server_env).env("PARALLEL_LABEL", history::LABEL);
        command
    }

    fn start(&self) -> io::Result<Session> {
        let mut stderr = tempfile::tempfile()?;
        let mut command = self.command(&self.entry.command());
        command.stderr(stderr.try_clone()?);
        let program = command.get_program().display().to_string();
        Session::start(command, self.entry.host.client).map_err(|error| {
            let said = stderr.rewind().and_then(|()| io::read_to_string(stderr));
            let said = one_line(&said.unwrap_or_default(), 600);
            io::Error::other(format!("{program} does not start: {error}. {said}"))
        })
    }

    fn ask_server(&self) -> io::Result<Report> {
        let mut words = self.entry.command();
        words.retain(|word| word != "serve");
        let mut command = self.command(&words);
        command.args([agents::COMMAND, self.entry.host.name]);
        let (_, printed) = capture::output_within(&command, CHECK_TIMEOUT)?;
        Ok(serde_json::from_slice(&printed)?)
    }

    fn check_deferral(&self, findings: &mut Findings) {
        let missing = self.entry.missing_always_load().join(", ");
        if missing.is_empty() {
            return findings.ok("deferred", "no: the model sees the whole description");
        }
        let detail = format!(
            "the tool is deferred, hidden behind a search, because the entry lacks {missing}"
        );
        findings.warn("deferred", detail, format!("Run: {}", self.install));
    }

    fn check_permission(&self, findings: &mut Findings) {
        match self.entry.permission() {
            Ok(Permission::Granted) => findings.ok("permitted", "calls need no approval"),
            Ok(Permission::Asked) => findings.warn(
                "permitted",
                "the tool is not permitted ahead of time: you are asked at each call, and a headless run is denied",
                format!("To pre-approve it, run: {} --trust", self.install),
            ),
            Ok(Permission::Unknown(how)) => findings.warn(
                "permitted",
                "not known: the host keeps its approvals itself",
                format!("If it asks at each call, {how}."),
            ),
            Ok(Permission::Denied(setting)) => findings.fail(
                "permitted",
                format!("the tool is not permitted, by {setting}"),
                "Change that setting.",
            ),
            Err(error) => findings.fail("permitted", error, "Correct that file."),
        }
    }

    fn check_stripped_variables(&self, findings: &mut Findings) {
        let host = self.entry.host;
        let mut lost = Vec::from_iter(environment::account_variable_names());
        lost.retain(|name| !self.server_env.contains_key(name));
        if lost.is_empty() {
            return;
        }
        let fix = if lost.iter().all(|name| host.can_pass(name)) {
            format!("Run: {}", self.install)
        } else {
            format!("Set them under env in {}.", self.entry.path.display())
        };
        let detail = format!(
            "{} strips {}, so a subagent may use another route or account than this shell",
            host.name,
            lost.join(", ")
        );
        findings.warn("variables", detail, fix);
    }

    fn check_timeout(&self, wait: Duration, findings: &mut Findings) {
        let timeout = self.entry.timeout();
        let detail = format!(
            "a call blocks up to {} s, and the host waits {} s",
            wait.as_secs(),
            timeout.as_secs()
        );
        if wait < timeout {
            return findings.ok("timeout", detail);
        }
        let seconds = hosts::wait_within(timeout).as_secs();
        let fix = format!("Set PARALLEL_WAIT to {seconds}, or run: {}", self.install);
        findings.fail("timeout", detail, fix);
    }

    /// The server knows only that a variable did not arrive. This process can tell why.
    fn explain_loss(&self, finding: &mut Finding, variable: &str) {
        let host = self.entry.host.name;
        let is_exported = self.shell_env.get(variable).is_some_and(|value| !value.is_empty());
        let is_blank = self.server_env.get(variable).is_none_or(|value| value.trim().is_empty());
        let why = match (is_exported, is_blank) {
            (true, true) => format!("{variable} is set here, but it is stripped by {host}"),
            (true, false) => format!(
                "{variable} is left as a literal reference, in a syntax that {host} does not expand"
            ),
            (false, true) => format!("{variable} is not set here"),
            (false, false) => {
                format!("{variable} is not set here, so {host} leaves its reference as a literal")
            }
        };
        finding.detail = format!("{}. {why}", finding.detail);
        let mut steps = self.entry.how_to_forward(variable);
        if !is_exported && self.entry.host.can_pass(variable) {
            steps = format!("export {variable} where you start {host}, and {steps}");
        }
        finding.fix = format!("To pass it, {steps}.");
    }
}

fn run_one_item(session: &Session, findings: &mut Findings) {
    let arguments =
        json!({ "items": ["Reply with the one word: ready"], "timeout_seconds": LIVE_SECONDS });
    match call_until_ended(session, arguments, Duration::from_secs(3 * LIVE_SECONDS)) {
        Ok((_, reply)) if reply["completed"] == 1 => {
            let answer = one_line(reply["items"][0]["answer"].as_str().unwrap_or_default(), 80);
            let agent = &reply["agents"][0];
            let model =
                agent["answered_by"][0].as_str().unwrap_or("a model that the agent does not name");
            let paid_by = agent["paid_by"].as_str().unwrap_or_default();
            let detail =
                format!("launched 1, completed 1: {answer}; from {model}, paid by {paid_by}");
            findings.ok("live", detail);
        }
        Ok((text, _)) => {
            findings.fail("live", one_line(&text, 900), "Deal with that cause, and run this again.")
        }
        Err(error) => {
            findings.fail("live", error, "Run `parallel-subagents demo --agent NAME` to see more.")
        }
    }
}
