//! Filling placeholders into `verify` without ever making a value part of the script.
//!
//! Each placeholder becomes a reference to a variable, quoted to suit its place. A shell does not
//! parse what a variable expands to, so even a wrong guess about the quoting runs nothing.

use std::path::Path;

use super::error::PlanError;
use super::placeholders::Placeholders;
use super::programs;
use super::shell::{self, Parsed, ShellError, VALUE, scripts, strict};
use crate::domain::item::Item;
use crate::domain::request::TaskSpec;
use crate::domain::template;
use crate::worker::protocol::Script;

/// Refuses a check in which a failure could go unseen, or a value would not arrive.
pub(super) fn check(spec: &TaskSpec, placeholders: &Placeholders) -> Result<(), PlanError> {
    for (field, command) in [("verify", &spec.verify), ("verify_all", &spec.verify_all)] {
        if let Some(command) = command {
            check_command(field, command, placeholders)?;
        }
    }
    Ok(())
}

pub(super) fn check_command(
    field: &'static str,
    command: &str,
    placeholders: &Placeholders,
) -> Result<(), PlanError> {
    if command.contains(VALUE) {
        return Err(PlanError::Shell { field, error: ShellError::Nul });
    }
    match strict::rewrite(&marked(command, placeholders)) {
        // The status of a lone command is never lost, whatever its grammar.
        Err(ShellError::Syntax(_)) if !command.contains(['|', ';', '\n']) => Ok(()),
        Err(error) => Err(PlanError::Shell { field, error }),
        Ok(_) => Ok(()),
    }
}

/// The script of a command that has no placeholder.
pub fn plain_script(command: &str) -> Script {
    script(command, &Placeholders::new(&[]), &Item::default())
}

/// The command with `VALUE` in place of each placeholder.
fn marked(command: &str, placeholders: &Placeholders) -> String {
    let command = command.replace(VALUE, "");
    template::fill(&command, |name| placeholders.knows(name).then(|| VALUE.to_string().into()))
}

fn values(command: &str, placeholders: &Placeholders, item: &Item) -> Vec<String> {
    let values = template::names(command).filter_map(|name| placeholders.value(name, item));
    values.map(String::from).collect()
}

/// Patterns for the scripts and tests that the command runs by name, less those that the subagent is
/// told of in `instructions`.
pub fn protected_scripts(
    command: &str,
    placeholders: &Placeholders,
    item: &Item,
    instructions: &str,
    project: &Path,
) -> Vec<String> {
    let values = values(command, placeholders, item);
    let mut paths = scripts::run_by(&marked(command, placeholders), &values, project);
    let is_the_item = |path: &String| item.text.as_ref() == Some(path);
    paths.retain(|path| !is_the_item(path) && !scripts::is_named_in(instructions, path));
    paths.iter().map(|path| format!("./{}", globset::escape(path))).collect()
}

pub fn script(command: &str, placeholders: &Placeholders, item: &Item) -> Script {
    let marked = marked(command, placeholders);
    // `check` has refused a command that needs the rewriting and cannot have it.
    let strict = strict::rewrite(&marked).unwrap_or(marked);
    let Parsed { here_documents, arithmetic, .. } = shell::parse(&strict).unwrap_or_default();
    let mut documents = here_documents.iter().map(|document| &document.body).peekable();
    let mut values = values(command, placeholders, item).into_iter();
    let mut script = Script { programs: programs::needed_by(command), ..Script::default() };
    let mut outside = Quoting::default();
    let mut in_document = Quoting::of_here_document();
    for (at, c) in strict.char_indices() {
        while documents.next_if(|body| body.end <= at).is_some() {
            in_document = Quoting::of_here_document();
        }
        let is_in_document = documents.peek().is_some_and(|body| body.contains(&at));
        let quoting = if is_in_document { &mut in_document } else { &mut outside };
        if c != VALUE {
            quoting.read(c);
            script.text.push(c);
            continue;
        }
        quoting.end_escape(&mut script.text);
        let name = format!("PARALLEL_VALUE_{}", script.values.len());
        script.text.push_str(&match quoting.open.last() {
            Some('\'') => format!(r#"'"${{{name}}}"'"#),
            Some(&('"' | HERE_DOCUMENT)) => format!("${{{name}}}"),
            _ if arithmetic.iter().any(|inside| inside.contains(&at)) => format!("${{{name}}}"),
            _ => format!(r#""${{{name}}}""#),
        });
        quoting.previous = Some('}');
        script.values.push((name, values.next().unwrap_or_default()));
    }
    script
}

/// In `Quoting::open`, the text of a here-document: like double quotes that no quote closes.
const HERE_DOCUMENT: char = '<';

/// Follows a shell's quotes, substitutions and comments.
#[derive(Default)]
struct Quoting {
    open: Vec<char>,
    previous: Option<char>,
    is_escaped: bool,
    /// The last character is a `$` that would take the next as a name.
    is_expanding: bool,
}

impl Quoting {
    fn of_here_document() -> Self {
        Self { open: vec![HERE_DOCUMENT], ..Self::default() }
    }

    /// Keeps a last `\` or `$` from acting on the reference that follows it.
    fn end_escape(&mut self, script: &mut String) {
        if std::mem::take(&mut self.is_expanding) {
            script.insert(script.len() - 1, '\\');
        } else if std::mem::take(&mut self.is_escaped) {
            // As before a letter, a backslash is kept inside double quotes and dropped outside them.
            script.pop();
            if matches!(self.open.last(), Some(&('"' | HERE_DOCUMENT))) {
                script.push_str(r"\\");
            }
        }
    }

    fn read(&mut self, c: char) {
        let previous = self.previous.replace(c);
        let was_expanding = std::mem::take(&mut self.is_expanding);
        if std::mem::take(&mut self.is_escaped) {
            self.previous = Some('\\');
            return;
        }
        match (self.open.last(), c) {
            (Some('\''), '\'')
            | (Some('"'), '"')
            | (Some('`'), '`')
            | (Some('('), ')')
            | (Some('#'), '\n') => {
                self.open.pop();
            }
            (Some('\'' | '#'), _) => {}
            (_, '\\') => self.is_escaped = true,
            (_, '$') => self.is_expanding = !was_expanding,
            (Some(&('"' | HERE_DOCUMENT)), '(') if previous == Some('$') => self.open.push(c),
            (Some(&('"' | HERE_DOCUMENT)), c) if c != '`' => {}
            (_, '\'' | '"' | '`' | '(') => self.open.push(c),
            (_, '#') if previous.is_none_or(char::is_whitespace) => self.open.push(c),
            _ => {}
        }
    }
}
