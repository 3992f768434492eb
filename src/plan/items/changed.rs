//! `changed:REF`: one item per file that a branch has changed, with its diff.

use std::collections::HashSet;
use std::path::Path;

use super::glob;
use super::table::Table;
use crate::config::Settings;
use crate::domain::cells::Cells;
use crate::domain::item::{Item, MAX_ITEM_BYTES};
use crate::domain::request::Source;
use crate::domain::text::{head, shorten};
use crate::plan::items_error::ItemsError;
use crate::plan::placeholders::WHOLE_ITEM;
use crate::workspace::git::branch::{Branch, ChangedFile};

const DIFF: &str = "diff";
/// Leaves room for the path, and for the mark of the cut.
const MAX_DIFF_BYTES: usize = MAX_ITEM_BYTES - 8192;

pub(super) fn as_source(typed: &str) -> Option<Source> {
    let rest = typed.trim().strip_prefix("changed:")?.trim();
    let (reference, glob) = rest.split_once(char::is_whitespace).unzip();
    let glob = glob.map(|glob| glob.trim().to_owned());
    Some(Source::Changed { reference: reference.unwrap_or(rest).to_owned(), glob })
}

pub(super) fn read(
    table: &mut Table,
    reference: &str,
    pattern: Option<&str>,
    used_keys: &HashSet<String>,
    settings: &Settings,
) -> Result<(), ItemsError> {
    let project = &settings.project;
    let glob = pattern.map(|typed| glob::Pattern::new(typed, project)).transpose()?;
    settings.check_not_too_wide(project, "walk")?;
    let branch = Branch::since(reference, project)?;
    table.columns = vec![WHOLE_ITEM.into(), DIFF.into()];
    // A deleted file has no real path.
    let real =
        |path: &Path| project.join(path).canonicalize().unwrap_or_else(|_| project.join(path));
    let mut files = branch.changed_files()?;
    files.retain(|file| !table.is_own_export(&real(&file.path)));
    let differing = files.len();
    files.retain(|file| glob.as_ref().is_none_or(|glob| glob.matches(&file.path)));
    let matching = files.len();
    let is_safe = |file: &ChangedFile| {
        let mut paths = file.paths().map(real);
        file.path.to_str().is_some()
            && paths.all(|path| path.starts_with(project) && !settings.is_credential_file(&path))
    };
    let name_of = |file: &ChangedFile| file.path.to_string_lossy().into_owned();
    let (files, skipped): (Vec<_>, Vec<_>) = files.into_iter().partition(is_safe);
    table.check_room_for(files.len())?;
    let mut cut = Vec::new();
    for (name, mut diff) in files.iter().map(name_of).zip(branch.diffs(&files)?) {
        if diff.len() > MAX_DIFF_BYTES {
            // Only whole lines are kept, so that no credential is cut in two before it is masked.
            let end = head(&diff, MAX_DIFF_BYTES).rfind('\n').unwrap_or(0);
            diff.replace_range(end.., "\n[… the rest of this diff was cut …]");
            cut.push(name.clone());
        }
        table.push(Item { cells: Cells::from_iter([&name, &diff]), ..Item::from_text(name) })?;
    }
    table.warn_of(glob::SKIPPED, &skipped.iter().map(name_of).collect::<Vec<_>>());
    table.warn_of("items_glob cut diffs of over 1 MiB", &cut);
    if !table.items.is_empty() && !used_keys.contains(DIFF) {
        table
            .warnings
            .push("The task has no {{diff}}, so subagents get a file's path alone.".into());
    }
    if matching == 0 && differing > 0 {
        table.warnings.push(
            "No changed file matches the pattern. * stays in one folder and ** crosses folders, as in src/** or **/*.py.".into(),
        );
    }
    let differ = if differing == 1 { "file differs" } else { "files differ" };
    let reference = shorten(reference, 80);
    let mut reading = format!("{differing} {differ} from the merge base with {reference}");
    if pattern.is_some() {
        reading += &format!(", {matching} matching the pattern");
    }
    table.reading = Some(reading);
    Ok(())
}
