//! One slot's private copy of the project, reset between items.
//!
//! A checkout has two repositories. Ours, outside the tree, writes the snapshot's files. The
//! subagent gets a clean one for each item, so nothing that it does with git reaches anyone else.
//!
//! `slot` is the checkout's whole folder. It holds `git`, which is our repository, and `tree`, which
//! is the copy of the user's repository from its root. The project is `source.prefix` in that.

mod build_cache;
mod file_watch;
pub(super) mod inventory;
mod parent_watch;
pub mod project_paths;
mod subagent_git;
pub mod verify;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io, mem};

use build_cache::BuildCache;
use file_watch::FileWatch;
use inventory::{Inventory, Status};
use parent_watch::ParentWatch;
use project_paths::ProjectPaths;
use subagent_git::{GIT_DIR, INDEX, Pristine};

use super::build_artifacts::{is_package_folder, is_rebuildable};
use super::disk::{self, remove_tree};
use super::error::{Conflict, Result, WorkspaceError};
use super::git::command::{Git, join_paths, split_paths};
use super::merge::Merge;
use super::snapshot::{SLOT_PREFIX, SnapshotInfo};
use super::toolchain::layout::Layout;
use super::toolchain::parent_dirs;
use crate::domain::changes::{FileChange, LINK_MODE};
use crate::sys::files;

pub struct Checkout {
    pub source: SnapshotInfo,
    /// The folder that holds the tree and our repository.
    pub(super) slot: PathBuf,
    /// The copy of the source's root.
    pub tree: PathBuf,
    /// The snapshot that the tree was last reset to.
    commit: Option<String>,
    pub(super) inventory: Inventory,
    /// The snapshot's links that have another target in the checkout.
    repointed_links: BTreeSet<PathBuf>,
    pub project_paths: ProjectPaths,
    /// The snapshot's files that name the project, and in the checkout name the checkout.
    repointed_files: BTreeSet<PathBuf>,
    /// Paths that are neither cleaned away nor counted as edits.
    kept: BTreeSet<PathBuf>,
    /// What `[workspace] setup` made.
    pub(super) setup_output: Vec<PathBuf>,
    /// Watches the installed packages, from before the first item.
    package_watch: Option<FileWatch>,
    /// Watches the other copies of ignored files, from the last reset.
    pub(super) copy_watch: FileWatch,
    /// Watches `setup_output`, less packages and caches, from the last reset.
    pub(super) setup_watch: FileWatch,
    pub(super) parent_watch: ParentWatch,
    pristine_git: Option<Pristine>,
    pub(super) build_cache: BuildCache,
    /// Whether the next reset keeps what builds have left.
    pub may_reuse_builds: bool,
    /// A status that is known to be current, which spares the next reset a scan.
    cached_status: Option<Status>,
    /// Until its changes are saved, the folder is not removed.
    pub has_unsaved_work: bool,
}

impl Checkout {
    pub fn create(source: &SnapshotInfo, aliases: &[PathBuf]) -> Result<Self> {
        let slot = tempfile::Builder::new().prefix(SLOT_PREFIX).tempdir_in(&source.work_dir);
        let slot = slot.map_err(WorkspaceError::at(&source.work_dir))?.keep();
        let tree = parent_dirs::tree_in(&slot, &source.root);
        tracing::debug!(?tree, "creating a checkout");
        let nested = source.nested.iter().map(|(path, _)| path.join(GIT_DIR));
        let mut checkout = Self {
            source: source.clone(),
            inventory: Inventory::new(&tree, slot.join("clock")),
            project_paths: ProjectPaths::new(source, aliases, &slot, &tree)
                .map_err(WorkspaceError::at(&slot))?,
            repointed_files: BTreeSet::new(),
            slot,
            tree,
            commit: None,
            repointed_links: BTreeSet::new(),
            kept: source.ignored.paths().cloned().chain(nested).chain([GIT_DIR.into()]).collect(),
            setup_output: Vec::new(),
            package_watch: None,
            copy_watch: FileWatch::default(),
            setup_watch: FileWatch::default(),
            parent_watch: ParentWatch::default(),
            pristine_git: None,
            build_cache: BuildCache::default(),
            may_reuse_builds: false,
            cached_status: None,
            has_unsaved_work: false,
        };
        checkout.parent_watch = fs::create_dir_all(&checkout.tree)
            .and_then(|()| source.parent_dirs.provide(checkout.layout()))
            .and_then(|()| source.programs.provide(checkout.layout()))
            .and_then(|()| ParentWatch::start(&checkout.tree))
            .map_err(WorkspaceError::at(&checkout.tree))?;
        source.repository.template.reading_from(&source.store()).create(&checkout.store())?;
        Ok(checkout)
    }

    /// Where the subagent starts.
    pub fn project(&self) -> PathBuf {
        disk::normalized(&self.tree.join(&self.source.prefix))
    }

    /// Within one snapshot, only the files that were touched are written again.
    pub fn reset(&mut self, commit: &str) -> Result<()> {
        self.check_tree()?;
        self.parent_watch.reset(&self.tree).map_err(WorkspaceError::at(&self.tree))?;
        let Status { touched, removed, added, .. } =
            self.cached_status.take().map_or_else(|| self.status(), Ok)?;
        self.remove_added_and_touched(&added, &touched)?;
        self.drop_builds_of_removed_sources()?;
        // The paths whose content changes now, which later builds have to notice.
        let mut changed: BTreeSet<_> = touched.iter().chain(&removed).cloned().collect();
        let mut written = [touched, removed].concat();
        // The commit is forgotten meanwhile, so that a failed reset is followed by a whole one.
        if self.commit.take().as_deref() == Some(commit) {
            self.git()?.for_paths(&["checkout-index", "--force", "--index"], &written)?;
            for path in written.iter().filter(|path| self.repointed_files.contains(*path)) {
                self.point_at_checkout(path)?;
            }
        } else {
            written = self.switch_to(commit, &mut changed)?;
        }
        if !self.build_cache.is_empty() {
            self.outdate_builds(&changed)?;
            written.extend(changed);
        }
        self.repoint_links(&written)
            .and_then(|()| self.inventory.record(&written))
            .and_then(|()| fs::create_dir_all(self.project()))
            .and_then(|()| self.source.ignored.provide(self.layout()))
            .map_err(WorkspaceError::at(&self.tree))?;
        self.start_watches();
        self.renew_subagent_git(commit)?;
        self.commit = Some(commit.to_owned());
        tracing::debug!(commit, written = written.len(), removed = added.len(), "reset a checkout");
        Ok(())
    }

    /// Ignored files stay, if the next job may reuse what builds have left.
    fn remove_added_and_touched(&mut self, added: &[PathBuf], touched: &[PathBuf]) -> Result<()> {
        // Python would take a compiled module for current in the cases that `BuildCache` cannot see.
        let may_stay =
            added.iter().filter(|it| self.may_reuse_builds && !it.ends_with("__pycache__"));
        let ignored = self.ignored_among(may_stay)?;
        let build_output = self.build_cache.renew(&self.tree, ignored.into_iter());
        for path in added.iter().filter(|path| !build_output.contains(*path)).chain(touched) {
            remove_tree(&self.tree.join(path))?;
        }
        Ok(())
    }

    /// A source file that the last item made is gone now, and what was built from it must go too.
    fn drop_builds_of_removed_sources(&mut self) -> Result<()> {
        let mut removed_sources = mem::take(&mut self.build_cache.edited);
        removed_sources.retain(|path| !self.has_file(path));
        if self.build_cache.has_output_of(&removed_sources) {
            self.build_cache.drop_unverified(&self.tree)?;
        }
        Ok(())
    }

    /// Checks out another snapshot, and returns all of its paths. Those that differ are added to `changed`.
    fn switch_to(&mut self, commit: &str, changed: &mut BTreeSet<PathBuf>) -> Result<Vec<PathBuf>> {
        let repointed_files = mem::take(&mut self.repointed_files);
        for path in mem::take(&mut self.repointed_links).iter().chain(&repointed_files) {
            // Git writes a missing file again, whatever its index says. The file may be gone already.
            let _ = fs::remove_file(self.tree.join(path));
        }
        self.git()?.run(&["read-tree", "--reset", "-u", commit])?;
        self.keep_emptied_folders(commit)?;
        let entries = self.git()?.paths(&["ls-files", "--stage", "-z"])?;
        let files: Vec<_> = entries.iter().filter_map(|it| inventory::parse_entry(it)).collect();
        for (path, object) in &files {
            let is_known = !repointed_files.contains(path)
                && self.inventory.object(path).is_some_and(|earlier| earlier.id == object.id);
            if !is_known && self.point_at_checkout(path)? {
                self.repointed_files.insert(path.clone());
            }
        }
        if !self.build_cache.is_empty() {
            let ids: BTreeMap<_, _> =
                files.iter().map(|(path, object)| (path, &object.id)).collect();
            for path in self.inventory.paths() {
                if let Some(seen) = self.inventory.seen(&path)
                    && ids.get(&path) != Some(&&seen.id)
                {
                    self.build_cache.note_seen(&path, seen);
                    changed.insert(path);
                }
            }
        }
        let paths = files.iter().map(|(path, _)| path.clone()).collect();
        self.inventory.replace(files.into_iter()).map_err(WorkspaceError::at(&self.tree))?;
        Ok(paths)
    }

    /// Makes the file at `path` name the checkout where it names the project, and says if it did.
    pub(super) fn point_at_checkout(&self, path: &Path) -> Result<bool> {
        let file = self.tree.join(path);
        self.project_paths.point_at_checkout(&file).map_err(WorkspaceError::at(&file))
    }

    /// Merges stored edits into a tree that was just reset.
    pub fn apply(&mut self, edits: &[FileChange], run_dir: &Path) -> Result<()> {
        let paths: Vec<_> = edits.iter().map(|edit| self.source.prefix.join(&edit.path)).collect();
        for path in &paths {
            self.build_cache.make_room(&self.tree, path)?;
        }
        // The edits were made to the project's own text.
        for path in paths.iter().filter(|path| self.repointed_files.contains(*path)) {
            let file = self.tree.join(path);
            self.project_paths.point_at_project(&file).map_err(WorkspaceError::at(&file))?;
        }
        let project = self.project();
        let mut merge = Merge::new(&project, run_dir);
        let merged = merge.add(edits).and_then(|_| merge.write_unguarded());
        for (path, edit) in paths.iter().zip(edits) {
            // A file that is gone may lie below what is now a link.
            let was_written = if merged.is_ok() {
                edit.new.is_some()
            } else {
                self.repointed_files.contains(path)
            };
            if was_written {
                self.point_at_checkout(path)?;
            }
        }
        merged?;
        self.note_changes(edits, Vec::new())
    }

    /// Has later builds notice the edits. `ignored` is the ignored files that the subagent wrote.
    pub fn note_changes(&mut self, edits: &[FileChange], ignored: Vec<PathBuf>) -> Result<()> {
        let paths: BTreeSet<_> = edits.iter().map(|it| self.source.prefix.join(&it.path)).collect();
        self.build_cache.by_subagent.extend(ignored);
        self.build_cache.edited.extend(paths.iter().cloned());
        for path in &paths {
            if let Some(seen) = self.inventory.seen(path) {
                self.build_cache.note_seen(path, seen);
            }
        }
        self.outdate_builds(&paths)
    }

    fn outdate_builds(&mut self, changed: &BTreeSet<PathBuf>) -> Result<()> {
        let template = &self.source.repository.template;
        self.build_cache.outdate(&self.tree, changed, |bytes| template.blob_id(bytes))
    }

    pub(super) fn ignored_among<'a>(
        &self,
        paths: impl Iterator<Item = &'a PathBuf>,
    ) -> Result<HashSet<PathBuf>> {
        // With `./`, a name that starts with a colon is still a name.
        let list = join_paths(paths.map(|path| Path::new(".").join(path)));
        if list.is_empty() {
            return Ok(HashSet::new());
        }
        // Git exits 1 if no path is ignored.
        let args = ["check-ignore", "--no-index", "-z", "--stdin"];
        let output =
            self.git()?.checked(&args, &list, |it| matches!(it.status.code(), Some(0 | 1)))?;
        Ok(split_paths(&output.stdout).iter().map(|path| path.iter().skip(1).collect()).collect())
    }

    /// Whether the snapshot has a file at that path from the root.
    pub fn has_file(&self, path: &Path) -> bool {
        self.inventory.object(path).is_some()
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.inventory.paths()
    }

    /// A later snapshot lacks a folder that has lost its last file, though the project has it.
    fn keep_emptied_folders(&mut self, commit: &str) -> Result<()> {
        let first = self.source.first_commit.as_str();
        if commit == first || self.source.is_on_node {
            return Ok(());
        }
        let args = ["diff-tree", "-t", "-z", "--name-only", "--diff-filter=D", first, commit];
        for path in self.git()?.paths(&args)? {
            if files::is_empty_folder(&self.source.root.join(&path)) {
                self.source.ignored.empty_folders.insert(path);
            }
        }
        Ok(())
    }

    /// A link that names the project would let reads and writes through to the original.
    fn repoint_links(&mut self, written: &[PathBuf]) -> io::Result<()> {
        for path in written {
            if self.inventory.object(path).is_some_and(|object| object.mode == LINK_MODE) {
                let link = self.tree.join(path);
                let target = fs::read_link(&link)?;
                let moved = self.layout().link_target(path, &target);
                if moved != target {
                    fs::remove_file(&link).and_then(|()| symlink(moved, &link))?;
                    self.repointed_links.insert(path.clone());
                }
            }
        }
        Ok(())
    }

    fn start_watches(&mut self) {
        let tree = &self.tree;
        let ignored = &self.source.ignored;
        self.package_watch.get_or_insert_with(|| FileWatch::start(tree, &ignored.packages));
        self.copy_watch = FileWatch::start(tree, ignored.copied.iter().chain(&ignored.built));
        let is_watched =
            |path: &&PathBuf| !is_rebuildable(tree, path) && !is_package_folder(&tree.join(path));
        self.setup_watch = FileWatch::start(tree, self.setup_output.iter().filter(is_watched));
    }

    fn renew_subagent_git(&mut self, commit: &str) -> Result<()> {
        let git_dir = self.tree.join(GIT_DIR);
        if !self.pristine_git.as_ref().is_some_and(|git| git.matches(&git_dir, commit)) {
            self.pristine_git = Pristine::create(&self.source, &git_dir, commit, &self.kept)?;
        }
        let index = git_dir.join(INDEX);
        remove_tree(&index)?;
        disk::copy_with_mtime(&self.store().join(INDEX), &index)
            .map_err(WorkspaceError::at(&index))?;
        // Git would show the repointed links as changed, and a stash or reset would point them back.
        let skip = ["update-index", "--skip-worktree"];
        Git::private(&git_dir, &self.tree)?.for_paths(&skip, &self.repointed_links)?;
        let assume = ["update-index", "--assume-unchanged"];
        Git::private(&git_dir, &self.tree)?.for_paths(&assume, &self.repointed_files)?;
        for (path, nested) in &self.source.nested {
            let top = self.tree.join(path);
            let name = format!("{commit}:{}", path.display());
            if top.canonicalize().is_ok_and(|real| real == top && real.is_dir())
                && let Ok(tree) = self.git()?.line(&["rev-parse", &name])
            {
                subagent_git::create_nested(&self.source, nested, &top, &tree)?;
            }
        }
        Ok(())
    }

    /// Whether the next item would meet packages that the project does not have.
    pub fn has_changed_packages(&self) -> bool {
        !self.changed_packages().is_empty()
    }

    pub(super) fn changed_packages(&self) -> Vec<PathBuf> {
        self.package_watch.as_ref().map(|watch| watch.changed(&self.tree)).unwrap_or_default()
    }

    /// Whether the tree has files that no reset renews, which may hold an earlier item's writes.
    pub(super) fn has_lasting_files(&self) -> bool {
        !self.setup_output.is_empty()
            || self.source.ignored.copied.iter().any(|path| self.tree.join(path).is_dir())
    }

    pub(super) fn status(&self) -> Result<Status> {
        self.check_tree()?;
        self.inventory.status(&self.kept).map_err(WorkspaceError::at(&self.tree))
    }

    /// Spares the next reset its scan. Nothing may write to the tree until then.
    pub fn cache_status(&mut self, status: Status) {
        self.cached_status = Some(status);
    }

    /// If the tree became a link, a reset would go on to clean whatever the link points to.
    fn check_tree(&self) -> Result<()> {
        match self.tree.canonicalize() {
            Ok(real) if real == self.tree => Ok(()),
            _ => Err(Conflict::Replaced.at(&self.tree.to_string_lossy())),
        }
    }

    /// Makes what `[workspace] setup` left behind part of the workspace.
    pub fn keep_untracked(&mut self) -> Result<()> {
        self.package_watch = None;
        self.pristine_git = None;
        for path in self.status()?.added {
            if !self.files_below(&path, |dir| dir.ends_with("__pycache__"))?.is_empty() {
                self.setup_output.push(path.clone());
                self.kept.insert(path);
            }
        }
        self.parent_watch =
            ParentWatch::start(&self.tree).map_err(WorkspaceError::at(&self.tree))?;
        Ok(())
    }

    /// Puts back the ignored files that an earlier attempt left in the run's folder, where they fit.
    pub fn restore_ignored_files(&self, run_dir: &Path, stored: &[String]) {
        for name in stored {
            let path: PathBuf = Path::new(name).iter().skip(2).collect();
            let full = self.tree.join(&path);
            // Each file is made older than every source, or a build would take it for up to date.
            if disk::may_be_merged(&path)
                && self.inventory.object(&path).is_none()
                && !full.is_symlink()
                && disk::make_folder(files::parent(&full))
                && let Err(error) = fs::copy(run_dir.join(name), &full)
                    .and_then(|_| fs::File::open(&full)?.set_modified(SystemTime::UNIX_EPOCH))
            {
                tracing::debug!(?path, %error, "cannot restore an ignored file");
            }
        }
    }

    /// The files and links at or below `top`, less repositories and `is_skipped` folders.
    pub(super) fn files_below(
        &self,
        top: &Path,
        mut is_skipped: impl FnMut(&Path) -> bool,
    ) -> Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        let mut waiting = vec![top.to_owned()];
        while let Some(path) = waiting.pop() {
            let full = self.tree.join(&path);
            let kind = full.symlink_metadata().map_err(WorkspaceError::at(&full))?.file_type();
            if path.ends_with(GIT_DIR) {
                continue;
            } else if kind.is_file() || kind.is_symlink() {
                found.push(path);
            } else if kind.is_dir() && !is_skipped(&path) {
                for entry in read_folder(&full).map_err(WorkspaceError::at(&full))? {
                    waiting.push(path.join(entry.map_err(WorkspaceError::at(&full))?.file_name()));
                }
            }
        }
        Ok(found)
    }

    /// What to change in `env`, so that the workspace's own tools and code run.
    pub fn variables(&self, env: &BTreeMap<String, OsString>) -> BTreeMap<String, OsString> {
        let venv = self.source.ignored.venv(&self.tree, &self.source.prefix);
        self.source.programs.variables(self.layout(), venv, env)
    }

    pub(super) fn layout(&self) -> Layout<'_> {
        let SnapshotInfo { root, copy_root, is_on_node, .. } = &self.source;
        Layout { root, tree: &self.tree, slot: &self.slot, copy_root, is_on_node: *is_on_node }
    }

    pub(super) fn git(&self) -> Result<Git> {
        Git::private(&self.store(), &self.tree)
    }

    pub(super) fn store(&self) -> PathBuf {
        self.slot.join("git")
    }
}

/// Test runners leave folders that even their owner may not read.
fn read_folder(dir: &Path) -> io::Result<fs::ReadDir> {
    fs::read_dir(dir).or_else(|_| {
        fs::set_permissions(dir, fs::Permissions::from_mode(0o700))?;
        fs::read_dir(dir)
    })
}

impl Drop for Checkout {
    fn drop(&mut self) {
        if self.has_unsaved_work {
            tracing::debug!(tree = ?self.tree, "keeping a checkout that has unsaved work");
        } else if let Err(error) = remove_tree(&self.slot) {
            tracing::debug!(%error, "cannot remove a checkout");
        }
    }
}
