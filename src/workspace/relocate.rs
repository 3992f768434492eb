//! Pointing paths at another copy of the project.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Compilers' options that take a path with no space between, besides those of one letter.
const LONG_OPTIONS: [&str; 7] =
    ["isystem", "iquote", "idirafter", "isysroot", "iframework", "include", "imacros"];

/// Replaces `from` where it stands as a whole path or as the start of one.
pub fn bytes<'a>(text: &'a [u8], from: &Path, to: &Path) -> Cow<'a, [u8]> {
    let from = from.as_os_str().as_bytes();
    let mut result = Vec::new();
    let mut copied = 0;
    for start in memchr::memmem::find_iter(text, from) {
        let rest = &text[start + from.len()..];
        // A full stop continues a name, as in `app.old`, unless it ends a sentence.
        let name_continues = rest.strip_prefix(b".").unwrap_or(rest).first().is_some_and(is_name);
        if !name_continues && may_start_after(&text[..start]) {
            result.extend(&text[copied..start]);
            result.extend(to.as_os_str().as_bytes());
            copied = start + from.len();
        }
    }
    if copied == 0 {
        return text.into();
    }
    result.extend(&text[copied..]);
    result.into()
}

fn is_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"_-".contains(byte)
}

/// A path cannot start straight after a name, but it can after an option (`-I`) or `${DIR:-`.
fn may_start_after(text: &[u8]) -> bool {
    let length = text.iter().rev().take_while(|byte| is_name(byte)).count();
    let (before, word) = text.split_at(text.len() - length);
    match (before.last(), word) {
        (Some(b'.'), _) => false,
        (_, []) | (Some(b':'), b"-") => true,
        (Some(b'/' | b'}' | b')' | b'*'), _) => false,
        (_, [b'-', letter]) => letter.is_ascii_alphabetic(),
        (_, [b'-', name @ ..]) => LONG_OPTIONS.iter().any(|option| option.as_bytes() == name),
        _ => false,
    }
}

/// Whether `text` mentions `path`, or a path below it.
pub fn mentions(text: &[u8], path: &Path) -> bool {
    bytes(text, path, Path::new("")).len() != text.len()
}

pub fn text(text: &str, from: &Path, to: &Path) -> String {
    String::from_utf8_lossy(&bytes(text.as_bytes(), from, to)).into_owned()
}

pub fn path(path: &Path, from: &Path, to: &Path) -> PathBuf {
    OsStr::from_bytes(&bytes(path.as_os_str().as_bytes(), from, to)).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_move() {
        let moved = text(
            "/a/app/x '/a/app' /a/app. /a/app2 /a/app.old /b/a/app",
            Path::new("/a/app"),
            Path::new("/w"),
        );
        assert_eq!(moved, "/w/x '/w' /w. /a/app2 /a/app.old /b/a/app");
    }

    #[test]
    fn a_path_moves_after_an_option_and_not_after_a_folder() {
        let moved = |typed| text(typed, Path::new("/app"), Path::new("/w"));
        assert_eq!(moved("-I/app/x '-isystem/app' ${D:-/app}"), "-I/w/x '-isystem/w' ${D:-/w}");
        let others = "-Isrc/app -I./app a-b/app x/-I/app ${D}-a/app";
        assert_eq!(moved(others), others);
    }
}
