//! Keeping a limit ahead of time, by what like jobs have cost.

use serde::{Deserialize, Serialize};

use crate::domain::outcome::{Budget, Usage};

/// A running job is reckoned at this many times the mean, so that a dear wave stays within the limit.
const MARGIN: f64 = 1.25;
/// Until one of its kind has ended, a job is reckoned at this many times what one has spent so far.
const FIRST_GUESS: f64 = 50.0;
/// Ten items at 0.1 fit in 1.
const TOLERANCE: f64 = 1e-9;

/// Jobs of one kind cost about the same.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Items { pairing: usize, rung: usize, count: usize },
    Part,
}

impl Kind {
    /// Who does the job, and for how many items.
    fn split(self) -> (Option<(usize, usize)>, usize) {
        match self {
            Self::Items { pairing, rung, count } => (Some((pairing, rung)), count),
            Self::Part => (None, 1),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct Costs {
    count: f64,
    sum: f64,
    squares: f64,
    most: f64,
}

impl Costs {
    fn mean(self) -> f64 {
        self.sum / self.count
    }

    /// What few jobs go over.
    fn high(self) -> f64 {
        let variance = (self.squares / self.count - self.mean().powi(2)).max(0.0);
        (self.mean() + 2.0 * variance.sqrt()).min(self.most)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Spending {
    limit: Budget,
    /// By attempts that have ended.
    pub spent: Usage,
    /// In tokens, and in dollars.
    seen: Vec<(Kind, [Costs; 2])>,
}

fn measures(usage: Usage) -> [f64; 2] {
    [usage.tokens().unwrap_or(0) as f64, usage.cost_usd.unwrap_or(0.0)]
}

impl Spending {
    pub fn new(limit: Budget, spent: Usage) -> Self {
        Self { limit, spent, seen: Vec::new() }
    }

    pub fn learn(&mut self, kind: Kind, usage: Usage) {
        let known = self.seen.iter().position(|(seen, _)| *seen == kind).unwrap_or_else(|| {
            self.seen.push((kind, Default::default()));
            self.seen.len() - 1
        });
        for (costs, cost) in self.seen[known].1.iter_mut().zip(measures(usage)) {
            (costs.count, costs.sum) = (costs.count + 1.0, costs.sum + cost);
            (costs.squares, costs.most) = (costs.squares + cost * cost, costs.most.max(cost));
        }
    }

    pub fn left(&self) -> Budget {
        self.limit.less(self.spent)
    }

    pub fn is_used_up(&self, running: impl Iterator<Item = Usage>) -> bool {
        self.limit.is_limited() && self.limit.is_used_up_by(running.chain([self.spent]).sum())
    }

    /// By the same agent's batches: the smallest that is at least as large, and the largest that is not.
    fn nearest(&self, kind: Kind, measure: usize) -> (Option<Costs>, Option<Costs>) {
        let (agent, count) = kind.split();
        let own = self.seen.iter().filter(|(seen, _)| seen.split().0 == agent);
        let own = own.map(|(seen, costs)| (seen.split().1, costs[measure]));
        let above = own.clone().filter(|it| it.0 >= count).min_by_key(|it| it.0);
        let below = own.filter(|it| it.0 < count).max_by_key(|it| it.0);
        (above.map(|it| it.1), below.map(|it| it.1))
    }

    /// The first job of a kind goes ahead of the others, to show what they cost.
    pub fn has_room(
        &self,
        next: Kind,
        running: impl Iterator<Item = (Kind, Usage)> + Clone,
    ) -> bool {
        let limits = [self.limit.tokens.map(|tokens| tokens as f64), self.limit.cost_usd];
        limits.into_iter().enumerate().all(|(at, limit)| {
            let Some(limit) = limit else { return true };
            let known = |kind| self.nearest(kind, at).0;
            let guess = |kind: Kind| {
                let is_alike = |own: Kind| own.split().0 == kind.split().0 && known(own).is_none();
                let so_far = running.clone().filter(|job| is_alike(job.0));
                so_far.map(|job| measures(job.1)[at] * FIRST_GUESS).reduce(f64::max)
            };
            let own = match known(next).map(Costs::high).ok_or_else(|| guess(next)) {
                Err(Some(0.0)) => return false,
                Ok(cost) | Err(Some(cost)) => cost,
                Err(None) => self.nearest(next, at).1.map_or(0.0, Costs::high),
            };
            let likely = running.clone().map(|(kind, usage)| {
                let likely = known(kind).map(|costs| costs.mean() * MARGIN).or_else(|| guess(kind));
                likely.unwrap_or(0.0).max(measures(usage)[at])
            });
            measures(self.spent)[at] + likely.sum::<f64>() + own <= limit + TOLERANCE
        })
    }
}
