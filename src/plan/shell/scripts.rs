//! The project's scripts and tests that a check runs by name. A subagent that rewrote one could
//! pass any check.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::parser::parse;
use super::syntax::{VALUE, Word};

const MAX_READ_BYTES: u64 = 256 << 10;
/// Bounds the scripts, recipes and `sh -c` texts that are followed, which may call each other.
const MAX_TEXTS: usize = 200;

const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", ".", "source"];
#[rustfmt::skip]
const INTERPRETERS: [&str; 14] = [
    "python", "pypy", "node", "ruby", "perl", "php", "deno", "bun", "tsx", "ts-node", "lua", "Rscript",
    "julia", "pwsh",
];
#[rustfmt::skip]
const TEST_RUNNERS: [&str; 12] = [
    "pytest", "py.test", "unittest", "jest", "vitest", "mocha", "ava", "playwright", "rspec", "bats",
    "phpunit", "prove",
];
/// These run the command that their arguments spell.
#[rustfmt::skip]
const WRAPPERS: [&str; 16] = [
    "env", "exec", "command", "time", "timeout", "nice", "xargs", "xvfb-run", "uv", "uvx", "poetry",
    "pipenv", "pdm", "npx", "bundle", "coverage",
];
const OPTIONS_WITH_VALUE: [&str; 8] =
    ["-W", "-X", "-o", "-r", "-I", "--require", "--import", "--loader"];

/// The files' paths from the project's top. `values` stand for the command's `VALUE`s, in order.
pub fn run_by(command: &str, values: &[String], project: &Path) -> BTreeSet<String> {
    let mut finder = Finder { project, found: BTreeSet::new(), text_count: 0, only_tests: false };
    finder.text(command, values, project);
    finder.found
}

/// Whether `text` names the file, by its path or by the end of its path.
pub fn is_named_in(text: &str, path: &str) -> bool {
    let ends_name = |c: char| c.is_whitespace() || "\"'()[]{}<,;:=|&!?*#".contains(c);
    if path.contains(ends_name) {
        return text.contains(path);
    }
    text.split(ends_name).any(|word| {
        let word = word.trim_end_matches('.');
        // In a sentence, `check` is a verb and `./check` or `>check` is a file.
        let is_plain_word = word.chars().all(char::is_lowercase);
        let name = word.trim_matches(['`', '>']).trim_start_matches("./");
        let is_same = Path::new(path).ends_with(name)
            || (name.starts_with('/') && Path::new(name).ends_with(path));
        !is_plain_word && !name.is_empty() && is_same
    })
}

struct Finder<'a> {
    project: &'a Path,
    found: BTreeSet<String>,
    text_count: usize,
    /// What a script goes on to run may be the very program that it tests.
    only_tests: bool,
}

impl Finder<'_> {
    fn text(&mut self, text: &str, values: &[String], dir: &Path) {
        self.text_count += 1;
        if self.text_count > MAX_TEXTS {
            return;
        }
        // A text that is not shell names no script.
        let Ok(parsed) = parse(text) else { return };
        let offsets: Vec<_> = text.match_indices(VALUE).map(|(offset, _)| offset).collect();
        let filled = |word: &Word| {
            let earlier = offsets.partition_point(|offset| *offset < word.span.start);
            let own = values.iter().skip(earlier).map(String::as_str);
            let mut parts = word.text.split(VALUE);
            let first = parts.next().unwrap_or_default().to_owned();
            own.zip(parts).fold(first, |filled, (value, part)| filled + value + part)
        };
        // A `cd` may have been undone by the end of a subshell, so each folder so far is tried.
        let mut dirs = vec![dir.to_owned()];
        for command in parsed.commands() {
            let words: Vec<_> = command.words.iter().map(filled).collect();
            let words: Vec<_> = words.iter().map(String::as_str).collect();
            if let ["cd", target] = words[..] {
                let entered = dirs.iter().rev().map(|dir| dir.join(target)).find(|it| it.is_dir());
                dirs.extend(entered);
                continue;
            }
            for dir in dirs.iter().rev() {
                let count = self.found.len();
                match command.inline_script() {
                    Some(script) => self.text(&filled(script), &[], dir),
                    None => self.command(&words, dir),
                }
                if self.found.len() > count {
                    break;
                }
            }
        }
    }

    fn command(&mut self, words: &[&str], dir: &Path) {
        let is_prefix = |word: &&&str| {
            WRAPPERS.contains(*word)
                || matches!(**word, "run" | "--")
                || word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
                || word.contains('=')
        };
        let prefix_count = words.iter().take_while(is_prefix).count();
        let [program, arguments @ ..] = &words[prefix_count..] else { return };
        let name = program.rsplit('/').next().unwrap_or_default();
        let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        let value_of = |options: &[&str]| {
            let pair = arguments.windows(2).find(|pair| options.contains(&pair[0]))?;
            Some(pair[1])
        };
        match (name, arguments) {
            _ if TEST_RUNNERS.contains(&name) => self.tests(arguments, dir),
            ("go" | "deno" | "bun", ["test", rest @ ..]) => self.tests(rest, dir),
            ("node", _) if arguments.contains(&"--test") => self.tests(arguments, dir),
            ("cargo", _) => {
                if let Some(test) = value_of(&["--test"]) {
                    self.add(&dir.join(format!("tests/{test}.rs")));
                }
            }
            ("make" | "gmake", _) => {
                let dir = dir.join(value_of(&["-C"]).unwrap_or_default());
                self.make(value_of(&["-f"]), arguments, &dir);
            }
            ("npm" | "yarn" | "pnpm", _) => {
                let dir = dir.join(value_of(&["--prefix", "--cwd", "-C"]).unwrap_or_default());
                self.package_scripts(arguments, &dir);
            }
            ("just", _) => _ = self.add_first(&["justfile", "Justfile"], dir),
            ("tox", _) => _ = self.add_first(&["tox.ini"], dir),
            ("nox", _) => _ = self.add_first(&["noxfile.py"], dir),
            ("rake", _) => _ = self.add_first(&["Rakefile"], dir),
            _ if SHELLS.contains(&name) || INTERPRETERS.contains(&unversioned) => {
                self.interpreted(SHELLS.contains(&name), arguments, dir);
            }
            _ if program.contains('/') || prefix_count > 0 => {
                self.script(&dir.join(program), false)
            }
            _ => {}
        }
    }

    fn interpreted(&mut self, is_shell: bool, mut arguments: &[&str], dir: &Path) {
        loop {
            arguments = match arguments {
                // These options take the program from an argument, or only check a file's syntax.
                [] | ["-c" | "-n" | "--check" | "-", ..] => return,
                ["-e" | "-p" | "-l" | "check" | "lint" | "fmt", ..] if !is_shell => return,
                ["-m", module, rest @ ..] if TEST_RUNNERS.contains(module) => {
                    return self.tests(rest, dir);
                }
                ["-m", module, ..] => {
                    return self.script(&dir.join(module.replace('.', "/") + ".py"), false);
                }
                [option, _, rest @ ..] if OPTIONS_WITH_VALUE.contains(option) => rest,
                [word, rest @ ..]
                    if word.starts_with('-') || ["run", "pipefail"].contains(word) =>
                {
                    rest
                }
                [file, ..] => return self.script(&dir.join(file), is_shell),
            };
        }
    }

    fn script(&mut self, path: &Path, is_shell: bool) {
        if self.only_tests && !self.is_test(path) {
            return;
        }
        let Some(text) = self.add(path) else { return };
        let shebang = text.lines().next().unwrap_or_default();
        if is_shell || !shebang.starts_with("#!") || shebang.contains("sh") {
            let only_tests = std::mem::replace(&mut self.only_tests, true);
            for dir in BTreeSet::from([self.project, path.parent().unwrap_or(self.project)]) {
                self.text(&text, &[], dir);
            }
            self.only_tests = only_tests;
        }
    }

    /// An argument of a test runner is a file, a test in a file, a module, a folder or a pattern.
    fn tests(&mut self, arguments: &[&str], dir: &Path) {
        for argument in arguments.iter().filter(|argument| !argument.starts_with('-')) {
            let name = argument.split(':').next().unwrap_or_default().trim_start_matches("./");
            let module = PathBuf::from(name.replace('.', "/"));
            let modules = module.ancestors().map(|module| dir.join(module.with_extension("py")));
            let mut paths: Vec<_> = modules.chain([dir.join(name)]).collect();
            let start: PathBuf = name.split('/').take_while(|part| !part.contains('*')).collect();
            let is_pattern = name.contains('*');
            let is_folder = start.file_name().is_some() && dir.join(&start).is_dir();
            if let Ok(glob) = globset::Glob::new(if is_pattern { name } else { "**" })
                && self.relative(&dir.join(&start)).is_some()
                && (is_pattern || is_folder)
            {
                let glob = glob.compile_matcher();
                let below = ignore::Walk::new(dir.join(start)).flatten().map(|it| it.into_path());
                let below =
                    below.filter(|path| has_test_name(path.file_name().unwrap_or_default()));
                paths.extend(
                    below.filter(|path| glob.is_match(path.strip_prefix(dir).unwrap_or(path))),
                );
            }
            for path in paths {
                if path.is_file() && self.is_test(&path) {
                    self.found.extend(self.relative(&path));
                }
            }
        }
    }

    fn make(&mut self, file: Option<&str>, arguments: &[&str], dir: &Path) {
        let names = file.map_or(vec!["GNUmakefile", "makefile", "Makefile"], |file| vec![file]);
        let Some(text) = self.add_first(&names, dir) else { return };
        let mut rules: Vec<(&str, &str, Vec<&str>)> = Vec::new();
        for line in text.lines() {
            if let (Some(recipe), Some((_, _, recipes))) =
                (line.strip_prefix('\t'), rules.last_mut())
            {
                recipes.push(recipe.trim_start_matches(['@', '-', '+']));
            } else if let Some((targets, needs)) = line.split_once(':')
                && !line.starts_with(['.', '#'])
                && !line.contains('=')
            {
                rules.push((targets, needs, Vec::new()));
            }
        }
        let makes = |targets: &str, goal: &str| targets.split_whitespace().any(|it| it == goal);
        let mut goals = arguments.to_vec();
        goals.retain(|goal| rules.iter().any(|(targets, ..)| makes(targets, goal)));
        if goals.is_empty() {
            goals.extend(rules.first().and_then(|(targets, ..)| targets.split_whitespace().next()));
        }
        while let Some(goal) = goals.pop() {
            for (_, needs, recipes) in rules.extract_if(.., |(targets, ..)| makes(targets, goal)) {
                goals.extend(needs.split_whitespace());
                for recipe in recipes {
                    self.text(&recipe.replace("$(PYTHON)", "python"), &[], dir);
                }
            }
        }
    }

    fn package_scripts(&mut self, arguments: &[&str], dir: &Path) {
        let path = dir.join("package.json");
        let package = read_text(&path).and_then(|text| serde_json::from_str::<Value>(&text).ok());
        let package = package.unwrap_or_default();
        let names = arguments.iter().map(|name| if *name == "t" { "test" } else { name });
        let mut scripts = names.filter(|name| package["scripts"][name].is_string());
        let Some(name) = scripts.next() else { return self.command(arguments, dir) };
        self.add(&path);
        for prefix in ["pre", "", "post"] {
            if let Some(script) = package["scripts"][format!("{prefix}{name}")].as_str() {
                self.text(script, &[], dir);
            }
        }
        self.tests(arguments.split(|argument| *argument == "--").nth(1).unwrap_or_default(), dir);
    }

    fn add_first(&mut self, names: &[&str], dir: &Path) -> Option<String> {
        names.iter().find_map(|name| self.add(&dir.join(name)))
    }

    /// Returns the file's text. A binary is what the subagent may have to build, so it is not added.
    fn add(&mut self, path: &Path) -> Option<String> {
        let relative = self.relative(path)?;
        let text = read_text(path)?;
        self.found.insert(relative);
        Some(text)
    }

    fn relative(&self, path: &Path) -> Option<String> {
        Some(path.canonicalize().ok()?.strip_prefix(self.project).ok()?.to_str()?.to_owned())
    }

    fn is_test(&self, path: &Path) -> bool {
        self.relative(path).is_some_and(|path| Path::new(&path).iter().any(has_test_name))
    }
}

fn has_test_name(name: &std::ffi::OsStr) -> bool {
    let name = name.to_string_lossy().replace("Test", "_test").to_lowercase();
    let mut words = name.split(|c: char| !c.is_alphabetic());
    words.any(|word| matches!(word.trim_end_matches('s'), "test" | "spec" | "check" | "conftest"))
}

fn read_text(path: &Path) -> Option<String> {
    if !path.is_file() {
        return None;
    }
    let mut bytes = Vec::new();
    File::open(path).ok()?.take(MAX_READ_BYTES).read_to_end(&mut bytes).ok()?;
    if bytes.contains(&0) { None } else { Some(String::from_utf8_lossy(&bytes).into_owned()) }
}
