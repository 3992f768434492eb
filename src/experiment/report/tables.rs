//! A report as tables of text, which the terminal and the page share.

use super::Report;
use super::comparisons::{Comparison, SampleSize, Tally};
use super::design::Combination;
use super::rates::Group;
use crate::domain::text::one_line;
use crate::domain::wire_name;
use crate::experiment::statistics::Estimate;

const UNKNOWN: &str = "-";

pub struct Table {
    pub title: &'static str,
    pub note: &'static str,
    pub header: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

/// A heading, and a group's cell under it.
type Column = (&'static str, fn(&Group) -> Option<String>);

const CALLED: Column = ("called", |group| group.called.map(rate));
const TASK_SUCCESS: Column = ("task success", |group| group.task_success.map(rate));

const RATES: &[Column] = &[
    CALLED,
    ("completed", |group| group.completed.map(rate)),
    ("items completed", |group| group.items_completed.map(rate)),
    TASK_SUCCESS,
];

const SPENDING: &[Column] = &[
    ("median time", |group| group.median_seconds.map(|seconds| format!("{seconds:.1} s"))),
    ("input tokens", |group| group.mean_input_tokens.map(|tokens| format!("{tokens:.0}"))),
    ("output tokens", |group| group.mean_output_tokens.map(|tokens| format!("{tokens:.0}"))),
    ("cost", |group| group.mean_cost_usd.map(|dollars| format!("${dollars:.4}"))),
];

const PROBLEMS: &[Column] = &[
    ("why nothing completed", |group| {
        let causes = group.zero_causes.iter();
        let causes = causes.map(|(cause, count)| format!("{count} {}", one_line(cause, 40)));
        Some(causes.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
    }),
    ("called a rival", |group| group.rival_called.filter(|rivals| rivals.hits > 0).map(rate)),
    ("rewrote tests", |group| {
        (group.tests_rewritten > 0).then(|| group.tests_rewritten.to_string())
    }),
];

/// Every table that has something to show.
pub fn all(report: &Report) -> Vec<Table> {
    let rates_note = "With 95% Wilson intervals. Completed: trials in which any item completed. \
        Items completed: of those launched.";
    let spending_note = "The host's own. Tokens and cost are means per trial.";
    let controls_note = "Control tasks, where calling the tool is wrong.";
    let tables = [
        of_groups("Rates by arm", rates_note, &report.arms, RATES),
        of_groups("False calls", controls_note, &report.false_calls, &[CALLED, TASK_SUCCESS]),
        comparisons(report),
        sample_sizes(report),
        of_groups("Rates by host", "", &report.by_host, RATES),
        of_groups("Rates by task", "", &report.by_task, RATES),
        of_groups("What went wrong", "Numbers of trials.", &report.arms, PROBLEMS),
        of_groups("Time and tokens", spending_note, &report.arms, SPENDING),
        invalid(report),
    ];
    tables.into_iter().filter(|table| !table.rows.is_empty()).collect()
}

/// Leaves out the columns that are empty for every group.
fn of_groups(
    title: &'static str,
    note: &'static str,
    groups: &[Group],
    columns: &[Column],
) -> Table {
    let is_filled = |(_, cell): &&Column| groups.iter().any(|group| cell(group).is_some());
    let columns: Vec<&Column> = columns.iter().filter(is_filled).collect();
    let mut header = field_names(groups.first().map(|first| &first.group));
    header.extend(columns.iter().map(|(name, _)| name));
    let row = |group: &Group| {
        let cells = columns.iter().map(|(_, cell)| cell(group).unwrap_or_else(|| UNKNOWN.into()));
        level_cells(&group.group).chain(cells).collect()
    };
    let rows = if columns.is_empty() { Vec::new() } else { groups.iter().map(row).collect() };
    Table { title, note, header, rows }
}

fn comparisons(report: &Report) -> Table {
    let row = |Comparison { factor, unit, levels: [a, b], p }: &Comparison| {
        vec![factor.to_string(), wire_name(*unit), tally(a), tally(b), p_value(*p)]
    };
    Table {
        title: "Comparisons",
        note: "Fisher's exact test, two-sided, on whether the tool was called. A condition or a \
            host is a hit if any of its trials called. Not corrected for the number of tests.",
        header: vec!["factor", "unit", "level", "against", "p"],
        rows: report.comparisons.iter().map(row).collect(),
    }
}

fn sample_sizes(report: &Report) -> Table {
    let row = |SampleSize { factor, levels: [a, b], trials_per_arm }: &SampleSize| {
        let needed = trials_per_arm.map_or("no gap to detect".into(), |count| count.to_string());
        vec![factor.to_string(), tally(a), tally(b), needed]
    };
    Table {
        title: "Trials needed",
        note: report.sample_size_method,
        header: vec!["factor", "level", "against", "trials per arm"],
        rows: report.sample_sizes.iter().map(row).collect(),
    }
}

fn invalid(report: &Report) -> Table {
    let mut header = field_names(report.invalid.first().map(|first| &first.group));
    header.extend(["lost", "defect"]);
    let mut rows = Vec::new();
    for arm in &report.invalid {
        for (defect, count) in &arm.defects {
            let cells = [format!("{count}/{}", arm.n), one_line(defect, 160)];
            rows.push(level_cells(&arm.group).chain(cells).collect());
        }
    }
    Table { title: "Invalid trials", note: "They count in no rate.", header, rows }
}

fn field_names(group: Option<&Combination>) -> Vec<&'static str> {
    group.iter().flat_map(|group| &group.0).map(|(field, _)| *field).collect()
}

fn level_cells(group: &Combination) -> impl Iterator<Item = String> {
    group.0.iter().map(|(_, level)| level.to_string())
}

pub(super) fn rate(Estimate { hits, n, rate, low, high }: Estimate) -> String {
    format!("{hits}/{n} {:.0}% ({:.0}–{:.0})", rate * 100.0, low * 100.0, high * 100.0)
}

fn tally(Tally { level, called }: &Tally) -> String {
    format!("{level} {}/{}", called.hits, called.n)
}

fn p_value(p: f64) -> String {
    if p < 0.0001 { "<0.0001".into() } else { format!("{p:.4}") }
}
