//! What `doctor` found, in the order in which it checked.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::domain::wire_name;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Warn,
    Fail,
}

#[derive(Serialize, Deserialize)]
pub struct Finding {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    check: String,
    status: Level,
    pub detail: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub fix: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let host = self.host.as_ref().map(|host| format!("{host} ")).unwrap_or_default();
        write!(f, "{:4}  {host}{}: {}", wire_name(self.status), self.check, self.detail)?;
        if self.fix.is_empty() { Ok(()) } else { write!(f, "\n      Fix: {}", self.fix) }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn ok(&mut self, check: &str, detail: impl ToString) {
        self.add(Level::Ok, check, detail.to_string(), String::new());
    }

    pub fn warn(&mut self, check: &str, detail: impl ToString, fix: impl ToString) {
        self.add(Level::Warn, check, detail.to_string(), fix.to_string());
    }

    pub fn fail(&mut self, check: &str, detail: impl ToString, fix: impl ToString) {
        self.add(Level::Fail, check, detail.to_string(), fix.to_string());
    }

    fn add(&mut self, status: Level, check: &str, detail: String, fix: String) {
        self.0.push(Finding { host: None, check: check.into(), status, detail, fix });
    }

    pub fn has_failure(&self) -> bool {
        self.0.iter().any(|finding| finding.status == Level::Fail)
    }
}
