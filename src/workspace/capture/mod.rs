//! Saving what an attempt changed in its checkout: blobs to merge, a patch to read, and copies of
//! ignored files. Nothing that holds a credential is saved.

mod diff;
mod encoding;
mod ignored_files;
mod outputs;
mod patch;
mod repair;

use std::collections::{BTreeSet, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use diff::{Content, Diff, Edit};
use ignored_files::KeptFiles;
use repair::Repairs;

use super::blobs::{Blobs, PATCH_FOLDER};
use super::build_artifacts::is_rebuildable;
use super::checkout::Checkout;
use super::checkout::inventory::Status;
use super::disk::{self, has_extension};
use super::error::{Conflict, Result, WorkspaceError, warn_about};
use super::protect::Protected;
use crate::domain::changes::{Changes, FileChange, Folder, Version};
use crate::domain::digest;
use crate::domain::mask::{MIN_MASKED_BYTES, Masker};
use crate::sys::files::{self, Durability};

/// The source files of a compiled Python module.
const NATIVE_CODE: [&str; 9] = ["c", "h", "cc", "cpp", "hpp", "pyx", "pxd", "rs", "f90"];

#[derive(Default)]
pub struct Captured {
    pub changes: Changes,
    /// Changed paths that the subagent had to leave alone.
    pub forbidden: Vec<String>,
    /// A sentence on each changed file that cannot land as the subagent left it.
    pub damaged: Vec<String>,
    /// New ignored files, from the root, that land only if `verify` needs them.
    pub ignored_to_land_if_needed: Vec<PathBuf>,
    /// A credential's name, and the file that holds it.
    pub secret: Option<(String, String)>,
    pub warnings: Vec<String>,
    /// Whether the tree may differ from the project by more than the changes.
    pub has_leftovers: bool,
    pub status: Status,
    /// The ignored files that the attempt wrote, from the root, whether or not they land.
    pub ignored: Vec<PathBuf>,
}

pub struct Saver<'a> {
    pub run_dir: &'a Path,
    pub masker: &'a Masker,
    pub protected: &'a Protected,
    pub task: &'a str,
    pub known: &'a KnownFiles,
}

/// What earlier attempts and checks have settled about an item's files, by their paths from the root.
#[derive(Default)]
pub struct KnownFiles {
    /// The files that land even if git ignores them.
    pub must_land: BTreeSet<PathBuf>,
    /// The files that a check wrote, whose encoding and line ends are therefore meant.
    pub verbatim: BTreeSet<PathBuf>,
}

impl KnownFiles {
    pub fn add_edits(&mut self, checkout: &Checkout, edits: &[FileChange]) {
        self.must_land.extend(edits.iter().map(|edit| checkout.source.prefix.join(&edit.path)));
    }
}

impl Saver<'_> {
    pub fn save(&self, checkout: &Checkout, attempt: &str) -> Result<Captured> {
        let status = checkout.status()?;
        let mut diff = Diff::of(checkout, &status)?;
        let ignored = diff.ignored.clone();
        let outputs =
            outputs::find(checkout, &diff, self.task, &self.known.must_land, self.protected)?;
        diff.include(checkout, &outputs.to_land)?;
        checkout.source.add_outputs(outputs.to_land.iter())?;
        let repairs = repair::repair(checkout, &mut diff.edits, self.task, &self.known.verbatim)?;
        let KeptFiles { stored, warnings, has_leftovers } =
            ignored_files::save(checkout, &diff, self.run_dir, self.masker, attempt)?;
        let mut captured =
            Captured { warnings, has_leftovers, status, ignored, ..Captured::default() };
        captured.changes.ignored = stored;
        captured.ignored_to_land_if_needed = outputs.to_land_if_needed;
        let text = "The task asks for no conversion, so these kept their encoding, byte order mark and line ends, which the subagent's tool had changed";
        let mut restored = checkout.names(&repairs.restored);
        for name in &mut restored {
            self.masker.mask(name);
        }
        warn_about(&mut captured.warnings, text, &restored);
        self.forbid_writes_above(checkout, &mut captured)?;
        if !diff.edits.is_empty() {
            self.save_edits(checkout, diff.edits, &repairs, attempt, &mut captured)?;
        }
        tracing::debug!(
            attempt,
            changed = captured.changes.paths.len(),
            mergeable = captured.changes.files.len(),
            forbidden = captured.forbidden.len(),
            ignored = captured.changes.ignored.len(),
            has_secret = captured.secret.is_some(),
            "captured an attempt's changes"
        );
        Ok(captured)
    }

    fn save_edits(
        &self,
        checkout: &Checkout,
        mut edits: Vec<Edit>,
        repairs: &Repairs,
        attempt: &str,
        captured: &mut Captured,
    ) -> Result<()> {
        let mut mergeable = Vec::new();
        let mut with_secret = HashSet::new();
        let mut naming_the_slot = Vec::new();
        let mut patch = Vec::new();
        for edit in &edits {
            let inside = edit.path.strip_prefix(&checkout.source.prefix).ok();
            let mut name =
                inside.map_or_else(|| outside(&edit.path), |it| it.display().to_string());
            self.masker.mask(&mut name);
            if let Some(secret) = self.secret_in(edit) {
                captured.secret.get_or_insert_with(|| (secret.to_owned(), name.clone()));
                with_secret.insert(edit.path.clone());
                let path = edit.path.as_os_str().as_bytes();
                patch.extend([b"# Left out, since it holds a credential: ", path, b"\n"].concat());
            }
            let damage = repairs.damaged.iter().find(|(path, _)| *path == edit.path);
            if inside.is_none_or(|inside| self.protected.covers(inside)) {
                captured.forbidden.push(name.clone());
            } else if inside.and_then(Path::to_str).is_none() {
                return Err(Conflict::NotUtf8.at(&name));
            } else if let Some((_, cause)) = damage {
                captured.damaged.push(format!("{name} {cause}"));
            } else {
                mergeable.push((name.clone(), edit));
            }
            let slot = checkout.slot.as_os_str().as_bytes();
            if memchr::memmem::find(edit.new_bytes(), slot).is_some() {
                naming_the_slot.push(name.clone());
            }
            captured.changes.paths.push(name);
        }
        if captured.secret.is_none() {
            for (name, edit) in mergeable {
                captured.changes.files.push(self.store(checkout, name, edit, &captured.status)?);
            }
        }
        let text = "These hold the path of a workspace, which is gone after the run";
        warn_about(&mut captured.warnings, text, &naming_the_slot);
        if edits.iter().any(|edit| has_extension(&edit.path, &NATIVE_CODE)) {
            let built = checkout.source.ignored.built.iter();
            let modules: Vec<_> = built.filter(|path| has_extension(path, &["so"])).collect();
            let text =
                "Native code was changed, but unless verify rebuilds these it tests the old build";
            warn_about(&mut captured.warnings, text, &modules);
        }

        edits.retain(|edit| !with_secret.contains(&edit.path));
        // Old files are masked before the diff, which splits a value's lines and compresses binaries.
        for old in edits.iter_mut().filter_map(|edit| edit.old.as_mut()) {
            old.bytes = self.masker.mask_bytes(&old.bytes).into_owned();
        }
        patch::append(&mut patch, checkout, &edits)?;
        let name = format!("{PATCH_FOLDER}/{attempt}.patch");
        let patch = self.masker.mask_bytes(&patch);
        disk::store(&self.run_dir.join(&name), &patch, files::PRIVATE, Durability::Rebuildable)?;
        captured.changes.patch = Some(name);
        Ok(())
    }

    /// Caches and empty folders above the tree are nobody's work, so they are allowed.
    fn forbid_writes_above(&self, checkout: &Checkout, captured: &mut Captured) -> Result<()> {
        let tree = &checkout.tree;
        for path in checkout.parent_watch.changed(tree).map_err(WorkspaceError::at(tree))? {
            captured.has_leftovers = true;
            if !is_rebuildable(tree, &path) && !files::is_empty_folder(&tree.join(&path)) {
                let mut name = outside(&path);
                self.masker.mask(&mut name);
                captured.changes.paths.push(name.clone());
                captured.forbidden.push(name);
            }
        }
        // A further attempt may pass, and then only this warning tells of the writes.
        let text = "Changed but neither merged nor kept";
        warn_about(&mut captured.warnings, text, &captured.forbidden);
        Ok(())
    }

    /// The credential that an edit would leave in the project. An edit may remove a credential,
    /// but not just some of the credential's lines.
    fn secret_in(&self, edit: &Edit) -> Option<&str> {
        let path = edit.path.as_os_str().as_bytes();
        if let Some(name) = self.masker.find(edit.new_bytes()).or_else(|| self.masker.find(path)) {
            return Some(name);
        }
        let name = self.masker.find(edit.old_bytes())?;
        let masked = self.masker.mask_bytes(edit.old_bytes());
        let harmless: HashSet<_> = lines(&masked).collect();
        let secret: HashSet<_> =
            lines(edit.old_bytes()).filter(|line| !harmless.contains(line)).collect();
        lines(edit.new_bytes()).any(|line| secret.contains(line)).then_some(name)
    }

    /// Stores both sides of an edit as blobs. `path` is the edit's path from the project.
    fn store(
        &self,
        checkout: &Checkout,
        path: String,
        edit: &Edit,
        status: &Status,
    ) -> Result<FileChange> {
        let version = |Content { mode, bytes }: &Content| -> Result<Version> {
            // The hash is enough for a merge to see that the user's file is unchanged.
            let blob = match self.masker.find(bytes) {
                Some(_) => digest(bytes),
                None => Blobs::of(self.run_dir).put(bytes)?,
            };
            Ok(Version::new(blob, *mode))
        };
        let nested = checkout.source.git_heads.iter().find(|(top, _)| edit.path.starts_with(top));
        let mut change = FileChange {
            path,
            old: edit.old.as_ref().map(version).transpose()?,
            new: edit.new.as_ref().map(version).transpose()?,
            folders: None,
            nested: nested.map(|(_, git_head)| git_head.clone().into()),
        };
        match (&change.old, &mut change.new) {
            (_, None) => {
                let top =
                    edit.path.ancestors().position(|dir| status.removed_folders.contains(dir));
                change.folders = Some(vec![Folder::default(); top.unwrap_or(0)]);
            }
            // A file that was made private stays so.
            (None, Some(new)) if !new.is_link() => {
                new.mode &= checkout.tree.join(&edit.path).metadata().map_or(0o777, |it| it.mode());
            }
            _ => {}
        }
        Ok(change)
    }
}

fn outside(path: &Path) -> String {
    format!("{} (outside the project)", path.display())
}

/// The lines that are long enough to be part of a credential.
fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = bytes.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    lines.filter(|line| line.len() >= MIN_MASKED_BYTES)
}
