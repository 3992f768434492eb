//! Writing commits as the user's own `git commit` would: with their identity, filters and signature.
//!
//! Each git process costs more than a commit does, so many files and commits share one.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::base::BaseTree;
use crate::domain::changes::{FileChange, Version};
use crate::sys::files;
use crate::workspace::blobs::Blobs;
use crate::workspace::disk::{make_folder, remove_tree};
use crate::workspace::error::{Conflict, Result, WorkspaceError};
use crate::workspace::git::command::{join_paths, split_paths};

/// Fast-import needs a ref to commit to. This one is reset at the end, so it is never written.
const SCRATCH_REF: &str = "refs/parallel-subagents/scratch";
const CONVERSIONS: [&str; 3] = ["filter", "ident", "working-tree-encoding"];

pub struct NewCommit<'a> {
    pub message: String,
    /// In order, with paths from the project.
    pub changes: Vec<&'a FileChange>,
}

/// By path from the top and by the run's blob, the id of what git stores for it.
type Stored<'a> = HashMap<(PathBuf, &'a str), String>;

/// Returns the ids of the commits, each of which follows the one before. No ref changes.
pub fn write_commits(
    base: &BaseTree,
    prefix: &Path,
    blobs: &Blobs,
    parent: &str,
    commits: &[NewCommit],
) -> Result<Vec<String>> {
    let changes = commits.iter().flat_map(|commit| &commit.changes);
    let files: Vec<_> =
        changes.filter_map(|it| Some((prefix.join(&it.path), it.new.as_ref()?))).collect();
    let converted = convert(base, blobs, &files)?;
    let author = base.git()?.line(&["var", "GIT_AUTHOR_IDENT"])?;
    let committer = base.git()?.line(&["var", "GIT_COMMITTER_IDENT"])?;
    let mut stream = Vec::new();
    for (NewCommit { message, changes }, mark) in commits.iter().zip(1..) {
        stream.extend(
            format!("commit {SCRATCH_REF}\nmark :{mark}\nauthor {author}\ncommitter {committer}\n")
                .bytes(),
        );
        add_data(&mut stream, message.as_bytes());
        if mark == 1 {
            stream.extend(format!("from {parent}\n").bytes());
        }
        // A deletion goes first, since a file may take a folder's place, unless the commit adds that file too.
        let last: HashMap<_, _> = changes.iter().map(|change| (&change.path, *change)).collect();
        let mut changes: Vec<_> = last.into_values().collect();
        changes.sort_by_key(|change| (change.new.is_some(), &change.path));
        for change in changes {
            let path = prefix.join(&change.path);
            let name = quoted(&path);
            let Some(new) = &change.new else {
                stream.extend(format!("D {name}\n").bytes());
                continue;
            };
            let id = converted.get(&(path, new.blob.as_str()));
            stream.extend(
                format!("M {} {} {name}\n", new.git_mode(), id.map_or("inline", |id| id)).bytes(),
            );
            if id.is_none() {
                add_data(&mut stream, &blobs.get(&new.blob)?);
            }
        }
        stream.extend(format!("\nget-mark :{mark}\n").bytes());
    }
    stream.extend(format!("reset {SCRATCH_REF}\n\ndone\n").bytes());
    let printed = base.git()?.feed(&["fast-import", "--quiet", "--done"], &stream)?;
    let ids: Vec<_> = String::from_utf8_lossy(&printed).lines().map(str::to_owned).collect();
    if base.git()?.line(&["config", "--type=bool", "--default=false", "commit.gpgSign"])? != "true"
    {
        return Ok(ids);
    }

    // Only commit-tree can sign, so it writes each commit again.
    let mut signed = Vec::<String>::new();
    for (id, commit) in ids.iter().zip(commits) {
        let tree = format!("{id}^{{tree}}");
        let args = ["commit-tree", "-S", &tree, "-p", signed.last().map_or(parent, |last| last)];
        let printed = base.git()?.feed(&args, commit.message.as_bytes())?;
        signed.push(String::from_utf8_lossy(&printed).trim().to_owned());
    }
    Ok(signed)
}

fn add_data(stream: &mut Vec<u8>, bytes: &[u8]) {
    stream.extend(format!("data {}\n", bytes.len()).bytes());
    stream.extend(bytes);
    stream.push(b'\n');
}

/// Every byte is escaped, so that no name can be read as a command.
fn quoted(path: &Path) -> String {
    let bytes = path.as_os_str().as_bytes().iter();
    format!("\"{}\"", bytes.map(|byte| format!("\\{byte:03o}")).collect::<String>())
}

/// Has git add the files that it may store in another form: those with a filter, or with a carriage return.
fn convert<'a>(
    base: &BaseTree,
    blobs: &Blobs,
    files: &[(PathBuf, &'a Version)],
) -> Result<Stored<'a>> {
    let paths = files.iter().map(|(path, _)| path);
    let attributes = base.git()?.for_paths(&[&["check-attr"], &CONVERSIONS[..]].concat(), paths)?;
    let attributes = split_paths(&attributes);
    let is_set =
        |entry: &&[PathBuf]| entry.last().is_some_and(|it| it != "unspecified" && it != "unset");
    let filtered: HashSet<_> = attributes.chunks(3).filter(is_set).map(|entry| &entry[0]).collect();
    // A path has one content at a time, so its further versions go into further waves.
    let mut waves = Vec::<Vec<_>>::new();
    let mut versions = HashMap::new();
    for (path, version) in files.iter().filter(|(_, version)| !version.is_link()) {
        if filtered.contains(path) || blobs.get(&version.blob)?.contains(&b'\r') {
            let wave = versions.entry(path).and_modify(|count| *count += 1).or_insert(0);
            waves.resize_with(waves.len().max(*wave + 1), Vec::new);
            waves[*wave].push((path, version.blob.as_str()));
        }
    }
    let mut stored = Stored::new();
    for wave in waves {
        let ids = add_in_place(base, blobs, &wave)?;
        for (path, blob) in wave {
            let id =
                ids.get(path).ok_or_else(|| Conflict::Forbidden.at(&path.to_string_lossy()))?;
            stored.insert((path.clone(), blob), id.clone());
        }
    }
    Ok(stored)
}

/// A filter may be a script of the project's, and line ends depend on what the index has. So the
/// files are added where they belong, and the base is then put back as it was.
fn add_in_place(
    base: &BaseTree,
    blobs: &Blobs,
    files: &[(&PathBuf, &str)],
) -> Result<HashMap<PathBuf, String>> {
    let aside = tempfile::tempdir_in(base.folder.with_file_name(""))
        .map_err(WorkspaceError::at(&base.folder))?;
    let mut written = Vec::new();
    let mut add = || {
        for (number, (path, blob)) in files.iter().enumerate() {
            let full = base.folder.join(path);
            // What is in the way, or else the first folder that has to be made.
            let mut ancestors: Vec<_> = full.ancestors().take(path.iter().count()).collect();
            ancestors.reverse();
            let is_folder = |dir: &&Path| dir.symlink_metadata().is_ok_and(|it| it.is_dir());
            let top = ancestors.into_iter().find(|it| !is_folder(it)).unwrap_or(&full).to_owned();
            let kept = aside.path().join(number.to_string());
            if top.symlink_metadata().is_ok() {
                fs::rename(&top, &kept).map_err(WorkspaceError::at(&top))?;
            }
            written.push((top, kept));
            make_folder(files::parent(&full));
            fs::write(&full, blobs.get(blob)?).map_err(WorkspaceError::at(&full))?;
        }
        let paths = join_paths(files.iter().map(|(path, _)| OsStr::new(path)));
        base.git()?.feed(&["update-index", "--add", "--replace", "-z", "--stdin"], &paths)?;
        base.git()?.paths(&["ls-files", "--stage", "-z"])
    };
    let entries = add();
    for (top, kept) in written.into_iter().rev() {
        remove_tree(&top)?;
        if kept.symlink_metadata().is_ok() {
            fs::rename(&kept, &top).map_err(WorkspaceError::at(&top))?;
        }
    }
    base.git()?.run(&["read-tree", &base.commit])?;
    // An entry is a mode, an id and a stage, and after a tab the path.
    let id_by_path = |entry: &PathBuf| {
        let mut parts = entry.as_os_str().as_bytes().splitn(2, |byte| *byte == b'\t');
        let id = str::from_utf8(parts.next()?).ok()?.split(' ').nth(1)?;
        Some((OsStr::from_bytes(parts.next()?).into(), id.to_owned()))
    };
    Ok(entries?.iter().filter_map(id_by_path).collect())
}
