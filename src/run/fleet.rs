//! A pass's workers on other machines: asking for them, pairing them with jobs, and giving them back.
//!
//! A job is not tied to the worker that was asked for on its behalf. It takes whichever is free
//! first, so a run that asks for more than the cluster has still ends. Where a worker goes is the
//! engine's choice.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::task::{self, JoinSet};

use super::slot::{Berth, Role, Slot};
use crate::agent::route::Route;

/// How long a worker is kept for work that is queued and cannot launch yet.
const IDLE_LIMIT: Duration = Duration::from_secs(10);
/// Refusals in a row, after which a route that once worked is left alone.
const STRIKES: u32 = 3;

pub struct Fleet<T> {
    pools: BTreeMap<String, Pool<T>>,
    starts: JoinSet<Started>,
}

/// One agent's workers, and the jobs that wait for them.
struct Pool<T> {
    places: Vec<Place>,
    waiting: VecDeque<T>,
    idle: Vec<Slot>,
    starting: Vec<Request>,
    spare_since: Option<Instant>,
    last_refusal: String,
    has_progressed: bool,
}

struct Place {
    route: Route,
    setup: Arc<[u8]>,
    /// Cloned by each of its workers, until that has ended.
    held: Arc<()>,
    has_worked: bool,
    strikes: u32,
}

/// Dropping it withdraws it.
struct Request {
    task: task::Id,
    place: usize,
    _wanted: oneshot::Sender<()>,
}

pub struct Started {
    agent: String,
    place: usize,
    /// The place's strikes when it was asked, so that one outage is one strike.
    strikes: u32,
    /// `None` if it was withdrawn.
    result: Option<Result<Slot, String>>,
}

pub enum Setback<T> {
    Warning(String),
    /// No worker is to be had. The job, if any, is the one that has waited longest.
    Halt(Option<T>, String),
}

impl<T> Fleet<T> {
    pub fn new() -> Self {
        Self { pools: BTreeMap::new(), starts: JoinSet::new() }
    }

    pub fn add_route(&mut self, agent: &str, route: Route, setup: Arc<[u8]>) {
        let pool = self.pools.entry(agent.to_owned()).or_insert_with(|| Pool {
            places: Vec::new(),
            waiting: VecDeque::new(),
            idle: Vec::new(),
            starting: Vec::new(),
            spare_since: None,
            last_refusal: String::new(),
            has_progressed: false,
        });
        pool.places.push(Place {
            route,
            setup,
            held: Arc::default(),
            has_worked: false,
            strikes: 0,
        });
    }

    /// Gives the job back if its agent runs on this machine.
    pub fn enqueue(&mut self, agent: &str, job: T) -> Option<T> {
        match self.pools.get_mut(agent) {
            Some(pool) => pool.waiting.push_back(job),
            None => return Some(job),
        }
        None
    }

    /// Gives the slot back if it is a local one.
    pub fn park(&mut self, slot: Slot) -> Option<Slot> {
        match slot.berth.as_ref().and_then(|berth| self.pools.get_mut(&berth.agent)) {
            Some(pool) => pool.idle.push(slot),
            None => return Some(slot),
        }
        None
    }

    pub fn next_pair(&mut self) -> Option<(T, Slot)> {
        self.pools.values_mut().filter(|pool| !pool.waiting.is_empty()).find_map(|pool| {
            let alive = pool.idle.iter_mut().rposition(Slot::is_alive)?;
            Some((pool.waiting.pop_front()?, pool.idle.remove(alive)))
        })
    }

    pub fn drain(&mut self) -> Vec<T> {
        self.pools.values_mut().flat_map(|pool| pool.waiting.drain(..)).collect()
    }

    pub fn queued_slots(&self) -> usize {
        self.pools.values().map(|pool| pool.starting.len()).sum()
    }

    /// Asks for a worker for each waiting job, as far as there is room.
    pub fn top_up(&mut self) -> Option<Setback<T>> {
        for (agent, pool) in &mut self.pools {
            let is_shut_out = |place: &Place| place.strikes >= STRIKES && place.in_use() == 0;
            if !pool.waiting.is_empty() && pool.places.iter().all(is_shut_out) {
                if !std::mem::take(&mut pool.has_progressed) {
                    return Some(Setback::Halt(
                        pool.waiting.pop_front(),
                        pool.last_refusal.clone(),
                    ));
                }
                pool.places.iter_mut().for_each(|place| place.strikes = 0);
            }
            while let Some(at) =
                pool.emptiest_place().filter(|_| pool.starting.len() < pool.waiting.len())
            {
                let (place, (wanted, withdrawn)) = (&pool.places[at], oneshot::channel());
                let berth =
                    Berth { agent: agent.clone(), node: String::new(), _held: place.held.clone() };
                let started = Started {
                    agent: agent.clone(),
                    place: at,
                    strikes: place.strikes,
                    result: None,
                };
                let setup = place.setup.clone();
                let task = self.starts.spawn(async move {
                    Started { result: start(setup, berth, withdrawn).await, ..started }
                });
                pool.starting.push(Request { task: task.id(), place: at, _wanted: wanted });
            }
        }
        None
    }

    /// Withdraws requests that no job waits for, and returns the slots to be closed.
    pub fn release(&mut self, expects_work: bool) -> Vec<Slot> {
        let mut released = Vec::new();
        for pool in self.pools.values_mut() {
            released.extend(pool.idle.extract_if(.., |slot| !slot.is_alive()));
            let has_spare = pool.idle.len() + pool.starting.len() > pool.waiting.len();
            pool.spare_since = has_spare.then(|| pool.spare_since.unwrap_or_else(Instant::now));
            if pool.spare_since.is_some_and(|since| !expects_work || since.elapsed() > IDLE_LIMIT) {
                pool.starting.truncate(pool.waiting.len().saturating_sub(pool.idle.len()));
                released.extend(pool.idle.drain(pool.waiting.len().min(pool.idle.len())..));
            }
        }
        released
    }

    /// Safe to cancel. `None` if nothing is starting.
    pub async fn started(&mut self) -> Option<Started> {
        let (task, started) = self.starts.join_next_with_id().await?.ok()?;
        self.pools.get_mut(&started.agent)?.starting.retain(|request| request.task != task);
        Some(started)
    }

    pub fn on_started(&mut self, started: Started) -> Option<Setback<T>> {
        let pool = self.pools.get_mut(&started.agent)?;
        let place = &mut pool.places[started.place];
        match started.result? {
            Ok(slot) => {
                (place.has_worked, place.strikes, pool.has_progressed) = (true, 0, true);
                pool.idle.push(slot);
                None
            }
            // A fault in the config must not hide behind the routes that work.
            Err(refusal) if !place.has_worked => {
                Some(Setback::Halt(pool.waiting.pop_front(), refusal))
            }
            Err(refusal) => {
                let is_new = started.strikes == place.strikes;
                place.strikes += u32::from(is_new);
                pool.last_refusal = refusal;
                (is_new && place.strikes == STRIKES).then(|| {
                    Setback::Warning(format!(
                        "No more workers were asked of {}: {}",
                        place.route.name, pool.last_refusal
                    ))
                })
            }
        }
    }
}

impl<T> Pool<T> {
    fn emptiest_place(&self) -> Option<usize> {
        let has_room = |(at, place): &(usize, &Place)| {
            place.strikes < STRIKES
                && place.in_use() < place.route.slots
                && self.starting.iter().filter(|request| request.place == *at).count()
                    < place.route.starts_at_once
        };
        let load = |(_, place): &(usize, &Place)| {
            (place.strikes, place.in_use() * 1000 / place.route.slots)
        };
        self.places.iter().enumerate().filter(has_room).min_by_key(load).map(|(at, _)| at)
    }
}

impl Place {
    fn in_use(&self) -> usize {
        Arc::strong_count(&self.held) - 1
    }
}

async fn start(
    setup: Arc<[u8]>,
    berth: Berth,
    mut withdrawn: oneshot::Receiver<()>,
) -> Option<Result<Slot, String>> {
    let mut slot = match Slot::start(setup, Role::Subagent) {
        Ok(slot) => slot,
        Err(error) => return Some(Err(format!("cannot start a worker: {error}"))),
    };
    let ready = tokio::select! {
        ready = slot.ready() => Some(ready),
        _ = &mut withdrawn => None,
    };
    if let Some(Ok(node)) = ready {
        slot.berth = Some(Berth { node, ..berth });
        return Some(Ok(slot));
    }
    slot.close().await;
    ready?.err().map(Err)
}
