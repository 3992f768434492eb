//! Findings in SARIF and in cargo's JSON messages.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::{Locate, Located};

/// A base may have a base of its own, and a file may make those a cycle.
const MAX_BASES: usize = 8;

/// A SARIF log has `runs`, and a message of cargo's has `reason`.
#[derive(Deserialize)]
pub struct Document {
    runs: Option<Vec<Run>>,
    reason: Option<String>,
    message: Option<Diagnostic>,
}

#[derive(Default)]
pub struct JsonReader {
    pub found: Vec<Located>,
    /// The output is a report, so its lines are no items.
    pub has_report: bool,
    /// A report tells of a failure that is in no project file.
    pub has_other_failure: bool,
}

impl JsonReader {
    /// Returns whether the document is a report.
    pub fn read(&mut self, document: Document, locate: &mut Locate) -> bool {
        if document.runs.is_none() && document.reason.is_none() {
            return false;
        }
        self.has_report = true;
        for run in document.runs.iter().flatten() {
            self.read_run(run, locate);
        }
        self.found.extend(document.message.and_then(|message| message.located(locate)));
        true
    }

    fn read_run(&mut self, run: &Run, locate: &mut Locate) {
        // A tool that could not start writes no results, where a clean run has an empty list.
        self.has_other_failure |= run.results.is_none()
            || run.invocations.iter().any(|it| it.execution_successful == Some(false));
        for result in run.results.iter().flatten().filter(|result| result.is_open()) {
            let mut places = result.locations.iter().filter_map(|it| it.physical_location.as_ref());
            let Some((file, region)) = places.find_map(|place| {
                Some((locate(&run.path_of(&place.artifact_location)?)?, &place.region))
            }) else {
                self.has_other_failure = true;
                continue;
            };
            let numbers = [region.start_line, region.start_column].into_iter().flatten();
            let place: String = numbers.map(|number| format!(":{number}")).collect();
            let words = [&result.rule_id, &result.message.text].into_iter().flatten();
            let message = words.map(String::as_str).collect::<Vec<_>>().join(" ");
            let level = result.level.as_deref().unwrap_or("warning");
            let text = format!("{file}{place}: {level}: {message}");
            self.found.push(Located { file, place, message, text });
        }
    }
}

#[derive(Deserialize)]
struct Diagnostic {
    level: String,
    message: String,
    rendered: Option<String>,
    spans: Vec<Span>,
}

#[derive(Deserialize)]
struct Span {
    #[serde(default)]
    is_primary: bool,
    file_name: String,
    line_start: u64,
    #[serde(default)]
    column_start: u64,
    expansion: Option<Box<Expansion>>,
}

#[derive(Deserialize)]
struct Expansion {
    span: Span,
}

impl Diagnostic {
    fn located(self, locate: &mut Locate) -> Option<Located> {
        if !["error", "warning"].contains(&self.level.as_str()) {
            return None;
        }
        // What goes wrong inside another crate's macro is mended where the macro is used.
        let primary = self.spans.iter().find(|span| span.is_primary);
        let mut uses = std::iter::successors(primary, |span| Some(&span.expansion.as_ref()?.span));
        let (file, span) = uses.find_map(|span| Some((locate(&span.file_name)?, span)))?;
        let place = format!(":{}:{}", span.line_start, span.column_start);
        let message = format!("{}: {}", self.level, self.message);
        let text = self.rendered.unwrap_or_else(|| format!("{file}{place}: {message}"));
        Some(Located { file, place, message, text })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Run {
    results: Option<Vec<SarifResult>>,
    invocations: Vec<Invocation>,
    artifacts: Vec<Artifact>,
    original_uri_base_ids: HashMap<String, ArtifactLocation>,
}

impl Run {
    fn path_of(&self, location: &ArtifactLocation) -> Option<String> {
        let mut location = match location.uri {
            Some(_) => location,
            None => &self.artifacts.get(usize::try_from(location.index?).ok()?)?.location,
        };
        let mut uri = location.uri.clone()?;
        for _ in 0..MAX_BASES {
            let base =
                location.uri_base_id.as_ref().and_then(|id| self.original_uri_base_ids.get(id));
            match base {
                Some(base) if !uri.starts_with('/') && !uri.starts_with("file:") => location = base,
                _ => break,
            }
            uri.insert_str(0, location.uri.as_deref().unwrap_or_default());
        }
        let path =
            ["file://localhost", "file://", "file:"].iter().find_map(|it| uri.strip_prefix(it));
        Some(percent_decode_str(path.unwrap_or(&uri)).decode_utf8_lossy().into_owned())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Invocation {
    execution_successful: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Artifact {
    location: ArtifactLocation,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SarifResult {
    rule_id: Option<String>,
    level: Option<String>,
    kind: Option<String>,
    baseline_state: Option<String>,
    message: Message,
    locations: Vec<Location>,
    suppressions: Option<Vec<Suppression>>,
}

impl SarifResult {
    fn is_open(&self) -> bool {
        let is_accepted = |it: &Suppression| it.status.as_deref().is_none_or(|it| it == "accepted");
        self.kind.as_deref().is_none_or(|kind| kind == "fail")
            && self.baseline_state.as_deref() != Some("absent")
            && !self.suppressions.iter().flatten().any(is_accepted)
    }
}

#[derive(Default, Deserialize)]
struct Message {
    text: Option<String>,
}

#[derive(Deserialize)]
struct Suppression {
    status: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Location {
    physical_location: Option<PhysicalLocation>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PhysicalLocation {
    artifact_location: ArtifactLocation,
    region: Region,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ArtifactLocation {
    uri: Option<String>,
    uri_base_id: Option<String>,
    index: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Region {
    start_line: Option<u64>,
    start_column: Option<u64>,
}
