//! Telling the ignored files that are an item's work from those that a build left behind.

use std::collections::{BTreeSet, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::diff::{Diff, Edit};
use crate::workspace::build_artifacts::{is_binary, is_build_output, is_lock_file, is_rebuildable};
use crate::workspace::checkout::Checkout;
use crate::workspace::disk::{content_of, has_extension};
use crate::workspace::error::Result;
use crate::workspace::protect::Protected;
use crate::workspace::task_text::{names_file, names_folder};

/// More new files than this, which no task names, come from a build.
const MAX_UNNAMED_FILES: usize = 200;
#[rustfmt::skip]
const DOCUMENTS: &[&str] = &[
    "md", "txt", "rst", "html", "csv", "tsv", "json", "jsonl", "yaml", "yml", "pdf", "svg", "png",
    "docx", "xlsx",
];

/// Ignored files, by their paths from the root.
#[derive(Default)]
pub struct Outputs {
    /// The files that land.
    pub to_land: BTreeSet<PathBuf>,
    /// The files that land only if `verify` needs them.
    pub to_land_if_needed: Vec<PathBuf>,
}

/// `known` are the paths that an earlier attempt or check has shown to be work.
pub fn find(
    checkout: &Checkout,
    diff: &Diff,
    task: &str,
    known: &BTreeSet<PathBuf>,
    protected: &Protected,
) -> Result<Outputs> {
    let tree = &checkout.tree;
    let mut outputs =
        Outputs { to_land: moved_files(checkout, diff)?, to_land_if_needed: Vec::new() };
    let (compiled, others): (Vec<_>, Vec<_>) =
        diff.ignored.iter().partition(|path| is_rebuildable(tree, path));
    outputs.to_land.extend(diff.ignored.iter().filter(|path| known.contains(*path)).cloned());
    // An ignored folder with compiled files in it belongs to a build, whatever its name.
    let build_folders: HashSet<_> = compiled
        .iter()
        .flat_map(|path| path.ancestors())
        .filter(|dir| diff.ignored_folders.contains(*dir))
        .collect();
    let deleted = diff.edits.iter().filter(|edit| edit.new.is_none());
    let deleted_names: HashSet<_> = deleted.map(|edit| edit.path.file_name()).collect();
    let has_other_work = diff.edits.iter().any(|edit| edit.new.is_some());
    let mut documents = Vec::new();
    for path in others {
        let Ok(inside) = path.strip_prefix(&checkout.source.prefix) else { continue };
        if path.to_str().is_none() || outputs.to_land.contains(path) || protected.covers(inside) {
            continue;
        }
        let is_named = names_file(task, inside);
        let is_built = is_build_output(inside)
            || is_lock_file(path)
            || path.ancestors().any(|dir| build_folders.contains(dir));
        let is_sole_work = !has_other_work && has_extension(path, DOCUMENTS);
        if (is_built && !is_named) || is_program(&tree.join(path)) {
            continue;
        }
        let is_certain = if is_built {
            is_sole_work
        } else {
            is_named
                || inside.ancestors().skip(1).any(|dir| names_folder(task, dir))
                || deleted_names.contains(&path.file_name())
        };
        if is_certain {
            outputs.to_land.insert(path.clone());
        } else if is_sole_work {
            documents.push(path.clone());
        } else {
            outputs.to_land_if_needed.push(path.clone());
        }
    }
    if documents.len() + outputs.to_land_if_needed.len() > MAX_UNNAMED_FILES {
        outputs.to_land_if_needed.clear();
    } else {
        outputs.to_land.extend(documents);
    }
    Ok(outputs)
}

fn is_program(file: &Path) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.mode() & 0o100 != 0) && is_binary(file)
}

/// The ignored files that hold what the edits delete. No build would make those files again.
fn moved_files(checkout: &Checkout, diff: &Diff) -> Result<BTreeSet<PathBuf>> {
    let deleted: Vec<_> = diff.edits.iter().filter(|edit| edit.new.is_none()).collect();
    let mut lost: HashSet<_> = deleted.iter().copied().map(Edit::old_bytes).collect();
    // A deletion's new side is empty, so this also takes out empty files.
    for edit in &diff.edits {
        lost.remove(edit.new_bytes());
    }
    if lost.is_empty() {
        return Ok(BTreeSet::new());
    }
    let tree = &checkout.tree;
    let mut in_packages = checkout.changed_packages();
    for top in diff.packages.iter().chain(&diff.ignored_packages) {
        in_packages.extend(checkout.files_below(top, |_| false)?);
    }
    // A package may well hold a copy of a file that the project no longer vendors.
    let identities: HashSet<_> =
        deleted.iter().filter_map(|edit| checkout.inventory.identity(&edit.path)).collect();
    in_packages.retain(|path| {
        let metadata = tree.join(path).symlink_metadata();
        metadata.is_ok_and(|it| identities.contains(&(it.ino(), (it.mtime(), it.mtime_nsec()))))
    });
    let mut found: BTreeSet<_> = diff.ignored.iter().cloned().chain(in_packages).collect();
    found.extend(checkout.copy_watch.changed(tree));
    found.extend(checkout.setup_watch.changed(tree));
    let sizes: HashSet<_> = lost.iter().map(|bytes| bytes.len() as u64).collect();
    found.retain(|path| {
        let full = tree.join(path);
        full.symlink_metadata().is_ok_and(|metadata| sizes.contains(&metadata.len()))
            && content_of(&full).is_ok_and(|bytes| lost.contains(&bytes[..]))
    });
    Ok(found)
}
