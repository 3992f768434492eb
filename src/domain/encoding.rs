//! Text files as editors and spreadsheets save them.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// Decodes UTF-8 or UTF-16, with or without a BOM, and anything else as Windows-1252.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let (encoding, bom) = Encoding::for_bom(bytes).unwrap_or_else(|| (guess(bytes), 0));
    encoding.decode_without_bom_handling(&bytes[bom..]).0
}

fn guess(bytes: &[u8]) -> &'static Encoding {
    // In UTF-16, every separator, digit and Latin letter has a zero high byte.
    let sample = &bytes[..bytes.len().min(1024)];
    let zeros = |start| sample.iter().skip(start).step_by(2).filter(|byte| **byte == 0).count();
    match (zeros(0), zeros(1)) {
        (even, odd) if odd > sample.len() / 8 + even * 4 => UTF_16LE,
        (even, odd) if even > sample.len() / 8 + odd * 4 => UTF_16BE,
        _ if std::str::from_utf8(bytes).is_ok() => UTF_8,
        _ => WINDOWS_1252,
    }
}

/// Turns CRLF and a lone CR into LF.
pub fn unix_lines(text: Cow<'_, str>) -> Cow<'_, str> {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text }
}

/// Where a file that is otherwise UTF-8 stops being so. Read as Windows-1252, all its other
/// accents would be garbled with no sign.
pub fn first_damaged_line(bytes: &[u8]) -> Option<usize> {
    let valid = std::str::from_utf8(bytes).err()?.valid_up_to();
    let is_utf16 = [UTF_16LE, UTF_16BE]
        .contains(&Encoding::for_bom(bytes).map_or_else(|| guess(bytes), |(encoding, _)| encoding));
    let count = |(wide, bad), chunk: std::str::Utf8Chunk| {
        (
            wide + chunk.valid().chars().filter(|c| !c.is_ascii()).count(),
            bad + usize::from(!chunk.invalid().is_empty()),
        )
    };
    let (wide, bad) = bytes.utf8_chunks().fold((0, 0), count);
    (!is_utf16 && wide >= bad)
        .then(|| 1 + bytes[..valid].iter().filter(|byte| **byte == b'\n').count())
}
