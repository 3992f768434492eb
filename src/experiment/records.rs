//! An experiment's records: one line per trial, and later lines that flag trials as invalid.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::{Map, Value, json};

use crate::store::jsonl;

const VERSION: u64 = 1;

pub type Fields = Map<String, Value>;

#[derive(Debug, Default)]
pub struct Records {
    pub trials: Vec<Record>,
    /// The numbers, from 1, of lines that a crash cut short. They are skipped.
    pub torn_lines: Vec<usize>,
    /// The position in `trials` of each id.
    positions: HashMap<String, usize>,
}

#[derive(Debug)]
pub struct Record {
    pub trial_id: String,
    /// Why the trial is invalid: the latest invalidation, else what its own line says.
    pub defect: Option<String>,
    line: usize,
    fields: Fields,
}

#[derive(Debug, thiserror::Error)]
pub enum RecordsError {
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("cannot append to {}: {source}", path.display())]
    Append { path: PathBuf, source: io::Error },
    #[error("{}, line {line}: {source}", path.display())]
    Line { path: PathBuf, line: usize, source: LineError },
    #[error("{} has no trial `{trial_id}`, so nothing was flagged", path.display())]
    UnknownTrial { path: PathBuf, trial_id: String },
}

#[derive(Debug, thiserror::Error)]
pub enum LineError {
    #[error("broken JSON at column {0}")]
    Syntax(usize),
    #[error("a record must be a JSON object")]
    NotAnObject,
    #[error("`{field}` must be {expected}")]
    Field { field: &'static str, expected: &'static str },
    #[error("trial `{trial_id}` is already on line {first}")]
    Duplicate { trial_id: String, first: usize },
    #[error("it invalidates `{0}`, which is on no earlier line")]
    UnknownTrial(String),
}

impl Record {
    /// A field by its path, such as `calls.total`. Null counts as absent.
    pub fn get(&self, path: &str) -> Option<&Value> {
        let mut names = path.split('.');
        let outer = self.fields.get(names.next()?)?;
        names.try_fold(outer, |value, name| value.get(name)).filter(|value| !value.is_null())
    }

    /// A count by its path; 0 if absent.
    pub fn count(&self, path: &str) -> u64 {
        self.get(path).and_then(Value::as_u64).unwrap_or(0)
    }

    pub fn called(&self) -> bool {
        self.count("calls.total") > 0
    }

    /// Whether calling the tool is the wrong thing to do in this trial.
    pub fn is_control(&self) -> bool {
        self.get("control") == Some(&Value::Bool(true))
    }

    fn require<'a, T>(
        &'a self,
        field: &'static str,
        expected: &'static str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<T, LineError> {
        self.get(field).and_then(convert).ok_or(LineError::Field { field, expected })
    }

    fn require_text(&self, field: &'static str) -> Result<String, LineError> {
        self.require(field, "a string", Value::as_str).map(str::to_owned)
    }
}

pub fn read(path: &Path) -> Result<Records, RecordsError> {
    let bytes =
        fs::read(path).map_err(|source| RecordsError::Read { path: path.into(), source })?;
    let mut records = Records::default();
    for (line, text) in (1..).zip(bytes.split(|byte| *byte == b'\n')) {
        let added = records.add(line, text.trim_ascii_end());
        added.map_err(|source| RecordsError::Line { path: path.into(), line, source })?;
    }
    Ok(records)
}

/// Appends a flag for each trial, or none if any of them is unknown.
pub fn invalidate(path: &Path, trial_ids: &[String], defect: &str) -> Result<(), RecordsError> {
    let known = read(path)?.positions;
    if let Some(unknown) = trial_ids.iter().find(|id| !known.contains_key(*id)) {
        return Err(RecordsError::UnknownTrial { path: path.into(), trial_id: unknown.clone() });
    }
    let ts = jiff::Timestamp::now();
    trial_ids.iter().try_for_each(|id| {
        let flag = json!({"v": VERSION, "invalidates": id, "defect": defect, "ts": ts});
        jsonl::append_shared(path, &flag)
            .map_err(|source| RecordsError::Append { path: path.into(), source })
    })
}

/// The members of a JSON object that are not null.
pub fn without_nulls(object: Value) -> Fields {
    let Value::Object(mut fields) = object else { return Fields::new() };
    fields.retain(|_, value| !value.is_null());
    fields
}

impl Records {
    fn add(&mut self, line: usize, text: &[u8]) -> Result<(), LineError> {
        if text.is_empty() {
            return Ok(());
        }
        let fields = match serde_json::from_slice(text) {
            Ok(Value::Object(fields)) => fields,
            Ok(_) => return Err(LineError::NotAnObject),
            // Any line may be torn, since the next append closes a torn line and carries on.
            Err(error) if error.is_eof() && text.starts_with(b"{") => {
                self.torn_lines.push(line);
                return Ok(());
            }
            Err(error) => return Err(LineError::Syntax(error.column())),
        };
        let mut record = Record { trial_id: String::new(), defect: None, line, fields };
        record.require("v", "1, the only version known here", |v| (*v == VERSION).then_some(()))?;
        if record.fields.contains_key("invalidates") {
            let id = record.require_text("invalidates")?;
            let position = self.positions.get(&id).ok_or(LineError::UnknownTrial(id))?;
            self.trials[*position].defect = Some(record.require_text("defect")?);
            return Ok(());
        }
        record.trial_id = record.require_text("trial_id")?;
        record.defect = checked_defect(&record)?;
        if let Some(earlier) = self.positions.insert(record.trial_id.clone(), self.trials.len()) {
            let first = self.trials[earlier].line;
            return Err(LineError::Duplicate { trial_id: record.trial_id, first });
        }
        self.trials.push(record);
        Ok(())
    }
}

/// Checks the required fields too, so that a missing count is never read as a zero.
fn checked_defect(record: &Record) -> Result<Option<String>, LineError> {
    for name in ["host", "task", "variant"] {
        record.require_text(name)?;
    }
    record.require("rule_file", "true or false", Value::as_bool)?;
    record.require("repetition", "a whole number", Value::as_u64)?;
    let status = record.require("status", "\"valid\" or \"invalid\"", |status| {
        status.as_str().filter(|status| ["valid", "invalid"].contains(status))
    })?;
    if status == "invalid" {
        return record.require_text("defect").map(Some);
    }
    for name in ["calls.total", "calls.refused", "calls.launched", "calls.completed"] {
        record.require(name, "a whole number", Value::as_u64)?;
    }
    Ok(None)
}
