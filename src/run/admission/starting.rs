//! A new run, unless an identical call has already started one.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;

use super::{Admission, Admitted, Pass};
use crate::domain::counts::Status;
use crate::domain::digest;
use crate::domain::request::{NewRun, Source, TaskSpec};
use crate::domain::text::list;
use crate::plan::items::{self, Table};
use crate::plan::{self, Plan};
use crate::run::scheduler::Gate;
use crate::run::scheduler::agenda::Agenda;
use crate::run::{RunError, later_pass};
use crate::store::StoreError;
use crate::store::event::{self, Event, Header};
use crate::store::journal::{self, Journal, OwnedJournal};
use crate::store::ledger::Ledger;

/// After this long, an identical call is a new job and not a repeat of a lost one.
const REPEAT_WINDOW: Duration = Duration::from_secs(3600);

pub(super) const JOINED: &str =
    "An identical call was already running, so this call joined it and launched nothing twice.";
pub(super) const COLLECTED: &str = "An identical call's run had ended undelivered, so this call collected its results and launched nothing.";
const RESUMED: &str = "An identical call's run had been cut short, so this call resumed it and kept what was finished.";

impl Admission<'_> {
    /// `latest` is this process's own last run.
    pub fn new_run(&self, request: NewRun, latest: Option<&Path>) -> Result<Admitted, RunError> {
        let NewRun { source, work, only, .. } = request;
        // A run changes what its glob matches and what `last` is, so such a call is known by its words.
        let (words, is_glob) = match &source {
            Source::Glob(pattern) => (Some(pattern.clone()), true),
            Source::File(typed) if items::names_last_run(typed) => (Some(typed.clone()), false),
            _ => (None, false),
        };
        let source = items::resolve(source, self.settings, latest)?;
        let origin = source.without_items();
        let table = match items::load(source, &work, &only, self.settings) {
            Err(error) if words.is_none() => return Err(error.into()),
            loaded => loaded,
        };
        let agent = work.agent.clone().or_else(|| self.catalog.default_name());
        let project = self.settings.project.as_os_str();
        let by_items = |table: &Table| {
            let call = (project, &work, &agent, &only, &table.columns, &table.items);
            serde_json::to_vec(&call).map(|call| digest(&call)).map_err(RunError::internal)
        };
        let fingerprint = match (&words, &table) {
            (None, Ok(table)) => by_items(table)?,
            _ => {
                let call = serde_json::to_vec(&(project, &work, &agent, &only, &words));
                digest(&call.map_err(RunError::internal)?)
            }
        };

        let _one_at_a_time = self.store.lock_fingerprint(&fingerprint)?;
        // After another run, `last` means other items.
        let is_repeat = match (&origin, self.store.undelivered(&fingerprint)) {
            (Source::Run { id, .. }, Some(dir)) if words.is_some() => *id == journal::id_of(&dir),
            _ => true,
        };
        let matches = table.as_ref().ok().filter(|_| is_glob);
        if is_repeat && let Some(admitted) = self.repeat(&fingerprint, matches)? {
            return Ok(admitted);
        }
        // A run that format 1 stored is known by what its glob matched.
        if let Some(table) = matches
            && let Some(admitted) = self.repeat(&by_items(table)?, None)?
        {
            return Ok(admitted);
        }

        let mut table = table?;
        let plan = Plan::for_table(work, &mut table, self.settings, &self.catalog)?;
        self.store.prune(self.settings.limits.keep_runs);
        table.stamp_files(self.settings);
        let header = Header { fingerprint, source: Some(origin), ..Header::default() };
        let pass = self.first_pass(header, table, plan, only, std::iter::empty())?;
        Ok(Admitted::Pass(Box::new(pass), None))
    }

    /// Stores a new run. What `known` completes is not launched.
    pub(super) fn first_pass(
        &self,
        header: Header,
        table: Table,
        plan: Plan,
        only: Vec<usize>,
        known: impl Iterator<Item = Event>,
    ) -> Result<Pass, RunError> {
        let Table { items, columns, reading, needs_bom, .. } = table;
        let (project, total) = (self.settings.project.clone(), items.len());
        let mut launch = plan::selected(&only, total);
        let gate = later_pass::gate_of(&plan.work, &columns);
        let (record, snapshot) = self.open_pass(&plan, only)?;
        let record = event::Pass { combines: plan.work.combine.is_some(), ..record };
        let header = Header { project, total, columns, reading, needs_bom, ..header };
        let journal = self.store.create(header, items, record, known)?;
        launch.retain(|index| journal.ledger.entries[*index].status() == Status::Pending);
        let gate = if total == 0 { Gate::None } else { gate };
        let agenda = Agenda { launch, ..Agenda::default() };
        Ok(Pass { journal, plan, agenda, snapshot, gate, ignores_moves: false })
    }

    /// The run that already answers an identical call. `matches` is what its glob finds now.
    pub(super) fn repeat(
        &self,
        fingerprint: &str,
        matches: Option<&Table>,
    ) -> Result<Option<Admitted>, RunError> {
        let earlier = self.store.undelivered(fingerprint).and_then(|dir| Journal::read(&dir).ok());
        let Some(earlier) = earlier else { return Ok(None) };
        let (ledger, dir) = (&earlier.ledger, earlier.dir.clone());
        let uncovered = matches.map(|table| uncovered(&earlier, table)).transpose()?;
        let mut admitted = match (ledger.is_running, is_recent(ledger), ledger.was_cut_short()) {
            (true, ..) => Admitted::Existing(dir, Some(JOINED.into())),
            (false, false, _) => return Ok(None),
            (false, true, true) => self.resume(&dir, None)?,
            (false, true, false) => Admitted::Existing(dir, Some(COLLECTED.into())),
        };
        if let (Admitted::Pass(_, Some(note)) | Admitted::Existing(_, Some(note)), Some(files)) =
            (&mut admitted, uncovered.filter(|files| !files.is_empty()))
        {
            *note +=
                &format!(" It leaves out what items_glob matches only now: {}.", list(&files, 150));
        }
        Ok(Some(admitted))
    }

    /// With no `only`, the items are those of the pass that was cut short.
    pub(super) fn resume(
        &self,
        dir: &Path,
        only: Option<Vec<usize>>,
    ) -> Result<Admitted, RunError> {
        let journal = match OwnedJournal::take(dir) {
            Err(StoreError::Owned(_)) => {
                return Ok(Admitted::Existing(dir.to_owned(), Some(JOINED.into())));
            }
            taken => taken?,
        };
        let only = only.unwrap_or_else(|| journal.ledger.pass.only.clone());
        let agenda = Agenda::resume(&journal.ledger, &only);
        let pass = self.next_pass(journal, TaskSpec::default(), only, agenda, None)?;
        Ok(Admitted::Pass(Box::new(pass), Some(RESUMED.into())))
    }
}

pub(super) fn is_recent(ledger: &Ledger) -> bool {
    Timestamp::now().duration_since(ledger.updated).unsigned_abs() < REPEAT_WINDOW
}

fn uncovered(run: &Journal, matches: &Table) -> Result<Vec<String>, StoreError> {
    let mut files: BTreeSet<_> = matches.items.iter().filter_map(|it| it.text.clone()).collect();
    for index in 0..run.ledger.entries.len() {
        files.remove(&run.item(index)?.text.unwrap_or_default());
    }
    Ok(files.into_iter().collect())
}
