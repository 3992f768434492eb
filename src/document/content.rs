//! What `{{content}}` is for each kind of file.

use std::fs;
use std::path::Path;

use super::error::{DocumentError, MAX_FILE_BYTES, MAX_IMAGE_BYTES};
use super::{archive, isolated};
use crate::config::encoding;
use crate::domain::attachment::{Attachment, Medium};

pub enum Content {
    Text(String),
    Attached(Attachment),
}

/// A file's first bytes decide its kind. `accepted` is what the agent takes besides text.
pub fn read(path: &Path, accepted: &[Medium]) -> Result<Content, DocumentError> {
    if path.metadata()?.len() > MAX_FILE_BYTES {
        return Err(DocumentError::TooLarge);
    }
    let bytes = fs::read(path)?;
    if bytes.starts_with(archive::COMPOUND_SIGNATURE) {
        return Err(DocumentError::OldOrLocked);
    }
    if let Some(format) = image_format(&bytes) {
        if !accepted.contains(&Medium::Image) {
            return Err(DocumentError::TakesNoImages);
        }
        if bytes.len() > MAX_IMAGE_BYTES {
            return Err(DocumentError::ImageTooLarge);
        }
        return Ok(Content::Attached(Attachment { format: format.into(), bytes }));
    }
    // A PDF may have anything before its header.
    let is_pdf = bytes.starts_with(b"%PDF-")
        || path.extension().is_some_and(|it| it.eq_ignore_ascii_case("pdf"));
    if is_pdf || bytes.starts_with(archive::SIGNATURE) {
        return Ok(match isolated::parse(&bytes, accepted.contains(&Medium::Pdf))? {
            Some(text) => Content::Text(text),
            None => Content::Attached(Attachment { format: "pdf".into(), bytes }),
        });
    }
    let decoded = encoding::decode(&bytes).map_err(|_| DocumentError::UnknownKind)?;
    Ok(Content::Text(decoded.text.into_owned()))
}

fn image_format(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("png"),
        [0xff, 0xd8, 0xff, ..] => Some("jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("webp"),
        _ => None,
    }
}
