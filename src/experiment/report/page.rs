//! A report as one HTML page: plots of the rates and their intervals, then the tables.

use maud::{Markup, html};

use super::rates::Group;
use super::{Report, tables};
use crate::experiment::statistics::Estimate;
use crate::html::{note, page, table};

const STYLE: &str = include_str!("plots.css");

const ROW_HEIGHT: usize = 40;
const AXIS_HEIGHT: usize = 20;
/// A plot shows no more groups than this, and the tables hold the rest.
const MAX_ROWS: usize = 48;

pub fn render(report: &Report) -> String {
    let plots = [
        plot("Called the tool", "busy", &report.arms, |group| group.called),
        plot("Completed any item", "good", &report.arms, |group| group.completed),
        plot("Task success", "good", &report.arms, |group| group.task_success),
        plot("False calls on controls", "bad", &report.false_calls, |group| group.called),
        plot("Called, by host", "busy", &report.by_host, |group| group.called),
        plot("Called, by task", "busy", &report.by_task, |group| group.called),
    ];
    let body = html! {
        p { (report.headline()) }
        @for warning in &report.warnings { p.warning { (warning) } }
        @if plots.iter().any(Option::is_some) {
            h2 { "Share of valid trials" }
            (note("A dot is the observed rate, and its bar the 95% Wilson interval."))
            div.plots { @for plot in plots.iter().flatten() { (plot) } }
        }
        @for section in tables::all(report) {
            h2 { (section.title) }
            @if !section.note.is_empty() { (note(section.note)) }
            (table(&section.header, &section.rows))
        }
    };
    page("Experiment report", STYLE, None, body)
}

/// Widths are percentages, so the plot fits any screen while its text keeps its size.
fn plot(
    title: &str,
    colour: &str,
    groups: &[Group],
    figure: fn(&Group) -> Option<Estimate>,
) -> Option<Markup> {
    let known: Vec<(&Group, Estimate)> =
        groups.iter().filter_map(|group| Some((group, figure(group)?))).collect();
    if known.is_empty() {
        return None;
    }
    let shown = &known[..known.len().min(MAX_ROWS)];
    let height = shown.len() * ROW_HEIGHT + AXIS_HEIGHT;
    Some(html! {
        div {
            h3 { (title) }
            svg role="img" aria-label=(title) height=(height) style={ "color: var(--" (colour) ")" } {
                @for (index, (group, estimate)) in shown.iter().enumerate() {
                    (row(index * ROW_HEIGHT, group, *estimate))
                }
                @for (x, anchor) in [("0%", "start"), ("50%", "middle"), ("100%", "end")] {
                    text.axis x=(x) y=(height - 6) text-anchor=(anchor) { (x) }
                }
            }
            @if known.len() > shown.len() {
                p.muted { (known.len() - shown.len()) " more are in the tables." }
            }
        }
    })
}

fn row(top: usize, group: &Group, estimate: Estimate) -> Markup {
    let baseline = top + 15;
    let y = top + 27;
    let [low, rate, high] =
        [estimate.low, estimate.rate, estimate.high].map(|share| format!("{:.1}%", share * 100.0));
    html! {
        g {
            title { (tables::rate(estimate)) }
            text y=(baseline) { (group.group) }
            text x="100%" y=(baseline) text-anchor="end" { (estimate.hits) "/" (estimate.n) }
            line.track x2="100%" y1=(y) y2=(y) {}
            line.interval x1=(low) x2=(high) y1=(y) y2=(y) {}
            circle cx=(rate) cy=(y) r="5" {}
        }
    }
}
