//! Paths that a call names. They stay inside the project after links are resolved.

use std::path::{Component, Path, PathBuf};

use crate::domain::refusal::Refusal;
use crate::domain::text::shorten;
use crate::store::export::{self, ExportFormat};
use crate::sys::files;

pub fn inside_project(field: &str, typed: &str, project: &Path) -> Result<PathBuf, Refusal> {
    let refuse = |cause| {
        Refusal::new(
            field,
            format!("{:?} {cause}", shorten(typed, 200)),
            format!("Use a path under {}.", project.display()),
        )
    };
    let path = files::resolve_links(&project.join(typed.trim()))
        .map_err(|error| refuse(format!("cannot be resolved ({error})")))?;
    match path.strip_prefix(project) {
        Ok(relative)
            if relative.components().any(|part| part == Component::Normal(".git".as_ref())) =>
        {
            Err(refuse("is inside .git".into()))
        }
        Ok(_) => Ok(path),
        Err(_) => Err(refuse("is outside the project".into())),
    }
}

/// Where `output_file` goes, if the run in `run_dir` may write there. A new run has no folder yet.
pub fn output_file(
    typed: &str,
    project: &Path,
    run_dir: Option<&Path>,
) -> Result<PathBuf, Refusal> {
    let path = inside_project("output_file", typed, project)?;
    ExportFormat::of(&path)?;
    export::check_writable(&path, run_dir)?;
    Ok(path)
}
