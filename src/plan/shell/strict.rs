//! Rewriting a check so that a failing command in a pipe, or before the last, fails the check.
//!
//! `set -e` and `pipefail` would not do. Dash may lack `pipefail`, which also fails `yes | head -1`;
//! and `set -e` overlooks `! a` and `a && b`. The result is POSIX shell, with each line where it was.

use std::ops::Range;

use super::parser::parse;
use super::syntax::{Command, HereDocument, Kind, Pipeline, Role, ShellError, Statement, VALUE};
use crate::config::line_at;

/// Each stage of a pipe reports `STAGE STATUS` on descriptor 8 if it fails.
///
/// What a stage leaves unread is drained, so that the writer runs to its end and has a status of its
/// own. A writer with 8 MiB more to say is taken to be endless: it is cut off, and its status is void.
const PIPE_FUNCTIONS: &str = concat!(
    r#"parallel_drain() { case $(command -p head -c 8388608 | command -p wc -c) in *8388608) echo "$1 cut" >&8;; esac; }; "#,
    r#"parallel_pipe_status() { parallel_status=0; parallel_cut=0; while IFS=" " read -r parallel_stage parallel_code; do "#,
    r#"if [ "$parallel_stage" -lt "$parallel_cut" ]; then :; "#,
    r#"elif [ "$parallel_code" = cut ]; then parallel_cut=$parallel_stage; "#,
    r#"elif [ "$parallel_code" != 141 ]; then parallel_status=$parallel_code; fi; done; return "$parallel_status"; }; "#,
);

/// Stands for the word `pipefail`, at which an older dash would exit. `ignoreeof` does nothing in a script.
const PIPEFAIL_IF_KNOWN: &str =
    r#""$( (set -o pipefail) 2>/dev/null && echo pipefail || echo ignoreeof)""#;

const SEARCHES: [&str; 4] = ["grep", "egrep", "fgrep", "rg"];
const TESTS: [&str; 6] = ["test", "[", "[[", "command", "which", "type"];
const COMPARISONS: [&str; 2] = ["cmp", "diff"];
const JUMPS: [&str; 5] = ["exit", "return", "break", "continue", "false"];
/// These prepare or report, so a test before one of them is a condition.
const CHORES: [&str; 13] = [
    ".", "source", "export", "set", "cd", "rm", "mkdir", "cp", "mv", "touch", "echo", "printf",
    "cat",
];
/// `read` fails on a last line with no line feed, and `kill` on a process that has ended.
const NEVER_CHECKS: [&str; 3] = ["read", "kill", "pkill"];

pub fn rewrite(text: &str) -> Result<String, ShellError> {
    let parsed = parse(text)?;
    let mut rewriter = Rewriter { text, edits: Vec::new(), has_pipe: false, is_lenient: false };
    rewriter.list(&parsed.statements, Place { leave: Some("exit"), ..Place::default() })?;
    for document in &parsed.here_documents {
        rewriter.let_values_in(document)?;
    }
    rewriter.edits.sort_by_key(|(span, _)| span.start);
    let mut strict = String::from(if rewriter.has_pipe { PIPE_FUNCTIONS } else { "" });
    let mut copied = 0;
    for (span, new) in &rewriter.edits {
        let kept = text.get(copied..span.start);
        strict.extend([kept.ok_or_else(|| ShellError::Syntax(line_at(copied, text)))?, new]);
        copied = span.end;
    }
    Ok(strict + &text[copied..])
}

/// Where a list of statements stands in the check.
#[derive(Clone, Copy, Default)]
struct Place {
    /// The builtin that ends the check here. It is absent where a failure is the script's to handle.
    leave: Option<&'static str>,
    /// More runs after the list, so the status of its last statement would be lost too.
    is_followed: bool,
    is_in_loop: bool,
    /// Success here may be what fails the check, as after `!`.
    is_condition: bool,
    is_substitution: bool,
}

struct Rewriter<'a> {
    text: &'a str,
    edits: Vec<(Range<usize>, String)>,
    has_pipe: bool,
    /// The script has said `set +e`.
    is_lenient: bool,
}

impl Rewriter<'_> {
    fn insert(&mut self, at: usize, new: impl AsRef<str>) {
        // The spaces keep the new words apart from their neighbours, as in `do(a)|b`.
        self.edits.push((at..at, format!(" {} ", new.as_ref())));
    }

    fn list(&mut self, statements: &[Statement], place: Place) -> Result<(), ShellError> {
        for (at, statement) in statements.iter().enumerate() {
            let next = statements.get(at + 1);
            let mut place = place;
            place.is_followed |= next.is_some();
            if next.is_some_and(|next| self.acts_on_status(next)) {
                place.is_followed = false;
            }
            if !statement.is_background {
                self.statement(statement, place)?;
            }
        }
        Ok(())
    }

    /// `echo $?` only shows the status.
    fn acts_on_status(&self, statement: &Statement) -> bool {
        let commands = &statement.pipelines[0].commands;
        let text = &self.text[commands[0].span.clone()];
        let only_shows = commands.len() == 1 && matches!(commands[0].program(), "echo" | "printf");
        text.contains("PIPESTATUS") || (text.contains("$?") && !only_shows)
    }

    fn statement(&mut self, statement: &Statement, place: Place) -> Result<(), ShellError> {
        let pipelines = &statement.pipelines;
        let first = &pipelines[0].commands[0];
        if first.program() == "set" {
            for word in first.words[1..].iter().filter(|word| word.text.len() < 6) {
                if word.text.starts_with(['+', '-']) && word.text.contains('e') {
                    self.is_lenient = word.text.starts_with('+');
                }
            }
        }
        let mut guard = None;
        if let Some(leave) = place.leave
            && place.is_followed
            && !self.is_lenient
        {
            guard = self.first_checked(statement, place)?.zip(Some(leave));
        }
        for (at, pipeline) in pipelines.iter().enumerate() {
            if at == 1 && matches!(guard, Some((1, _))) {
                self.insert(pipeline.start, "{ ");
            }
            let later = &pipelines[at + 1..];
            let mut place = place;
            // The guard after the statement sees the status of each part.
            place.is_followed &= guard.is_none() && later.is_empty();
            // Leaving the shell from inside braces would skip what comes after `||`.
            let has_fallback = later.iter().any(|it| it.follows_or)
                && pipeline.commands.len() == 1
                && !matches!(pipeline.commands[0].kind, Kind::Simple | Kind::Subshell);
            if pipeline.is_negated || has_fallback {
                place.leave = None;
            }
            let mut on_success = later.iter().take_while(|it| !it.follows_or);
            place.is_condition |= pipeline.is_negated || on_success.any(jumps);
            self.pipeline(pipeline, place)?;
        }
        if let Some((first_checked, leave)) = guard {
            let closing = if first_checked == 1 { " }" } else { "" };
            let guard = format!(
                r#"; {{ parallel_status=$?; [ "$parallel_status" = 0 ] || {leave} "$parallel_status"; }}{closing}"#
            );
            self.insert(statement.span.end, guard);
        }
        Ok(())
    }

    /// The first pipeline that has to succeed: 0, or 1 if the one before is a condition.
    fn first_checked(
        &self,
        statement: &Statement,
        place: Place,
    ) -> Result<Option<usize>, ShellError> {
        let pipelines = &statement.pipelines;
        let first = &pipelines[0];
        let last = &pipelines[pipelines.len() - 1];
        let head = &first.commands[0];
        let tail = &last.commands[last.commands.len() - 1];
        if pipelines.len() == 1 {
            let is_alone = first.commands.len() == 1 && !first.is_negated;
            let is_exempt = match head.kind {
                // A search that finds nothing gives its variable a value all the same.
                Kind::Simple if head.is_assignment() => {
                    first.all_commands().into_iter().any(|it| is_search(it) || is_comparison(it))
                }
                Kind::Simple => NEVER_CHECKS.contains(&head.program()),
                Kind::Subshell => false,
                // The statements inside have guards of their own.
                Kind::Group | Kind::For | Kind::While | Kind::Function => true,
            };
            return Ok(if is_alone && is_exempt { None } else { Some(0) });
        }
        if pipelines.iter().any(|pipeline| pipeline.follows_or) {
            return Ok(Some(0));
        }
        if jumps(last) || (tail.is_assignment() && tail.bodies.is_empty()) {
            return Ok(None);
        }
        let is_assertion =
            TESTS.contains(&tail.program()) || is_search(tail) || is_comparison(tail);
        if !TESTS.contains(&head.program()) || is_assertion {
            return Ok(Some(0));
        }
        let is_lookup = !matches!(head.program(), "test" | "[" | "[[");
        if place.is_in_loop || is_lookup || tail.is_assignment() || CHORES.contains(&tail.program())
        {
            return Ok(Some(1));
        }
        Err(ShellError::TestOrCondition(line_at(statement.span.start, self.text)))
    }

    fn pipeline(&mut self, pipeline: &Pipeline, mut place: Place) -> Result<(), ShellError> {
        let commands = &pipeline.commands;
        let last = commands.len() - 1;
        if last == 0 {
            return self.command(&commands[0], place);
        }
        place.is_followed = false;
        place.leave = place.leave.and(Some("exit"));
        // In `! lint | grep error`, a failure of `lint` must not hide the match.
        if (place.is_condition && is_search(&commands[last])) || self.text.contains("PIPESTATUS") {
            return commands.iter().try_for_each(|command| self.command(command, place));
        }
        self.has_pipe = true;
        self.insert(commands[0].span.start, "{ { ");
        let last_tally = commands.iter().rposition(takes_empty_input);
        let mut is_endless = false;
        for (stage, command) in commands.iter().enumerate() {
            self.insert(command.span.start, "{ ( ");
            self.command(command, place)?;
            let may_find_nothing = stage < last
                && is_search(command)
                && (place.is_substitution || has_flag(command, 'c') || last_tally > Some(stage));
            let report = if may_find_nothing {
                format!(r#"{{ set -- $?; [ "$1" = 1 ] || echo "{stage} $1" >&8; }}"#)
            } else {
                format!(r#"echo "{stage} $?" >&8"#)
            };
            let is_drained = stage > 0 && !is_endless;
            let drain =
                if is_drained { format!("parallel_drain {stage}; ") } else { String::new() };
            self.insert(command.span.end, format!(" ) 8>&- 9>&- || {report}; {drain}}}"));
            is_endless |= may_never_end(command);
        }
        self.insert(commands[last].span.end, " >&9; } 8>&1 | parallel_pipe_status; } 9>&1");
        Ok(())
    }

    fn command(&mut self, command: &Command, place: Place) -> Result<(), ShellError> {
        if let Some(script) = command.inline_script()
            && place.leave.is_some()
            // The inner shell may have a richer grammar than ours.
            && let Ok(strict) = rewrite(&script.text)
            && strict != script.text
        {
            self.edits.push((script.span.clone(), format!("'{}'", strict.replace('\'', r"'\''"))));
        }
        if command.program() == "set"
            && let Some(word) =
                command.words.iter().find(|word| word.text == "pipefail" && !word.has_expansion)
        {
            self.edits.push((word.span.clone(), PIPEFAIL_IF_KNOWN.into()));
        }
        for body in &command.bodies {
            let inner = match (body.role, command.kind) {
                (Role::Substitution, _) => Place { is_substitution: true, ..Place::default() },
                (Role::Condition, _) => Place { is_condition: true, ..Place::default() },
                (_, Kind::Function) => Place { leave: Some("return"), ..Place::default() },
                (_, Kind::For | Kind::While) => {
                    Place { is_followed: true, is_in_loop: true, ..place }
                }
                (_, Kind::Subshell) => Place { leave: place.leave.and(Some("exit")), ..place },
                (_, Kind::Group | Kind::Simple) => place,
            };
            self.list(&body.statements, inner)?;
        }
        Ok(())
    }

    /// A quoted here-document expands no variable, so it is unquoted and its own text is escaped.
    fn let_values_in(&mut self, document: &HereDocument) -> Result<(), ShellError> {
        let HereDocument { delimiter, body, .. } = document;
        let text = &self.text[body.clone()];
        let needs_unquoting = document.is_quoted && text.contains(VALUE);
        let is_plain = !delimiter.text.is_empty()
            && !delimiter.has_expansion
            && delimiter.text.chars().all(|c| c.is_alphanumeric() || c == '_');
        if delimiter.text.contains(VALUE) || (needs_unquoting && !is_plain) {
            return Err(ShellError::HereDocument(line_at(delimiter.span.start, self.text)));
        }
        if needs_unquoting {
            let escaped = text.replace('\\', r"\\").replace('$', r"\$").replace('`', r"\`");
            self.edits.push((delimiter.span.clone(), delimiter.text.clone()));
            self.edits.push((body.clone(), escaped));
        }
        Ok(())
    }
}

fn jumps(pipeline: &Pipeline) -> bool {
    pipeline.all_commands().iter().any(|command| JUMPS.contains(&command.program()))
}

fn is_search(command: &Command) -> bool {
    SEARCHES.contains(&command.program())
        || (command.program() == "git" && command.words.get(1).is_some_and(|it| it.text == "grep"))
}

fn is_comparison(command: &Command) -> bool {
    COMPARISONS.contains(&command.program())
}

fn has_flag(command: &Command, letter: char) -> bool {
    let mut flags = command.words.iter().filter_map(|word| word.text.strip_prefix('-'));
    flags.any(|letters| !letters.starts_with('-') && letters.contains(letter))
}

/// Whether the command counts or goes through its input, so that no input is an answer too.
fn takes_empty_input(command: &Command) -> bool {
    command.kind == Kind::While || matches!(command.program(), "wc" | "xargs")
}

/// Draining such a writer would wait for ever, so SIGPIPE ends it.
fn may_never_end(command: &Command) -> bool {
    let has_word = |names: &[&str]| command.words.iter().any(|it| names.contains(&&*it.text));
    let follows = has_flag(command, 'f') || has_flag(command, 'F') || has_word(&["--follow"]);
    let mut nested =
        command.bodies.iter().flat_map(|it| &it.statements).flat_map(|it| it.commands());
    command.kind == Kind::While
        || (follows && has_word(&["tail", "logs", "journalctl"]))
        || nested.any(|inner| inner.kind == Kind::While)
}
