//! `protect` patterns that match nothing, and would match with a small correction.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::error::PlanError;
use crate::domain::template;
use crate::domain::text::{list, shorten};
use crate::workspace::protect::{self, Protected};

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];
const MAX_CORRECTIONS: usize = 40;

/// Refuses a near miss. Any other pattern that matches nothing is taken to forbid new files, and the
/// warning that is returned says so.
pub fn check_protect(patterns: &[String], project: &Path) -> Result<Option<String>, PlanError> {
    if patterns.is_empty() {
        return Ok(None);
    }
    let widened = |pattern: &String| template::fill(pattern, |_| Some("*".into()));
    let paths = protect::project_paths(project);
    let matches = |pattern: &str| -> Vec<&PathBuf> {
        match Protected::new(&[pattern.to_owned()], project) {
            Ok(protected) => paths.iter().filter(|path| protected.covers(path)).collect(),
            Err(_) => Vec::new(),
        }
    };
    let covered: BTreeSet<_> = patterns.iter().flat_map(|it| matches(&widened(it))).collect();
    let mut unmatched = Vec::new();
    for typed in patterns {
        let pattern = widened(typed);
        if project.join(typed).exists() || !matches(&pattern).is_empty() {
            continue;
        }
        // A list such as `test/**` and `tests/**` already covers what the correction would.
        let covers_more = |correction: &String| {
            matches(correction)
                .iter()
                .any(|path| !covered.contains(path) && project.join(path).is_file())
        };
        let corrections = corrections(pattern.trim(), &paths, project);
        if let Some(meant) = corrections.into_iter().take(MAX_CORRECTIONS).find(covers_more) {
            return Err(PlanError::ProtectNearMiss { typed: shorten(typed, 200).into(), meant });
        }
        if pattern == *typed {
            unmatched.push(typed);
        }
    }
    if unmatched.is_empty() {
        return Ok(None);
    }
    Ok(Some(format!(
        "These protect patterns match no file in the project, so they only forbid new ones: {}.",
        list(&unmatched, 200)
    )))
}

fn corrections(pattern: &str, paths: &[PathBuf], project: &Path) -> Vec<String> {
    let names: BTreeSet<_> = paths.iter().filter_map(|path| path.file_name()?.to_str()).collect();
    let extensions: BTreeSet<_> =
        paths.iter().filter_map(|path| path.extension()?.to_str()).collect();
    let parts: Vec<_> = pattern.split('/').collect();
    let mut corrections = Vec::new();
    for (at, part) in parts.iter().enumerate() {
        let with = |new: &str| [&parts[..at], &[new], &parts[at + 1..]].concat().join("/");
        if !part.contains(WILDCARDS) && !project.join(parts[..=at].join("/")).exists() {
            corrections.extend(names.iter().filter(|name| is_near(part, name)).map(|it| with(it)));
        } else if let Some((stem, typed)) = part.rsplit_once('.') {
            let near =
                extensions.iter().filter(|it| typed.len().max(it.len()) > 3 && is_near(typed, it));
            corrections.extend(near.map(|extension| with(&format!("{stem}.{extension}"))));
        }
    }
    corrections.push(pattern.replace('\\', "/"));
    if !pattern.contains('{') {
        let listed = pattern.split([',', ';', ' ']).filter(|part| !part.is_empty());
        corrections.extend(listed.map(str::to_owned));
    }
    if let Some((folder, name)) = pattern.rsplit_once('/') {
        corrections.push(format!("{folder}/**/{name}"));
        corrections.push(format!("**/{}", pattern.trim_start_matches("./")));
    }
    corrections
}

fn is_near(typed: &str, name: &str) -> bool {
    let key = |text: &str| text.trim_matches(['_', '.']).to_lowercase();
    let typed_key = key(typed);
    let name_key = key(name);
    let max_distance = match typed_key.len().min(name_key.len()) {
        0 => return false,
        1..3 => 0,
        3..8 => 1,
        _ => 2,
    };
    typed != name
        && typed_key.len().abs_diff(name_key.len()) <= max_distance
        && strsim::osa_distance(&typed_key, &name_key) <= max_distance
}
