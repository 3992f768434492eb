//! The user's branches, tags and remotes, as a subagent's own repository shows them.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::command::ask;
use crate::sys::files;

/// The branch of a project that has no repository.
const DEFAULT_BRANCH: &str = "refs/heads/subagent";
/// A subagent that pops a stash must not get the user's, and merge it as its own edit.
const LEFT_OUT: [&str; 4] = ["refs/stash", "refs/bisect", "refs/worktree", "refs/rewritten"];
/// Settings that change what git reports. None runs a program or holds a login.
const SETTINGS: &str = "^(remote\\..*\\.(url|fetch|promisor|partialclonefilter)\
    |branch\\..*\\.(remote|merge)|core\\.(abbrev|ignorecase|quotepath|whitespace)\
    |diff\\.(algorithm|renames|noprefix)|status\\.showuntrackedfiles|log\\.(date|mailmap)\
    |tag\\.sort|versionsort\\.suffix|init\\.defaultbranch)$";
/// A push URL that cannot work. Its words explain git's error.
const NO_PUSH_URL: &str = "/dev/null/a-workspace-cannot-push/";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Refs {
    /// The full name of HEAD's branch, or `None` when HEAD is detached.
    branch: Option<String>,
    /// The text of git's `packed-refs`.
    packed: String,
    /// Each symbolic ref's name and target.
    symbolic: Vec<(String, String)>,
    /// Text to append to git's `config`.
    settings: String,
}

impl Refs {
    pub fn of(root: &Path) -> Self {
        let branch = ask(root, &["symbolic-ref", "--quiet", "HEAD"]);
        let mut refs = Self { branch, ..Self::default() };
        // One damaged ref fails the whole listing, and is no reason to refuse a run.
        let listed = ask(root, &["for-each-ref", "--format=%(objectname) %(refname) %(symref)"]);
        for line in listed.unwrap_or_default().lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                [_, name, _] if LEFT_OUT.iter().any(|top| Path::new(name).starts_with(top)) => {}
                [id, name, ""] => refs.packed.push_str(&format!("{id} {name}\n")),
                [_, name, target] => refs.symbolic.push((name.into(), target.into())),
                _ => {}
            }
        }
        let args = ["config", "--local", "--includes", "--null", "--get-regexp", SETTINGS];
        for entry in ask(root, &args).unwrap_or_default().split_terminator('\0') {
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            refs.add_setting(key, value, root);
        }
        refs.settings.push_str(&setting(&format!("url.{NO_PUSH_URL}.pushInsteadOf"), ""));
        refs
    }

    pub fn without_repository() -> Self {
        Self { branch: Some(DEFAULT_BRANCH.into()), ..Self::default() }
    }

    fn add_setting(&mut self, key: &str, value: &str, root: &Path) {
        let mut value = without_login(value);
        if let Some(remote) = key.strip_suffix(".url") {
            self.settings.push_str(&setting(&format!("{remote}.pushurl"), NO_PUSH_URL));
            if value.starts_with("..") {
                value = root.join(value).to_string_lossy().into_owned();
            }
        }
        self.settings.push_str(&setting(key, &value));
    }

    pub fn branch_name(&self) -> Option<&str> {
        self.branch.as_deref().map(|name| name.strip_prefix("refs/heads/").unwrap_or(name))
    }

    pub fn only_branch(&self) -> Self {
        Self { branch: self.branch.clone(), ..Self::default() }
    }

    /// Adds the refs to a new repository, with HEAD at `commit`.
    pub fn write(&self, repository: &Path, commit: &str) -> io::Result<()> {
        let write = |name: &str, text: String| {
            let path = repository.join(name);
            fs::create_dir_all(files::parent(&path)).and_then(|()| fs::write(path, text + "\n"))
        };
        if !self.packed.is_empty() {
            fs::write(repository.join("packed-refs"), &self.packed)?;
        }
        for (name, target) in &self.symbolic {
            write(name, format!("ref: {target}"))?;
        }
        write(self.branch.as_deref().unwrap_or("HEAD"), commit.to_owned())?;
        if let Some(branch) = &self.branch {
            write("HEAD", format!("ref: {branch}"))?;
        }
        let mut config = fs::OpenOptions::new().append(true).open(repository.join("config"))?;
        config.write_all(self.settings.as_bytes())
    }
}

fn setting(key: &str, value: &str) -> String {
    let quoted = |text: &str| {
        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
    };
    let (section, name) = key.rsplit_once('.').unwrap_or_default();
    let header = match section.split_once('.') {
        Some((section, subsection)) => format!("{section} {}", quoted(subsection)),
        None => section.to_owned(),
    };
    format!("[{header}]\n{name} = {}\n", quoted(value))
}

/// A token may stand as the user, the password or the query. An SSH user is only a name.
fn without_login(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let path = path.split('?').next().unwrap_or_default();
    match authority.rsplit_once('@') {
        Some((login, host)) if login.contains(':') || !scheme.contains("ssh") => {
            format!("{scheme}://{host}{path}")
        }
        _ => format!("{scheme}://{authority}{path}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_are_taken_out_of_urls() {
        for (url, shown) in [
            ("https://token@host.invalid/a.git", "https://host.invalid/a.git"),
            ("https://me:p@ss@host.invalid:8/a@b?key=x", "https://host.invalid:8/a@b"),
            ("ssh://git@host.invalid/a", "ssh://git@host.invalid/a"),
            ("ssh://git:word@host.invalid/a", "ssh://host.invalid/a"),
            ("git@host.invalid:a/b.git", "git@host.invalid:a/b.git"),
        ] {
            assert_eq!(without_login(url), shown);
        }
    }
}
