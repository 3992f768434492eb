//! Where a checkout lies, and how the project's paths and links map into it.

use std::path::{Component, Path, PathBuf};

use crate::sys::files;
use crate::workspace::disk::normalized;

#[derive(Clone, Copy)]
pub struct Layout<'a> {
    /// The user's repository, or the project if there is no repository.
    pub root: &'a Path,
    /// The checkout's copy of `root`.
    pub tree: &'a Path,
    /// The folder that holds `tree`, and all else that belongs to one slot.
    pub slot: &'a Path,
    /// The folder that ignored files are copied from.
    pub copy_root: &'a Path,
    /// Whether `root` is on another machine.
    pub is_on_node: bool,
}

impl Layout<'_> {
    /// The target that the project's link at `path` needs in the checkout, to mean the same there.
    pub fn link_target(&self, path: &Path, target: &Path) -> PathBuf {
        if !leaves_root(path, target) {
            return target.to_owned();
        }
        if self.is_on_node {
            let inside = target.strip_prefix(self.root);
            return inside.map_or_else(|_| target.to_owned(), |inside| self.tree.join(inside));
        }
        let target_from = |top: &Path| files::parent(&top.join(path)).join(target);
        let original = target_from(self.root);
        // The part up to the last `..` is resolved, since it may pass through the project and out.
        let detour = original.ancestors().find(|start| start.ends_with(".."));
        let direct = detour.and_then(|start| resolve_start(&original, start)).unwrap_or(original);
        if let Some(inside) = counterpart(&direct, self.root, self.tree) {
            return inside;
        }
        let still_works = target_from(self.tree).canonicalize().ok() == direct.canonicalize().ok();
        if still_works { target.to_owned() } else { direct }
    }
}

/// The path in `tree` that matches `path`, if `path` leads into `root`, by links or directly.
pub fn counterpart(path: &Path, root: &Path, tree: &Path) -> Option<PathBuf> {
    let starts: Vec<_> = path.ancestors().collect();
    let mut resolved = starts.into_iter().rev().filter_map(|start| resolve_start(path, start));
    resolved.find_map(|path| Some(normalized(&tree.join(path.strip_prefix(root).ok()?))))
}

/// Resolves the links in `start`, which is an ancestor of `path`, and keeps the rest as it is.
fn resolve_start(path: &Path, start: &Path) -> Option<PathBuf> {
    Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?))
}

/// Whether the target of the link at `path`, from the root, ever steps outside the root.
pub fn leaves_root(path: &Path, target: &Path) -> bool {
    let depth = path.iter().count().saturating_sub(1);
    let step = |depth: usize, part| match part {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        Component::RootDir | Component::Prefix(_) => None,
    };
    target.components().try_fold(depth, step).is_none()
}
