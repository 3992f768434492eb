//! Crossing a plan's factors into trials, and finding those that its records still lack.

use std::collections::HashMap;

use super::error::ExperimentError;
use super::plan::Plan;
use super::records::{self, Records};
use crate::domain::digest;

/// One trial. `host` and `task` are positions in the plan.
pub struct Trial {
    /// The id is the same whenever the plan is run, which is how a stopped experiment resumes.
    pub id: String,
    pub host: usize,
    pub task: usize,
    pub variant: String,
    pub rule_file: bool,
    pub always_load: bool,
    pub instructions: bool,
    pub repetition: usize,
    pub order: usize,
}

pub struct Schedule {
    pub seed: u32,
    /// Neither the plan nor the records had a seed, so another run would draw another.
    pub is_seed_drawn: bool,
    pub total: usize,
    pub due: Vec<Trial>,
    pub torn_lines: Vec<usize>,
}

impl Schedule {
    /// With `redo_invalid`, a trial with no valid record runs again, under a new id.
    pub fn of(plan: &Plan, redo_invalid: bool) -> Result<Self, ExperimentError> {
        let Records { trials: done, torn_lines, .. } =
            if plan.records.exists() { records::read(&plan.records)? } else { Records::default() };
        let recorded_seed =
            done.first().and_then(|first| first.get("seed")?.as_u64()?.try_into().ok());
        let known_seed = plan.seed.or(recorded_seed);
        let seed = known_seed.unwrap_or_else(|| fastrand::u32(..));
        let mut attempts = HashMap::<&str, Vec<_>>::new();
        for record in &done {
            let id = record.trial_id.rsplit_once('~').map_or(&*record.trial_id, |(id, _)| id);
            attempts.entry(id).or_default().push(record);
        }
        let total = plan.conditions() * plan.repetitions as usize;
        let mut all: Vec<_> = (0..total).map(|number| nth_trial(plan, number)).collect();
        // A hash shuffles them, and not a generator, so that no release changes a seed's order.
        all.sort_by_cached_key(|trial| digest(format!("{seed} {}", trial.id).as_bytes()));
        let mut due = Vec::new();
        for (order, mut trial) in all.into_iter().enumerate() {
            if let Some(earlier) = attempts.get(trial.id.as_str()) {
                if !redo_invalid || earlier.iter().any(|record| record.defect.is_none()) {
                    continue;
                }
                trial.id += &format!("~{}", earlier.len() + 1);
            }
            due.push(Trial { order, ..trial });
        }
        Ok(Self { seed, is_seed_drawn: known_seed.is_none(), total, due, torn_lines })
    }
}

/// Reads `number` as one digit for each factor, in the base of that factor's count of levels.
fn nth_trial(plan: &Plan, mut number: usize) -> Trial {
    let mut digit = |levels: usize| {
        let level = number % levels;
        number /= levels;
        level
    };
    let host = digit(plan.hosts.len());
    let task = digit(plan.tasks.len());
    let variant = plan.variants[digit(plan.variants.len())].clone();
    let rule_file = plan.rule_file[digit(plan.rule_file.len())];
    let always_load = plan.always_load[digit(plan.always_load.len())];
    let instructions = plan.instructions[digit(plan.instructions.len())];
    let repetition = digit(plan.repetitions as usize) + 1;
    let id = format!(
        "{}.{}.{variant}{}{}{}.{repetition}",
        plan.hosts[host].0.name,
        plan.tasks[task].name,
        if rule_file { "+rule" } else { "" },
        if always_load { "" } else { "+deferred" },
        if instructions { "+instructions" } else { "" },
    );
    Trial { id, host, task, variant, rule_file, always_load, instructions, repetition, order: 0 }
}
