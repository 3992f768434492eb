//! The programs that a `verify` is said to need, and its strict form.

use super::Check;
use crate::plan::programs::needed_by;
use crate::plan::shell::{self, VALUE, strict};

pub const CHECKS: &[Check] = &[
    Check {
        run: programs,
        samples: &[
            "set -e; cd web && CI=1 npm test | tee log",
            "pytest -q '{{item}}'\nruff check .",
        ],
    },
    Check {
        run: strict_form,
        samples: &[
            "a | b \0 && c; ! d | grep e\n[ -f x ] && rm x # f\nn=$(g | wc -l) || exit",
            "if a; then b; c; else { d; }; fi; for x in 1 2; do (e; f) | g; done",
            "f() { a; b; }; case $1 in a|b) c; d;; esac; sh -c 'a | b'",
            "cat <<'E' | b \"${x:-$((1 + \0))}\"\n$a \0 `b`\nE\nc 2>&1",
        ],
    },
];

fn strict_form(input: &[u8]) {
    let command = String::from_utf8_lossy(input);
    let Ok(strict) = strict::rewrite(&command) else { return };
    assert_eq!(strict.matches(VALUE).count(), command.matches(VALUE).count(), "{strict:?}");
    // The rewriting adds levels, and the parser has a limit on them.
    if command.matches('|').count() < 8 && command.len() < 200 {
        assert!(shell::parse(&strict).is_ok(), "{command:?} became {strict:?}");
    }
}

fn programs(input: &[u8]) {
    let command = String::from_utf8_lossy(input);
    let words: Vec<_> = command.split_whitespace().map(|word| word.trim_end_matches(';')).collect();
    for program in needed_by(&command) {
        assert!(words.contains(&program.as_str()), "{program:?} is not a whole word");
        assert!(
            !program.contains(|c| "$`'\"\\{}()*?<>|&;#=".contains(c)),
            "{program:?} is not literal"
        );
    }
    // What is only tried in case of need proves nothing, and nor does what an earlier command may install.
    assert_eq!(needed_by(&format!("{command} || true")), [""; 0]);
    assert!(needed_by(&format!("make && {command}")).iter().all(|program| program == "make"));
}
