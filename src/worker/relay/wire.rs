//! The relay's side of HTTP/1.1: one request a connection, and a response sent as it comes.

use std::io::{self, BufRead, Read, Write};

use ureq::http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode};

const MAX_HEAD_BYTES: u64 = 64 << 10;
const MAX_BODY_BYTES: u64 = 128 << 20;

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

pub fn is_forwarded(name: &HeaderName) -> bool {
    !NOT_FORWARDED.contains(&name.as_str())
}

fn malformed<E>(_: E) -> io::Error {
    io::ErrorKind::InvalidData.into()
}

pub fn read_head(input: &mut impl BufRead) -> io::Result<Request<()>> {
    let (mut bytes, mut limited) = (Vec::new(), input.take(MAX_HEAD_BYTES));
    let is_whole = |bytes: &[u8]| bytes.ends_with(b"\n\r\n") || bytes.ends_with(b"\n\n");
    while !is_whole(&bytes) && limited.read_until(b'\n', &mut bytes)? > 0 {}
    let mut headers = [httparse::EMPTY_HEADER; 128];
    let mut parsed = httparse::Request::new(&mut headers);
    if !parsed.parse(&bytes).map_err(malformed)?.is_complete() {
        return Err(malformed(()));
    }
    let request = Request::builder()
        .method(parsed.method.unwrap_or_default())
        .uri(parsed.path.unwrap_or_default());
    let request = parsed
        .headers
        .iter()
        .fold(request, |request, header| request.header(header.name, header.value));
    request.body(()).map_err(malformed)
}

pub fn read_body(input: &mut impl BufRead, headers: &HeaderMap) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    if !headers.contains_key("transfer-encoding") {
        let length = headers
            .get("content-length")
            .map(HeaderValue::to_str)
            .transpose()
            .map_err(malformed)?;
        append(input, length.unwrap_or("0").parse().map_err(malformed)?, &mut body)?;
        return Ok(body);
    }
    loop {
        let mut line = Vec::new();
        input.take(MAX_HEAD_BYTES).read_until(b'\n', &mut line)?;
        let httparse::Status::Complete((_, size)) =
            httparse::parse_chunk_size(&line).map_err(malformed)?
        else {
            return Err(malformed(()));
        };
        append(input, size, &mut body)?;
        input.read_exact(&mut [0; 2])?;
        if size == 0 {
            return Ok(body);
        }
    }
}

fn append(input: &mut impl Read, size: u64, body: &mut Vec<u8>) -> io::Result<()> {
    let fits = size <= MAX_BODY_BYTES - body.len() as u64;
    if fits && input.take(size).read_to_end(body)? as u64 == size {
        Ok(())
    } else {
        Err(malformed(()))
    }
}

pub fn head(status: StatusCode, headers: &HeaderMap) -> Vec<u8> {
    let mut head =
        format!("HTTP/1.1 {status}\r\nconnection: close\r\ntransfer-encoding: chunked\r\n")
            .into_bytes();
    for (name, value) in headers.iter().filter(|(name, _)| is_forwarded(name)) {
        head.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    head.extend(b"\r\n");
    head
}

/// An empty chunk ends the response.
pub fn write_chunk(output: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    output.write_all(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())
}

pub fn write_whole(output: &mut impl Write, head: &[u8], body: &[u8]) -> io::Result<()> {
    output.write_all(head)?;
    if !body.is_empty() {
        write_chunk(output, body)?;
    }
    write_chunk(output, &[])
}
