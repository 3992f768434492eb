//! A file's lines, whatever its size.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

/// Above this a file is read line by line as UTF-8, and is not edited.
pub const MAX_LOADED_BYTES: u64 = 8 << 20;

/// Each line with its number, from 1. A line over the limit comes in pieces of the same number.
pub fn streamed(
    path: &Path,
) -> io::Result<impl Iterator<Item = io::Result<(usize, String)>> + use<>> {
    let mut file = BufReader::new(File::open(path)?);
    if Encoding::for_bom(file.fill_buf()?).is_some_and(|(encoding, _)| encoding != UTF_8) {
        return Err(io::Error::other("it is UTF-16, which is read only up to 8 MiB"));
    }
    let mut next_number = 1;
    Ok(std::iter::from_fn(move || {
        let mut line = Vec::new();
        match file.by_ref().take(MAX_LOADED_BYTES).read_until(b'\n', &mut line) {
            Ok(0) => None,
            Ok(_) => {
                let number = next_number;
                next_number += usize::from(line.ends_with(b"\n"));
                let text = String::from_utf8_lossy(&line);
                Some(Ok((number, text.trim_end_matches(['\r', '\n']).to_owned())))
            }
            Err(error) => Some(Err(error)),
        }
    }))
}
