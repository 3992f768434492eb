//! The file tools. Every path is resolved, links included, and has to stay in the project.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::{fs, io};

use globset::Glob;
use regex::Regex;
use serde::Deserialize;

use super::lines::{self, MAX_LOADED_BYTES};
use super::text_file::TextFile;
use crate::builtin::call::{CallResult, MAX_RESULT_BYTES, ToolError};
use crate::domain::reads::FileUse;
use crate::domain::text::{head, shorten};
use crate::sys::files;

const MAX_MATCH_BYTES: usize = 300;
/// More matches than this in one file cannot fit in a result.
const MAX_MATCHES: usize = MAX_RESULT_BYTES / 4;

#[derive(Deserialize)]
pub struct Read {
    path: String,
    line: Option<usize>,
    end_line: Option<usize>,
}

#[derive(Deserialize)]
pub struct Scope {
    path: Option<String>,
    glob: Option<String>,
}

#[derive(Deserialize)]
pub struct Search {
    pattern: String,
    #[serde(flatten)]
    scope: Scope,
}

#[derive(Deserialize)]
pub struct Write {
    path: String,
    content: String,
}

#[derive(Deserialize)]
pub struct Replace {
    path: String,
    old: String,
    new: String,
    all: Option<bool>,
}

pub struct Files {
    root: PathBuf,
    hidden: Vec<PathBuf>,
    pub used: RefCell<Vec<FileUse>>,
}

impl Files {
    pub fn here(hidden: Vec<PathBuf>) -> io::Result<Self> {
        Ok(Self { root: Path::new(".").canonicalize()?, hidden, used: RefCell::default() })
    }

    pub fn read(&self, Read { path, line, end_line }: Read) -> CallResult {
        let first = line.unwrap_or(1).max(1);
        // Some models fill in every argument, and mean nothing by a 0.
        let last = end_line.filter(|last| *last > 0).unwrap_or(usize::MAX);
        if last < first {
            return Err(failed("end_line is before line"));
        }
        let lines = self.lines(&path)?.skip_while(|(number, _)| *number < first);
        let lines = lines.take_while(|(number, _)| *number <= last);
        let numbered = lines.map(|(number, line)| format!("{number}\t{line}"));
        Ok(join_within_limit(numbered, |shown| format!("read on from line {}", first + shown)))
    }

    /// The start of the file, with no line numbers.
    pub fn plain_text(&self, path: &str) -> CallResult {
        let lines = self.lines(path)?.map(|(_, line)| line);
        Ok(join_within_limit(lines, |shown| format!("read on from line {}", shown + 1)))
    }

    /// Each line with its number, from 1.
    fn lines(&self, path: &str) -> Result<Box<dyn Iterator<Item = (usize, String)>>, ToolError> {
        self.note_use(Path::new(path));
        let path = regular(self.inside(path)?)?;
        if path.metadata()?.len() > MAX_LOADED_BYTES {
            return Ok(Box::new(lines::streamed(&path)?.map_while(Result::ok)));
        }
        let lines: Vec<_> = load(&path)?.text.lines().map(str::to_owned).collect();
        Ok(Box::new((1..).zip(lines)))
    }

    pub fn list(&self, scope: &Scope) -> CallResult {
        let names = self.walk(scope)?.map(|path| path.display().to_string());
        Ok(join_within_limit(names, |_| "narrow it with path or glob".into()))
    }

    pub fn search(&self, Search { pattern, scope }: Search) -> CallResult {
        let pattern = Regex::new(&pattern).map_err(failed)?;
        if let Some(path) = &scope.path {
            self.note_use(Path::new(path));
        }
        let matches = self.walk(&scope)?.flat_map(|path| {
            let found = matches_in(&self.root.join(&path), &pattern)
                .unwrap_or_else(|error| vec![format!(" [Not searched: {error}.]")]);
            if !found.is_empty() {
                self.note_use(&path);
            }
            found.into_iter().map(move |line| format!("{}:{line}", path.display()))
        });
        Ok(join_within_limit(matches, |_| "narrow the search".into()))
    }

    pub fn write(&self, Write { path, content }: Write) -> CallResult {
        let path = self.writable(&path)?;
        match regular(path.clone()).and_then(|path| load(&path)) {
            Ok(old) => {
                let text = old.with_line_ends(&old.with_final_newline(&content));
                save(&path, &old.encode(&text)?)
            }
            // A new file, or one that is not text, has no form to keep.
            Err(_) => save(&path, content.as_bytes()),
        }
    }

    pub fn replace(&self, Replace { path, old, new, all }: Replace) -> CallResult {
        let path = regular(self.writable(&path)?)?;
        let file = load(&path)?;
        // `read` shows no carriage returns, so a model that sends one means the line ends themselves.
        let is_literal = old.contains('\r');
        let text = if is_literal { file.text.clone() } else { file.text.replace("\r\n", "\n") };
        let count = text.matches(&old).count();
        if count == 0 || old.is_empty() {
            return Err(failed("`old` occurs 0 times. Copy it exactly, without line numbers"));
        }
        if count > 1 && all != Some(true) {
            return Err(failed(format!(
                "`old` occurs {count} times. Add lines around it, or set `all`"
            )));
        }
        let text = text.replace(&old, &new);
        let text = if is_literal { text } else { file.with_line_ends(&text) };
        save(&path, &file.encode(&text)?)
    }

    fn note_use(&self, path: &Path) {
        self.used.borrow_mut().push(FileUse::Path(path.to_string_lossy().into_owned()));
    }

    fn inside(&self, given: &str) -> Result<PathBuf, ToolError> {
        let real = files::resolve_links(&self.root.join(given))?;
        if !real.starts_with(&self.root) {
            return Err(ToolError::Outside(given.into()));
        }
        if self.is_hidden(&real) {
            return Err(ToolError::Hidden(given.into()));
        }
        Ok(real)
    }

    fn is_hidden(&self, real: &Path) -> bool {
        self.hidden.iter().any(|hidden| real.starts_with(hidden))
    }

    /// Git runs commands that its own files name, which would be a shell where none is allowed.
    fn writable(&self, given: &str) -> Result<PathBuf, ToolError> {
        let path = self.inside(given)?;
        let mut parts = path.iter().skip(self.root.iter().count());
        if parts.any(|part| part.eq_ignore_ascii_case(".git")) {
            return Err(ToolError::Repository(given.into()));
        }
        Ok(path)
    }

    /// Yields paths relative to the root, and follows no link.
    fn walk(&self, scope: &Scope) -> Result<impl Iterator<Item = PathBuf>, ToolError> {
        let start = self.inside(scope.path.as_deref().unwrap_or("."))?;
        start.metadata()?;
        let glob = scope.glob.as_deref().filter(|glob| !glob.is_empty()).map(Glob::new).transpose();
        let glob = glob.map_err(failed)?.map(|glob| glob.compile_matcher());
        let entries = ignore::WalkBuilder::new(&start)
            .hidden(false)
            .require_git(false)
            .filter_entry(|entry| entry.file_name() != ".git")
            .sort_by_file_name(Ord::cmp)
            .build();
        Ok(entries.flatten().filter_map(move |entry| {
            let path = entry.path().strip_prefix(&self.root).ok()?;
            let names = [path, entry.path().strip_prefix(&start).ok()?, entry.file_name().as_ref()];
            let is_wanted =
                glob.as_ref().is_none_or(|glob| names.iter().any(|name| glob.is_match(name)));
            (entry.file_type()?.is_file() && is_wanted && !self.is_hidden(entry.path()))
                .then(|| path.to_owned())
        }))
    }
}

fn failed(why: impl ToString) -> ToolError {
    ToolError::Failed(why.to_string())
}

/// A pipe or a device would block for ever.
fn regular(path: PathBuf) -> Result<PathBuf, ToolError> {
    if path.metadata()?.is_file() { Ok(path) } else { Err(failed("that is not a file")) }
}

fn load(path: &Path) -> Result<TextFile, ToolError> {
    if path.metadata()?.len() > MAX_LOADED_BYTES {
        return Err(failed("the file is over 8 MiB, the limit for this tool"));
    }
    TextFile::decode(fs::read(path)?)
}

/// Each matching line as `NUMBER: TEXT`.
fn matches_in(path: &Path, pattern: &Regex) -> io::Result<Vec<String>> {
    let shown = |number: usize, line: &str| {
        let found = pattern.find(line)?;
        if found.end() <= MAX_MATCH_BYTES {
            return Some(format!("{number}: {}", shorten(line, MAX_MATCH_BYTES)));
        }
        let skipped = head(line, found.start().saturating_sub(MAX_MATCH_BYTES / 3)).len();
        let mark = if skipped > 0 { "…" } else { "" };
        Some(format!("{number}: {mark}{}", shorten(&line[skipped..], MAX_MATCH_BYTES)))
    };
    if let Ok(file) = load(path) {
        let lines = file.text.lines().zip(1..);
        return Ok(lines
            .filter_map(|(line, number)| shown(number, line))
            .take(MAX_MATCHES)
            .collect());
    }
    // A log may be of any size, and may hold a few NUL bytes among its text.
    let mut matches = Vec::new();
    for line in lines::streamed(path)? {
        let (number, line) = line?;
        let Some(found) = shown(number, &line) else { continue };
        if found.contains('\0') {
            matches.push(format!("{number}: [Binary data matches. The rest was not searched.]"));
            break;
        }
        matches.push(found);
        if matches.len() == MAX_MATCHES {
            break;
        }
    }
    Ok(matches)
}

/// Saves by a rename, which leaves alone any other hard link to the file.
fn save(path: &Path, bytes: &[u8]) -> CallResult {
    fs::create_dir_all(files::parent(path))?;
    let write = |file: &mut dyn io::Write| file.write_all(bytes);
    files::write_atomically(path, 0o666, files::Durability::Rebuildable, write)?;
    Ok("Saved.".into())
}

/// Joins as many lines as fit. `more` says how to get the rest, given how many were shown.
fn join_within_limit(
    lines: impl Iterator<Item = String>,
    more: impl Fn(usize) -> String,
) -> String {
    let mut text = String::new();
    for (shown, line) in lines.enumerate() {
        if shown > 0 && text.len() + line.len() > MAX_RESULT_BYTES {
            return format!("{text}[There is more: {}.]", more(shown));
        }
        text.push_str(head(&line, MAX_RESULT_BYTES));
        if line.len() > MAX_RESULT_BYTES {
            text.push_str("[This line is cut at 32 KiB. Use search to see other parts of it.]");
        }
        text.push('\n');
    }
    text
}
