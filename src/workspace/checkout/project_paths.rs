//! Files that name the project by its absolute path. In a checkout they name the checkout, or a
//! check would test the original.

use std::borrow::Cow;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::workspace::disk::{self, has_extension};
use crate::workspace::relocate;
use crate::workspace::snapshot::SnapshotInfo;

/// A larger file is data, and no script or settings file.
const MAX_BYTES: u64 = 1 << 20;
/// Nothing runs such files, so a path in them does no harm.
const PROSE: [&str; 6] = ["md", "rst", "log", "jsonl", "html", "csv"];
const SCRIPTS: [&str; 8] = ["sh", "bash", "mk", "cmake", "toml", "ini", "cfg", "pth"];
const BUILD_FILES: [&str; 7] = [
    "Makefile",
    "makefile",
    "GNUmakefile",
    "justfile",
    "Taskfile.yml",
    "package.json",
    "CMakeLists.txt",
];

pub struct ProjectPaths {
    root: PathBuf,
    /// Each way to spell the project, and its own spelling of the checkout, so that the change can
    /// be undone exactly.
    spellings: Vec<(PathBuf, PathBuf)>,
}

/// The other ways to spell `root`, if it is in the home folder.
pub fn from_home(root: &Path) -> Vec<PathBuf> {
    let home = env::home_dir().and_then(|home| home.canonicalize().ok());
    match home.and_then(|home| root.strip_prefix(home).ok()) {
        Some(rest) if rest != Path::new("") => {
            ["~", "$HOME", "${HOME}", "$(HOME)"].map(|home| Path::new(home).join(rest)).into()
        }
        _ => Vec::new(),
    }
}

impl ProjectPaths {
    /// `aliases` lead to the project through links.
    pub fn new(
        source: &SnapshotInfo,
        aliases: &[PathBuf],
        slot: &Path,
        tree: &Path,
    ) -> io::Result<Self> {
        let of_root = from_home(&source.root).into_iter().map(|path| (path, tree.to_owned()));
        let of_project = aliases.iter().map(|path| (path.clone(), tree.join(&source.prefix)));
        let mut spellings = vec![(source.root.clone(), tree.to_owned())];
        for (index, (spelling, target)) in of_root.chain(of_project).enumerate() {
            let link = slot.join(format!("alias-{index}"));
            symlink(target, &link)?;
            spellings.push((spelling, link));
        }
        Ok(Self { root: source.root.clone(), spellings })
    }

    /// A file's bytes as the project is to have them.
    pub fn in_project(&self, bytes: Vec<u8>) -> Vec<u8> {
        self.spellings.iter().fold(bytes, |bytes, (project, own)| replace(bytes, own, project))
    }

    /// Returns whether the file had to change.
    pub fn point_at_checkout(&self, file: &Path) -> io::Result<bool> {
        let Some(bytes) = text_of(file) else { return Ok(false) };
        if !self.is_named_in(file, &bytes) {
            return Ok(false);
        }
        // The checkout may lie inside the project, and its own path must not move again.
        let original = self.in_project(bytes);
        let moved =
            self.spellings.iter().fold(original, |bytes, (from, to)| replace(bytes, from, to));
        disk::replace_content(file, &moved).map(|()| true)
    }

    pub fn point_at_project(&self, file: &Path) -> io::Result<()> {
        disk::replace_content(file, &self.in_project(fs::read(file)?))
    }

    /// Whether `file` is a script whose commands name the project. Its interpreter does not count.
    pub fn is_named_by_script(&self, file: &Path) -> bool {
        let Some(bytes) = text_of(file) else { return false };
        let commands = match bytes.strip_prefix(b"#!") {
            Some(rest) => &rest[memchr::memchr(b'\n', rest).unwrap_or(0)..],
            None if is_script(file) || has_extension(file, &["py", "js", "rb", "pl"]) => &bytes,
            None => return false,
        };
        self.is_named_in(file, commands)
    }

    fn is_named_in(&self, file: &Path, bytes: &[u8]) -> bool {
        if !self.spellings.iter().any(|(spelling, _)| relocate::mentions(bytes, spelling)) {
            return false;
        }
        // One short name, such as /app, is as likely to be a URL's path.
        self.root.iter().count() > 2
            || is_script(file)
            || bytes.starts_with(b"#!")
            || disk::entries(&self.root).any(|entry| relocate::mentions(bytes, &entry.path()))
    }
}

fn is_script(file: &Path) -> bool {
    has_extension(file, &SCRIPTS) || BUILD_FILES.iter().any(|name| file.ends_with(name))
}

fn text_of(file: &Path) -> Option<Vec<u8>> {
    let metadata = file.symlink_metadata().ok()?;
    if !metadata.is_file() || metadata.len() > MAX_BYTES || has_extension(file, &PROSE) {
        return None;
    }
    fs::read(file).ok().filter(|bytes| !bytes.contains(&0))
}

/// A path of another length would break a binary file.
fn replace(bytes: Vec<u8>, from: &Path, to: &Path) -> Vec<u8> {
    match relocate::bytes(&bytes, from, to) {
        Cow::Owned(moved) if !bytes.contains(&0) => moved,
        _ => bytes,
    }
}
