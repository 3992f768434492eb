//! One request through the relay.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use ureq::http::{HeaderMap, HeaderValue, Request, Response, StatusCode};

use super::meter::Meter;
use super::wire;
use crate::agent::provider::errors::response_error;
use crate::agent::provider::tokens::{Counter, Tokens};
use crate::domain::mask::Masker;
use crate::domain::outcome::{Exchange, Reason, Verdict};
use crate::domain::secret::Secret;
use crate::domain::text::shorten;

const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];
const CLIENT_PATIENCE: Duration = Duration::from_secs(60);
const MAX_ERROR_BYTES: u64 = 1 << 20;

pub struct Forwarder {
    pub http: ureq::Agent,
    /// The upstream's scheme and host, and the path below which requests have to stay.
    pub origin: String,
    pub prefix: String,
    pub token: String,
    pub key: Option<Secret>,
    pub masker: Arc<Masker>,
    pub meter: Arc<Meter>,
}

/// The relay's own answer.
struct Refusal(StatusCode, String);

fn refusal(status: StatusCode, message: &str) -> Refusal {
    Refusal(status, message.to_owned())
}

impl Forwarder {
    pub fn serve(&self, client: TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        client.set_read_timeout(Some(CLIENT_PATIENCE))?;
        let (mut input, mut output) = (BufReader::new(&client), &client);
        let head = wire::read_head(&mut input)?;
        let sent = match self.addressed(&head) {
            Ok(request) => {
                if head.headers().contains_key("expect") {
                    output.write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
                }
                let body = wire::read_body(&mut input, head.headers())?;
                self.send(request.map(|()| body))
            }
            Err(refusal) => Err(refusal),
        };
        match sent {
            Ok((number, response)) if response.status().is_success() => {
                self.stream(number, response, &mut output)
            }
            Ok((number, response)) => self.pass_error(number, response, &mut output),
            Err(refusal) => self.refuse(&refusal, &mut output),
        }?;
        // Closing with a request still unread would reset the connection, answer and all.
        client.shutdown(Shutdown::Write)?;
        io::copy(&mut input, &mut io::sink()).map(drop)
    }

    /// The request for the upstream, with the key in the token's place.
    fn addressed(&self, head: &Request<()>) -> Result<Request<()>, Refusal> {
        let mut headers = HeaderMap::new();
        let mut has_token = false;
        for (name, value) in head.headers().iter().filter(|(name, _)| wire::is_forwarded(name)) {
            if !KEY_HEADERS.contains(&name.as_str()) {
                headers.append(name, value.clone());
            } else if let Some(scheme @ ("" | "Bearer ")) =
                value.to_str().ok().and_then(|value| value.strip_suffix(&self.token))
            {
                has_token = true;
                let real = self
                    .key
                    .as_ref()
                    .map(|key| HeaderValue::try_from(format!("{scheme}{}", key.expose())));
                let real = real.transpose().map_err(|_| {
                    refusal(StatusCode::UNAUTHORIZED, "the key cannot go in a header")
                })?;
                headers.extend(real.map(|real| (name.clone(), real)));
            }
        }
        if !has_token {
            return Err(refusal(StatusCode::UNAUTHORIZED, "that is not this attempt's token"));
        }
        let (uri, outside) =
            (head.uri(), || refusal(StatusCode::FORBIDDEN, "that is outside the agent's base_url"));
        let plain = uri.path().to_ascii_lowercase().replace("%2e", ".");
        let rest = uri.path().strip_prefix(&self.prefix);
        let is_below = rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        let target = uri
            .path_and_query()
            .filter(|_| is_below && uri.host().is_none() && !plain.contains(".."));
        let mut request = Request::new(());
        *request.uri_mut() = format!("{}{}", self.origin, target.ok_or_else(outside)?)
            .parse()
            .map_err(|_| outside())?;
        (*request.method_mut(), *request.headers_mut()) = (head.method().clone(), headers);
        Ok(request)
    }

    fn send(&self, request: Request<Vec<u8>>) -> Result<(usize, Response<ureq::Body>), Refusal> {
        let mut path = request.uri().path().to_owned();
        self.masker.mask(&mut path);
        let exchange = Exchange {
            path: shorten(&path, 200).into_owned(),
            request_bytes: request.body().len() as u64,
            ..Exchange::default()
        };
        let number = self
            .meter
            .admit(exchange)
            .ok_or_else(|| refusal(StatusCode::FORBIDDEN, "the attempt is over"))?;
        let response = if request.body().is_empty() {
            self.http.run(request.map(drop))
        } else {
            self.http.run(request)
        };
        let response = response.map_err(|error| {
            Refusal(StatusCode::BAD_GATEWAY, format!("no response from {}: {error}", self.origin))
        })?;
        Ok((number, response))
    }

    /// Each piece is counted before it is passed on, since the CLI may exit the moment it has it.
    fn stream(
        &self,
        number: usize,
        response: Response<ureq::Body>,
        output: &mut impl Write,
    ) -> io::Result<()> {
        let (head, body) = response.into_parts();
        let mut counter = Counter::new(body.mime_type() == Some("text/event-stream"));
        let (mut body, mut buffer, mut size) = (body.into_reader(), [0; 16 << 10], 0);
        self.meter.note(number, head.status.as_u16(), 0, Tokens::default());
        output.write_all(&self.masker.mask_bytes(&wire::head(head.status, &head.headers)))?;
        let mut unsent = Vec::new();
        loop {
            let count = body.read(&mut buffer)?;
            size += count as u64;
            self.meter.note(number, head.status.as_u16(), size, counter.push(&buffer[..count]));
            unsent.extend_from_slice(&buffer[..count]);
            let mut ready = self.masker.mask_bytes(&unsent).into_owned();
            let held = if count == 0 { 0 } else { self.key_start_at_end(&ready) };
            unsent = ready.split_off(ready.len() - held);
            if !ready.is_empty() {
                wire::write_chunk(output, &ready)?;
            }
            if count == 0 {
                return wire::write_chunk(output, &[]);
            }
        }
    }

    /// How many of the last bytes may be a key that the next read completes. An event ends in a
    /// blank line, which no key starts with, so a whole event is never held back.
    fn key_start_at_end(&self, bytes: &[u8]) -> usize {
        let key = self.key.as_ref().map_or("", Secret::expose).as_bytes();
        (1..key.len()).rfind(|length| bytes.ends_with(&key[..*length])).unwrap_or(0)
    }

    /// Providers quote the key in their errors, so one is read whole and masked.
    fn pass_error(
        &self,
        number: usize,
        response: Response<ureq::Body>,
        output: &mut impl Write,
    ) -> io::Result<()> {
        let (head, body) = response.into_parts();
        let mut bytes = Vec::new();
        let _ = body.into_reader().take(MAX_ERROR_BYTES).read_to_end(&mut bytes);
        self.meter.note(number, head.status.as_u16(), bytes.len() as u64, Tokens::default());
        if head.status.is_redirection() {
            let message = format!(
                "the upstream answered {}, and no redirect is followed; correct base_url",
                head.status
            );
            return self.refuse(&Refusal(StatusCode::BAD_REQUEST, message), output);
        }
        let bytes = self.masker.mask_bytes(&bytes);
        let failure = response_error(head.status.as_u16(), &head.headers, &bytes);
        // A 403 may be about one side endpoint, and not about the key.
        if matches!(failure.reason, Reason::Auth | Reason::Quota)
            && (head.status != StatusCode::FORBIDDEN || failure.reason == Reason::Quota)
        {
            self.meter.end_attempt(Verdict::Failed(failure));
        }
        wire::write_whole(
            output,
            &self.masker.mask_bytes(&wire::head(head.status, &head.headers)),
            &bytes,
        )
    }

    fn refuse(
        &self,
        Refusal(status, message): &Refusal,
        output: &mut impl Write,
    ) -> io::Result<()> {
        let body = serde_json::json!({ "error": { "type": "relay_error", "message": format!("relay: {message}") } });
        let headers = HeaderMap::from_iter([(
            ureq::http::header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        )]);
        wire::write_whole(
            output,
            &wire::head(*status, &headers),
            &self.masker.mask_bytes(body.to_string().as_bytes()),
        )
    }
}
