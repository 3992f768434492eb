//! Running the user's shell commands: the checks and a workspace's `setup`. They get no credentials.

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fmt, fs, io};

use tempfile::TempDir;

use super::confinement::Confinement;
use super::denial;
use super::masked_output::MaskedOutput;
use super::protocol::Script;
use super::supervisor::{Ending, Running, Sink, Supervisor};
use super::verdict::{interrupted, with_tail};
use crate::agent::environment::Environment;
use crate::domain::mask::Masker;
use crate::domain::outcome::{Cause, Failure, Reason, Verdict};
use crate::sys::files;

const MAX_OUTPUT_BYTES: usize = 64 << 10;
/// Half of what Linux allows for one argument or variable.
const MAX_PASSED_BYTES: usize = 64 << 10;
/// What a shell exits with when it cannot run, or cannot find, the command.
const NOT_RUNNABLE: [i32; 2] = [126, 127];

#[derive(Clone, Copy, PartialEq)]
pub enum ScriptKind {
    Setup,
    Verify,
    VerifyAll,
    ItemsCommand,
}

impl fmt::Display for ScriptKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Setup => "[workspace] setup",
            Self::Verify => "verify",
            Self::VerifyAll => "verify_all",
            Self::ItemsCommand => "items_command",
        })
    }
}

pub struct Shell<'a> {
    pub cwd: &'a Path,
    pub env: Environment,
    pub masker: &'a Masker,
    pub timeout: Duration,
    pub confinement: &'a Confinement,
}

impl Shell<'_> {
    /// Returns the verdict, and what the script printed.
    pub fn run(
        &self,
        kind: ScriptKind,
        script: &Script,
        stdin: &str,
        supervisor: &mut Supervisor,
    ) -> (Verdict, String) {
        let mut capture = MaskedOutput::new(self.masker, MAX_OUTPUT_BYTES);
        let ending = self.supervise(kind, script, stdin, &mut capture, supervisor);
        let output = capture.finish().text;
        let mut verdict = match ending {
            Err(error) => {
                let detail = format!("cannot run {kind}: {error}");
                Verdict::Failed(Failure::new(Reason::SpawnError, detail))
            }
            Ok(ending @ Ending::Exited(status)) if !status.success() => {
                let detail = with_tail(&format!("{kind} {ending}"), &output);
                // A script with an item's values in it may well run for the next item.
                let halts_run = script.values.is_empty()
                    && status.code().is_some_and(|code| NOT_RUNNABLE.contains(&code));
                Verdict::Failed(Failure { halts_run, ..Failure::new(Reason::VerifyFailed, detail) })
            }
            Ok(ending) => interrupted(ending, kind, self.timeout).unwrap_or(Verdict::Completed),
        };
        if let Verdict::Failed(failure) = &mut verdict
            && failure.reason == Reason::Timeout
            && kind == ScriptKind::Verify
        {
            failure.cause = Some(Cause::CheckTimeout);
        }
        self.explain_denial(&mut verdict, &output);
        (verdict, output)
    }

    pub fn explain_denial(&self, verdict: &mut Verdict, output: &str) {
        if self.confinement.sandbox.is_some() {
            denial::explain(verdict, output, self.confinement);
        }
    }

    pub fn supervise(
        &self,
        kind: ScriptKind,
        script: &Script,
        stdin: &str,
        sink: &mut dyn Sink,
        supervisor: &mut Supervisor,
    ) -> io::Result<Ending> {
        // Only stdout can list items. Any other output reads best in the order that it was written.
        let start = if kind == ScriptKind::ItemsCommand { "" } else { "exec 2>&1; " };
        let (command, _files) = self.command(start, script)?;
        let running = Running::spawn(command, self.confinement.sandbox.as_ref())?;
        tracing::debug!(pid = running.tree.root_id(), "{kind} started");
        let ending = supervisor.supervise(running, stdin.as_bytes(), self.timeout, sink)?;
        tracing::debug!("{kind} {ending}");
        Ok(ending)
    }

    /// What is too long for an argument or the environment reaches the shell through files.
    fn command(&self, start: &str, script: &Script) -> io::Result<(Command, Option<TempDir>)> {
        let mut command = Command::new("/bin/sh");
        command.env_clear().envs(&self.env).current_dir(self.cwd).arg("-c");
        let bytes: usize = script.values.iter().map(|(_, value)| value.len()).sum();
        if bytes + script.text.len() <= MAX_PASSED_BYTES {
            command.arg(format!("{start}{}", script.text)).envs(script.values.iter().cloned());
            return Ok((command, None));
        }
        let dir = match self.confinement.temp_dir() {
            // A confined shell may be unable to read a new folder anywhere else.
            Some(temp) => TempDir::with_prefix_in("ps-verify-", temp)?,
            None => files::private_temp_dir("ps-verify-")?,
        };
        let mut text = String::from(start);
        for (name, value) in &script.values {
            // The full stop keeps the value's last line feeds.
            fs::write(dir.path().join(name), format!("{value}."))?;
            text += &format!(
                r#"{name}=$(command -p cat "$PARALLEL_FILES/{name}"); {name}=${{{name}%.}}; "#
            );
        }
        fs::write(dir.path().join("script"), text + &script.text)?;
        command.arg(r#". "$PARALLEL_FILES/script""#).env("PARALLEL_FILES", dir.path());
        Ok((command, Some(dir)))
    }

    /// Fails if the script cannot run, as far as that can be told without running it.
    pub fn preflight(
        &self,
        kind: ScriptKind,
        script: &Script,
        task: &str,
        supervisor: &mut Supervisor,
    ) -> Result<(), Failure> {
        if script.values.iter().any(|(_, value)| value.contains('\0')) {
            let detail =
                format!("{kind} cannot be given this item, since no shell variable can hold a NUL");
            return Err(Failure::new(Reason::SpawnError, detail));
        }
        let path = self.env.get("PATH").cloned().unwrap_or_default();
        let is_missing = |program: &&String| match program.rsplit_once('/') {
            // A file that the task names may be the subagent's to make.
            Some((_, file)) if task.contains(file) => false,
            Some(_) => {
                files::find_program(&self.cwd.join(program).to_string_lossy(), &path).is_none()
            }
            None if files::find_program(program, &path).is_some() => false,
            // Only the shell knows its own words and built-in commands.
            None => {
                let text = r#"command -v -- "$PROGRAM""#.into();
                let values = vec![("PROGRAM".to_owned(), program.to_string())];
                let lookup = Script { text, values, programs: Vec::new() };
                let (verdict, _) = self.run(kind, &lookup, "", supervisor);
                matches!(verdict, Verdict::Failed(Failure { reason: Reason::VerifyFailed, .. }))
            }
        };
        let Some(program) = script.programs.iter().find(is_missing) else { return Ok(()) };
        let fix = if program.contains('/') {
            "Correct its path or its mode. If a subagent is to make it, name it in the task.".into()
        } else {
            format!("Install it, or correct {kind}. PATH is {}", path.display())
        };
        let detail = format!(
            "{kind} needs {program}, which is not a program here, so no subagent was launched\n{fix}"
        );
        // A `verify_all` that fails is a verdict on the project, and one that cannot start is not.
        let reason =
            if kind == ScriptKind::VerifyAll { Reason::SpawnError } else { Reason::VerifyFailed };
        Err(Failure { halts_run: true, ..Failure::new(reason, detail) })
    }
}
