//! The subagent's process, from launch to a verdict, with the conversation that it resumes and leaves.

mod conversation;
mod driver;
mod live_tail;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::debug;

use self::conversation::{CliFiles, Conversation};
pub use self::driver::MAX_ANSWER_BYTES;
use self::driver::{Driver, MAX_STORED_STREAM_BYTES};
use super::confinement::Confinement;
use super::masked_output::MaskedOutput;
use super::mcp::Keeper;
use super::protocol::{Finished, Job, JobEvent, JobKind, Resumption, notify};
use super::reads::ReadTracker;
use super::relay::{BudgetTracker, Relay, Traffic};
use super::supervisor::{Ending, Running, Sink, Supervisor};
use super::verdict::{self, AgentRun, interrupted, with_tail};
use crate::agent::launch::{Invocation, Launch, ResumedSession};
use crate::agent::parse::opencode_session::{self, Turn};
use crate::agent::parse::{Format, Parsed, model_calls};
use crate::agent::pricing::Pricing;
use crate::agent::provider::{estimate, response_tail};
use crate::agent::spec::AgentSpec;
use crate::agent::transcript::{Files, is_id};
use crate::domain::head_tail::CapturedText;
use crate::domain::mask::Masker;
use crate::domain::outcome::{
    AnsweringModel, Cause, Failure, Outcome, Output, Reason, Usage, Verdict,
};
use crate::domain::reads::Reads;
use crate::domain::text::{cut_middle, one_line};
use crate::domain::{cannot_do, schema};
use crate::sys::confine::Sandbox;
use crate::sys::files;

const MAX_STORED_EXCHANGES: usize = 1000;
const OPENCODE_FILE: &str = "session.json";

pub struct Subagent<'a> {
    pub job: &'a Job,
    pub agent: &'a AgentSpec,
    pub invocation: Invocation<'a>,
    pub confinement: &'a Confinement,
    pub masker: &'a Arc<Masker>,
    pub timeout: Duration,
    /// Absent if the job's conversation is not kept.
    pub store: Option<&'a ConversationStore<'a>>,
}

/// Where an item's conversation is kept, and which one this attempt may resume.
pub struct ConversationStore<'a> {
    pub run_dir: &'a Path,
    /// The copy of the project that the subagent works in.
    pub tree: PathBuf,
    pub resumption: Option<Resumption>,
}

/// The result of one launch of the CLI.
struct Launched {
    finished: Finished,
    has_called_a_tool: bool,
}

impl Subagent<'_> {
    /// A CLI that will not resume gets the replay instead, unless that would repeat some work.
    pub fn run(&self, supervisor: &mut Supervisor) -> io::Result<Finished> {
        let Some((earlier, message)) = self.load_conversation() else {
            return Ok(self.launch(None, true, supervisor)?.finished);
        };
        let session = earlier.session.as_deref();
        let invocation = Invocation {
            prompt: message,
            earlier: earlier.files.keys().next().map(|file| ResumedSession { session, file }),
            ..self.invocation
        };
        let began = Instant::now();
        let Launched { finished, has_called_a_tool } =
            Subagent { invocation, ..*self }.launch(Some(&earlier), true, supervisor)?;
        let failure = match resume_failure(&finished.outcome) {
            Some(failure) if !has_called_a_tool => failure,
            _ => return Ok(finished),
        };
        debug!("the conversation could not be resumed, so it is replayed");
        let timeout = self.timeout.saturating_sub(began.elapsed());
        let mut replayed = Subagent { timeout, ..*self }.launch(None, false, supervisor)?.finished;
        let mut cause = failure.detail.clone();
        self.masker.mask(&mut cause);
        replayed.outcome.usage.add(finished.outcome.usage);
        replayed.outcome.warnings.push(format!(
            "its conversation could not be resumed, so it was replayed: {}",
            one_line(&cause, 300)
        ));
        Ok(replayed)
    }

    /// Only an attempt's first launch is reported, since the server counts each report.
    fn launch(
        &self,
        earlier: Option<&Conversation>,
        is_first: bool,
        supervisor: &mut Supervisor,
    ) -> io::Result<Launched> {
        let Self { job, agent, ref invocation, masker, timeout, .. } = *self;
        let is_spent = supervisor.inbox.budget_is_spent.clone();
        let budget = BudgetTracker { allowance: job.allowance, is_spent };
        let pricing = agent.pricing(invocation.model);
        let relay =
            Relay::open(agent, invocation.model, invocation.env, masker, &budget, &pricing)?;
        let is_relayed = relay.is_some();
        let mut launched = relay.as_ref().map_or(agent, |relay| &relay.agent).clone();
        launched.builtin_settings.allowance = job.allowance;
        launched.builtin_settings.pricing = pricing.clone();
        // The built-in agent's file tools reach nothing outside its working folder.
        let inside = invocation.hidden.iter().filter(|path| path.starts_with(invocation.cwd));
        launched.builtin_settings.hidden = inside.cloned().collect();
        let is_batch = matches!(job.kind, JobKind::Batch(_));
        let offers_way_out =
            is_batch || invocation.schema.is_some_and(|schema| !cannot_do::is_own_field(schema));
        let mut prompt = invocation.prompt.to_owned();
        if offers_way_out {
            cannot_do::offer(&mut prompt, is_batch);
        }
        let forced_schema = self.forced_schema();
        let launch = Launch::prepare(
            &launched,
            &Invocation { prompt: &prompt, schema: forced_schema.as_ref(), ..*invocation },
        )?;
        let state = launch.state.as_ref().map(|state| state.path());
        if let Some(state) = state {
            model_calls::turn_on(agent.format, state)?;
        }
        let tracker = self.read_tracker(earlier);
        let report_launch = || {
            if is_first {
                notify(JobEvent::Launched);
            }
        };
        let _restored = earlier.map(|it| it.restore(&launch.conversation.folder)).transpose()?;
        if let Some(verdict) = self.import_conversation(&launch, supervisor)? {
            report_launch();
            return Ok(Launched { finished: verdict.into(), has_called_a_tool: false });
        }
        let keeper = Keeper::start(agent, invocation, &launch, self.confinement.sandbox.as_ref())?;
        let running = self.spawn(&launch, &launch.args)?;
        report_launch();

        let mut driver = Driver::new(agent, &pricing, masker, relay, budget, tracker);
        driver.parser.counted = earlier.map(|earlier| earlier.counted).unwrap_or_default();
        let ending =
            supervisor.supervise(running, launch.stdin.as_bytes(), timeout, &mut driver)?;
        debug!("the agent {ending}");
        let over_budget = driver.should_stop().then_some(Verdict::Cancelled);
        let mut traffic = driver.relay.map_or_else(Traffic::default, Relay::close);
        let stdout = driver.stdout.finish();
        let stderr = driver.stderr.finish().text;
        let mut parsed = driver.parser.finish(&stdout.text, &stderr, state);
        for used in &parsed.logged_uses {
            driver.tracker.note(used);
        }
        let reads = driver.tracker.reads;
        // An experiment's host is judged by its calls, and not by its answer.
        let is_host = matches!(job.kind, JobKind::Standalone(_));
        parsed.hides_ending &= !is_host;
        if agent.is_acp() && is_relayed {
            parsed.check_ending(response_tail::ending_of(&parsed.answer, traffic.words.values()));
        }
        let conversation = self.collect_conversation(&launch, earlier, &parsed, &stdout, &reads);
        if !is_relayed {
            parsed.usage = self.reported_or_estimate(&parsed, driver.tool_calls);
        }
        parsed.usage = self.usage(&parsed, traffic.usage(), &pricing);
        if let Some(failure @ Failure { reason: Reason::RateLimited, .. }) = &mut parsed.failure {
            failure.retry_after_seconds =
                traffic.retry_after_seconds.max(failure.retry_after_seconds);
        }
        let answered_by = parsed.model.take().map(|model| AnsweringModel {
            agent: job.agent.clone(),
            asked_for: invocation.model.map(str::to_owned),
            model,
        });
        let mut outcome = verdict::outcome_of(AgentRun {
            agent,
            ending,
            parsed,
            stdout: &stdout,
            stderr: &stderr,
            timeout,
            relay_verdict: traffic.verdict.or(over_budget),
            last_activity: driver.last_activity,
        });
        outcome.answered_by = answered_by;
        outcome.was_offered_way_out = offers_way_out;
        if traffic.ends_in_outage {
            blame_service(&mut outcome.verdict);
        }
        if let Some(keeper) = keeper {
            keeper.finish(&mut outcome);
        }
        if outcome.verdict == Verdict::Completed {
            outcome.conversation = conversation.and_then(|it| self.save_conversation(it));
            outcome.reads = reads;
            if !is_host
                && let Some(failure) = cannot_do::failure(&outcome.answer, invocation.schema)
            {
                outcome.verdict = Verdict::Failed(failure);
            }
        }
        traffic.exchanges.truncate(MAX_STORED_EXCHANGES);
        let stdout = cut_middle(&stdout.text, MAX_STORED_STREAM_BYTES).into_owned();
        let output = Output { stdout, stderr, relayed: traffic.exchanges, ..Output::default() };
        let finished = Finished { outcome, output, ..Finished::default() };
        Ok(Launched { finished, has_called_a_tool: driver.tool_calls > 0 })
    }

    /// The schema for the CLI's own flag.
    fn forced_schema(&self) -> Option<serde_json::Value> {
        let asked = self.invocation.schema?;
        match self.agent.format {
            // The built-in agent also checks answers against the schema, so it adds the way out itself.
            Format::Builtin => Some(asked.clone()),
            Format::Claude | Format::Qwen => cannot_do::allowed_in(asked, false),
            _ => cannot_do::allowed_in(asked, schema::is_strict(asked)),
        }
    }

    /// Starts with the files that the prompt names, and those that a resumed conversation has read.
    fn read_tracker(&self, earlier: Option<&Conversation>) -> ReadTracker<'_> {
        let Invocation { prompt, shared, cwd, .. } = self.invocation;
        let known = earlier.map(|earlier| earlier.reads.clone()).unwrap_or_default();
        let mut tracker = ReadTracker::new(cwd, self.masker, known);
        match self.job.kind {
            JobKind::Item(_) => tracker.note_named_in(prompt),
            JobKind::Batch(_) => {
                tracker.note_named_in(shared);
                tracker.leave_out_named_in(&prompt[shared.len()..]);
            }
            JobKind::Review(_)
            | JobKind::Summary(_)
            | JobKind::Check(_)
            | JobKind::Standalone(_) => {}
        }
        tracker
    }

    fn spawn(&self, launch: &Launch, args: &[String]) -> io::Result<Running> {
        let program = self.agent.locate().map_err(io::Error::other)?;
        let widened;
        let mut sandbox = self.confinement.sandbox.as_ref();
        if self.agent.has_own_sandbox() {
            sandbox = None;
        } else if sandbox.is_some()
            && let Some(policy) =
                self.confinement.widened(self.agent, launch, self.invocation.model)
        {
            widened = Sandbox::new(&policy)?;
            sandbox = Some(&widened);
        }
        let mut command = self.agent.command(&program, self.invocation.model)?;
        command.args(args).env_clear().envs(&launch.env).current_dir(self.invocation.cwd);
        if let Some(path) = launch.env.get("PATH") {
            command.env("PATH", files::path_for(&program, path));
        }
        let program = program.display();
        let running = Running::spawn(command, sandbox)
            .map_err(|error| io::Error::other(format!("{program}: {error}")))?;
        debug!(pid = running.tree.root_id(), agent = %self.job.agent, %program, "launched");
        Ok(running)
    }

    /// A plain command may use no model, and a reported cost needs no estimate. So their tokens are
    /// estimated only where a limit needs them.
    fn reported_or_estimate(&self, parsed: &Parsed, tool_calls: u64) -> Usage {
        let is_optional = self.agent.format == Format::Text || parsed.usage.cost_usd > Some(0.0);
        if self.agent.is_builtin() || (is_optional && self.job.allowance.tokens.is_none()) {
            return parsed.usage;
        }
        let added = if self.agent.preset.is_some() { estimate::CLI_OPENING_BYTES } else { 0 };
        let opening_bytes = added + self.invocation.prompt.len() as u64;
        estimate::of_attempt(parsed.usage, opening_bytes, parsed.answer.len() as u64, tool_calls)
    }

    /// The relay counts tokens best, and a CLI knows its own cost better than a price list does.
    fn usage(&self, parsed: &Parsed, relayed: Usage, pricing: &Pricing) -> Usage {
        let reported = parsed.usage;
        let usage = pricing.of_total(match reported.cost_usd {
            _ if relayed.tokens().is_none() => reported,
            Some(cost) if cost > 0.0 && !reported.estimated => relayed.with_cost(Some(cost)),
            _ => relayed,
        });
        let lacks_cost = usage.tokens().is_some() && usage.cost_usd.is_none();
        match (pricing, parsed.model.as_deref()) {
            (Pricing::Unknown, Some(model)) if lacks_cost => {
                self.agent.pricing(Some(model)).of_total(usage)
            }
            _ => usage,
        }
    }

    fn agent_key(&self) -> String {
        let model = self.invocation.model.unwrap_or_default();
        format!(
            "{} {:?} {:?} {model}",
            self.job.agent, self.agent.format, self.agent.builtin_settings.api
        )
    }

    /// Returns the conversation to resume and the message to add to it.
    fn load_conversation(&self) -> Option<(Conversation, &str)> {
        let store = self.store?;
        let Resumption { conversation, message } = store.resumption.as_ref()?;
        self.agent.preset.as_ref()?.conversation.as_ref()?;
        let earlier = Conversation::load(&store.run_dir.join(conversation), &store.tree)?;
        (earlier.agent_key == self.agent_key()).then_some((earlier, message))
    }

    /// Some CLIs have to be told to load a conversation. Returns a verdict if that fails.
    fn import_conversation(
        &self,
        launch: &Launch,
        supervisor: &mut Supervisor,
    ) -> io::Result<Option<Verdict>> {
        if self.invocation.earlier.is_none() || launch.conversation.import.is_empty() {
            return Ok(None);
        }
        let args = [&self.agent.args_before[..], &launch.conversation.import].concat();
        let running = self.spawn(launch, &args)?;
        let mut output = MaskedOutput::new(self.masker, MAX_STORED_STREAM_BYTES);
        Ok(match supervisor.supervise(running, &[], self.timeout, &mut output)? {
            Ending::Exited(status) if !status.success() => {
                let detail = with_tail("the import failed", &output.finish().text);
                Some(Verdict::Failed(Failure::new(Reason::ExitCode, detail)))
            }
            ending => interrupted(ending, "the agent", self.timeout),
        })
    }

    /// Reads what this launch leaves for the next turn, and removes the CLI's own files.
    fn collect_conversation(
        &self,
        launch: &Launch,
        earlier: Option<&Conversation>,
        parsed: &Parsed,
        stdout: &CapturedText,
        reads: &Reads,
    ) -> Option<Conversation> {
        let tree = self.store?.tree.clone();
        let rules = self.agent.preset.as_ref()?.conversation.as_ref()?;
        let session = parsed.session_id.clone().filter(|id| is_id(id));
        let files = if self.agent.format == Format::Opencode && !stdout.is_cut {
            let cwd = self.invocation.cwd;
            let turn =
                Turn { args: &launch.args, cwd, prompt: &launch.stdin, stdout: &stdout.text };
            let before = earlier.and_then(|earlier| earlier.files.get(OPENCODE_FILE)?.first());
            Files::from([(OPENCODE_FILE.into(), vec![opencode_session::extended(before, &turn)?])])
        } else {
            CliFiles(launch.conversation.find(session.as_deref())).read(rules)?
        };
        let mut counted = Usage::default();
        if rules.usage_is_cumulative {
            counted = earlier.map(|it| it.counted).into_iter().chain([parsed.usage]).sum();
        }
        let reads = reads.clone();
        Some(Conversation { agent_key: self.agent_key(), session, tree, counted, files, reads })
    }

    /// Returns the file's name in the run's folder. Without a file, the next turn is a replay.
    fn save_conversation(&self, conversation: Conversation) -> Option<String> {
        let name = format!("conversations/{}.json", self.job.id);
        let saved = conversation.save(&self.store?.run_dir.join(&name), self.masker);
        saved.inspect_err(|error| debug!("the conversation is not kept: {error}")).ok()?;
        Some(name)
    }
}

/// An agent may exit, or retry until its time runs out, with no word of what its provider did.
fn blame_service(verdict: &mut Verdict) {
    use Reason::{AgentError, ExitCode, NoAnswer, Timeout};
    if let Verdict::Failed(failure) = verdict
        && matches!(failure.reason, AgentError | ExitCode | NoAnswer | Timeout)
        && !failure.is_items_own
    {
        failure.cause.get_or_insert(Cause::Unavailable);
    }
}

/// A failure that came before any word of the model's, and that the conversation may have caused.
fn resume_failure(outcome: &Outcome) -> Option<&Failure> {
    use Reason::{AgentError, ExitCode, NoAnswer};
    let failure = outcome.failure()?;
    if failure.cause == Some(Cause::Unavailable) {
        return None;
    }
    let is_unanswered = outcome.usage.output_tokens.unwrap_or(0) == 0;
    (is_unanswered && matches!(failure.reason, AgentError | ExitCode | NoAnswer)).then_some(failure)
}
