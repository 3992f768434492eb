//! Runs each kind of job in its prepared workspace.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use tracing::{Span, debug, error_span};

use super::answer::{check_result, mask_outcome};
use super::batch;
use super::denial;
use super::documents::{Documents, Reader};
use super::item_check::ItemCheck;
use super::items_command;
use super::protocol::{
    BatchJob, CheckJob, CheckName, Finished, ItemJob, ItemsCommandJob, Job, JobKind, Prompt,
    Resumption, ReviewJob, Script, Setup,
};
use super::shell::{ScriptKind, Shell};
use super::subagent::{ConversationStore, Subagent};
use super::supervisor::Supervisor;
use super::workspace::{PathMap, Workspace, rewrite_failure};
use crate::agent::launch::Invocation;
use crate::agent::spec::AgentSpec;
use crate::domain::attempt::AttemptId;
use crate::domain::changes::FileChange;
use crate::domain::findings::report::Report;
use crate::domain::mask::Masker;
use crate::domain::outcome::{Failure, Reason, Verdict};
use crate::domain::review::Review;
use crate::domain::schema::ResultSchema;
use crate::domain::text::head;
use crate::domain::wire_name;

pub(super) const ITEM_INDEX: &str = "PARALLEL_ITEM_INDEX";
pub(super) const ITEM_INDEXES: &str = "PARALLEL_ITEM_INDEXES";
pub(super) const ATTEMPT: &str = "PARALLEL_ATTEMPT";

/// One job in its prepared workspace. An `Err` is the verdict on a job that launched no agent.
pub(super) struct Execution<'a> {
    pub job: &'a Job,
    pub setup: &'a Setup,
    pub agent: &'a AgentSpec,
    pub masker: &'a Arc<Masker>,
    pub schema: Option<&'a ResultSchema>,
    pub workspace: Option<&'a mut Workspace>,
    pub paths: PathMap,
    pub shell: Shell<'a>,
    pub supervisor: &'a mut Supervisor,
}

impl<'a> Execution<'a> {
    pub fn run(&mut self, run_span: &Span) -> Result<Finished, Verdict> {
        match &self.job.kind {
            JobKind::Item(item) => self.run_item(item),
            JobKind::Batch(batch) => self.run_batch(batch, run_span),
            JobKind::Review(review) => self.run_review(review),
            JobKind::Check(check) => self.run_check(check),
            JobKind::Summary(prompt) | JobKind::Standalone(prompt) => self.ask(prompt),
        }
    }

    fn run_item(&mut self, item: &ItemJob) -> Result<Finished, Verdict> {
        let may_resume = match &mut self.workspace {
            Some(workspace) => workspace.restore_earlier_attempt(item)?,
            None => true,
        };
        let verify = self.preflight(ScriptKind::Verify, &item.verify, &item.prompt.text)?;
        let documents = self.read_documents(&item.prompt)?;
        // A stored conversation would hold a copy of each attachment. A replay attaches them anew.
        let mut store =
            if documents.attachments.is_empty() { self.conversation_store() } else { None };
        // Without its earlier edits, a resumed subagent would remember files that are gone.
        if may_resume && let (Some(store), Some(earlier)) = (&mut store, &item.resumption) {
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
            match self.acquire_check_permit() {
                Ok(_permit) => self.check_item(item, verify, &stdin, time_left, &mut finished),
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
        *report = self.run_items_command(&item.items_command, edits, &mut outcome.verdict);
    }

    /// Runs `items_command`, if the job has it and has passed so far.
    fn run_items_command(
        &mut self,
        items_command: &Option<ItemsCommandJob>,
        edits: &[FileChange],
        verdict: &mut Verdict,
    ) -> Option<Report> {
        if *verdict != Verdict::Completed {
            return None;
        }
        let items_command = items_command.as_ref()?;
        let workspace = self.workspace.as_deref_mut()?;
        match items_command::run(items_command, edits, workspace, &self.shell, self.supervisor) {
            Ok(report) => Some(report),
            Err(failed) => {
                *verdict = failed;
                None
            }
        }
    }

    fn acquire_check_permit(&mut self) -> Result<Option<File>, Verdict> {
        self.setup
            .check_permits
            .as_ref()
            .map(|permits| permits.acquire(self.supervisor))
            .transpose()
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
                    (own.outcome.verdict, own.output.verify) = match self.acquire_check_permit() {
                        Ok(_permit) => {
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
        let _permit = self.acquire_check_permit()?;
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
        *report = self.run_items_command(&check.items_command, &check.edits, &mut outcome.verdict);
        self.paths.failure_to_project(&mut outcome.verdict);
        Ok(finished)
    }

    fn run_review(&mut self, review: &ReviewJob) -> Result<Finished, Verdict> {
        if let Some(workspace) = &mut self.workspace {
            workspace.apply_for_check(&review.edits)?;
            // Nothing tells what a reviewer that can write has left from what a build has.
            workspace.checkout.may_reuse_builds &= !self.agent.is_unrestricted();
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

pub(super) fn job_span(run_span: &Span, id: AttemptId) -> Span {
    error_span!(parent: run_span, "job", item = id.index, attempt = id.number)
}

/// Leaves out a failure's detail, which quotes what a process printed.
pub(super) fn log_verdict(verdict: &Verdict) {
    match verdict {
        Verdict::Completed => debug!("verdict: completed"),
        Verdict::Failed(failure) => debug!(reason = %wire_name(failure.reason), "verdict: failed"),
        Verdict::Cancelled => debug!("verdict: cancelled"),
    }
}

pub(super) fn cannot_start(job: &Job, cause: impl std::fmt::Display) -> Verdict {
    let detail = format!("cannot start agent {}: {cause}", job.agent);
    Verdict::Failed(Failure::new(Reason::SpawnError, detail))
}
