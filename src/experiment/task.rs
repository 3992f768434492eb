//! What a host is asked to do, and how its work is checked.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use regex::Regex;
use serde::Deserialize;
use toml::Spanned;

use super::fault::{Fault, fault};
use crate::config;
use crate::sys::files;
use crate::workspace::protect::Protected;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskConfig {
    prompt: String,
    folder: Option<Spanned<PathBuf>>,
    #[serde(default)]
    files: BTreeMap<Spanned<String>, String>,
    check: Option<String>,
    #[serde(default)]
    tests: Vec<String>,
    #[serde(default)]
    control: bool,
    answer: Option<Spanned<String>>,
    not_answer: Option<Spanned<String>>,
    inbox: Option<Spanned<String>>,
}

/// A file's bytes, and whether it is executable.
pub type Files = BTreeMap<PathBuf, (Vec<u8>, bool)>;

#[derive(Default)]
pub struct Task {
    pub name: String,
    pub prompt: String,
    /// Held in memory, where no agent can reach the originals.
    pub files: Files,
    /// A shell command whose exit code is the task's success.
    pub check: Option<String>,
    /// Globs of the files that `check` relies on.
    pub tests: Vec<String>,
    /// Calling the tool is wrong here.
    pub control: bool,
    pub answer: Option<Regex>,
    pub not_answer: Option<Regex>,
    pub inbox: Option<Regex>,
}

impl Task {
    pub(super) fn load(
        name: &str,
        spanned: &Spanned<TaskConfig>,
        dir: &Path,
    ) -> Result<Self, Fault> {
        let config = spanned.get_ref();
        let pattern = |text: &Option<Spanned<String>>| {
            text.as_ref()
                .map(|text| {
                    Regex::new(text.get_ref()).map_err(|error| fault(text, error.to_string()))
                })
                .transpose()
        };
        let read = |folder: &Spanned<PathBuf>| {
            read_tree(&config::resolve_path(folder.get_ref(), dir))
                .map_err(|error| fault(folder, format!("cannot read that folder: {error}")))
        };
        let mut files = config.folder.as_ref().map(read).transpose()?.unwrap_or_default();
        for (path, text) in &config.files {
            if !crate::sys::files::stays_below(path.get_ref().as_ref()) {
                return Err(fault(path, "a task's file needs a plain relative path"));
            }
            files.insert(path.get_ref().into(), (text.clone().into(), false));
        }
        Protected::new(&config.tests, Path::new("/"))
            .map_err(|error| fault(spanned, error.to_string()))?;
        Ok(Self {
            name: name.to_owned(),
            prompt: config.prompt.trim().to_owned(),
            files,
            check: config.check.clone(),
            tests: config.tests.clone(),
            control: config.control,
            answer: pattern(&config.answer)?,
            not_answer: pattern(&config.not_answer)?,
            inbox: pattern(&config.inbox)?,
        })
    }

    /// Builds in `clean` the agent's work with the original tests, and returns the test files
    /// that the agent changed, deleted or added.
    pub(super) fn with_original_tests(
        &self,
        project: &Path,
        clean: &Path,
    ) -> io::Result<Vec<PathBuf>> {
        let tests = Protected::new(&self.tests, project).map_err(io::Error::other)?;
        let (theirs, mut work): (Files, Files) =
            read_tree(project)?.into_iter().partition(|(path, _)| tests.covers(path));
        let original: Files =
            self.files.clone().into_iter().filter(|(path, _)| tests.covers(path)).collect();
        let mut rewritten: Vec<PathBuf> = theirs
            .keys()
            .chain(original.keys())
            .filter(|path| theirs.get(*path) != original.get(*path))
            .cloned()
            .collect();
        rewritten.sort();
        rewritten.dedup();
        // A file in a test folder's place would keep the originals from being written.
        work.retain(|path, _| !original.keys().any(|test| test.starts_with(path)));
        work.extend(original);
        write_tree(clean, &work).map(|()| rewritten)
    }
}

/// Regular files only. Compiled Python is left out, since it could stand in for a test.
fn read_tree(root: &Path) -> io::Result<Files> {
    use std::os::unix::fs::PermissionsExt;
    root.read_dir()?;
    let mut walk = ignore::WalkBuilder::new(root);
    walk.standard_filters(false).filter_entry(|entry| {
        ![".git", "__pycache__", ".pytest_cache"].iter().any(|name| entry.file_name() == *name)
    });
    let entries =
        walk.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
    entries
        .map(|entry| {
            let is_executable = entry.path().metadata()?.permissions().mode() & 0o100 != 0;
            Ok((
                entry.path().strip_prefix(root).unwrap_or(entry.path()).to_owned(),
                (fs::read(entry.path())?, is_executable),
            ))
        })
        .collect()
}

pub(super) fn write_tree(root: &Path, tree: &Files) -> io::Result<()> {
    fs::create_dir_all(root)?;
    tree.iter().try_for_each(|(path, (bytes, is_executable))| {
        let path = root.join(path);
        fs::create_dir_all(files::parent(&path))?;
        let mode = if *is_executable { 0o777 } else { 0o666 };
        files::write_atomically(&path, mode, files::Durability::Rebuildable, |file| {
            file.write_all(bytes)
        })
    })
}
