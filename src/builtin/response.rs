//! A response's body as one JSON value, whether it comes as one or as a stream of events.

use std::io::{self, BufRead, Read};
use std::num::NonZeroUsize;

use serde_json::{Value, json};
use sse_core::{SseDecoder, SseEvent};

use super::api::Protocol;
use crate::agent::provider::tokens::Tokens;

const MAX_WHOLE_BYTES: NonZeroUsize = NonZeroUsize::new(10 << 20).unwrap();
/// A stream spends some hundred bytes on each token.
const MAX_STREAM_BYTES: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("is over {} MiB", .0 >> 20)]
    TooLarge(u64),
    /// The body is not cut, since it may quote a key that is still to be masked.
    #[error("is not that API's; check base_url and api\n{0}")]
    Foreign(String),
    /// The provider's own error, as JSON.
    #[error("holds an error")]
    Reported(Vec<u8>),
    #[error("not whole: the reply gave no reason for its end, since the response broke off")]
    Cut,
    #[error(transparent)]
    Lost(#[from] io::Error),
}

pub fn read_bytes(body: impl Read) -> Result<Vec<u8>, BodyError> {
    let limit = MAX_WHOLE_BYTES.get() as u64;
    let mut bytes = Vec::new();
    let size = body.take(limit + 1).read_to_end(&mut bytes)?;
    if size as u64 > limit { Err(BodyError::TooLarge(limit)) } else { Ok(bytes) }
}

/// `tokens` gets what the response has cost, even if it is of no use.
pub fn read(
    protocol: &dyn Protocol,
    mut body: impl BufRead,
    tokens: &mut Tokens,
) -> Result<Value, BodyError> {
    // Servers mislabel both kinds, and some do not stream when they are asked to.
    let mut start = Vec::new();
    let mut limited = (&mut body).take(MAX_WHOLE_BYTES.get() as u64);
    while start.trim_ascii().is_empty() && limited.read_until(b'\n', &mut start)? > 0 {}
    let line = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start).trim_ascii_start();
    let fields = ["data:", "event:", "id:", "retry:", ":"];
    if fields.iter().any(|field| line.starts_with(field.as_bytes())) {
        return read_stream(protocol, line.chain(body), tokens);
    }
    parse(&read_bytes(line.chain(body))?, tokens)
}

fn read_stream(
    protocol: &dyn Protocol,
    body: impl BufRead,
    tokens: &mut Tokens,
) -> Result<Value, BodyError> {
    // Some servers leave out the blank line after their last event.
    let mut body = body.chain(&b"\n\n"[..]).take(MAX_STREAM_BYTES);
    let mut decoder = SseDecoder::with_limit(MAX_WHOLE_BYTES);
    let mut response = json!({});
    loop {
        let mut unread = body.fill_buf()?;
        let available = unread.len();
        let event = decoder.next(&mut unread).transpose();
        let used = available - unread.len();
        body.consume(used);
        match event.map_err(|_| BodyError::TooLarge(MAX_WHOLE_BYTES.get() as u64))? {
            Some(SseEvent::Message(message)) => match message.data.trim() {
                "" => {}
                "[DONE]" => return Ok(response),
                data if message.event == "error" => return Err(BodyError::Reported(data.into())),
                data if protocol.merge_event(&mut response, parse(data.as_bytes(), tokens)?) => {
                    return Ok(response);
                }
                _ => {}
            },
            None if body.limit() == 0 => return Err(BodyError::TooLarge(MAX_STREAM_BYTES)),
            // Some servers send no last event, so the reply's own ending is enough.
            None if available == 0 => {
                return match protocol.reply(&response) {
                    Some(reply) if reply.ending.is_missing() => Err(BodyError::Cut),
                    _ => Ok(response),
                };
            }
            _ => {}
        }
    }
}

/// A whole response, or one event.
fn parse(bytes: &[u8], tokens: &mut Tokens) -> Result<Value, BodyError> {
    let json: Value = match serde_json::from_slice(bytes) {
        Err(error) if error.is_eof() && bytes.starts_with(b"{") => return Err(BodyError::Cut),
        parsed => parsed.unwrap_or_default(),
    };
    tokens.observe(&json);
    let holders = [&json, &json[0], &json["choices"][0], &json["response"]];
    if json["type"] == "error" || holders.iter().any(|holder| !holder["error"].is_null()) {
        Err(BodyError::Reported(bytes.to_vec()))
    } else if json.is_object() {
        Ok(json)
    } else {
        Err(BodyError::Foreign(String::from_utf8_lossy(bytes).into_owned()))
    }
}
