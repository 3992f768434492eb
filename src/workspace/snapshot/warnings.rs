//! What a workspace cannot have as the project has it, said before any subagent starts.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::source::Source;
use crate::sys::files;
use crate::workspace::disk::has_extension;
use crate::workspace::error::warn_about;
use crate::workspace::git::command::Git;
use crate::workspace::git::listing::Listing;
use crate::workspace::relocate;

#[rustfmt::skip]
const CODE: &[&str] = &[
    "py", "js", "mjs", "cjs", "ts", "tsx", "rs", "go", "rb", "php", "java", "kt", "c", "h", "cc",
    "cpp", "hpp", "dart", "wasm",
];
/// Nothing runs such files, so a path in them does no harm.
const PROSE: [&str; 7] = ["md", "rst", "log", "jsonl", "ipynb", "html", "csv"];
/// Where a `package.json` says what to load.
const ENTRY_POINTS: [&str; 4] = ["main", "module", "exports", "bin"];

pub fn add(warnings: &mut Vec<String>, source: &Source, listing: &Listing) {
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
        "PATH has links to these ignored programs, which run the original code until verify builds them in the workspace",
        programs.filter(is_absent).collect(),
    );
    warn(
        "These files name the project by its absolute path, which in a workspace still leads to the original; make it relative",
        naming_the_root(source).iter().collect(),
    );
    warn(
        "Git converts these on checkout (filter, eol, ident or encoding), but not in a workspace, so one that a subagent takes from a commit lands as it is stored",
        converted_by_git(source, &listing.files).iter().collect(),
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

fn converted_by_git(source: &Source, files: &BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
    if source.repository.head.is_none() {
        return BTreeSet::new();
    }
    let own = files.iter().filter(|path| path.starts_with(&source.prefix));
    let answer =
        Git::users(&source.root).and_then(|git| git.for_paths(&["check-attr", "--all"], own));
    let answer = answer.unwrap_or_default();
    let fields: Vec<_> = answer.split(|byte| *byte == 0).collect();
    let converted = fields.chunks(3).filter_map(|entry| match entry {
        [_, _, b"unset"] => None,
        [path, b"eol", b"crlf"] | [path, b"filter" | b"ident" | b"working-tree-encoding", _] => {
            Some(PathBuf::from(OsStr::from_bytes(path)))
        }
        _ => None,
    });
    converted.collect()
}

fn naming_the_root(source: &Source) -> Vec<PathBuf> {
    let root = &source.root;
    // One short name, such as /app, is as likely to be a URL's path or a container's folder.
    if root.iter().count() <= 2 {
        return Vec::new();
    }
    let args = ["grep", "-z", "-l", "-I", "--fixed-strings", "-e", &root.to_string_lossy()];
    let mut paths =
        Git::private(&source.store(), root).and_then(|git| git.paths(&args)).unwrap_or_default();
    paths.retain(|path| {
        !has_extension(path, &PROSE)
            && fs::read(root.join(path)).is_ok_and(|bytes| relocate::mentions(&bytes, root))
    });
    paths
}
