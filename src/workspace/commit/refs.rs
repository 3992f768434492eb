//! Making, moving and removing a run's own branches, and no other.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::domain::digest;
use crate::sys::files::{self, Durability};
use crate::workspace::disk;
use crate::workspace::error::{BranchProblem, Result, WorkspaceError};
use crate::workspace::git::command::Git;

/// The folder, in a run's, with a file for each commit that a branch was about to be set to. A
/// crash may come before the journal has that commit, and the branch is still the run's own.
const TIPS: &str = "tips";

/// The repository's branches as they stand.
pub struct Branches {
    project: PathBuf,
    /// By name, the commit, and whether a working tree has the branch checked out.
    existing: BTreeMap<String, (String, bool)>,
}

/// What a run has recorded of one branch.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub name: &'a str,
    pub tip: Option<&'a str>,
    /// Absent for a run that has yet to start.
    pub run_dir: Option<&'a Path>,
}

impl Branches {
    pub fn read(project: &Path) -> Result<Self> {
        let format =
            "--format=%(refname:lstrip=2) %(objectname) %(if)%(worktreepath)%(then)out%(end)";
        let listing = Git::users(project)?.line(&["for-each-ref", format, "refs/heads"])?;
        let entry = |line: &str| {
            let mut words = line.split(' ');
            Some((
                words.next()?.to_owned(),
                (words.next()?.to_owned(), words.next() == Some("out")),
            ))
        };
        Ok(Self {
            project: project.to_owned(),
            existing: listing.lines().filter_map(entry).collect(),
        })
    }

    /// The branch's commit if it exists. Fails unless the run may change it.
    pub fn check(&self, claim: Claim) -> Result<Option<&str>> {
        let refuse = |name: &str, problem| Err(WorkspaceError::Branch(name.to_owned(), problem));
        let Some((commit, is_checked_out)) = self.existing.get(claim.name) else {
            let folder = format!("{}/", claim.name);
            let below = self.existing.range(folder.clone()..).next().map(|(name, _)| name.as_str());
            let mut above = Path::new(claim.name).ancestors().skip(1).filter_map(Path::to_str);
            let above = above.find(|name| self.existing.contains_key(*name));
            return match above.or(below.filter(|name| name.starts_with(&folder))) {
                Some(other) => refuse(other, BranchProblem::InTheWay),
                None => Ok(None),
            };
        };
        let is_unrecorded =
            claim.run_dir.is_some_and(|dir| tip_file(dir, claim.name, commit).exists());
        match claim.tip {
            Some(tip) if tip != commit && !is_unrecorded => {
                refuse(claim.name, BranchProblem::Moved)
            }
            None if !is_unrecorded => refuse(claim.name, BranchProblem::Exists),
            _ if *is_checked_out => refuse(claim.name, BranchProblem::CheckedOut),
            _ => Ok(Some(commit)),
        }
    }

    pub fn set(&self, claim: Claim, commit: &str) -> Result<()> {
        // An empty old value has git refuse a branch that was made meanwhile.
        let old = self.check(claim)?.unwrap_or_default();
        if let Some(run_dir) = claim.run_dir {
            let file = tip_file(run_dir, claim.name, commit);
            disk::store(&file, b"", files::PRIVATE, Durability::Synced)?;
            disk::sync_folder(files::parent(&file))?;
        }
        let name = format!("refs/heads/{}", claim.name);
        let args = ["update-ref", "--no-deref", "-m", "parallel-subagents", &name, commit, old];
        Git::committer(&self.project)?.run(&args).map(drop)
    }

    /// Removes all of these branches, or none.
    pub fn remove(&self, claims: &[Claim]) -> Result<()> {
        let mut commands = String::new();
        for claim in claims {
            match self.check(*claim) {
                Ok(Some(commit)) => {
                    commands += &format!("delete refs/heads/{} {commit}\n", claim.name)
                }
                Ok(None) | Err(WorkspaceError::Branch(_, BranchProblem::InTheWay)) => {}
                Err(error) => return Err(error),
            }
        }
        let args = ["update-ref", "--no-deref", "--stdin"];
        Git::committer(&self.project)?.feed(&args, commands.as_bytes()).map(drop)
    }
}

/// Once the journal has a branch's commit, or the branch is gone, no other commit is the run's.
pub fn forget_unrecorded(run_dir: &Path, name: &str) {
    if let Err(error) = disk::remove_tree(files::parent(&tip_file(run_dir, name, "any"))) {
        tracing::debug!(%error, "cannot remove a branch's notes");
    }
}

fn tip_file(run_dir: &Path, name: &str, commit: &str) -> PathBuf {
    run_dir.join(TIPS).join(digest(name.as_bytes())).join(commit)
}
