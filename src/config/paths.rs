//! Where the program keeps its own files, and where the paths in a config lead.

use std::path::{Path, PathBuf};

pub const PROGRAM: &str = "parallel-subagents";

#[derive(Clone, Copy)]
pub enum Folder {
    Config,
    State,
    Data,
}

impl Folder {
    /// The folder's XDG variable, and its parent under the home folder on Linux and on macOS.
    fn places(self) -> [&'static str; 3] {
        match self {
            Self::Config => ["XDG_CONFIG_HOME", ".config", "Library/Application Support"],
            // Workspaces are made here, and a space in their path would break many builds.
            Self::State => ["XDG_STATE_HOME", ".local/state", "Library"],
            Self::Data => ["XDG_DATA_HOME", ".local/share", "Library"],
        }
    }

    pub fn under(self, home: &Path) -> PathBuf {
        let named = std::env::var_os(self.places()[0]).map(PathBuf::from);
        match named.filter(|parent| parent.is_absolute()) {
            Some(parent) => parent.join(PROGRAM),
            None => self.default_path(home, cfg!(target_os = "macos")),
        }
    }

    /// A Mac goes on using a folder that it already has at the Linux path.
    fn default_path(self, home: &Path, is_mac: bool) -> PathBuf {
        let [_, linux, mac] = self.places().map(|parent| home.join(parent).join(PROGRAM));
        if is_mac && !linux.exists() { mac } else { linux }
    }
}

/// Expands `~/`, and starts a relative path at `base`.
pub fn resolve_path(path: &Path, base: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => base.join(path),
    }
}

/// A bare name is left for `PATH`.
pub fn resolve_program(program: &str, base: &Path) -> String {
    if program.contains('/') {
        resolve_path(Path::new(program), base).to_string_lossy().into_owned()
    } else {
        program.to_owned()
    }
}

/// Hosts start servers without a shell, so nothing has expanded `~` yet.
pub fn absolute(path: &Path) -> PathBuf {
    resolve_path(path, &std::env::current_dir().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mac_uses_its_library_unless_files_are_already_at_the_linux_path() {
        let home = tempfile::tempdir().unwrap();
        let at = |parent: &str| home.path().join(parent).join(PROGRAM);
        assert_eq!(Folder::State.default_path(home.path(), false), at(".local/state"));
        assert_eq!(Folder::State.default_path(home.path(), true), at("Library"));
        std::fs::create_dir_all(at(".local/state")).unwrap();
        assert_eq!(Folder::State.default_path(home.path(), true), at(".local/state"));
        assert_eq!(
            Folder::Config.default_path(home.path(), true),
            at("Library/Application Support")
        );
    }
}
