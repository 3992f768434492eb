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
    pub path: String,
    pub line: Option<usize>,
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

    pub fn read(&self, Read { path, line }: Read) -> CallResult {
        self.note_use(Path::new(&path));
        let path = regular(self.inside(&path)?)?;
        let skipped = line.unwrap_or(1).saturating_sub(1);
        let more = |shown: usize| format!("read on from line {}", skipped + shown + 1);
        if path.metadata()?.len() > MAX_LOADED_BYTES {
            let lines = lines::streamed(&path)?.map_while(Result::ok);
            let lines = lines.skip_while(|(number, _)| *number <= skipped).map(|(_, line)| line);
            return Ok(join_within_limit(lines, more));
        }
        Ok(join_within_limit(load(&path)?.text.lines().skip(skipped).map(str::to_owned), more))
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

    pub fn replace(&self, Replace { path, old, new }: Replace) -> CallResult {
        let path = regular(self.writable(&path)?)?;
        let file = load(&path)?;
        // `read` shows no carriage returns, so a model that sends one means the line ends themselves.
        let is_literal = old.contains('\r');
        let text = if is_literal { file.text.clone() } else { file.text.replace("\r\n", "\n") };
        let count = text.matches(&old).count();
        if count != 1 || old.is_empty() {
            return Err(failed(format!("`old` occurs {count} times, and has to occur once")));
        }
        let text = text.replacen(&old, &new, 1);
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
