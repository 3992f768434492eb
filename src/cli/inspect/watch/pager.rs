//! A long text in place of the list: an item's output or diff, the run's facts, or the keys.

use ratatui::style::Style;
use ratatui::text::Line;
use unicode_width::UnicodeWidthChar;

use super::super::diff::LineKind;
use super::watched::Watched;
use super::wording::{self, section};
use crate::domain::counts::Status;
use crate::domain::patch;
use crate::domain::text::one_line;
use crate::domain::text::{cut_middle, printable};
use crate::store::StoreError;
use crate::store::views::history::History;
use crate::store::views::results::ItemResult;

const MOST_BYTES: usize = 2 << 20;

const KEYS: &str = "\
↑ ↓ j k        Move, or scroll
PgUp PgDn      By a page; Space goes down too
Home End g G   To the first or the last
Tab            List all items, the running, the failed, or the edits to review
Enter          The item's output, live while it runs
d              The item's diff
← → p n        The same for the item before or after
s              The run's summary, task, usage and warnings
c              Cancel the item
r              Retry it
a              Apply its edits
u              Undo them
x              Discard them
C R A U X      The same for the whole run
Ctrl-L         Draw the screen again
Esc            Back to the list
q Ctrl-C       Leave. The run goes on";

#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Output(usize),
    Diff(usize),
    Run,
    Keys,
}

impl Subject {
    pub fn item(self) -> Option<usize> {
        match self {
            Self::Output(index) | Self::Diff(index) => Some(index),
            Self::Run | Self::Keys => None,
        }
    }
}

pub struct Pager {
    pub subject: Subject,
    text: String,
    /// What the text was made from, so that it is read again only when that changes.
    source: Option<String>,
    /// The text, cut to `width`.
    rows: Vec<Line<'static>>,
    width: usize,
    top: usize,
    /// The greatest `top` at the last drawing.
    last_top: usize,
    is_live: bool,
    /// Live output is shown from its end, unless the user has scrolled away.
    has_left_the_end: bool,
}

impl Pager {
    pub fn new(subject: Subject) -> Self {
        Self {
            subject,
            text: String::new(),
            source: None,
            rows: Vec::new(),
            width: 0,
            top: 0,
            last_top: 0,
            is_live: false,
            has_left_the_end: false,
        }
    }

    pub fn refresh(&mut self, run: &Watched) {
        let source = Some(match self.subject.item() {
            Some(index) => {
                let live = run.activity_of(index).map(|live_attempt| &live_attempt.output);
                format!("{:?}{live:?}", run.ledger().items[index])
            }
            None => run.version.to_string(),
        });
        if source == self.source {
            return;
        }
        let is_live = matches!(self.subject, Subject::Output(index) if run.ledger().launch_time(index).is_some());
        if std::mem::replace(&mut self.is_live, is_live) != is_live {
            self.top = 0;
            self.has_left_the_end = false;
        }
        let text = self.read(run).unwrap_or_else(|error| error.to_string());
        self.text = cut_middle(&text, MOST_BYTES).into();
        self.source = source;
        self.width = 0;
    }

    fn read(&self, run: &Watched) -> Result<String, StoreError> {
        let (text, otherwise) = match self.subject {
            Subject::Keys => (KEYS.to_owned(), ""),
            Subject::Run => (wording::about(run.ledger(), run.summary.as_ref()).join("\n"), ""),
            Subject::Diff(index) => {
                let review = ItemResult::of(run.journal(), index)?.review;
                let verdict =
                    review.map(|it| one_line(&it.line(), usize::MAX) + "\n").unwrap_or_default();
                (
                    verdict + &patch::readable(&run.journal().patch(index)?),
                    "It has no edits to show.",
                )
            }
            Subject::Output(index) if self.is_live => (
                run.activity_of(index).map(|it| it.output.clone()).unwrap_or_default(),
                "It has printed nothing yet.",
            ),
            Subject::Output(index) => (last_output(run, index)?, ""),
        };
        Ok(if text.is_empty() { otherwise.to_owned() } else { text })
    }

    pub fn scroll(&mut self, rows: isize) {
        self.top = self.top.saturating_add_signed(rows).min(self.last_top);
        self.has_left_the_end = self.top < self.last_top;
    }

    /// The rows in sight, and where they are in the whole.
    pub fn view(&mut self, width: usize, height: usize) -> (Vec<Line<'static>>, String) {
        if std::mem::replace(&mut self.width, width) != width {
            let is_diff = matches!(self.subject, Subject::Diff(_));
            let rows = |line: &str| {
                let style = if is_diff { diff_style(line) } else { Style::new() };
                wrap(line, width).into_iter().map(move |row| Line::styled(row, style))
            };
            self.rows = self.text.lines().flat_map(rows).collect();
        }
        self.last_top = self.rows.len().saturating_sub(height);
        let follows = self.is_live && !self.has_left_the_end;
        self.top = if follows { self.last_top } else { self.top.min(self.last_top) };
        let rows: Vec<_> = self.rows.iter().skip(self.top).take(height).cloned().collect();
        let place = format!("{}-{}/{}", self.top + 1, self.top + rows.len(), self.rows.len());
        (rows, place)
    }
}

fn last_output(run: &Watched, index: usize) -> Result<String, StoreError> {
    let result = ItemResult::of(run.journal(), index)?;
    let history = History::read(&run.journal().dir, Some(index))?;
    let output = history.outputs(index)?.remove(&result.attempts).unwrap_or_default();
    let adds_nothing = output.stdout.trim() == result.answer.trim();
    let verdict = result.review.as_ref().map(|review| review.line()).unwrap_or_default();
    let sections = [
        ("Verdict", verdict.as_str()),
        ("Failure", result.detail.as_deref().unwrap_or_default()),
        ("Answer", &result.answer),
        ("Item", &result.item),
        ("Verify", &output.verify),
        ("Stderr", &output.stderr),
        ("Stdout", if adds_nothing { "" } else { &output.stdout }),
    ];
    let remark = match history.attempts.last() {
        _ if result.reused => Some(wording::reuse(run.ledger())),
        _ if result.status == Status::Pending => Some("It has not started.".to_owned()),
        last => last.and_then(|attempt| wording::batch(history.batch_of(attempt))),
    };
    let sections = sections.into_iter().filter_map(|(heading, text)| section(heading, text));
    Ok(remark.into_iter().chain(sections).collect::<Vec<_>>().join("\n"))
}

fn diff_style(line: &str) -> Style {
    match LineKind::of(line) {
        LineKind::File => Style::new().bold(),
        LineKind::Hunk => Style::new().cyan(),
        LineKind::Added => Style::new().green(),
        LineKind::Removed => Style::new().red(),
        LineKind::Other => Style::new(),
    }
}

/// Cuts a line into rows, at spaces where it can. They hold no control character.
pub fn wrap(line: &str, width: usize) -> Vec<String> {
    let line = printable(line).replace('\t', "    ");
    let depth = line.len() - line.trim_start_matches(' ').len();
    let indent = &line[..depth.min(width / 2)];
    let mut rows = Vec::new();
    let mut rest = line.as_str();
    let mut lead = "";
    loop {
        let mut used = lead.len();
        let overflow = rest.char_indices().find(|(at, c)| {
            used += c.width().unwrap_or(0);
            used > width && *at > 0
        });
        let Some((end, _)) = overflow else {
            rows.push(format!("{lead}{rest}"));
            return rows;
        };
        let space = rest[..end].rfind(' ').filter(|at| *at > end / 2);
        let (row, next) = rest.split_at(space.map_or(end, |at| at + 1));
        rows.push(format!("{lead}{row}"));
        rest = next;
        lead = indent;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapped_rows_fit_and_lose_nothing() {
        let alphabet = [' ', ' ', 'a', 'b', '界', 'é', '\u{301}', '\t', '\x1b', '\u{9b}'];
        let mut random = fastrand::Rng::with_seed(15);
        for _ in 0..2000 {
            let line: String =
                (0..random.usize(..90)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
            let width = random.usize(4..40);
            let rows = wrap(&line, width);
            let columns = |row: &String| row.chars().map(|c| c.width().unwrap()).sum::<usize>();
            assert!(rows.iter().all(|row| columns(row) <= width), "{line:?} at {width}");
            assert_eq!(rows.concat().replace(' ', ""), printable(&line).replace([' ', '\t'], ""));
        }
    }
}
