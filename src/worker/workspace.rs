//! A worker's private checkout: preparing it for a job, and capturing what the job changed.

use std::mem;
use std::path::PathBuf;

use super::protocol::{ItemJob, Script, WorkspaceSetup};
use super::shell::{ScriptKind, Shell};
use super::supervisor::Supervisor;
use crate::domain::changes::FileChange;
use crate::domain::mask::Masker;
use crate::domain::outcome::{Failure, Outcome, Reason, Verdict};
use crate::domain::text::list;
use crate::sys::files;
use crate::workspace::capture::{Captured, KnownFiles, Saver};
use crate::workspace::checkout::Checkout;
use crate::workspace::checkout::project_paths;
use crate::workspace::checkout::verify::{Aside, Edited};
use crate::workspace::{WorkspaceError, relocate};

/// Dropping it removes its folder, unless the folder holds edits that could not be saved.
pub struct Workspace {
    pub checkout: Checkout,
    setup: WorkspaceSetup,
    job: JobState,
    /// The user's `setup` command, until it has succeeded here.
    pending_setup: Option<String>,
}

/// What a workspace knows of its present job.
#[derive(Default)]
struct JobState {
    snapshot: String,
    /// The edited files as they were before the job's check ran.
    before_check: Option<Edited>,
    known: KnownFiles,
    ignored_to_land_if_needed: Vec<PathBuf>,
    /// What the latest capture warned of.
    warnings: Vec<String>,
}

pub fn rewrite_failure(check: ScriptKind, names: &[String]) -> Failure {
    let detail = format!(
        "{check} passed only after it changed {}, so it did not pass on what would land\nMake those changes in the files themselves, or use a check that changes no file.",
        list(names, 400)
    );
    Failure::new(Reason::VerifyFailed, detail)
}

fn cannot_check(error: WorkspaceError) -> Failure {
    let detail = format!("cannot tell whether the check passed on what would land: {error}");
    Failure::new(Reason::SpawnError, detail)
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
        let job = JobState { snapshot: snapshot.to_owned(), ..JobState::default() };
        if let Some(mut workspace) = previous
            && !workspace.checkout.has_unsaved_work
            && !workspace.checkout.has_changed_packages()
            && workspace.checkout.reset(snapshot).is_ok()
        {
            workspace.checkout.may_reuse_builds = setup.is_editing_run;
            workspace.job = job;
            return Ok(workspace);
        }
        let mut checkout =
            Checkout::create(&setup.source, &setup.aliases).map_err(cannot_prepare)?;
        checkout.reset(snapshot).map_err(cannot_prepare)?;
        checkout.may_reuse_builds = setup.is_editing_run;
        let pending_setup = setup.setup_command.clone();
        Ok(Self { checkout, setup: setup.clone(), job, pending_setup })
    }

    pub fn needs_setup(&self) -> bool {
        self.pending_setup.is_some()
    }

    /// Runs the user's `[workspace] setup` command, if this workspace has not had it yet.
    pub fn run_setup(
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
    pub fn restore_earlier_attempt(&mut self, item: &ItemJob) -> Result<bool, Verdict> {
        match self.apply(&item.earlier_edits) {
            Ok(()) => {
                self.checkout.restore_ignored_files(&self.setup.run_dir, &item.earlier_ignored)
            }
            Err(WorkspaceError::Conflict(..)) if !item.needs_earlier_edits => return Ok(false),
            Err(error) => return Err(cannot_apply(error)),
        }
        self.job.known.add_edits(&self.checkout, &item.earlier_edits);
        Ok(true)
    }

    /// Restores no ignored files, since a check on its own must see only what will land.
    pub fn apply_for_check(&mut self, edits: &[FileChange]) -> Result<(), Verdict> {
        self.apply(edits).map_err(cannot_apply)?;
        if self.setup.is_editing_run {
            self.note_before_check(edits);
        }
        Ok(())
    }

    /// Has `rewritten_by_check` compare with the files as they are now.
    pub fn note_before_check(&mut self, edits: &[FileChange]) {
        self.job.before_check = Some(self.checkout.note_edited(edits));
    }

    fn apply(&mut self, edits: &[FileChange]) -> Result<(), WorkspaceError> {
        self.checkout.apply(edits, &self.setup.run_dir)
    }

    /// Keeps the folder from being reset or removed until `capture_edits` has saved the edits.
    pub fn expect_edits(&mut self) {
        self.checkout.has_unsaved_work = self.setup.is_editing_run;
    }

    /// Saves the edits, and fails if they must not be merged. This comes before `verify`, so that
    /// no file that the check adds is merged.
    pub fn capture_edits(
        &mut self,
        attempt: &str,
        item: &ItemJob,
        masker: &Masker,
        outcome: &mut Outcome,
    ) -> Result<(), Failure> {
        if !self.setup.is_editing_run {
            return Ok(());
        }
        let protected = self.checkout.protected(&item.protect).map_err(|error| {
            let detail = format!("protect is not a pattern for this item: {error}");
            Failure::new(Reason::ProtectedPath, detail)
        })?;
        let saver = Saver {
            run_dir: &self.setup.run_dir,
            masker,
            protected: &protected,
            task: &item.instructions,
            known: &self.job.known,
        };
        let Captured {
            changes,
            forbidden,
            damaged,
            ignored_to_land_if_needed,
            secret,
            warnings,
            has_leftovers,
            status,
            ignored,
        } = saver.save(&self.checkout, attempt).map_err(|error| {
            let folder = self.checkout.project().display().to_string();
            let detail =
                format!("its changes could not be saved ({error}), so they stay in {folder}");
            Failure::new(Reason::AgentError, detail)
        })?;
        self.checkout.has_unsaved_work = false;
        tracing::debug!(files = changes.paths.len(), has_leftovers, "edits captured");
        let changes = outcome.changes.insert(changes);
        // If some edits were not stored, nothing can tell later builds that those are gone again.
        let are_all_stored = changes.files.len() == changes.paths.len();
        self.checkout.may_reuse_builds &= are_all_stored;
        self.checkout.note_changes(&changes.files, ignored).map_err(cannot_check)?;
        if item.verify.is_some() {
            self.note_before_check(&changes.files);
        }
        outcome.has_leftovers = has_leftovers;
        outcome.warnings.retain(|earlier| !warnings.contains(earlier));
        outcome.warnings.extend_from_slice(&warnings);
        self.job.warnings = warnings;
        self.job.ignored_to_land_if_needed = ignored_to_land_if_needed;
        if outcome.verdict != Verdict::Completed {
            return Ok(());
        }
        check_may_land(secret, &forbidden, &damaged)?;
        if item.has_check() {
            self.checkout
                .point_changes_at_checkout(&status, &changes.files)
                .map_err(cannot_check)?;
        }
        if !protected.is_empty()
            && let Err(error) = self.checkout.remove_ignored(&status, &protected)
        {
            let detail = format!("the protected files could not be checked: {error}");
            return Err(Failure::new(Reason::ProtectedPath, detail));
        }
        if !item.has_check() {
            self.checkout.cache_status(status);
        }
        Ok(())
    }

    /// Takes away the ignored files that will not land unless `verify` fails without them.
    pub fn hide_ignored_files(&mut self) -> Result<Aside, Failure> {
        self.checkout
            .set_aside(mem::take(&mut self.job.ignored_to_land_if_needed))
            .map_err(cannot_check)
    }

    pub fn unhide(&self, hidden: Aside) -> Result<Vec<PathBuf>, Failure> {
        self.checkout.put_back(hidden).map_err(cannot_check)
    }

    /// The project's files, from the root, that the job's check has changed.
    pub fn rewritten_by_check(&mut self, task: &str) -> Result<Vec<PathBuf>, Failure> {
        let Some(edited) = self.job.before_check.take() else { return Ok(Vec::new()) };
        self.checkout.rewritten_since(edited, task).map_err(cannot_check)
    }

    /// Makes the files that a check rewrote, and the ignored ones that it needed, part of the item's
    /// edits. Nothing else that the check wrote stays in the tree.
    pub fn adopt_check_changes(
        &mut self,
        rewritten: Vec<PathBuf>,
        needed: Vec<PathBuf>,
        outcome: &mut Outcome,
    ) -> Result<(), Failure> {
        let changes = outcome.changes.clone().unwrap_or_default();
        if !needed.is_empty() {
            // The warnings name the needed files as files that did not land.
            outcome.warnings.retain(|warning| !self.job.warnings.contains(warning));
        }
        let aside =
            self.checkout.set_aside([&rewritten[..], &needed].concat()).map_err(cannot_check)?;
        self.checkout.reset(&self.job.snapshot).map_err(cannot_check)?;
        self.apply(&changes.files).map_err(cannot_check)?;
        self.checkout.restore_ignored_files(&self.setup.run_dir, &changes.ignored);
        self.unhide(aside)?;
        self.job.known.add_edits(&self.checkout, &changes.files);
        self.job.known.must_land.extend(needed);
        self.job.known.verbatim.extend(rewritten);
        Ok(())
    }

    /// Fails if the script runs one from outside the project that leads back to the original.
    pub fn refuse_outside_scripts(
        &self,
        kind: ScriptKind,
        script: &Script,
        shell: &Shell,
    ) -> Result<(), Failure> {
        if !self.setup.is_editing_run {
            return Ok(());
        }
        let path = shell.env.get("PATH").cloned().unwrap_or_default();
        let words = script.text.split(|c: char| c.is_whitespace() || "\"';&|()<>".contains(c));
        let find = |word: &str| match word.strip_prefix("~/").or(word.strip_prefix("$HOME/")) {
            Some(rest) => std::env::home_dir().map(|home| home.join(rest)),
            None if word.contains('/') => Some(shell.cwd.join(word)),
            None => files::find_program(word, &path),
        };
        let mut found = words.filter(|word| !word.is_empty()).filter_map(find);
        let Some(file) = found.find(|file| self.checkout.leads_to_project(file)) else {
            return Ok(());
        };
        let detail = format!(
            "{kind} runs {}, which names the project by its absolute path, so it would test the original and not the edits\nMake that path relative to the working folder, or move the script into the project.",
            file.display()
        );
        // A `verify_all` that fails is a verdict on the project, and one that cannot start is not.
        let reason =
            if kind == ScriptKind::VerifyAll { Reason::SpawnError } else { Reason::VerifyFailed };
        Err(Failure { halts_run: true, ..Failure::new(reason, detail) })
    }

    /// Ends a failed check's detail with the project's files that it may have lacked.
    pub fn name_missing_files(&self, verdict: &mut Verdict, script: &Script, output: &str) {
        let Verdict::Failed(Failure { reason: Reason::VerifyFailed, detail, .. }) = verdict else {
            return;
        };
        let missing = self.checkout.likely_missing(&format!("{}\n{output}", script.text));
        if !missing.is_empty() {
            *detail += &format!(
                "\nWorkspaces lack these ignored or secret files of the project: {}. If the check needs one, name it in [workspace] copy.",
                list(&missing, 200)
            );
        }
    }

    pub fn path_map(&self) -> PathMap {
        let WorkspaceSetup { aliases, source, .. } = &self.setup;
        let mut steps: Vec<_> = aliases.iter().map(|it| (it.clone(), source.project())).collect();
        let from_home = project_paths::from_home(&source.root);
        steps.extend(from_home.into_iter().map(|spelling| (spelling, source.root.clone())));
        steps.push((source.root.clone(), self.checkout.tree.clone()));
        PathMap(steps)
    }
}

/// `secret` is a credential's name, and the file that holds it.
fn check_may_land(
    secret: Option<(String, String)>,
    forbidden: &[String],
    damaged: &[String],
) -> Result<(), Failure> {
    if let Some((name, path)) = secret {
        let detail = format!(
            "its change to {path} holds the value of the credential {name}, so none of its edits were applied"
        );
        return Err(Failure::new(Reason::SecretInChanges, detail));
    }
    if !forbidden.is_empty() {
        let detail = format!(
            "it changed protected files, so none of its edits were applied\nLeave these as they were: {}",
            list(forbidden, 1000)
        );
        return Err(Failure::new(Reason::ProtectedPath, detail));
    }
    if !damaged.is_empty() {
        let detail = format!(
            "it damaged files, so none of its edits were applied\nIts changes to these are dropped: {}",
            list(damaged, 1000)
        );
        return Err(Failure::new(Reason::AgentError, detail));
    }
    Ok(())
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
