//! `output_file`: a run's results as a file in the project.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::formats;
use crate::domain::digest;
use crate::domain::refusal::Refusal;
use crate::store::journal::Journal;
use crate::sys::files::{self, Durability};

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("{} is not a .csv, .jsonl, .xlsx, .md or .txt file", .0.display())]
    UnknownFormat(PathBuf),
    #[error("{} already exists, and is not as this run wrote it, so it is not overwritten", .0.display())]
    NotOurs(PathBuf),
    #[error("cannot write {}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
}

impl From<ExportError> for Refusal {
    fn from(error: ExportError) -> Self {
        Self::new("output_file", error, "Name a new .csv, .jsonl, .xlsx, .md or .txt file.")
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum ExportFormat {
    Csv,
    JsonLines,
    Workbook,
    Text,
}

impl ExportFormat {
    pub fn of(path: &Path) -> Result<Self, ExportError> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("csv") => Ok(Self::Csv),
            Some("jsonl" | "ndjson") => Ok(Self::JsonLines),
            Some("xlsx") => Ok(Self::Workbook),
            Some("md" | "txt") => Ok(Self::Text),
            _ => Err(ExportError::UnknownFormat(path.to_owned())),
        }
    }
}

const RECEIPT: &str = "export-";

/// Passes writes on, and hashes them.
struct Hashing<W>(Sha256, W);

impl<W: Write> Hashing<W> {
    fn for_file(path: &Path, inner: W) -> Self {
        Self(Sha256::new_with_prefix(path.as_os_str().as_bytes()), inner)
    }

    /// The file in the run's folder that says "this run wrote these bytes at this path".
    fn receipt(self, run_dir: &Path) -> PathBuf {
        run_dir.join(format!("{RECEIPT}{}", digest(&self.0.finalize())))
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.write(bytes).inspect(|count| self.0.update(&bytes[..*count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}

/// Whether the file at `path` is as the run in `run_dir` wrote it.
pub fn is_written_by(path: &Path, run_dir: &Path) -> bool {
    let mut hashing = Hashing::for_file(path, io::sink());
    path.is_file()
        && File::open(path).and_then(|mut file| io::copy(&mut file, &mut hashing)).is_ok()
        && hashing.receipt(run_dir).exists()
}

/// The run's own `output_file`, if it is there as the run wrote it.
pub fn stored_output_file(journal: &Journal) -> Option<PathBuf> {
    let typed = journal.ledger.pass.spec.output_file.as_ref()?;
    let path = journal.ledger.header.project.join(typed.trim()).canonicalize().ok()?;
    is_written_by(&path, &journal.dir).then_some(path)
}

pub fn check_writable(path: &Path, run_dir: Option<&Path>) -> Result<(), ExportError> {
    let is_free = path.symlink_metadata().is_err()
        || run_dir.is_some_and(|run_dir| is_written_by(path, run_dir));
    if is_free { Ok(()) } else { Err(ExportError::NotOurs(path.to_owned())) }
}

/// Lets a run replace the exports of the one that it refreshes.
pub fn inherit(earlier_dir: &Path, run_dir: &Path) -> io::Result<()> {
    for entry in fs::read_dir(earlier_dir)? {
        let name = entry?.file_name();
        if name.as_bytes().starts_with(RECEIPT.as_bytes()) {
            files::open_private_append(&run_dir.join(name))?;
        }
    }
    Ok(())
}

/// In the state folder: a note for each export under way, which names its half-written file.
const NOTES: &str = "exporting";

/// A note is locked for as long as its export lasts, so one that is free was left by a killed process.
fn leave_note(state_dir: &Path, staging: &Path) -> io::Result<NamedTempFile> {
    let dir = state_dir.join(NOTES);
    files::create_private_dir(&dir)?;
    let mut note = NamedTempFile::new_in(dir)?;
    note.as_file().lock()?;
    note.write_all(staging.as_os_str().as_bytes())?;
    Ok(note)
}

/// Removes what killed exports left in projects. What cannot be removed is tried again next time.
pub fn remove_abandoned(state_dir: &Path) {
    let remove = |note: PathBuf| {
        let mut file = File::open(&note)?;
        let mut named = Vec::new();
        file.try_lock()?;
        file.read_to_end(&mut named)?;
        let staging = Path::new(OsStr::from_bytes(&named));
        // An empty note is about to be locked by its writer.
        let name = staging.file_name().unwrap_or_default();
        if !name.as_bytes().starts_with(files::STAGING_PREFIX.as_bytes()) {
            return Ok(());
        }
        match fs::remove_file(staging) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => fs::remove_file(note),
        }
    };
    for note in fs::read_dir(state_dir.join(NOTES)).into_iter().flatten().flatten() {
        if let Err(error) = remove(note.path()) {
            tracing::debug!("an export's note stays: {error}");
        }
    }
}

pub fn write(journal: &Journal, path: &Path) -> Result<(), ExportError> {
    let format = ExportFormat::of(path)?;
    let write = |file: &mut dyn Write| {
        let mut file = Hashing::for_file(path, file);
        match format {
            ExportFormat::Csv => formats::csv(journal, &mut file),
            ExportFormat::JsonLines => formats::json_lines(journal, &mut file),
            ExportFormat::Workbook => formats::workbook(journal, &mut file),
            ExportFormat::Text => formats::text(journal, &mut file),
        }?;
        // This is checked as late as can be, since the user may save a file there at any time.
        check_writable(path, Some(&journal.dir)).map_err(io::Error::other)?;
        files::open_private_append(&file.receipt(&journal.dir)).map(drop)
    };
    let state_dir = files::parent(files::parent(&journal.dir));
    let staging = files::staging_path(path);
    remove_abandoned(state_dir);
    // Results are worth more than tidiness, so a note that cannot be left stops nothing.
    let _note = leave_note(state_dir, &staging);
    fs::create_dir_all(files::parent(path))
        .and_then(|()| {
            files::write_atomically_via(&staging, path, 0o666, Durability::Synced, write)
        })
        .map_err(|error| {
            error.downcast().unwrap_or_else(|error| ExportError::Io(path.to_owned(), error))
        })
}
