//! What each record of the journal does to the ledger.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use super::item::ItemState;
use super::merges::MergedItem;
use super::summary::SummaryState;
use super::turn::{Hold, Intent, Offset, Phase};
use super::warnings::Warnings;
use super::{Ledger, PassState, Receipt, Running};
use crate::domain::counts::StopReason;
use crate::domain::is_default;
use crate::domain::outcome::{Usage, Verdict};
use crate::domain::request::TaskSpec;
use crate::store::event::{AttemptEnd, Inheritance, JournalEvent, Launch, Pass, Record, Survey};

impl Ledger {
    pub fn apply(&mut self, offset: Offset, record: Record) {
        self.updated = record.ts;
        match record.event {
            JournalEvent::RunCreated(header) => {
                self.header = header;
                self.created = record.ts;
            }
            JournalEvent::Item { index, .. } if index == self.items.len() => {
                self.items.push(ItemState::default());
                self.items[index].records.item = offset;
            }
            JournalEvent::Restamped { index, .. } => {
                self.update(&[index], |item| item.records.stamps = Some(offset))
            }
            JournalEvent::ItemFound { index, .. } => self.findings.staged.push((index, offset)),
            JournalEvent::Surveyed(survey) => self.add_survey(offset, &survey),
            JournalEvent::Inherited(inheritance) => self.inherit(offset, *inheritance),
            JournalEvent::PassStarted(pass) => self.start_pass(*pass),
            JournalEvent::PassEnded { stop_reason } => self.end_pass(stop_reason),
            JournalEvent::WorkDirCreated { name } => self.work_dirs.push(name),
            JournalEvent::Launched(launch) => self.launch(launch),
            JournalEvent::ReviewLaunched(launch) => self.launch_reviewer(&launch),
            JournalEvent::AttemptEnded(end) => self.end_attempt(offset, *end),
            JournalEvent::Requeued { indexes } => {
                self.update(&indexes, ItemState::requeue);
                self.add_to_pass(&indexes);
            }
            JournalEvent::FollowedUp { indexes, message } => {
                let message = Arc::<str>::from(message);
                self.update(&indexes, |item| item.follow_up(message.clone()));
                self.add_to_pass(&indexes);
            }
            JournalEvent::FollowUpsDropped { indexes } => {
                self.update(&indexes, ItemState::return_to_last_passed)
            }
            JournalEvent::ItemsCancelled { indexes } => self.update(&indexes, |item| {
                // An item that was queued only to be checked again keeps its result.
                if item.turn.phase != Phase::Completed {
                    item.turn.phase = Phase::Cancelled;
                }
                item.turn.intent = Some(Intent::Cancelled);
            }),
            JournalEvent::CancelAsked { indexes } => {
                self.update(&indexes, |item| item.turn.intent = Some(Intent::Cancelled))
            }
            JournalEvent::EditsApplied { merge, index, commit, has_more, is_forced, .. } => {
                let part = MergedItem { index, offset, commit, is_forced };
                for merged in self.merges.add(merge, part, has_more) {
                    self.update(&[merged.index], |item| {
                        let branch = merged.commit.as_ref().map(|commit| commit.branch.as_str());
                        item.apply(merged.offset, branch, merged.is_forced)
                    });
                }
            }
            JournalEvent::EditsHeld { index, cause, until_next_pass } => {
                let hold = if until_next_pass { Hold::UntilNextPass } else { Hold::UntilApply };
                self.update(&[index], |item| {
                    item.turn.hold = Some(hold(cause.as_str().into()));
                    if item.turn.phase == Phase::Merging {
                        item.turn.phase = Phase::Completed;
                    }
                });
            }
            JournalEvent::EditsUndone { merge, indexes, squashed } => {
                self.merges.last_id = merge;
                self.findings.is_stale = true;
                self.merges.outdate_check("Edits were undone since the last check.");
                let mut squashed: HashMap<_, _> = squashed.into_iter().collect();
                for index in indexes {
                    if let Some(branch) = self.items.get(index).and_then(ItemState::branch) {
                        self.merges.branches.remove(branch);
                    }
                    self.update(&[index], |item| item.undo(squashed.remove(&index)));
                }
            }
            JournalEvent::EditsDiscarded { indexes } => {
                if self.pass.spec.hold {
                    self.merges.outdate_check("Edits were discarded since the last check.");
                }
                self.findings.is_stale = true;
                // The call that began this pass did not ask for these files to be fixed again.
                self.findings.is_restarted = false;
                self.update(&indexes, ItemState::discard);
            }
            JournalEvent::Checked(report) => self.merges.check = report,
            JournalEvent::RoundPlanned(round) => {
                let counts = self.summary_counts();
                self.summary.add_round(round, self.items.len(), &self.pass, counts);
            }
            JournalEvent::PartsLimited { bytes } => self.summary.part_limit = Some(bytes),
            JournalEvent::CombineFailed { detail } => self.summary.dead_end = Some(detail),
            JournalEvent::HeadRecorded { indexes, git_head } => {
                let id = self.provenance.git_head_id(&git_head);
                if let PassState::Running(running) = &mut self.status.state {
                    running.git_heads.extend(indexes.into_iter().map(|index| (index, id)));
                }
            }
            JournalEvent::SlotsQueued { count } => {
                if let PassState::Running(running) = &mut self.status.state {
                    running.queued_slots = count;
                }
            }
            JournalEvent::Waiting { until } => {
                if let PassState::Running(running) = &mut self.status.state {
                    running.waiting_until = running.waiting_until.max(Some(until));
                }
            }
            JournalEvent::Detached { .. } => self.status.is_detached = true,
            JournalEvent::Acknowledged { request } => {
                self.receipts.insert(request, Receipt::Acknowledged);
            }
            JournalEvent::Declined { request } => {
                self.receipts.insert(request, Receipt::Declined);
            }
            JournalEvent::Warning { text } => self.warnings.general.insert(0, text),
            JournalEvent::Item { .. } | JournalEvent::Unknown => {}
        }
    }

    /// Ends the pass. A reader calls this too, for a pass whose owner died.
    pub fn end_pass(&mut self, stop_reason: Option<StopReason>) {
        let before = mem::replace(&mut self.status.state, PassState::Ended(stop_reason));
        if let PassState::Running(running) = before {
            for index in running.launch_times.into_keys() {
                self.add_usage(index, None, None);
            }
        }
        // An item whose follow-up was never sent gets its earlier result back.
        self.update(&Vec::from_iter(0..self.items.len()), ItemState::end_pass);
        self.summary.parts.iter_mut().for_each(|part| part.state.end_pass());
    }

    /// Changes items or parts. Every change to a result comes through here, so none can leave the
    /// summary looking current.
    fn update(&mut self, indexes: &[usize], mut change: impl FnMut(&mut ItemState)) {
        for &index in indexes {
            if let Some(item) = self.items.get_mut(index) {
                let before = item.result_version();
                change(item);
                if item.result_version() != before {
                    self.summary.note_changed_result(index);
                }
            } else if let Some(part) = self.summary.parts.get_mut(index - self.items.len()) {
                change(&mut part.state);
            }
        }
    }

    fn add_survey(&mut self, offset: Offset, survey: &Survey) {
        for (index, at) in mem::take(&mut self.findings.staged) {
            if index == self.items.len() {
                // The parts of a summary had the indexes that further items now take.
                self.summary = SummaryState::default();
                self.items.push(ItemState::default());
                self.findings.found_at.insert(index, offset);
            }
            if let Some(item) = self.items.get_mut(index) {
                item.records.item = at;
                self.findings.stated_at.insert(index, offset);
            }
        }
        self.update(&survey.due, ItemState::reopen);
        self.findings.add_survey(offset, survey);
    }

    fn start_pass(&mut self, mut pass: Pass) {
        self.findings.start_pass(self.is_running() || self.was_cut_short());
        if !self.pass.only_combines {
            self.status.earlier_stop_reason = self.stop_reason();
        }
        // A finished summary is asked for again only with another instruction, agent or items.
        self.summary.is_stale |= pass.only_combines && self.summary.is_current(&self.pass);
        self.end_pass(None);
        self.status.state = PassState::Running(Running::default());
        self.status.is_detached = false;
        self.status.resets_at = None;
        self.status.verify_has_passed &=
            pass.spec.verify == self.pass.spec.verify && pass.overrides.verify.is_none();
        self.override_items(&pass);
        self.update(&pass.merging, |item| {
            item.turn.phase = Phase::Merging;
            item.turn.intent = None;
        });
        if !pass.only_combines {
            self.warnings = Warnings::default();
        }
        pass.warnings.iter().for_each(|text| self.warnings.add_general(text));
        // Nothing turns `hold` off, so edits that were to be held never land unasked.
        pass.spec.hold |= self.pass.spec.hold;
        if pass.spec != self.pass.spec {
            self.overrides.on_new_run_spec(&pass.spec);
        }
        if pass.spec != self.pass.spec || pass.setups != self.pass.setups {
            self.settings_ids.clear();
        }
        self.pass = pass;
    }

    fn override_items(&mut self, pass: &Pass) {
        let new = pass.overrides.clone().item_part();
        if is_default(&new) {
            return;
        }
        let mut replacements = HashMap::new();
        for (_, item) in self.items.iter_mut().enumerate().filter(|(at, _)| pass.covers(*at)) {
            if new.task.is_some() {
                item.restart_conversation();
            }
            // What is sent for all items is in the run's spec, and only has to replace their own.
            if !pass.only.is_empty() || item.overrides.is_some() {
                let id = replacements.entry(item.overrides).or_insert_with(|| {
                    let own = item.overrides.map(|id| self.overrides.get(id).clone());
                    let own = own.unwrap_or_default().overridden_by(new.clone());
                    self.overrides.add(own, &self.pass.spec)
                });
                item.overrides = Some(*id);
            }
        }
    }

    /// If the pass is cut short, these items are resumed with it.
    fn add_to_pass(&mut self, indexes: &[usize]) {
        let new: Vec<_> = indexes.iter().copied().filter(|at| !self.pass.covers(*at)).collect();
        if !new.is_empty() {
            self.pass.only.extend(new);
            self.pass.only.sort_unstable();
        }
    }

    fn inherit(&mut self, offset: Offset, inheritance: Inheritance) {
        let agent = self.provenance.agent_id(&inheritance.process);
        let Some(item) = self.items.get_mut(inheritance.index) else { return };
        item.turn.origin.agent = agent;
        item.records.inheritance = Some(offset);
        if !is_default(&inheritance.overrides) {
            item.overrides = Some(self.overrides.add(inheritance.overrides, &self.pass.spec));
        }
    }

    fn launch(&mut self, Launch { index, process, joins, .. }: Launch) {
        self.subagents += usize::from(!joins);
        let number = self.subagents as u32;
        let agent = self.provenance.agent_id(&process);
        let node = process.node.map(|name| self.provenance.node_id(&name));
        if let Some(item) = self.items.get(index) {
            if let Some(id) = agent
                && (item.attempts == 0 || item.turn.origin.agent != agent)
            {
                self.provenance.agents[id as usize].items += 1;
            }
            self.summary.note_changed_result(index);
            self.findings.note_launch();
        }
        self.update(&[index], |item| {
            item.launch();
            item.turn.origin.process = number;
            item.turn.origin.node = node;
            item.turn.origin.agent = agent.or(item.turn.origin.agent);
        });
        if let PassState::Running(running) = &mut self.status.state {
            running.waiting_until = None;
            running.launch_times.insert(index, self.updated);
        }
    }

    fn launch_reviewer(&mut self, Launch { index, process, .. }: &Launch) {
        self.subagents += 1;
        let agent = self.provenance.agent_id(process);
        self.update(&[*index], ItemState::launch_reviewer);
        if let PassState::Running(running) = &mut self.status.state {
            running.waiting_until = None;
            running.launch_times.insert(*index, self.updated);
            running.reviewers.insert(*index, agent);
        }
    }

    fn end_attempt(&mut self, offset: Offset, end: AttemptEnd) {
        let index = end.index;
        if self.item_or_part(index).is_none() {
            return;
        }
        let (launched, reviewer) = match &mut self.status.state {
            PassState::Running(running) => {
                (running.launch_times.remove(&index), running.reviewers.remove(&index).flatten())
            }
            PassState::Ended(_) => (None, None),
        };
        let is_unknown = launched.is_some() && end.outcome.hides_usage();
        self.add_usage(index, reviewer, if is_unknown { None } else { Some(end.outcome.usage) });

        let seconds = launched.map_or(0.0, |at| self.updated.duration_since(at).as_secs_f32());
        let settings = self.settings_id(index, end.replaces_verdict);
        let own = self.running().and_then(|running| running.git_heads.get(&index).copied());
        let git_head = own.unwrap_or_else(|| self.provenance.git_head_id(&self.pass.git_head));
        let is_held = self.pass.spec.hold || self.merges_at_end();
        self.findings.is_stale |= end.outcome.has_edits()
            && (end.replaces_verdict || end.outcome.verdict == Verdict::Completed);
        self.update(&[index], |item| {
            item.end_attempt(offset, &end, is_held);
            item.turn.origin.seconds += seconds.max(0.0);
            item.turn.origin.settings = Some(settings);
            if !end.replaces_verdict {
                item.turn.origin.git_head = git_head;
            }
        });

        self.status.resets_at = self.status.resets_at.max(end.outcome.plan_resets_at);
        let is_item = index < self.items.len();
        match &end.outcome.verdict {
            Verdict::Completed if is_item => {
                self.status.verify_has_passed = true;
                if is_held && end.outcome.has_edits() {
                    self.merges.outdate_passed_check("Edits were made since the last check.");
                }
            }
            Verdict::Failed(failure) => {
                self.status.resets_at = self.status.resets_at.max(failure.resets_at)
            }
            _ => {}
        }
        if let Some(answerer) = end.outcome.answered_by {
            self.provenance.add_answerer(answerer);
        }
        for warning in end.outcome.warnings {
            self.warnings.add(is_item.then_some(index), &warning);
        }
    }

    /// The id of the settings under which the item has got its result.
    fn settings_id(&mut self, index: usize, replaces_verdict: bool) -> u32 {
        let overrides = self.items.get(index).and_then(|item| item.overrides);
        if replaces_verdict && let Some(earlier) = self.settings_of(index) {
            // The answer is still to the question that was asked then, whatever is asked now.
            let TaskSpec { task, agent, model, result_schema, .. } = earlier.spec.clone();
            let spec =
                TaskSpec { task, agent, model, result_schema, ..self.spec_for(index).clone() };
            return self.provenance.settings_id(&spec, &self.pass.setups);
        }
        *self.settings_ids.entry(overrides).or_insert_with(|| {
            let spec = overrides.map_or(&self.pass.spec, |id| self.overrides.spec(id));
            self.provenance.settings_id(spec, &self.pass.setups)
        })
    }

    fn add_usage(&mut self, index: usize, reviewer: Option<u32>, usage: Option<Usage>) {
        let Some(item) = self.item_or_part(index) else { return };
        if let Some((agent, usage)) = reviewer.or(item.turn.origin.agent).zip(usage) {
            self.provenance.agents[agent as usize].usage.add(usage);
        }
        self.update(&[index], |item| item.usage.add(usage));
        self.usage.add(usage);
    }
}
