//! Pytest's failures. Each belongs to the file of its test, whatever its traceback goes through.

use std::collections::VecDeque;

use super::{Locate, Located};

const MAX_KEPT_BYTES: usize = 64 << 10;
const PARTS: [&str; 7] = [
    "test session starts",
    "ERRORS",
    "FAILURES",
    "PASSES",
    "XFAILURES",
    "warnings summary",
    SUMMARY,
];
const SUMMARY: &str = "short test summary info";

#[derive(Default)]
pub struct PytestReader {
    /// The part of pytest's report that the last line was in.
    part: Option<&'static str>,
    /// The tracebacks, which come in the order of the summary's lines.
    errors: VecDeque<String>,
    failures: VecDeque<String>,
    pub found: Vec<Located>,
}

impl PytestReader {
    /// Returns whether the line is pytest's.
    pub fn read(&mut self, line: &str, locate: &mut Locate) -> bool {
        let title = titled(line, '=');
        if let Some(part) = PARTS.into_iter().find(|part| title == Some(part)) {
            self.part = Some(part);
            return true;
        }
        let tracebacks = match self.part {
            Some("ERRORS") => Some(&mut self.errors),
            Some("FAILURES") => Some(&mut self.failures),
            Some(SUMMARY) | None => {
                if self.read_failure(line, locate) {
                    return true;
                }
                None
            }
            Some(_) => None,
        };
        if let Some(tracebacks) = tracebacks {
            if titled(line, '_').is_some_and(|title| !title.starts_with("_ ")) {
                tracebacks.push_back(String::new());
            } else if let Some(last) = tracebacks.back_mut().filter(|it| it.len() < MAX_KEPT_BYTES)
            {
                last.extend(["\n", line]);
            }
            return true;
        }
        let was_inside = self.part.is_some();
        if was_inside && is_last_line(title.unwrap_or(line)) {
            *self = Self { found: std::mem::take(&mut self.found), ..Self::default() };
        }
        was_inside
    }

    fn read_failure(&mut self, line: &str, locate: &mut Locate) -> bool {
        let (rest, tracebacks) = if let Some(rest) = line.strip_prefix("ERROR ") {
            (rest, &mut self.errors)
        } else if let Some(rest) = line.strip_prefix("FAILED ").or_else(|| subtest(line)) {
            (rest, &mut self.failures)
        } else {
            return false;
        };
        let traceback = tracebacks.pop_front().unwrap_or_default();
        let id = test_id(rest);
        let Some(file) = locate(id.split("::").next().unwrap_or(id)) else { return false };
        let message = line[..line.len() - rest.len() + id.len()].to_owned();
        let text = format!("{line}{traceback}");
        self.found.push(Located { file, place: String::new(), message, text });
        true
    }
}

/// The words between two rules of `mark`.
fn titled(line: &str, mark: char) -> Option<&str> {
    let inner = line.strip_prefix(mark)?.strip_suffix(mark)?.trim_matches(mark);
    inner.strip_prefix(' ')?.strip_suffix(' ')
}

/// Such as `3 failed, 1 passed in 0.04s`.
fn is_last_line(line: &str) -> bool {
    let Some((counts, time)) = line.rsplit_once(" in ") else { return false };
    (counts.starts_with(|c: char| c.is_ascii_digit()) || counts == "no tests ran")
        && time.split_once('s').is_some_and(|(seconds, _)| seconds.parse::<f64>().is_ok())
}

fn subtest(line: &str) -> Option<&str> {
    let rest = line.strip_prefix("SUBFAILED")?;
    let before_test = &rest[..rest.find("::")?];
    Some(rest[before_test.rfind([')', ']'])? + 1..].trim_start())
}

/// An id ends before ` - `, but its parameters in brackets may hold that too.
fn test_id(text: &str) -> &str {
    let dash = text.find(" - ").unwrap_or(text.len());
    if !text[..dash].contains('[') {
        return &text[..dash];
    }
    text.find("] - ").map_or(text, |at| &text[..=at])
}
