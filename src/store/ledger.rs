//! A run's state, folded from its journal. The owner and every reader use this one fold,
//! so their counts cannot differ. It keeps offsets in place of text, to stay small.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;

use super::combining::Combining;
pub use super::entry::{Entry, Phase, Standing};
use super::event::{AttemptEnd, Event, Header, Launch, Pass, Record};
use super::landings::MergePart;
use super::provenance::{Tally, Terms};
use super::turns::Turns;
use crate::domain::check::CheckReport;
use crate::domain::counts::{Counts, RunState, Status, StopReason};
use crate::domain::is_default;
use crate::domain::outcome::{Answerer, Reason, Usage, Verdict};
use crate::domain::position::Position;
use crate::domain::request::TaskSpec;
use crate::domain::text::{list, shorten};

const MAX_WARNINGS: usize = 20;
const MAX_ANSWERERS: usize = 40;

#[derive(Debug, Default)]
pub struct Ledger {
    pub header: Header,
    /// The latest pass.
    pub pass: Pass,
    pub entries: Vec<Entry>,
    pub usage: Usage,
    has_unknown_usage: bool,
    pub combining: Combining,
    /// Processes started.
    subagents: usize,
    /// One for each agent and model that was launched.
    pub tallies: Vec<Tally>,
    pub(super) terms: Vec<Terms>,
    /// The first few that differ.
    pub answerers: Vec<Answerer>,
    pub warnings: Vec<String>,
    pub stop_reason: Option<StopReason>,
    /// That of the pass before the latest.
    pub earlier_stop_reason: Option<StopReason>,
    /// The latest time that a provider named in this pass for a spent account.
    pub resets_at: Option<Timestamp>,
    pub is_running: bool,
    /// Of the latest pass.
    pub is_detached: bool,
    pub waiting_until: Option<Timestamp>,
    /// The requests that this pass's owner has dealt with.
    pub acknowledged: Vec<String>,
    pub declined: Vec<String>,
    /// When each running attempt was launched.
    pub launch_times: HashMap<usize, Timestamp>,
    /// For items that have had a follow-up.
    pub(super) turns: HashMap<usize, Turns>,
    pub queued_slots: usize,
    /// The latest pass's `verify` has passed for some item, so it can be run.
    pub verify_has_passed: bool,
    nodes: Vec<String>,
    /// The id of the last merge into the user's files.
    pub last_merge: String,
    /// The records so far of a merge of several items.
    pub(super) merging: Vec<MergePart>,
    pub check: CheckReport,
    /// Why edits that were to land were last held.
    pub hold_cause: Option<String>,
    /// What retries have sent for single items.
    pub(super) corrections: HashMap<usize, TaskSpec>,
    pub(super) inherited_at: HashMap<usize, u64>,
    pub(super) restamped_at: HashMap<usize, u64>,
    positions: Vec<Position>,
    pub created: Timestamp,
    pub updated: Timestamp,
}

impl Ledger {
    pub fn apply(&mut self, offset: u64, record: Record) {
        self.updated = record.ts;
        match record.event {
            Event::RunCreated(header) => {
                (self.header, self.created, self.is_running) = (header, record.ts, true);
            }
            Event::Item { index, .. } if index == self.entries.len() => {
                self.entries.push(Entry { item_at: offset, ..Entry::default() })
            }
            Event::Restamped { index, .. } => _ = self.restamped_at.insert(index, offset),
            Event::Inherited(inheritance) => self.inherit(offset, *inheritance),
            Event::PassStarted(pass) => self.start_pass(*pass),
            Event::SlotsQueued { count } => self.queued_slots = count,
            Event::Launched(launch) => self.launch(launch),
            Event::AttemptEnded(end) => self.end_attempt(offset, *end),
            Event::RoundPlanned(round) => self.combining.plan(round, self.counts()),
            Event::CombineFailed { detail } => self.combining.dead_end = Some(detail),
            Event::EditsApplied { merge, index, has_more, is_forced, .. } => {
                self.note_applied(MergePart { merge, index, offset, is_forced }, has_more)
            }
            Event::EditsHeld { index, cause } => self.note_held(index, cause),
            Event::Checked(report) => self.check = report,
            Event::ItemsCancelled { indexes } => self.change_each(&indexes, |entry| {
                (entry.phase, entry.is_unwanted) = (Phase::Cancelled, true)
            }),
            Event::CancelAsked { indexes } => {
                self.change_each(&indexes, |entry| entry.is_unwanted = true)
            }
            Event::EditsUndone { merge, indexes, squashed } => {
                self.last_merge = merge;
                self.note_undone(offset, &indexes, &squashed);
            }
            Event::EditsDiscarded { indexes } => self.note_discarded(&indexes),
            Event::FollowedUp { indexes, .. } => {
                indexes.into_iter().for_each(|index| self.follow_up(index, offset))
            }
            Event::FollowUpsDropped { indexes } => {
                indexes.into_iter().for_each(|index| self.drop_follow_ups(index))
            }
            Event::Requeued { indexes } => {
                indexes.into_iter().for_each(|index| self.requeue(index))
            }
            Event::Detached { .. } => self.is_detached = true,
            Event::Waiting { until } => self.waiting_until = self.waiting_until.max(Some(until)),
            Event::Acknowledged { request } => self.acknowledged.push(request),
            Event::Declined { request } => self.declined.push(request),
            Event::Warning { text } => self.warnings.insert(0, text),
            Event::PassEnded { stop_reason } => self.close(stop_reason),
            Event::Item { .. } | Event::Unknown => {}
        }
    }

    fn start_pass(&mut self, pass: Pass) {
        self.resets_at = None;
        if !self.pass.only_combines {
            self.earlier_stop_reason = self.stop_reason;
        }
        // A finished summary is asked for again only with another instruction or agent.
        self.combining.is_stale |= pass.only_combines && self.has_current_summary();
        self.close(None);
        self.is_detached = false;
        if pass.corrections.task.is_some() {
            self.forget_follow_ups(|index| pass.only.is_empty() || pass.only.contains(&index));
        }
        self.verify_has_passed &=
            pass.work.verify == self.pass.work.verify && pass.corrections.verify.is_none();
        self.change_each(&pass.merging, |entry| {
            (entry.phase, entry.is_unwanted) = (Phase::Merging, false)
        });
        self.change_each(&pass.reopens, |entry| entry.is_unwanted = false);
        if !is_default(&pass.corrections) {
            for index in &pass.only {
                self.corrections.entry(*index).or_default();
            }
            let is_meant =
                |index: &usize| pass.only.is_empty() || pass.only.binary_search(index).is_ok();
            for (_, own) in self.corrections.iter_mut().filter(|(index, _)| is_meant(index)) {
                *own = std::mem::take(own).overridden_by(pass.corrections.clone());
            }
        }
        if self.positions.last() != Some(&pass.position) {
            self.positions.push(pass.position.clone());
        }
        if pass.only_combines {
            pass.warnings.iter().for_each(|text| self.warn(text.clone()));
        } else {
            (self.warnings, self.hold_cause) = (pass.warnings.clone(), None);
        }
        (self.pass, self.is_running) = (pass, true);
        self.pass.reopens.clone().into_iter().for_each(|index| self.resend(index));
    }

    fn change_each(&mut self, indexes: &[usize], change: fn(&mut Entry)) {
        for index in indexes {
            self.entries.get_mut(*index).into_iter().for_each(change);
        }
    }

    /// An item, or a part of a summary.
    pub fn entry(&self, index: usize) -> Option<&Entry> {
        self.entries.get(index).or_else(|| Some(&self.part(index)?.entry))
    }

    pub(super) fn entry_mut(&mut self, index: usize) -> Option<&mut Entry> {
        match index.checked_sub(self.entries.len()) {
            Some(part) => Some(&mut self.combining.parts.get_mut(part)?.entry),
            None => self.entries.get_mut(index),
        }
    }

    fn launch(&mut self, Launch { index, process, joins, .. }: Launch) {
        self.begin_turn(index);
        self.subagents += usize::from(!joins);
        self.combining.is_stale |= index < self.entries.len();
        self.count_launch(index, &process);
        let (node, number) = (process.node.and_then(|name| self.number_of(name)), self.subagents);
        let Some(entry) = self.entry_mut(index) else { return };
        (entry.node, entry.process) = (node, number as u32);
        (entry.is_restored, entry.is_reused) = (false, false);
        (entry.phase, entry.attempts) = (Phase::Running, entry.attempts.saturating_add(1));
        self.waiting_until = None;
        self.launch_times.insert(index, self.updated);
    }

    fn end_attempt(&mut self, offset: u64, end: AttemptEnd) {
        if !end.amends && end.outcome.verdict != Verdict::Cancelled {
            self.begin_turn(end.index);
        }
        let launched = self.launch_times.remove(&end.index);
        if launched.is_some() && end.outcome.hides_usage() {
            self.note_unknown_usage(end.index);
        }
        let took = launched.map_or(0.0, |at| self.updated.duration_since(at).as_secs_f32());
        let Some(entry) = self.entry_mut(end.index) else { return };
        (entry.phase, entry.last_end_at) = (Phase::after(&end), Some(offset));
        entry.seconds += took.max(0.0);
        entry.usage.add(end.outcome.usage);
        entry.usage.partial |= entry.has_unknown_usage && entry.usage.cost_usd.is_some();
        self.usage.add(end.outcome.usage);
        self.usage.partial |= self.has_unknown_usage && self.usage.cost_usd.is_some();
        self.count_usage(end.index, end.outcome.usage);
        let resets_at = end.outcome.failure().and_then(|failure| failure.resets_at);
        self.resets_at = self.resets_at.max(resets_at);
        let name = match end.index < self.entries.len() {
            true => {
                self.end_item(offset, &end);
                format!("item {}", end.index)
            }
            false => "combine".into(),
        };
        let is_new =
            |it: &Answerer| self.answerers.len() < MAX_ANSWERERS && !self.answerers.contains(it);
        let answerer = end.outcome.answered_by.filter(is_new);
        self.answerers.extend(answerer);
        for warning in end.outcome.warnings {
            self.warn(format!("{name}: {warning}"));
        }
    }

    fn end_item(&mut self, offset: u64, end: &AttemptEnd) {
        let is_to_merge = end.outcome.has_edits() && !self.holds_edits_of(end.index);
        let has_passed = end.outcome.verdict == Verdict::Completed;
        if has_passed && end.outcome.has_edits() && !is_to_merge {
            self.note_new_held_edits();
        }
        let is_follow_up = self.turns_of(end.index) > 1 || self.entries[end.index].has_held_turn;
        let terms = self.current_terms(end.index);
        self.combining.is_stale = true;
        let is_conflict = end.outcome.failure().is_some_and(|it| it.reason == Reason::Conflict);
        let is_in_the_way = end.amends && is_conflict && self.holds_edits_of(end.index);
        let entry = &mut self.entries[end.index];
        // The whole patch passed, and can land once the user has cleared its way.
        entry.has_held_turn &= !is_in_the_way;
        (entry.terms, entry.is_reused, entry.rung) = (Some(terms), end.reused, end.rung);
        if has_passed {
            entry.phase = if is_to_merge { Phase::Merging } else { Phase::Completed };
            // A disk that was full for a moment may have refused the record of the launch.
            entry.attempts = entry.attempts.max(end.attempt);
            self.verify_has_passed = true;
        }
        if !end.amends {
            entry.position =
                u16::try_from(self.positions.len().saturating_sub(1)).unwrap_or(u16::MAX);
            entry.is_undone &= entry.has_held_turn && !has_passed;
        }
        // A follow-up that never reached its workspace leaves the earlier turn's edits as they were.
        if end.outcome.changes.is_some() || !is_follow_up {
            entry.has_edits = end.outcome.changes.as_ref().map(|_| end.outcome.has_edits());
            (entry.changes_at, entry.is_discarded) = (entry.has_edits.map(|_| offset), false);
        }
    }

    fn note_unknown_usage(&mut self, index: usize) {
        let Some(entry) = self.entry_mut(index) else { return };
        (entry.has_unknown_usage, entry.usage.partial) = (true, entry.usage.cost_usd.is_some());
        (self.has_unknown_usage, self.usage.partial) = (true, self.usage.cost_usd.is_some());
    }

    /// Makes it a part of the pass that is under way.
    pub(super) fn requeue(&mut self, index: usize) {
        self.resend(index);
        let Some(entry) = self.entries.get_mut(index) else { return };
        (entry.phase, entry.is_reused, entry.is_unwanted) = (Phase::Pending, false, false);
        self.combining.is_stale = true;
        if let Err(at) = self.pass.only.binary_search(&index)
            && !self.pass.only.is_empty()
        {
            self.pass.only.insert(at, index);
        }
    }

    /// What is to be done with one item.
    pub fn work_for(&self, index: usize) -> Cow<'_, TaskSpec> {
        match self.corrections.get(&index) {
            Some(own) => Cow::Owned(self.pass.work.clone().overridden_by(own.clone())),
            None => Cow::Borrowed(&self.pass.work),
        }
    }

    pub fn corrections_of(&self, index: usize) -> Option<&TaskSpec> {
        self.corrections.get(&index)
    }

    pub fn holds_edits_of(&self, index: usize) -> bool {
        self.pass.work.hold || self.corrections.get(&index).is_some_and(|own| own.hold)
    }

    /// Where the project stood when the item's last attempt began.
    pub fn position_of(&self, index: usize) -> Position {
        let known = self
            .entries
            .get(index)
            .and_then(|entry| self.positions.get(usize::from(entry.position)));
        known.cloned().unwrap_or_default()
    }

    fn number_of(&mut self, node: String) -> Option<u16> {
        let known = self.nodes.iter().position(|name| *name == node);
        let number = u16::try_from(known.unwrap_or(self.nodes.len())).ok()?;
        self.nodes.extend(known.is_none().then_some(node));
        Some(number)
    }

    pub fn node_of(&self, index: usize) -> Option<&str> {
        Some(self.nodes.get(usize::from(self.entries.get(index)?.node?))?)
    }

    /// Such as "2 slots queued; on n1: 0, 3; on n2: 1".
    pub fn placement(&self) -> Option<String> {
        let mut by_node: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        let entries = self.entries.iter().enumerate().take_while(|_| !self.nodes.is_empty());
        for (index, _) in entries.filter(|(_, entry)| entry.phase == Phase::Running) {
            by_node
                .entry(self.node_of(index).unwrap_or("this machine"))
                .or_default()
                .push(index.to_string());
        }
        let queued = match self.queued_slots {
            0 => None,
            1 => Some("1 slot queued".to_owned()),
            count => Some(format!("{count} slots queued")),
        };
        let placed =
            by_node.iter().map(|(node, indexes)| format!("on {node}: {}", list(indexes, 60)));
        let parts: Vec<String> = queued.into_iter().chain(placed).collect();
        (!parts.is_empty()).then(|| shorten(&parts.join("; "), 600).into_owned())
    }

    fn warn(&mut self, text: String) {
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&text) {
            self.warnings.push(text);
        }
    }

    /// Ends the pass. Whatever was still under way did not finish.
    pub(super) fn close(&mut self, stop_reason: Option<StopReason>) {
        (self.is_running, self.stop_reason, self.queued_slots) = (false, stop_reason, 0);
        self.waiting_until = None;
        for index in std::mem::take(&mut self.launch_times).into_keys() {
            self.note_unknown_usage(index);
        }
        let parts = self.combining.parts.iter_mut().map(|part| &mut part.entry);
        self.entries.iter_mut().chain(parts).for_each(Entry::close);
        self.close_turns();
    }

    pub fn state(&self) -> RunState {
        match (self.is_running, self.stop_reason) {
            (true, _) => RunState::Running,
            (false, Some(_)) => RunState::Stopped,
            (false, None) => RunState::Finished,
        }
    }

    /// Stopped from outside, so that an identical call picks it up again.
    pub fn was_cut_short(&self) -> bool {
        matches!(self.stop_reason, Some(StopReason::Cancelled | StopReason::Interrupted))
    }

    /// Whether the item is running, or waits for its first launch in a pass that is.
    pub fn is_under_way(&self, index: usize) -> bool {
        let is_in_pass = self.pass.only.is_empty() || self.pass.only.binary_search(&index).is_ok();
        match self.entries.get(index).map(Entry::status) {
            Some(Status::Running) => true,
            Some(Status::Pending) => self.is_running && is_in_pass && !self.pass.only_combines,
            _ => false,
        }
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts { subagents: self.subagents, ..Counts::default() };
        for entry in &self.entries {
            counts.add(entry.status(), entry.attempts > 0);
            counts.reused += usize::from(entry.is_reused);
        }
        counts
    }
}
