//! The worker: this binary re-executed, serving one slot.
//!
//! It takes jobs on stdin and reports on stdout. The server holds the only writing end of that
//! stdin, so however the server ends, the worker sees end of input, sweeps its process tree and
//! exits. It runs no async runtime, to stay small.

mod answer;
mod batch;
mod check_permit;
mod confinement;
mod denial;
mod documents;
mod execution;
pub mod file_chunk;
mod hidden;
mod inbox;
mod item_check;
mod items_command;
mod masked_output;
pub mod mcp;
pub mod probe;
pub mod protocol;
pub mod reads;
pub mod relay;
mod remote;
mod runner;
mod shell;
mod subagent;
mod supervisor;
mod verdict;
mod workspace;

use std::io;

use self::protocol::{FromWorker, ToWorker, report};
use self::remote::node::{self, NodeStore};
use self::runner::JobRunner;
use self::supervisor::Supervisor;
use crate::agent::masking::masker_for;
use crate::sys::{logging, process, table};

/// The first argument of a worker process.
pub const COMMAND: &str = "__worker";

/// The first argument of a worker that runs an experiment's host, under which a server has to take calls.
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
    let masker = masker_for(&setup.agents, &setup.other_keys).map_err(io::Error::other)?;
    let _masked_logs = masker.mask_logs();
    // The pipe follows a run that is handed over and leads back from a node. Stderr does neither.
    logging::redirect(|line| report(&FromWorker::Log(line)));
    logging::init(&setup.log_level);
    // The spans have the highest level, so that a warning names its run and item too.
    let run_span = tracing::error_span!("run", id = setup.run_id.as_ref().map(display));
    let _in_run = run_span.enter();
    if let Some(route) = setup.route.take() {
        return remote::bridge::serve(route, setup, masker, supervisor);
    }

    supervisor.inbox.lease = setup.lease;
    // Declared first, so that it is removed after the workspace in it.
    let mut store = setup.lease.map(|lease| NodeStore::open(&mut setup, lease)).transpose()?;
    let mut runner = JobRunner::new(setup, masker, run_span.clone());
    loop {
        let finished = match (supervisor.receive()?, &mut store) {
            (Some(ToWorker::Job(job)), None) => runner.run(&job, &mut supervisor),
            (Some(ToWorker::Job(mut job)), Some(store)) => {
                let finished = match store.prepare(&mut job) {
                    Ok(()) => runner.run(&job, &mut supervisor),
                    Err(error) => workspace::cannot_prepare(error).into(),
                };
                store.send_files(&finished.outcome)?;
                finished
            }
            (Some(ToWorker::FileChunk(chunk)), Some(store)) => {
                store.receiver.accept(&chunk)?;
                continue;
            }
            _ => return Ok(()),
        };
        report(&FromWorker::Finished(Box::new(finished)))?;
    }
}

/// Whether this process runs under a subagent. Hosts strip variables from a server's
/// environment, and sandboxes hide ancestors, so either sign counts.
pub fn is_above_us() -> bool {
    std::env::var_os("PARALLEL_RUN_ID").is_some()
        || table::ancestors()
            .any(|pid| table::arguments(pid).get(1).is_some_and(|first| first == COMMAND))
}
