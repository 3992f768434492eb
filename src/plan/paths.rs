//! Paths that a call names. They stay inside the project after links are resolved.

use std::path::{Component, Path, PathBuf};

use crate::config::credentials::CredentialSource;
use crate::config::{self, Settings};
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

/// Items are sent to a model and stored, which a credential must never be.
pub fn holds_credentials(path: &Path, settings: &Settings) -> bool {
    const NAMES: &[&str] = &[
        ".env",
        ".envrc",
        ".netrc",
        ".npmrc",
        ".pypirc",
        ".pgpass",
        ".git-credentials",
        ".credentials.json",
        "auth.json",
        "credentials",
        "credentials.json",
        "oauth_creds.json",
        "secrets.json",
        "id_rsa",
        "id_dsa",
        "id_ecdsa",
        "id_ed25519",
    ];
    const ENDINGS: &[&str] = &[".env", ".pem", ".key", ".p12", ".pfx"];
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_source = |source: &CredentialSource| match source {
        CredentialSource::File(file) | CredentialSource::EnvFile(file) => {
            config::resolve_path(file, &settings.config_dir)
                .canonicalize()
                .is_ok_and(|file| file == path)
        }
        CredentialSource::Env(_) | CredentialSource::Command(_) => false,
    };
    NAMES.contains(&name.as_str())
        || name.starts_with(".env.")
        || ENDINGS.iter().any(|ending| name.ends_with(ending))
        || settings.agents.values().flat_map(|agent| agent.credentials.values()).any(is_source)
}
