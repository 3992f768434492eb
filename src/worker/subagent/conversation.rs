//! A subagent's conversation between its turns: one masked file in the run's folder.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::agent::transcript::{Files, Rules};
use crate::domain::json::edit_texts;
use crate::domain::mask::Masker;
use crate::domain::outcome::Usage;
use crate::domain::reads::Reads;
use crate::store::jsonl;
use crate::sys::files::{self, Durability};
use crate::workspace::relocate;

const MAX_BYTES: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
pub struct Conversation {
    /// The agent, its CLI, API and model. No other can resume the conversation.
    #[serde(rename = "speaker")]
    pub agent_key: String,
    pub session: Option<String>,
    /// The copy of the project that its paths are in.
    pub tree: PathBuf,
    /// What a CLI that counts from the conversation's start has reported already.
    pub counted: Usage,
    #[serde(default)]
    pub reads: Reads,
    pub files: Files,
}

/// A CLI's own files, which are not masked and may be in its home. Dropping this removes them.
#[derive(Default)]
pub struct CliFiles(pub Vec<PathBuf>);

impl CliFiles {
    /// `None` if there are none, they are too large, or one is not JSON.
    pub fn read(&self, rules: &Rules) -> Option<Files> {
        let mut files = Files::new();
        let mut room = MAX_BYTES;
        for path in &self.0 {
            let mut bytes = Vec::new();
            File::open(path).ok()?.take(room + 1).read_to_end(&mut bytes).ok()?;
            room = room.checked_sub(bytes.len() as u64)?;
            let records = serde_json::Deserializer::from_slice(&bytes).into_iter();
            let mut records = records.collect::<Result<Vec<Value>, _>>().ok()?;
            records.retain(|record| rules.needs(record));
            files.insert(path.file_name()?.to_str()?.to_owned(), records);
        }
        (!files.is_empty()).then_some(files)
    }
}

impl Drop for CliFiles {
    fn drop(&mut self) {
        for path in &self.0 {
            if let Err(error) = fs::remove_file(path) {
                tracing::debug!("cannot remove {}: {error}", path.display());
            }
        }
    }
}

impl Conversation {
    /// Points its paths into `tree`, since the old workspace is gone, or is another item's by now.
    pub fn load(path: &Path, tree: &Path) -> Option<Self> {
        let mut loaded: Self = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
        let old = std::mem::replace(&mut loaded.tree, tree.to_owned());
        if old != tree {
            // A provider refuses reasoning that is not as it signed it.
            let is_signed = |value: &Value| value["signature"].is_string();
            loaded.edit(&is_signed, &|text| *text = relocate::text(text, &old, tree));
        }
        Some(loaded)
    }

    /// The file is not synced, since a conversation that a power cut tears is replayed.
    pub fn save(mut self, path: &Path, masker: &Masker) -> io::Result<()> {
        let mut bytes = serde_json::to_vec(&self)?;
        if masker.find(&bytes).is_some() {
            // Each text is masked alone, or a mask could take the JSON around a value with it.
            self.edit(&|_| false, &|text| _ = masker.mask(text));
            bytes = serde_json::to_vec(&self)?;
        }
        if bytes.len() as u64 > MAX_BYTES || masker.find(&bytes).is_some() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        files::create_private_dir(files::parent(path))?;
        files::write_atomically(path, files::PRIVATE, Durability::Rebuildable, |file| {
            file.write_all(&bytes)
        })
    }

    pub fn restore(&self, folder: &Path) -> io::Result<CliFiles> {
        files::create_private_dir(folder)?;
        let mut written = CliFiles::default();
        for (name, records) in &self.files {
            let path = folder.join(Path::new(name).file_name().ok_or(io::ErrorKind::InvalidData)?);
            files::write_atomically(&path, files::PRIVATE, Durability::Rebuildable, |file| {
                records.iter().try_for_each(|record| file.write_all(&jsonl::encode(record)?))
            })?;
            written.0.push(path);
        }
        Ok(written)
    }

    fn edit(&mut self, is_spared: &dyn Fn(&Value) -> bool, change: &dyn Fn(&mut String)) {
        for record in self.files.values_mut().flatten() {
            edit_texts(record, is_spared, change);
        }
    }
}
