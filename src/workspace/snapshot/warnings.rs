//! What a workspace cannot have as the project has it, said before any subagent starts.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::source::SnapshotInfo;
use crate::sys::files;
use crate::workspace::disk::has_extension;
use crate::workspace::error::warn_about;
use crate::workspace::git::listing::Listing;

#[rustfmt::skip]
const CODE: &[&str] = &[
    "py", "js", "mjs", "cjs", "ts", "tsx", "rs", "go", "rb", "php", "java", "kt", "c", "h", "cc",
    "cpp", "hpp", "dart", "wasm",
];
/// Where a `package.json` says what to load.
const ENTRY_POINTS: [&str; 4] = ["main", "module", "exports", "bin"];

pub fn add(warnings: &mut Vec<String>, source: &SnapshotInfo, listing: &Listing) {
    let provided: HashSet<_> = source.ignored.paths().map(PathBuf::as_path).collect();
    let is_absent = |path: &&PathBuf| !path.ancestors().any(|top| provided.contains(top));
    let is_needed = |path: &&PathBuf| {
        path.starts_with(&source.prefix)
            && (has_extension(path, CODE) || is_entry_point(&source.root.join(path)))
    };
    let programs = source.programs.links.values().filter(|path| !listing.files.contains(*path));
    let mut warn = |text, paths: Vec<&PathBuf>| warn_about(warnings, text, &paths);
    warn(
        "These submodules are not checked out, so they are not in the workspaces",
        listing.missing_submodules.iter().collect(),
    );
    warn(
        "These LFS files are only pointers here, so their content is not in the workspaces",
        listing.lfs_pointers.iter().collect(),
    );
    warn(
        "These untracked files look secret, and are not in the workspaces unless named in [workspace] copy",
        listing.withheld.iter().filter(is_absent).collect(),
    );
    warn(
        "This code is ignored by git, so it is not in the workspaces unless verify builds it or [workspace] copy names it",
        listing.ignored.iter().filter(is_absent).filter(is_needed).collect(),
    );
    warn(
        "PATH has links to these ignored programs, which cannot run in a workspace until verify builds them or [workspace] copy names them",
        programs.filter(is_absent).collect(),
    );
}

/// Whether the package beside `dir` is loaded from `dir`.
fn is_entry_point(dir: &Path) -> bool {
    if !dir.is_dir() {
        return false;
    }
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    let manifest = fs::read(files::parent(dir).join("package.json")).unwrap_or_default();
    let manifest: serde_json::Value = serde_json::from_slice(&manifest).unwrap_or_default();
    ENTRY_POINTS.iter().map(|key| manifest[key].to_string()).any(|paths| {
        paths.contains(&format!("\"{name}/")) || paths.contains(&format!("\"./{name}/"))
    })
}
