//! The Agent Skill with the recipes. Its last line is a checksum of the rest, which tells a file
//! that `install` wrote from one that the user wrote or edited.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use sha2::{Digest, Sha256};

use super::document::Document;
use crate::config::PROGRAM;

const RECIPES: &str = include_str!("../../prompts/skill.md");
const FOOTER: &str = "<!-- Written by parallel-subagents install. Once edited, it is yours. ";

pub fn file_in(skills_folder: &Path) -> PathBuf {
    skills_folder.join(PROGRAM).join("SKILL.md")
}

fn with_checksum(body: &str) -> String {
    format!("{body}{FOOTER}{} -->\n", BASE64_STANDARD_NO_PAD.encode(&Sha256::digest(body)[..12]))
}

/// Whether `install` wrote the file, in any release and whatever line ends a checkout gave it.
pub fn is_ours(file: &Document) -> bool {
    let text = file.text().replace("\r\n", "\n");
    text.rsplit_once(FOOTER).is_some_and(|(body, _)| with_checksum(body) == text)
}

pub fn write(file: &mut Document) {
    file.set_text(&with_checksum(&format!("{RECIPES}\n")));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skill_of_another_release_is_ours_until_it_is_edited() {
        let is_text_ours = |text: &str| {
            let mut file = Document::blank("SKILL.md");
            file.set_text(text);
            is_ours(&file)
        };
        let older = with_checksum("Older recipes.\n");
        assert!(is_text_ours(&older) && is_text_ours(&older.replace('\n', "\r\n")));
        for edited in [older.replace("Older", "My"), format!("{older}More.\n"), String::new()] {
            assert!(!is_text_ours(&edited), "{edited}");
        }
    }
}
