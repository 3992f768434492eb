//! Finding the project's own secret files, which a workspace lacks and a subagent must not read.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use super::build_artifacts::{is_cache_folder, is_package_folder};
use super::disk::entries;
use super::git::command::Git;
use crate::config::Settings;
use crate::config::credentials::has_credential_name;

/// The search goes by depth, so what a larger project loses is its deepest folders.
const MAX_ENTRIES: usize = 500_000;
/// This many paths fit on any command line.
const PATHS_PER_CALL: usize = 200;

/// The untracked files with a secret's name, in the project's repository and just above it.
pub fn find(settings: &Settings, warnings: &mut Vec<String>) -> Vec<PathBuf> {
    let root = root_of(&settings.project);
    let state_dir = settings.state_dir.canonicalize().unwrap_or_default();
    // A server that was started in `/` or the home folder has no project to search.
    let has_project = !settings.lacks_project();
    let mut found = Vec::new();
    // Each folder comes with the repository that would track its files.
    let mut queue = VecDeque::from([(root.to_owned(), None::<PathBuf>)]);
    let mut seen = 0;
    while let Some((folder, mut repository)) = queue.pop_front() {
        if seen > MAX_ENTRIES {
            warnings.push(format!(
                "The project has over {MAX_ENTRIES} files, so secret files as deep as {} are not hidden from subagents. Start the server in a smaller folder.",
                folder.display()
            ));
            break;
        }
        let inside: Vec<_> = entries(&folder).collect();
        seen += inside.len();
        if inside.iter().any(|entry| entry.file_name() == ".git") {
            repository = Some(folder.clone());
        }
        for entry in inside {
            let path = entry.path();
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if has_credential_name(&path) {
                    found.push((repository.clone(), path));
                }
            } else if has_project
                && !path.ends_with(".git")
                && path != state_dir
                && !is_package_folder(&path)
                && !is_cache_folder(&path)
            {
                queue.push_back((path, repository.clone()));
            }
        }
    }
    // Loaders of `.env` files look in the folders above, too.
    let mut secrets: Vec<_> = root.ancestors().skip(1).map(|above| above.join(".env")).collect();
    found.sort();
    for group in found.chunk_by(|a, b| a.0 == b.0).flat_map(|all| all.chunks(PATHS_PER_CALL)) {
        let paths: Vec<_> = group.iter().map(|(_, path)| path.clone()).collect();
        let tracked = group[0].0.as_deref().map(|top| tracked(top, &paths)).unwrap_or_default();
        secrets.extend(paths.into_iter().filter(|path| !tracked.contains(path)));
    }
    // A virtual environment may be called `.env`.
    secrets.retain(|path| path.is_file());
    secrets
}

/// A repository of dotfiles in the home folder is not the project's.
fn root_of(project: &Path) -> &Path {
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok()).unwrap_or_default();
    let mut below_home = project.ancestors().take_while(|folder| !home.starts_with(folder));
    below_home.find(|folder| folder.join(".git").exists()).unwrap_or(project)
}

/// If git cannot say, no file counts as tracked.
fn tracked(top: &Path, paths: &[PathBuf]) -> Vec<PathBuf> {
    let mut args = vec!["--literal-pathspecs", "ls-files", "-z", "--"];
    args.extend(paths.iter().filter_map(|path| path.strip_prefix(top).ok()?.to_str()));
    let listed = Git::users(top).and_then(|git| git.paths(&args));
    let listed = listed.inspect_err(|error| tracing::debug!(%error, "cannot list tracked files"));
    listed.unwrap_or_default().iter().map(|path| top.join(path)).collect()
}
