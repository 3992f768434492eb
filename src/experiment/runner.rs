//! Running the trials that a plan's records still lack.

use std::fs::File;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::error::ExperimentError;
use super::host_setup::HostSetup;
use super::plan::Plan;
use super::records::Fields;
use super::schedule::Schedule;
use super::trial::Experiment;
use crate::config::Settings;
use crate::run::worker_handle::JobControl;
use crate::store::jsonl;
use crate::sys::{files, process};

/// After this many invalid trials in a row, more would only cost money.
const MAX_INVALID_IN_A_ROW: usize = 5;

#[derive(PartialEq)]
pub enum Ending {
    Finished,
    Stopped,
    KeptFailing,
}

/// Locks the plan, since two runners would pay for each trial twice.
pub fn lock(plan: &Plan) -> Result<File, ExperimentError> {
    let dir = plan.records.with_extension("trials");
    let folder = files::create_private_dir(&dir)
        .and_then(|()| File::open(&dir))
        .map_err(ExperimentError::at(&dir))?;
    folder.try_lock().map_err(|_| ExperimentError::AlreadyRunning)?;
    Ok(folder)
}

pub async fn run(
    plan: Plan,
    schedule: Schedule,
    settings: Settings,
    stop_requested: impl Future<Output = ()>,
    mut on_record: impl FnMut(&Fields),
) -> Result<Ending, ExperimentError> {
    process::adopt_orphans();
    let settings = Settings { config_dir: plan.dir.clone(), ..settings };
    let mut hosts = Vec::new();
    for (host, config) in &plan.hosts {
        hosts.push(HostSetup::new(host, config, &plan, &settings)?);
    }
    let experiment = Arc::new(Experiment { plan, hosts, seed: schedule.seed });
    let stop = watch::Sender::new(JobControl::Continue);
    let mut due = schedule.due.into_iter();
    let mut running = JoinSet::new();
    let mut ending = Ending::Finished;
    let mut invalid_in_a_row = 0;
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
                stop.send_replace(JobControl::Kill);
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
        if invalid_in_a_row >= MAX_INVALID_IN_A_ROW && ending == Ending::Finished && due.len() > 0 {
            ending = Ending::KeptFailing;
        }
    }
}
