//! One request through the relay.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Either, Full, LengthLimitError, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use tokio::time::timeout;

use super::body::MeteredBody;
use super::error::{MAX_REQUEST_BYTES, RelayError};
use super::meter::Meter;
use super::upstream::Upstream;
use crate::agent::provider::client::root_cause;
use crate::agent::provider::errors::response_error;
use crate::agent::provider::outage::names_own_fault;
use crate::agent::provider::tokens::{Counter, Tokens};
use crate::domain::mask::Masker;
use crate::domain::outcome::{Cause, Exchange, Reason, Verdict};
use crate::domain::secret::Secret;
use crate::domain::text::shorten;

pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ERROR_BYTES: usize = 1 << 20;
const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];

/// They describe one connection, not the message. Compression is dropped so that usage can be read.
const NOT_FORWARDED: [&str; 10] = [
    "accept-encoding",
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "te",
    "transfer-encoding",
    "upgrade",
];

type Answer = Response<Either<Full<Bytes>, MeteredBody>>;

pub struct Forwarder {
    pub http: reqwest::Client,
    pub upstream: Upstream,
    /// By token, the key that takes its place. A local endpoint may need none.
    pub keys: BTreeMap<String, Option<Secret>>,
    pub masker: Arc<Masker>,
    pub meter: Arc<Meter>,
    pub checks_endings: bool,
}

impl Forwarder {
    pub async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Answer {
        let (head, mut body) = request.into_parts();
        let error = match self.forward(head, &mut body).await {
            Ok(answer) => return answer,
            Err(error) => error,
        };
        // Closing with a request still unread would reset the connection, answer and all.
        let discard = async { while let Some(Ok(_)) = body.frame().await {} };
        let is_drained = timeout(CLIENT_TIMEOUT, discard).await.is_ok();
        tracing::debug!(is_drained, "the relay refused a request: {error}");
        self.refuse(&error)
    }

    async fn forward(&self, head: Parts, body: &mut Incoming) -> Result<Answer, RelayError> {
        let mut headers = self.with_key(&head.headers)?;
        let url = self.upstream.resolve(&head.uri).ok_or(RelayError::OutsideBaseUrl)?;
        let mut body = read_whole(body).await?;
        // A tool may have printed a secret, and the model has no use for one.
        if let Cow::Owned(masked) = self.masker.mask_real(&body) {
            body = masked.into();
        }
        // Some servers want the length of an empty POST too.
        if !head.method.is_safe() {
            headers.insert(CONTENT_LENGTH, body.len().into());
        }
        let exchange = self.admit(head.uri.path(), body.len())?;
        let sent = self.http.request(head.method, url).headers(headers).body(body).send().await;
        let response = sent.map_err(|error| {
            let cause = root_cause(&error);
            if !names_own_fault(&cause) {
                self.meter.record_outage();
            }
            RelayError::Unreachable { origin: self.upstream.origin.clone(), cause }
        })?;

        let status = response.status();
        let headers = self.masked(response.headers());
        tracing::debug!(exchange, status = status.as_u16(), "the upstream answered");
        self.meter.record_response(exchange, status.as_u16(), 0, Tokens::default());
        let mut answer = Response::new(if status.is_success() {
            Either::Right(self.metered(exchange, response.into()))
        } else {
            Either::Left(self.read_error(exchange, response).await?.into())
        });
        *answer.status_mut() = status;
        *answer.headers_mut() = headers;
        Ok(answer)
    }

    fn metered(&self, exchange: usize, response: Response<reqwest::Body>) -> MeteredBody {
        let media_type = response.headers().get(CONTENT_TYPE);
        let is_event_stream =
            media_type.is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream"));
        let mut counter = Counter::new(is_event_stream);
        counter.words = self.checks_endings.then(Default::default);
        MeteredBody {
            meter: self.meter.clone(),
            masker: self.masker.clone(),
            keys: self.keys.values().flatten().cloned().collect(),
            exchange,
            status: response.status().as_u16(),
            source: Some(response.into_body()),
            counter,
            size: 0,
            held: Vec::new(),
        }
    }

    /// The headers for the upstream, with the key in the token's place.
    fn with_key(&self, given: &HeaderMap) -> Result<HeaderMap, RelayError> {
        let mut headers = HeaderMap::new();
        let mut has_token = false;
        for (name, value) in forwarded(given) {
            if !KEY_HEADERS.contains(&name.as_str()) {
                headers.append(name, value.clone());
                continue;
            }
            let value = value.to_str().unwrap_or_default();
            let token = value.strip_prefix("Bearer ").unwrap_or(value);
            let Some(key) = self.keys.get(token) else { continue };
            has_token = true;
            if let Some(key) = key {
                let real = HeaderValue::try_from(value.replace(token, key.expose()));
                headers.insert(name, real.map_err(|_| RelayError::UnusableKey)?);
            }
        }
        if has_token { Ok(headers) } else { Err(RelayError::WrongToken) }
    }

    fn admit(&self, path: &str, request_bytes: usize) -> Result<usize, RelayError> {
        let mut path = path.to_owned();
        self.masker.mask(&mut path);
        let exchange = Exchange {
            path: shorten(&path, 200).into_owned(),
            request_bytes: request_bytes as u64,
            ..Exchange::default()
        };
        self.meter.admit(exchange).ok_or(RelayError::AttemptOver)
    }

    fn masked(&self, headers: &HeaderMap) -> HeaderMap {
        forwarded(headers)
            .filter(|(name, _)| self.masker.find(name.as_ref()).is_none())
            .filter_map(|(name, value)| {
                let value = HeaderValue::from_bytes(&self.masker.mask_bytes(value.as_bytes()));
                Some((name.clone(), value.ok()?))
            })
            .collect()
    }

    /// Providers quote the key in their errors, so one is read whole and masked.
    async fn read_error(
        &self,
        exchange: usize,
        mut response: reqwest::Response,
    ) -> Result<Vec<u8>, RelayError> {
        let status = response.status();
        let mut bytes = Vec::new();
        let mut size = 0;
        let mut masked = self.masker.stream();
        // What the masker holds back of a body that breaks off, or is too long, may be half a key.
        while size < MAX_ERROR_BYTES
            && let Ok(piece) = response.chunk().await
        {
            let Some(piece) = piece else {
                masked.finish(|rest| bytes.extend_from_slice(rest));
                break;
            };
            size += piece.len();
            masked.push(&piece, |part| bytes.extend_from_slice(part));
        }
        self.meter.record_response(exchange, status.as_u16(), size as u64, Tokens::default());
        if status.is_redirection() {
            return Err(RelayError::Redirected(status));
        }
        let failure = response_error(status.as_u16(), response.headers(), &bytes).failure;
        self.meter.record_retry_after(failure.retry_after_seconds);
        if failure.cause == Some(Cause::Unavailable) {
            self.meter.record_outage();
        }
        // A 403 may be about one side endpoint, and not about the key.
        if failure.reason == Reason::Quota
            || (failure.reason == Reason::Auth && status != StatusCode::FORBIDDEN)
        {
            self.meter.end_attempt(Verdict::Failed(failure));
        }
        Ok(bytes)
    }

    fn refuse(&self, error: &RelayError) -> Answer {
        let message = format!("relay: {error}");
        let mut body =
            serde_json::json!({ "error": { "type": "relay_error", "message": message } })
                .to_string();
        self.masker.mask(&mut body);
        let mut answer = Response::new(Either::Left(body.into()));
        *answer.status_mut() = error.status();
        answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        answer
    }
}

fn forwarded(headers: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
    headers.iter().filter(|(name, _)| !NOT_FORWARDED.contains(&name.as_str()))
}

async fn read_whole(body: &mut Incoming) -> Result<Bytes, RelayError> {
    match timeout(CLIENT_TIMEOUT, Limited::new(body, MAX_REQUEST_BYTES).collect()).await {
        Ok(Ok(whole)) => Ok(whole.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(RelayError::RequestTooLarge),
        _ => Err(RelayError::IncompleteRequest),
    }
}
