//! `protect`: paths that subagents may not change.

use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use crate::sys::names;

pub struct Protected(GlobSet);

impl Protected {
    /// A pattern that misses protects nothing, so patterns are read generously: one with no slash
    /// matches at any depth, a folder covers all below it, a link covers its target, and brackets
    /// also stand for themselves. Case counts only where the project's disk counts it.
    pub fn new(patterns: &[String], project: &Path) -> Result<Self, globset::Error> {
        let mut set = GlobSetBuilder::new();
        let ignores_case = !patterns.is_empty() && names::ignores_case(project);
        let glob = |pattern: &str| {
            GlobBuilder::new(pattern).literal_separator(true).case_insensitive(ignores_case).build()
        };
        for typed in patterns.iter().map(|typed| typed.trim()) {
            let path = Path::new(typed);
            let relative = cleaned(path.strip_prefix(project).unwrap_or(path));
            let anywhere = if typed.trim_end_matches('/').contains('/') { "" } else { "**/" };
            let own = format!("{anywhere}{}", relative.display());
            let resolved =
                through_links(path, project).or_else(|| through_links(&relative, project));
            for pattern in [own].into_iter().chain(resolved) {
                match glob(&pattern) {
                    Ok(glob) => _ = set.add(glob),
                    Err(_) if project.join(&relative).exists() => {}
                    Err(error) => return Err(error),
                }
                if let Ok(literal) = glob(&with_literal_brackets(&pattern)) {
                    set.add(literal);
                }
            }
        }
        set.build().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|path| self.0.is_match(path))
    }
}

/// The project's files and folders that are not ignored, from its top.
pub fn project_paths(project: &Path) -> Vec<PathBuf> {
    let mut walk = ignore::WalkBuilder::new(project);
    walk.hidden(false).parents(false).ignore(false).require_git(false);
    let entries = walk.filter_entry(|entry| entry.file_name() != ".git").build().flatten();
    entries.filter_map(|entry| Some(entry.path().strip_prefix(project).ok()?.to_owned())).collect()
}

/// Whether a pattern names a place elsewhere on the machine. `/tests` may mean the project's own.
pub fn is_outside(typed: &str, project: &Path) -> bool {
    let path = Path::new(typed.trim());
    let is_elsewhere = |top| Path::new("/").join(top).exists() && !project.join(top).exists();
    path.is_absolute()
        && path.iter().nth(1).is_some_and(is_elsewhere)
        && through_links(path, project).is_none()
}

/// Removes `.`, `..` and needless slashes, which an item's value may bring.
fn cleaned(path: &Path) -> PathBuf {
    let mut cleaned = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir if cleaned.file_name().is_some() => _ = cleaned.pop(),
            Component::ParentDir | Component::Normal(_) => cleaned.push(part),
            Component::CurDir | Component::RootDir | Component::Prefix(_) => {}
        }
    }
    cleaned
}

/// The pattern from the project's top, with the links resolved in as much of it as exists.
fn through_links(pattern: &Path, project: &Path) -> Option<String> {
    let full = project.join(pattern);
    let (start, real) = full.ancestors().find_map(|dir| Some((dir, dir.canonicalize().ok()?)))?;
    let inside = globset::escape(real.strip_prefix(project).ok()?.to_str()?);
    let whole = cleaned(&Path::new(&inside).join(full.strip_prefix(start).ok()?));
    Some(whole.to_str()?.to_owned())
}

fn with_literal_brackets(pattern: &str) -> String {
    let literal = |c: char| if "[]{}".contains(c) { format!("[{c}]") } else { c.to_string() };
    pattern.chars().map(literal).collect()
}
