//! One trial, from a fresh folder to its record.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use serde_json::{Value, json};
use tokio::sync::watch;

use super::host_setup::{HostSetup, folder_variables};
use super::judge::{Defect, Observation};
use super::log_summary::LogSummary;
use super::plan::Plan;
use super::records::{Fields, without_nulls};
use super::schedule::Trial;
use super::task::Task;
use super::trial_dir::TrialDir;
use crate::agent::spec::AgentSpec;
use crate::domain::outcome::{Reason, Verdict};
use crate::domain::text::shorten;
use crate::domain::{digest, is_default};
use crate::mcp::mock_server::INBOX;
use crate::run::worker_handle::{JobControl, Role, WorkerHandle};
use crate::store::call_log;
use crate::sys::files;
use crate::worker::protocol::{Finished, Job, JobKind, Prompt, Setup};

const CHECK_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Experiment {
    pub plan: Plan,
    pub hosts: Vec<HostSetup>,
    pub seed: u32,
}

impl Experiment {
    /// Returns `None` if the trial was stopped, in which case it runs again on resumption.
    pub async fn run(
        self: Arc<Self>,
        trial: Trial,
        stop: watch::Receiver<JobControl>,
    ) -> Option<Fields> {
        let task = &self.plan.tasks[trial.task];
        let setup = &self.hosts[trial.host];
        let mut record = without_nulls(json!({
            "v": 1, "trial_id": trial.id, "host": setup.host.name, "task": task.name, "variant": trial.variant,
            "rule_file": trial.rule_file, "repetition": trial.repetition, "status": "valid",
            "always_load": trial.always_load, "instructions": trial.instructions, "control": task.control,
            "ts": jiff::Timestamp::now(), "seed": self.seed, "order": trial.order,
            "model": setup.spec.model, "subagent": setup.subagent, "host_version": setup.version, "server_version": env!("CARGO_PKG_VERSION"),
            "prompt_hash": digest(task.prompt.as_bytes()), "rule_hash": trial.rule_file.then(|| digest(self.plan.rule.as_bytes())),
            "limit_seconds": self.plan.time_limit.as_secs_f64(), "first_turn_only": self.plan.first_turn_only.then_some(true),
        }));
        if let Err(error) = self.observe(&trial, stop.clone(), &mut record).await {
            invalidate(&mut record, Defect::HarnessFailed, &error.to_string());
        }
        (*stop.borrow() != JobControl::Kill).then_some(record)
    }

    async fn observe(
        &self,
        trial: &Trial,
        stop: watch::Receiver<JobControl>,
        record: &mut Fields,
    ) -> io::Result<()> {
        let plan = &self.plan;
        let task = &plan.tasks[trial.task];
        let setup = &self.hosts[trial.host];
        let dir = TrialDir::build(plan, trial, setup)?;
        let mut host = setup.spec.clone();
        host.env.extend(folder_variables(dir.root.path()));
        host.writable.push(dir.path(""));
        let prompt =
            Prompt { model: host.model.clone(), text: task.prompt.clone(), ..Prompt::default() };
        let job = Job { kind: JobKind::Standalone(prompt), ..Job::default() };
        let started = Instant::now();
        let finished = supervised(host, job, &dir.project(), plan.time_limit, stop.clone()).await?;
        let duration = started.elapsed().as_millis() as f64 / 1000.0;
        let host = &finished.outcome;

        let log = LogSummary::read(&dir.state()).map_err(io::Error::other)?;
        let mut rivals = Vec::new();
        for server in plan.mocks.iter().filter(|server| !server.is_tested()) {
            rivals.push(LogSummary::read(&dir.state_of(server)).map_err(io::Error::other)?);
        }
        let seen = Observation {
            host,
            log: &log,
            rivals: &rivals,
            intended: &dir.intended,
            tool: &plan.tool,
        };
        let calls = log.calls(plan.tested_mock().is_some_and(|server| server.count_answered_only));
        record.extend(without_nulls(json!({
            "description_hash": digest(dir.intended.description.as_bytes()),
            "duration_seconds": duration,
            "usage": (!is_default(&host.usage)).then_some(host.usage),
        })));
        self.keep_logs(trial, &dir, &finished)?;
        if let Some((defect, detail)) = seen.defect() {
            record.insert("calls_seen".into(), log.received.into());
            invalidate(record, defect, &detail);
            return Ok(());
        }

        if plan.first_turn_only {
            // Nothing is launched here by design, so only the lack of an accepted call has a cause.
            let cause = if calls.total == calls.refused { seen.zero_cause(calls) } else { None };
            record.extend(without_nulls(json!({ "calls": calls, "zero_cause": cause })));
            return Ok(());
        }
        let tests = check(task, &dir, stop).await?;
        let inbox = fs::read_to_string(dir.state().join(INBOX)).unwrap_or_default();
        let grades = [
            tests.as_ref().map(|tests| tests["exit_code"] == 0),
            task.answer.as_ref().map(|wanted| wanted.is_match(&host.answer)),
            task.not_answer.as_ref().map(|unwanted| !unwanted.is_match(&host.answer)),
            task.inbox.as_ref().map(|marker| marker.is_match(&inbox)),
        ];
        record.extend(without_nulls(json!({
            "calls": calls,
            "zero_cause": seen.zero_cause(calls),
            "rival_calls": (!rivals.is_empty()).then(|| rivals.iter().map(|rival| rival.received).sum::<usize>()),
            "task_success": grades.into_iter().flatten().reduce(|all, grade| all && grade),
            "tests": tests,
        })));
        Ok(())
    }

    /// Keeps the call log and the host's masked output, so that a record can be checked by hand.
    fn keep_logs(&self, trial: &Trial, dir: &TrialDir, host: &Finished) -> io::Result<()> {
        let kept = self.plan.records.with_extension("trials").join(trial.id.replace('/', "-"));
        files::create_private_dir(&kept)?;
        let calls = fs::read(dir.state().join(call_log::FILE_NAME)).unwrap_or_default();
        fs::write(kept.join(call_log::FILE_NAME), calls)?;
        fs::write(kept.join("host.json"), serde_json::to_vec_pretty(host)?)
    }
}

/// Runs the task's check on a clean copy that has the original tests.
async fn check(
    task: &Task,
    dir: &TrialDir,
    stop: watch::Receiver<JobControl>,
) -> io::Result<Option<Value>> {
    let Some(command) = &task.check else { return Ok(None) };
    // The copy is made only now, when no process of the trial is left to tamper with it.
    let clean = files::private_temp_dir("ps-")?;
    let rewritten = task.with_original_tests(&dir.project(), clean.path())?;
    let shell = AgentSpec::plain("/bin/sh", &["-c", r#"/bin/sh -c "$0" >&2; echo $?"#, command]);
    let outcome =
        supervised(shell, Job::default(), clean.path(), CHECK_TIMEOUT, stop).await?.outcome;
    let exit_code = match (&outcome.verdict, outcome.answer.parse::<i32>()) {
        (Verdict::Completed, Ok(code @ (126 | 127))) => {
            return Err(io::Error::other(format!("the check could not run (exit {code})")));
        }
        (Verdict::Completed, Ok(code)) => Some(code),
        // The agent's code may well loop for ever.
        (Verdict::Failed(failure), _) if failure.reason == Reason::Timeout => None,
        (other, _) => {
            return Err(io::Error::other(format!("the check failed to finish: {other:?}")));
        }
    };
    let rewritten: Vec<_> = rewritten.iter().map(|path| path.to_string_lossy()).collect();
    Ok(Some(json!({ "exit_code": exit_code, "rewritten": rewritten })))
}

/// A worker gives a deadline, masking and a sweep of the whole tree.
async fn supervised(
    program: AgentSpec,
    job: Job,
    cwd: &Path,
    timeout: Duration,
    stop: watch::Receiver<JobControl>,
) -> io::Result<Finished> {
    let agents = BTreeMap::from([(job.agent.clone(), program)]);
    let setup = Setup { project: cwd.canonicalize()?, agents, timeout, ..Setup::default() };
    let mut handle = WorkerHandle::start(setup.encode()?, Role::TrialHost)?;
    let finished = handle.run(job, stop, drop).await;
    handle.close().await;
    Ok(finished)
}

fn invalidate(record: &mut Fields, defect: Defect, detail: &str) {
    let fields = json!({ "status": "invalid", "defect": defect, "detail": shorten(detail, 600) });
    record.extend(without_nulls(fields));
}
