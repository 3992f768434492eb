//! Which factors vary in a set of trials, and how the trials fall into groups.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::domain::text::one_line;
use crate::experiment::records::Record;

/// What the experimenter changes. One combination of these is an arm.
const TREATMENTS: [&str; 4] = ["variant", "rule_file", "always_load", "instructions"];
/// Where the arms are tried.
const SETTINGS: [&str; 2] = ["host", "task"];

/// One value of a field. The order puts "on" before "off".
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    On,
    Off,
    Text(String),
    Absent,
}

impl Level {
    pub fn of(trial: &Record, field: &str) -> Self {
        match trial.get(field) {
            Some(Value::Bool(true)) => Self::On,
            Some(Value::Bool(false)) => Self::Off,
            Some(Value::String(text)) => Self::Text(text.clone()),
            Some(other) => Self::Text(other.to_string()),
            None => Self::Absent,
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::On => f.write_str("true"),
            Self::Off => f.write_str("false"),
            Self::Text(text) => f.write_str(&one_line(text, 80)),
            Self::Absent => f.write_str("unrecorded"),
        }
    }
}

impl Serialize for Level {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::On | Self::Off => serializer.serialize_bool(*self == Self::On),
            Self::Text(text) => serializer.serialize_str(text),
            Self::Absent => serializer.serialize_none(),
        }
    }
}

/// The levels that a group of trials shares.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Combination(pub Vec<(&'static str, Level)>);

impl fmt::Display for Combination {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts: Vec<String> =
            self.0.iter().map(|(field, level)| format!("{field}={level}")).collect();
        f.write_str(&parts.join(" "))
    }
}

impl Serialize for Combination {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(field, level)| (field, level)))
    }
}

pub type Groups<'a> = BTreeMap<Combination, Vec<&'a Record>>;

pub fn group_by<'a>(trials: &[&'a Record], fields: &[&'static str]) -> Groups<'a> {
    let mut groups = Groups::new();
    for trial in trials {
        let levels = fields.iter().map(|field| (*field, Level::of(trial, field)));
        groups.entry(Combination(levels.collect())).or_default().push(trial);
    }
    groups
}

/// Whether the trials that record `field` disagree on it.
pub fn varies(trials: &[&Record], field: &str) -> bool {
    let mut values = trials.iter().filter_map(|trial| trial.get(field));
    values.next().is_some_and(|first| values.any(|value| value != first))
}

/// The fields that name an arm: the variant, and any other treatment that varies.
pub fn arm_fields(trials: &[&Record]) -> Vec<&'static str> {
    TREATMENTS.into_iter().filter(|field| *field == "variant" || varies(trials, field)).collect()
}

/// The trials under comparison, and the factors that vary among them.
pub struct Design<'a> {
    pub trials: &'a [&'a Record],
    pub factors: Vec<&'static str>,
}

impl<'a> Design<'a> {
    pub fn of(trials: &'a [&'a Record]) -> Self {
        let candidates = TREATMENTS.into_iter().chain(SETTINGS);
        Self { trials, factors: candidates.filter(|field| varies(trials, field)).collect() }
    }

    /// The fields that make up a condition when `factor` is compared.
    pub fn factors_besides(&self, factor: &str) -> Vec<&'static str> {
        self.factors.iter().copied().filter(|other| *other != factor).collect()
    }

    /// The trials at each recorded level of `factor`.
    pub fn levels(&self, factor: &str) -> BTreeMap<Level, Vec<&'a Record>> {
        let mut levels = BTreeMap::<Level, Vec<&Record>>::new();
        for trial in self.trials {
            levels.entry(Level::of(trial, factor)).or_default().push(trial);
        }
        levels.remove(&Level::Absent);
        levels
    }
}
