//! The subagent's process, from launch to a judged outcome.

mod conversation;
mod driver;
mod resuming;
mod window;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use self::conversation::Conversation;
use self::driver::Driver;
use self::resuming::Launched;
pub use self::resuming::Memory;
use super::judge::{Evidence, judge};
use super::mcp::{Keeper, Surroundings};
use super::protocol::{Finished, FromWorker, report};
use super::relay::{BudgetTracker, Reading, Relay};
use super::supervisor::{Running, Sink, Supervisor};
use crate::agent::environment;
use crate::agent::launch::{Invocation, Launch};
use crate::agent::parse::Parsed;
use crate::agent::pricing::Pricing;
use crate::agent::provider::last_words;
use crate::agent::spec::AgentSpec;
use crate::domain::mask::Masker;
use crate::domain::outcome::{Budget, Failure, Outcome, Output, Reason, Usage, Verdict};
use crate::domain::text::cut_middle;
use crate::sys::files;

pub const MAX_ANSWER_BYTES: usize = 1 << 20;
const MAX_STORED_STREAM_BYTES: usize = 64 << 10;
const MAX_STORED_EXCHANGES: usize = 1000;

pub struct Subagent<'a> {
    pub agent: &'a AgentSpec,
    pub invocation: Invocation<'a>,
    pub masker: &'a Arc<Masker>,
    pub timeout: Duration,
    pub allowance: Budget,
    pub memory: Option<&'a Memory<'a>>,
}

impl Subagent<'_> {
    /// An attempt is counted at its first launch alone.
    fn converse(
        &self,
        earlier: Option<&Conversation>,
        is_first: bool,
        supervisor: &mut Supervisor,
    ) -> io::Result<Launched> {
        let Self { agent, invocation, masker, timeout, allowance, .. } = self;
        let budget = BudgetTracker {
            allowance: *allowance,
            is_spent: supervisor.lifeline.budget_is_spent.clone(),
        };
        let pricing = agent.pricing(invocation.model);
        let open_relay = |upstream: &String| {
            Relay::open(
                agent,
                upstream,
                invocation.env,
                Arc::clone(masker),
                budget.clone(),
                pricing.clone(),
            )
        };
        let relay = agent.upstream.as_ref().map(open_relay).transpose()?;
        let mut launched = relay.as_ref().map_or(*agent, |relay| &relay.agent).clone();
        launched.tuning.allowance = *allowance;
        launched.tuning.pricing = pricing.clone();
        let launch = Launch::prepare(&launched, invocation)?;
        // If the server is gone, the supervisor is about to see that too.
        let announce = || is_first.then(|| report(&FromWorker::Launched));
        let _restored = earlier.map(|it| it.restore(&launch.conversation.folder)).transpose()?;
        if let Some(verdict) = self.import(&launch, supervisor)? {
            announce();
            let finished = Outcome { verdict, ..Outcome::default() }.into();
            return Ok(Launched { finished, has_called_a_tool: false });
        }
        let keeper = self.start_keeper(&launch)?;
        let running = self.spawn(&launch, &launch.args)?;
        announce();

        let mut driver = Driver::new(agent, &pricing, masker, &launch.stdin, relay, budget);
        driver.parser.counted = earlier.map(|earlier| earlier.counted).unwrap_or_default();
        let ending = supervisor.supervise(running, &[], *timeout, &mut driver)?;
        let over_budget = driver.has_had_enough().then_some(Verdict::Cancelled);
        let mut reading = driver.relay.map_or_else(Reading::default, Relay::close);
        let (stdout, stderr) = (driver.stdout.finish(), driver.stderr.finish());
        let state = launch.state.as_ref().map(|state| state.path());
        let mut parsed = driver.parser.finish(&stdout.text, &stderr.text, state);
        if agent.is_acp() && agent.upstream.is_some() {
            parsed.check_ending(last_words::ending_of(&parsed.answer, reading.words.values()));
        }
        let conversation = self.gather(&launch, earlier, &parsed, &stdout);
        parsed.usage = self.usage(&parsed, reading.usage(), &pricing);
        let limited = parsed.failure.as_mut().filter(|failed| failed.reason == Reason::RateLimited);
        if let Some(Failure { retry_after_seconds, .. }) = limited {
            *retry_after_seconds = reading.retry_after_seconds.max(*retry_after_seconds);
        }
        reading.exchanges.truncate(MAX_STORED_EXCHANGES);
        let evidence = Evidence {
            agent,
            ending,
            parsed,
            stdout: &stdout,
            stderr: &stderr.text,
            timeout: *timeout,
            relay_verdict: reading.verdict.or(over_budget),
            last_activity: driver.last_activity,
        };
        let mut outcome = judge(evidence);
        keeper.into_iter().for_each(|keeper| keeper.amend(&mut outcome));
        let whole = conversation.filter(|_| outcome.verdict == Verdict::Completed);
        outcome.conversation = whole.and_then(|conversation| self.keep(conversation));
        let output = Output {
            stdout: cut_middle(&stdout.text, MAX_STORED_STREAM_BYTES).into_owned(),
            stderr: stderr.text,
            relayed: reading.exchanges,
            ..Output::default()
        };
        let finished = Finished { outcome, output, each: Vec::new() };
        Ok(Launched { finished, has_called_a_tool: driver.has_called_a_tool })
    }

    fn start_keeper(&self, launch: &Launch) -> io::Result<Option<Keeper<'_>>> {
        let (servers, Invocation { cwd, env, servers_may_write, .. }) =
            (&self.agent.mcp_servers, self.invocation);
        let Some(state) = launch.state.as_ref().filter(|_| !servers.is_empty()) else {
            return Ok(None);
        };
        // What was set for the agent is not the servers' to see.
        let mut env = env.clone();
        env.retain(|name, _| !self.agent.env.contains_key(name));
        let env = environment::base().into_iter().chain(env).collect();
        let place = Surroundings { cwd, env, writable: servers_may_write };
        Keeper::start(servers, state.path(), place).map(Some)
    }

    fn spawn(&self, launch: &Launch, args: &[String]) -> io::Result<Running> {
        let program = self.agent.locate().map_err(io::Error::other)?;
        let writable = self.invocation.writable.filter(|_| !self.agent.has_own_sandbox());
        let writable = writable.map(|shared| [shared, &launch.own_paths].concat());
        let mut command = self.agent.command(&program, self.invocation.model)?;
        command.args(args).env_clear().envs(&launch.env).current_dir(self.invocation.cwd);
        command.envs(launch.env.get("PATH").map(|path| ("PATH", files::path_for(&program, path))));
        Running::spawn(&mut command, writable.as_deref())
            .map_err(|error| io::Error::other(format!("{}: {error}", program.display())))
    }

    /// The relay counts tokens best, and a CLI knows its own cost better than a price list does.
    fn usage(&self, parsed: &Parsed, relayed: Usage, pricing: &Pricing) -> Usage {
        let reported = parsed.usage;
        let usage = pricing.of_total(match reported.cost_usd.filter(|_| !reported.estimated) {
            _ if relayed.tokens().is_none() => reported,
            Some(cost) => relayed.costing(Some(cost)),
            None => relayed,
        });
        let lacks_cost = usage.tokens().is_some() && usage.cost_usd.is_none();
        match (pricing, parsed.model.as_deref().filter(|_| lacks_cost)) {
            (Pricing::Unknown, Some(chosen)) => self.agent.pricing(Some(chosen)).of_total(usage),
            _ => usage,
        }
    }
}
