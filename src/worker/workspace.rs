//! A worker's private checkout: preparing it for a job, and capturing what the job changed.

use std::path::PathBuf;

use super::protocol::{ItemJob, Script, WorkspaceSetup};
use super::shell::{ScriptKind, Shell};
use super::supervisor::Supervisor;
use crate::domain::attempt::AttemptId;
use crate::domain::changes::FileChange;
use crate::domain::mask::Masker;
use crate::domain::outcome::{Failure, Outcome, Reason, Verdict};
use crate::domain::text::list;
use crate::workspace::capture::{Captured, Saver};
use crate::workspace::checkout::Checkout;
use crate::workspace::checkout::verify::Edited;
use crate::workspace::merge::Merge;
use crate::workspace::{WorkspaceError, relocate};

/// Dropping it removes its folder, unless the folder holds edits that could not be saved.
pub struct Workspace {
    pub checkout: Checkout,
    setup: WorkspaceSetup,
    /// The edited files as they were before the job's check ran.
    before_check: Option<Edited>,
    /// The user's `setup` command, until it has succeeded here.
    pending_setup: Option<String>,
}

pub fn cannot_prepare(error: impl std::fmt::Display) -> Verdict {
    let detail = format!("cannot prepare the workspace: {error}");
    Verdict::Failed(Failure::new(Reason::SpawnError, detail))
}

impl Workspace {
    /// Makes a clean copy of `snapshot`. The `previous` workspace is reused, unless it is damaged,
    /// has other packages by now, or holds work that was not saved.
    pub fn prepare(
        previous: Option<Self>,
        setup: &WorkspaceSetup,
        snapshot: &str,
    ) -> Result<Self, Verdict> {
        if let Some(mut workspace) = previous
            && !workspace.checkout.has_unsaved_work
            && !workspace.checkout.has_changed_packages()
            && workspace.checkout.reset(snapshot).is_ok()
        {
            workspace.before_check = None;
            return Ok(workspace);
        }
        let mut checkout = Checkout::create(&setup.source).map_err(cannot_prepare)?;
        checkout.reset(snapshot).map_err(cannot_prepare)?;
        let pending_setup = setup.setup.clone();
        Ok(Self { checkout, setup: setup.clone(), before_check: None, pending_setup })
    }

    /// Runs the user's `[workspace] setup` command, if this workspace has not had it yet.
    pub fn run_setup_once(
        &mut self,
        snapshot: &str,
        shell: &Shell,
        supervisor: &mut Supervisor,
    ) -> Result<(), Verdict> {
        let Some(text) = self.pending_setup.clone() else { return Ok(()) };
        let script = Script { text, ..Script::default() };
        match shell.run(ScriptKind::Setup, &script, "", supervisor).0 {
            Verdict::Completed => {}
            Verdict::Failed(failure) => {
                let failure = Failure { reason: Reason::SpawnError, halts_run: true, ..failure };
                return Err(Verdict::Failed(failure));
            }
            Verdict::Cancelled => return Err(Verdict::Cancelled),
        }
        // What the command did to tracked files, such as a lock file, is no item's edit.
        self.checkout.keep_untracked().map_err(cannot_prepare)?;
        self.checkout.reset(snapshot).map_err(cannot_prepare)?;
        self.pending_setup = None;
        Ok(())
    }

    /// Returns false if the earlier edits no longer fit the snapshot, so the item starts afresh.
    pub fn restore_earlier_attempt(&self, item: &ItemJob) -> Result<bool, Verdict> {
        match self.apply(&item.earlier_edits) {
            Ok(()) => self.checkout.restore_unmerged(&self.setup.run_dir, &item.earlier_ignored),
            Err(WorkspaceError::Conflict(..)) if !item.needs_earlier_edits => return Ok(false),
            Err(error) => return Err(cannot_apply(error)),
        }
        Ok(true)
    }

    /// Restores no ignored files, since a check on its own must see only what will land.
    pub fn apply_for_check(&mut self, edits: &[FileChange]) -> Result<(), Verdict> {
        self.apply(edits).map_err(cannot_apply)?;
        if self.setup.keeps_changes {
            self.before_check = Some(self.checkout.note_edited(edits));
        }
        Ok(())
    }

    fn apply(&self, edits: &[FileChange]) -> Result<(), WorkspaceError> {
        let project = self.checkout.project();
        let mut merge = Merge::new(&project, &self.setup.run_dir);
        merge.add(edits)?;
        merge.write_unguarded()
    }

    /// Keeps the folder from being reset or removed until `capture_edits` has saved the edits.
    pub fn expect_edits(&mut self) {
        self.checkout.has_unsaved_work = self.setup.keeps_changes;
    }

    /// Saves the edits, and fails if they must not be merged. This comes before `verify`, so that
    /// nothing the check makes is merged.
    pub fn capture_edits(
        &mut self,
        id: AttemptId,
        item: &ItemJob,
        masker: &Masker,
        outcome: &mut Outcome,
    ) -> Result<(), Failure> {
        if !self.setup.keeps_changes {
            return Ok(());
        }
        let protected = self.checkout.protected(&item.protect).map_err(|error| {
            let detail = format!("protect is not a pattern for this item: {error}");
            Failure::new(Reason::ProtectedPath, detail)
        })?;
        let saver = Saver { run_dir: &self.setup.run_dir, masker, protected: &protected };
        let Captured { changes, forbidden, secret, warnings, has_leftovers, status } =
            saver.save(&self.checkout, &id.to_string()).map_err(|error| {
                let folder = self.checkout.project().display().to_string();
                let detail =
                    format!("its changes could not be saved ({error}), so they stay in {folder}");
                Failure::new(Reason::AgentError, detail)
            })?;
        self.checkout.has_unsaved_work = false;
        tracing::debug!(files = changes.paths.len(), has_leftovers, "edits captured");
        if item.verify.is_some() {
            self.before_check = Some(self.checkout.note_edited(&changes.files));
        }
        outcome.changes = Some(changes);
        outcome.has_leftovers = has_leftovers;
        outcome.warnings.extend(warnings);
        if outcome.verdict != Verdict::Completed {
            return Ok(());
        }
        if let Some((name, path)) = secret {
            let detail = format!(
                "its change to {path} holds the value of the credential {name}, so none of its edits were applied"
            );
            return Err(Failure::new(Reason::SecretInChanges, detail));
        }
        if !forbidden.is_empty() {
            let detail = format!(
                "it changed protected files, so none of its edits were applied\nLeave these as they were: {}",
                list(&forbidden, 1000)
            );
            return Err(Failure::new(Reason::ProtectedPath, detail));
        }
        if !protected.is_empty()
            && let Err(error) = self.checkout.remove_ignored(&status, &protected)
        {
            let detail = format!("the protected files could not be checked: {error}");
            return Err(Failure::new(Reason::ProtectedPath, detail));
        }
        if item.verify.is_none() {
            self.checkout.cache_status(status);
        }
        Ok(())
    }

    /// Warns if a check passed only after changing the project's files.
    pub fn warn_of_rewrites(&mut self, check: ScriptKind, outcome: &mut Outcome) {
        if let Some(edited) = self.before_check.take()
            && outcome.verdict == Verdict::Completed
            && let Ok(paths) = self.checkout.rewritten_since(edited)
            && !paths.is_empty()
        {
            outcome.warnings.push(format!(
                "{check} changed files as it ran, and its changes never land, so it did not pass on these as the project has them: {}.",
                list(&paths, 200)
            ));
        }
    }

    pub fn path_map(&self) -> PathMap {
        let WorkspaceSetup { aliases, source, .. } = &self.setup;
        let mut steps: Vec<_> = aliases.iter().map(|it| (it.clone(), source.project())).collect();
        steps.push((source.root.clone(), self.checkout.tree.clone()));
        PathMap(steps)
    }
}

fn cannot_apply(error: WorkspaceError) -> Verdict {
    let WorkspaceError::Conflict(..) = error else { return cannot_prepare(error) };
    let detail = format!("{error}, so the stored edits no longer fit");
    Verdict::Failed(Failure::new(Reason::Conflict, detail))
}

/// Rewrites the paths in a text. Each pair is one replacement, and the last leads from the
/// repository to the workspace. The default, for a job with no workspace, changes nothing.
#[derive(Default)]
pub struct PathMap(Vec<(PathBuf, PathBuf)>);

impl PathMap {
    pub fn to_workspace(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (from, to)| relocate::text(&text, from, to))
    }

    pub fn script_to_workspace(&self, script: &Script) -> Script {
        let values = script.values.iter();
        Script {
            text: self.to_workspace(&script.text),
            values: values.map(|(name, value)| (name.clone(), self.to_workspace(value))).collect(),
            programs: script.programs.iter().map(|program| self.to_workspace(program)).collect(),
        }
    }

    /// Points paths back at the project, since the workspace is gone when anyone reads the text.
    pub fn to_project(&self, text: &str) -> String {
        match self.0.last() {
            Some((repository, workspace)) => relocate::text(text, workspace, repository),
            None => text.to_owned(),
        }
    }

    pub fn failure_to_project(&self, verdict: &mut Verdict) {
        if let Verdict::Failed(failure) = verdict {
            failure.detail = self.to_project(&failure.detail);
        }
    }
}
