//! The zip archives that office files are.

use std::io::{self, Cursor, Read};

use zip::ZipArchive;

use super::error::{DocumentError, MAX_UNPACKED_BYTES, damaged};

pub const SIGNATURE: &[u8] = b"PK\x03\x04";
/// What old Office files start with, and new ones that have a password.
pub(super) const COMPOUND_SIGNATURE: &[u8] = b"\xd0\xcf\x11\xe0";

pub(super) struct Archive<'a>(ZipArchive<Cursor<&'a [u8]>>);

impl<'a> Archive<'a> {
    /// Fails if it would unpack past the limit.
    pub fn open(bytes: &'a [u8]) -> Result<Self, DocumentError> {
        if bytes.starts_with(COMPOUND_SIGNATURE) {
            return Err(DocumentError::OldOrLocked);
        }
        let mut zip = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
        if zip.decompressed_size() > Some(MAX_UNPACKED_BYTES.into()) {
            return Err(DocumentError::UnpacksTooFar);
        }
        // The sizes that an archive states may be false.
        let mut room = MAX_UNPACKED_BYTES;
        for at in 0..zip.len() {
            let entry = zip.by_index(at).map_err(damaged)?;
            let size = io::copy(&mut entry.take(room + 1), &mut io::sink()).map_err(damaged)?;
            room = room.checked_sub(size).ok_or(DocumentError::UnpacksTooFar)?;
        }
        Ok(Self(zip))
    }

    pub fn part(&mut self, name: &str) -> Option<impl io::BufRead> {
        self.0.by_name(name).ok().map(io::BufReader::new)
    }
}
