//! The parts of a shell command. Every span is a range of bytes in the command's text.

use std::ops::Range;

/// Stands in a command for a placeholder's value. No shell command can hold this character.
pub const VALUE: char = '\0';

#[derive(Debug, thiserror::Error)]
pub enum ShellError {
    #[error("line {0} cannot be read as /bin/sh would, so a failure in it might go unseen")]
    Syntax(usize),
    #[error("on line {0}, the test before && could be a condition or a part of the check")]
    TestOrCondition(usize),
    #[error("the here-document on line {0} cannot take a placeholder")]
    HereDocument(usize),
    #[error("on line {0}, /bin/sh may take &> to mean the background, where nothing can fail")]
    BashRedirection(usize),
    #[error("it holds a NUL")]
    Nul,
}

impl ShellError {
    pub fn fix(&self) -> &'static str {
        match self {
            Self::Syntax(_) => "Correct it, or put it in a script and run that.",
            Self::TestOrCondition(_) => {
                "For a condition, write `if TEST; then …; fi`. If the test has to pass, give it a line of its own."
            }
            Self::HereDocument(_) => "End it with a plain word, such as EOF.",
            Self::BashRedirection(_) => "Write >FILE 2>&1.",
            Self::Nul => "Remove it.",
        }
    }
}

#[derive(Default)]
pub struct Parsed {
    pub statements: Vec<Statement>,
    pub here_documents: Vec<HereDocument>,
    /// The inside of each `$((…))`.
    pub arithmetic: Vec<Range<usize>>,
}

pub struct HereDocument {
    pub delimiter: Word,
    pub is_quoted: bool,
    pub strips_tabs: bool,
    pub body: Range<usize>,
}

/// Pipelines that are joined by `&&` and `||`. There is at least one.
pub struct Statement {
    pub span: Range<usize>,
    pub pipelines: Vec<Pipeline>,
    pub is_background: bool,
}

/// Commands that are joined by `|`. There is at least one.
pub struct Pipeline {
    pub start: usize,
    pub follows_or: bool,
    pub is_negated: bool,
    pub commands: Vec<Command>,
}

#[derive(Default)]
pub struct Command {
    pub span: Range<usize>,
    pub kind: Kind,
    /// The words of a simple command, without its redirections and leading assignments.
    pub words: Vec<Word>,
    pub bodies: Vec<Body>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Kind {
    #[default]
    Simple,
    /// Braces, `if` or `case`.
    Group,
    Subshell,
    For,
    /// `while` or `until`.
    While,
    Function,
}

pub struct Body {
    pub role: Role,
    pub statements: Vec<Statement>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Condition,
    Branch,
    Substitution,
}

#[derive(Default)]
pub struct Word {
    pub span: Range<usize>,
    /// The word without its quotes and expansions.
    pub text: String,
    pub has_expansion: bool,
}

impl Parsed {
    pub fn commands(&self) -> Vec<&Command> {
        self.statements.iter().flat_map(Statement::commands).collect()
    }
}

impl Statement {
    pub fn commands(&self) -> Vec<&Command> {
        self.pipelines.iter().flat_map(Pipeline::all_commands).collect()
    }
}

impl Pipeline {
    /// The pipeline's commands and all that are nested in them, in the order of the text.
    pub fn all_commands(&self) -> Vec<&Command> {
        let mut all = Vec::new();
        for command in &self.commands {
            all.push(command);
            let nested = command.bodies.iter().flat_map(|body| &body.statements);
            all.extend(nested.flat_map(Statement::commands));
        }
        all
    }
}

impl Command {
    /// The program's name without its folder. It is empty for an assignment or a compound command.
    pub fn program(&self) -> &str {
        self.words.first().and_then(|word| word.text.rsplit('/').next()).unwrap_or_default()
    }

    pub fn is_assignment(&self) -> bool {
        self.kind == Kind::Simple && self.words.is_empty()
    }

    /// The `SCRIPT` of `sh -c SCRIPT`, unless the outer shell expands something in it.
    pub fn inline_script(&self) -> Option<&Word> {
        let is_shell = |word: &Word| {
            matches!(word.text.rsplit('/').next(), Some("sh" | "bash" | "dash" | "zsh"))
        };
        let is_c = |word: &Word| {
            word.text.starts_with('-') && !word.text.starts_with("--") && word.text.ends_with('c')
        };
        let shell = self.words.iter().position(is_shell)?;
        let script = self.words[shell..].iter().skip_while(|word| !is_c(word)).nth(1)?;
        if script.has_expansion { None } else { Some(script) }
    }
}
