//! A parser for the POSIX shell's grammar. Backticks and here-documents are not looked into.

use super::syntax::{
    Body, Command, HereDocument, Kind, Parsed, Pipeline, Role, ShellError, Statement, Word,
};
use crate::config::line_at;

const MAX_DEPTH: usize = 40;
const CLOSING_WORDS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];
const REDIRECTIONS: [&str; 10] = ["<<<", "<<-", "<<", ">>", "<&", ">&", "<>", ">|", "<", ">"];

type Result<T> = std::result::Result<T, ShellError>;

pub fn parse(text: &str) -> Result<Parsed> {
    let mut parser =
        Parser { text, at: 0, depth: 0, pending: Vec::new(), parsed: Parsed::default() };
    parser.parsed.statements = parser.list()?;
    if !parser.rest().is_empty() || !parser.pending.is_empty() {
        return Err(parser.error());
    }
    Ok(parser.parsed)
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
    /// The here-documents whose bodies start after the next line feed.
    pending: Vec<HereDocument>,
    parsed: Parsed,
}

fn ends_word(c: char) -> bool {
    " \t\n;&|<>()".contains(c)
}

fn is_assignment(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, _)| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    })
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn error(&self) -> ShellError {
        ShellError::Syntax(line_at(self.at, self.text))
    }

    fn eat(&mut self, token: &str) -> bool {
        let is_next = self.rest().starts_with(token);
        if is_next {
            self.at += token.len();
        }
        is_next
    }

    fn next_char(&mut self) -> Result<char> {
        let c = self.rest().chars().next().ok_or_else(|| self.error())?;
        self.at += c.len_utf8();
        Ok(c)
    }

    fn is_at_word(&self, word: &str) -> bool {
        self.rest().strip_prefix(word).is_some_and(|rest| rest.chars().next().is_none_or(ends_word))
    }

    fn is_at_closing_word(&self) -> bool {
        CLOSING_WORDS.iter().any(|word| self.is_at_word(word))
    }

    fn eat_word(&mut self, word: &str) -> bool {
        self.is_at_word(word) && self.eat(word)
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.error()) }
    }

    fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
        if self.rest().starts_with('#') {
            self.at += self.rest().find('\n').unwrap_or(self.rest().len());
        }
    }

    fn skip_lines(&mut self) {
        self.skip_blanks();
        while self.eat("\n") {
            for document in std::mem::take(&mut self.pending) {
                self.here_document_body(document);
            }
            self.skip_blanks();
        }
    }

    fn here_document_body(&mut self, mut document: HereDocument) {
        document.body = self.at..self.at;
        for line in self.rest().split_inclusive('\n') {
            self.at += line.len();
            let line = if document.strips_tabs { line.trim_start_matches('\t') } else { line };
            if line.trim_end_matches('\n') == document.delimiter.text {
                break;
            }
            document.body.end = self.at;
        }
        self.parsed.here_documents.push(document);
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(self.error());
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    fn list(&mut self) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        loop {
            self.skip_lines();
            let rest = self.rest();
            let is_closed = rest.starts_with(')') || rest.starts_with(";;");
            if rest.is_empty() || is_closed || self.is_at_closing_word() {
                return Ok(statements);
            }
            statements.push(self.statement()?);
        }
    }

    fn statement(&mut self) -> Result<Statement> {
        let start = self.at;
        let mut pipelines = Vec::new();
        let mut follows_or = false;
        loop {
            let pipeline = self.pipeline(follows_or)?;
            let end = pipeline.commands.last().map_or(start, |command| command.span.end);
            pipelines.push(pipeline);
            follows_or = self.eat("||");
            if follows_or || self.eat("&&") {
                self.skip_lines();
                continue;
            }
            if self.rest().starts_with("&>") {
                return Err(ShellError::BashRedirection(line_at(self.at, self.text)));
            }
            let is_background = self.eat("&");
            if !self.rest().starts_with(";;") {
                self.eat(";");
            }
            return Ok(Statement { span: start..end, pipelines, is_background });
        }
    }

    fn pipeline(&mut self, follows_or: bool) -> Result<Pipeline> {
        let start = self.at;
        let is_negated = self.eat_word("!");
        self.skip_blanks();
        let mut commands = vec![self.nested(Self::command)?];
        while !self.rest().starts_with("||") && self.eat("|") {
            self.skip_lines();
            commands.push(self.nested(Self::command)?);
        }
        Ok(Pipeline { start, follows_or, is_negated, commands })
    }

    fn command(&mut self) -> Result<Command> {
        let start = self.at;
        if self.is_at_word("!") || self.is_at_closing_word() {
            return Err(self.error());
        }
        let mut command = Command::default();
        command.kind = self.compound(&mut command.bodies)?;
        loop {
            command.span = start..self.at;
            self.skip_blanks();
            if self.redirection(&mut command.bodies)? {
                continue;
            }
            if command.kind != Kind::Simple {
                return Ok(command);
            }
            if command.words.len() == 1 && self.eat("(") {
                return self.function(start);
            }
            let is_at_end = self.rest().chars().next().is_none_or(ends_word);
            if is_at_end && !self.is_at_process_substitution() {
                return if command.span.is_empty() { Err(self.error()) } else { Ok(command) };
            }
            let word = self.word(&mut command.bodies)?;
            if word.text == "[[" && command.words.is_empty() {
                self.at += self.rest().find(" ]]").ok_or_else(|| self.error())?;
            }
            if !command.words.is_empty() || !is_assignment(&self.text[word.span.clone()]) {
                command.words.push(word);
            }
        }
    }

    fn function(&mut self, start: usize) -> Result<Command> {
        self.skip_blanks();
        self.expect(")")?;
        self.skip_lines();
        let body = self.nested(Self::command)?;
        Ok(Command { span: start..body.span.end, kind: Kind::Function, ..body })
    }

    fn body(&mut self, role: Role, bodies: &mut Vec<Body>) -> Result<()> {
        bodies.push(Body { role, statements: self.list()? });
        Ok(())
    }

    fn body_until(&mut self, closing: &str, role: Role, bodies: &mut Vec<Body>) -> Result<()> {
        self.body(role, bodies)?;
        self.expect(closing)
    }

    /// Reads nothing if a simple command comes next.
    fn compound(&mut self, bodies: &mut Vec<Body>) -> Result<Kind> {
        if self.eat("(") {
            self.body_until(")", Role::Branch, bodies)?;
            Ok(Kind::Subshell)
        } else if self.eat_word("{") {
            self.body_until("}", Role::Branch, bodies)?;
            Ok(Kind::Group)
        } else if self.eat_word("if") {
            self.if_branches(bodies)?;
            Ok(Kind::Group)
        } else if self.eat_word("case") {
            self.case_branches(bodies)?;
            Ok(Kind::Group)
        } else if self.eat_word("while") || self.eat_word("until") {
            self.body_until("do", Role::Condition, bodies)?;
            self.body_until("done", Role::Branch, bodies)?;
            Ok(Kind::While)
        } else if self.eat_word("for") {
            self.words_until("do", bodies)?;
            self.body_until("done", Role::Branch, bodies)?;
            Ok(Kind::For)
        } else {
            Ok(Kind::Simple)
        }
    }

    fn if_branches(&mut self, bodies: &mut Vec<Body>) -> Result<()> {
        loop {
            self.body_until("then", Role::Condition, bodies)?;
            self.body(Role::Branch, bodies)?;
            if !self.eat_word("elif") {
                break;
            }
        }
        if self.eat_word("else") {
            self.body(Role::Branch, bodies)?;
        }
        self.expect("fi")
    }

    fn case_branches(&mut self, bodies: &mut Vec<Body>) -> Result<()> {
        self.words_until("in", bodies)?;
        loop {
            self.skip_lines();
            if self.eat_word("esac") {
                return Ok(());
            }
            self.eat("(");
            self.words_until(")", bodies)?;
            self.body(Role::Branch, bodies)?;
            self.eat(";;");
        }
    }

    /// Reads the head of a `for` or a `case`, or a pattern.
    fn words_until(&mut self, closing: &str, bodies: &mut Vec<Body>) -> Result<()> {
        loop {
            self.skip_lines();
            if self.eat_word(closing) || (closing == ")" && self.eat(")")) {
                return Ok(());
            }
            if !self.eat(";") && !self.eat("|") {
                self.word(bodies)?;
            }
        }
    }

    fn is_at_process_substitution(&self) -> bool {
        self.rest().starts_with("<(") || self.rest().starts_with(">(")
    }

    fn redirection(&mut self, bodies: &mut Vec<Body>) -> Result<bool> {
        let after_number = self.rest().trim_start_matches(|c: char| c.is_ascii_digit());
        let operator = REDIRECTIONS.into_iter().find(|it| after_number.starts_with(it));
        let Some(operator) = operator else { return Ok(false) };
        if self.is_at_process_substitution() {
            return Ok(false);
        }
        self.at = self.text.len() - after_number.len() + operator.len();
        self.skip_blanks();
        let delimiter = self.word(bodies)?;
        if matches!(operator, "<<" | "<<-") {
            let is_quoted = self.text[delimiter.span.clone()].contains(['\'', '"', '\\']);
            let strips_tabs = operator == "<<-";
            self.pending.push(HereDocument { delimiter, is_quoted, strips_tabs, body: 0..0 });
        }
        Ok(true)
    }

    fn word(&mut self, bodies: &mut Vec<Body>) -> Result<Word> {
        let start = self.at;
        let mut word = Word::default();
        if self.eat("<(") || self.eat(">(") {
            word.has_expansion = true;
            self.body_until(")", Role::Substitution, bodies)?;
        }
        while self.rest().starts_with(|c| !ends_word(c)) {
            self.word_part(false, &mut word, bodies)?;
        }
        word.span = start..self.at;
        if word.span.is_empty() { Err(self.error()) } else { Ok(word) }
    }

    fn word_part(
        &mut self,
        is_quoted: bool,
        word: &mut Word,
        bodies: &mut Vec<Body>,
    ) -> Result<()> {
        match self.next_char()? {
            '\\' => match self.next_char()? {
                '\n' => {}
                c if is_quoted && !"$`\"\\".contains(c) => word.text.extend(['\\', c]),
                c => word.text.push(c),
            },
            '\'' if !is_quoted => {
                let (inside, _) = self.rest().split_once('\'').ok_or_else(|| self.error())?;
                word.text.push_str(inside);
                self.at += inside.len() + 1;
            }
            '"' => {
                while !self.eat("\"") {
                    self.word_part(true, word, bodies)?;
                }
            }
            '`' => {
                word.has_expansion = true;
                while !self.eat("`") {
                    self.eat("\\");
                    self.next_char()?;
                }
            }
            '$' => {
                word.has_expansion = true;
                self.nested(|parser| parser.expansion(is_quoted, bodies))?;
            }
            c => word.text.push(c),
        }
        Ok(())
    }

    /// Reads what follows a `$`.
    fn expansion(&mut self, is_quoted: bool, bodies: &mut Vec<Body>) -> Result<()> {
        if self.eat("((") {
            let start = self.at;
            let mut open = 2;
            while open > 0 {
                match self.next_char()? {
                    '(' => open += 1,
                    ')' => open -= 1,
                    _ => {}
                }
            }
            self.parsed.arithmetic.push(start..self.at - 1);
        } else if self.eat("(") {
            self.body_until(")", Role::Substitution, bodies)?;
        } else if self.eat("{") {
            while !self.eat("}") {
                self.word_part(is_quoted, &mut Word::default(), bodies)?;
            }
        }
        Ok(())
    }
}
