//! `items_glob`: one item per matching project file, or per folder.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use ignore::WalkBuilder;

use super::table::Table;
use crate::config::Settings;
use crate::domain::item::Item;
use crate::domain::text::{counted, list, shorten};
use crate::plan::items_error::ItemsError;
use crate::workspace::git::branch::tracked_files;

pub(super) const SKIPPED: &str =
    "items_glob skipped credential files, links out of the project or names that are not UTF-8";
/// Ignored folders can be huge, and they are walked only for a count.
const MAX_COUNTED_ENTRIES: usize = 100_000;

pub(super) struct Pattern<'a> {
    /// The pattern, relative to the project.
    text: &'a Path,
    exact: GlobMatcher,
    any_case: GlobMatcher,
}

impl<'a> Pattern<'a> {
    pub fn new(typed: &'a str, project: &Path) -> Result<Self, ItemsError> {
        let text = Path::new(typed.trim()).components().as_path();
        let text = text.strip_prefix(project).or_else(|_| text.strip_prefix(".")).unwrap_or(text);
        if text.is_absolute() || text.iter().any(|part| part == "..") {
            return Err(ItemsError::GlobOutside {
                pattern: shorten(typed, 200).into(),
                project: project.into(),
            });
        }
        let compile = |ignores_case| {
            let text = text.to_string_lossy();
            let glob = GlobBuilder::new(&text)
                .literal_separator(true)
                .case_insensitive(ignores_case)
                .build();
            glob.map(|glob| glob.compile_matcher())
        };
        Ok(Self { text, exact: compile(false)?, any_case: compile(true)? })
    }

    /// The case of an extension does not count, since cameras and Windows write `.JPG`.
    pub fn matches(&self, path: &Path) -> bool {
        let extension = path.extension().unwrap_or_default();
        let respelled = [extension.to_ascii_lowercase(), extension.to_ascii_uppercase()];
        self.any_case.is_match(path)
            && (self.exact.is_match(path)
                || respelled.iter().any(|it| self.exact.is_match(path.with_extension(it))))
    }

    fn fixed_start(&self) -> PathBuf {
        let is_literal =
            |part: &&OsStr| !part.to_string_lossy().contains(['*', '?', '[', '{', '\\']);
        self.text.iter().take_while(is_literal).collect()
    }

    fn max_depth(&self) -> Option<usize> {
        if self.text.to_string_lossy().contains("**") {
            None
        } else {
            Some(self.text.iter().count())
        }
    }

    /// Only folders on the way to the pattern's fixed start, or below it, are entered.
    fn walk(&self, project: &Path) -> WalkBuilder {
        let start = project.join(self.fixed_start());
        let mut walk = WalkBuilder::new(project);
        walk.standard_filters(false).max_depth(self.max_depth()).filter_entry(move |entry| {
            entry.file_name() != ".git"
                && (start.starts_with(entry.path()) || entry.path().starts_with(&start))
        });
        walk
    }
}

pub(super) fn read(table: &mut Table, typed: &str, settings: &Settings) -> Result<(), ItemsError> {
    let project = &settings.project;
    let pattern = Pattern::new(typed, project)?;
    settings.check_not_too_wide(&project.join(pattern.fixed_start()), "walk")?;

    // As in git, no .gitignore above a repository counts, and a tracked file is never ignored.
    let is_in_repository = project.ancestors().any(|dir| dir.join(".git").exists());
    let mut walk = pattern.walk(project);
    walk.git_ignore(true).git_exclude(true).git_global(true);
    walk.parents(is_in_repository).require_git(is_in_repository);
    let tracked = if is_in_repository { tracked_files(project) } else { Vec::new() };
    let walked = walk.build().map(|entry| entry.map(ignore::DirEntry::into_path));
    if typed.trim_end().ends_with('/') {
        return read_folders(table, typed, &pattern, walked.flatten(), &tracked, project);
    }
    let mut seen = BTreeSet::new();
    let mut skipped = Vec::new();
    for path in walked.chain(tracked.iter().map(|path| Ok(project.join(path)))) {
        let path = match path {
            Ok(path) => path,
            Err(error) => {
                table.warnings.push(format!("items_glob could not look everywhere: {error}."));
                continue;
            }
        };
        let relative = path.strip_prefix(project).unwrap_or(&path);
        if !pattern.matches(relative) || !path.is_file() || !seen.insert(relative.to_owned()) {
            continue;
        }
        let real = path.canonicalize().ok();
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
    sort_by_name(table);
    let left_out = left_out(&pattern, &seen, skipped.len(), project);
    if !left_out.is_empty() {
        let files = counted(table.items.len(), "file");
        table.reading = Some(format!("{files}; left out: {}", left_out.join(", ")));
    }
    Ok(())
}

/// A folder that git ignores still counts if it holds a tracked file.
fn read_folders(
    table: &mut Table,
    typed: &str,
    pattern: &Pattern,
    walked: impl Iterator<Item = PathBuf>,
    tracked: &[PathBuf],
    project: &Path,
) -> Result<(), ItemsError> {
    let mut folders: BTreeSet<_> =
        tracked.iter().flat_map(|file| file.ancestors().skip(1)).map(Path::to_owned).collect();
    folders.extend(walked.filter_map(|path| Some(path.strip_prefix(project).ok()?.to_owned())));
    let mut skipped = Vec::new();
    for folder in folders.iter().filter(|it| it.file_name().is_some() && pattern.exact.is_match(it))
    {
        let Ok(real) = project.join(folder).canonicalize() else { continue };
        match folder.to_str() {
            _ if !real.is_dir() => {}
            Some(name) if real.starts_with(project) => table.push(Item::from_text(name))?,
            _ => skipped.push(folder.to_string_lossy().into_owned()),
        }
    }
    table.warn_of(SKIPPED, &skipped);
    if table.items.is_empty() {
        return Err(ItemsError::NoMatch(shorten(typed, 200).into()));
    }
    sort_by_name(table);
    Ok(())
}

/// Numbers go by value, so that chapter 2 comes before chapter 10.
fn sort_by_name(table: &mut Table) {
    fn name(item: &Item) -> &str {
        item.text.as_deref().unwrap_or_default()
    }
    table.items.sort_by(|a, b| alphanumeric_sort::compare_str(name(a), name(b)));
}

/// For each reason, a count of what the pattern reaches and gives no item for.
fn left_out(
    pattern: &Pattern,
    seen: &BTreeSet<PathBuf>,
    skipped_count: usize,
    project: &Path,
) -> Vec<String> {
    let mut ignored = Vec::new();
    let mut other_case = Vec::new();
    let mut links = Vec::new();
    let mut entries = pattern.walk(project).build().flatten();
    for entry in entries.by_ref().take(MAX_COUNTED_ENTRIES) {
        let relative = entry.path().strip_prefix(project).unwrap_or(entry.path());
        let is_match = pattern.any_case.is_match(relative) && !seen.contains(relative);
        let may_hold_matches = pattern.max_depth().is_none_or(|depth| entry.depth() < depth);
        let group = if entry.path_is_symlink() && entry.path().is_dir() && may_hold_matches {
            &mut links
        } else if !is_match || entry.path().is_dir() {
            continue;
        } else if !pattern.matches(relative) {
            &mut other_case
        } else if entry.path().is_file() {
            &mut ignored
        } else {
            &mut links
        };
        group.push(relative.to_string_lossy().into_owned());
    }
    let mut counts = Vec::new();
    for (mut names, reason) in [
        (ignored, "ignored"),
        (other_case, "in another letter case"),
        (links, "linking to a folder or to nothing"),
    ] {
        if !names.is_empty() {
            names.sort();
            counts.push(format!("{} {reason} ({})", names.len(), list(&names, 60)));
        }
    }
    if skipped_count > 0 {
        counts.push(format!("{skipped_count} unsafe to send"));
    }
    if entries.next().is_some() {
        counts.push(format!("any ignored files past the first {MAX_COUNTED_ENTRIES} entries"));
    }
    counts
}
