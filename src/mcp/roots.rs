//! Asking the host for its roots, which never holds a call up for long.

// The protocol's newest revision deprecates roots, and hosts still offer nothing in their place.
#![expect(deprecated)]

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use reqwest::Url;
use rmcp::RoleServer;
use rmcp::model::{
    CallToolRequestParams, InputRequest, InputRequiredResult, ListRootsRequest, ListRootsResult,
};
use rmcp::service::RequestContext;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::timeout;

const TIMEOUT: Duration = Duration::from_secs(2);
/// From this revision on a server sends no requests: it answers a call with its question.
const ASKS_BY_REPLY: &str = "2026-07-28";
const QUESTION: &str = "roots";

#[derive(Default)]
pub struct Roots {
    known: watch::Sender<Option<Vec<PathBuf>>>,
    has_asked: AtomicBool,
    has_answered: AtomicBool,
}

impl Roots {
    /// The error is a reply that asks for the roots, after which the host repeats its call. A host
    /// that cannot tell of a change is asked at each call. One that has never answered is asked
    /// again only if roots are `needed`.
    pub async fn of_host(
        &self,
        call: &CallToolRequestParams,
        context: &RequestContext<RoleServer>,
        needed: bool,
    ) -> Result<Vec<PathBuf>, Box<InputRequiredResult>> {
        let Some(capability) = context.client_capabilities().and_then(|can| can.roots.clone())
        else {
            return Ok(Vec::new());
        };
        if call.input_responses.is_some() || call.request_state.is_some() {
            let answer = call.input_responses.as_ref().and_then(|all| all.get(QUESTION));
            return Ok(self.learn(answer.and_then(|it| ListRootsResult::deserialize(it).ok())));
        }
        let asks_by_reply =
            context.protocol_version().is_some_and(|version| version.as_str() >= ASKS_BY_REPLY);
        let tells_of_changes = !asks_by_reply && capability.list_changed == Some(true);
        let may_be_stale = !tells_of_changes && self.has_answered.load(Ordering::Relaxed);
        let known = self.known.borrow().clone();
        if let Some(roots) = &known
            && !may_be_stale
            && !(needed && roots.is_empty())
        {
            return Ok(roots.clone());
        }
        if !asks_by_reply {
            let answer = timeout(TIMEOUT, context.peer.list_roots()).await;
            // A host that was only slow is asked once more, at the next call.
            if answer.is_err() && (may_be_stale || !self.has_asked.swap(true, Ordering::Relaxed)) {
                return Ok(known.unwrap_or_default());
            }
            return Ok(self.learn(answer.ok().and_then(Result::ok)));
        }
        if self.has_asked.swap(true, Ordering::Relaxed) {
            // Asking again could lose a second call to a host that cannot answer. If the answer to
            // the first call does not come in time, the host is taken to have no roots.
            let _ = timeout(TIMEOUT, self.known.subscribe().wait_for(Option::is_some)).await;
            if !self.has_answered.load(Ordering::Relaxed) {
                return Ok(self.learn(None));
            }
        }
        let question = InputRequest::ListRoots(ListRootsRequest::default());
        let questions = [(QUESTION.to_owned(), question)].into();
        Err(InputRequiredResult::new(Some(questions), Some(QUESTION.into())).into())
    }

    pub fn forget(&self) {
        self.known.send_replace(None);
        self.has_asked.store(false, Ordering::Relaxed);
    }

    fn learn(&self, answer: Option<ListRootsResult>) -> Vec<PathBuf> {
        self.has_answered.fetch_or(answer.is_some(), Ordering::Relaxed);
        let listed = answer.into_iter().flat_map(|answer| answer.roots);
        let folders: Vec<_> = listed.filter_map(|root| folder_at(&root.uri)).collect();
        self.known.send_replace(Some(folders.clone()));
        folders
    }
}

/// Some hosts send a bare path.
fn folder_at(uri: &str) -> Option<PathBuf> {
    let path = if uri.starts_with('/') {
        uri.into()
    } else {
        Url::parse(uri).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()?
    };
    crate::sys::names::real_folder(&path).ok().filter(|path| path.is_dir())
}
