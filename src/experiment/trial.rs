//! One trial, from a fresh stage to its record.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use serde_json::{Map, Value, json};
use tokio::sync::watch;

use super::evidence::Evidence;
use super::judge::{Case, Defect};
use super::plan::Plan;
use super::stage::Stage;
use super::subject::Subject;
use super::task::Task;
use super::trials::Trial;
use crate::agent::spec::AgentSpec;
use crate::config::Settings;
use crate::domain::outcome::{Reason, Verdict};
use crate::domain::text::shorten;
use crate::domain::{digest, is_default};
use crate::mcp::stand_in::INBOX;
use crate::run::slot::{Order, Role, Slot};
use crate::store::call_log;
use crate::sys::files;
use crate::worker::protocol::{Finished, Job, JobKind, Prompt, Setup};

const CHECK_LIMIT: Duration = Duration::from_secs(300);

pub type Record = Map<String, Value>;

pub struct Experiment {
    pub plan: Plan,
    pub subjects: Vec<Subject>,
    pub settings: Settings,
    pub seed: u32,
}

impl Experiment {
    /// `None` if it was stopped, in which case it runs again on resumption.
    pub async fn run(
        self: Arc<Self>,
        trial: Trial,
        stop: watch::Receiver<Order>,
    ) -> Option<Record> {
        let (task, subject) = (&self.plan.tasks[trial.task], &self.subjects[trial.host]);
        let mut record = object(json!({
            "v": 1, "trial_id": trial.id, "host": subject.host.name, "task": task.name, "variant": trial.variant,
            "rule_file": trial.rule_file, "repetition": trial.repetition, "status": "valid",
            "always_load": trial.always_load, "instructions": trial.instructions, "control": task.control,
            "ts": jiff::Timestamp::now(), "seed": self.seed, "order": trial.order,
            "model": subject.spec.model, "subagent": subject.subagent, "host_version": subject.version, "server_version": env!("CARGO_PKG_VERSION"),
            "prompt_hash": digest(task.prompt.as_bytes()), "rule_hash": trial.rule_file.then(|| digest(self.plan.rule.as_bytes())),
            "limit_seconds": self.plan.time_limit.as_secs_f64(), "first_turn_only": self.plan.first_turn_only.then_some(true),
        }));
        if let Err(error) = self.observe(&trial, stop.clone(), &mut record).await {
            invalidate(&mut record, Defect::HarnessFailed, &error.to_string());
        }
        record.retain(|_, value| !value.is_null());
        (*stop.borrow() != Order::Kill).then_some(record)
    }

    async fn observe(
        &self,
        trial: &Trial,
        stop: watch::Receiver<Order>,
        record: &mut Record,
    ) -> io::Result<()> {
        let (plan, task, subject) =
            (&self.plan, &self.plan.tasks[trial.task], &self.subjects[trial.host]);
        let stage = Stage::build(plan, trial, subject, &self.settings)?;
        let mut host = subject.spec.clone();
        host.env.extend(stage.host_variables());
        host.writable.push(stage.path(""));
        let prompt =
            Prompt { model: host.model.clone(), text: task.prompt.clone(), shared_bytes: 0 };
        let job = Job { kind: JobKind::Standalone(prompt), ..Job::default() };
        let started = Instant::now();
        let finished =
            supervised(host, job, &stage.project(), plan.time_limit, stop.clone()).await?;
        let duration = started.elapsed().as_millis() as f64 / 1000.0;
        let host = &finished.outcome;

        let read = |dir: PathBuf| Evidence::read(&dir).map_err(io::Error::other);
        let log = read(stage.state())?;
        let rivals = plan.stand_ins.iter().filter(|server| server.under_test.is_none());
        let rivals: Vec<Evidence> = rivals
            .map(|server| read(stage.rival_state(server.name())))
            .collect::<io::Result<_>>()?;
        let case =
            Case { host, log: &log, rivals: &rivals, intended: &stage.intended, tool: plan.tool() };
        let calls =
            log.calls(plan.tested_stand_in().is_some_and(|server| server.count_answered_only));
        record.extend(object(json!({
            "description_hash": digest(stage.intended.description.as_bytes()),
            "duration_seconds": duration,
            "usage": (!is_default(&host.usage)).then_some(host.usage),
        })));
        self.keep_evidence(trial, &stage, &finished)?;
        if let Some((defect, detail)) = case.defect() {
            record.insert("calls_seen".into(), log.received.into());
            invalidate(record, defect, &detail);
            return Ok(());
        }

        if plan.first_turn_only {
            let cause = case.zero_cause(calls).filter(|_| calls.total == calls.refused);
            record.extend(object(json!({ "calls": calls, "zero_cause": cause })));
            return Ok(());
        }
        let tests = check(task, &stage, stop).await?;
        let inbox = fs::read_to_string(stage.state().join(INBOX)).unwrap_or_default();
        let grades = [
            tests.as_ref().map(|tests| tests["exit_code"] == 0),
            task.answer.as_ref().map(|wanted| wanted.is_match(&host.answer)),
            task.not_answer.as_ref().map(|unwanted| !unwanted.is_match(&host.answer)),
            task.inbox.as_ref().map(|marker| marker.is_match(&inbox)),
        ];
        record.extend(object(json!({
            "calls": calls,
            "zero_cause": case.zero_cause(calls),
            "rival_calls": (!rivals.is_empty()).then(|| rivals.iter().map(|rival| rival.received).sum::<usize>()),
            "task_success": grades.into_iter().flatten().reduce(|all, grade| all && grade),
            "tests": tests,
        })));
        Ok(())
    }

    /// The call log and the host's masked output, so that a record can be checked by hand.
    fn keep_evidence(&self, trial: &Trial, stage: &Stage, host: &Finished) -> io::Result<()> {
        let dir = self.plan.records.with_extension("trials").join(trial.id.replace('/', "-"));
        files::create_private_dir(&dir)?;
        fs::write(
            dir.join(call_log::FILE_NAME),
            fs::read(stage.state().join(call_log::FILE_NAME)).unwrap_or_default(),
        )?;
        fs::write(dir.join("host.json"), serde_json::to_vec_pretty(host)?)
    }
}

/// Runs the task's check on a clean copy that has the original tests.
async fn check(
    task: &Task,
    stage: &Stage,
    stop: watch::Receiver<Order>,
) -> io::Result<Option<Value>> {
    let Some(command) = &task.check else { return Ok(None) };
    // Made only now, when no process of the trial is left.
    let clean = files::private_temp_dir("ps-")?;
    let rewritten = task.with_original_tests(&stage.project(), clean.path())?;
    let shell = AgentSpec::plain("/bin/sh", &["-c", r#"/bin/sh -c "$0" >&2; echo $?"#, command]);
    let outcome = supervised(shell, Job::default(), clean.path(), CHECK_LIMIT, stop).await?.outcome;
    let exit_code = match (&outcome.verdict, outcome.answer.parse::<i32>()) {
        (Verdict::Completed, Ok(code @ (126 | 127))) => {
            return Err(io::Error::other(format!("the check could not run (exit {code})")));
        }
        (Verdict::Completed, Ok(code)) => Some(code),
        // The agent's code may well loop for ever.
        (Verdict::Failed(failure), _) if failure.reason == Reason::Timeout => None,
        _ => {
            return Err(io::Error::other(format!(
                "the check failed to finish: {:?}",
                outcome.verdict
            )));
        }
    };
    Ok(Some(
        json!({ "exit_code": exit_code, "rewritten": rewritten.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>() }),
    ))
}

/// A worker gives a deadline, masking and a sweep of the whole tree.
async fn supervised(
    program: AgentSpec,
    job: Job,
    cwd: &Path,
    timeout: Duration,
    stop: watch::Receiver<Order>,
) -> io::Result<Finished> {
    let agents = BTreeMap::from([(job.agent.clone(), program)]);
    let setup = Setup { project: cwd.canonicalize()?, agents, timeout, ..Setup::default() };
    let mut slot = Slot::start(setup.encode()?, Role::TrialHost)?;
    let finished = slot.run(job, stop, drop).await;
    slot.close().await;
    Ok(finished)
}

fn invalidate(record: &mut Record, defect: Defect, detail: &str) {
    record.extend(object(
        json!({ "status": "invalid", "defect": defect, "detail": shorten(detail, 600) }),
    ));
}

fn object(value: Value) -> Record {
    if let Value::Object(members) = value { members } else { Record::new() }
}
