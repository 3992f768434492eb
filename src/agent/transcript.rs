//! Where a CLI keeps a conversation, and where it looks for one to resume.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::domain::template;

/// Gemini CLI puts this much of a session's id in a file's name.
const SHORT_ID_BYTES: usize = 8;

/// A preset's `[conversation]`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    pub files: Vec<String>,
    pub folder: String,
    pub import: Vec<String>,
    /// The `type` of each record that resuming does not need.
    pub leave_out: Vec<String>,
    pub usage_is_cumulative: bool,
}

impl Rules {
    pub fn needs(&self, record: &Value) -> bool {
        !self.leave_out.iter().any(|kind| record["type"] == *kind)
    }
}

/// The JSON values in each of a conversation's files, by file name.
pub type Files = BTreeMap<String, Vec<Value>>;

/// The paths of [`Rules`], filled in for one launch.
#[derive(Default)]
pub struct TranscriptPaths {
    patterns: Vec<Vec<Segment>>,
    pub folder: PathBuf,
    /// Arguments that load the folder's files into the CLI, if it has to be told.
    pub import: Vec<String>,
}

enum Segment {
    Exact(String),
    /// What comes before and after a `*`.
    Wildcard(String, String),
}

impl TranscriptPaths {
    /// A pattern is split before it is filled, so that a `*` in a folder's name is no wildcard.
    pub fn new(rules: &Rules, fill: impl Fn(&str) -> String) -> Self {
        let part = |text: &str| match text.split_once('*') {
            Some((start, end)) => Segment::Wildcard(fill(start), fill(end)),
            None => Segment::Exact(fill(text)),
        };
        let pattern = |text: &String| text.split('/').map(part).collect();
        Self {
            patterns: rules.files.iter().map(pattern).collect(),
            folder: fill(&rules.folder).into(),
            import: rules.import.iter().map(|arg| fill(arg)).collect(),
        }
    }

    /// The files of that session. With no usable id, a pattern that needs one matches nothing.
    pub fn find(&self, session: Option<&str>) -> Vec<PathBuf> {
        let session = session.filter(|id| is_id(id));
        let fill = |text: &str| {
            template::fill(text, |name| match name {
                "session" => Some(session?.into()),
                "session|short" => Some(session?[..SHORT_ID_BYTES].into()),
                _ => None,
            })
        };
        let descend = |folders: Vec<PathBuf>, part: &Segment| match part {
            Segment::Exact(name) => folders.iter().map(|folder| folder.join(fill(name))).collect(),
            Segment::Wildcard(start, end) => {
                let start = fill(start);
                let end = fill(end);
                let fits =
                    |name: &str| name.strip_prefix(&start).is_some_and(|r| r.ends_with(&end));
                let entries = folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten();
                entries
                    .flatten()
                    .filter(|entry| entry.file_name().to_str().is_some_and(fits))
                    .map(|entry| entry.path())
                    .collect()
            }
        };
        let matches = |pattern: &Vec<Segment>| pattern.iter().fold(vec!["/".into()], descend);
        let found = self.patterns.iter().flat_map(matches);
        found.filter(|path| path.symlink_metadata().is_ok_and(|meta| meta.is_file())).collect()
    }
}

/// A session id comes from the agent's output and goes into paths and arguments, so it is checked.
pub fn is_id(session: &str) -> bool {
    session.len() >= SHORT_ID_BYTES
        && session.starts_with(|c: char| c.is_ascii_alphanumeric())
        && session.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}
