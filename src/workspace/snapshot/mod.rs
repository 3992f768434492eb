//! Freezing the project for one pass of a run: its files as they are, byte for byte, in a
//! throwaway git repository, with what a worker needs to check them out.

mod absent;
mod source;
mod warnings;
mod work_dir;

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use absent::Absent;
pub use source::{NAMED_FILES, SnapshotInfo};
pub use work_dir::{SLOT_PREFIX, checkouts_in, remove_if_unused, sweep};

use super::blobs::Blobs;
use super::commit::BaseTree;
use super::disk::temp_dir;
use super::error::{Result, WorkspaceError};
use super::git::command::{Git, join_paths};
use super::git::filters::Filters;
use super::git::head;
use super::git::listing::{Lister, Listing};
use super::git::repository::{Repository, top_of};
use super::merge::transaction::{lock_project, lock_timeout};
use super::toolchain::ignored_files::IgnoredFiles;
use super::toolchain::parent_dirs::ParentDirs;
use super::toolchain::programs::Programs;
use crate::config::Settings;
use crate::domain::changes::FileChange;
use crate::sys::names::{self, CaseResolver};

pub struct Snapshot {
    pub source: SnapshotInfo,
    /// The latest snapshot, as the user's HEAD or a commit on top of it.
    pub commit: String,
    /// The tree of `commit`.
    pub tree: String,
    /// With this, the snapshot is of a commit and not of the working tree, and never changes.
    pub base: Option<BaseTree>,
    is_repository: bool,
    listing: Listing,
    settings: Settings,
    /// The lock on the work folder, until `retire` gives it away.
    lock: Option<File>,
}

/// The folder of a snapshot that another process took, and that its workers still use.
pub struct Retired {
    pub work_dir: PathBuf,
    pub lock: File,
}

impl Snapshot {
    /// Returns the snapshot with its description, and adds a warning for whatever it lacks.
    /// With a `base` commit, only the ignored files and the submodules come from the working tree.
    pub fn take(
        settings: &Settings,
        base: Option<&str>,
        warnings: &mut Vec<String>,
    ) -> Result<(Self, String)> {
        let project = &settings.project;
        let top = top_of(project)?;
        let root = top.as_ref().unwrap_or(project);
        let prefix = project.strip_prefix(root).unwrap_or(Path::new(""));
        let (work_dir, lock) = work_dir::create(&settings.state_dir)?;
        let is_private = |path: &Path| {
            (work_dir.starts_with(path) && !root.starts_with(path))
                || (!path.is_dir() && settings.is_credential_file(path))
        };
        let mut snapshot = Self {
            source: SnapshotInfo {
                root: root.clone(),
                prefix: prefix.to_owned(),
                work_dir: work_dir.clone(),
                first_commit: String::new(),
                repository: top.as_deref().map_or_else(|| Repository::empty(root), Repository::at),
                nested: Vec::new(),
                git_heads: Vec::new(),
                parent_dirs: ParentDirs::of(root, is_private),
                programs: Programs::default(),
                ignored: IgnoredFiles::default(),
                absent: Absent::default(),
                filters: Filters::default(),
                copy_root: root.clone(),
                is_on_node: false,
            },
            commit: String::new(),
            tree: String::new(),
            base: None,
            is_repository: top.is_some(),
            listing: Listing::default(),
            settings: settings.clone(),
            lock: Some(lock),
        };
        snapshot.source.repository.template.create(&snapshot.source.store())?;
        match base {
            Some(commit) => snapshot.take_commit(commit)?,
            None => snapshot.refresh()?,
        }
        let Self { source, listing, commit, .. } = &mut snapshot;
        source.first_commit = commit.clone();
        source.ignored =
            IgnoredFiles::find(root, prefix, &work_dir, listing, &settings.workspace, warnings);
        source.programs = Programs::of(root, &listing.files);
        source.absent = Absent::of(root, prefix, listing);
        if source.repository.head.is_some() {
            source.filters = Filters::of(root, &listing.files).unwrap_or_else(|error| {
                tracing::warn!(%error, "cannot read git's attributes");
                Filters::default()
            });
        }
        for path in listing.nested.iter().filter(|path| path.to_str().is_some()) {
            source.git_heads.push((path.clone(), head::read(&root.join(path))));
            let nested = Repository::at(&root.join(path));
            if nested.template.is_sha256 == source.repository.template.is_sha256 {
                source.nested.push((path.clone(), nested));
            }
        }
        warnings::add(warnings, source, listing);
        let description = snapshot.description();
        Ok((snapshot, description))
    }

    fn take_commit(&mut self, commit: &str) -> Result<()> {
        self.listing = self.list()?;
        let SnapshotInfo { root, work_dir, repository, .. } = &mut self.source;
        repository.set_head(root, commit)?;
        let base = BaseTree::check_out(root, commit, work_dir)?;
        let (submodules, mut files): (Vec<_>, Vec<_>) =
            base.paths()?.into_iter().partition(|path| {
                base.folder.join(path).symlink_metadata().is_ok_and(|it| it.is_dir())
            });
        let is_in_submodule = |path: &&PathBuf| submodules.iter().any(|top| path.starts_with(top));
        self.listing.nested.retain(|path| is_in_submodule(&path));
        let nested: Vec<_> = self.listing.files.iter().filter(is_in_submodule).cloned().collect();
        let add = ["update-index", "--add"];
        Git::private(&self.source.store(), &base.folder)?.for_paths(&add, &files)?;
        self.git()?.for_paths(&add, &nested)?;
        files.extend(nested);
        self.listing.files = files.into_iter().collect();
        self.base = Some(base);
        self.write_commit()
    }

    fn description(&self) -> String {
        if let Some(BaseTree { commit, .. }) = &self.base {
            return format!(
                "commit {}, without uncommitted work",
                commit.get(..12).unwrap_or(commit)
            );
        }
        let Repository { head: Some(head), refs, .. } = &self.source.repository else {
            return "the project's files as they were, with no commit under them".to_owned();
        };
        format!(
            "{} at {}, with uncommitted and untracked files included{}",
            refs.branch_name().unwrap_or("HEAD"),
            head.commit.get(..12).unwrap_or(&head.commit),
            if head.commit == self.commit {
                ""
            } else {
                " as one more commit, in the workspaces alone"
            }
        )
    }

    /// Records the project as it is now, so that an item can build on what was merged since.
    pub fn refresh(&mut self) -> Result<()> {
        if self.base.is_some() {
            return Ok(());
        }
        let Settings { project, state_dir, .. } = &self.settings;
        // Under the lock, no other run is half-way through a merge.
        let _lock = lock_project(project, state_dir, lock_timeout(&self.settings))?;
        let mut listing = self.list()?;
        listing.files.extend(self.source.landed_outputs());
        let gone = self.listing.files.difference(&listing.files);
        self.git()?.for_paths(&["update-index", "--force-remove"], gone)?;
        let add = ["update-index", "--add", "--remove", "--replace"];
        self.git()?.for_paths(&add, &listing.files)?;
        self.listing = listing;
        self.write_commit()
    }

    fn list(&self) -> Result<Listing> {
        let state_dir = &self.settings.state_dir;
        let lister = Lister {
            root: &self.source.root,
            store: &self.source.store(),
            is_repository: self.is_repository,
            settings: &self.settings,
            state_dir: &state_dir.canonicalize().map_err(WorkspaceError::at(state_dir))?,
            lists_ignored: self.commit.is_empty(),
        };
        lister.list()
    }

    fn write_commit(&mut self) -> Result<()> {
        let tree = self.git()?.line(&["write-tree"])?;
        // The same files keep their commit, which spares every slot a whole reset.
        if tree != self.tree {
            self.commit = self.source.repository.commit_of(&tree, self.git()?)?;
            self.tree = tree;
        }
        tracing::debug!(commit = self.commit, files = self.listing.files.len(), "took a snapshot");
        Ok(())
    }

    /// A commit of the latest snapshot with these changes, which the project itself does not get.
    pub fn commit_with(&self, changes: &[FileChange], run_dir: &Path) -> Result<String> {
        if changes.is_empty() {
            return Ok(self.commit.clone());
        }
        let temp = temp_dir()?;
        let git = || {
            Ok::<_, WorkspaceError>(self.git()?.env("GIT_INDEX_FILE", temp.path().join("index")))
        };
        let versions = changes.iter().filter_map(|change| change.new.as_ref());
        let names: String = versions.map(|version| format!("{}\n", version.blob)).collect();
        let hash = ["hash-object", "-w", "--no-filters", "--stdin-paths"];
        let blobs = Blobs::of(run_dir).path("");
        let ids = Git::private(&self.source.store(), &blobs)?.feed(&hash, names.as_bytes())?;
        let ids = String::from_utf8_lossy(&ids);
        let mut ids = ids.lines();
        let mut entries = Vec::new();
        for change in changes {
            let (mode, id) = match &change.new {
                Some(new) => (new.git_mode(), ids.next()),
                // Mode 0 removes the path, whatever the id.
                None => ("0", Some(self.tree.as_str())),
            };
            let mut entry = OsString::from(format!("{mode} {}\t", id.unwrap_or_default()));
            entry.push(self.source.prefix.join(&change.path));
            entries.push(entry);
        }
        git()?.run(&["read-tree", &self.tree])?;
        git()?.feed(&["update-index", "--replace", "-z", "--index-info"], &join_paths(entries))?;
        self.source.repository.commit_of(&git()?.line(&["write-tree"])?, self.git()?)
    }

    /// The project's files that differ from the first snapshot.
    pub fn changed_since_first(&mut self) -> Result<Vec<PathBuf>> {
        self.refresh()?;
        let SnapshotInfo { first_commit, prefix, .. } = &self.source;
        let args = ["diff-tree", "-r", "-z", "--name-only", first_commit, &self.commit];
        let changed = self.git()?.paths(&args)?;
        Ok(changed.iter().filter_map(|path| Some(path.strip_prefix(prefix).ok()?.into())).collect())
    }

    fn git(&self) -> Result<Git> {
        Git::private(&self.source.store(), &self.source.root)
    }

    /// Gives up the work folder, which the caller must then remove.
    pub fn retire(&mut self) -> Option<Retired> {
        Some(Retired { work_dir: self.source.work_dir.clone(), lock: self.lock.take()? })
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        if self.lock.is_some() {
            remove_if_unused(&self.source.work_dir);
        }
    }
}

/// Whether a snapshot taken now would leave out the project's file at `path`.
pub fn is_withheld(settings: &Settings, path: &Path) -> Result<bool> {
    let Settings { project, state_dir, .. } = settings;
    let mut file = project.join(path);
    if names::ignores_case(project) {
        file = project.join(CaseResolver::default().as_stored(project, path));
    }
    if file.symlink_metadata().is_err() {
        return Ok(false);
    }
    let top = top_of(project)?;
    let root = top.as_ref().unwrap_or(project);
    let temp = temp_dir()?;
    let store = temp.path();
    Repository::empty(root).template.create(store)?;
    let is_repository = top.is_some();
    let lister = Lister { root, store, is_repository, settings, state_dir, lists_ignored: false };
    Ok(!lister.list()?.files.contains(file.strip_prefix(root).unwrap_or(path)))
}
