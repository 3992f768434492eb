//! Every git call goes through here, with an environment built from empty.

use std::env;
use std::ffi::OsStr;
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use crate::sys::files;
use crate::workspace::error::{Result, WorkspaceError};

/// The variables that say where the user's settings are.
pub const CONFIG_PATHS: [&str; 5] =
    ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"];
/// The starts of the other variables that decide whose repositories git accepts.
const OWNER_SETTINGS: [&str; 5] = [
    "GIT_CONFIG_COUNT",
    "GIT_CONFIG_KEY_",
    "GIT_CONFIG_VALUE_",
    "GIT_CONFIG_PARAMETERS",
    "SUDO_UID",
];

/// The starts of the variables that a commit's identity, filters and signature may depend on.
#[rustfmt::skip]
const COMMIT_SETTINGS: [&str; 12] = [
    "GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_LFS_", "EMAIL", "TZ", "TMPDIR", "GNUPGHOME",
    "GPG_TTY", "SSH_AUTH_SOCK", "DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS",
];

/// Whether the user's git needs this variable to read their repository, or to commit as they would.
pub fn is_users_variable(name: &str) -> bool {
    CONFIG_PATHS.contains(&name)
        || OWNER_SETTINGS.iter().chain(&COMMIT_SETTINGS).any(|it| name.starts_with(it))
}

pub struct Git(Command);

impl Git {
    fn new(dir: &Path) -> Result<Self> {
        let path = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
        let program = files::find_program("git", &path).ok_or(WorkspaceError::NoGit)?;
        let mut command = Command::new(program);
        command.current_dir(dir).env_clear();
        let git = Self(command).env("PATH", path).env("LC_ALL", "C").env("GIT_OPTIONAL_LOCKS", "0");
        Ok(git.config("core.fsmonitor=false").config("core.hooksPath=/dev/null"))
    }

    /// Git for reading the user's repository, under the user's own settings.
    pub fn users(dir: &Path) -> Result<Self> {
        let mut git = Self::new(dir)?;
        for (name, value) in env::vars_os() {
            let text = name.to_str().unwrap_or_default();
            if CONFIG_PATHS.contains(&text) || OWNER_SETTINGS.iter().any(|it| text.starts_with(it))
            {
                git.0.env(name, value);
            }
        }
        Ok(git)
    }

    /// Git for making commits as the user.
    pub fn committer(dir: &Path) -> Result<Self> {
        let mut git = Self::new(dir)?;
        git.0.envs(env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_users_variable)));
        Ok(git)
    }

    /// Git with none of the user's settings, and no repository.
    pub fn isolated(dir: &Path) -> Result<Self> {
        Ok(Self::new(dir)?.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_DIR", "/nonexistent"))
    }

    /// Git on a repository of our own.
    pub fn private(store: &Path, work_tree: &Path) -> Result<Self> {
        Ok(Self::isolated(work_tree)?.env("GIT_DIR", store).env("GIT_WORK_TREE", work_tree))
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn config(mut self, setting: &str) -> Self {
        self.0.args(["-c", setting]);
        self
    }

    /// Fails with git's own message unless `is_success` accepts the output.
    pub fn checked(
        mut self,
        args: &[impl AsRef<OsStr>],
        input: &[u8],
        is_success: fn(&Output) -> bool,
    ) -> Result<Output> {
        let name = args.first().map(|name| name.as_ref().to_string_lossy()).unwrap_or_default();
        let cause = match stdin_from(input).and_then(|it| self.0.args(args).stdin(it).output()) {
            Ok(output) if is_success(&output) => return Ok(output),
            Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
            Err(error) => error.to_string(),
        };
        Err(WorkspaceError::Git(name.into_owned(), cause))
    }

    pub fn feed(self, args: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Vec<u8>> {
        Ok(self.checked(args, input, |output| output.status.success())?.stdout)
    }

    pub fn run(self, args: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
        self.feed(args, &[])
    }

    pub fn line(self, args: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run(args)?).trim_end_matches('\n').to_owned())
    }

    /// The paths that a command with `-z` prints.
    pub fn paths(self, args: &[&str]) -> Result<Vec<PathBuf>> {
        Ok(split_paths(&self.run(args)?))
    }

    /// Runs a command on `paths` and returns its output. With no paths, git is not started.
    pub fn for_paths<'a>(
        self,
        args: &[&str],
        paths: impl IntoIterator<Item = &'a PathBuf>,
    ) -> Result<Vec<u8>> {
        let list = join_paths(paths);
        if list.is_empty() {
            return Ok(Vec::new());
        }
        self.feed(&[args, &["-z", "--stdin"]].concat(), &list)
    }
}

/// Runs a command in the user's repository. Any failure means that there is no answer.
pub fn ask(dir: &Path, args: &[&str]) -> Option<String> {
    Git::users(dir).ok()?.line(args).ok()
}

/// Input goes through a file, since a pipe would need a second thread to avoid a deadlock.
fn stdin_from(input: &[u8]) -> io::Result<Stdio> {
    if input.is_empty() {
        return Ok(Stdio::null());
    }
    let mut file = tempfile::tempfile()?;
    file.write_all(input)?;
    file.rewind()?;
    Ok(file.into())
}

pub fn join_paths(paths: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| [path.as_ref().as_bytes(), b"\0"].concat()).collect()
}

pub fn split_paths(list: &[u8]) -> Vec<PathBuf> {
    let paths = list.split(|byte| *byte == 0).filter(|path| !path.is_empty());
    paths.map(|path| OsStr::from_bytes(path).into()).collect()
}
