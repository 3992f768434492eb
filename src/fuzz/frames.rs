//! What crosses a worker's pipes and its relay's socket.

use std::path::Path;

use hyper::Uri;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Check, choices, reads};
use crate::store::jsonl;
use crate::sys::files::{self, Durability};
use crate::worker::file_chunk::{self, FileChunk, Receiver};
use crate::worker::protocol::{FromWorker, ToWorker};
use crate::worker::relay::upstream::Upstream;

pub const CHECKS: &[Check] = &[
    Check {
        run: message,
        samples: &[
            r#"{"Setup":{"run_id":"r","project":"p","agents":{},"timeout":{"secs":1,"nanos":5},"log_level":"warn"}}"#,
            r#"{"Job":{"id":{"index":0,"attempt":1},"agent":"a","snapshot":"","allowance":{"cost_usd":0.1},"kind":{"Check":{"name":"Verify","script":{"text":"t","values":[["a","b"]],"programs":[]},"stdin":"","task":"p\né","edits":[{"path":"a","new":{"blob":"b","mode":420}}]}}}}"#,
            r#"{"Finished":{"outcome":{"verdict":{"failed":{"reason":"auth","detail":"d"}},"result":[1.5],"usage":{"input_tokens":1}},"output":{"stdout":"o","relayed":[{"status":200}]},"each":[]}}"#,
            r#"{"FileChunk":{"name":"a/./b","mode":420,"data":"YQ==","is_last":true}}"#,
            r#"{"Ready":{"node":"n1"}}"#,
            r#"{"Log":"a line\n"}"#,
            r#""Alive""#,
        ],
    },
    Check {
        run: request_target,
        samples: &[
            "/v1/a?b=c",
            "/v1/%2E./keys",
            "/v1/a\\..\\..\\keys",
            "http://b.invalid/v1",
            "/v1",
        ],
    },
    Check { run: parcels, samples: &["some/file\0é\n", "../a", "/a"] },
];

fn message(input: &[u8]) {
    round_trip::<ToWorker>(input);
    round_trip::<FromWorker>(input);
}

fn round_trip<T: Serialize + DeserializeOwned>(input: &[u8]) {
    let Ok(message) = serde_json::from_slice::<T>(input) else { return };
    let line = jsonl::encode(&message).unwrap();
    assert_eq!(memchr::memchr(b'\n', &line), Some(line.len() - 1), "it is not one line");
    assert_eq!(jsonl::encode(&serde_json::from_slice::<T>(&line).unwrap()).unwrap(), line);
    let cut = choices(input).usize(..line.len() - 1);
    assert!(serde_json::from_slice::<T>(&line[..cut]).is_err(), "a part reads as a message");
}

/// Whatever the client's URL parser makes of a target, the key stays below the base URL.
fn request_target(input: &[u8]) {
    let Ok(target) = Uri::try_from(input) else { return };
    for base in ["https://a.invalid", "https://a.invalid/v1"] {
        let upstream = Upstream::new(&Uri::from_static(base)).unwrap();
        let Some(url) = upstream.resolve(&target) else { continue };
        let rest = url.as_str().strip_prefix(base);
        assert!(rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?'])), "{url}");
    }
}

/// The input is a file's content. As a name it is only judged, never opened.
pub fn parcels(input: &[u8]) {
    let name = String::from_utf8_lossy(input);
    if name.starts_with('/') || name.split('/').any(|part| part == "..") {
        assert!(!files::stays_below(Path::new(&*name)), "{name:?}");
    }

    let scratch = super::scratch();
    let source = scratch.path().join("source");
    let dir = scratch.path().join("received");
    std::fs::write(&source, input).unwrap();
    let mut receiver = Receiver::new(&dir, Durability::Rebuildable);
    let piece = |name: &str, bytes: &[u8], is_last: bool| -> FileChunk {
        let data = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, bytes);
        let fields = json!({"name": name, "mode": 0o600, "data": data, "is_last": is_last});
        serde_json::from_value(fields).unwrap()
    };
    for read in reads(input).take(3) {
        receiver.accept(&piece("cut", read, false)).unwrap();
    }
    file_chunk::send(&source, Path::new("a/sent"), |chunk| receiver.accept(&chunk)).unwrap();
    for read in reads(input) {
        receiver.accept(&piece("pieces", read, false)).unwrap();
    }
    receiver.accept(&piece("pieces", &[], true)).unwrap();
    assert!(!dir.join("cut").exists());
    for name in ["a/sent", "pieces"] {
        assert_eq!(std::fs::read(dir.join(name)).unwrap(), input, "{name}");
    }
}
