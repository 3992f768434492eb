//! One of the user's repositories, as a workspace shows it: the project's own, or a submodule.

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde::{Deserialize, Serialize};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::command::{Git, ask};
use super::refs::Refs;
use crate::workspace::build_artifacts::ALWAYS_IGNORED;
use crate::workspace::error::{Result, WorkspaceError};

const UNCOMMITTED: &str = "The project, with its uncommitted work";
/// Files are stored and restored as they are, whatever the project's attributes say.
const RAW_ATTRIBUTES: &str = "* -text -eol -filter -ident -working-tree-encoding\n";
/// A subagent's own commits must work whatever the user's global config demands.
const CONFIG: &str = "[core]\nautocrlf = false\nhooksPath = /dev/null\ncompression = 1\n\
    fsync = none\nprotectNTFS = false\n[user]\nname = subagent\nemail = subagent@invalid\n\
    [commit]\ngpgSign = false\n[gc]\nauto = 0\n[maintenance]\nauto = false\n";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Repository {
    pub template: Template,
    pub refs: Refs,
    pub head: Option<Head>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Head {
    pub commit: String,
    tree: String,
}

impl Repository {
    pub fn at(top: &Path) -> Self {
        let git_path = |name| Some(top.join(ask(top, &["rev-parse", "--git-path", name])?));
        let text_of = |path: Option<PathBuf>| {
            let bytes = path.and_then(|path| fs::read(path).ok()).unwrap_or_default();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        let excludes = [global_excludes(top), git_path("info/exclude")].map(text_of).join("\n");
        let template = Template {
            alternates: git_path("objects").into_iter().collect(),
            excludes: [excludes, ALWAYS_IGNORED.join("\n")].join("\n"),
            is_sha256: ask(top, &["rev-parse", "--show-object-format"]) == Some("sha256".into()),
            shallow: text_of(git_path("shallow")),
        };
        let head = ask(top, &["rev-parse", "HEAD", "HEAD^{tree}", "--"]).and_then(|text| {
            let mut ids = text.lines().map(str::to_owned);
            Some(Head { commit: ids.next()?, tree: ids.next()? })
        });
        Self { template, refs: Refs::of(top), head }
    }

    /// Takes `commit` for HEAD, wherever the user has moved that since.
    pub fn set_head(&mut self, top: &Path, commit: &str) -> Result<()> {
        let tree = Git::users(top)?.line(&["rev-parse", &format!("{commit}^{{tree}}")])?;
        self.head = Some(Head { commit: commit.to_owned(), tree });
        Ok(())
    }

    /// An empty repository, for a project that has none.
    pub fn empty(top: &Path) -> Self {
        let build_folder = if top.join("Cargo.toml").exists() { "/target/" } else { "" };
        let excludes = [&ALWAYS_IGNORED.join("\n"), build_folder].join("\n");
        let template = Template { excludes, ..Template::default() };
        Self { template, refs: Refs::without_repository(), head: None }
    }

    pub fn without_history(&self) -> Self {
        let template =
            Template { alternates: Vec::new(), shallow: String::new(), ..self.template.clone() };
        Self { template, refs: self.refs.only_branch(), head: None }
    }

    /// The user's HEAD if it has `tree`, else a new commit on top of HEAD. If the user's work were
    /// left uncommitted, a subagent's stash or reset would remove it, and that would be merged.
    pub fn commit_of(&self, tree: &str, git: Git) -> Result<String> {
        match &self.head {
            Some(head) if head.tree == tree => Ok(head.commit.clone()),
            Some(head) => git.line(&["commit-tree", tree, "-m", UNCOMMITTED, "-p", &head.commit]),
            None => git.line(&["commit-tree", tree, "-m", UNCOMMITTED]),
        }
    }
}

fn global_excludes(top: &Path) -> Option<PathBuf> {
    if let Some(path) = ask(top, &["config", "--path", "core.excludesFile"]) {
        return Some(top.join(path));
    }
    match env::var_os("XDG_CONFIG_HOME") {
        Some(dir) if !dir.is_empty() => Some(Path::new(&dir).join("git/ignore")),
        _ => Some(env::home_dir()?.join(".config/git/ignore")),
    }
}

/// The top of the repository that the project is part of.
pub fn top_of(project: &Path) -> Result<Option<PathBuf>> {
    let top = match Git::users(project)?.line(&["rev-parse", "--show-toplevel"]) {
        Ok(top) => Some(top),
        Err(WorkspaceError::Git(_, reason)) if is_refused(project, &reason) => {
            return Err(WorkspaceError::Unreadable(project.to_owned(), reason));
        }
        Err(_) => None,
    };
    Ok(top.and_then(|top| fs::canonicalize(top).ok()).filter(|top| is_part_of(top, project)))
}

/// Whether git found a repository and would not read it, as when another user owns it. Git has
/// one exit status for that and for no repository, so only its words tell the two apart.
fn is_refused(project: &Path, reason: &str) -> bool {
    let top = project.ancestors().find(|dir| dir.join(".git").exists());
    top.is_some_and(|top| top == project || Some(top) != env::home_dir().as_deref())
        && !reason.contains("not a git repository")
        && !reason.contains("must be run in a work tree")
}

/// A repository that ignores the project, or that is the whole home folder, only lies around it.
pub fn is_part_of(top: &Path, project: &Path) -> bool {
    top == project
        || (project.starts_with(top)
            && Some(top) != env::home_dir().as_deref()
            && ask(project, &["check-ignore", "--quiet", "."]).is_none())
}

/// What a new private repository starts with.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Template {
    /// The object folders that the repository may read from.
    pub alternates: Vec<PathBuf>,
    pub excludes: String,
    pub is_sha256: bool,
    /// The user's list of commits whose parents are missing.
    pub shallow: String,
}

impl Template {
    /// Writes the few files of a repository. `git init` would cost more than a whole reset.
    pub fn create(&self, dir: &Path) -> Result<()> {
        let format = if self.is_sha256 { "1\n[extensions]\nobjectFormat = sha256" } else { "0" };
        let alternates: String =
            self.alternates.iter().map(|objects| format!("{}\n", objects.display())).collect();
        for name in ["objects/info", "refs/heads", "info"] {
            fs::create_dir_all(dir.join(name)).map_err(WorkspaceError::at(dir))?;
        }
        for (name, text) in [
            ("HEAD", "ref: refs/heads/subagent\n"),
            ("config", &format!("[core]\nrepositoryformatversion = {format}\n{CONFIG}")),
            ("objects/info/alternates", &alternates),
            ("info/attributes", RAW_ATTRIBUTES),
            ("info/exclude", &self.excludes),
            ("shallow", &self.shallow),
        ] {
            if !text.is_empty() {
                fs::write(dir.join(name), text).map_err(WorkspaceError::at(dir))?;
            }
        }
        Ok(())
    }

    /// The id that git would give a file with these bytes.
    pub fn blob_id(&self, bytes: &[u8]) -> String {
        let header = format!("blob {}\0", bytes.len());
        let id = if self.is_sha256 {
            Sha256::new_with_prefix(header).chain_update(bytes).finalize().to_vec()
        } else {
            Sha1::new_with_prefix(header).chain_update(bytes).finalize().to_vec()
        };
        id.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    pub fn reading_from(&self, store: &Path) -> Self {
        let mut template = self.clone();
        template.alternates.insert(0, store.join("objects"));
        template
    }
}
