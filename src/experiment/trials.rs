//! Crossing a plan's factors into trials.

use super::plan::Plan;

/// One trial. `host` and `task` are positions in the plan.
#[derive(Debug, Clone, Default)]
pub struct Trial {
    /// The same whenever the plan is run, which is how a stopped experiment resumes.
    pub id: String,
    pub host: usize,
    pub task: usize,
    pub variant: String,
    pub rule_file: bool,
    pub always_load: bool,
    pub instructions: bool,
    pub repetition: u32,
    pub order: usize,
}

pub fn shuffled(plan: &Plan, seed: u32) -> Vec<Trial> {
    fn cross<T: Clone>(
        trials: Vec<Trial>,
        levels: impl IntoIterator<Item = T> + Clone,
        set: impl Fn(Trial, T) -> Trial,
    ) -> Vec<Trial> {
        trials
            .iter()
            .flat_map(|trial| levels.clone().into_iter().map(|level| set(trial.clone(), level)))
            .collect()
    }
    let mut trials =
        cross(vec![Trial::default()], 0..plan.hosts.len(), |trial, host| Trial { host, ..trial });
    trials = cross(trials, 0..plan.tasks.len(), |trial, task| Trial { task, ..trial });
    trials = cross(trials, plan.variants.clone(), |trial, variant| Trial { variant, ..trial });
    trials = cross(trials, plan.rule_file.clone(), |trial, rule_file| Trial { rule_file, ..trial });
    trials = cross(trials, plan.always_load.clone(), |trial, always_load| Trial {
        always_load,
        ..trial
    });
    trials = cross(trials, plan.instructions.clone(), |trial, instructions| Trial {
        instructions,
        ..trial
    });
    trials = cross(trials, 1..=plan.repetitions, |trial, repetition| Trial { repetition, ..trial });
    for trial in &mut trials {
        let marks = [
            (trial.rule_file, "+rule"),
            (!trial.always_load, "+deferred"),
            (trial.instructions, "+instructions"),
        ];
        let marks: String =
            marks.into_iter().filter(|(is_set, _)| *is_set).map(|(_, mark)| mark).collect();
        trial.id = format!(
            "{}.{}.{}{marks}.{}",
            plan.hosts[trial.host].0.name,
            plan.tasks[trial.task].name,
            trial.variant,
            trial.repetition
        );
    }
    // By hash and not by a generator, so that no release or platform changes a seed's order.
    trials.sort_by_cached_key(|trial| {
        crate::domain::digest(format!("{seed} {}", trial.id).as_bytes())
    });
    trials.into_iter().enumerate().map(|(order, trial)| Trial { order, ..trial }).collect()
}
