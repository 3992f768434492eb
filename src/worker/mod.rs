//! The worker: this binary re-executed, serving one slot.
//!
//! It takes jobs on stdin and reports on stdout. Its stdin is also its lifeline: the server
//! holds the only writing end, so however the server ends, the worker sees end of input,
//! sweeps its process tree and exits. It runs no async runtime, to stay small.

mod answer;
mod batch;
mod capture;
mod confinement;
pub mod file_chunk;
mod judge;
mod lifeline;
pub mod mcp;
pub mod protocol;
pub mod relay;
mod remote;
mod runner;
mod shell;
mod subagent;
mod supervisor;
mod workspace;

use std::io;

use self::protocol::{FromWorker, ToWorker, report};
use self::remote::node::{self, NodeStore};
use self::runner::JobRunner;
use self::supervisor::Supervisor;
use crate::sys::{process, table};

/// The first argument of a worker process.
pub const COMMAND: &str = "__worker";

/// That of a worker that runs an experiment's host, under which a server has to take calls.
pub const HOST_COMMAND: &str = "__trial-host";

pub fn serve() -> io::Result<()> {
    // Under its own name, `pkill parallel-subagents` leaves it alive to clean up.
    process::detach(c"subagent-worker");
    process::adopt_orphans();
    let mut supervisor = Supervisor::new()?;
    if std::env::args_os().nth(2).is_some_and(|second| second == remote::ARGUMENT) {
        node::greet()?;
    }
    let mut setup = match supervisor.receive()? {
        Some(ToWorker::Setup(setup)) => *setup,
        Some(_) => return Err(io::Error::other("a job came before the set-up")),
        None => return Ok(()),
    };
    if let Some(limit) = setup.open_files {
        process::restore_open_files(limit);
    }
    if let Some(route) = setup.route.take() {
        return remote::bridge::serve(route, setup, supervisor);
    }
    supervisor.lifeline.lease = setup.lease;
    // Declared first, so that it is removed after the workspace in it.
    let mut store = setup.lease.map(|lease| NodeStore::open(&mut setup, lease)).transpose()?;
    let mut runner = JobRunner::new(setup)?;
    loop {
        match (supervisor.receive()?, &mut store) {
            (Some(ToWorker::FileChunk(chunk)), Some(store)) => store.take(&chunk)?,
            (Some(ToWorker::Job(mut job)), store) => {
                let finished = match store.as_mut().map_or(Ok(()), |store| store.prepare(&mut job))
                {
                    Ok(()) => runner.run(&job, &mut supervisor),
                    Err(error) => workspace::cannot_prepare(error).into(),
                };
                store.as_ref().map_or(Ok(()), |store| store.hand_in(&finished.outcome))?;
                report(&FromWorker::Finished(Box::new(finished)))?;
            }
            _ => return Ok(()),
        }
    }
}

/// Whether this process runs under a subagent. Hosts strip variables from a server's
/// environment, and sandboxes hide ancestors, so either sign counts.
pub fn is_above_us() -> bool {
    std::env::var_os("PARALLEL_RUN_ID").is_some()
        || table::ancestors()
            .any(|pid| table::arguments(pid).get(1).is_some_and(|first| first == COMMAND))
}
