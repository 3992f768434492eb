//! Spelling paths in the rule languages of the agent CLIs, so that each path stays literal.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

/// The fewest paths that cover `hidden` and leave out `opened`, since few CLIs take an exception
/// to a deny rule.
pub fn denied_paths(hidden: &[PathBuf], opened: &[PathBuf]) -> Vec<PathBuf> {
    let mut pending = hidden.to_vec();
    let mut denied = BTreeSet::new();
    while let Some(path) = pending.pop() {
        if opened.contains(&path) {
            continue;
        }
        if opened.iter().any(|open| open.starts_with(&path)) {
            let entries = path.read_dir().into_iter().flatten().flatten();
            pending.extend(entries.map(|entry| entry.path()).filter(|it| !it.is_symlink()));
        } else {
            denied.insert(path);
        }
    }
    let is_covered = |path: &Path| path.ancestors().skip(1).any(|above| denied.contains(above));
    denied.iter().filter(|path| !is_covered(path)).cloned().collect()
}

/// Applies one of a preset's filters to absolute paths. `None` if there is no such filter.
pub fn spell(paths: &[String], filter: &str, cwd: &Path) -> Option<String> {
    let paths = paths.iter().map(Path::new);
    let inside = paths.clone().filter_map(|path| Some((path, path.strip_prefix(cwd).ok()?)));
    let text = match filter.split_once(':').unwrap_or((filter, "")) {
        // Codex takes a plain key for a glob, and the key of a table literally.
        ("access", access) => {
            let unique: BTreeSet<_> = paths.map(Path::to_string_lossy).collect();
            unique.iter().map(|path| format!(r#",{}={{"."="{access}"}}"#, json!(path))).collect()
        }
        ("read_rules", _) => {
            let rules = paths.map(|path| format!("Read(/{}{})", glob(path), contents(path)));
            rules.collect::<Value>().to_string()
        }
        ("globs", prefix) => inside
            .map(|(path, relative)| format!("{prefix}/{}{}\n", glob(relative), contents(path)))
            .collect(),
        ("argument_pattern", _) => {
            let names: Vec<_> = inside.map(|(_, relative)| json_regex(relative)).collect();
            let start = format!(r"(?:{}/|\./)?", json_regex(cwd));
            json!(format!(r#""{start}(?:{})["/]"#, names.join("|"))).to_string()
        }
        ("wildcards", _) => {
            let repository = cwd.ancestors().find(|folder| folder.join(".git").exists());
            let root = repository.unwrap_or(Path::new("/"));
            let rules = paths.map(|path| {
                // OpenCode has no escape, so a star can only be narrowed to one character.
                let name = relative_to(root, path).to_string_lossy().replace('*', "?");
                (format!("{name}{}", contents(path)), "deny")
            });
            rules.collect::<Value>().to_string()
        }
        _ => return None,
    };
    Some(text)
}

/// The way from one absolute path to another.
pub fn relative_to(base: &Path, path: &Path) -> PathBuf {
    let shared = base.iter().zip(path).take_while(|(a, b)| a == b).count();
    base.iter().skip(shared).map(|_| "..".as_ref()).chain(path.iter().skip(shared)).collect()
}

/// What makes a folder's pattern match all that is in the folder.
fn contents(path: &Path) -> &'static str {
    if path.is_dir() { "/**" } else { "" }
}

/// A pattern that gitignore, picomatch and ripgrep all read as this path.
fn glob(path: &Path) -> String {
    let mut pattern = String::new();
    for character in path.to_string_lossy().chars() {
        match character {
            '*' | '[' | ']' | '{' | '}' | '(' | ')' | '|' | '"' | '+' | '!' => {
                pattern.extend(['\\', character]);
            }
            // These have no escape that all three read alike.
            '?' | '\\' | '\n' | '\r' => pattern.push('?'),
            _ => pattern.push(character),
        }
    }
    pattern
}

/// A regular expression for the path as it stands inside a JSON string.
fn json_regex(path: &Path) -> String {
    let quoted = json!(path.to_string_lossy()).to_string();
    regex::escape(&quoted[1..quoted.len() - 1])
}
