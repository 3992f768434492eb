//! One attempt at one item, from launch to a masked outcome.

use std::io;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::capture::Capture;
use super::judge::{Evidence, judge};
use super::protocol::{Finished, FromWorker, Job, Setup, report};
use super::supervisor::{Running, Sink, Supervisor};
use crate::agent::environment::{self, Environment};
use crate::agent::launch::{Launch, Occasion};
use crate::agent::parse::Parser;
use crate::domain::mask::Masker;
use crate::domain::outcome::{Failure, Outcome, Output, Reason, Verdict};
use crate::domain::schema::ResultSchema;
use crate::domain::text::cut_middle;

const MAX_ANSWER_BYTES: usize = 1 << 20;
const MAX_STORED_STREAM_BYTES: usize = 64 << 10;
const MAX_DETAIL_BYTES: usize = 4000;

pub struct Attempts {
    setup: Setup,
    masker: Masker,
    schema: Option<ResultSchema>,
    base: Environment,
}

struct AgentOutput<'a> {
    parser: Parser,
    stdout: Capture<'a>,
    stderr: Capture<'a>,
}

impl Sink for AgentOutput<'_> {
    fn stdout(&mut self, bytes: &[u8]) {
        self.parser.push(bytes);
        self.stdout.push(bytes);
    }

    fn stderr(&mut self, bytes: &[u8]) {
        self.stderr.push(bytes);
    }

    fn has_final_record(&self) -> bool {
        self.parser.is_final()
    }
}

impl Attempts {
    pub fn new(setup: Setup) -> io::Result<Self> {
        let masker = Masker::new(setup.agents.values().flat_map(|agent| &agent.credentials))
            .map_err(io::Error::other)?;
        let schema =
            setup.schema.as_ref().map(ResultSchema::new).transpose().map_err(io::Error::other)?;
        Ok(Self { setup, masker, schema, base: environment::base() })
    }

    pub fn run(&mut self, job: &Job, supervisor: &mut Supervisor) -> Finished {
        let mut finished = self
            .run_agent(job, &self.setup.project, supervisor)
            .unwrap_or_else(|failure| Outcome::failed(failure).into());
        self.scrub(&mut finished.outcome);
        self.check_result(&mut finished.outcome);
        finished
    }

    fn check_result(&self, outcome: &mut Outcome) {
        let Some(schema) = self.schema.as_ref().filter(|_| outcome.verdict == Verdict::Completed)
        else {
            return;
        };
        // Decoding can reveal a value that the answer held in an escaped form.
        let masked = |value: Value| {
            let mut text = value.to_string();
            if self.masker.mask(&mut text) { schema.extract(&text) } else { Ok(value) }
        };
        let found = if outcome.truncated {
            Err("the answer is over 1 MiB".to_owned())
        } else {
            schema.extract(&outcome.answer)
        };
        match found.and_then(masked) {
            Ok(result) => outcome.result = Some(result),
            Err(mut detail) => {
                self.masker.mask(&mut detail);
                outcome.verdict = Verdict::Failed(Failure::new(Reason::InvalidResult, detail));
            }
        }
    }

    fn run_agent(
        &self,
        job: &Job,
        cwd: &Path,
        supervisor: &mut Supervisor,
    ) -> Result<Finished, Failure> {
        let cannot_start = |cause: &dyn std::fmt::Display| {
            Failure::new(Reason::SpawnError, format!("cannot start agent {}: {cause}", job.agent))
        };
        let agent =
            self.setup.agents.get(&job.agent).ok_or_else(|| cannot_start(&"it is not set up"))?;
        let program = agent.locate().map_err(|refusal| cannot_start(&refusal.cause))?;
        let occasion = Occasion {
            prompt: &job.prompt,
            model: job.model.as_deref(),
            schema: self.setup.schema.as_ref(),
            cwd,
            env: &self.environment(job, cwd),
        };
        let launch = Launch::prepare(agent, &occasion).map_err(|error| cannot_start(&error))?;
        let running = Running::spawn(
            Command::new(&program)
                .args(&launch.args)
                .env_clear()
                .envs(&launch.env)
                .current_dir(cwd),
        )
        .map_err(|error| cannot_start(&format!("{}: {error}", program.display())))?;
        // If the server is gone, the supervisor is about to see that too.
        let _ = report(&FromWorker::Launched);

        let mut output = AgentOutput {
            parser: Parser::new(agent.format),
            stdout: Capture::new(&self.masker, MAX_ANSWER_BYTES),
            stderr: Capture::new(&self.masker, MAX_STORED_STREAM_BYTES),
        };
        let ending = supervisor
            .supervise(running, launch.stdin.as_bytes(), self.setup.timeout, &mut output)
            .map_err(|error| {
                Failure::new(
                    Reason::WorkerLost,
                    format!("the worker could not watch the agent: {error}"),
                )
            })?;
        let (stdout, stderr) = (output.stdout.finish(), output.stderr.finish());
        let parsed = output.parser.finish(
            &stdout.text,
            &stderr.text,
            launch.state.as_ref().map(|state| state.path()),
        );
        let evidence = Evidence {
            agent,
            ending,
            parsed,
            stdout: &stdout,
            stderr: &stderr.text,
            timeout: self.setup.timeout,
        };
        Ok(Finished {
            outcome: judge(evidence),
            output: Output {
                stdout: cut_middle(&stdout.text, MAX_STORED_STREAM_BYTES).into_owned(),
                stderr: stderr.text,
                ..Output::default()
            },
        })
    }

    fn environment(&self, job: &Job, cwd: &Path) -> Environment {
        let mut env = self.base.clone();
        env.extend([
            ("PWD".into(), cwd.into()),
            ("PARALLEL_RUN_ID".into(), (&self.setup.run_id).into()),
            ("PARALLEL_ITEM_INDEX".into(), job.index.to_string().into()),
            ("PARALLEL_ATTEMPT".into(), job.attempt.to_string().into()),
        ]);
        env
    }

    /// Parsers read the raw stream, so every text in an outcome is masked here, then cut.
    fn scrub(&self, outcome: &mut Outcome) {
        let clean = |text: &mut String, limit: usize| {
            self.masker.mask(text);
            let is_over = text.len() > limit;
            if is_over {
                *text = cut_middle(text, limit).into_owned();
            }
            is_over
        };
        // The slack lets through the marker of a cut that the capture already made.
        outcome.truncated |= clean(&mut outcome.answer, MAX_ANSWER_BYTES + 64);
        let detail = match &mut outcome.verdict {
            Verdict::Failed(failure) => Some(&mut failure.detail),
            Verdict::Completed | Verdict::Cancelled => None,
        };
        for text in outcome.warnings.iter_mut().chain(&mut outcome.session_id).chain(detail) {
            clean(text, MAX_DETAIL_BYTES);
        }
    }
}
