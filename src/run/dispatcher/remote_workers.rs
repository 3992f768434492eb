//! A pass's workers on other machines: asking for them, giving them jobs, and giving them back.
//!
//! A job is not tied to the worker that was asked for on its behalf. It takes whichever is free
//! first, so a run that asks for more than the cluster has still ends. Where a worker goes is the
//! engine's choice.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::agent::route::Route;
use crate::run::worker_handle::{Placement, Role, WorkerHandle};

/// How long a worker is kept for work that is queued and cannot launch yet.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// After this many refusals in a row, a route that once worked is left alone.
const MAX_REFUSALS: u32 = 3;

pub struct RemoteWorkers<T> {
    pools: BTreeMap<String, Pool<T>>,
    /// The number of workers asked for so far.
    requests: u64,
}

/// One agent's workers, and the jobs that wait for them.
struct Pool<T> {
    sites: Vec<Site>,
    waiting: VecDeque<T>,
    idle: Vec<WorkerHandle>,
    starting: Vec<Request>,
    spare_since: Option<Instant>,
    last_refusal: String,
    has_progressed: bool,
}

struct Site {
    route: Route,
    setup: Arc<[u8]>,
    /// Each of the site's workers holds a clone of this until it has ended.
    held: Arc<()>,
    has_worked: bool,
    refusals: u32,
}

/// A request for a worker, which is withdrawn when this is dropped.
struct Request {
    number: u64,
    site: usize,
    _wanted: oneshot::Sender<()>,
}

/// Asking for one worker, which may take as long as the cluster's queue.
pub struct Start {
    setup: Arc<[u8]>,
    placement: Placement,
    withdrawn: oneshot::Receiver<()>,
    started: Started,
}

impl Start {
    pub async fn run(self) -> Started {
        Started { result: start(self.setup, self.placement, self.withdrawn).await, ..self.started }
    }
}

pub struct Started {
    request: u64,
    agent: String,
    site: usize,
    /// The site's refusals when it was asked, so that one outage is one refusal.
    refusals: u32,
    /// This is `None` if the request was withdrawn.
    result: Option<Result<WorkerHandle, String>>,
}

pub enum Setback<T> {
    Warning(String),
    /// No worker is to be had. The job, if any, is the one that has waited longest.
    Halt(Option<T>, String),
}

impl<T> RemoteWorkers<T> {
    pub fn new() -> Self {
        Self { pools: BTreeMap::new(), requests: 0 }
    }

    pub fn add_route(&mut self, agent: &str, route: Route, setup: Arc<[u8]>) {
        let pool = self.pools.entry(agent.to_owned()).or_insert_with(|| Pool {
            sites: Vec::new(),
            waiting: VecDeque::new(),
            idle: Vec::new(),
            starting: Vec::new(),
            spare_since: None,
            last_refusal: String::new(),
            has_progressed: false,
        });
        pool.sites.push(Site {
            route,
            setup,
            held: Arc::default(),
            has_worked: false,
            refusals: 0,
        });
    }

    /// The queue of jobs for that agent, unless it runs on this machine.
    pub fn queue_for(&mut self, agent: &str) -> Option<&mut VecDeque<T>> {
        Some(&mut self.pools.get_mut(agent)?.waiting)
    }

    /// The idle workers that this one belongs with, unless it runs on this machine.
    pub fn idle_beside(&mut self, worker: &WorkerHandle) -> Option<&mut Vec<WorkerHandle>> {
        Some(&mut self.pools.get_mut(&worker.placement.as_ref()?.agent)?.idle)
    }

    pub fn has_job_for_idle_worker(&self) -> bool {
        self.pools.values().any(|pool| !pool.waiting.is_empty() && !pool.idle.is_empty())
    }

    pub fn take_job_and_worker(&mut self) -> Option<(T, WorkerHandle)> {
        self.pools.values_mut().filter(|pool| !pool.waiting.is_empty()).find_map(|pool| {
            let alive = pool.idle.iter_mut().rposition(WorkerHandle::takes_jobs)?;
            Some((pool.waiting.pop_front()?, pool.idle.remove(alive)))
        })
    }

    /// Takes back waiting jobs.
    pub fn withdraw(&mut self, is_meant: impl Fn(&T) -> bool) -> Vec<T> {
        let mut withdrawn = Vec::new();
        for pool in self.pools.values_mut() {
            let (meant, others): (VecDeque<T>, _) = pool.waiting.drain(..).partition(&is_meant);
            pool.waiting = others;
            withdrawn.extend(meant);
        }
        withdrawn
    }

    pub fn queued_slots(&self) -> usize {
        self.pools.values().map(|pool| pool.starting.len()).sum()
    }

    /// Asks for a worker for each waiting job, as far as there is room.
    pub fn top_up(&mut self, mut spawn: impl FnMut(Start)) -> Option<Setback<T>> {
        for (agent, pool) in &mut self.pools {
            let is_shut_out = |site: &Site| site.refusals >= MAX_REFUSALS && site.in_use() == 0;
            if !pool.waiting.is_empty() && pool.sites.iter().all(is_shut_out) {
                if !std::mem::take(&mut pool.has_progressed) {
                    return Some(Setback::Halt(
                        pool.waiting.pop_front(),
                        pool.last_refusal.clone(),
                    ));
                }
                pool.sites.iter_mut().for_each(|site| site.refusals = 0);
            }
            while pool.starting.len() + pool.idle.len() < pool.waiting.len()
                && let Some(at) = pool.emptiest_site()
            {
                let site = &pool.sites[at];
                let (wanted, withdrawn) = oneshot::channel();
                let placement = Placement {
                    agent: agent.clone(),
                    node: String::new(),
                    _held: site.held.clone(),
                };
                self.requests += 1;
                let started = Started {
                    request: self.requests,
                    agent: agent.clone(),
                    site: at,
                    refusals: site.refusals,
                    result: None,
                };
                spawn(Start { setup: site.setup.clone(), placement, withdrawn, started });
                pool.starting.push(Request { number: self.requests, site: at, _wanted: wanted });
            }
        }
        None
    }

    /// Withdraws requests that no job waits for, and returns the workers to be closed.
    pub fn release(&mut self, expects_work: bool) -> Vec<WorkerHandle> {
        let mut released = Vec::new();
        for pool in self.pools.values_mut() {
            released.extend(pool.idle.extract_if(.., |worker| !worker.takes_jobs()));
            let has_spare = pool.idle.len() + pool.starting.len() > pool.waiting.len();
            pool.spare_since = has_spare.then(|| pool.spare_since.unwrap_or_else(Instant::now));
            if pool.spare_since.is_some_and(|since| !expects_work || since.elapsed() > IDLE_TIMEOUT)
            {
                pool.starting.truncate(pool.waiting.len().saturating_sub(pool.idle.len()));
                released.extend(pool.idle.drain(pool.waiting.len().min(pool.idle.len())..));
            }
        }
        released
    }

    pub fn on_started(&mut self, started: Started) -> Option<Setback<T>> {
        let pool = self.pools.get_mut(&started.agent)?;
        pool.starting.retain(|request| request.number != started.request);
        let site = &mut pool.sites[started.site];
        match started.result? {
            Ok(worker) => {
                site.has_worked = true;
                site.refusals = 0;
                pool.has_progressed = true;
                pool.idle.push(worker);
                None
            }
            // A fault in the config must not hide behind the routes that work.
            Err(refusal) if !site.has_worked => {
                Some(Setback::Halt(pool.waiting.pop_front(), refusal))
            }
            Err(refusal) => {
                let is_new = started.refusals == site.refusals;
                site.refusals += u32::from(is_new);
                pool.last_refusal = refusal;
                (is_new && site.refusals == MAX_REFUSALS).then(|| {
                    Setback::Warning(format!(
                        "No more workers were asked of {}: {}",
                        site.route.name, pool.last_refusal
                    ))
                })
            }
        }
    }
}

impl<T> Pool<T> {
    fn emptiest_site(&self) -> Option<usize> {
        let has_room = |(at, site): &(usize, &Site)| {
            site.refusals < MAX_REFUSALS
                && site.in_use() < site.route.slots
                && self.starting.iter().filter(|request| request.site == *at).count()
                    < site.route.starts_at_once
        };
        let load =
            |(_, site): &(usize, &Site)| (site.refusals, site.in_use() * 1000 / site.route.slots);
        self.sites.iter().enumerate().filter(has_room).min_by_key(load).map(|(at, _)| at)
    }
}

impl Site {
    fn in_use(&self) -> usize {
        Arc::strong_count(&self.held) - 1
    }
}

async fn start(
    setup: Arc<[u8]>,
    placement: Placement,
    mut withdrawn: oneshot::Receiver<()>,
) -> Option<Result<WorkerHandle, String>> {
    let mut worker = match WorkerHandle::start(setup, Role::Subagent) {
        Ok(worker) => worker,
        Err(error) => return Some(Err(format!("cannot start a worker: {error}"))),
    };
    let ready = tokio::select! {
        ready = worker.ready() => Some(ready),
        _ = &mut withdrawn => None,
    };
    if let Some(Ok(node)) = ready {
        worker.placement = Some(Placement { node, ..placement });
        return Some(Ok(worker));
    }
    worker.close().await;
    ready?.err().map(Err)
}
