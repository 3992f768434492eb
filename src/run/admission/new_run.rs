//! A new run, unless an identical call has already started one.

use std::collections::BTreeSet;
use std::path::Path;

use super::items_command::{Listed, list_items};
use super::{Admitted, Context, pass, repeat};
use crate::domain::request::{NewRun, Source, TaskSpec};
use crate::domain::text::list;
use crate::plan::Plan;
use crate::plan::items::{self, Table};
use crate::run::RunError;
use crate::run::findings::first_survey;
use crate::store::event::Header;
use crate::store::journal::{self, Journal};
use crate::store::{StoreError, runs};

/// `latest` is this process's own last run.
pub fn admit_new_run(
    context: &Context,
    NewRun { source, spec, only, .. }: NewRun,
    latest: Option<&Path>,
) -> Result<Admitted, RunError> {
    let settings = context.settings;
    if let Source::Command(command) = source {
        return admit_items_command(context, command, spec, only);
    }
    // A run changes what its glob matches and what `last` is, so such a call is known by its words.
    let is_glob = matches!(source, Source::Glob(_));
    let words = match &source {
        Source::Glob(pattern) => Some(pattern.clone()),
        Source::File(typed) if items::names_last_run(typed) => Some(typed.clone()),
        _ => None,
    };
    let source = items::resolve(source, settings, latest)?;
    let origin = source.without_items();
    let table = match items::load(source, &spec, &only, settings) {
        Err(error) if words.is_none() => return Err(error.into()),
        loaded => loaded,
    };
    let agent = spec.agent.clone().or_else(|| context.catalog.default_name());
    let project = settings.project.as_os_str();
    let fingerprint = match (&words, &table) {
        (None, Ok(Table { columns, items, .. })) => {
            repeat::fingerprint(&(project, &spec, &agent, &only, columns, items))?
        }
        _ => repeat::fingerprint(&(project, &spec, &agent, &only, &words))?,
    };

    let _one_at_a_time = context.store.lock_fingerprint(&fingerprint)?;
    // After another run, `last` means other items.
    let may_repeat = match (&origin, context.store.run_owing_reply(&fingerprint)) {
        (Source::Run { id, .. }, Some(dir)) if words.is_some() => *id == journal::id_of(&dir),
        _ => true,
    };
    if may_repeat && let Some(mut admitted) = repeat::repeat_run(context, &fingerprint)? {
        if is_glob && let (Ok(table), Some(note)) = (&table, &mut admitted.note) {
            *note += &about_new_matches(admitted.run.journal(), table)?;
        }
        return Ok(admitted);
    }

    let mut table = table?;
    let plan = Plan::for_table(spec, &mut table, settings, &context.catalog)?;
    runs::prune(context.store, settings.limits.keep_runs);
    table.stamp_files(settings);
    let header = Header { fingerprint, source: Some(origin), ..Header::default() };
    let pass = pass::open_first_pass(context, header, table, plan, only, std::iter::empty())?;
    Ok(Admitted::new_pass(pass, None))
}

/// A run changes what its command reports, so this call too is known by its words.
fn admit_items_command(
    context: &Context,
    command: String,
    spec: TaskSpec,
    only: Vec<usize>,
) -> Result<Admitted, RunError> {
    let agent = spec.agent.clone().or_else(|| context.catalog.default_name());
    let source = Source::Command(command.clone());
    let project = context.settings.project.as_os_str();
    let fingerprint = repeat::fingerprint(&(project, &spec, &agent, &only, &source))?;
    let _one_at_a_time = context.store.lock_fingerprint(&fingerprint)?;
    if let Some(admitted) = repeat::repeat_run(context, &fingerprint)? {
        return Ok(admitted);
    }
    let Listed { mut table, plan, findings } = list_items(context, &command, spec, &only, None)?;
    runs::prune(context.store, context.settings.limits.keep_runs);
    table.stamp_files(context.settings);
    let header = Header { fingerprint, source: Some(source), ..Header::default() };
    let survey = findings.iter().map(first_survey);
    Ok(Admitted::new_pass(pass::open_first_pass(context, header, table, plan, only, survey)?, None))
}

fn about_new_matches(run: &Journal, matches: &Table) -> Result<String, StoreError> {
    let mut files: BTreeSet<_> = matches.items.iter().filter_map(|it| it.text.clone()).collect();
    for index in 0..run.ledger.items.len() {
        files.remove(&run.item(index)?.text.unwrap_or_default());
    }
    if files.is_empty() {
        return Ok(String::new());
    }
    let files = list(&Vec::from_iter(files), 150);
    Ok(format!(" It leaves out what items_glob matches only now: {files}."))
}
