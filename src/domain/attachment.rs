//! An image or a PDF that goes to the model as itself.

use base64::Engine;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum Medium {
    Image,
    Pdf,
}

pub struct Attachment {
    /// `pdf`, `png`, `jpeg`, `gif` or `webp`, which serves as a file's extension too.
    pub format: String,
    pub bytes: Vec<u8>,
}

impl Attachment {
    pub fn is_pdf(&self) -> bool {
        self.format == "pdf"
    }

    fn media_type(&self) -> String {
        format!("{}/{}", if self.is_pdf() { "application" } else { "image" }, self.format)
    }

    fn base64(&self) -> String {
        base64::engine::general_purpose::STANDARD.encode(&self.bytes)
    }

    pub fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type(), self.base64())
    }

    /// A content block of Anthropic's Messages API.
    pub fn block(&self) -> Value {
        json!({
            "type": if self.is_pdf() { "document" } else { "image" },
            "source": {"type": "base64", "media_type": self.media_type(), "data": self.base64()},
        })
    }
}

/// What stands for a file's content in a prompt, until a worker has read the file.
pub fn marker(path: &str) -> String {
    format!("[content of {path}]")
}
