//! Prepares each job's workspace, environment and confinement, and masks its outcome.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use tracing::{Span, debug, error_span};

use super::answer::mask_outcome;
use super::confinement::{Confinement, Subject};
use super::execution::{
    ATTEMPT, Execution, ITEM_INDEX, ITEM_INDEXES, cannot_start, job_span, log_verdict,
};
use super::protocol::{BatchJob, CheckJob, CheckName, Finished, Job, JobKind, Setup};
use super::shell::Shell;
use super::supervisor::Supervisor;
use super::workspace::Workspace;
use crate::agent::environment::{self, Environment};
use crate::agent::spec::AgentSpec;
use crate::domain::Access;
use crate::domain::mask::Masker;
use crate::domain::outcome::{Reason, Verdict};
use crate::domain::schema::{ResultSchema, SchemaError};

const STAGE: &str = "PARALLEL_STAGE";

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
            workspace.checkout.may_reuse_builds = false;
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
            let workspace = Workspace::prepare(self.workspace.take(), setup, &job.start_commit)?;
            cwd = self.workspace.insert(workspace).checkout.project();
            debug!(path = %cwd.display(), snapshot = %job.start_commit, "workspace ready");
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
                workspace.run_setup(&job.start_commit, &shell, supervisor)?;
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
        execution.run(&self.run_span)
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
