//! The files that items name, which `refresh` compares and a forecast weighs.

use std::collections::{HashMap, HashSet};
use std::fs;

use super::table::Table;
use crate::config::Settings;
use crate::domain::digest;
use crate::domain::item::{FileStamp, Item};

const MAX_PATH_BYTES: usize = 1024;
/// A larger file is known by its size and time, so that starting a run stays quick.
const MAX_HASHED_BYTES: u64 = 16 << 20;

pub struct Stamper<'a> {
    settings: &'a Settings,
    /// The project's top-level names, in lower case. A table may have millions of cells, and one
    /// that starts with none of these names is known to be no path without asking the disk.
    top_names: HashSet<String>,
    known: HashMap<String, FileStamp>,
}

impl Table {
    pub fn stamp_files(&mut self, settings: &Settings) {
        let mut stamper = Stamper::new(settings);
        for item in &mut self.items {
            item.files = stamper.files_of(item);
        }
    }
}

impl<'a> Stamper<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        let top = fs::read_dir(&settings.project).into_iter().flatten().flatten();
        let top_names = top.map(|entry| entry.file_name().to_string_lossy().to_lowercase());
        Self { settings, top_names: top_names.collect(), known: HashMap::new() }
    }

    pub fn files_of(&mut self, item: &Item) -> Vec<FileStamp> {
        let cells = item.cells.filled().map(|(_, cell)| cell);
        let texts = item.text.as_deref().into_iter().chain(cells).map(str::trim);
        let files =
            texts.filter_map(|text| self.find(text).or_else(|| self.find(without_line(text)?)));
        let mut seen = HashSet::new();
        files.filter(|file| seen.insert(file.path.clone())).collect()
    }

    fn find(&mut self, text: &str) -> Option<FileStamp> {
        if text.len() > MAX_PATH_BYTES || !self.may_be_path(text) {
            return None;
        }
        let file = self.known.get(text).cloned().or_else(|| stamp(text, self.settings))?;
        self.known.insert(text.to_owned(), file.clone());
        Some(file)
    }

    fn may_be_path(&self, text: &str) -> bool {
        let first = text.split('/').next().unwrap_or_default();
        matches!(first, "" | "." | "..")
            || self.top_names.contains(&first.to_lowercase())
            // Some disks find a name under another Unicode form than the one that they list.
            || (!first.is_ascii() && text.contains(['.', '/']))
    }
}

/// The path in `a.py:12`, `a.py:12:3` or `a.py#L12`.
fn without_line(text: &str) -> Option<&str> {
    let (path, rest) = text.split_once("#L").or_else(|| text.split_once(':'))?;
    rest.starts_with(|c: char| c.is_ascii_digit()).then_some(path)
}

fn stamp(text: &str, settings: &Settings) -> Option<FileStamp> {
    let path = settings.project.join(text);
    let metadata = path.metadata().ok().filter(fs::Metadata::is_file)?;
    let path = path.canonicalize().ok().filter(|path| !settings.is_credential_file(path))?;
    let relative = path.strip_prefix(&settings.project).ok()?.to_str()?.to_owned();
    let digest = if metadata.len() <= MAX_HASHED_BYTES {
        digest(&fs::read(&path).ok()?)
    } else {
        digest(format!("{} {:?}", metadata.len(), metadata.modified().ok()?).as_bytes())
    };
    Some(FileStamp { path: relative, bytes: metadata.len(), digest })
}
