//! What the user's git does to a file on checkout: filters, line ends, `ident` and encodings.
//!
//! Git in a workspace converts nothing, so a file that it takes from a commit has its stored form.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde::{Deserialize, Serialize};

use super::command::{CONFIG_PATHS, Git, ask};
use crate::workspace::error::Result;

const ATTRIBUTES: [&str; 4] = ["filter=", "eol=crlf", "ident", "working-tree-encoding="];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Filters {
    /// The files, from the root, whose attributes ask for a conversion.
    files: BTreeSet<String>,
    /// Those of `files` that have a `filter`.
    filtered: BTreeSet<String>,
    /// Whether the user's settings give every text file CRLF line ends.
    converts_all: bool,
    /// Whether any attribute asks for a conversion, so that a new file may have one.
    has_rules: bool,
    /// The variables that lead git to the user's settings. A worker has none of its own.
    variables: Vec<(String, String)>,
}

impl Filters {
    pub fn of(root: &Path, files: &BTreeSet<PathBuf>) -> Result<Self> {
        let answer = Git::users(root)?.for_paths(&["check-attr", "--all"], files)?;
        let fields: Vec<_> = answer.split(|byte| *byte == 0).collect();
        let mut converted = BTreeSet::new();
        let mut filtered = BTreeSet::new();
        for entry in fields.chunks(3) {
            let [path, name, value] = *entry else { continue };
            let Ok(path) = str::from_utf8(path) else { continue };
            match (name, value) {
                (_, b"unset") => {}
                (b"filter", _) => {
                    filtered.insert(path.to_owned());
                    converted.insert(path.to_owned());
                }
                (b"eol", b"crlf") | (b"ident" | b"working-tree-encoding", _) => {
                    converted.insert(path.to_owned());
                }
                _ => {}
            }
        }
        let has_rule = |path: &PathBuf| {
            path.ends_with(".gitattributes")
                && fs::read_to_string(root.join(path))
                    .is_ok_and(|text| ATTRIBUTES.iter().any(|name| text.contains(name)))
        };
        let settings = ask(root, &["config", "--get-regexp", r"^core\.(autocrlf|eol)$"]);
        let asks_for_crlf = |line: &str| {
            !line.ends_with("false") && !line.ends_with("input") && !line.ends_with(" lf")
        };
        let variable = |name: &&str| Some(((*name).to_owned(), env::var(name).ok()?));
        Ok(Self {
            has_rules: !converted.is_empty() || files.iter().any(has_rule),
            files: converted,
            filtered,
            converts_all: settings.unwrap_or_default().lines().any(asks_for_crlf),
            variables: CONFIG_PATHS.iter().filter_map(variable).collect(),
        })
    }

    pub fn may_convert(&self, path: &Path, is_new: bool) -> bool {
        self.converts_all
            || (is_new && self.has_rules)
            || path.to_str().is_some_and(|path| self.files.contains(path))
    }

    /// Those of the blobs that the user's repository has. With no ids, git is not started.
    pub fn stored<'a>(
        &self,
        root: &Path,
        ids: impl Iterator<Item = &'a str>,
    ) -> Result<HashSet<String>> {
        let ids: String = ids.map(|id| format!("{id}\n")).collect();
        if ids.is_empty() {
            return Ok(HashSet::new());
        }
        // A partial clone would otherwise ask its remote for each blob that the subagent wrote.
        let git = self.git(root)?.env("GIT_NO_LAZY_FETCH", "1");
        let answer = git.feed(&["cat-file", "--batch-check=%(objectname)"], ids.as_bytes())?;
        let answer = String::from_utf8_lossy(&answer);
        Ok(answer.lines().filter(|line| !line.ends_with(" missing")).map(str::to_owned).collect())
    }

    /// Whether any commit has the blob `id` at `path`.
    pub fn was_at(&self, root: &Path, path: &Path, id: &str) -> Result<bool> {
        let find = format!("--find-object={id}");
        let options = ["log", "--all", "-1", "--format=%H", "--no-renames", &find, "--"];
        let args: Vec<_> = options.iter().map(OsStr::new).chain([path.as_os_str()]).collect();
        Ok(!self.git(root)?.env("GIT_LITERAL_PATHSPECS", "1").run(&args)?.is_empty())
    }

    /// Whether an edit brings in a line that only the stored form of HEAD's file has. No filter can
    /// convert a file that mixes the two forms.
    pub fn adds_stored_lines(&self, root: &Path, path: &Path, old: &[u8], new: &[u8]) -> bool {
        let Some(name) = path.to_str().filter(|name| self.filtered.contains(*name)) else {
            return false;
        };
        let object = format!("HEAD:{name}");
        // A file that HEAD lacks has no stored form.
        let Ok(stored) = self.git(root).and_then(|git| git.run(&["cat-file", "blob", &object]))
        else {
            return false;
        };
        let added = &lines(new) - &lines(old);
        let suspects = &added & &lines(&stored);
        !suspects.is_empty()
            && !self.check_out(root, path, &object).is_ok_and(|it| suspects.is_subset(&lines(&it)))
    }

    /// The bytes that a checkout would write at `path` for the blob `id`.
    pub fn check_out(&self, root: &Path, path: &Path, id: &str) -> Result<Vec<u8>> {
        let mut option = OsString::from("--path=");
        option.push(path);
        self.git(root)?.run(&["cat-file".into(), "--filters".into(), option, id.into()])
    }

    /// The user's git accepted the repository's owner when the snapshot was taken, though perhaps
    /// through a variable that a worker lacks.
    fn git(&self, root: &Path) -> Result<Git> {
        let git = Git::users(root)?.config(&format!("safe.directory={}", root.display()));
        Ok(self.variables.iter().fold(git, |git, (name, value)| git.env(name, value)))
    }
}

fn lines(bytes: &[u8]) -> HashSet<&[u8]> {
    bytes.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|it| !it.is_empty()).collect()
}
