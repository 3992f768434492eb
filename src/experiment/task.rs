//! What a host is asked to do, and how its work is checked.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use regex::Regex;
use serde::Deserialize;
use toml::Spanned;

use super::error::{InvalidPlan, invalid};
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
    /// The files are held in memory, where no agent can reach the originals.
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
    pub fn load(
        name: &str,
        spanned: &Spanned<TaskConfig>,
        dir: &Path,
    ) -> Result<Self, InvalidPlan> {
        let config = spanned.get_ref();
        let regex = |text: &Spanned<String>| {
            Regex::new(text.get_ref()).map_err(|error| invalid(text, error))
        };
        let mut files = match &config.folder {
            Some(folder) => read_tree(&config::resolve_path(folder.get_ref(), dir))
                .map_err(|error| invalid(folder, format!("cannot read that folder: {error}")))?,
            None => Files::new(),
        };
        for (path, text) in &config.files {
            if !crate::sys::files::stays_below(path.get_ref().as_ref()) {
                return Err(invalid(path, "a task's file needs a plain relative path"));
            }
            files.insert(path.get_ref().into(), (text.clone().into(), false));
        }
        Protected::new(&config.tests, Path::new("/")).map_err(|error| invalid(spanned, error))?;
        Ok(Self {
            name: name.to_owned(),
            prompt: config.prompt.trim().to_owned(),
            files,
            check: config.check.clone(),
            tests: config.tests.clone(),
            control: config.control,
            answer: config.answer.as_ref().map(regex).transpose()?,
            not_answer: config.not_answer.as_ref().map(regex).transpose()?,
            inbox: config.inbox.as_ref().map(regex).transpose()?,
        })
    }

    /// Builds in `clean` the agent's work with the original tests, and returns the test files
    /// that the agent changed, deleted or added.
    pub fn with_original_tests(
        &self,
        project: &Path,
        clean: &Path,
    ) -> io::Result<BTreeSet<PathBuf>> {
        let tests = Protected::new(&self.tests, project).map_err(io::Error::other)?;
        let (theirs, mut spec): (Files, Files) =
            read_tree(project)?.into_iter().partition(|(path, _)| tests.covers(path));
        let original: Files =
            self.files.clone().into_iter().filter(|(path, _)| tests.covers(path)).collect();
        let mut rewritten: BTreeSet<_> = theirs.keys().chain(original.keys()).cloned().collect();
        rewritten.retain(|path| theirs.get(path) != original.get(path));
        // A file in a test folder's place would keep the originals from being written.
        spec.retain(|path, _| !original.keys().any(|test| test.starts_with(path)));
        spec.extend(original);
        write_tree(clean, &spec).map(|()| rewritten)
    }
}

/// Reads regular files only. Compiled Python is left out, since it could replace a test.
fn read_tree(root: &Path) -> io::Result<Files> {
    root.read_dir()?;
    let mut walk = ignore::WalkBuilder::new(root);
    walk.standard_filters(false).filter_entry(|entry| {
        ![".git", "__pycache__", ".pytest_cache"].iter().any(|name| entry.file_name() == *name)
    });
    let mut tree = Files::new();
    for entry in walk.build().flatten() {
        if entry.file_type().is_some_and(|kind| kind.is_file()) {
            let path = entry.path();
            let is_executable = path.metadata()?.permissions().mode() & 0o100 != 0;
            let relative = path.strip_prefix(root).unwrap_or(path);
            tree.insert(relative.to_owned(), (fs::read(path)?, is_executable));
        }
    }
    Ok(tree)
}

pub fn write_tree(root: &Path, tree: &Files) -> io::Result<()> {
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
