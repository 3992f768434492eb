//! A sandbox for editing runs: a project under real git, and items that are shell commands.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Deref;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::process::Finished;
use super::sandbox::system_tool;
use super::{Reply, Sandbox, put, text_of};

const EDITING_TOOLS: &[&str] =
    &["chmod", "git", "grep", "ln", "ls", "mkdir", "mv", "rm", "sed", "touch"];

/// Keeps the prompt, runs its first line, and answers with what that printed, else `done`.
const AGENT: &str = r#"
prompt="$SCRATCH/prompt-$PARALLEL_ITEM_INDEX-$PARALLEL_ATTEMPT"
# Another server's item may have the same index, and write that file too.
text=$(cat; echo .)
printf %s "${text%.}" >"$prompt"
answer=$(set -e; eval "$(printf %s "${text%.}" | head -n 1)")
status=$?
echo "${answer:-done}"
exit $status"#;

/// Far enough apart that changes to the first, middle and last line merge.
pub const LINES: &str = "one\ntwo\nthree\nfour\nfive\nsix\nseven\neight\nnine\n";

/// Every file, link and folder by its path, with its mode and content.
pub type Contents = BTreeMap<PathBuf, String>;

pub struct Project(pub Sandbox);

impl Deref for Project {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.0
    }
}

impl Project {
    /// A folder that is not under git.
    pub fn plain(files: &[(&str, &str)]) -> Self {
        let project = Self(Sandbox::with_agent(AGENT));
        for name in EDITING_TOOLS {
            symlink(system_tool(name), project.bin.join(name)).unwrap();
        }
        files.iter().for_each(|(path, text)| project.put(path, text));
        project
    }

    /// A repository with these files committed on `main`.
    pub fn committed(files: &[(&str, &str)]) -> Self {
        let project = Self::plain(files);
        project.sh("git init -q -b main && git add -A && git commit -q --allow-empty -m first");
        project
    }

    /// Likewise, with an identity in the repository's settings.
    pub fn with_identity(files: &[(&str, &str)]) -> Self {
        let project = Self::committed(files);
        project.sh("git config user.name 'The User' && git config user.email user@example.invalid");
        project
    }

    /// Runs a script in the project, as its user, and returns what it printed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let mut command = self.shell(script);
        command.env("GIT_CONFIG_NOSYSTEM", "1");
        for role in ["AUTHOR", "COMMITTER"] {
            command.env(format!("GIT_{role}_NAME"), "user");
            command.env(format!("GIT_{role}_EMAIL"), "user@example.invalid");
        }
        Finished::run(&mut command).expect_code(0).stdout
    }

    /// A shell with the binary's environment, and the binary as `$0`.
    pub fn shell(&self, script: &str) -> Command {
        let binary = self.command();
        let mut shell = Command::new("/bin/sh");
        shell.arg("-ec").arg(script).arg(binary.get_program()).current_dir(&self.project);
        shell.env_clear().envs(binary.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell
    }

    pub fn put(&self, path: &str, contents: impl AsRef<[u8]>) {
        put(&self.project.join(path), contents);
    }

    #[track_caller]
    pub fn text(&self, path: &str) -> String {
        text_of(&self.project.join(path))
    }

    pub fn has(&self, path: &str) -> bool {
        self.project.join(path).symlink_metadata().is_ok()
    }

    /// The working tree, without `.git`.
    pub fn tree(&self) -> Contents {
        let mut tree = contents(&self.project);
        tree.retain(|path, _| !path.starts_with(".git"));
        tree
    }

    /// All of `.git`: index, refs, stash, objects and settings.
    pub fn repository(&self) -> Contents {
        contents(&self.project.join(".git"))
    }

    /// Runs an editing call on a server of its own.
    #[track_caller]
    pub fn edit(&self, items: &[&str], more: Value) -> Reply {
        self.serve().call(editing(items, more))
    }

    /// Sends `action` for a run to a server of its own.
    #[track_caller]
    pub fn act(&self, run: &Reply, action: &str, only: &[usize]) -> Reply {
        self.serve().call(json!({"run_id": run.run_id(), "action": action, "only": only}))
    }

    pub fn prompt(&self, index: usize, attempt: usize) -> String {
        self.read(&format!("prompt-{index}-{attempt}"))
    }

    /// Everything left where workspaces are made.
    pub fn leftovers(&self) -> Vec<PathBuf> {
        let work = self.state.join("work");
        contents(&work).into_keys().map(|path| work.join(path)).collect()
    }

    #[track_caller]
    pub fn assert_no_workspaces(&self) {
        assert_eq!(self.leftovers(), Vec::<PathBuf>::new());
    }
}

/// The arguments of an editing call, with `more` added.
pub fn editing(items: &[impl AsRef<str>], mut more: Value) -> Value {
    more["items"] = items.iter().map(AsRef::as_ref).collect();
    more["edit"] = json!(true);
    more
}

pub fn contents(root: &Path) -> Contents {
    let mut found = Contents::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()) {
            let metadata = path.symlink_metadata().unwrap();
            let description = if metadata.is_symlink() {
                format!("link to {}", fs::read_link(&path).unwrap().display())
            } else if metadata.is_dir() {
                folders.push(path.clone());
                "folder".to_owned()
            } else {
                let bytes = fs::read(&path).unwrap();
                format!("{:o} {}", metadata.permissions().mode() & 0o777, bytes.escape_ascii())
            };
            found.insert(path.strip_prefix(root).unwrap().to_owned(), description);
        }
    }
    found
}
