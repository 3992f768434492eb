//! What is on the screen, and what each key does.

use ratatui::crossterm::event::KeyCode;

use super::operator::{Order, Receipt};
use super::pager::{Pager, Subject};
use super::watched::Watched;
use crate::domain::counts::Status;
use crate::domain::request::Action;
use crate::domain::wire_name;
use crate::run::RunError;
use crate::run::decision::decide;
use crate::store::ledger::{ItemState, Ledger};

const ROWS_ABOVE_RUNNING: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Filter {
    All,
    Running,
    Failed,
    ToReview,
}

impl Filter {
    pub fn name(self) -> &'static str {
        match self {
            Self::All => "all",
            Self::Running => "running",
            Self::Failed => "failed or cancelled",
            Self::ToReview => "edits to review",
        }
    }

    fn next(self) -> Self {
        match self {
            Self::All => Self::Running,
            Self::Running => Self::Failed,
            Self::Failed => Self::ToReview,
            Self::ToReview => Self::All,
        }
    }

    fn admits(self, item: &ItemState) -> bool {
        match self {
            Self::All => true,
            Self::Running => item.status() == Status::Running,
            Self::Failed => matches!(item.status(), Status::Failed | Status::Cancelled),
            Self::ToReview => item.has_unapplied_edits(),
        }
    }
}

pub enum Step {
    Send(Order),
    Quit,
}

#[derive(Clone, Copy)]
enum Question {
    Confirm(Order),
    Leave,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Plain,
    Question,
    Refusal,
}

pub struct App {
    pub filter: Filter,
    /// The indexes in the list.
    pub listed: Vec<usize>,
    /// It stays listed when it leaves the filter, so that a key never lands on its neighbour.
    pub selected: Option<usize>,
    /// The position in `listed` of the first row on the screen.
    pub top: usize,
    /// The rows that the last drawing had room for.
    pub page: usize,
    pub pager: Option<Pager>,
    pub notice: Option<(Tone, String)>,
    question: Option<Question>,
    /// Orders that may launch something, and have no receipt yet.
    outstanding: usize,
}

impl App {
    pub fn new(run: &Watched) -> Self {
        let items = &run.ledger().items;
        let running = items.iter().position(|item| item.status() == Status::Running);
        let mut app = Self {
            filter: Filter::All,
            listed: Vec::new(),
            selected: running,
            top: running.unwrap_or(0).saturating_sub(ROWS_ABOVE_RUNNING),
            page: 1,
            pager: None,
            notice: None,
            question: None,
            outstanding: 0,
        };
        app.refresh(run);
        app
    }

    pub fn refresh(&mut self, run: &Watched) {
        let items = run.ledger().items.iter().enumerate();
        let is_listed = |(index, item): &(usize, &ItemState)| {
            self.filter.admits(item) || Some(*index) == self.selected
        };
        self.listed = items.filter(is_listed).map(|(index, _)| index).collect();
        self.selected = self.selected.or(self.listed.first().copied());
        self.pager.iter_mut().for_each(|pager| pager.refresh(run));
    }

    pub fn position(&self) -> usize {
        self.selected.and_then(|index| self.listed.binary_search(&index).ok()).unwrap_or(0)
    }

    pub fn press(&mut self, key: KeyCode, run: &Watched, owns_run: bool) -> Option<Step> {
        self.notice = None;
        if let Some(question) = self.question.take() {
            return match (question, key) {
                (Question::Confirm(order), KeyCode::Char('y')) => self.send(order),
                (Question::Leave, KeyCode::Char('d')) => {
                    self.send(Order { action: Action::Detach, item: None })
                }
                (Question::Leave, KeyCode::Char('s')) => Some(Step::Quit),
                _ => None,
            };
        }
        let page = self.page as isize;
        match key {
            KeyCode::Down | KeyCode::Char('j') => self.scroll(1),
            KeyCode::Up | KeyCode::Char('k') => self.scroll(-1),
            KeyCode::PageDown | KeyCode::Char(' ') => self.scroll(page),
            KeyCode::PageUp => self.scroll(-page),
            KeyCode::End | KeyCode::Char('G') => self.scroll(isize::MAX),
            KeyCode::Home | KeyCode::Char('g') => self.scroll(isize::MIN),
            KeyCode::Right | KeyCode::Char('n') => self.turn_to(1),
            KeyCode::Left | KeyCode::Char('p') => self.turn_to(-1),
            KeyCode::Tab if self.pager.is_none() => {
                self.filter = self.filter.next();
                self.selected = None;
                self.top = 0;
            }
            KeyCode::Enter => self.pager = Some(Pager::new(Subject::Output(self.selected?))),
            KeyCode::Char('d') => self.pager = Some(Pager::new(Subject::Diff(self.selected?))),
            KeyCode::Char('s') => self.pager = Some(Pager::new(Subject::Run)),
            KeyCode::Char('?') => self.pager = Some(Pager::new(Subject::Keys)),
            KeyCode::Esc | KeyCode::Char('q') if self.pager.is_some() => self.pager = None,
            KeyCode::Char('q') => return self.quit(owns_run),
            KeyCode::Char(letter) => return self.order(letter, run.ledger()),
            _ => {}
        }
        None
    }

    /// Asked twice, it stops what this process owns.
    pub fn quit(&mut self, owns_run: bool) -> Option<Step> {
        if matches!(self.question, Some(Question::Leave)) || !(owns_run || self.outstanding > 0) {
            return Some(Step::Quit);
        }
        let text = "What you started here is still running. d: detach it and leave. s: stop it and leave. Any other key stays.";
        self.ask(Question::Leave, text.to_owned())
    }

    pub fn receive(&mut self, (order, receipt): Receipt, ledger: &Ledger) -> Option<Step> {
        self.outstanding -= usize::from(order.may_launch());
        let is_let_go = ledger.status.is_detached || !ledger.is_running();
        let notice = match receipt {
            Ok(_) if order.action == Action::Detach && is_let_go => return Some(Step::Quit),
            Ok(_) if order.action == Action::Detach => {
                (Tone::Refusal, "It could not be detached. s shows why.".to_owned())
            }
            Ok(note) => {
                (Tone::Plain, note.unwrap_or_else(|| format!("Asked to {}.", words(order))))
            }
            Err(refusal) => (Tone::Refusal, refusal),
        };
        // A question that is no longer shown must not take the next key for its answer.
        self.question = None;
        self.notice = Some(notice);
        None
    }

    fn scroll(&mut self, rows: isize) {
        match &mut self.pager {
            Some(pager) => pager.scroll(rows),
            None => self.select(rows),
        }
    }

    fn select(&mut self, rows: isize) {
        let last = self.listed.len().saturating_sub(1);
        let position = self.position().saturating_add_signed(rows).min(last);
        self.selected = self.listed.get(position).copied();
    }

    /// The same view of another item.
    fn turn_to(&mut self, rows: isize) {
        self.select(rows);
        let (Some(pager), Some(index)) = (&mut self.pager, self.selected) else { return };
        *pager = Pager::new(match pager.subject {
            Subject::Diff(_) => Subject::Diff(index),
            _ => Subject::Output(index),
        });
    }

    fn order(&mut self, letter: char, ledger: &Ledger) -> Option<Step> {
        let action = match letter.to_ascii_lowercase() {
            'c' => Action::Cancel,
            'r' => Action::Retry,
            'a' => Action::Apply,
            'u' => Action::Undo,
            'x' => Action::Discard,
            _ => return None,
        };
        let shown = self.pager.as_ref().map_or(self.selected, |pager| pager.subject.item());
        let order = Order { action, item: if letter.is_uppercase() { None } else { Some(shown?) } };
        if let Some(obstacle) = obstacle(order, ledger) {
            self.notice = Some((Tone::Refusal, format!("Cannot {}: {obstacle}.", words(order))));
            return None;
        }
        if order.item.is_none() || action == Action::Discard {
            let text = format!("Really {}? y: yes. Any other key: no.", words(order));
            return self.ask(Question::Confirm(order), text);
        }
        self.send(order)
    }

    fn ask(&mut self, question: Question, text: String) -> Option<Step> {
        self.question = Some(question);
        self.notice = Some((Tone::Question, text));
        None
    }

    fn send(&mut self, order: Order) -> Option<Step> {
        self.outstanding += usize::from(order.may_launch());
        self.notice = Some((Tone::Plain, format!("About to {}…", words(order))));
        Some(Step::Send(order))
    }
}

fn words(Order { action, item }: Order) -> String {
    let whose = match action {
        Action::Apply | Action::Undo | Action::Discard => "the edits of ",
        _ => "",
    };
    let what = item.map_or("the whole run".to_owned(), |index| format!("item {index}"));
    format!("{} {whose}{what}", wire_name(action))
}

/// Why the order would be refused or do nothing, in words that fit the screen.
fn obstacle(order: Order, ledger: &Ledger) -> Option<&'static str> {
    let is_idle = match decide("", ledger, &order.command()) {
        Err(RunError::StillRunning { .. }) if order.action == Action::Retry => {
            return Some("it has not ended");
        }
        Err(RunError::StillRunning { .. }) => return Some("the run has to end first"),
        Ok(_) if order.action == Action::Cancel => {
            !order.item.map_or(ledger.is_running(), |index| ledger.is_under_way(index))
        }
        Ok(decision) => decision.is_idle(),
        Err(_) => true,
    };
    is_idle.then_some(match order.action {
        Action::Cancel => "it is not running",
        Action::Retry => "it has completed",
        Action::Undo => "none are applied",
        _ => "none are waiting",
    })
}
