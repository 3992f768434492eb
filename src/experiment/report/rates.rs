//! The figures for each group of trials. A figure that no trial records is none, never zero.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::design::{Combination, group_by};
use crate::experiment::records::Record;
use crate::experiment::statistics::{Estimate, Proportion};

#[derive(Serialize)]
pub struct Group {
    pub group: Combination,
    pub called: Option<Estimate>,
    /// Trials in which at least one item completed.
    pub completed: Option<Estimate>,
    /// Completed items over launched items.
    pub items_completed: Option<Estimate>,
    pub task_success: Option<Estimate>,
    /// Trials in which a rival tool was called.
    pub rival_called: Option<Estimate>,
    /// Trials in which the agent changed a test.
    pub tests_rewritten: usize,
    pub zero_causes: BTreeMap<String, u64>,
    pub median_seconds: Option<f64>,
    pub mean_input_tokens: Option<f64>,
    pub mean_output_tokens: Option<f64>,
    pub mean_cost_usd: Option<f64>,
}

/// The trials that an arm lost to defects.
#[derive(Serialize)]
pub struct Losses {
    pub group: Combination,
    pub invalid: u64,
    pub n: u64,
    pub defects: BTreeMap<String, u64>,
}

pub fn groups(valid: &[&Record], fields: &[&'static str]) -> Vec<Group> {
    group_by(valid, fields).into_iter().map(|(group, trials)| measure(group, &trials)).collect()
}

fn measure(group: Combination, trials: &[&Record]) -> Group {
    let recorded = |path: &'static str| trials.iter().filter_map(move |trial| trial.get(path));
    let numbers = |path| recorded(path).filter_map(Value::as_f64).collect::<Vec<f64>>();
    let positive = |path| share(numbers(path).into_iter().map(|count| count > 0.0));
    let sum = |path| trials.iter().map(|trial| trial.count(path)).fold(0, u64::saturating_add);
    let items = Proportion { hits: sum("calls.completed"), n: sum("calls.launched") };
    let rewritten = recorded("tests.rewritten").filter_map(Value::as_array);
    let can_launch = recorded("first_turn_only").next().is_none();
    Group {
        group,
        called: share(trials.iter().map(|trial| trial.called())),
        completed: if can_launch { positive("calls.completed") } else { None },
        items_completed: items.estimate(),
        task_success: share(recorded("task_success").filter_map(Value::as_bool)),
        rival_called: positive("rival_calls"),
        tests_rewritten: rewritten.filter(|paths| !paths.is_empty()).count(),
        zero_causes: occurrences(recorded("zero_cause").filter_map(Value::as_str)),
        median_seconds: median(numbers("duration_seconds")),
        mean_input_tokens: mean(&numbers("usage.input_tokens")),
        mean_output_tokens: mean(&numbers("usage.output_tokens")),
        mean_cost_usd: mean(&numbers("usage.cost_usd")),
    }
}

pub fn losses(all: &[&Record], arm: &[&'static str]) -> Vec<Losses> {
    let count = |(group, trials): (Combination, Vec<&Record>)| {
        let defects = occurrences(trials.iter().filter_map(|trial| trial.defect.as_deref()));
        Losses { group, invalid: defects.values().sum(), n: trials.len() as u64, defects }
    };
    group_by(all, arm).into_iter().map(count).collect()
}

fn share(outcomes: impl Iterator<Item = bool>) -> Option<Estimate> {
    outcomes.collect::<Proportion>().estimate()
}

fn occurrences<'a>(names: impl Iterator<Item = &'a str>) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for name in names {
        *counts.entry(name.to_owned()).or_default() += 1;
    }
    counts
}

fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some(values[last / 2].midpoint(values[last.div_ceil(2)]))
}
