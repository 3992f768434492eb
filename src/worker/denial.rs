//! Telling the caller when a failure may come from confinement, and which setting opens the path.

use std::path::{Path, PathBuf};

use super::confinement::Confinement;
use crate::domain::outcome::Verdict;

/// How programs report what Landlock, or a sandbox made of mounts, refuses.
const REFUSALS: [&str; 5] =
    ["permission denied", "eacces", "permissionerror", "read-only file system", "os error 13"];

/// Ends a failure's detail with the setting, if the detail or `printed` tells of a refusal.
pub fn explain(verdict: &mut Verdict, printed: &str, confinement: &Confinement) {
    let Verdict::Failed(failure) = verdict else { return };
    if confinement.writable().is_none() {
        return;
    }
    let is_refusal = |line: &&str| {
        let line = line.to_lowercase();
        REFUSALS.iter().any(|words| line.contains(words))
    };
    let refusals: Vec<_> =
        failure.detail.lines().chain(printed.lines()).filter(is_refusal).collect();
    if refusals.is_empty() {
        return;
    }
    let hidden = &confinement.policy.hidden;
    let in_full = |path: &&PathBuf| refusals.iter().any(|line| names(line, path));
    let by_name = |path: &&PathBuf| {
        let name = Path::new(path.file_name().unwrap_or_default());
        refusals.iter().any(|line| names(line, name))
    };
    let table = format!("[agents.{}]", confinement.subject.agent);
    failure.detail += &match hidden.iter().find(in_full).or_else(|| hidden.iter().find(by_name)) {
        Some(path) => format!(
            "\nIt was confined, and may not read {}. To allow that, add the path to `readable` in {table}.",
            path.display()
        ),
        None => format!(
            "\nIt was confined, and may write only to its workspace, $TMPDIR and package caches. To open another path, add it to `writable` in {table}."
        ),
    };
}

/// Whether the line has the path as a whole, and not as part of a longer name.
fn names(line: &str, path: impl AsRef<Path>) -> bool {
    let path = path.as_ref().to_string_lossy();
    let is_in_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
    line.match_indices(&*path).any(|(at, _)| {
        !line[..at].ends_with(is_in_name) && !line[at + path.len()..].starts_with(is_in_name)
    })
}
