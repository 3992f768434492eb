//! Reasons to doubt the figures.

use std::collections::{BTreeMap, BTreeSet};

use super::design::{Combination, Design, Level, group_by};
use super::rates::Losses;
use crate::domain::text::list;
use crate::experiment::records::Record;

/// Fields that should match across arms, each with the factors that change it by design.
const HELD_FIXED: &[(&str, &[&str])] = &[
    ("model", &[]),
    ("first_turn_only", &[]),
    ("subagent", &[]),
    ("host_version", &["host"]),
    ("server_version", &[]),
    ("prompt_hash", &["task"]),
    ("description_hash", &["variant", "host"]),
    ("rule_hash", &["rule_file"]),
    ("limit_seconds", &["task"]),
];

const NOT_INDEPENDENT: &str = "Repeated trials of one condition or host are not independent, so p \
    by trial and the intervals overstate the evidence. Read p by condition and by host beside them.";
const LIST_BYTES: usize = 240;

pub fn all(
    torn_lines: &[usize],
    design: &Design,
    only_controls: bool,
    losses: &[Losses],
) -> Vec<String> {
    let torn = |line| format!("The record on line {line} is torn and was skipped.");
    let mut warnings: Vec<_> = torn_lines.iter().map(torn).collect();
    if design.factors.is_empty() {
        warnings.push("No factor varies among the valid trials, so nothing is compared.".into());
    } else {
        if only_controls {
            warnings
                .push("Every trial is a control, so the comparisons are of false calls.".into());
        }
        warnings.push(NOT_INDEPENDENT.into());
    }
    for factor in &design.factors {
        warnings.extend(confounders(design, factor).iter().map(|difference| {
            format!("The arms of {factor} also differ in {difference}, which may explain a gap.")
        }));
    }
    warnings.extend(uneven_losses(losses));
    warnings
}

/// Anything but `factor` in which the arms of that factor differ.
fn confounders(design: &Design, factor: &str) -> Vec<String> {
    let others = design.factors_besides(factor);
    let mut found = Vec::from_iter(uneven_mix(&design.levels(factor), &others));
    let conditions = group_by(design.trials, &others);
    for (field, _) in HELD_FIXED.iter().filter(|(_, causes)| !causes.contains(&factor)) {
        found.extend(conditions.values().find_map(|trials| uneven_field(trials, factor, field)));
    }
    found
}

/// Names the other factors whose levels are not in the same proportions in every arm.
fn uneven_mix(levels: &BTreeMap<Level, Vec<&Record>>, others: &[&'static str]) -> Option<String> {
    let is_uneven = |fields: &[&'static str]| {
        let mixes: Vec<_> = levels.values().map(|trials| mix(trials, fields)).collect();
        mixes.windows(2).any(|pair| pair[0] != pair[1])
    };
    let mut uneven: Vec<&str> = others.iter().copied().filter(|f| is_uneven(&[f])).collect();
    if uneven.is_empty() && is_uneven(others) {
        uneven = others.to_vec();
    }
    (!uneven.is_empty()).then(|| format!("their mix of {}", uneven.join(", ")))
}

/// Equal fractions give equal quotients, so these compare exactly.
fn mix(trials: &[&Record], fields: &[&'static str]) -> Vec<(Combination, f64)> {
    let share = |group: Vec<&Record>| group.len() as f64 / trials.len() as f64;
    group_by(trials, fields).into_iter().map(|(levels, group)| (levels, share(group))).collect()
}

/// Names the values of `field`, if the arms of one condition did not all have the same ones.
fn uneven_field(condition: &[&Record], factor: &str, field: &str) -> Option<String> {
    let mut by_arm = BTreeMap::<Level, BTreeSet<Level>>::new();
    for trial in condition {
        by_arm.entry(Level::of(trial, factor)).or_default().insert(Level::of(trial, field));
    }
    let distinct: BTreeSet<&BTreeSet<Level>> = by_arm.values().collect();
    (distinct.len() > 1).then(|| {
        let values: BTreeSet<String> =
            distinct.into_iter().flatten().map(Level::to_string).collect();
        format!("{field} ({})", list(&Vec::from_iter(values), LIST_BYTES))
    })
}

fn uneven_losses(arms: &[Losses]) -> Option<String> {
    if arms.windows(2).all(|pair| pair[0].invalid * pair[1].n == pair[1].invalid * pair[0].n) {
        return None;
    }
    let shares: Vec<String> =
        arms.iter().map(|arm| format!("{}/{} in {}", arm.invalid, arm.n, arm.group)).collect();
    Some(format!(
        "The arms lost different shares of their trials to defects ({}), so those that remain \
         may not be comparable.",
        list(&shares, LIST_BYTES)
    ))
}
