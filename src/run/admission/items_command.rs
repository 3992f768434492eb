//! The first run of `items_command`, which gives a new run its items.

use std::path::Path;

use tokio::sync::watch;

use super::{Context, branches};
use crate::domain::Access;
use crate::domain::findings::Findings;
use crate::domain::findings::report::Report;
use crate::domain::outcome::Verdict;
use crate::domain::request::TaskSpec;
use crate::plan::items::{self, Table};
use crate::plan::{Plan, verify};
use crate::run::RunError;
use crate::run::dispatcher::worker_setup;
use crate::run::worker_handle::{JobControl, Role, WorkerHandle};
use crate::worker::protocol::{CheckJob, ItemsCommandJob, Job, JobKind};
use crate::workspace::commit::has_changed_files;
use crate::workspace::secret_files;
use crate::workspace::snapshot::Snapshot;

const DEFAULT_TASK: &str = include_str!("../../../prompts/fix-findings.md").trim_ascii();

pub struct Listed {
    pub table: Table,
    pub plan: Plan,
    /// Absent if the items are the command's lines.
    pub findings: Option<Findings>,
}

pub fn list_items(
    context: &Context,
    command: &str,
    spec: TaskSpec,
    only: &[usize],
    refreshed_run: Option<&Path>,
) -> Result<Listed, RunError> {
    let settings = context.settings;
    let mut plan = Plan::for_command(spec, command, refreshed_run, settings, &context.catalog)?;
    let report = run(context, command, &mut plan)?;
    let mut table = items::from_report(&report, &plan.spec, only, settings)?;
    if plan.spec.edit && !report.findings.is_empty() {
        plan.spec.task.get_or_insert_with(|| DEFAULT_TASK.into());
    }
    plan.check_table(&mut table, settings)?;
    Ok(Listed { table, plan, findings: report.lines.is_empty().then_some(report.findings) })
}

/// The command runs on this machine, in a workspace of its own.
fn run(context: &Context, command: &str, plan: &mut Plan) -> Result<Report, RunError> {
    let settings = context.settings;
    // Opening the pass gives the same warnings.
    let mut warnings = Vec::new();
    plan.secret_files = secret_files::find(settings, &mut warnings);
    let base = branches::base_commit(context, plan, None)?;
    if base.is_some() && has_changed_files(&settings.project, false)? {
        return Err(RunError::UncommittedRules);
    }
    let (snapshot, _) = Snapshot::take(settings, base.as_deref(), &mut warnings)?;
    let mut setup = worker_setup(plan, Some(&snapshot), &snapshot.source.work_dir, settings);
    // The run has no id yet, but the variable keeps the command from starting runs of its own.
    setup.run_id = Some(String::new());
    // A checker writes its caches, in a read-only run too.
    setup.agents.values_mut().for_each(|agent| agent.access = Access::Run);
    let items_command = ItemsCommandJob {
        script: verify::plain_script(command),
        is_check: plan.spec.edit,
        file: None,
    };
    let job = Job {
        agent: plan.spec.agent.clone().unwrap_or_default(),
        timeout: Some(plan.timeout),
        start_commit: snapshot.commit.clone(),
        kind: JobKind::Check(CheckJob {
            items_command: Some(items_command),
            ..CheckJob::default()
        }),
        ..Job::default()
    };
    let finished = tokio::runtime::Handle::current().block_on(async {
        let mut handle = WorkerHandle::start(setup.encode()?, Role::Subagent)?;
        let (_control, orders) = watch::channel(JobControl::Continue);
        let finished = handle.run(job, orders, |_| {}).await;
        handle.close().await;
        Ok::<_, std::io::Error>(finished)
    });
    let finished = finished.map_err(RunError::internal)?;
    match (finished.report, finished.outcome.verdict) {
        (Some(report), _) => Ok(report),
        (None, Verdict::Failed(failure)) => Err(RunError::ItemsCommand(failure.detail)),
        (None, _) => Err(RunError::ItemsCommand("it was stopped".into())),
    }
}
