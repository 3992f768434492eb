//! A report as one HTML page: plots of the rates and their intervals, then the tables.

use super::rates::Group;
use super::{Report, tables};
use crate::domain::html::{self, element, escape, note};
use crate::experiment::statistics::Estimate;

const STYLE: &str = "
.warning { margin: .5rem 0; padding: .4rem .7rem; border-left: 3px solid var(--warn);
  background: var(--panel) }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(28rem, 100%), 1fr));
  gap: 0 3rem }
svg { display: block; width: 100%; overflow: visible; font-size: 12px; fill: var(--ink) }
svg .axis { fill: var(--muted) }
svg .track { stroke: var(--line) }
svg .interval { stroke: currentColor; stroke-width: 6; opacity: .45 }
svg circle { fill: currentColor }
";

const ROW_HEIGHT: usize = 40;
const AXIS_HEIGHT: usize = 20;
/// The tables hold the rest.
const MOST_ROWS: usize = 48;

pub fn render(report: &Report) -> String {
    let mut body = element("p", &report.headline());
    for warning in &report.warnings {
        body += &format!("<p class=\"warning\">{}</p>\n", escape(warning));
    }
    let plots = [
        plot("Called the tool", "busy", &report.arms, |group| group.called),
        plot("Completed any item", "good", &report.arms, |group| group.completed),
        plot("Task success", "good", &report.arms, |group| group.task_success),
        plot("False calls on controls", "bad", &report.false_calls, |group| group.called),
        plot("Called, by host", "busy", &report.by_host, |group| group.called),
        plot("Called, by task", "busy", &report.by_task, |group| group.called),
    ]
    .concat();
    if !plots.is_empty() {
        body += &element("h2", "Share of valid trials");
        body += &note("A dot is the observed rate, and its bar the 95% Wilson interval.");
        body += &format!("<div class=\"plots\">\n{plots}</div>\n");
    }
    for table in tables::all(report) {
        body += &element("h2", table.title);
        if !table.note.is_empty() {
            body += &note(table.note);
        }
        body += &html::table(&table.header, &table.rows);
    }
    html::page("Experiment report", STYLE, &body)
}

/// Widths are percentages, so the plot fits any screen while its text keeps its size.
fn plot(
    title: &str,
    colour: &str,
    groups: &[Group],
    figure: fn(&Group) -> Option<Estimate>,
) -> String {
    let known: Vec<(&Group, Estimate)> =
        groups.iter().filter_map(|group| Some((group, figure(group)?))).collect();
    if known.is_empty() {
        return String::new();
    }
    let shown = &known[..known.len().min(MOST_ROWS)];
    let height = shown.len() * ROW_HEIGHT + AXIS_HEIGHT;
    let mut svg = format!(
        "<svg role=\"img\" aria-label=\"{title}\" height=\"{height}\" \
         style=\"color: var(--{colour})\">\n"
    );
    for (index, (group, estimate)) in shown.iter().enumerate() {
        svg += &row(index * ROW_HEIGHT, group, *estimate);
    }
    for (percent, anchor) in [(0, "start"), (50, "middle"), (100, "end")] {
        svg += &format!(
            "<text class=\"axis\" x=\"{percent}%\" y=\"{}\" text-anchor=\"{anchor}\">{percent}%\
             </text>\n",
            height - 6
        );
    }
    let rest = match known.len() - shown.len() {
        0 => String::new(),
        more => note(&format!("{more} more are in the tables.")),
    };
    format!("<div>{}{svg}</svg>\n{rest}</div>\n", element("h3", title))
}

fn row(top: usize, group: &Group, estimate: Estimate) -> String {
    let (baseline, y) = (top + 15, top + 27);
    let [low, rate, high] = [estimate.low, estimate.rate, estimate.high].map(|share| share * 100.0);
    let (label, summary) = (escape(&group.group.to_string()), tables::rate(estimate));
    let Estimate { hits, n, .. } = estimate;
    format!(
        "<g><title>{summary}</title><text y=\"{baseline}\">{label}</text>\
         <text x=\"100%\" y=\"{baseline}\" text-anchor=\"end\">{hits}/{n}</text>\
         <line class=\"track\" x2=\"100%\" y1=\"{y}\" y2=\"{y}\"/>\
         <line class=\"interval\" x1=\"{low:.1}%\" x2=\"{high:.1}%\" y1=\"{y}\" y2=\"{y}\"/>\
         <circle cx=\"{rate:.1}%\" cy=\"{y}\" r=\"5\"/></g>\n"
    )
}
