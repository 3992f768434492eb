//! The programs that a shell command is certain to need, so that a missing one costs no subagent.
//!
//! A command is read only as far as is certain: an earlier step might install the next one's
//! program, and quotes or expansions might mean anything.

/// These builtins change nothing about which programs exist.
const INERT_BUILTINS: [&str; 2] = ["cd", "set"];

pub fn needed_by(command: &str) -> Vec<String> {
    let mut programs = Vec::new();
    if command.contains("||") {
        return programs;
    }
    let mut program = None;
    let mut has_changed_dir = false;
    let lines = command.trim().lines();
    let mut words = lines.flat_map(|line| line.split([' ', '\t']).chain(["&&"])).peekable();
    while let Some(typed) = words.next() {
        let word = typed.strip_suffix(';').unwrap_or(typed);
        match (program, word) {
            (_, "") | (None, "&&") => {}
            (Some(_), "|") => program = None,
            (Some(name), "&&") if INERT_BUILTINS.contains(&name) => program = None,
            (_, word) if !is_plain(word) => break,
            (Some(_), _) => {}
            (None, word) if word.starts_with("PATH=") => break,
            (None, word) if word.contains('=') => {}
            // The word names a function that is being defined.
            (None, _)
                if words.peek().is_none_or(|next| next.is_empty() || next.starts_with('(')) =>
            {
                break;
            }
            (None, word) => {
                let is_relative = word.contains('/') && !word.starts_with('/');
                if !(INERT_BUILTINS.contains(&word) || (is_relative && has_changed_dir)) {
                    programs.push(word.to_owned());
                }
                program = Some(word);
                has_changed_dir |= word == "cd";
            }
        }
        if word != typed {
            if !program.is_some_and(|name| INERT_BUILTINS.contains(&name)) {
                break;
            }
            program = None;
        }
    }
    programs
}

fn is_plain(word: &str) -> bool {
    word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./+=:,@".contains(c))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_programs_that_are_certain_to_run_are_named() {
        let cases: [(&str, &[&str]); 14] = [
            ("pytest -q tests/{{item}}.py", &["pytest"]),
            ("CI=1 ./run-tests; echo done", &["./run-tests"]),
            ("set -e; cd web && npm test | tee log", &["npm", "tee"]),
            ("set -eu\ncd web\nnpm test\nother", &["npm"]),
            ("cd web && ./check", &[]),
            ("pip install ruff && ruff check", &["pip"]),
            ("ruff check || flake8", &[]),
            ("./{{item}}.sh", &[]),
            ("PATH=tools:/bin check", &[]),
            ("check () { true; }; check", &[]),
            ("echo 'a | b'", &["echo"]),
            ("\"$CHECK\" all", &[]),
            (". .venv/bin/activate && pytest", &["."]),
            ("", &[]),
        ];
        for (command, programs) in cases {
            assert_eq!(super::needed_by(command), programs, "{command}");
        }
    }
}
