//! Opening a pass: planning it, taking its snapshot, and recording its start. The plan is
//! checked first, so a call with wrong arguments leaves no record.

use std::collections::HashMap;

use super::{Context, accounts, branches};
use crate::agent::spec::AgentSpec;
use crate::domain::Access;
use crate::domain::counts::Status;
use crate::domain::request::{Action, Command, TaskSpec};
use crate::domain::text::list;
use crate::plan::items::Table;
use crate::plan::{self, Plan};
use crate::run::RunError;
use crate::run::decision::PassItems;
use crate::run::dispatcher::{OpenPass, record_file_stamps};
use crate::run::gate::Gate;
use crate::run::scheduler::PassKind;
use crate::store::event::{self, AgentSummary, Header, JournalEvent};
use crate::store::journal::{Journal, OwnedJournal};
use crate::workspace::commit::has_changed_files;
use crate::workspace::git::head;
use crate::workspace::secret_files;
use crate::workspace::snapshot::Snapshot;

/// Stores a new run. The items that `known` has results for are not launched.
pub fn open_first_pass(
    context: &Context,
    header: Header,
    table: Table,
    mut plan: Plan,
    only: Vec<usize>,
    known: impl Iterator<Item = JournalEvent>,
) -> Result<OpenPass, RunError> {
    let Table { items, columns, reading, needs_bom, delimiter, .. } = table;
    let total = items.len();
    let mut to_launch = plan::selected(&only, total);
    let (mut pass_record, snapshot) = snapshot_and_draft_record(context, &mut plan, only, None)?;
    branches::check(&plan, snapshot.as_ref(), &columns, items.iter().cloned().map(Ok), None)?;
    pass_record.combines = plan.spec.combine.is_some();
    let project = context.settings.project.clone();
    let header = Header { project, total, columns, reading, needs_bom, delimiter, ..header };
    let journal = context.store.create(header, items, pass_record, known)?;
    to_launch.retain(|index| journal.ledger.items[*index].status() == Status::Pending);
    let pass_items = PassItems { to_launch, ..PassItems::default() };
    let gate = Gate::of_run(&journal.ledger);
    Ok(OpenPass { journal, plan, pass_items, snapshot, gate, kind: PassKind::Items })
}

/// Opens the pass of a retry, a follow-up or a resumption, with the records that were decided on.
pub fn open_later_pass(
    context: &Context,
    mut journal: OwnedJournal,
    pass_items: PassItems,
    decided: Vec<JournalEvent>,
    command: &Command,
) -> Result<OpenPass, RunError> {
    let ledger = &journal.ledger;
    let mut plan = plan_for(context, &journal, &pass_items)?;
    accounts::check_unchanged(context, ledger, &plan, &pass_items.overrides)?;
    if let Some(typed) = &plan.spec.output_file {
        plan::paths::output_file(typed, &context.settings.project, Some(&journal.dir))?;
    }
    check_follow_up(&mut plan, &journal, command)?;

    let (mut pass_record, snapshot) =
        snapshot_and_draft_record(context, &mut plan, pass_items.only.clone(), Some(&journal))?;
    let items = pass_items.indexes().chain(ledger.accumulated()).map(|index| journal.item(index));
    branches::check(&plan, snapshot.as_ref(), &ledger.header.columns, items, Some(&journal))?;
    // Overrides that are sent for some items must not become those of the whole run.
    if !pass_items.only.is_empty() {
        let run_wide = pass_items.overrides.run_wide_part();
        pass_record.spec = ledger.pass.spec.clone().overridden_by(run_wide);
    }
    // A summary goes on covering the same items, unless a new one is asked for.
    if pass_items.overrides.combine.is_none() {
        pass_record.summary_items.clone_from(&ledger.pass.summary_items);
    }
    pass_record.overrides = pass_items.overrides.clone();
    pass_record.merging.clone_from(&pass_items.to_merge);
    pass_record.combines = pass_items.combines;
    // The reply covers the whole run, so it still names who did the finished items.
    if ledger.counts().completed > 0 {
        add_agents(&mut pass_record, &ledger.pass.agents);
    }
    journal.append(JournalEvent::PassStarted(Box::new(pass_record)))?;
    decided.into_iter().try_for_each(|event| journal.append(event))?;
    record_file_stamps(&mut journal, &pass_items, context.settings)?;
    context.store.mark_reply_owed(&journal.id, &journal.ledger.header.fingerprint)?;

    let gate = Gate::for_items(&journal.ledger, pass_items.indexes());
    if gate != Gate::None {
        ensure_checking_agent(context, &mut plan);
    }
    Ok(OpenPass { journal, plan, pass_items, snapshot, gate, kind: PassKind::Items })
}

/// Summarises stored results. The agent and model that are sent are for the summary alone.
pub fn open_summary_pass(
    context: &Context,
    mut journal: OwnedJournal,
    command: &Command,
) -> Result<OpenPass, RunError> {
    let TaskSpec { agent, model, max_parallel, timeout_seconds, combine, max_cost_usd, .. } =
        command.overrides.clone();
    let run_wide = TaskSpec { combine, max_cost_usd, ..TaskSpec::default() };
    let overrides = TaskSpec { agent, model, max_parallel, timeout_seconds, ..run_wide.clone() };
    let pass_items = PassItems { overrides, ..PassItems::default() };
    let mut plan = plan_for(context, &journal, &pass_items)?;
    plan.spec.output_file = None;
    accounts::check_unchanged(context, &journal.ledger, &plan, &pass_items.overrides)?;

    let (own, snapshot) =
        snapshot_and_draft_record(context, &mut plan, Vec::new(), Some(&journal))?;
    let mut pass_record = journal.ledger.pass.carried_over();
    add_agents(&mut pass_record, &own.agents);
    pass_record.spec = pass_record.spec.overridden_by(run_wide);
    pass_record.summary_items.clone_from(&command.only);
    pass_record.warnings = own.warnings;
    pass_record.combines = true;
    pass_record.only_combines = true;
    journal.append(JournalEvent::PassStarted(Box::new(pass_record)))?;
    Ok(OpenPass { journal, plan, pass_items, snapshot, gate: Gate::None, kind: PassKind::Items })
}

/// An `apply` needs a pass if its edits have a gate to go through, or go to branches.
pub fn open_apply_pass(
    context: &Context,
    mut journal: OwnedJournal,
    to_merge: Vec<usize>,
    command: &Command,
) -> Result<OpenPass, RunError> {
    let overrides = TaskSpec { branch: command.overrides.branch.clone(), ..TaskSpec::default() };
    let without_items = PassItems { overrides: overrides.clone(), ..PassItems::default() };
    let pass_items = PassItems { to_merge, overrides, ..PassItems::default() };
    // Where the agent's key is at hand, it is masked in the check's output. Elsewhere that is withheld.
    let mut plan = plan_for(context, &journal, &pass_items)
        .or_else(|_| plan_for(context, &journal, &without_items))?;
    ensure_checking_agent(context, &mut plan);
    let (own, snapshot) =
        snapshot_and_draft_record(context, &mut plan, Vec::new(), Some(&journal))?;
    let ledger = &journal.ledger;
    let items = pass_items.indexes().map(|index| journal.item(index));
    branches::check(&plan, snapshot.as_ref(), &ledger.header.columns, items, Some(&journal))?;
    let mut pass_record = ledger.pass.carried_over();
    // An item that is forced in stays failed.
    pass_record.merging = pass_items
        .indexes()
        .filter(|at| ledger.items[*at].turn.phase.has_passed_its_checks())
        .collect();
    pass_record.spec.branch.clone_from(&plan.spec.branch);
    pass_record.branch_base = own.branch_base;
    journal.append(JournalEvent::PassStarted(Box::new(pass_record)))?;
    let mut gate = Gate::for_items(&journal.ledger, pass_items.indexes());
    if command.force || !gate.is_verify_command() {
        gate = Gate::None;
    }
    // A branch does not depend on where the project is now.
    let ignores_head_change = command.ignores_head_change() && plan.spec.branch.is_none();
    Ok(OpenPass {
        journal,
        plan,
        pass_items,
        snapshot,
        gate,
        kind: PassKind::Apply { ignores_head_change },
    })
}

/// Items with overrides of their own may need other agents, so each distinct spec is planned.
pub fn plan_for(
    context: &Context,
    journal: &Journal,
    pass_items: &PassItems,
) -> Result<Plan, RunError> {
    let ledger = &journal.ledger;
    // The first group has the run's own spec, and may have no items.
    let mut groups = vec![(ledger.pass.spec.clone(), Vec::new())];
    let accumulated = if pass_items.merges_at_end { ledger.accumulated() } else { Vec::new() };
    let mut group_of = HashMap::from([(None, 0)]);
    for index in pass_items.indexes().chain(accumulated) {
        let group = *group_of.entry(ledger.items[index].overrides).or_insert_with(|| {
            groups.push((ledger.spec_for(index).clone(), Vec::new()));
            groups.len() - 1
        });
        groups[group].1.push(index);
    }
    // Further items are planned as any one of the run's is.
    if pass_items.merges_at_end && ledger.findings_command().is_some() && groups[0].1.is_empty() {
        groups[0].1.push(0);
    }
    let plan_group = |(spec, indexes): (TaskSpec, Vec<usize>)| {
        let spec = spec.overridden_by(pass_items.overrides.clone());
        let items = indexes.into_iter().map(|index| journal.item(index));
        Plan::new(spec, &ledger.header.columns, items, context.settings, &context.catalog)
    };
    let mut plan = plan_group(groups.remove(0))?;
    for group in groups {
        plan.absorb(plan_group(group)?)?;
    }
    Ok(plan)
}

pub fn check_follow_up(plan: &mut Plan, run: &Journal, command: &Command) -> Result<(), RunError> {
    match (command.action, &command.overrides.task) {
        (Action::Continue, Some(text)) => {
            Ok(plan.check_follow_up(text, &run.ledger.header.columns)?)
        }
        _ => Ok(()),
    }
}

/// Takes the snapshot, if the plan needs one, and drafts the pass's record.
fn snapshot_and_draft_record(
    context: &Context,
    plan: &mut Plan,
    only: Vec<usize>,
    run: Option<&Journal>,
) -> Result<(event::Pass, Option<Snapshot>), RunError> {
    let settings = context.settings;
    let mut pass_record = plan.pass(only, settings.variant_name());
    plan.secret_files = secret_files::find(settings, &mut pass_record.warnings);
    if plan.spec.edit {
        pass_record.git_head = head::read(&settings.project);
    }
    if !plan.needs_workspaces() {
        return Ok((pass_record, None));
    }
    pass_record.branch_base = branches::base_commit(context, plan, run)?;
    let (snapshot, description) =
        Snapshot::take(settings, pass_record.branch_base.as_deref(), &mut pass_record.warnings)?;
    if pass_record.branch_base.is_some() && has_changed_files(&settings.project, true)? {
        pass_record.warnings.insert(
            0,
            "Your uncommitted work is in neither the workspaces nor the commits.".into(),
        );
    }
    pass_record.base = Some(description);
    let lacking = snapshot.source.left_behind();
    if plan.has_remote_agents() && !lacking.is_empty() && settings.workspace.setup.is_none() {
        pass_record.warnings.push(format!(
            "These are not sent to other machines; [workspace] setup can make them there: {}.",
            list(&lacking, 200)
        ));
    }
    Ok((pass_record, Some(snapshot)))
}

fn add_agents(pass_record: &mut event::Pass, agents: &[AgentSummary]) {
    for agent in agents {
        if !pass_record.agents.iter().any(|listed| listed.is_same(agent)) {
            pass_record.agents.push(agent.clone());
        }
    }
}

/// A check takes its variables, confinement and machine from an agent, and never needs its key.
fn ensure_checking_agent(context: &Context, plan: &mut Plan) {
    if !plan.agents.is_empty() {
        return;
    }
    let name = plan.spec.agent.clone().unwrap_or_default();
    let known = context.catalog.config(&name).ok().and_then(|config| {
        AgentSpec::without_variables(&name, &config, Access::Run, context.settings).ok()
    });
    let unknown = || AgentSpec { access: Access::Run, ..AgentSpec::default() };
    plan.agents.insert(name, known.unwrap_or_else(unknown));
}
