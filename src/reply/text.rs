//! The reply as text.

use std::collections::HashMap;

use super::agents::AgentLine;
use super::findings::FindingCounts;
use super::{Reply, warnings};
use crate::domain::changes::Edits;
use crate::domain::review::Review;
use crate::domain::text::{counted, list, one_line, printable, ranges};
use crate::domain::{is_default, wire_name};
use crate::store::ledger::Ledger;
use crate::store::views::results::ItemResult;
use crate::store::views::summary::Summary;

const NAMES_BYTES: usize = 200;

impl Reply {
    pub fn text(&self) -> String {
        let mut lines = self.header();
        lines.extend(self.summary.as_ref().map(summary_text));
        lines.push(String::new());
        lines.extend(self.alike_items().iter().map(|alike| self.items_text(alike)));
        lines.push(String::new());
        lines.extend(self.results_file.iter().map(|path| format!("Full results: {path}")));
        lines.push(format!("Next: {}", self.next));
        lines.join("\n")
    }

    /// Items that said the same stand together, where the first of them is.
    fn alike_items(&self) -> Vec<Vec<&ItemResult>> {
        let mut groups = Vec::<Vec<_>>::new();
        let mut places = HashMap::new();
        for item in &self.items {
            let own = self.digests.get(&item.index);
            let place = own.map_or(groups.len(), |own| *places.entry(own).or_insert(groups.len()));
            groups.resize_with(groups.len().max(place + 1), Vec::new);
            groups[place].push(item);
        }
        groups
    }

    fn items_text(&self, alike: &[&ItemResult]) -> String {
        let Some(&first) = alike.first() else { return String::new() };
        let is_above = |detail: &mut String| {
            self.failures.iter().any(|group| group.detail == printable(detail))
        };
        let mut shown = first.clone();
        shown.detail.take_if(is_above);
        if alike.len() > 1 {
            let names: Vec<_> = alike.iter().map(|item| one_line(&item.item, 60)).collect();
            shown.item = format!("the same for {}", list(&names, NAMES_BYTES));
        }
        let indexes: Vec<_> = alike.iter().map(|item| item.index).collect();
        item_text(&ranges(&indexes).join(", "), &shown)
    }

    /// Counts, agents, failures and warnings.
    pub fn header(&self) -> Vec<String> {
        let run = &self.run;
        let stop =
            run.stop_reason.map(|reason| format!(" ({})", wire_name(reason))).unwrap_or_default();
        let stop = stop + if run.detached { ", detached" } else { "" };
        let mut lines = vec![
            format!("{}; description variant: {}", run.counts, self.description_variant),
            format!("Run {} {}{stop}. Files: {}.", run.run_id, wire_name(run.state), self.files),
        ];
        lines.extend(self.agents.iter().map(AgentLine::text));
        if self.is_batched {
            lines.push(format!("Subagents started: {}.", run.counts.subagents));
        }
        lines.extend(
            run.waiting_until
                .map(|until| format!("The account is spent. The run waits until {until}.")),
        );
        lines.extend(self.source.iter().map(|source| format!("Source: {source}.")));
        lines.extend(self.base.iter().map(|base| format!("Base: {base}.")));
        lines.extend(self.verify_all.iter().map(|check| {
            format!("verify_all: {}\n{}", wire_name(check.status), indented(&check.detail))
        }));
        lines.extend(self.findings.iter().map(|FindingCounts { start, now, rounds }| {
            format!(
                "Findings: {start} at the start, {now} now, after {}.",
                counted(*rounds, "round")
            )
        }));
        lines.extend(self.findings_left.iter().map(|left| indented(left)));
        lines.extend(
            self.branches
                .iter()
                .map(|it| format!("Branch {}: {}.", it.name, counted(it.commits, "commit"))),
        );
        lines.extend((self.more_branches > 0).then(|| {
            format!("Further branches: {}; results_file has each item's.", self.more_branches)
        }));
        lines.extend(self.tally.lines());
        lines.extend(self.output_file.iter().map(|path| format!("Output file: {path}")));
        lines.extend((!is_default(&self.usage)).then(|| format!("Usage: {}.", self.usage)));
        lines.extend(self.forecast.as_ref().map(ToString::to_string));
        lines.extend(self.failures.iter().map(|group| {
            let more = if group.count > group.indexes.len() { " and more" } else { "" };
            format!(
                "Failed, {}: {} {:?}{more}\n{}",
                wire_name(group.reason),
                group.count,
                group.indexes,
                indented(&group.detail)
            )
        }));
        lines.extend(self.warnings.iter().enumerate().map(|(at, text)| {
            let is_note = (at == 0 && self.note.is_some()) || text == warnings::ABOUT_REUSE;
            format!("{}: {}", if is_note { "Note" } else { "Warning" }, one_line(text, usize::MAX))
        }));
        lines
    }
}

pub fn summary_text(summary: &Summary) -> String {
    let Summary { status, covers, launched, .. } = summary;
    let facts = [
        summary.reason.map(|reason| format!(" ({})", wire_name(reason))),
        (*covers > 0).then(|| format!(", of {}", counted(*covers, "item"))),
        (*launched > 0).then(|| format!(", launched {launched}")),
        summary.stale.then(|| ", stale: it is older than a retry or follow-up".into()),
        summary.truncated.then(|| ", truncated".into()),
        summary.file.as_ref().map(|path| format!("; all of it is in {}", path.display())),
    ];
    let heading = format!(
        "Summary: {}{}",
        wire_name(status),
        facts.into_iter().flatten().collect::<String>()
    );
    let body = summary.detail.iter().chain([&summary.answer]).filter(|text| !text.is_empty());
    std::iter::once(heading).chain(body.map(|text| indented(text))).collect::<Vec<_>>().join("\n")
}

fn item_text(indexes: &str, item: &ItemResult) -> String {
    let reason = item.reason.map(|reason| format!(" ({})", wire_name(reason))).unwrap_or_default();
    let cut = if item.truncated { " (truncated)" } else { "" };
    let turn = (item.turns > 1).then(|| format!("turn {}", item.turns));
    let seconds = item.seconds.map(|seconds| format!("{seconds} s"));
    let usage = (!is_default(&item.usage)).then(|| item.usage.to_string());
    let agent = item.agent.as_ref().map(|agent| format!("by {}", one_line(agent, 80)));
    let reused = item.reused.then(|| "reused".to_owned());
    let earlier = item.earlier_task.then(|| "earlier task".to_owned());
    let kept = item.earlier_turn.then(|| "with an earlier turn's answer".to_owned());
    let silenced = (item.suppressions > 0).then(|| counted(item.suppressions, "suppression"));
    let facts =
        [agent, reused, earlier, turn, kept, silenced, seconds, usage].into_iter().flatten();
    let facts: String = facts.map(|fact| format!(", {fact}")).collect();
    let heading = format!(
        "[{indexes}] {}{reason}{cut}{facts}: {}",
        wire_name(item.status),
        one_line(&item.item, usize::MAX)
    );
    let result = item.result.as_ref().map(ToString::to_string);
    let files = item.changed_files.as_ref().map(|files| match files.is_empty() {
        true if item.edits == Some(Edits::Discarded) => "Edits discarded.".to_owned(),
        true => "Edits: none; no files changed.".to_owned(),
        false => format!("Edits {}: {}", wire_name(item.edits), files.join(", ")),
    });
    let patch = item.patch_file.as_ref().map(|path| format!("Patch: {path}"));
    let patch =
        if matches!(item.edits, Some(Edits::Applied | Edits::Committed)) { None } else { patch };
    // A rejection's reason is in the failure's detail.
    let review = item.review.as_ref().filter(|review| review.approve).map(Review::line);
    let body = [&item.activity, &item.detail, &result]
        .into_iter()
        .flatten()
        .chain([&item.answer])
        .chain([&review, &files, &patch, &item.diff].into_iter().flatten());
    let body = body.filter(|text| !text.is_empty());
    std::iter::once(heading).chain(body.map(|text| indented(text))).collect::<Vec<_>>().join("\n")
}

/// A subagent's text never starts a line, so it cannot pass for the server's own.
fn indented(text: &str) -> String {
    format!("  {}", printable(text).replace('\n', "\n  "))
}

pub fn file_access(ledger: &Ledger) -> String {
    let pass = &ledger.pass;
    if pass.spec.edit {
        let kinds = [
            Edits::Applied,
            Edits::Committed,
            Edits::Held,
            Edits::Undone,
            Edits::Unchanged,
            Edits::NotApplied,
            Edits::Discarded,
        ];
        let counted = kinds
            .map(|edits| (ledger.with_edits(edits).len(), wire_name(edits)))
            .into_iter()
            .filter(|(count, _)| *count > 0);
        let counts: String = counted.map(|(count, name)| format!("; {count} {name}")).collect();
        return format!("could change, through private workspaces{counts}");
    }
    match (&pass.base, &pass.spec.verify) {
        (Some(_), _) => "a read-only run in throwaway workspaces, from which nothing is merged",
        (None, Some(_)) => "a read-only run, but verify ran in the project itself",
        _ if pass.agents.iter().any(|agent| agent.access.is_none()) => {
            "a read-only run, enforced wherever the agent is confined"
        }
        _ => "read-only, none could change",
    }
    .into()
}
