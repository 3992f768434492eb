//! A PDF's text, and whether a model's API would take the file itself.

use pdf_extract::{Document, Object, PlainTextOutput, decode_text_string, output_doc_page};

use super::error::{DocumentError, damaged};

/// The tightest of the providers' limits.
const MAX_ATTACHED_PAGES: usize = 100;
const MAX_ATTACHED_BYTES: usize = 20_000_000;

/// `None` if the file may be attached, and can be.
pub fn text_unless_attached(
    bytes: &[u8],
    may_attach: bool,
) -> Result<Option<String>, DocumentError> {
    let mut document = Document::load_mem(bytes).map_err(damaged)?;
    let is_encrypted = document.is_encrypted() || document.was_encrypted();
    if document.is_encrypted() {
        document.decrypt("").map_err(|_| DocumentError::Password)?;
    }
    let pages = document.get_pages();
    if pages.is_empty() {
        return Err(DocumentError::Damaged);
    }
    let fits = pages.len() <= MAX_ATTACHED_PAGES && bytes.len() <= MAX_ATTACHED_BYTES;
    if may_attach && fits && !is_encrypted {
        return Ok(None);
    }
    let mut texts = Vec::new();
    let mut has_text = false;
    // The library's own loop over pages stops without a word at the first that fails.
    for number in pages.into_keys() {
        let mut text = String::new();
        output_doc_page(&document, &mut PlainTextOutput::new(&mut text), number)
            .map_err(damaged)?;
        if text.trim().is_empty() {
            text = format!("[Page {number} has no text. It may be a scan.]");
        } else {
            has_text = true;
        }
        texts.push(text.trim().to_owned());
    }
    texts.extend(form_fields(&document));
    if has_text { Ok(Some(texts.join("\n\n"))) } else { Err(DocumentError::Scan) }
}

/// What was filled into a form is not part of its pages' text.
fn form_fields(document: &Document) -> impl Iterator<Item = String> {
    document.objects.values().filter_map(|object| {
        let field = object.as_dict().ok()?;
        let name = decode_text_string(field.get_deref(b"T", document).ok()?).ok()?;
        let value = match field.get_deref(b"V", document).ok()? {
            Object::Name(choice) => String::from_utf8_lossy(choice).into_owned(),
            text => decode_text_string(text).ok()?,
        };
        (!value.trim().is_empty()).then(|| format!("[Form field {name}: {value}]"))
    })
}
