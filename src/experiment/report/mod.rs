//! What an experiment's records show. [`Report`] is the JSON form; tables and plots draw on it.

mod comparisons;
mod design;
mod filter;
pub mod page;
mod rates;
pub mod tables;
mod warnings;

use serde::Serialize;

use super::records::{Record, Records};
use comparisons::{Comparison, SampleSize};
use design::Design;
pub use filter::{Filter, FilterError};
use rates::{Group, Losses};

#[derive(Serialize)]
pub struct Report {
    v: u32,
    filters: Vec<String>,
    trials: Totals,
    arms: Vec<Group>,
    by_host: Vec<Group>,
    by_task: Vec<Group>,
    /// The control trials, where a call is a mistake.
    false_calls: Vec<Group>,
    invalid: Vec<Losses>,
    comparisons: Vec<Comparison>,
    sample_sizes: Vec<SampleSize>,
    sample_size_method: &'static str,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
struct Totals {
    total: usize,
    valid: usize,
    invalid: usize,
    /// How many of the valid trials are controls.
    controls: usize,
}

impl Report {
    pub fn new(records: &Records, filters: &[Filter]) -> Result<Self, FilterError> {
        let all = filter::select(&records.trials, filters)?;
        let valid: Vec<&Record> = all.iter().copied().filter(|t| t.defect.is_none()).collect();
        let (controls, ordinary): (Vec<&Record>, Vec<&Record>) =
            valid.iter().partition(|trial| trial.is_control());
        let only_controls = all.iter().all(|trial| trial.is_control());
        let design = Design::of(if only_controls { &controls } else { &ordinary });

        let arm = design::arm_fields(&all);
        let arm_and = |field| [&[field], arm.as_slice()].concat();
        let split_by = |field| {
            let varies = design::varies(&ordinary, field);
            if varies { rates::groups(&ordinary, &arm_and(field)) } else { Vec::new() }
        };
        let invalid = rates::losses(&all, &arm);
        let comparisons = comparisons::compare(&design);
        let warnings = warnings::all(&records.torn_lines, &design, only_controls, &invalid);
        Ok(Self {
            v: 1,
            filters: filters.iter().map(Filter::to_string).collect(),
            trials: Totals {
                total: all.len(),
                valid: valid.len(),
                invalid: all.len() - valid.len(),
                controls: controls.len(),
            },
            arms: rates::groups(&ordinary, &arm),
            by_host: split_by("host"),
            by_task: split_by("task"),
            false_calls: rates::groups(&controls, &arm_and("task")),
            invalid,
            sample_sizes: comparisons::sample_sizes(&comparisons),
            sample_size_method: comparisons::SAMPLE_SIZE_METHOD,
            comparisons,
            warnings,
        })
    }

    pub fn headline(&self) -> String {
        let Totals { total, valid, invalid, controls } = self.trials;
        let scope = match self.filters.as_slice() {
            [] => String::new(),
            filters => format!(" where {}", filters.join(", ")),
        };
        format!(
            "Trials{scope}: {total}. Valid: {valid} (controls: {controls}). Invalid: {invalid}."
        )
    }
}
