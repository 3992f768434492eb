//! Putting the files that `{{content}}` stands for into a prompt.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use regex::{Captures, Regex};
use serde_json::Value;

use super::hidden::is_under;
use crate::document::{self, Content, DocumentError};
use crate::domain::attachment::{self, Attachment, Medium};
use crate::domain::item::MAX_ITEM_BYTES;
use crate::domain::mask::Masker;
use crate::domain::outcome::{Failure, Reason};

#[derive(Debug, thiserror::Error)]
enum Unreadable {
    #[error(transparent)]
    Document(#[from] DocumentError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is a secret file, or lies outside the project")]
    Closed,
    #[error("its text is over 1 MiB, the limit for an item. Cut it up with chunks: in items_glob")]
    TooLong,
}

#[derive(Default)]
pub struct Documents {
    /// By marker, what replaces it.
    texts: HashMap<String, String>,
    pub attachments: Vec<Attachment>,
}

pub struct Reader<'a> {
    pub root: &'a Path,
    pub hidden: &'a [PathBuf],
    pub accepted: &'a [Medium],
    pub masker: &'a Masker,
}

impl Reader<'_> {
    /// In a batch's prompt, each value is inside a JSON string.
    pub fn read_all(&self, paths: &[String], is_batch: bool) -> Result<Documents, Failure> {
        let mut documents = Documents::default();
        let spelled = |text: String| {
            if !is_batch {
                return text;
            }
            let json = Value::from(text).to_string();
            json[1..json.len() - 1].to_owned()
        };
        for path in paths {
            let marker = spelled(attachment::marker(path));
            if documents.texts.contains_key(&marker) {
                continue;
            }
            let unreadable = |cause| {
                Failure::declined(Reason::Unreadable, format!("cannot read {path}: {cause}"))
            };
            let text = match self.read(path).map_err(unreadable)? {
                Content::Text(text) => {
                    String::from_utf8_lossy(&self.masker.mask_real(text.as_bytes())).into_owned()
                }
                Content::Attached(attachment) => {
                    documents.attachments.push(attachment);
                    format!("[attachment {}: {path}]", documents.attachments.len())
                }
            };
            documents.texts.insert(marker, spelled(text));
        }
        Ok(documents)
    }

    /// The worker is not confined, and an earlier attempt may have made the file a link.
    fn read(&self, path: &str) -> Result<Content, Unreadable> {
        let real = self.root.join(path).canonicalize()?;
        if !real.starts_with(self.root.canonicalize()?)
            || is_under(&real, self.hidden)
            || !real.is_file()
        {
            return Err(Unreadable::Closed);
        }
        match document::read(&real, self.accepted)? {
            Content::Text(text) if text.len() > MAX_ITEM_BYTES => Err(Unreadable::TooLong),
            content => Ok(content),
        }
    }
}

impl Documents {
    /// It takes one pass, so a marker inside a document stays text.
    pub fn fill(&self, prompt: String) -> String {
        if self.texts.is_empty() {
            return prompt;
        }
        let markers: Vec<_> = self.texts.keys().map(|marker| regex::escape(marker)).collect();
        let Ok(markers) = Regex::new(&markers.join("|")) else { return prompt };
        markers.replace_all(&prompt, |found: &Captures| &self.texts[&found[0]]).into_owned()
    }
}
