//! Opening a pass: planning it, taking its snapshot, and recording its start. The plan is
//! checked first, so a call with wrong arguments leaves no record.

use super::{Context, accounts, branches};
use crate::agent::spec::AgentSpec;
use crate::domain::Access;
use crate::domain::counts::Status;
use crate::domain::request::{Action, Command, TaskSpec};
use crate::domain::text::list;
use crate::plan::items::Table;
use crate::plan::{self, Plan};
use crate::run::RunError;
use crate::run::decision::Agenda;
use crate::run::dispatcher::{OpenPass, restamp};
use crate::run::gate::Gate;
use crate::run::scheduler::PassKind;
use crate::store::event::{self, AgentSummary, Event, Header};
use crate::store::journal::{Journal, OwnedJournal};
use crate::workspace::commit::has_changed_files;
use crate::workspace::git::position;
use crate::workspace::secret_files;
use crate::workspace::snapshot::Snapshot;

/// Stores a new run. The items that `known` has results for are not launched.
pub fn open_first_pass(
    context: &Context,
    header: Header,
    table: Table,
    mut plan: Plan,
    only: Vec<usize>,
    known: impl Iterator<Item = Event>,
) -> Result<OpenPass, RunError> {
    let Table { items, columns, reading, needs_bom, delimiter, .. } = table;
    let total = items.len();
    let mut launch = plan::selected(&only, total);
    let (mut record, snapshot) = prepare(context, &mut plan, only, None)?;
    branches::check(&plan, snapshot.as_ref(), &columns, items.iter().cloned().map(Ok), None)?;
    record.combines = plan.spec.combine.is_some();
    let project = context.settings.project.clone();
    let header = Header { project, total, columns, reading, needs_bom, delimiter, ..header };
    let journal = context.store.create(header, items, record, known)?;
    launch.retain(|index| journal.ledger.items[*index].status() == Status::Pending);
    let agenda = Agenda { launch, ..Agenda::default() };
    let gate = Gate::of_run(&journal.ledger);
    Ok(OpenPass { journal, plan, agenda, snapshot, gate, kind: PassKind::Items })
}

/// Opens the pass of a retry, a follow-up or a resumption, with the records that were decided on.
pub fn open_later_pass(
    context: &Context,
    mut journal: OwnedJournal,
    agenda: Agenda,
    records: Vec<Event>,
    command: &Command,
) -> Result<OpenPass, RunError> {
    let ledger = &journal.ledger;
    let mut plan = plan_for(context, &journal, &agenda)?;
    accounts::check_unchanged(context, ledger, &plan, &agenda.overrides)?;
    if let Some(typed) = &plan.spec.output_file {
        plan::paths::output_file(typed, &context.settings.project, Some(&journal.dir))?;
    }
    check_follow_up(&mut plan, &journal, command)?;

    let (mut record, snapshot) = prepare(context, &mut plan, agenda.only.clone(), Some(&journal))?;
    let items = agenda.items().chain(ledger.gathered()).map(|index| journal.item(index));
    branches::check(&plan, snapshot.as_ref(), &ledger.header.columns, items, Some(&journal))?;
    if !agenda.only.is_empty() {
        let (run_wide, _) = agenda.overrides.clone().split();
        record.spec = ledger.pass.spec.clone().overridden_by(run_wide);
    }
    if agenda.overrides.combine.is_none() {
        record.summary_items.clone_from(&ledger.pass.summary_items);
    }
    record.overrides = agenda.overrides.clone();
    record.merging.clone_from(&agenda.merge);
    record.combines = agenda.combines;
    // The reply covers the whole run, so it still names who did the finished items.
    if ledger.counts().completed > 0 {
        add_agents(&mut record, &ledger.pass.agents);
    }
    journal.append(Event::PassStarted(Box::new(record)))?;
    records.into_iter().try_for_each(|event| journal.append(event))?;
    restamp(&mut journal, &agenda, context.settings)?;
    context.store.mark_undelivered(&journal.id, &journal.ledger.header.fingerprint)?;

    let gate = Gate::for_items(&journal.ledger, agenda.items());
    if gate != Gate::None {
        ensure_checking_agent(context, &mut plan);
    }
    Ok(OpenPass { journal, plan, agenda, snapshot, gate, kind: PassKind::Items })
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
    let agenda = Agenda { overrides, ..Agenda::default() };
    let mut plan = plan_for(context, &journal, &agenda)?;
    plan.spec.output_file = None;
    accounts::check_unchanged(context, &journal.ledger, &plan, &agenda.overrides)?;

    let (own, snapshot) = prepare(context, &mut plan, Vec::new(), Some(&journal))?;
    let mut record = journal.ledger.pass.carried_over();
    add_agents(&mut record, &own.agents);
    record.spec = record.spec.overridden_by(run_wide);
    record.summary_items.clone_from(&command.only);
    record.warnings = own.warnings;
    record.combines = true;
    record.only_combines = true;
    journal.append(Event::PassStarted(Box::new(record)))?;
    Ok(OpenPass { journal, plan, agenda, snapshot, gate: Gate::None, kind: PassKind::Items })
}

/// An `apply` needs a pass if its edits have a combined check to go through, or go to branches.
pub fn open_apply_pass(
    context: &Context,
    mut journal: OwnedJournal,
    merge: Vec<usize>,
    command: &Command,
) -> Result<OpenPass, RunError> {
    let overrides = TaskSpec { branch: command.overrides.branch.clone(), ..TaskSpec::default() };
    let without_items = Agenda { overrides: overrides.clone(), ..Agenda::default() };
    let agenda = Agenda { merge, overrides, ..Agenda::default() };
    // Where the agent's key is at hand, it is masked in the check's output. Elsewhere that is withheld.
    let mut plan = plan_for(context, &journal, &agenda)
        .or_else(|_| plan_for(context, &journal, &without_items))?;
    ensure_checking_agent(context, &mut plan);
    let (own, snapshot) = prepare(context, &mut plan, Vec::new(), Some(&journal))?;
    let ledger = &journal.ledger;
    let items = agenda.items().map(|index| journal.item(index));
    branches::check(&plan, snapshot.as_ref(), &ledger.header.columns, items, Some(&journal))?;
    let mut record = ledger.pass.carried_over();
    // An item that is forced in stays failed.
    record.merging =
        agenda.items().filter(|at| ledger.items[*at].turn.phase.has_passed_its_checks()).collect();
    record.spec.branch.clone_from(&plan.spec.branch);
    record.branch_base = own.branch_base;
    journal.append(Event::PassStarted(Box::new(record)))?;
    let mut gate = Gate::for_items(&journal.ledger, agenda.items());
    if command.force || !gate.has_command() {
        gate = Gate::None;
    }
    // A branch does not depend on where the project is now.
    let ignores_moves = command.ignores_moves() && plan.spec.branch.is_none();
    Ok(OpenPass { journal, plan, agenda, snapshot, gate, kind: PassKind::Apply { ignores_moves } })
}

/// Items with overrides of their own may need other agents, so each distinct spec is planned.
pub fn plan_for(context: &Context, journal: &Journal, agenda: &Agenda) -> Result<Plan, RunError> {
    let ledger = &journal.ledger;
    // The first group has the run's own spec, and may have no items.
    let mut groups = vec![(ledger.pass.spec.clone(), Vec::new())];
    let gathered = if agenda.gathers { ledger.gathered() } else { Vec::new() };
    for index in agenda.items().chain(gathered) {
        let own = ledger.spec_for(index);
        match groups.iter_mut().find(|(spec, _)| *spec == *own) {
            Some((_, indexes)) => indexes.push(index),
            None => groups.push((own.into_owned(), vec![index])),
        }
    }
    // Further items are planned as any one of the run's is.
    if agenda.gathers && ledger.checker().is_some() && groups[0].1.is_empty() {
        groups[0].1.push(0);
    }
    let plan_group = |(spec, indexes): (TaskSpec, Vec<usize>)| {
        let spec = spec.overridden_by(agenda.overrides.clone());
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
fn prepare(
    context: &Context,
    plan: &mut Plan,
    only: Vec<usize>,
    run: Option<&Journal>,
) -> Result<(event::Pass, Option<Snapshot>), RunError> {
    let settings = context.settings;
    let mut record = plan.pass(only, settings.variant_name());
    plan.secret_files = secret_files::find(settings, &mut record.warnings);
    if plan.spec.edit {
        record.position = position::of(&settings.project);
    }
    if !plan.needs_workspaces() {
        return Ok((record, None));
    }
    record.branch_base = branches::base_commit(context, plan, run)?;
    let (snapshot, base) =
        Snapshot::take(settings, record.branch_base.as_deref(), &mut record.warnings)?;
    if record.branch_base.is_some() && has_changed_files(&settings.project, true)? {
        record.warnings.insert(
            0,
            "Your uncommitted work is in neither the workspaces nor the commits.".into(),
        );
    }
    record.base = Some(base);
    let lacking = snapshot.source.left_behind();
    if plan.has_remote_agents() && !lacking.is_empty() && settings.workspace.setup.is_none() {
        record.warnings.push(format!(
            "These are not sent to other machines; [workspace] setup can make them there: {}.",
            list(&lacking, 200)
        ));
    }
    Ok((record, Some(snapshot)))
}

fn add_agents(record: &mut event::Pass, agents: &[AgentSummary]) {
    for agent in agents {
        if !record.agents.iter().any(|listed| listed.is_same(agent)) {
            record.agents.push(agent.clone());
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
