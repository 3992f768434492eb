//! Programs and environments outside the project that lead back into it.
//!
//! Left alone, they would run the original code, and a check would pass whatever an item did.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use serde::{Deserialize, Serialize};

use super::copy::may_name_the_project;
use super::layout::{Layout, counterpart};
use crate::sys::files;
use crate::workspace::disk::{entries, has_extension};
use crate::workspace::relocate;

const REDIRECT: &str = include_str!("sitecustomize.py");
const PYTHON_DIR: &str = "python";
const BIN_DIR: &str = "bin";
const MAX_SCRIPT_BYTES: u64 = 64 << 10;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Programs {
    /// A project with Python files may be installed in any interpreter, on `PATH` or not.
    has_python: bool,
    /// Virtual environments on `PATH` that have the project installed.
    environments: Vec<PathBuf>,
    /// Programs on `PATH` that are links into the project, with their paths from the root.
    pub links: BTreeMap<String, PathBuf>,
    /// Those of `links` that lead to no file of the snapshot.
    ignored_links: BTreeSet<String>,
}

impl Programs {
    pub fn of(root: &Path, files: &BTreeSet<PathBuf>) -> Self {
        let has_python = files.iter().any(|file| has_extension(file, &["py"]));
        let mut programs = Self { has_python, ..Self::default() };
        let path = env::var_os("PATH").unwrap_or_default();
        let is_outside = |dir: &PathBuf| {
            dir.is_absolute() && dir.canonicalize().is_ok_and(|real| !real.starts_with(root))
        };
        for dir in env::split_paths(&path).filter(is_outside) {
            let environment = files::parent(&dir);
            if has_python && has_installed(environment, root) {
                programs.environments.push(environment.to_owned());
            }
            for link in entries(&dir) {
                if link.file_type().is_ok_and(|kind| kind.is_symlink())
                    && let Ok(real) = link.path().canonicalize()
                    && let Ok(inside) = real.strip_prefix(root)
                    && let Some(name) = link.file_name().to_str()
                    && inside.to_str().is_some()
                    && files::find_program(name, &path) == Some(link.path())
                {
                    programs.links.insert(name.to_owned(), inside.to_owned());
                    if !files.contains(inside) {
                        programs.ignored_links.insert(name.to_owned());
                    }
                }
            }
        }
        programs
    }

    /// This machine's `PATH` says nothing about another's.
    pub fn on_node(&self) -> Self {
        Self { has_python: self.has_python, ..Self::default() }
    }

    pub fn provide(&self, Layout { root, tree, slot, .. }: Layout) -> io::Result<()> {
        let python = slot.join(PYTHON_DIR);
        if self.has_python {
            fs::create_dir(&python)?;
            fs::write(python.join("sitecustomize.py"), REDIRECT)?;
            symlink(root, python.join("original"))?;
            symlink(tree, python.join("workspace"))?;
        }
        for (index, environment) in self.environments.iter().enumerate() {
            create_overlay(
                environment,
                &overlay_dir(slot, index),
                &python.join("sitecustomize.py"),
            )?;
        }
        for (name, path) in &self.links {
            fs::create_dir_all(slot.join(BIN_DIR))?;
            let program = slot.join(BIN_DIR).join(name);
            if self.ignored_links.contains(name) {
                // A shell passes over a link that dangles, and would find the original.
                let quoted = tree.join(path).to_string_lossy().replace('\'', r"'\''");
                fs::write(&program, format!("#!/bin/sh\nexec '{quoted}' \"$@\"\n"))?;
                fs::set_permissions(&program, fs::Permissions::from_mode(0o755))?;
            } else {
                symlink(tree.join(path), program)?;
            }
        }
        Ok(())
    }

    /// The variables to change in `env`. `venv` is the checkout's own virtual environment.
    pub fn variables(
        &self,
        Layout { root, tree, slot, is_on_node, .. }: Layout,
        venv: Option<PathBuf>,
        env: &BTreeMap<String, OsString>,
    ) -> BTreeMap<String, OsString> {
        let moved = |dir: PathBuf| match self
            .environments
            .iter()
            .position(|venv| Some(&**venv) == dir.parent())
        {
            Some(index) => overlay_dir(slot, index).join("bin"),
            None if is_on_node => relocate::path(&dir, root, tree),
            None if dir.is_relative() || dir.starts_with(slot) => dir,
            None => counterpart(&dir, root, tree).unwrap_or(dir),
        };
        let mut lists: BTreeMap<&str, Vec<PathBuf>> = env
            .iter()
            .filter(|(name, _)| name.ends_with("PATH") || name.ends_with("LIB"))
            .map(|(name, value)| (name.as_str(), env::split_paths(value).map(moved).collect()))
            .collect();
        let mut prepend = |name, dir| lists.entry(name).or_default().insert(0, dir);
        if !self.links.is_empty() {
            prepend("PATH", slot.join(BIN_DIR));
        }
        if let Some(venv) = &venv {
            prepend("PATH", venv.join("bin"));
        }
        if self.has_python {
            prepend("PYTHONPATH", slot.join(PYTHON_DIR));
        }
        lists
            .into_iter()
            .filter_map(|(name, dirs)| Some((name.to_owned(), env::join_paths(dirs).ok()?)))
            .chain(venv.map(|dir| ("VIRTUAL_ENV".to_owned(), dir.into())))
            .collect()
    }
}

fn site_folders(environment: &Path) -> impl Iterator<Item = PathBuf> {
    let versions = entries(&environment.join("lib"));
    versions.map(|version| version.path().join("site-packages")).filter(|dir| dir.is_dir())
}

/// Whether a virtual environment has an editable install from `root`.
fn has_installed(environment: &Path, root: &Path) -> bool {
    environment.join("pyvenv.cfg").is_file()
        && site_folders(environment)
            .flat_map(|dir| entries(&dir))
            .filter(|entry| may_name_the_project(&entry.path()))
            .filter_map(|entry| fs::read(entry.path()).ok())
            .any(|bytes| relocate::mentions(&bytes, root))
}

fn overlay_dir(slot: &Path, index: usize) -> PathBuf {
    slot.join(format!("env-{index}"))
}

/// Makes an empty environment that has the packages of `original`, redirected. Unlike
/// `PYTHONPATH`, an overlay also works for a command that sets that variable or runs `python -I`.
fn create_overlay(original: &Path, overlay: &Path, redirect: &Path) -> io::Result<()> {
    fs::create_dir_all(overlay.join("bin"))?;
    fs::copy(original.join("pyvenv.cfg"), overlay.join("pyvenv.cfg"))?;
    for entry in entries(original) {
        let name = entry.file_name();
        if name == "lib64" {
            symlink("lib", overlay.join(name))?;
        } else if !["bin", "lib", "pyvenv.cfg"].map(OsStr::new).contains(&&*name) {
            symlink(entry.path(), overlay.join(name))?;
        }
    }
    for entry in entries(&original.join("bin")) {
        let metadata = entry.metadata()?;
        let copy = overlay.join("bin").join(entry.file_name());
        if metadata.is_file()
            && metadata.len() <= MAX_SCRIPT_BYTES
            && let script = fs::read(entry.path())?
            && !script.contains(&0)
        {
            fs::write(&copy, relocate::bytes(&script, original, overlay))?;
            fs::set_permissions(&copy, metadata.permissions())?;
        } else {
            symlink(entry.path(), copy)?;
        }
    }
    // Python reads a JSON string as the same text.
    let literal = |path: &Path| serde_json::Value::from(path.to_string_lossy()).to_string();
    let redirect = literal(redirect);
    for site in site_folders(original) {
        let own = overlay.join(site.strip_prefix(original).unwrap_or(Path::new("lib")));
        let site = literal(&site);
        let line = format!(
            "import site, pathlib; site.addsitedir({site}); \
             exec(pathlib.Path({redirect}).read_bytes(), dict(__name__='workspace', __file__={redirect}))\n"
        );
        fs::create_dir_all(&own).and_then(|()| fs::write(own.join("workspace.pth"), line))?;
    }
    Ok(())
}
