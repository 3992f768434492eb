//! Recording the files that a prompt names and that a subagent's tool calls use, as they are then.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::path::{Component, Path, PathBuf};

use crate::domain::digest;
use crate::domain::mask::Masker;
use crate::domain::reads::{FileUse, Reads};

const MAX_FILES: usize = 1000;
const MAX_PATH_BYTES: usize = 1024;
const MAX_WORDS_IN_NAME: usize = 4;
/// A larger file is known by its size and time, so that recording it stays quick.
const MAX_HASHED_BYTES: u64 = 16 << 20;

pub struct ReadTracker<'a> {
    root: &'a Path,
    masker: &'a Masker,
    /// In a batch, the files of single items. Those say nothing about the other items.
    left_out: HashSet<String>,
    pub reads: Reads,
}

impl<'a> ReadTracker<'a> {
    pub fn new(root: &'a Path, masker: &'a Masker, earlier: Reads) -> Self {
        Self { root, masker, left_out: HashSet::new(), reads: earlier }
    }

    pub fn note_named_in(&mut self, text: &str) {
        for path in self.files_named_in(text) {
            self.record(path);
        }
    }

    pub fn leave_out_named_in(&mut self, text: &str) {
        self.left_out = self.files_named_in(text).into_iter().collect();
    }

    pub fn note(&mut self, used: &FileUse) {
        match used {
            FileUse::Command(command) => self.note_named_in(command),
            FileUse::Path(given) => {
                if let Some(path) = self.relative(given)
                    && !self.root.join(&path).is_dir()
                {
                    self.record(path);
                }
            }
        }
    }

    fn record(&mut self, path: String) {
        let is_known = self.reads.files.contains_key(&path) || self.left_out.contains(&path);
        if is_known || self.masker.find(path.as_bytes()).is_some() {
            return;
        }
        if self.reads.files.len() >= MAX_FILES {
            self.reads.is_incomplete = true;
            return;
        }
        let file = self.root.join(&path);
        // Even a digest of a credential is not stored.
        let is_env_file = path.rsplit('/').next().is_some_and(|name| name.starts_with(".env"));
        let stamp = regular(&file).map(|metadata| match content(&file, &metadata) {
            Some(bytes) if !is_env_file && self.masker.find(&bytes).is_none() => digest(&bytes),
            _ => digest_of_time(&metadata),
        });
        self.reads.files.insert(path, stamp);
    }

    fn files_named_in(&self, text: &str) -> Vec<String> {
        let is_separator = |c: char| "\n\t\r\"'`,;:#=|&<>{}*“”‘’，。".contains(c);
        let mut tried = HashSet::new();
        let mut found = Vec::new();
        for phrase in text.split("](").flat_map(|part| part.split(is_separator)) {
            let words: Vec<&str> = phrase.split(' ').collect();
            for (at, word) in words.iter().enumerate() {
                // A name with spaces in it is looked for only where it has an extension.
                let has_extension = word.trim_end_matches('.').contains('.');
                let most = if has_extension { MAX_WORDS_IN_NAME.min(at + 1) } else { 1 };
                let names = (0..most).map(|earlier| words[at - earlier..=at].join(" "));
                // Brackets may be part of a name, as in `[id].tsx`, or stand around one.
                let inner = word.split(['(', ')', '[', ']']).map(str::to_owned);
                for name in names.chain(inner) {
                    let name = name.trim_start_matches(['(', '@']);
                    let name = name.trim_end_matches(['.', '!', '?', ')']);
                    if tried.insert(name.to_owned())
                        && let Some(path) = self.relative(name)
                        && self.root.join(&path).is_file()
                    {
                        found.push(path);
                    }
                }
            }
        }
        found
    }

    /// The path from the project's top, unless it leads outside.
    fn relative(&self, given: &str) -> Option<String> {
        if given.is_empty() || given.len() > MAX_PATH_BYTES {
            return None;
        }
        let mut whole = PathBuf::new();
        for part in self.root.join(given).components() {
            match part {
                Component::ParentDir => _ = whole.pop(),
                part => whole.push(part),
            }
        }
        Some(whole.strip_prefix(self.root).ok()?.to_str()?.to_owned())
    }
}

/// Each stamp that the file could have been given as it is now. A missing file has only `None`.
pub fn present_stamps(file: &Path) -> Vec<Option<String>> {
    let Some(metadata) = regular(file) else { return vec![None] };
    let mut stamps = vec![Some(digest_of_time(&metadata))];
    if let Some(bytes) = content(file, &metadata) {
        stamps.push(Some(digest(&bytes)));
    }
    stamps
}

fn regular(file: &Path) -> Option<Metadata> {
    file.metadata().ok().filter(Metadata::is_file)
}

fn content(file: &Path, metadata: &Metadata) -> Option<Vec<u8>> {
    if metadata.len() > MAX_HASHED_BYTES { None } else { fs::read(file).ok() }
}

fn digest_of_time(metadata: &Metadata) -> String {
    digest(format!("{} {:?}", metadata.len(), metadata.modified().ok()).as_bytes())
}
