//! The relay: a loopback endpoint that lives for one attempt, takes a throwaway token, and
//! forwards to the agent's one upstream with the real key.

mod body;
mod error;
mod forward;
mod meter;
mod server;
pub mod upstream;

use std::io::{self, PipeReader};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use self::forward::Forwarder;
pub use self::meter::{BudgetTracker, Meter, Reading};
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
    pub fn open(
        agent: &AgentSpec,
        upstream: &str,
        env: &Environment,
        masker: Arc<Masker>,
        budget: BudgetTracker,
        pricing: Pricing,
    ) -> io::Result<Self> {
        let missing = || io::Error::other("the relay has no upstream");
        let (uri, variable) =
            client::endpoint(upstream).zip(agent.key_variable()).ok_or_else(missing)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        let (alarm, bell) = io::pipe()?;
        let meter = Arc::new(Meter::new(budget, pricing, bell));
        let forwarder = Forwarder {
            http: client::asynchronous(&uri).map_err(io::Error::other)?,
            upstream: Upstream::new(&uri).ok_or_else(missing)?,
            token: format!("relay-{}", uuid::Uuid::new_v4().simple()),
            key: agent
                .credentials
                .get(variable)
                .cloned()
                .or(agent.env.get(variable).map(Secret::new)),
            meter: meter.clone(),
            masker,
            checks_endings: agent.is_acp(),
        };

        let mut launched = agent.clone();
        launched.base_url = Some(format!("http://{address}{}", forwarder.upstream.prefix));
        launched.credentials.retain(|name, value| {
            !agent.key_names().contains(name) && Some(&*value) != forwarder.key.as_ref()
        });
        launched.credentials.insert(variable.to_owned(), Secret::new(&forwarder.token));
        launched.forced_env = past_proxies(env);

        Ok(Self { agent: launched, alarm, meter, _server: Server::start(listener, forwarder)? })
    }

    /// From here on the token is dead.
    pub fn close(self) -> Reading {
        self.meter.close()
    }
}

/// A proxy could not reach this machine's loopback.
fn past_proxies(env: &Environment) -> Vec<(String, String)> {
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
