//! The agent's output, made fit for the protocol's reader, which skips a line that it cannot parse.

use std::sync::Mutex;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};

use super::turn::{Turn, lock};
use crate::domain::foreign_json::replace_lone_surrogates;

/// Copies lines until either side closes.
pub async fn forward(
    from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    turn: &Mutex<Turn>,
) {
    let mut lines = BufReader::new(from).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&line);
        // A terminal's control sequence may come first.
        let start = if line.starts_with('[') { 0 } else { line.find("{\"").unwrap_or(0) };
        let message = replace_lone_surrogates(&line[start..]);
        if serde_json::from_str::<Value>(&message).is_err() {
            lock(turn).has_gap |= line.contains("agent_message_chunk");
        } else if to.write_all(format!("{message}\n").as_bytes()).await.is_err() {
            return;
        }
    }
}
