//! A patch that people read and `git apply` takes, made from the changed files alone.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use similar::TextDiff;

use super::diff::{Content, Edit};
use crate::domain::changes::LINK_MODE;
use crate::sys::files;
use crate::workspace::checkout::Checkout;
use crate::workspace::error::{Result, WorkspaceError};
use crate::workspace::git::command::Git;
use crate::workspace::git::repository::Template;

/// A line diff costs tens of bytes for each line, so a longer file gets a binary patch.
const MAX_DIFF_LINES: usize = 500_000;

/// Appends the patch of `edits`. The commonest edits need no git process.
pub fn append(patch: &mut Vec<u8>, checkout: &Checkout, edits: &[Edit]) -> Result<()> {
    let dir = checkout.slot.join("patch");
    if edits.iter().all(is_plain) {
        let template = &checkout.source.repository.template;
        let appended = edits.iter().try_for_each(|edit| append_plain(patch, edit, template));
        return appended.map_err(WorkspaceError::at(&dir));
    }
    write_sides(&dir, edits).map_err(WorkspaceError::at(&dir))?;
    let args = ["diff", "--no-index", "--no-prefix", "--find-renames", "--binary", "a", "b"];
    // Git exits 1 for a difference, and for some errors too.
    let output = Git::private(&checkout.store(), &dir)?.checked(&args, &[], |output| {
        output.status.success() || (output.status.code() == Some(1) && !output.stdout.is_empty())
    })?;
    for line in output.stdout.split_inclusive(|byte| *byte == b'\n') {
        patch.extend_from_slice(usual_header(line).as_deref().unwrap_or(line));
    }
    Ok(())
}

/// Whether an edit adds or changes a text file. Git is needed for a deletion, which may be half a
/// rename, and for a link, a mode, a binary or empty file, or a name that has to be quoted.
fn is_plain(edit: &Edit) -> bool {
    let Some(new) = &edit.new else { return false };
    let is_unquoted = |byte: &u8| byte.is_ascii_graphic() && !b"\"\\".contains(byte);
    // `similar` takes a final carriage return for a line end, and git does not.
    let is_text = |bytes: &[u8]| !bytes.contains(&0) && !bytes.ends_with(b"\r");
    edit.path.as_os_str().as_bytes().iter().all(is_unquoted)
        && new.mode != LINK_MODE
        && !new.bytes.is_empty()
        && edit.old.as_ref().is_none_or(|old| old.mode == new.mode && old.bytes != new.bytes)
        && is_text(edit.old_bytes())
        && is_text(&new.bytes)
        && !is_too_long(edit)
}

fn is_too_long(edit: &Edit) -> bool {
    let lines = |text| memchr::memchr_iter(b'\n', text).count();
    lines(edit.old_bytes()).max(lines(edit.new_bytes())) > MAX_DIFF_LINES
}

fn append_plain(patch: &mut Vec<u8>, edit: &Edit, template: &Template) -> io::Result<()> {
    let name = edit.path.display();
    let mode = edit.new.as_ref().map_or(0, |new| new.mode);
    let texts = [edit.old_bytes(), edit.new_bytes()];
    let [old_id, new_id] = texts.map(|text| template.blob_id(text));
    writeln!(patch, "diff --git a/{name} b/{name}")?;
    if edit.old.is_some() {
        writeln!(patch, "index {old_id:.12}..{new_id:.12} 100{mode:o}\n--- a/{name}")?;
    } else {
        writeln!(patch, "new file mode 100{mode:o}\nindex {:012}..{new_id:.12}\n--- /dev/null", 0)?;
    }
    writeln!(patch, "+++ b/{name}")?;
    let [old, new] = texts.map(|text| Vec::from_iter(text.split_inclusive(|byte| *byte == b'\n')));
    let diff = TextDiff::configure().newline_terminated(true).diff_slices(&old, &new);
    diff.unified_diff().iter_hunks().try_for_each(|hunk| hunk.to_writer(&mut *patch))
}

/// Writes the old files under `dir/a` and the new ones under `dir/b`.
fn write_sides(dir: &Path, edits: &[Edit]) -> io::Result<()> {
    files::remove_tree(dir)?;
    fs::create_dir_all(dir.join("a"))?;
    fs::create_dir_all(dir.join("b"))?;
    let mut attributes = String::new();
    for edit in edits {
        if is_too_long(edit) {
            // A wildcard stands for each byte that the pattern would have to quote.
            let is_literal = |byte: u8| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte);
            let bytes = edit.path.as_os_str().as_bytes().iter();
            let pattern: String =
                bytes.map(|&it| if is_literal(it) { it.into() } else { '?' }).collect();
            attributes += &format!("/?/{pattern} -diff\n");
        }
        for (side, content) in [("a", &edit.old), ("b", &edit.new)] {
            if let Some(content) = content {
                write(&dir.join(side).join(&edit.path), content)?;
            }
        }
    }
    fs::write(dir.join(".gitattributes"), attributes)
}

fn write(path: &Path, content: &Content) -> io::Result<()> {
    fs::create_dir_all(files::parent(path))?;
    if content.mode == LINK_MODE {
        return symlink(OsStr::from_bytes(&content.bytes), path);
    }
    fs::write(path, &content.bytes)?;
    fs::set_permissions(path, Permissions::from_mode(content.mode))
}

/// Git takes `a` and `b` for folders here. So it puts them in a rename's names, and gives an
/// added or deleted file the same one twice. No line of content can start as a header does.
fn usual_header(line: &[u8]) -> Option<Vec<u8>> {
    let side_after = |at: usize| at + usize::from(line.get(at) == Some(&b'"'));
    if let Some(start) =
        ["rename from ", "rename to "].iter().find(|it| line.starts_with(it.as_bytes()))
    {
        let side = side_after(start.len());
        return Some([line.get(..side)?, line.get(side + 2..)?].concat());
    }
    let names = line.strip_prefix(b"diff --git ")?;
    let start = line.len() - names.len();
    let half = names.len() / 2;
    if names.get(..half.checked_sub(1)?)? != names.get(half..names.len() - 1)? {
        return None;
    }
    let mut line = line.to_vec();
    *line.get_mut(side_after(start))? = b'a';
    *line.get_mut(side_after(start + half))? = b'b';
    Some(line)
}
