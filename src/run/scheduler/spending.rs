//! Keeping a limit ahead of time, by what like jobs have cost.

use serde::{Deserialize, Serialize};

use crate::domain::outcome::{Budget, Usage};

/// A running job is reckoned at this many times the mean, so that an expensive wave stays within the limit.
const MARGIN: f64 = 1.25;
/// Until one of its class has ended, a job is reckoned at this many times what one has spent so far.
const FIRST_GUESS: f64 = 50.0;
/// This absorbs rounding, so that ten items at 0.1 fit in 1.
const TOLERANCE: f64 = 1e-9;

/// Jobs of one class cost about the same.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum JobClass {
    Items { agent_model_index: usize, escalation_level: usize, count: usize },
    Review { agent_model_index: usize },
    Part,
}

impl JobClass {
    /// Who does the job, and for how many items.
    fn split(self) -> (Self, usize) {
        match self {
            Self::Items { agent_model_index, escalation_level, count } => {
                (Self::Items { agent_model_index, escalation_level, count: 1 }, count)
            }
            Self::Review { .. } | Self::Part => (self, 1),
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

    /// A cost that few jobs exceed.
    fn high(self) -> f64 {
        let variance = (self.squares / self.count - self.mean().powi(2)).max(0.0);
        (self.mean() + 2.0 * variance.sqrt()).min(self.most)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Spending {
    limit: Budget,
    /// What the attempts that have ended have used.
    pub spent: Usage,
    /// What each class of job has cost, in tokens and in dollars.
    seen: Vec<(JobClass, [Costs; 2])>,
}

fn measures(usage: Usage) -> [f64; 2] {
    [usage.tokens().unwrap_or(0) as f64, usage.cost_usd.unwrap_or(0.0)]
}

impl Spending {
    pub fn new(limit: Budget, spent: Usage) -> Self {
        Self { limit, spent, seen: Vec::new() }
    }

    pub fn learn(&mut self, class: JobClass, usage: Usage) {
        let known = self.seen.iter().position(|(seen, _)| *seen == class).unwrap_or_else(|| {
            self.seen.push((class, Default::default()));
            self.seen.len() - 1
        });
        for (costs, cost) in self.seen[known].1.iter_mut().zip(measures(usage)) {
            costs.count += 1.0;
            costs.sum += cost;
            costs.squares += cost * cost;
            costs.most = costs.most.max(cost);
        }
    }

    pub fn left(&self) -> Budget {
        self.limit.less(self.spent)
    }

    pub fn is_used_up(&self, running: impl Iterator<Item = Usage>) -> bool {
        self.limit.is_limited() && self.limit.is_used_up_by(running.chain([self.spent]).sum())
    }

    /// The costs of two of the same agent's batch sizes: the smallest that is at least as large, and the largest that is not.
    fn nearest(&self, class: JobClass, measure: usize) -> (Option<Costs>, Option<Costs>) {
        let (agent, count) = class.split();
        let own = self.seen.iter().filter(|(seen, _)| seen.split().0 == agent);
        let own = own.map(|(seen, costs)| (seen.split().1, costs[measure]));
        let above = own.clone().filter(|it| it.0 >= count).min_by_key(|it| it.0);
        let below = own.filter(|it| it.0 < count).max_by_key(|it| it.0);
        (above.map(|it| it.1), below.map(|it| it.1))
    }

    /// The first job of a class goes ahead of the others, to show what they cost.
    pub fn has_room(
        &self,
        next: JobClass,
        running: impl Iterator<Item = (JobClass, Usage)> + Clone,
    ) -> bool {
        let limits = [self.limit.tokens.map(|tokens| tokens as f64), self.limit.cost_usd];
        limits.into_iter().enumerate().all(|(at, limit)| {
            let Some(limit) = limit else { return true };
            let known = |class| self.nearest(class, at).0;
            let guess = |class: JobClass| {
                let is_alike =
                    |own: JobClass| own.split().0 == class.split().0 && known(own).is_none();
                let so_far = running.clone().filter(|job| is_alike(job.0));
                so_far.map(|job| measures(job.1)[at] * FIRST_GUESS).reduce(f64::max)
            };
            let own = match known(next).map(Costs::high).ok_or_else(|| guess(next)) {
                Err(Some(0.0)) => return false,
                Ok(cost) | Err(Some(cost)) => cost,
                Err(None) => self.nearest(next, at).1.map_or(0.0, Costs::high),
            };
            let likely = running.clone().map(|(class, usage)| {
                let likely =
                    known(class).map(|costs| costs.mean() * MARGIN).or_else(|| guess(class));
                likely.unwrap_or(0.0).max(measures(usage)[at])
            });
            measures(self.spent)[at] + likely.sum::<f64>() + own <= limit + TOLERANCE
        })
    }
}
