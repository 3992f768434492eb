//! The terminal: taking it over, the loop that redraws it, and giving it back.

use std::io;
use std::sync::mpsc::{self, Sender};
use std::thread;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};

use super::app::{App, Step};
use super::draw;
use super::operator::{Operator, Receipt};
use super::watched::{POLL, Watched};
use crate::cli::CliError;
use crate::config::Settings;
use crate::sys::poll::{self, readable};
use crate::sys::signals::SignalPipe;

enum Input {
    Terminal(Event),
    Receipt(Receipt),
    Stop,
}

pub fn show(run: &mut Watched, settings: &Settings) -> Result<(), CliError> {
    let (sender, inputs) = mpsc::channel();
    listen_for_signals(sender.clone())?;
    let receipts = sender.clone();
    // Made first, so that the terminal is back while this waits for subagents to end.
    let operator = Operator::start(run.journal(), settings, move |receipt| {
        send(&receipts, Input::Receipt(receipt))
    });
    let _restorer = Restorer;
    let mut terminal = ratatui::try_init()?;
    listen_for_keys(sender);
    let ending = interact(&mut terminal, run, &operator, &inputs);
    // Its destructor would print this error, to a terminal that has gone.
    if terminal.show_cursor().is_err() {
        std::mem::forget(terminal);
    }
    ending
}

fn interact(
    terminal: &mut DefaultTerminal,
    run: &mut Watched,
    operator: &Operator,
    inputs: &mpsc::Receiver<Input>,
) -> Result<(), CliError> {
    let mut app = App::new(run);
    loop {
        terminal.try_draw(|frame| draw::draw(frame, &mut app, run).map_err(io::Error::other))?;
        let input = inputs.recv_timeout(POLL);
        run.advance()?;
        app.refresh(run);
        let step = match input {
            Ok(Input::Terminal(Event::Key(key))) => match (key.code, key.modifiers) {
                (KeyCode::Char('c'), KeyModifiers::CONTROL) => app.quit(operator.owns_the_run()),
                (KeyCode::Char('l'), KeyModifiers::CONTROL) => {
                    terminal.resize(terminal.size()?.into())?;
                    None
                }
                (code, KeyModifiers::NONE | KeyModifiers::SHIFT) => {
                    app.press(code, run, operator.owns_the_run())
                }
                _ => None,
            },
            Ok(Input::Receipt(receipt)) => app.receive(receipt, run.ledger()),
            Ok(Input::Stop) => Some(Step::Quit),
            Ok(Input::Terminal(_)) | Err(_) => None,
        };
        match step {
            Some(Step::Send(order)) => operator.send(order)?,
            Some(Step::Quit) => return Ok(()),
            None => app.refresh(run),
        }
    }
}

fn send(inputs: &Sender<Input>, input: Input) {
    // Nobody is listening once the screen has closed.
    let _ = inputs.send(input);
}

struct Restorer;

impl Drop for Restorer {
    fn drop(&mut self) {
        // This fails only if the terminal has gone.
        let _ = ratatui::try_restore();
    }
}

/// On a thread, since a read never returns once the terminal has hung up.
fn listen_for_keys(inputs: Sender<Input>) {
    thread::spawn(move || {
        while event::read().is_ok_and(|event| inputs.send(Input::Terminal(event)).is_ok()) {}
        send(&inputs, Input::Stop);
    });
}

fn listen_for_signals(inputs: Sender<Input>) -> io::Result<()> {
    let signals = SignalPipe::stop_requests()?;
    thread::spawn(move || {
        while matches!(poll::wait([readable(&signals)], None), Ok([false])) {}
        send(&inputs, Input::Stop);
    });
    Ok(())
}
