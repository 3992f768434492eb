//! What the user's working tree has changed since it left a ref.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::command::Git;
use super::repository::top_of;
use crate::domain::text::{list, shorten};
use crate::workspace::error::WorkspaceError;

/// The user's settings must not change what a diff says, or have it run a program.
const PLAIN_PATCH: [&str; 4] = ["--no-ext-diff", "--no-textconv", "--no-color", "--patch"];
/// Git tries every pathspec on every file, so for more files than this it is asked for all diffs.
const MAX_PATHSPECS: usize = 200;

#[derive(Debug, thiserror::Error)]
pub enum BranchError {
    #[error("the project is not in a git repository that has a commit")]
    NoRepository,
    #[error("there is no ref {reference:?}")]
    UnknownRef { reference: String, known: Vec<String> },
    #[error("HEAD and {0} have no commit in common")]
    NoMergeBase(String),
    #[error(transparent)]
    Git(#[from] WorkspaceError),
}

impl BranchError {
    pub fn fix(&self) -> String {
        match self {
            Self::NoRepository => "Use a plain pattern, such as src/**/*.py.".into(),
            Self::UnknownRef { known, .. } => format!("The refs are: {}.", list(known, 400)),
            Self::NoMergeBase(_) => "If this is a shallow clone, fetch more of its history.".into(),
            Self::Git(_) => "Correct that, and call again.".into(),
        }
    }
}

/// The project's tracked files. There are none if git cannot say.
pub fn tracked_files(project: &Path) -> Vec<PathBuf> {
    let args = ["ls-files", "-z", "--recurse-submodules"];
    Git::users(project).and_then(|git| git.paths(&args)).unwrap_or_else(|error| {
        tracing::debug!(%error, "tracked files could not be listed");
        Vec::new()
    })
}

pub struct Branch<'a> {
    project: &'a Path,
    merge_base: String,
}

pub struct ChangedFile {
    pub path: PathBuf,
    /// The path before a rename.
    pub old_path: Option<PathBuf>,
    is_tracked: bool,
}

impl ChangedFile {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.old_path.as_deref().into_iter().chain([self.path.as_path()])
    }

    /// The first line of the file's diff, unless git has to quote a path there.
    fn diff_header(&self) -> String {
        let old_path = self.old_path.as_ref().unwrap_or(&self.path);
        format!("diff --git a/{} b/{}\n", old_path.display(), self.path.display())
    }
}

impl<'a> Branch<'a> {
    pub fn since(reference: &str, project: &'a Path) -> Result<Self, BranchError> {
        let commit = |name: &str| {
            let name = format!("{name}^{{commit}}");
            Ok::<_, WorkspaceError>(
                Git::users(project)?
                    .line(&["rev-parse", "--verify", "--end-of-options", &name])
                    .ok(),
            )
        };
        // A repository that git will not read has its own error, with git's reason.
        top_of(project)?;
        let head = commit("HEAD")?.ok_or(BranchError::NoRepository)?;
        let shown = || shorten(reference, 80).into_owned();
        let Some(other) = commit(reference)? else {
            let args = ["for-each-ref", "--sort=-creatordate", "--format=%(refname:short)"];
            let refs = Git::users(project)?.line(&args)?;
            let known = ["HEAD"].into_iter().chain(refs.lines()).map(str::to_owned).collect();
            return Err(BranchError::UnknownRef { reference: shown(), known });
        };
        // A local branch may be behind the remote one that HEAD started from. Given several commits,
        // git finds HEAD's base with the merge of them all.
        let mut commits = vec![head, other];
        if commit(&format!("refs/heads/{reference}"))?.is_some() {
            commits.extend(commit(&format!("{reference}@{{upstream}}"))?);
            for remote in ["origin", "upstream"] {
                commits.extend(commit(&format!("refs/remotes/{remote}/{reference}"))?);
            }
        }
        let args: Vec<_> =
            ["merge-base"].into_iter().chain(commits.iter().map(String::as_str)).collect();
        let merge_base = Git::users(project)?.line(&args);
        Ok(Self { project, merge_base: merge_base.map_err(|_| BranchError::NoMergeBase(shown()))? })
    }

    fn git(&self) -> Result<Git, WorkspaceError> {
        Ok(Git::users(self.project)?.env("GIT_LITERAL_PATHSPECS", "1"))
    }

    /// Lists committed, uncommitted, new and deleted files, sorted by path. Unlike `git diff`, this
    /// leaves the index alone.
    pub fn changed_files(&self) -> Result<Vec<ChangedFile>, BranchError> {
        // With counts, git compares contents, and leaves out a file that was only touched.
        let args = ["diff-index", "--numstat", "-z", "-M", "--relative", &self.merge_base, "--"];
        let mut fields = self.git()?.paths(&args)?.into_iter();
        let mut files = Vec::new();
        while let Some(counts) = fields.next() {
            let named = counts.as_os_str().as_bytes().splitn(3, |byte| *byte == b'\t').nth(2);
            let (old_path, path) = match named.filter(|name| !name.is_empty()) {
                Some(name) => (None, OsStr::from_bytes(name).into()),
                None => (fields.next(), fields.next().unwrap_or_default()),
            };
            files.push(ChangedFile { path, old_path, is_tracked: true });
        }
        let new = self.git()?.paths(&["ls-files", "-z", "--others", "--exclude-standard"])?;
        let new = new.into_iter().filter(|path| !self.project.join(path).is_dir());
        files.extend(new.map(|path| ChangedFile { path, old_path: None, is_tracked: false }));
        files.sort_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        files.dedup_by(|a, b| a.path == b.path);
        Ok(files)
    }

    /// The diff of each file, from a number of git processes that does not grow with the files.
    pub fn diffs(&self, files: &[ChangedFile]) -> Result<Vec<String>, BranchError> {
        let (tracked, untracked): (Vec<_>, Vec<_>) = files.iter().partition(|file| file.is_tracked);
        let mut by_header = HashMap::<String, String>::new();
        for group in [tracked, untracked] {
            let patch = self.patch(&group)?;
            let mut lines = patch.split_inclusive('\n').peekable();
            while let Some(header) = lines.next() {
                // A file whose type has changed has two sections under the same header.
                let diff = by_header.entry(header.to_owned()).or_default();
                diff.push_str(header);
                while let Some(line) = lines.next_if(|line| !line.starts_with("diff --git ")) {
                    diff.push_str(line);
                }
            }
        }
        let diff_of = |file: &ChangedFile| match by_header.remove(&file.diff_header()) {
            Some(diff) => Ok(diff),
            None => self.patch(&[file]),
        };
        files.iter().map(diff_of).collect()
    }

    /// The files are all tracked or all untracked. The patch may cover other files as well.
    fn patch(&self, files: &[&ChangedFile]) -> Result<String, BranchError> {
        let Some(first) = files.first() else { return Ok(String::new()) };
        let diff_index = ["-c", "core.quotePath=false", "diff-index", "-M", "--relative"];
        let mut args: Vec<_> = diff_index.into_iter().chain(PLAIN_PATCH).map(OsStr::new).collect();
        let patch = if first.is_tracked {
            args.extend([self.merge_base.as_str(), "--"].map(OsStr::new));
            if files.len() <= MAX_PATHSPECS {
                args.extend(files.iter().flat_map(|file| file.paths()).map(Path::as_os_str));
            }
            self.git()?.run(&args)?
        } else {
            let scratch = tempfile::tempdir().map_err(WorkspaceError::at(&std::env::temp_dir()))?;
            let index = scratch.path().join("index");
            self.write_index(&index, files)?;
            let empty_tree = self.git()?.line(&["hash-object", "-t", "tree", "/dev/null"])?;
            args.push(OsStr::new(&empty_tree));
            self.git()?.env("GIT_INDEX_FILE", &index).run(&args)?
        };
        Ok(String::from_utf8_lossy(&patch).into_owned())
    }

    /// Writes an index that lists only these files, and adds nothing to the user's repository.
    /// Its entries have no size or time, so git ignores their mode and id and reads the files.
    fn write_index(&self, index: &Path, files: &[&ChangedFile]) -> Result<(), WorkspaceError> {
        let prefix = self.git()?.line(&["rev-parse", "--show-prefix"])?;
        let entry = |file: &&ChangedFile| {
            format!("100644 {}\t{prefix}{}\0", self.merge_base, file.path.display())
        };
        let entries: String = files.iter().map(entry).collect();
        let args = ["-c", "core.splitIndex=false", "update-index", "-z", "--index-info"];
        self.git()?.env("GIT_INDEX_FILE", index).feed(&args, entries.as_bytes()).map(drop)
    }
}
