//! An experiment's records: one line per trial, and later lines that flag trials as invalid.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::{Map, Value, json};

use crate::store::jsonl;

const VERSION: u64 = 1;

#[derive(Debug, Default)]
pub struct Records {
    pub trials: Vec<Trial>,
    /// The numbers, from 1, of lines that a crash cut short. They are skipped.
    pub torn_lines: Vec<usize>,
}

#[derive(Debug)]
pub struct Trial {
    pub trial_id: String,
    /// Why the trial is invalid: the latest invalidation, else what its own line says.
    pub defect: Option<String>,
    /// The whole line, as written.
    pub fields: Map<String, Value>,
}

#[derive(Debug, thiserror::Error)]
pub enum RecordsError {
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("cannot append to {}: {source}", path.display())]
    Append { path: PathBuf, source: io::Error },
    #[error("{}, line {line}: {fault}", path.display())]
    Line { path: PathBuf, line: usize, fault: LineFault },
    #[error("{} has no trial `{trial_id}`, so nothing was flagged", path.display())]
    UnknownTrial { path: PathBuf, trial_id: String },
}

#[derive(Debug, thiserror::Error)]
pub enum LineFault {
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

impl Trial {
    /// A field by its path, such as `calls.total`. Null counts as absent.
    pub fn get(&self, path: &str) -> Option<&Value> {
        lookup(&self.fields, path)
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
}

pub fn read(path: &Path) -> Result<Records, RecordsError> {
    let bytes =
        fs::read(path).map_err(|source| RecordsError::Read { path: path.into(), source })?;
    let mut reader = Reader::default();
    for (line, text) in (1..).zip(bytes.split(|byte| *byte == b'\n')) {
        reader.add(line, text.trim_ascii_end()).map_err(|fault| RecordsError::Line {
            path: path.into(),
            line,
            fault,
        })?;
    }
    Ok(reader.records)
}

/// Appends a flag for each trial, or none if any of them is unknown.
pub fn invalidate(path: &Path, trial_ids: &[String], defect: &str) -> Result<(), RecordsError> {
    let trials = read(path)?.trials;
    let is_known = |id: &String| trials.iter().any(|trial| trial.trial_id == *id);
    if let Some(unknown) = trial_ids.iter().find(|id| !is_known(id)) {
        return Err(RecordsError::UnknownTrial { path: path.into(), trial_id: unknown.clone() });
    }
    let ts = jiff::Timestamp::now();
    trial_ids.iter().try_for_each(|id| {
        let flag = json!({"v": VERSION, "invalidates": id, "defect": defect, "ts": ts});
        jsonl::append_shared(path, &flag)
            .map_err(|source| RecordsError::Append { path: path.into(), source })
    })
}

#[derive(Default)]
struct Reader {
    records: Records,
    places: HashMap<String, Place>,
}

struct Place {
    index: usize,
    line: usize,
}

impl Reader {
    fn add(&mut self, line: usize, text: &[u8]) -> Result<(), LineFault> {
        if text.is_empty() {
            return Ok(());
        }
        let fields = match serde_json::from_slice(text) {
            Ok(Value::Object(fields)) => fields,
            Ok(_) => return Err(LineFault::NotAnObject),
            // Not only the last line: the next append closes a torn line and carries on.
            Err(error) if error.is_eof() && text.starts_with(b"{") => {
                self.records.torn_lines.push(line);
                return Ok(());
            }
            Err(error) => return Err(LineFault::Syntax(error.column())),
        };
        require(&fields, "v", "1, the only version known here", |v| (*v == VERSION).then_some(()))?;
        if fields.contains_key("invalidates") {
            self.add_flag(&fields)
        } else {
            self.add_trial(line, checked_trial(fields)?)
        }
    }

    fn add_flag(&mut self, fields: &Map<String, Value>) -> Result<(), LineFault> {
        let trial_id = require_text(fields, "invalidates")?;
        let place = self.places.get(&trial_id).ok_or(LineFault::UnknownTrial(trial_id))?;
        self.records.trials[place.index].defect = Some(require_text(fields, "defect")?);
        Ok(())
    }

    fn add_trial(&mut self, line: usize, trial: Trial) -> Result<(), LineFault> {
        let place = Place { index: self.records.trials.len(), line };
        if let Some(earlier) = self.places.insert(trial.trial_id.clone(), place) {
            return Err(LineFault::Duplicate { trial_id: trial.trial_id, first: earlier.line });
        }
        self.records.trials.push(trial);
        Ok(())
    }
}

/// Checks the required fields, so that a missing count is never read as a zero.
fn checked_trial(fields: Map<String, Value>) -> Result<Trial, LineFault> {
    let trial_id = require_text(&fields, "trial_id")?;
    for name in ["host", "task", "variant"] {
        require_text(&fields, name)?;
    }
    require(&fields, "rule_file", "true or false", Value::as_bool)?;
    require(&fields, "repetition", "a whole number", Value::as_u64)?;
    let status = require(&fields, "status", "\"valid\" or \"invalid\"", |status| {
        status.as_str().filter(|status| ["valid", "invalid"].contains(status))
    })?;
    let defect = if status == "valid" {
        for name in ["calls.total", "calls.refused", "calls.launched", "calls.completed"] {
            require(&fields, name, "a whole number", Value::as_u64)?;
        }
        None
    } else {
        Some(require_text(&fields, "defect")?)
    };
    Ok(Trial { trial_id, defect, fields })
}

fn require<'a, T>(
    fields: &'a Map<String, Value>,
    field: &'static str,
    expected: &'static str,
    convert: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<T, LineFault> {
    lookup(fields, field).and_then(convert).ok_or(LineFault::Field { field, expected })
}

fn require_text(fields: &Map<String, Value>, field: &'static str) -> Result<String, LineFault> {
    require(fields, field, "a string", Value::as_str).map(str::to_owned)
}

fn lookup<'a>(fields: &'a Map<String, Value>, path: &str) -> Option<&'a Value> {
    let mut names = path.split('.');
    let outer = fields.get(names.next()?)?;
    names.try_fold(outer, |value, name| value.get(name)).filter(|value| !value.is_null())
}
