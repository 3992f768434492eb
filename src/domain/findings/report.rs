//! What a run of `items_command` says. Exit codes alone cannot tell findings from a crash.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::json::{Document, JsonReader};
use super::pytest::PytestReader;
use super::text::{Shapes, TextReader};
use super::{Findings, Locate};

/// What a checker prints when it breaks down, whatever it had reported before.
const CRASH: &str = r"^(?:INTERNALERROR>|error: internal compiler error|Oops! Something went wrong|ruff failed|Traceback \(most recent call last\):|\S*(?::[0-9]+)*:? (?:error: INTERNAL ERROR|internal compiler error: ))";
/// A failure with no place, which `|| true` or a wrapper may have hidden from the exit code.
const ERROR: &str = r"^(?:\S+: )?(?:error|ERROR|fatal|fatal error)(?:\[\w+\]| TS[0-9]+)?: |: (?:command )?not found$";
const COLOURS: &str = r"\x1b(?:\[[0-9;?]*[A-Za-z]|\][^\x07\x1b]*(?:\x07|\x1b\\))";

struct Patterns {
    crash: Regex,
    error: Regex,
    colours: Regex,
    shapes: Shapes,
}

static PATTERNS: LazyLock<Result<Patterns, regex::Error>> = LazyLock::new(|| {
    let [crash, error, colours] = [CRASH, ERROR, COLOURS].map(Regex::new);
    Ok(Patterns { crash: crash?, error: error?, colours: colours?, shapes: Shapes::new()? })
});

/// How the command ended, and what it printed.
pub struct Printed<'a> {
    /// Absent if a signal ended it.
    pub code: Option<i32>,
    pub stdout: &'a str,
    pub stderr: &'a str,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub findings: Findings,
    /// The lines of stdout, if there is no finding.
    pub lines: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error("it broke down, so its findings are not all there")]
    Crash,
    #[error("it failed, and named no finding in a project file")]
    NoFinding,
    #[error(transparent)]
    Pattern(#[from] regex::Error),
}

/// With `is_check`, stdout is a checker's too. Otherwise it may be a list of anything.
pub fn read(printed: &Printed, is_check: bool, locate: &mut Locate) -> Result<Report, ReportError> {
    // A shell gives these codes for a program that cannot run, or that a signal ended.
    let Some(code) = printed.code.filter(|code| !(126..160).contains(code)) else {
        return Err(ReportError::Crash);
    };
    let patterns = PATTERNS.as_ref().map_err(Clone::clone)?;
    let [stdout, stderr] =
        [printed.stdout, printed.stderr].map(|it| patterns.colours.replace_all(it, ""));
    let mut json = JsonReader::default();
    let mut found = Vec::new();
    let mut has_error = false;
    for (output, is_checkers) in [(&stdout, is_check), (&stderr, true)] {
        let stream = Stream::read(output, patterns, &mut json, locate);
        let has_findings = !stream.text.found.is_empty() || !stream.pytest.found.is_empty();
        if stream.has_crash && (is_checkers || has_findings) {
            return Err(ReportError::Crash);
        }
        has_error |= stream.has_error && is_checkers;
        found.extend(stream.text.found.into_iter().chain(stream.pytest.found));
    }
    found.append(&mut json.found);

    // A header is compiled for each file that includes it, and a crate once more for its tests.
    let mut seen = HashSet::new();
    let mut findings = Findings::new();
    for one in found.iter().filter(|one| seen.insert((&one.file, &one.place, &one.message))) {
        findings.entry(one.file.clone()).or_default().push(one.finding());
    }
    if !findings.is_empty() {
        return Ok(Report { findings, lines: Vec::new() });
    }
    let is_silent = stdout.trim().is_empty() && stderr.trim().is_empty();
    if !(code == 0 || (code == 1 && is_silent)) || has_error || json.has_other_failure {
        return Err(ReportError::NoFinding);
    }
    let lines = if json.has_report { Cow::from("") } else { stdout };
    let lines = lines.split(['\n', '\0']).map(str::trim).filter(|line| !line.is_empty());
    Ok(Report { findings, lines: lines.map(str::to_owned).collect() })
}

struct Stream<'a> {
    text: TextReader<'a>,
    pytest: PytestReader,
    has_crash: bool,
    has_error: bool,
}

impl<'a> Stream<'a> {
    fn read(
        output: &str,
        patterns: &'a Patterns,
        json: &mut JsonReader,
        locate: &mut Locate,
    ) -> Self {
        let Patterns { crash, error, shapes, .. } = patterns;
        let text = TextReader::new(shapes);
        let mut stream =
            Self { text, pytest: PytestReader::default(), has_crash: false, has_error: false };
        // JSON is not looked for again in lines that a failed parse has been through.
        let mut lines_without_json = 0;
        let mut rest = output.trim_start_matches('\u{feff}');
        while !rest.is_empty() {
            if lines_without_json == 0 && rest.starts_with('{') {
                let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Document>();
                match values.next().map(|value| value.map(|document| json.read(document, locate))) {
                    Some(Ok(true)) => {
                        rest = &rest[values.byte_offset()..];
                        continue;
                    }
                    Some(Err(cause)) => {
                        lines_without_json = cause.line();
                        stream.has_crash |= cause.is_eof() && rest.contains("\"runs\"");
                    }
                    _ => lines_without_json = rest[..values.byte_offset()].lines().count(),
                }
            }
            lines_without_json = lines_without_json.saturating_sub(1);
            let (line, after) = rest.split_once('\n').unwrap_or((rest, ""));
            rest = after;
            // A progress bar is drawn over, and only what is left of it counts.
            let line = line.trim_end().rsplit('\r').next().unwrap_or_default();
            let is_pytests = stream.pytest.read(line, locate);
            stream.has_crash |=
                if is_pytests { line.starts_with("INTERNALERROR>") } else { crash.is_match(line) };
            if !is_pytests {
                stream.has_error |= error.is_match(line);
                stream.text.read(line, locate);
            }
        }
        stream
    }
}
