//! The file tools. Every path is resolved, links included, and has to stay in the project.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use globset::Glob;
use regex::Regex;
use serde::Deserialize;

use crate::builtin::call::{CallResult, MAX_RESULT_BYTES, ToolError};
use crate::config::encoding;
use crate::domain::text::shorten;
use crate::sys::files;

/// Above this a file is read line by line as UTF-8, and is not searched or edited.
const MAX_LOADED_BYTES: u64 = 8 << 20;
const MAX_MATCH_BYTES: usize = 300;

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
}

impl Files {
    pub fn here() -> io::Result<Self> {
        Ok(Self { root: Path::new(".").canonicalize()? })
    }

    pub fn read(&self, Read { path, line }: Read) -> CallResult {
        let path = regular(self.inside(&path)?)?;
        let skipped = line.unwrap_or(1).saturating_sub(1);
        let more = |shown: usize| format!("read on from line {}", skipped + shown + 1);
        if path.metadata()?.len() > MAX_LOADED_BYTES {
            let lines = BufReader::new(File::open(path)?).split(b'\n').map_while(Result::ok);
            let lines = lines.skip(skipped).map(|line| String::from_utf8_lossy(&line).into_owned());
            return Ok(join_within_limit(lines, more));
        }
        Ok(join_within_limit(text_of(&path)?.lines().skip(skipped).map(str::to_owned), more))
    }

    pub fn list(&self, scope: &Scope) -> CallResult {
        let names = self.walk(scope)?.map(|path| path.display().to_string());
        Ok(join_within_limit(names, |_| "narrow it with path or glob".into()))
    }

    pub fn search(&self, Search { pattern, scope }: Search) -> CallResult {
        let pattern = Regex::new(&pattern).map_err(failed)?;
        let matches = self.walk(&scope)?.flat_map(|path| {
            let text = text_of(&self.root.join(&path)).unwrap_or_default();
            let found = text.lines().zip(1..).filter(|(line, _)| pattern.is_match(line));
            let shown = |(line, number): (&str, usize)| {
                format!("{}:{number}: {}", path.display(), shorten(line, MAX_MATCH_BYTES))
            };
            found.map(shown).collect::<Vec<_>>()
        });
        Ok(join_within_limit(matches, |_| "narrow the search".into()))
    }

    pub fn write(&self, Write { path, content }: Write) -> CallResult {
        save(&self.writable(&path)?, &content)
    }

    pub fn replace(&self, Replace { path, mut old, mut new }: Replace) -> CallResult {
        let path = regular(self.writable(&path)?)?;
        let text = String::from_utf8(load(&path)?).map_err(|_| failed("the file is not UTF-8"))?;
        // `read` shows no carriage returns, so the model sends none.
        if text.contains("\r\n") && !old.contains('\r') {
            old = old.replace('\n', "\r\n");
            new = new.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        match text.matches(&old).count() {
            1 if !old.is_empty() => save(&path, &text.replacen(&old, &new, 1)),
            count => Err(failed(format!("`old` occurs {count} times, and has to occur once"))),
        }
    }

    fn inside(&self, given: &str) -> Result<PathBuf, ToolError> {
        let real = files::resolve_links(&self.root.join(given))?;
        if real.starts_with(&self.root) { Ok(real) } else { Err(ToolError::Outside(given.into())) }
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
            (entry.file_type()?.is_file() && is_wanted).then(|| path.to_owned())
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

fn load(path: &Path) -> Result<Vec<u8>, ToolError> {
    if path.metadata()?.len() > MAX_LOADED_BYTES {
        return Err(failed("the file is too large"));
    }
    Ok(fs::read(path)?)
}

fn text_of(path: &Path) -> CallResult {
    let bytes = load(path)?;
    let decoded = encoding::decode(&bytes).map_err(|_| failed("that is a binary file"))?;
    Ok(decoded.text.into_owned())
}

/// Saves by a rename, which leaves alone any other hard link to the file.
fn save(path: &Path, text: &str) -> CallResult {
    fs::create_dir_all(files::parent(path))?;
    let write = |file: &mut dyn io::Write| file.write_all(text.as_bytes());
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
        text.push_str(&shorten(&line, MAX_RESULT_BYTES));
        text.push('\n');
    }
    text
}
