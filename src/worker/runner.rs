//! Runs each kind of job, from a clean workspace to a masked and checked outcome.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use tracing::{Span, debug, error_span};

use super::answer::{check_result, mask_outcome};
use super::batch;
use super::checker;
use super::confinement::{Confinement, Subject};
use super::denial;
use super::documents::{Documents, Reader};
use super::item_check::ItemCheck;
use super::protocol::{
    BatchJob, CheckJob, CheckName, Checker, Finished, ItemJob, Job, JobKind, Prompt, Resumption,
    ReviewJob, Script, Setup,
};
use super::shell::{ScriptKind, Shell};
use super::subagent::{ConversationStore, Subagent};
use super::supervisor::Supervisor;
use super::workspace::{PathMap, Workspace, rewrite_failure};
use crate::agent::environment::{self, Environment};
use crate::agent::launch::Invocation;
use crate::agent::spec::AgentSpec;
use crate::domain::attempt::AttemptId;
use crate::domain::changes::FileChange;
use crate::domain::findings::report::Report;
use crate::domain::mask::Masker;
use crate::domain::outcome::{Failure, Reason, Verdict};
use crate::domain::review::Review;
use crate::domain::schema::{ResultSchema, SchemaError};
use crate::domain::text::head;
use crate::domain::{Access, wire_name};

const ITEM_INDEX: &str = "PARALLEL_ITEM_INDEX";
const ITEM_INDEXES: &str = "PARALLEL_ITEM_INDEXES";
const STAGE: &str = "PARALLEL_STAGE";
const ATTEMPT: &str = "PARALLEL_ATTEMPT";

/// What a worker keeps from one job to the next.
pub struct JobRunner {
    setup: Setup,
    masker: Arc<Masker>,
    /// The last job's schema, as sent and as compiled.
    schema: Option<(Value, ResultSchema)>,
    base_env: Environment,
    workspace: Option<Workspace>,
    confinement: Option<Confinement>,
    run_span: Span,
}

/// One job in its prepared workspace. An `Err` is the verdict on a job that launched no agent.
struct Execution<'a> {
    job: &'a Job,
    setup: &'a Setup,
    agent: &'a AgentSpec,
    masker: &'a Arc<Masker>,
    schema: Option<&'a ResultSchema>,
    workspace: Option<&'a mut Workspace>,
    paths: PathMap,
    shell: Shell<'a>,
    supervisor: &'a mut Supervisor,
}

impl JobRunner {
    pub fn new(setup: Setup, masker: Masker, run_span: Span) -> Self {
        Self {
            setup,
            masker: masker.into(),
            schema: None,
            base_env: environment::base(),
            workspace: None,
            confinement: None,
            run_span,
        }
    }

    pub fn run(&mut self, job: &Job, supervisor: &mut Supervisor) -> Finished {
        let span = match job.kind {
            JobKind::Check(CheckJob { name: CheckName::VerifyAll, .. }) => {
                error_span!("verify_all")
            }
            _ => job_span(&self.run_span, job.id),
        };
        let _in_job = span.enter();
        let mut finished = self.try_run(job, supervisor).unwrap_or_else(Finished::from);
        self.confinement = self.confinement.take().and_then(Confinement::release);
        // A build that was cut off may have left a part of a file, with a new time.
        if let Some(workspace) = &mut self.workspace
            && finished.outcome.failure().is_some_and(|failure| failure.reason == Reason::Timeout)
        {
            workspace.checkout.keeps_builds = false;
        }
        mask_outcome(&mut finished.outcome, &self.masker);
        if finished.each.is_empty() {
            log_verdict(&finished.outcome.verdict);
        }
        finished
    }

    fn try_run(&mut self, job: &Job, supervisor: &mut Supervisor) -> Result<Finished, Verdict> {
        self.compile_schema(job).map_err(|cause| cannot_start(job, cause))?;
        let Some(mut agent) = self.setup.agents.get(&job.agent) else {
            return Err(cannot_start(job, "it is not set up"));
        };
        let read_only;
        if let JobKind::Summary(_) | JobKind::Review(_) = job.kind {
            read_only = AgentSpec { access: Access::Read, ..agent.clone() };
            agent = &read_only;
        }
        let mut cwd = self.setup.project.clone();
        if let Some(setup) = &self.setup.workspace {
            let workspace = Workspace::prepare(self.workspace.take(), setup, &job.snapshot)?;
            cwd = self.workspace.insert(workspace).checkout.project();
            debug!(path = %cwd.display(), snapshot = %job.snapshot, "workspace ready");
        }
        let mut env = self.environment(agent, job, &cwd);
        let timeout = job.timeout.unwrap_or(self.setup.timeout).min(self.setup.timeout);
        let masker = &self.masker;
        let confine = |workspace: Option<&Path>, env: &mut Environment, kept| {
            let workspace = workspace.map(Path::to_owned);
            let subject = Subject { agent: job.agent.clone(), access: agent.access, workspace };
            Confinement::renew(kept, subject, agent, &self.setup, env)
                .map_err(|cause| cannot_start(job, cause))
        };
        let mut writable_tree = None;
        if let Some(workspace) = &mut self.workspace {
            if workspace.needs_setup() {
                let mut env = env.clone();
                let own =
                    confine(Some(&workspace.checkout.tree), &mut env, self.confinement.take())?;
                let shell = Shell { cwd: &cwd, env, masker, timeout, confinement: &own };
                workspace.run_setup(&job.snapshot, &shell, supervisor)?;
            }
            if agent.access > Access::Read || agent.is_unrestricted() {
                writable_tree = Some(workspace.checkout.tree.as_path());
            }
        }
        let confinement = confine(writable_tree, &mut env, self.confinement.take())?;
        let confinement = &*self.confinement.insert(confinement);
        let shell = Shell { cwd: &cwd, env, masker, timeout, confinement };

        let mut execution = Execution {
            job,
            setup: &self.setup,
            agent,
            masker: &self.masker,
            schema: self.schema.as_ref().map(|(_, compiled)| compiled),
            paths: self.workspace.as_ref().map(Workspace::path_map).unwrap_or_default(),
            workspace: self.workspace.as_mut(),
            shell,
            supervisor,
        };
        match &job.kind {
            JobKind::Item(item) => execution.run_item(item),
            JobKind::Batch(batch) => execution.run_batch(batch, &self.run_span),
            JobKind::Review(review) => execution.run_review(review),
            JobKind::Check(check) => execution.run_check(check),
            JobKind::Summary(prompt) | JobKind::Standalone(prompt) => execution.ask(prompt),
        }
    }

    fn compile_schema(&mut self, job: &Job) -> Result<(), SchemaError> {
        let wanted = match &job.kind {
            JobKind::Item(item) => item.schema.as_ref(),
            JobKind::Batch(batch) => batch.schema.as_ref(),
            JobKind::Review(_)
            | JobKind::Summary(_)
            | JobKind::Check(_)
            | JobKind::Standalone(_) => None,
        };
        if self.schema.as_ref().map(|(sent, _)| sent) != wanted {
            self.schema = match wanted {
                Some(sent) => Some((sent.clone(), ResultSchema::new(sent)?)),
                None => None,
            };
        }
        Ok(())
    }

    /// Leaves out the credentials and the preset's own variables, which only the agent gets.
    fn environment(&self, agent: &AgentSpec, job: &Job, cwd: &Path) -> Environment {
        let mut env = self.base_env.clone();
        env.extend(agent.env.iter().map(|(name, value)| (name.clone(), value.into())));
        env.insert("PWD".into(), cwd.into());
        if let Some(run_id) = &self.setup.run_id {
            let (name, value) = match &job.kind {
                JobKind::Summary(_) => (STAGE, "combine".to_owned()),
                JobKind::Review(_) => {
                    env.insert(STAGE.into(), "review".into());
                    (ITEM_INDEX, job.id.index.to_string())
                }
                JobKind::Batch(BatchJob { members, .. }) => {
                    let indexes = members.iter().map(|member| member.id.index.to_string());
                    (ITEM_INDEXES, indexes.collect::<Vec<_>>().join(","))
                }
                JobKind::Item(_) | JobKind::Check(_) | JobKind::Standalone(_) => {
                    (ITEM_INDEX, job.id.index.to_string())
                }
            };
            env.insert(name.into(), value.into());
            env.insert("PARALLEL_RUN_ID".into(), run_id.into());
            env.insert(ATTEMPT.into(), job.id.number.to_string().into());
            env.insert("PARALLEL_SLOT".into(), job.slot.to_string().into());
        }
        if let Some(workspace) = &self.workspace {
            env.extend(workspace.checkout.variables(&env));
        }
        env
    }
}

impl<'a> Execution<'a> {
    fn run_item(&mut self, item: &ItemJob) -> Result<Finished, Verdict> {
        let has_earlier_edits = match &mut self.workspace {
            Some(workspace) => workspace.restore_earlier_attempt(item)?,
            None => true,
        };
        let verify = self.preflight(ScriptKind::Verify, &item.verify, &item.prompt.text)?;
        let documents = self.read_documents(&item.prompt)?;
        // A stored conversation would hold a copy of each attachment. A replay attaches them anew.
        let mut store = self.conversation_store().filter(|_| documents.attachments.is_empty());
        // Without its earlier edits, a resumed subagent would remember files that are gone.
        if has_earlier_edits && let (Some(store), Some(earlier)) = (&mut store, &item.resumption) {
            let message = documents.fill(self.paths.to_workspace(&earlier.message));
            store.resumption = Some(Resumption { message, ..earlier.clone() });
        }
        if let Some(workspace) = &mut self.workspace {
            workspace.expect_edits();
        }
        let launched_at = Instant::now();
        let mut finished =
            self.run_agent(&item.prompt, &documents, item.schema.as_ref(), store.as_ref())?;
        let outcome = &mut finished.outcome;
        let workspace_answer = std::mem::take(&mut outcome.answer);
        outcome.answer = self.paths.to_project(&workspace_answer);
        if let Some(workspace) = &mut self.workspace
            && let Err(failure) =
                workspace.capture_edits(&self.job.id.to_string(), item, self.masker, outcome)
        {
            outcome.verdict = Verdict::Failed(failure);
        }
        check_result(outcome, self.schema, self.masker);

        if outcome.verdict == Verdict::Completed && item.has_check() {
            let stdin = match &outcome.result {
                Some(result) => self.paths.to_workspace(&result.to_string()),
                None => workspace_answer,
            };
            let time_left = self.shell.timeout.saturating_sub(launched_at.elapsed());
            match self.wait_for_turn() {
                Ok(_turn) => self.check_item(item, verify, &stdin, time_left, &mut finished),
                Err(verdict) => outcome.verdict = verdict,
            }
        }
        if finished.outcome.changes.is_some() {
            self.paths.failure_to_project(&mut finished.outcome.verdict);
        }
        Ok(finished)
    }

    fn check_item(
        &mut self,
        item: &ItemJob,
        verify: Option<Script>,
        stdin: &str,
        time_left: Duration,
        Finished { outcome, output, report, .. }: &mut Finished,
    ) {
        let started = Instant::now();
        if let Some(script) = verify {
            let mut verify = || {
                self.shell.timeout = time_left.saturating_sub(started.elapsed());
                let (verdict, printed) =
                    self.shell.run(ScriptKind::Verify, &script, stdin, self.supervisor);
                output.verify = printed;
                verdict
            };
            match &mut self.workspace {
                Some(workspace) => {
                    ItemCheck { workspace, id: self.job.id, item, masker: self.masker }
                        .run(outcome, verify);
                    workspace.name_missing_files(&mut outcome.verdict, &script, &output.verify);
                }
                None => outcome.verdict = verify(),
            }
        }
        self.shell.timeout = time_left.saturating_sub(started.elapsed());
        let edits = outcome.changes.as_ref().map_or(&[][..], |changes| &changes.files);
        *report = self.run_checker(&item.checker, edits, &mut outcome.verdict);
    }

    /// Runs `items_command`, if the job has it and has passed so far.
    fn run_checker(
        &mut self,
        checker: &Option<Checker>,
        edits: &[FileChange],
        verdict: &mut Verdict,
    ) -> Option<Report> {
        let checker = checker.as_ref().filter(|_| *verdict == Verdict::Completed)?;
        let workspace = self.workspace.as_deref_mut()?;
        let report = checker::run(checker, edits, workspace, &self.shell, self.supervisor);
        report.map_err(|failed| *verdict = failed).ok()
    }

    fn wait_for_turn(&mut self) -> Result<Option<File>, Verdict> {
        self.setup.check_turns.as_ref().map(|turns| turns.wait(self.supervisor)).transpose()
    }

    fn run_batch(&mut self, job: &BatchJob, run_span: &Span) -> Result<Finished, Verdict> {
        if let Some(first) = job.members.first() {
            self.preflight(ScriptKind::Verify, &first.verify, &job.prompt.text)?;
        }
        for member in &job.members {
            job_span(run_span, member.id).in_scope(|| debug!(first = self.job.id.index, "batched"));
        }
        let mut whole = self.ask(&job.prompt)?;
        let indexes: Vec<_> = job.members.iter().map(|member| member.id.index).collect();
        let outcomes = batch::split(&mut whole.outcome, &indexes, self.schema, self.masker);
        self.shell.env.remove(ITEM_INDEXES);
        let mut is_cancelled = false;
        for (member, outcome) in job.members.iter().zip(outcomes) {
            let _in_job = job_span(run_span, member.id).entered();
            let mut own = Finished::from(outcome);
            match (&member.verify, &own.outcome.verdict) {
                (Some(_), Verdict::Completed) if is_cancelled => {
                    own.outcome.verdict = Verdict::Cancelled;
                }
                (Some(script), Verdict::Completed) => {
                    self.shell.env.insert(ITEM_INDEX.into(), member.id.index.to_string().into());
                    self.shell.env.insert(ATTEMPT.into(), member.id.number.to_string().into());
                    let script = self.paths.script_to_workspace(script);
                    let stdin = self.paths.to_workspace(&own.outcome.checked_text());
                    (own.outcome.verdict, own.output.verify) = match self.wait_for_turn() {
                        Ok(_turn) => {
                            self.shell.run(ScriptKind::Verify, &script, &stdin, self.supervisor)
                        }
                        Err(verdict) => (verdict, String::new()),
                    };
                    is_cancelled = own.outcome.verdict == Verdict::Cancelled;
                }
                _ => {}
            }
            mask_outcome(&mut own.outcome, self.masker);
            log_verdict(&own.outcome.verdict);
            whole.each.push((member.id, own));
        }
        Ok(whole)
    }

    fn run_check(&mut self, check: &CheckJob) -> Result<Finished, Verdict> {
        let kind = match check.name {
            CheckName::Verify => ScriptKind::Verify,
            CheckName::VerifyAll => ScriptKind::VerifyAll,
        };
        if let Some(workspace) = &mut self.workspace {
            workspace.apply_for_check(&check.edits)?;
        }
        let mut finished = Finished::from(Verdict::Completed);
        let Finished { outcome, output, report, .. } = &mut finished;
        let _turn = self.wait_for_turn()?;
        if let Some(script) = self.preflight(kind, &check.script, &check.task)? {
            let stdin = self.paths.to_workspace(&check.stdin);
            (outcome.verdict, output.verify) =
                self.shell.run(kind, &script, &stdin, self.supervisor);
            if let Some(workspace) = &mut self.workspace {
                workspace.name_missing_files(&mut outcome.verdict, &script, &output.verify);
                if outcome.verdict == Verdict::Completed {
                    let rewritten =
                        workspace.rewritten_by_check(&check.task).map_err(Verdict::Failed)?;
                    if !rewritten.is_empty() {
                        let names = workspace.checkout.names(&rewritten);
                        outcome.verdict = Verdict::Failed(rewrite_failure(kind, &names));
                    }
                }
            }
        }
        *report = self.run_checker(&check.checker, &check.edits, &mut outcome.verdict);
        self.paths.failure_to_project(&mut outcome.verdict);
        Ok(finished)
    }

    fn run_review(&mut self, review: &ReviewJob) -> Result<Finished, Verdict> {
        if let Some(workspace) = &mut self.workspace {
            workspace.apply_for_check(&review.edits)?;
            // Nothing tells what a reviewer that can write has left from what a build has.
            workspace.checkout.keeps_builds &= !self.agent.is_unrestricted();
        }
        let documents = self.read_documents(&review.prompt)?;
        let mut finished =
            self.run_agent(&review.prompt, &documents, Some(&Review::schema()), None)?;
        finished.outcome.answer = self.paths.to_project(&finished.outcome.answer);
        Ok(finished)
    }

    /// Runs the agent for its answer alone: no edits are captured and no conversation is kept.
    fn ask(&mut self, prompt: &Prompt) -> Result<Finished, Verdict> {
        let documents = self.read_documents(prompt)?;
        let mut finished = self.run_agent(prompt, &documents, None, None)?;
        finished.outcome.answer = self.paths.to_project(&finished.outcome.answer);
        Ok(finished)
    }

    /// Returns the script with its paths pointed into the workspace, unless it cannot run.
    fn preflight(
        &mut self,
        kind: ScriptKind,
        script: &Option<Script>,
        task: &str,
    ) -> Result<Option<Script>, Verdict> {
        let Some(script) = script else { return Ok(None) };
        let script = self.paths.script_to_workspace(script);
        self.shell.preflight(kind, &script, task, self.supervisor).map_err(Verdict::Failed)?;
        if let Some(workspace) = &self.workspace {
            workspace
                .refuse_outside_scripts(kind, &script, &self.shell)
                .map_err(Verdict::Failed)?;
        }
        Ok(Some(script))
    }

    fn conversation_store(&self) -> Option<ConversationStore<'a>> {
        let tree = match &self.workspace {
            Some(workspace) => &workspace.checkout.tree,
            None => self.shell.cwd,
        };
        Some(ConversationStore {
            run_dir: self.setup.run_dir.as_deref()?,
            tree: tree.to_owned(),
            resumption: None,
        })
    }

    fn read_documents(&self, prompt: &Prompt) -> Result<Documents, Verdict> {
        let reader = Reader {
            root: self.shell.cwd,
            hidden: &self.shell.confinement.policy.hidden,
            accepted: &self.agent.attachments,
            masker: self.masker,
        };
        let is_batch = matches!(self.job.kind, JobKind::Batch(_));
        reader.read_all(&prompt.documents, is_batch).map_err(Verdict::Failed)
    }

    fn run_agent(
        &mut self,
        prompt: &Prompt,
        documents: &Documents,
        schema: Option<&Value>,
        store: Option<&ConversationStore>,
    ) -> Result<Finished, Verdict> {
        let Self { job, agent, masker, .. } = *self;
        let Shell { confinement, timeout, .. } = self.shell;
        let text = documents.fill(self.paths.to_workspace(&prompt.text));
        let shared = self.paths.to_workspace(head(&prompt.text, prompt.shared_bytes));
        let invocation = Invocation {
            prompt: &text,
            attachments: &documents.attachments,
            shared: if text.starts_with(&shared) { &shared } else { "" },
            model: prompt.model.as_deref(),
            schema,
            cwd: self.shell.cwd,
            env: &self.shell.env,
            writable: confinement.writable(),
            hidden: &confinement.policy.hidden,
            is_recorded: store.is_some(),
            earlier: None,
        };
        let subagent = Subagent { job, agent, invocation, confinement, masker, timeout, store };
        let mut finished =
            subagent.run(self.supervisor).map_err(|cause| cannot_start(job, cause))?;
        denial::explain(&mut finished.outcome.verdict, &finished.output.stderr, confinement);
        // The server cannot tell whether another machine's kernel confines the agent.
        if self.setup.lease.is_some()
            && let Ok(Some(warning)) = agent.check_confinement(&job.agent)
        {
            finished.outcome.warnings.push(warning);
        }
        mask_outcome(&mut finished.outcome, masker);
        Ok(finished)
    }
}

fn job_span(run_span: &Span, id: AttemptId) -> Span {
    error_span!(parent: run_span, "job", item = id.index, attempt = id.number)
}

/// Leaves out a failure's detail, which quotes what a process printed.
fn log_verdict(verdict: &Verdict) {
    match verdict {
        Verdict::Completed => debug!("verdict: completed"),
        Verdict::Failed(failure) => debug!(reason = %wire_name(failure.reason), "verdict: failed"),
        Verdict::Cancelled => debug!("verdict: cancelled"),
    }
}

fn cannot_start(job: &Job, cause: impl std::fmt::Display) -> Verdict {
    let detail = format!("cannot start agent {}: {cause}", job.agent);
    Verdict::Failed(Failure::new(Reason::SpawnError, detail))
}
