//! Laying the screen out. Text from the run passes through `fit` or `wrap`, which defuse it.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span, Text};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::app::{App, Filter, Tone};
use super::pager::{Subject, wrap};
use super::watched::{Texts, Watched};
use super::wording;
use crate::domain::changes::Edits;
use crate::domain::check::CheckStatus;
use crate::domain::counts::Status;
use crate::domain::outcome::{Reason, Usage};
use crate::domain::text::one_line;
use crate::domain::wire_name;
use crate::reply::summary_text;
use crate::run::progress::placement;
use crate::store::StoreError;
use crate::store::ledger::{ItemState, Phase};

const LIST_KEYS: &str =
    "Enter output  d diff  c cancel  r retry  a apply  x discard  ? keys  q quit";
const ITEM_KEYS: &str =
    "Esc back  ← → item  Enter output  d diff  c cancel  r retry  a apply  x discard";
const OTHER_KEYS: &str = "Esc back  ↑ ↓ scroll";
const AGENT_COLUMNS: usize = 12;
const MOST_NOTICE_ROWS: usize = 6;

pub fn draw(frame: &mut Frame, app: &mut App, run: &mut Watched) -> Result<(), StoreError> {
    let width = usize::from(frame.area().width);
    let head = head(run, width);
    let foot = foot(app, width);
    let rows = |lines: &[Line]| Constraint::Length(lines.len() as u16);
    let [top, middle, bottom] =
        Layout::vertical([rows(&head), Constraint::Fill(1), rows(&foot)]).areas(frame.area());
    app.page = usize::from(middle.height).saturating_sub(1).max(1);
    let body = match &mut app.pager {
        Some(pager) => {
            let (rows, place) = pager.view(width, app.page);
            let title = title(pager.subject, run)?;
            [vec![spread(&title, &place, width).style(Style::new().bold().underlined())], rows]
                .concat()
        }
        None => list(app, run, width)?,
    };
    let mut put = |lines: Vec<Line>, area: Rect| frame.render_widget(Text::from(lines), area);
    put(head, top);
    put(body, middle);
    put(foot, bottom);
    Ok(())
}

fn head(run: &Watched, width: usize) -> Vec<Line<'static>> {
    let ledger = run.ledger();
    let usage = run.usage();
    let detached = if ledger.status.is_detached && ledger.is_running() { ", detached" } else { "" };
    let state = format!("Run {} {}{detached}", run.journal().id, wording::state(ledger));
    let tokens = usage.tokens().map(|count| format!("{} tokens", short_count(count)));
    let spent = [Some(short_time(run.seconds())), tokens, usage.cost_usd.map(|_| cost(usage))];
    let spent = spent.into_iter().flatten().collect::<Vec<_>>().join("  ");
    let mut lines = vec![spread(&state, &spent, width).bold(), progress(run, width)];
    let mut add = |label: &str, text: &str, style: Style| {
        lines.push(Line::styled(fit(&format!("{label}{text}"), width), style))
    };
    if let Some(task) = &ledger.pass.spec.task {
        add("Task: ", task, Style::new().dim());
    }
    if let Some(trend) = ledger.findings.trend() {
        add("Findings: ", &trend, Style::new());
    }
    let waiting = ledger.waiting_until().map(wording::time);
    let warnings = [
        waiting.map(|until| format!("The account is spent. The run waits until {until}.")),
        (ledger.merges.check.status == CheckStatus::Failed)
            .then(|| format!("verify_all failed: {}", ledger.merges.check.detail)),
        ledger.hold_cause().map(|cause| format!("Edits are held: {cause}")),
        ledger.warnings.texts().next().map(|first| format!("Warning: {first}")),
    ];
    if let Some(warning) = warnings.into_iter().flatten().next() {
        add("", &warning, Style::new().yellow());
    }
    if let Some(placement) = placement(ledger) {
        add("", &placement, Style::new().dim());
    }
    if let Some(summary) = &run.summary {
        let text = summary_text(summary).replacen('\n', ". ", 1);
        lines.push(spread(&text, " s opens it", width).style(style_of(summary.status)));
    }
    lines
}

fn progress(run: &Watched, width: usize) -> Line<'static> {
    let counts = run.ledger().counts();
    let parts = [
        (Status::Completed, counts.completed),
        (Status::Failed, counts.failed),
        (Status::Cancelled, counts.cancelled),
        (Status::Running, counts.running),
        (Status::Pending, counts.pending),
    ];
    let parts = parts.into_iter().filter(|(_, count)| *count > 0);
    let words = parts.clone().map(|(status, count)| {
        Span::styled(format!("  {count} {}", wire_name(status)), style_of(status))
    });
    let words: Vec<_> = words.collect();
    let room = width.saturating_sub(words.iter().map(Span::width).sum());
    let mut counted = 0;
    let mut drawn = 0;
    let bar = parts.map(|(status, count)| {
        counted += count;
        let cells = counted * room / counts.total - drawn;
        drawn += cells;
        let mark = if matches!(status, Status::Pending | Status::Running) { "─" } else { "━" };
        Span::styled(mark.repeat(cells), style_of(status))
    });
    bar.chain(words).collect()
}

fn foot(app: &App, width: usize) -> Vec<Line<'static>> {
    let (tone, notice) = app.notice.clone().unwrap_or((Tone::Plain, String::new()));
    let style = match tone {
        Tone::Plain => Style::new(),
        Tone::Question => Style::new().yellow().bold(),
        Tone::Refusal => Style::new().red(),
    };
    let rows = wrap(&one_line(&notice, 2000), width).into_iter().take(MOST_NOTICE_ROWS);
    let mut lines: Vec<_> = rows.map(|row| Line::styled(row, style)).collect();
    if app.notice.is_none() && app.pager.is_none() {
        let place = format!("{}/{}", app.listed.len().min(app.position() + 1), app.listed.len());
        let filter = format!("Showing: {} (Tab changes)", app.filter.name());
        let style = if app.filter == Filter::All { Style::new().dim() } else { Style::new() };
        lines = vec![spread(&filter, &place, width).style(style)];
    }
    lines.push(Line::from(match app.pager.as_ref().map(|pager| pager.subject.item()) {
        None => LIST_KEYS.dim(),
        Some(Some(_)) => ITEM_KEYS.dim(),
        Some(None) => OTHER_KEYS.dim(),
    }));
    lines
}

fn title(subject: Subject, run: &mut Watched) -> Result<String, StoreError> {
    let (what, index) = match subject {
        Subject::Keys => return Ok("Keys".to_owned()),
        Subject::Run => return Ok("The run".to_owned()),
        Subject::Output(index) => ("Output", index),
        Subject::Diff(index) => ("Diff", index),
    };
    let status = status_of(&run.ledger().items[index]).content;
    Ok(format!("{what} of item {index} ({status}): {}", run.texts(index)?.item))
}

fn list(app: &mut App, run: &mut Watched, width: usize) -> Result<Vec<Line<'static>>, StoreError> {
    let position = app.position();
    app.top = app.top.min(app.listed.len().saturating_sub(app.page));
    app.top = app.top.clamp(position.saturating_sub(app.page - 1), position);
    let shown: Vec<usize> = app.listed.iter().skip(app.top).take(app.page).copied().collect();
    let texts = shown.iter().map(|index| run.texts(*index)).collect::<Result<Vec<_>, _>>()?;

    let total = run.usage();
    let digits = run.ledger().items.len().to_string().len();
    let names = run.ledger().provenance.agents.iter().map(|tally| tally.agent.width());
    let widest = names.max().unwrap_or(0).clamp("AGENT".len(), AGENT_COLUMNS);
    let agent_width = run.ledger().provenance.has_several_agents().then_some(widest);
    let figures = |agent: &str, time: &str, tokens: &str, cost: &str| {
        let agent = agent_width.map(|width| format!(" {}", fit(agent, width))).unwrap_or_default();
        let tokens = total.tokens().map(|_| format!(" {tokens:>6}")).unwrap_or_default();
        let cost = total.cost_usd.map(|_| format!(" {cost:>9}")).unwrap_or_default();
        format!("{agent} {time:>5}{tokens}{cost}  ")
    };
    let start =
        format!("  {:>digits$} {:9}{}", "#", "STATUS", figures("AGENT", "TIME", "TOKENS", "COST"));
    let room = width.saturating_sub(start.len() + 2);
    let longest = texts.iter().map(|texts| texts.item.width()).max().unwrap_or(0);
    let item_width = longest.max("ITEM".len()).min(room * 2 / 5);
    let end = |item: &str, said: &str| {
        format!("{}  {}", fit(item, item_width), fit(said, room - item_width))
    };
    let header = Line::from(start + &end("ITEM", "ACTIVITY OR ANSWER")).bold().underlined();

    let row = |(index, texts): (usize, Texts)| {
        let item = &run.ledger().items[index];
        let usage = run.usage_of(index);
        let time = run.seconds_of(index).map(short_time).unwrap_or_default();
        let tokens = usage.tokens().map(short_count).unwrap_or_default();
        let said = match (run.activity_of(index), item.turn.phase) {
            (Some(live_attempt), _) => {
                let batch = run.leader_of(index).map(|leader| format!("with {leader}: "));
                batch.unwrap_or_default() + &live_attempt.activity
            }
            _ if item.status() == Status::Pending => String::new(),
            (_, Phase::Retrying(reason)) => format!("to run again after {}", wire_name(reason)),
            (_, Phase::Failed(reason) | Phase::Interrupted(reason)) => {
                format!("{}: {}", wire_name(reason), texts.said)
            }
            _ => texts.said,
        };
        let node =
            run.ledger().provenance.node(item).map(|node| format!("{node}: ")).unwrap_or_default();
        let status = status_of(item);
        let is_selected = Some(index) == app.selected;
        let line = Line::from(vec![
            format!("{} {index:>digits$} ", if is_selected { '>' } else { ' ' }).into(),
            Span::styled(format!("{:9}", status.content), status.style),
            figures(
                run.ledger().provenance.agent_name(item).unwrap_or_default(),
                &time,
                &tokens,
                &cost(usage),
            )
            .into(),
            end(&texts.item, &(node + &said)).into(),
        ]);
        if is_selected { line.reversed() } else { line }
    };
    let none = if run.ledger().items.is_empty() { wording::NO_ITEMS } else { "There are none." };
    let none = shown.is_empty().then(|| Line::from(format!("  {none}")).dim());
    Ok([header].into_iter().chain(shown.into_iter().zip(texts).map(row)).chain(none).collect())
}

/// For a completed item, what became of its edits says more.
fn status_of(item: &ItemState) -> Span<'static> {
    let (word, style) = match (item.turn.phase, item.edits()) {
        (Phase::Merging, _) => ("merging".to_owned(), style_of(Status::Running)),
        (Phase::Completed, _) if item.turn.is_reused => ("reused".to_owned(), Style::new().green()),
        (Phase::Retrying(Reason::ReviewFailed), _) => {
            ("in review".to_owned(), style_of(Status::Running))
        }
        (Phase::Retrying(_), _) => ("waiting".to_owned(), style_of(Status::Running)),
        (Phase::Completed, Some(edits @ (Edits::Held | Edits::Undone))) => {
            (wire_name(edits), Style::new().magenta())
        }
        (Phase::Completed, Some(Edits::Discarded)) => ("discarded".to_owned(), Style::new().dim()),
        (Phase::Completed, Some(edits @ (Edits::Applied | Edits::Committed))) => {
            (wire_name(edits), Style::new().green())
        }
        _ => (wire_name(item.status()), style_of(item.status())),
    };
    Span::styled(word, style)
}

fn style_of(status: Status) -> Style {
    match status {
        Status::Completed => Color::Green.into(),
        Status::Failed => Color::Red.into(),
        Status::Cancelled => Color::Yellow.into(),
        Status::Running => Color::Cyan.into(),
        Status::Pending => Style::new().dim(),
    }
}

fn spread(left: &str, right: &str, width: usize) -> Line<'static> {
    Line::from(format!("{} {right}", fit(left, width.saturating_sub(right.width() + 1))))
}

/// One line of exactly this many columns.
fn fit(text: &str, width: usize) -> String {
    let mut text = one_line(text, width * 4);
    if text.width() > width {
        let mut used = 0;
        let kept = text.chars().take_while(|c| {
            used += c.width().unwrap_or(0);
            used < width
        });
        text = kept.chain((width > 0).then_some('…')).collect();
    }
    let padding = width.saturating_sub(text.width());
    text + &" ".repeat(padding)
}

fn cost(usage: Usage) -> String {
    wording::cost_to(usage, if usage.cost_usd < Some(1.0) { 4 } else { 2 })
}

fn short_time(seconds: f64) -> String {
    match seconds as u64 {
        ..10 => format!("{:.1}s", seconds.min(9.9)),
        whole @ ..60 => format!("{whole}s"),
        whole @ ..3600 => format!("{}m{:02}", whole / 60, whole % 60),
        whole => format!("{}h{:02}", whole / 3600, whole % 3600 / 60),
    }
}

fn short_count(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        1000..999_950 => format!("{:.1}k", count as f64 / 1e3),
        _ => format!("{:.1}M", count as f64 / 1e6),
    }
}
