//! Running the trials that a plan's records still lack.

use std::fs::File;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::plan::Plan;
use super::subject::Subject;
use super::trial::{Experiment, Record};
use super::trials::{self, Trial};
use super::{ExperimentError, records};
use crate::config::Settings;
use crate::run::slot::Order;
use crate::store::jsonl;
use crate::sys::{files, process};

/// After this many invalid trials in a row, more would only cost money.
const MOST_INVALID_IN_A_ROW: usize = 5;

pub struct Agenda {
    pub seed: u32,
    /// Neither the plan nor the records had one, so another run would draw another.
    pub is_seed_drawn: bool,
    pub total: usize,
    pub due: Vec<Trial>,
    pub torn_lines: Vec<usize>,
}

#[derive(PartialEq)]
pub enum Ending {
    Finished,
    Stopped,
    KeptFailing,
}

impl Agenda {
    /// With `redo_invalid`, a trial with no valid record runs again, under a new id.
    pub fn of(plan: &Plan, redo_invalid: bool) -> Result<Self, ExperimentError> {
        let records::Records { trials: done, torn_lines } =
            if plan.records.exists() { records::read(&plan.records)? } else { Default::default() };
        let recorded_seed =
            done.first().and_then(|trial| u32::try_from(trial.fields.get("seed")?.as_u64()?).ok());
        let known_seed = plan.seed.or(recorded_seed);
        let seed = known_seed.unwrap_or_else(|| fastrand::u32(..));
        let mut tries = std::collections::HashMap::<&str, (usize, bool)>::new();
        for trial in &done {
            let (count, has_valid) = tries
                .entry(trial.trial_id.rsplit_once('~').map_or(&trial.trial_id, |(id, _)| id))
                .or_default();
            (*count, *has_valid) = (*count + 1, *has_valid || trial.defect.is_none());
        }
        let all = trials::shuffled(plan, seed);
        let due = |trial: &Trial| match tries.get(trial.id.as_str()) {
            None => Some(trial.clone()),
            Some((count, false)) if redo_invalid => {
                Some(Trial { id: format!("{}~{}", trial.id, count + 1), ..trial.clone() })
            }
            Some(_) => None,
        };
        Ok(Self {
            seed,
            is_seed_drawn: known_seed.is_none(),
            total: all.len(),
            due: all.iter().filter_map(due).collect(),
            torn_lines,
        })
    }
}

/// Two runners would pay for each trial twice.
pub fn claim(plan: &Plan) -> Result<File, ExperimentError> {
    let dir = plan.records.with_extension("trials");
    let folder = files::create_private_dir(&dir)
        .and_then(|()| File::open(&dir))
        .map_err(ExperimentError::at(&dir))?;
    folder.try_lock().map_err(|_| ExperimentError::AlreadyRunning)?;
    Ok(folder)
}

pub async fn run(
    plan: Plan,
    agenda: Agenda,
    settings: Settings,
    stop_requested: impl Future<Output = ()>,
    mut on_record: impl FnMut(&Record),
) -> Result<Ending, ExperimentError> {
    process::adopt_orphans();
    let settings = Settings { config_dir: plan.dir.clone(), ..settings };
    let subjects = plan
        .hosts
        .iter()
        .map(|(host, config)| Subject::new(host, config, &plan, &settings))
        .collect::<Result<_, _>>()?;
    let experiment = Arc::new(Experiment { plan, subjects, settings, seed: agenda.seed });
    let (stop, mut due, mut running) =
        (watch::Sender::new(Order::Continue), agenda.due.into_iter(), JoinSet::new());
    let (mut ending, mut invalid_in_a_row) = (Ending::Finished, 0);
    tokio::pin!(stop_requested);
    loop {
        while ending == Ending::Finished
            && running.len() < experiment.plan.parallel
            && let Some(trial) = due.next()
        {
            running.spawn(experiment.clone().run(trial, stop.subscribe()));
        }
        let record = tokio::select! {
            () = &mut stop_requested, if ending != Ending::Stopped => {
                ending = Ending::Stopped;
                stop.send_replace(Order::Kill);
                continue;
            }
            joined = running.join_next() => match joined {
                Some(record) => record?,
                None => return Ok(ending),
            },
        };
        let Some(record) = record else { continue };
        let path = &experiment.plan.records;
        jsonl::append_shared(path, &record)
            .and_then(|()| File::open(path)?.sync_data())
            .map_err(ExperimentError::at(path))?;
        on_record(&record);
        invalid_in_a_row = if record.contains_key("defect") { invalid_in_a_row + 1 } else { 0 };
        if invalid_in_a_row >= MOST_INVALID_IN_A_ROW && ending == Ending::Finished && due.len() > 0
        {
            ending = Ending::KeptFailing;
        }
    }
}
