//! Files, in chunks that fit in a message.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::sys::files::{self, Durability};

const CHUNK_BYTES: u64 = 192 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub struct FileChunk {
    /// The file's path below the receiver's folder.
    pub name: PathBuf,
    mode: u32,
    data: String,
    is_last: bool,
}

pub fn send(
    path: &Path,
    name: &Path,
    mut emit: impl FnMut(FileChunk) -> io::Result<()>,
) -> io::Result<()> {
    let file = File::open(path)
        .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
    let mode = file.metadata()?.permissions().mode() & 0o777;
    loop {
        let mut bytes = Vec::new();
        let is_last = ((&file).take(CHUNK_BYTES).read_to_end(&mut bytes)? as u64) < CHUNK_BYTES;
        emit(FileChunk { name: name.to_owned(), mode, data: STANDARD.encode(bytes), is_last })?;
        if is_last {
            return Ok(());
        }
    }
}

/// Takes one file at a time. A file that was cut short never appears.
pub struct Receiver {
    dir: PathBuf,
    durability: Durability,
    partial: Option<(PathBuf, NamedTempFile)>,
}

impl Receiver {
    pub fn new(dir: &Path, durability: Durability) -> Self {
        Self { dir: dir.to_owned(), durability, partial: None }
    }

    pub fn accept(&mut self, chunk: &FileChunk) -> io::Result<()> {
        if !files::stays_below(&chunk.name) {
            return Err(io::Error::other("a file's name leads out of its folder"));
        }
        let path = self.dir.join(&chunk.name);
        let mut file = match self.partial.take() {
            Some((meant_for, file)) if meant_for == path => file,
            _ => files::create_private_dir(files::parent(&path))
                .and_then(|()| NamedTempFile::new_in(files::parent(&path)))?,
        };
        file.write_all(&STANDARD.decode(&chunk.data).map_err(io::Error::other)?)?;
        if !chunk.is_last {
            self.partial = Some((path, file));
            return Ok(());
        }
        file.as_file().set_permissions(Permissions::from_mode(chunk.mode & 0o777))?;
        if self.durability == Durability::Synced {
            file.as_file().sync_data()?;
        }
        file.persist(path).map(drop).map_err(|failed| failed.error)
    }
}
