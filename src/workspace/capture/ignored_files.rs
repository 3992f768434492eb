//! Ignored files that an attempt wrote and that do not land. They are kept and named.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::diff::Diff;
use crate::domain::mask::Masker;
use crate::sys::files::{self, Durability};
use crate::workspace::blobs::IGNORED_FOLDER;
use crate::workspace::build_artifacts::{is_lock_file, is_rebuildable};
use crate::workspace::checkout::Checkout;
use crate::workspace::disk;
use crate::workspace::error::{Result, warn_about};

/// The limits on what one attempt keeps.
const MAX_FILES: usize = 200;
const MAX_BYTES: u64 = 16 << 20;
/// A warning names a folder that has more files than this, and not the files.
const MAX_NAMED_IN_FOLDER: usize = 3;

pub struct KeptFiles {
    /// The paths of the copies, from the run's folder.
    pub stored: Vec<String>,
    pub warnings: Vec<String>,
    /// Whether the tree may differ from the project by more than the edits.
    pub has_leftovers: bool,
}

pub fn save(
    checkout: &Checkout,
    diff: &Diff,
    run_dir: &Path,
    masker: &Masker,
    attempt: &str,
) -> Result<KeptFiles> {
    let tree = &checkout.tree;
    let mut changed = checkout.changed_packages();
    let copies = checkout.copy_watch.changed(tree);
    let from_setup = checkout.setup_watch.changed(tree);
    let has_leftovers = diff.has_leftovers
        || !(changed.is_empty() && copies.is_empty())
        || checkout.has_lasting_files();
    let landing: HashSet<_> = diff.edits.iter().map(|edit| &edit.path).collect();
    let is_work = |path: &PathBuf| !landing.contains(path) && !is_rebuildable(tree, path);
    let (mut written, removed): (Vec<_>, Vec<_>) =
        from_setup.into_iter().filter(is_work).partition(|path| tree.join(path).is_file());
    changed.retain(|path| !landing.contains(path));
    changed.extend(copies.into_iter().filter(is_work).chain(removed));
    written
        .extend(diff.ignored.iter().filter(|path| is_work(path) && !is_lock_file(path)).cloned());

    let metadata = |path: &Path| tree.join(path).symlink_metadata().ok().filter(|it| it.is_file());
    let size_of = |path: &Path| metadata(path).map_or(u64::MAX, |metadata| metadata.len());
    // A note must not lose its place to the many files of a build.
    let counts = count_by_top(&written);
    written.sort_by_cached_key(|path| (counts[top_of(path)], size_of(path), path.clone()));
    let mut kept = Vec::new();
    let mut stored = Vec::new();
    let mut dropped = diff.packages.clone();
    let mut room = MAX_BYTES;
    for path in written {
        if kept.len() < MAX_FILES
            && size_of(&path) <= room
            && let Some(name) = path.to_str()
            && let Ok(bytes) = fs::read(tree.join(&path))
            && masker.find(&bytes).or(masker.find(name.as_bytes())).is_none()
        {
            let name = format!("{IGNORED_FOLDER}/{attempt}/{name}");
            let mode = files::PRIVATE | metadata(&path).map_or(0, |it| it.mode() & 0o100);
            disk::store(&run_dir.join(&name), &bytes, mode, Durability::Rebuildable)?;
            room = room.saturating_sub(bytes.len() as u64);
            stored.push(name);
            kept.push(path);
        } else {
            dropped.push(path);
        }
    }

    let is_from_setup =
        |path: &PathBuf| checkout.setup_output.iter().any(|it| path.starts_with(it));
    let (from_setup, kept) = kept.into_iter().partition(is_from_setup);
    // The warnings name no item, so that all the items that build the same thing share one.
    let groups = [
        (kept, format!("Written but not merged, since git ignores them. Copies are in {IGNORED_FOLDER}/, beside results_file")),
        (from_setup, format!("Written but not merged, since [workspace] setup made them or their folder. Copies are in {IGNORED_FOLDER}/, beside results_file")),
        (dropped, "Written but neither merged nor kept, since they are installed packages, or ignored by git and too large, a link or secret".into()),
        (changed, "Changed but neither merged nor kept, since they are copies of ignored files or came from [workspace] setup".into()),
        (diff.empty_folders.clone(), "Made or removed but not merged, since they are empty folders".into()),
    ];
    let mut warnings = Vec::new();
    for (paths, text) in groups {
        let mut names = names(&paths, &checkout.source.prefix);
        for name in &mut names {
            masker.mask(name);
        }
        warn_about(&mut warnings, &text, &names);
    }
    Ok(KeptFiles { stored, warnings, has_leftovers })
}

fn top_of(path: &Path) -> &Path {
    path.iter().next().map_or(path, Path::new)
}

fn count_by_top(paths: &[PathBuf]) -> BTreeMap<PathBuf, usize> {
    let mut counts = BTreeMap::new();
    for path in paths {
        *counts.entry(top_of(path).to_owned()).or_default() += 1;
    }
    counts
}

/// The paths from the project, and then the folders that have too many files to name.
fn names(paths: &[PathBuf], prefix: &Path) -> Vec<String> {
    let mut paths: Vec<_> =
        paths.iter().map(|path| path.strip_prefix(prefix).unwrap_or(path).to_owned()).collect();
    paths.sort();
    let mut crowded = count_by_top(&paths);
    crowded.retain(|_, count| *count > MAX_NAMED_IN_FOLDER);
    let single = paths.iter().filter(|path| !crowded.contains_key(top_of(path)));
    let folders = crowded.iter().map(|(top, count)| format!("{count} files in {}/", top.display()));
    single.map(|path| path.display().to_string()).chain(folders).collect()
}
