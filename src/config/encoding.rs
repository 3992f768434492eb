//! Bytes to text, for files as editors and spreadsheets save them.

use std::borrow::Cow;
use std::collections::HashSet;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::Encoding;

/// The detector weighs every byte in some 25 encodings, so it gets a sample.
const SAMPLE_BYTES: usize = 64 << 10;
/// With fewer different signs than this to go by, the detector takes `£20` for the Polish `Ł20`.
const MIN_TELLING_SIGNS: usize = 3;
/// The detector's hint is a top-level domain.
const WESTERN_HINT: &[u8] = b"uk";

pub struct Decoded<'a> {
    pub text: Cow<'a, str>,
    pub encoding: &'static Encoding,
    /// Some bytes mean nothing in that encoding, and became U+FFFD.
    pub is_malformed: bool,
    /// Another encoding that the bytes are as likely to be in.
    pub alternative: Option<&'static Encoding>,
}

#[derive(Debug, thiserror::Error)]
#[error("it holds NUL bytes, so it is not text, or is UTF-16 with no byte-order mark")]
pub struct NotText;

/// A byte-order mark decides the encoding. Without one, chardetng does.
pub fn decode(bytes: &[u8]) -> Result<Decoded<'_>, NotText> {
    let non_ascii = bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| !line.is_ascii());
    let sample: Vec<u8> = non_ascii.flatten().copied().take(SAMPLE_BYTES).collect();
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&sample, sample.len() < SAMPLE_BYTES);
    let mut guess = detector.guess(None, Utf8Detection::Allow);
    let western = detector.guess(Some(WESTERN_HINT), Utf8Detection::Allow);
    let mut alternative = None;
    if guess != western && Encoding::for_bom(bytes).is_none() {
        let signs = |encoding: &'static Encoding| -> HashSet<char> {
            encoding.decode(&sample).0.chars().collect()
        };
        if (1..MIN_TELLING_SIGNS).contains(&signs(guess).difference(&signs(western)).count()) {
            alternative = Some(guess);
            guess = western;
        }
    }
    let (text, encoding, is_malformed) = guess.decode(bytes);
    // Some tools pad a file's end with NULs.
    if text.trim_end_matches(['\0', '\u{1a}']).contains('\0') {
        return Err(NotText);
    }
    Ok(Decoded { text, encoding, is_malformed, alternative })
}

/// Turns CRLF and a lone CR into LF.
pub fn unix_lines(text: Cow<'_, str>) -> Cow<'_, str> {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text }
}
