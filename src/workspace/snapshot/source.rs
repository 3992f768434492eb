//! What a worker is told of a snapshot, and how a snapshot travels to another machine.
//!
//! Only a snapshot's files travel: no history, and no installed packages.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::absent::Absent;
use crate::domain::git_head::GitHead;
use crate::sys::files;
use crate::workspace::disk::normalized;
use crate::workspace::error::{Result, WorkspaceError};
use crate::workspace::git::command::{Git, join_paths, split_paths};
use crate::workspace::git::filters::Filters;
use crate::workspace::git::repository::Repository;
use crate::workspace::toolchain::ignored_files::IgnoredFiles;
use crate::workspace::toolchain::parent_dirs::ParentDirs;
use crate::workspace::toolchain::programs::Programs;

/// The folder on a node that receives the files which `[workspace] copy` names.
pub const NAMED_FILES: &str = "named";
/// The list, in the work folder, of the ignored files that are items' work.
const OUTPUTS: &str = "outputs";

/// What a worker needs to make a checkout.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SnapshotInfo {
    /// The repository's top, or the project if there is no repository.
    pub root: PathBuf,
    /// The project, relative to the root.
    pub prefix: PathBuf,
    /// The folder of the snapshot's store and of the checkouts.
    pub work_dir: PathBuf,
    /// The commit of the pass's first snapshot.
    pub first_commit: String,
    pub repository: Repository,
    /// Submodules and other nested repositories, by their paths from the root.
    pub nested: Vec<(PathBuf, Repository)>,
    /// Where each nested repository stood, inner ones first.
    pub git_heads: Vec<(PathBuf, GitHead)>,
    pub parent_dirs: ParentDirs,
    pub programs: Programs,
    pub ignored: IgnoredFiles,
    pub absent: Absent,
    pub filters: Filters,
    /// The folder that the ignored files are copied from.
    pub copy_root: PathBuf,
    /// Whether the root is on another machine.
    pub is_on_node: bool,
}

impl SnapshotInfo {
    pub fn store(&self) -> PathBuf {
        self.work_dir.join("snapshot.git")
    }

    pub fn project(&self) -> PathBuf {
        normalized(&self.root.join(&self.prefix))
    }

    /// Makes these new ignored files part of later snapshots, once they have landed.
    pub fn add_outputs<'a>(&self, paths: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
        let new = join_paths(paths.filter(|path| self.root.join(path).symlink_metadata().is_err()));
        if new.is_empty() {
            return Ok(());
        }
        let list = self.work_dir.join(OUTPUTS);
        let written = files::open_private_append(&list).and_then(|mut file| file.write_all(&new));
        written.map_err(WorkspaceError::at(&list))
    }

    pub fn landed_outputs(&self) -> Vec<PathBuf> {
        let mut paths = split_paths(&fs::read(self.work_dir.join(OUTPUTS)).unwrap_or_default());
        paths.retain(|path| {
            let file = self.root.join(path);
            file.is_file() && file.canonicalize().is_ok_and(|real| real == file)
        });
        paths
    }

    pub fn tree_of(&self, commit: &str) -> Result<String> {
        self.in_store()?.line(&["rev-parse", &format!("{commit}^{{tree}}")])
    }

    /// A pack file with the objects of `tree` that are not in `sent`. Workers share each pack.
    pub fn pack(&self, tree: &str, sent: Option<&str>) -> Result<PathBuf> {
        let path = self.work_dir.join("packs").join(format!("{tree}-{}", sent.unwrap_or("whole")));
        let _lock = files::lock(&path.with_extension("lock")).map_err(WorkspaceError::at(&path))?;
        if !path.exists() {
            let known = sent.map(|sent| format!("^{sent}"));
            let args: Vec<&str> =
                ["rev-list", "--objects", tree].into_iter().chain(known.as_deref()).collect();
            let objects = self.in_store()?.run(&args)?;
            // Git renames the pack out of the store, so the pack is first written there.
            let args = ["pack-objects", "--quiet", "--window=0", "transfer"];
            let id = self.in_store()?.feed(&args, &objects)?;
            let written =
                self.store().join(format!("transfer-{}.pack", String::from_utf8_lossy(&id).trim()));
            fs::rename(written, &path).map_err(WorkspaceError::at(&path))?;
        }
        Ok(path)
    }

    /// The files that `[workspace] copy` names, from the root.
    pub fn named_files(&self) -> Vec<PathBuf> {
        let walk = |path: &PathBuf| {
            ignore::WalkBuilder::new(self.root.join(path))
                .standard_filters(false)
                .follow_links(true)
                .build()
        };
        let entries = self.ignored.copied.iter().flat_map(walk).flatten();
        entries
            .filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()))
            .filter_map(|entry| Some(entry.path().strip_prefix(&self.root).ok()?.to_owned()))
            .collect()
    }

    /// What a local workspace has and one on a node lacks.
    pub fn left_behind(&self) -> Vec<String> {
        let paths = self.ignored.paths().filter(|path| !self.ignored.copied.contains(*path));
        paths.map(|path| path.to_string_lossy().into_owned()).collect()
    }

    /// The same source with an empty store in `dir`. Its root still names the user's project,
    /// for the paths in prompts and answers, and is never read.
    pub fn on_node(&self, dir: &Path) -> Result<Self> {
        let source = Self {
            work_dir: dir.to_owned(),
            repository: self.repository.without_history(),
            nested: Vec::new(),
            parent_dirs: ParentDirs::default(),
            programs: self.programs.on_node(),
            filters: Filters::default(),
            is_on_node: true,
            ignored: IgnoredFiles {
                copied: self.ignored.copied.clone(),
                ..IgnoredFiles::default()
            },
            copy_root: dir.join(NAMED_FILES),
            ..self.clone()
        };
        source.repository.template.create(&source.store())?;
        Ok(source)
    }

    /// Takes in `pack` if there is one, and returns a commit of `tree`.
    pub fn receive(&self, pack: &Path, tree: &str) -> Result<String> {
        if pack.exists() {
            let folder = self.store().join("objects/pack");
            let stored = folder.join(format!("pack-{tree}.pack"));
            fs::create_dir_all(&folder)
                .and_then(|()| fs::rename(pack, &stored))
                .map_err(WorkspaceError::at(pack))?;
            self.in_store()?.run(&["index-pack".as_ref(), stored.as_os_str()])?;
        }
        self.repository.commit_of(tree, self.in_store()?)
    }

    fn in_store(&self) -> Result<Git> {
        Git::private(&self.store(), &self.store())
    }
}
