//! A merged or moved file keeps its mode and owner, which its copy in a workspace never had.

use std::collections::HashMap;

use crate::domain::changes::{FileChange, Version};

const READABLE_BY_ALL: u32 = 0o444;

/// A file's blob and name. `None` matches any.
type RenameKey = (Option<String>, Option<String>);

/// Only the executable bits are an edit; the rest of the mode is the user's.
pub fn merged_mode(current: &Version, old: &Version, new: &Version) -> u32 {
    match (old.is_executable(), new.is_executable()) {
        (false, true) => current.mode | (current.mode & 0o444) >> 2,
        (true, false) => current.mode & !0o111,
        _ => current.mode,
    }
}

/// A new file counts as a rename of the deleted file that has its content, or else its name.
pub fn keep_across_renames(file_ops: &mut [FileChange]) {
    let mut deleted = HashMap::new();
    for FileChange { path, old, .. } in file_ops.iter().filter(|op| op.new.is_none()) {
        if let Some(old) = old.as_ref().filter(|old| !old.is_link()) {
            deleted.extend(rename_keys(path, old).map(|key| (key, old.clone())));
        }
    }
    for FileChange { path, new, .. } in file_ops.iter_mut().filter(|op| op.old.is_none()) {
        if let Some(new) = new.as_mut().filter(|new| !new.is_link())
            && let Some(old) = rename_keys(path, new).iter().find_map(|key| deleted.get(key))
        {
            let was_made_private = new.mode & READABLE_BY_ALL != READABLE_BY_ALL;
            let allowed = if was_made_private { new.mode } else { 0o777 };
            new.mode = merged_mode(old, old, new) & allowed;
            new.owner = old.owner;
        }
    }
}

/// The closest match comes first.
fn rename_keys(path: &str, version: &Version) -> [RenameKey; 3] {
    let content = Some(version.blob.clone());
    let name = path.rsplit('/').next().map(str::to_owned);
    [(content.clone(), name.clone()), (content, None), (None, name)]
}
