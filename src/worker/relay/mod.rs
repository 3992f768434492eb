//! The relay: a loopback endpoint that lives for one attempt, takes a throwaway token, and
//! forwards to the agent's one upstream with the real key.

mod forward;
mod meter;
pub mod wire;

use std::io::{self, PipeReader};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::JoinHandle;

use self::forward::Forwarder;
pub use self::meter::{Budget, Meter, Reading};
use crate::agent::environment::Environment;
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
    address: SocketAddr,
    listening: Option<JoinHandle<()>>,
}

impl Relay {
    pub fn open(
        agent: &AgentSpec,
        upstream: &str,
        env: &Environment,
        masker: Arc<Masker>,
        budget: Budget,
    ) -> io::Result<Self> {
        let (uri, variable) = client::endpoint(upstream)
            .zip(agent.key_variable())
            .ok_or_else(|| io::Error::other("the relay has no upstream"))?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        let (alarm, bell) = io::pipe()?;
        let meter = Arc::new(Meter::new(budget, agent.prices, bell));
        let prefix = uri.path().trim_end_matches('/').to_owned();
        let forwarder = Arc::new(Forwarder {
            http: client::for_endpoint(&uri),
            origin: upstream.strip_suffix(&prefix).unwrap_or(upstream).to_owned(),
            token: format!("relay-{}", uuid::Uuid::new_v4().simple()),
            key: agent
                .credentials
                .get(variable)
                .cloned()
                .or(agent.env.get(variable).map(Secret::new)),
            meter: meter.clone(),
            prefix,
            masker,
        });

        let mut launched = agent.clone();
        launched.base_url = Some(format!("http://{address}{}", forwarder.prefix));
        launched.credentials.retain(|name, value| {
            !agent.key_names().contains(name) && Some(&*value) != forwarder.key.as_ref()
        });
        launched.credentials.insert(variable.to_owned(), Secret::new(&forwarder.token));
        launched.forced_env = past_proxies(env);

        let listening = std::thread::Builder::new().spawn(move || {
            let connections = listener.incoming().take_while(|_| forwarder.meter.is_open());
            for connection in connections.flatten() {
                let forwarder = forwarder.clone();
                // Without a thread the connection just closes, and the CLI tries again.
                let _ = std::thread::Builder::new().spawn(move || forwarder.serve(connection));
            }
        })?;
        Ok(Self { agent: launched, alarm, meter, address, listening: Some(listening) })
    }

    /// From here on the token is dead.
    pub fn close(self) -> Reading {
        self.meter.close()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.meter.close();
        // The connection wakes the listener, which then gives up its port.
        if let (Ok(_waker), Some(listening)) =
            (TcpStream::connect(self.address), self.listening.take())
        {
            let _ = listening.join();
        }
    }
}

/// A proxy could not reach this machine's loopback.
fn past_proxies(env: &Environment) -> Vec<(String, String)> {
    let names = ["NO_PROXY", "no_proxy"];
    let listed = names.iter().find_map(|name| env.get(*name)?.to_str());
    let hosts = match listed {
        Some("*") => "*".to_owned(),
        Some(hosts) => format!("{hosts},127.0.0.1"),
        None => "127.0.0.1".to_owned(),
    };
    names.map(|name| (name.to_owned(), hosts.clone())).into()
}
