//! `items_glob`: one item per matching project file.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use ignore::WalkBuilder;

use super::table::Table;
use crate::config::Settings;
use crate::domain::item::Item;
use crate::domain::text::shorten;
use crate::plan::items_error::ItemsError;

pub(super) const SKIPPED: &str =
    "items_glob skipped credential files, links out of the project or names that are not UTF-8";

/// Also returns the pattern, relative to the project.
pub(super) fn compile<'a>(
    typed: &'a str,
    project: &Path,
) -> Result<(GlobMatcher, &'a Path), ItemsError> {
    let pattern = Path::new(typed.trim());
    let pattern =
        pattern.strip_prefix(project).or_else(|_| pattern.strip_prefix(".")).unwrap_or(pattern);
    if pattern.is_absolute() || pattern.iter().any(|part| part == "..") {
        return Err(ItemsError::GlobOutside {
            pattern: shorten(typed, 200).into(),
            project: project.into(),
        });
    }
    let glob = GlobBuilder::new(&pattern.to_string_lossy()).literal_separator(true).build();
    Ok((glob?.compile_matcher(), pattern))
}

pub(super) fn read(table: &mut Table, typed: &str, settings: &Settings) -> Result<(), ItemsError> {
    let project = &settings.project;
    let (glob, pattern) = compile(typed, project)?;

    // Only folders on the way to the pattern's fixed start, or below it, are entered.
    let is_literal = |part: &&OsStr| !part.to_string_lossy().contains(['*', '?', '[', '{', '\\']);
    let start = project.join(pattern.iter().take_while(is_literal).collect::<PathBuf>());
    settings.check_not_too_wide(&start, "walk")?;
    let walk = WalkBuilder::new(project)
        .hidden(false)
        .require_git(false)
        .filter_entry(move |entry| {
            entry.file_name() != ".git"
                && (start.starts_with(entry.path()) || entry.path().starts_with(&start))
        })
        .build();
    let mut skipped = Vec::new();
    for entry in walk {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                table.warnings.push(format!("items_glob could not look everywhere: {error}."));
                continue;
            }
        };
        let relative = entry.path().strip_prefix(project).unwrap_or(entry.path());
        if !glob.is_match(relative) || !entry.path().is_file() {
            continue;
        }
        let real = entry.path().canonicalize().ok();
        if real.as_ref().is_some_and(|real| table.is_own_export(real)) {
            continue;
        }
        let is_safe = real
            .is_some_and(|real| real.starts_with(project) && !settings.is_credential_file(&real));
        match relative.to_str() {
            Some(name) if is_safe => table.push(Item::from_text(name))?,
            _ => skipped.push(relative.to_string_lossy().into_owned()),
        }
    }
    skipped.sort();
    table.warn_of(SKIPPED, &skipped);
    if table.items.is_empty() {
        return Err(ItemsError::NoMatch(shorten(typed, 200).into()));
    }
    table.items.sort_by(|a, b| a.text.cmp(&b.text));
    Ok(())
}
