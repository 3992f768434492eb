//! A CODEOWNERS file, by GitHub's rules.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

/// Where the file is looked for, from the repository's top. The first that exists counts.
pub const PLACES: [&str; 3] = [".github/CODEOWNERS", "CODEOWNERS", "docs/CODEOWNERS"];

#[derive(Default)]
pub struct CodeOwners {
    patterns: GlobSet,
    /// For each pattern, its line's first owner. A line without one clears the ownership.
    owners: Vec<Option<String>>,
}

impl CodeOwners {
    /// An invalid line is skipped.
    pub fn parse(text: &str) -> Self {
        let mut patterns = GlobSetBuilder::new();
        let mut owners = Vec::new();
        for line in text.trim_start_matches('\u{feff}').lines() {
            // An escaped space is part of the pattern.
            let line = line.replace("\\ ", "\0");
            let mut words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
            let Some(pattern) = words.next() else { continue };
            let named: Vec<_> = words.collect();
            if pattern.starts_with('!')
                || pattern.contains('[')
                || named.iter().any(|it| !it.contains('@'))
            {
                continue;
            }
            for glob in globs_of(&pattern.replace('\0', " ")) {
                if let Ok(glob) = GlobBuilder::new(&glob).literal_separator(true).build() {
                    patterns.add(glob);
                    owners.push(named.first().map(|owner| (*owner).to_owned()));
                }
            }
        }
        Self { patterns: patterns.build().unwrap_or_default(), owners }
    }

    /// `path` is from the repository's top. The last line that matches it wins.
    pub fn first_owner(&self, path: &str) -> Option<&str> {
        self.owners.get(self.patterns.matches(path).into_iter().max()?)?.as_deref()
    }
}

fn globs_of(pattern: &str) -> Vec<String> {
    let name = pattern.trim_matches('/').replace('{', "[{]").replace('}', "[}]");
    let is_anchored = pattern.trim_end_matches('/').contains('/');
    let glob = if is_anchored { name } else { format!("**/{name}") };
    if pattern == "/" {
        vec!["**".into()]
    } else if pattern.ends_with('/') {
        vec![format!("{glob}/**")]
    } else if pattern.ends_with("/*") {
        // Unlike in .gitignore, `docs/*` does not reach into the folders in `docs`.
        vec![glob]
    } else {
        vec![format!("{glob}/**"), glob]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_matching_line_wins() {
        let owners = CodeOwners::parse(
            "# all\r\n* @all\n*.js @js @second # note\n/build/logs/ @logs\ndocs/* a@example.com\napps/ @apps\n\
             /apps/github\n**/tmp @tmp\n!x @no\n[ab] @no\nodd nobody\nmy\\ dir/ @spaced",
        );
        let cases = [
            ("README", Some("@all")),
            ("a/b.js", Some("@js")),
            ("a/b.JS", Some("@all")),
            ("build/logs/deep/x", Some("@logs")),
            ("x/build/logs/x", Some("@all")),
            ("docs/a.md", Some("a@example.com")),
            ("docs/deep/a.md", Some("@all")),
            ("x/apps/y", Some("@apps")),
            ("apps/github/y", None),
            ("a/tmp/b/c", Some("@tmp")),
            ("a", Some("@all")),
            ("odd", Some("@all")),
            ("my dir/a", Some("@spaced")),
        ];
        for (path, owner) in cases {
            assert_eq!(owners.first_owner(path), owner, "{path}");
        }
    }
}
