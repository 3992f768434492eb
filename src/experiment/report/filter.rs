//! `--where FIELD=VALUE`.

use std::fmt;
use std::str::FromStr;

use serde_json::Value;

use crate::experiment::records::Record;

#[derive(Debug, Clone)]
pub struct Filter {
    field: String,
    value: String,
}

#[derive(Debug, thiserror::Error)]
pub enum FilterError {
    #[error("expected FIELD=VALUE, such as host=qwen")]
    Syntax,
    #[error("no trial has the field `{0}`")]
    UnknownField(String),
    #[error("no trial matches")]
    NoMatch,
}

impl FromStr for Filter {
    type Err = FilterError;

    fn from_str(text: &str) -> Result<Self, FilterError> {
        let parts = text.split_once('=').filter(|(field, _)| !field.is_empty());
        let (field, value) = parts.ok_or(FilterError::Syntax)?;
        Ok(Self { field: field.into(), value: value.into() })
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}={}", self.field, self.value)
    }
}

impl Filter {
    /// The field as it stands after invalidations and defaults.
    fn found_in(&self, trial: &Record) -> Option<Value> {
        match self.field.as_str() {
            "status" if trial.defect.is_some() => Some("invalid".into()),
            "defect" => trial.defect.as_deref().map(Value::from),
            "control" => Some(trial.is_control().into()),
            field => trial.get(field).cloned(),
        }
    }

    fn matches(&self, trial: &Record) -> bool {
        match self.found_in(trial) {
            Some(Value::String(text)) => text == self.value,
            Some(Value::Number(number)) if number.is_f64() => {
                number.as_f64() == self.value.parse().ok()
            }
            Some(other) => self.value.parse::<Value>().is_ok_and(|wanted| wanted == other),
            None => false,
        }
    }
}

/// The trials that match on every field. Several values for one field are alternatives.
pub fn select<'a>(
    trials: &'a [Record],
    filters: &[Filter],
) -> Result<Vec<&'a Record>, FilterError> {
    let is_unknown = |filter: &&Filter| trials.iter().all(|trial| filter.found_in(trial).is_none());
    if let Some(unknown) = filters.iter().find(is_unknown) {
        return Err(FilterError::UnknownField(unknown.field.clone()));
    }
    let passes = |trial: &Record, field: &str| {
        filters.iter().any(|filter| filter.field == field && filter.matches(trial))
    };
    let selected: Vec<&Record> = trials
        .iter()
        .filter(|trial| filters.iter().all(|filter| passes(trial, &filter.field)))
        .collect();
    if selected.is_empty() && !filters.is_empty() {
        Err(FilterError::NoMatch)
    } else {
        Ok(selected)
    }
}
