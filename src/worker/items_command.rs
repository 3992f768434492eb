//! Running `items_command` in a workspace, and reading its findings.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use super::protocol::{ItemsCommandJob, Script};
use super::shell::{ScriptKind, Shell};
use super::supervisor::{Ending, Sink, Stream, Supervisor};
use super::verdict::{interrupted, with_tail};
use super::workspace::Workspace;
use crate::domain::changes::FileChange;
use crate::domain::findings::report::{self, Printed, Report};
use crate::domain::outcome::{Cause, Failure, Reason, Verdict};
use crate::domain::text::list;
use crate::workspace::checkout::Checkout;

/// 100,000 findings in SARIF take about half of this.
const MAX_OUTPUT_BYTES: usize = 256 << 20;
const KIND: ScriptKind = ScriptKind::ItemsCommand;

/// Both streams, whole.
#[derive(Default)]
struct Output([Vec<u8>; 2]);

impl Sink for Output {
    fn on_output(&mut self, stream: Stream, bytes: &[u8]) {
        self.0[stream as usize].extend_from_slice(bytes);
    }

    fn should_stop(&self) -> bool {
        self.0.iter().map(Vec::len).sum::<usize>() > MAX_OUTPUT_BYTES
    }
}

/// The workspace has `edits` in it. The report is masked, and its paths are the project's.
pub fn run(
    items_command: &ItemsCommandJob,
    edits: &[FileChange],
    workspace: &mut Workspace,
    shell: &Shell,
    supervisor: &mut Supervisor,
) -> Result<Report, Verdict> {
    let failed = |detail| Verdict::Failed(Failure::new(Reason::VerifyFailed, detail));
    let paths = workspace.path_map();
    let script = paths.script_to_workspace(&items_command.script);
    shell.preflight(KIND, &script, "", supervisor).map_err(Verdict::Failed)?;
    workspace.refuse_outside_scripts(KIND, &script, shell).map_err(Verdict::Failed)?;
    workspace.note_before_check(edits);
    let mut output = Output::default();
    let ending = shell.supervise(KIND, &script, "", &mut output, supervisor).map_err(|error| {
        Verdict::Failed(Failure::new(Reason::SpawnError, format!("cannot run {KIND}: {error}")))
    })?;
    if output.should_stop() {
        let fix = "Check a part of the project at a time, or choose a shorter output format.";
        return Err(failed(format!(
            "{KIND} printed over 256 MiB, the limit for its output\n{fix}"
        )));
    }
    let Ending::Exited(status) = ending else {
        let mut verdict = interrupted(ending, KIND, shell.timeout).unwrap_or_default();
        if let Verdict::Failed(failure @ Failure { reason: Reason::Timeout, .. }) = &mut verdict {
            failure.cause = Some(Cause::CheckTimeout);
        }
        return Err(verdict);
    };
    let rewritten = workspace.rewritten_by_check("").map_err(Verdict::Failed)?;
    if !rewritten.is_empty() {
        return Err(failed(format!(
            "{KIND} changed {}, so what it reports is not true of the project\nUse a form that only reports, such as ruff check --no-fix.",
            list(&workspace.checkout.names(&rewritten), 400)
        )));
    }

    let [stdout, stderr] = output
        .0
        .map(|bytes| paths.to_project(&String::from_utf8_lossy(&shell.masker.mask_bytes(&bytes))));
    let printed = Printed { code: status.code(), stdout: &stdout, stderr: &stderr };
    let mut locator = Locator::new(&workspace.checkout, edits, &script);
    let report = report::read(&printed, items_command.is_check, &mut |path| locator.locate(path));
    let mut report = report.map_err(|error| {
        let said = format!("{}\n{}", stdout.trim(), stderr.trim());
        let mut verdict = failed(with_tail(&format!("{KIND} {ending}: {error}"), &said));
        shell.explain_denial(&mut verdict, &said);
        workspace.name_missing_files(&mut verdict, &script, &said);
        verdict
    })?;
    if let Some(own) = &items_command.file {
        let edited: HashSet<_> = edits.iter().map(|edit| &edit.path).collect();
        report.findings.retain(|file, _| file == own || edited.contains(file));
        report.lines.clear();
    } else if items_command.is_check {
        report.lines = report.lines.iter().filter_map(|line| locator.locate_line(line)).collect();
    }
    Ok(report)
}

/// Finds the project's file that a checker means by a path.
struct Locator<'a> {
    checkout: &'a Checkout,
    /// The files that the edits add, from the root.
    added: HashSet<PathBuf>,
    /// Where a relative path may start, from the root, the likeliest first.
    bases: Vec<PathBuf>,
    by_name: OnceCell<HashMap<OsString, Vec<PathBuf>>>,
    known: HashMap<String, Option<String>>,
}

impl<'a> Locator<'a> {
    fn new(checkout: &'a Checkout, edits: &[FileChange], script: &Script) -> Self {
        let prefix = &checkout.source.prefix;
        let is_separator = |c: char| c.is_whitespace() || "\"';&|()=".contains(c);
        let words: Vec<_> = script.text.split(is_separator).filter(|it| !it.is_empty()).collect();
        let entered = words.windows(2).filter(|pair| ["cd", "-C", "--prefix"].contains(&pair[0]));
        let mut bases: Vec<_> = entered.map(|pair| prefix.join(pair[1])).collect();
        // Cargo prints paths from the top of its workspace, which may be above the project.
        bases.extend(prefix.ancestors().map(Path::to_owned));
        let added = edits.iter().map(|edit| prefix.join(&edit.path)).collect();
        Self { checkout, added, bases, by_name: OnceCell::new(), known: HashMap::new() }
    }

    fn locate(&mut self, printed: &str) -> Option<String> {
        if let Some(known) = self.known.get(printed) {
            return known.clone();
        }
        let path = Path::new(printed.trim());
        let found = match self.resolve(path) {
            Some(real) => Some(real).filter(|real| self.is_project_file(real)),
            None => self.only_file_ending_in(path),
        };
        let name = found.and_then(|path| self.name(&path));
        self.known.insert(printed.to_owned(), name.clone());
        name
    }

    /// A listed line may also be a folder.
    fn locate_line(&self, line: &str) -> Option<String> {
        self.name(&self.resolve(line.as_ref())?).filter(|name| !name.is_empty())
    }

    /// The path from the root, with links resolved. What is outside the checkout stays absolute.
    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        let Checkout { tree, source, .. } = self.checkout;
        let real = match path.strip_prefix(&source.root) {
            Ok(inside) => tree.join(inside).canonicalize().ok()?,
            Err(_) => {
                self.bases.iter().find_map(|base| tree.join(base).join(path).canonicalize().ok())?
            }
        };
        Some(real.strip_prefix(tree).unwrap_or(&real).to_owned())
    }

    fn is_project_file(&self, path: &Path) -> bool {
        self.checkout.has_file(path) || self.added.contains(path)
    }

    /// A build tool may run its compiler in any folder.
    fn only_file_ending_in(&self, path: &Path) -> Option<PathBuf> {
        if path.is_absolute() {
            return None;
        }
        let by_name = self.by_name.get_or_init(|| {
            let mut by_name = HashMap::<_, Vec<_>>::new();
            let files: HashSet<_> =
                self.checkout.files().into_iter().chain(self.added.clone()).collect();
            for file in files {
                by_name.entry(file.file_name().unwrap_or_default().into()).or_default().push(file);
            }
            by_name
        });
        let end: PathBuf =
            path.components().filter(|it| matches!(it, Component::Normal(_))).collect();
        let mut matches = by_name.get(end.file_name()?)?.iter().filter(|it| it.ends_with(&end));
        match (matches.next(), matches.next()) {
            (Some(only), None) => Some(only.clone()),
            _ => None,
        }
    }

    fn name(&self, path: &Path) -> Option<String> {
        let inside = path.strip_prefix(&self.checkout.source.prefix).ok()?;
        if inside.is_relative() { inside.to_str().map(str::to_owned) } else { None }
    }
}
