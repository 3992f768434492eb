//! Whether the tool was called more often at one level of a factor than at another.

use serde::Serialize;

use super::design::{Design, Level, group_by};
use crate::experiment::records::Record;
use crate::experiment::statistics::{Proportion, fisher_exact, trials_needed};

pub const SAMPLE_SIZE_METHOD: &str = "Per arm, for 80% power at a two-sided 0.05, if the observed \
    rates are the true ones and trials are independent. Normal approximation for two proportions, \
    with Fleiss's continuity correction.";

/// What is counted once. A condition or a host is a hit if any of its trials called.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Trial,
    Condition,
    Host,
}

#[derive(Serialize)]
pub struct Comparison {
    pub factor: &'static str,
    pub unit: Unit,
    pub levels: [Tally; 2],
    pub p: f64,
}

#[derive(Clone, Serialize)]
pub struct Tally {
    pub level: Level,
    #[serde(flatten)]
    pub called: Proportion,
}

#[derive(Serialize)]
pub struct SampleSize {
    pub factor: &'static str,
    pub levels: [Tally; 2],
    /// None when the rates are equal, since no number would do.
    pub trials_per_arm: Option<u64>,
}

pub fn compare(design: &Design) -> Vec<Comparison> {
    design.factors.iter().flat_map(|factor| compare_levels(design, factor)).collect()
}

fn compare_levels(design: &Design, factor: &'static str) -> Vec<Comparison> {
    let units: &[Unit] = match factor {
        "host" => &[Unit::Trial, Unit::Condition],
        _ => &[Unit::Trial, Unit::Condition, Unit::Host],
    };
    let condition = design.factors_besides(factor);
    let tally_by_unit = |(level, trials): (Level, Vec<&Record>)| -> Vec<Tally> {
        let tally = |unit| Tally { level: level.clone(), called: count(&trials, unit, &condition) };
        units.iter().copied().map(tally).collect()
    };
    let levels: Vec<Vec<Tally>> = design.levels(factor).into_iter().map(tally_by_unit).collect();

    let mut comparisons = Vec::new();
    for (index, first) in levels.iter().enumerate() {
        for second in &levels[index + 1..] {
            for ((&unit, a), b) in units.iter().zip(first).zip(second) {
                let p = fisher_exact(a.called, b.called);
                comparisons.push(Comparison { factor, unit, levels: [a.clone(), b.clone()], p });
            }
        }
    }
    comparisons
}

fn count(trials: &[&Record], unit: Unit, condition: &[&'static str]) -> Proportion {
    let fields = match unit {
        Unit::Trial => return trials.iter().map(|trial| trial.called()).collect(),
        Unit::Condition => condition,
        Unit::Host => &["host"],
    };
    group_by(trials, fields).values().map(|group| group.iter().any(|t| t.called())).collect()
}

pub fn sample_sizes(comparisons: &[Comparison]) -> Vec<SampleSize> {
    let size = |Comparison { factor, levels, .. }: &Comparison| SampleSize {
        factor,
        levels: levels.clone(),
        trials_per_arm: trials_needed(levels[0].called, levels[1].called),
    };
    comparisons.iter().filter(|comparison| comparison.unit == Unit::Trial).map(size).collect()
}
