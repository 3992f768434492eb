//! `.env` files.

use super::Check;
use crate::config::encoding::{decode, unix_lines};
use crate::config::env_file::{EnvFileError, lookup};

pub const CHECKS: &[Check] = &[
    Check {
        run: any_file,
        samples: &[
            "# note\nexport K=\"a$b #c\" # note\r\nL = 'it's'\n",
            "K=old\rK=\"two\nlines==\"\n\na.b-c=C:\\new #x",
        ],
    },
    Check { run: written_value, samples: &["sk-a$b#c\\n==", " it's é ", "two\nlines"] },
];

fn any_file(input: &[u8]) {
    let Ok(text) = decode(input).map(|decoded| decoded.text) else { return };
    let found = lookup(&text, "K");
    let unix = unix_lines(text);
    assert_eq!(lookup(&unix.replace('\n', "\r\n"), "K"), found, "line ends matter");
    let overridden = lookup(&format!("{unix}\nK=last"), "K");
    match found {
        Ok(value) => {
            assert!(unix.contains(&value), "{value:?} is not literal");
            assert_eq!(overridden.as_deref(), Ok("last"));
        }
        Err(EnvFileError::Missing(_)) => assert_eq!(overridden.as_deref(), Ok("last")),
        Err(EnvFileError::NotAnAssignment(line) | EnvFileError::UnclosedQuote(line)) => {
            assert!(!unix.lines().nth(line - 1).unwrap().trim().is_empty());
            assert_eq!(overridden, found);
        }
    }
}

fn written_value(input: &[u8]) {
    let value = unix_lines(String::from_utf8_lossy(input));
    let is_bare = !value.contains(char::is_whitespace) && !value.starts_with(['"', '\'']);
    for quote in ["\"", "'", ""] {
        let can_be_written = if quote.is_empty() { is_bare } else { !value.contains(quote) };
        if !can_be_written {
            continue;
        }
        let text = format!("A=1\nexport K={quote}{value}{quote} # note\nZ='2'\n");
        assert_eq!(lookup(&text, "K").as_deref(), Ok(&*value));
        assert_eq!(lookup(&text, "Z").as_deref(), Ok("2"));
    }
}
