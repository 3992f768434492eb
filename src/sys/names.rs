//! File names where case does not count, as on a Mac's disks by default.
//!
//! It is a property of the file system, so it is looked up and never assumed from the platform.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use unicode_normalization::UnicodeNormalization;

/// Whether a name in `folder` also answers to another case. It writes nothing, so for an empty
/// folder it asks the one above.
pub fn ignores_case(folder: &Path) -> bool {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths = entries.chain(folder.ancestors().map(Path::to_owned));
    let identity = |path: &Path| path.symlink_metadata().ok().map(|it| (it.dev(), it.ino()));
    let answers_to_both = |path: PathBuf| {
        let other = path.with_file_name(in_other_case(path.file_name()?)?);
        Some(identity(&other) == Some(identity(&path)?))
    };
    paths.find_map(answers_to_both).unwrap_or(false)
}

fn in_other_case(name: &OsStr) -> Option<OsString> {
    let mut bytes = name.as_bytes().to_vec();
    *bytes.iter_mut().find(|byte| byte.is_ascii_alphabetic())? ^= b'a' ^ b'A';
    Some(OsString::from_vec(bytes))
}

/// The same for all spellings of a name. A Mac also ignores how an accent is encoded.
pub fn folded(name: &str) -> String {
    name.nfd().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

/// Finds how the disk spells paths. It reads each folder once.
#[derive(Default)]
pub struct CaseResolver {
    /// For each folder, its names by their folded form.
    folders: HashMap<PathBuf, HashMap<String, Vec<OsString>>>,
}

impl CaseResolver {
    /// A part that does not exist stays as it is.
    pub fn as_stored(&mut self, root: &Path, path: &Path) -> PathBuf {
        let key = |name: &OsStr| folded(&name.to_string_lossy());
        let mut stored = PathBuf::new();
        for part in path {
            let folder = root.join(&stored);
            let names = self.folders.entry(folder.clone()).or_insert_with(|| {
                let mut names = HashMap::<_, Vec<_>>::new();
                for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                    names.entry(key(&entry.file_name())).or_default().push(entry.file_name());
                }
                names
            });
            let other = names.get(&key(part)).filter(|spellings| {
                spellings.iter().all(|name| name != part)
                    && folder.join(part).symlink_metadata().is_ok()
            });
            stored.push(other.and_then(|spellings| spellings.first()).map_or(part, |name| name));
        }
        stored
    }
}

/// Like `canonicalize`, and with one spelling however it was typed. Locks and records go by it.
pub fn real_folder(folder: &Path) -> io::Result<PathBuf> {
    let real = folder.canonicalize()?;
    Ok(if ignores_case(&real) {
        CaseResolver::default().as_stored(Path::new("/"), &real)
    } else {
        real
    })
}

#[cfg(test)]
mod tests {
    use super::folded;

    #[test]
    fn case_and_the_encoding_of_accents_are_folded_but_accents_are_not() {
        assert_eq!(folded("Src/CAF\u{c9}.md"), folded("src/cafe\u{301}.MD"));
        assert_eq!(folded("ΟΔΟΣ"), folded("οδος"));
        assert_ne!(folded("caf\u{e9}"), folded("cafe"));
    }
}
