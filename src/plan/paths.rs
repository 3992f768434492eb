//! Paths that a call names. They stay inside the project after links are resolved.

use std::path::{Path, PathBuf};

use super::error::{PathProblem, PlanError};
use crate::domain::text::shorten;
use crate::store::views::export::{self, ExportFormat};
use crate::sys::files;
use crate::workspace::protect::{self, Protected};

pub fn inside_project(
    field: &'static str,
    typed: &str,
    project: &Path,
) -> Result<PathBuf, PlanError> {
    let refuse = |problem| PlanError::Path {
        field,
        typed: shorten(typed, 200).into_owned(),
        problem,
        project: project.to_owned(),
    };
    let path = files::resolve_links(&project.join(typed.trim()))
        .map_err(|error| refuse(PathProblem::Unresolved(error)))?;
    match path.strip_prefix(project) {
        Ok(relative) if relative.iter().any(|part| part == ".git") => {
            Err(refuse(PathProblem::InGit))
        }
        Ok(_) => Ok(path),
        Err(_) => Err(refuse(PathProblem::Outside)),
    }
}

pub fn check_protect(patterns: &[String], project: &Path) -> Result<(), PlanError> {
    let escapes = |pattern: &&String| {
        Path::new(pattern).iter().any(|part| part == "..") || protect::is_outside(pattern, project)
    };
    if let Some(pattern) = patterns.iter().find(escapes) {
        return Err(PlanError::ProtectEscapes(pattern.clone()));
    }
    Protected::new(patterns, project).map(drop).map_err(PlanError::Protect)
}

/// Where `output_file` goes, if the run in `run_dir` may write there. A new run has no folder yet.
pub fn output_file(
    typed: &str,
    project: &Path,
    run_dir: Option<&Path>,
) -> Result<PathBuf, PlanError> {
    let path = inside_project("output_file", typed, project)?;
    ExportFormat::of(&path)?;
    export::check_writable(&path, run_dir)?;
    Ok(path)
}
