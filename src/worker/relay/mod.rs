//! The relay: a loopback endpoint that lives for one attempt, takes a throwaway token, and
//! forwards to the agent's one upstream with the real key.

mod body;
mod error;
mod forward;
mod meter;
mod server;
pub mod upstream;

use std::collections::BTreeMap;
use std::io::{self, PipeReader};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use self::forward::Forwarder;
use self::meter::Meter;
pub use self::meter::{BudgetTracker, Traffic};
use self::server::Server;
use self::upstream::Upstream;
use crate::agent::environment::Environment;
use crate::agent::pricing::Pricing;
use crate::agent::provider::client;
use crate::agent::spec::AgentSpec;
use crate::domain::mask::Masker;
use crate::domain::secret::Secret;

pub struct Relay {
    /// The agent as it is launched: with the relay's address, the token and no real key.
    pub agent: AgentSpec,
    /// Becomes readable when the attempt has to end.
    pub alarm: PipeReader,
    meter: Arc<Meter>,
    _server: Server,
}

impl Relay {
    /// Returns `None` for an agent that is not relayed.
    pub fn open(
        agent: &AgentSpec,
        model: Option<&str>,
        env: &Environment,
        masker: &Arc<Masker>,
        budget: &BudgetTracker,
        pricing: &Pricing,
    ) -> io::Result<Option<Self>> {
        let Some(target) = agent.relay_target(model) else { return Ok(None) };
        let missing = || io::Error::other("the relay has no upstream");
        let uri = client::endpoint(target.url).ok_or_else(missing)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        let (alarm, alarm_writer) = io::pipe()?;
        let meter = Arc::new(Meter::new(budget.clone(), pricing.clone(), alarm_writer));
        let upstream = Upstream::new(&uri).ok_or_else(missing)?;

        let mut launched =
            agent.behind_relay(&target, format!("http://{address}{}", upstream.prefix));
        launched.forced_env.extend(no_proxy_variables(env));
        let mut keys = BTreeMap::new();
        for variable in target.variables {
            let token = format!("relay-{}", uuid::Uuid::new_v4().simple());
            let credential = agent.credentials.get(&variable).cloned();
            keys.insert(token.clone(), credential.or(agent.env.get(&variable).map(Secret::new)));
            launched.credentials.insert(variable, Secret::new(token));
        }
        let forwarder = Forwarder {
            http: client::asynchronous(&uri, env).map_err(io::Error::other)?,
            upstream,
            keys,
            meter: meter.clone(),
            masker: masker.clone(),
            checks_endings: agent.is_acp(),
        };
        let _server = Server::start(listener, forwarder)?;
        Ok(Some(Self { agent: launched, alarm, meter, _server }))
    }

    /// From here on the token is dead.
    pub fn close(self) -> Traffic {
        self.meter.close()
    }
}

/// A proxy could not reach this machine's loopback.
fn no_proxy_variables(env: &Environment) -> Vec<(String, String)> {
    let names = ["no_proxy", "NO_PROXY"];
    let listed =
        names.iter().find_map(|name| env.get(*name)?.to_str().filter(|hosts| !hosts.is_empty()));
    let hosts = match listed {
        Some("*") => "*".to_owned(),
        Some(hosts) => format!("{hosts},127.0.0.1"),
        None => "127.0.0.1".to_owned(),
    };
    names.map(|name| (name.to_owned(), hosts.clone())).into()
}
