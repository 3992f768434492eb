//! JSON that other programs write and a strict reader refuses.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// JavaScript escapes half of a character where it has cut a text inside an emoji. Each such half
/// becomes U+FFFD.
pub fn replace_lone_surrogates(json: &str) -> Cow<'_, str> {
    if !json.contains(r"\ud") && !json.contains(r"\uD") {
        return json.into();
    }
    static ESCAPES: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
        Regex::new(r"(?i-u)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})")
    });
    let replacement =
        |escape: &Captures| escape.get(1).map_or(&escape[0], |_| r"\ufffd").to_owned();
    ESCAPES.as_ref().map_or(json.into(), |escapes| escapes.replace_all(json, replacement))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_string_of_escapes_reads_as_its_utf16_would() {
        let pieces = [(r"\ud83d", 0xd83d), (r"\uDE00", 0xde00), (r"\\", 0x5c), ("u", 0x75)];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (json, units): (String, Vec<u16>) =
                (0..6).map(|_| rng.choice(pieces).unwrap()).unzip();
            let read =
                serde_json::from_str::<String>(&replace_lone_surrogates(&format!("\"{json}\"")));
            assert_eq!(read.unwrap(), String::from_utf16_lossy(&units), "{json}");
        }
    }
}
