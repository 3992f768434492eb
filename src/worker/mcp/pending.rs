//! The requests that a server has yet to answer.

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

const INTERNAL_ERROR: i32 = -32603;

#[derive(Default)]
pub struct PendingRequests(Mutex<Vec<Value>>);

impl PendingRequests {
    pub fn asked(&self, message: &Value) {
        self.ids().extend(message.get("method").and(message.get("id")).cloned());
    }

    pub fn answered(&self, message: &Value) {
        self.ids().retain(|id| message.get("method").is_some() || *id != message["id"]);
    }

    /// Forgets every request, and returns an error response for each.
    pub fn fail_all(&self) -> Vec<Value> {
        let error =
            json!({ "code": INTERNAL_ERROR, "message": "the server's reply is not valid JSON" });
        self.ids()
            .drain(..)
            .map(|id| json!({ "jsonrpc": "2.0", "id": id, "error": error }))
            .collect()
    }

    fn ids(&self) -> MutexGuard<'_, Vec<Value>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
