//! Paths that a call names. They stay inside the project after links are resolved.

use std::path::{Path, PathBuf};

use super::error::{PathProblem, PlanError};
use crate::domain::template;
use crate::domain::text::{list, shorten};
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

/// A pattern that matches nothing may be meant to forbid a new file, or may be a typo.
pub fn unmatched_protect_warning(patterns: &[String], project: &Path) -> Option<String> {
    let is_unmatched = |pattern: &&String| {
        template::names(pattern).next().is_none()
            && !project.join(pattern).exists()
            && Protected::new(std::slice::from_ref(*pattern), project)
                .is_ok_and(|protected| !protected.covers_any(project))
    };
    let unmatched: Vec<_> = patterns.iter().filter(is_unmatched).collect();
    (!unmatched.is_empty()).then(|| {
        format!(
            "These protect patterns match no file in the project, so they only forbid new ones: {}.",
            list(&unmatched, 200)
        )
    })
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
