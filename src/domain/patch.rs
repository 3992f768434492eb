//! Patches, as people and models read them.

/// A patch without what only git reads: hashes, and the contents of binary files.
pub fn readable(patch: &[u8]) -> String {
    let mut text = String::new();
    let mut is_binary = false;
    for line in String::from_utf8_lossy(patch).split_inclusive('\n') {
        is_binary &= !line.starts_with("diff ");
        if !is_binary && !line.starts_with("index ") {
            text.push_str(line);
        }
        is_binary |= line.starts_with("GIT binary patch");
    }
    text
}
