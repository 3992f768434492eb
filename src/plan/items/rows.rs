//! Splitting delimited text into rows.
//!
//! The csv crate never reports a stray quote: it silently joins the following rows into one
//! cell, and their items would go missing.

#[derive(Debug, Clone, PartialEq)]
pub struct Row {
    /// Where it starts, from 1.
    pub line: usize,
    pub last_line: usize,
    pub cells: Vec<String>,
}

impl Row {
    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }

    /// Its cells up to the last that is not empty.
    pub fn extent(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
    }
}

/// The line on which a quote opens that is never properly closed.
#[derive(Debug, PartialEq)]
pub struct UnclosedQuote(pub usize);

pub struct Rows<'a> {
    rest: &'a str,
    line: usize,
    /// A line feed, for a table with one column.
    delimiter: char,
}

impl<'a> Rows<'a> {
    /// `text` has Unix line ends.
    pub fn new(text: &'a str, delimiter: char) -> Self {
        Self { rest: text, line: 1, delimiter }
    }

    fn cell(&mut self) -> Result<String, UnclosedQuote> {
        let ends = [self.delimiter, '\n'];
        if let Some(inside) = self.rest.trim_start_matches(' ').strip_prefix('"') {
            let (quoted, after) = split_at_closing_quote(inside).ok_or(UnclosedQuote(self.line))?;
            let after = after.trim_start_matches(' ');
            if after.is_empty() || after.starts_with(ends) {
                self.line += quoted.matches('\n').count();
                self.rest = after;
                return Ok(quoted.replace("\"\"", "\""));
            }
            // On one line it is text that starts with a quotation, as in `"Hi", she said`.
            if quoted.contains('\n') {
                return Err(UnclosedQuote(self.line));
            }
        }
        let (cell, rest) = self.rest.split_at(self.rest.find(ends).unwrap_or(self.rest.len()));
        self.rest = rest;
        Ok(cell.to_owned())
    }
}

impl Iterator for Rows<'_> {
    type Item = Result<Row, UnclosedQuote>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        let mut row = Row { line: self.line, last_line: self.line, cells: Vec::new() };
        loop {
            match self.cell() {
                Ok(cell) => row.cells.push(cell),
                Err(error) => {
                    self.rest = "";
                    return Some(Err(error));
                }
            }
            let mut rest = self.rest.chars();
            let is_last = matches!(rest.next(), None | Some('\n'));
            self.rest = rest.as_str();
            if is_last {
                row.last_line = self.line;
                self.line += 1;
                return Some(Ok(row));
            }
        }
    }
}

fn split_at_closing_quote(inside: &str) -> Option<(&str, &str)> {
    let mut from = 0;
    loop {
        let quote = from + inside[from..].find('"')?;
        if !inside[quote + 1..].starts_with('"') {
            return Some((&inside[..quote], &inside[quote + 1..]));
        }
        from = quote + 2;
    }
}
