//! What agents and providers print: events, results, token counts and credentials.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::{Check, reads, two_texts};
use crate::agent::parse::model_calls::ModelCalls;
use crate::agent::parse::{Format, Parser};
use crate::agent::provider::errors::{provider_error, response_error};
use crate::agent::provider::tokens::Counter;
use crate::domain::mask::{MIN_MASKED_BYTES, Masker};
use crate::domain::outcome::{Failure, Outcome, Reason, Usage};
use crate::domain::schema::ResultSchema;
use crate::domain::secret::Secret;

pub const CHECKS: &[Check] = &[
    Check {
        run: events,
        samples: &[
            r#"{"message":{"content":[{"type":"tool_result","is_error":true,"content":"<tool_use_error>Error: No such tool available: Write."}]}}
{"type":"result","result":"ok","session_id":"s","total_cost_usd":0.5,"usage":{"input_tokens":1},"permission_denials":[{"tool_name":"Edit"}]}"#,
            r#"{"type":"assistant","message":{"id":"m","usage":{"input_tokens":2},"content":[{"type":"tool_use","name":"Bash"}]}}
{"type":"assistant","message":{"id":"n","usage":{"input_tokens":18446744073709551615}}}
"#,
            r#"[{"type":"assistant","message":{"content":[{"text":"a"}]}},{"type":"result","is_error":true,"error":{"message":"API Error: 429"}}]"#,
            r#"{"type":"item.completed","item":{"type":"agent_message","text":"ok"}}
{"type":"turn.completed","usage":{"input_tokens":18446744073709551615}}
{"type":"turn.failed","error":{"message":"unexpected status 401"}}"#,
            "banner {\n{\n  \"response\": \"ok\",\n  \"error\": {\"code\": 429},\n  \"stats\": {\"models\": {\"m\": {\"tokens\": {\"prompt\": 3}}}}\n}\nError executing tool edit: denied by policy",
            r#"{"type":"text","part":{"text":"ok"}}
{"type":"step_finish","part":{"reason":"stop","cost":1e30,"tokens":{"input":1}}}
{"type":"step_finish","part":{"reason":"length","cost":2}}
{"type":"error","error":{"data":{"statusCode":429,"responseHeaders":{"retry-after":"3"}}}}"#,
            r#"{"kind":"MessageEvent","source":"agent","llm_message":{"content":[{"text":"ok"}]}}
{"kind":"ConversationErrorEvent","code":"LLMRateLimitError","detail":"d"}"#,
            r#"{"turns":1,"usage":{"cost_usd":0.1},"denied":["write"],"calls":[],"end":{"Ok":"ok"}}"#,
        ],
    },
    Check {
        run: model_calls,
        samples: &[
            r#"{"attributes":{"event.name":"gemini_cli.api_response","role":"main","input_token_count":1,"response_text":"[{\"candidates\":[{\"finishReason\":\"STOP\"}]}]"}}
{"attributes":{"llm_request.context":"interaction","success":true,"finish_reason":"length"}}
"#,
            r#"{"response":{"model":"m","choices":[{"finish_reason":"stop"}]}}"#,
        ],
    },
    Check {
        run: result,
        samples: &[
            "{\"type\":\"object\",\"required\":[\"n\"]}\nSee [1] {é}.\n```json\n{\"n\": 2}\n```\n{\"n\": [",
            "{\"anyOf\":[{\"type\":\"integer\"},{\"type\":\"array\",\"items\":{\"$ref\":\"#\"}}]}\n[1, [2]]",
            "{\"type\":[\"string\",\"null\"]}\n\"a\"",
        ],
    },
    Check {
        run: tokens,
        samples: &[
            "data: {\"message\":{\"usage\":{\"input_tokens\":3,\"cache_read_input_tokens\":6}}}\r\n\r\ndata:{\"usage\":{\"output_tokens\":2}}\ndata: [DONE]",
            "[{\"usageMetadata\":\n{\"promptTokenCount\":9,\"thoughtsTokenCount\":5}}]",
        ],
    },
    Check {
        run: errors,
        samples: &[
            r#"[{"error":{"code":429,"details":[{"quotaId":"PerDay"},{"retryDelay":"1m3.5s"}]}}]"#,
            r#"{"error":{"type":"usage_limit_reached","resets_at":99999999999,"message":"{\"code\":402}"}}"#,
            "You've hit your limit · resets Feb 29th, 9999 at 12:59pm (America/Toronto)",
            "Rate limit. Try again in 99999999999999999999 days. Regain access on 2031-01-01 at 00:00 UTC",
        ],
    },
    Check { run: mask, samples: &["sk-\"a/b+é \\1\nsome output\n", "xyxyxyxy\nxyx"] },
];

pub fn events(input: &[u8]) {
    use Format::*;
    let text = String::from_utf8_lossy(input);
    for format in [Text, Builtin, Claude, Codex, Gemini, Opencode, Openhands, Qwen] {
        let mut whole = Parser::new(format);
        let mut split = Parser::new(format);
        let mut at_once = Vec::new();
        let mut streamed = Vec::new();
        whole.push(input, |event| at_once.push(event));
        split.push(b"A banner, which is no event.\n", |event| streamed.push(event));
        reads(input).for_each(|read| split.push(read, |event| streamed.push(event)));
        assert_eq!(at_once, streamed, "{format:?}");
        let [whole, split] = [whole, split].map(|parser| parser.finish(&text, &text, None));
        assert_eq!(format!("{whole:?}"), format!("{split:?}"), "{format:?}");
        assert!(whole.is_recognised() || !whole.is_final(), "{format:?}: {whole:?}");
        let stored: Usage = serde_json::from_value(json!(whole.usage)).unwrap();
        assert_eq!(stored, whole.usage, "{format:?}");
    }
}

fn model_calls(input: &[u8]) {
    let (start, rest) = input.split_at(input.len() / 2);
    for format in [Format::Gemini, Format::Qwen, Format::Openhands] {
        let whole = ModelCalls::read(format, input);
        let split = ModelCalls::read(format, start.chain(rest));
        assert_eq!(format!("{whole:?}"), format!("{split:?}"), "{format:?}");
    }
}

/// The input is a schema on one line, then an answer.
pub fn result(input: &[u8]) {
    let (schema, answer) = two_texts(input);
    let schema = serde_json::from_str(&schema).unwrap_or(json!({"required": ["n"]}));
    let Ok(schema) = ResultSchema::new(&schema) else { return };
    let Ok(value) = schema.extract(&answer) else { return };
    assert_eq!(schema.extract(&value.to_string()).as_ref(), Ok(&value));
    // In a fence, a backtick would need another fence.
    if !value.to_string().contains('`') {
        let wrapped = format!("Here it is:\n```json\n{value:#}\n```\nDone.");
        assert_eq!(schema.extract(&wrapped).as_ref(), Ok(&value));
    }
    let outcome = Outcome { result: Some(value), ..Outcome::default() };
    let line = serde_json::to_vec(&outcome).unwrap();
    assert_eq!(serde_json::from_slice::<Outcome>(&line).unwrap(), outcome);
}

fn errors(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    for status in [200, 400, 401, 429] {
        let of_response = response_error(status, &Default::default(), input).failure;
        for failure in [of_response, provider_error(Some(status.into()), "", &text)] {
            assert!(status != 401 || failure.reason == Reason::Auth);
            assert!(failure.resets_at.is_none() || failure.reason == Reason::Quota);
            assert!(failure.retry_after_seconds <= Some(300), "{failure:?}");
            assert_eq!(serde_json::from_value::<Failure>(json!(failure)).unwrap(), failure);
        }
    }
}

fn tokens(input: &[u8]) {
    for is_event_stream in [false, true] {
        let mut whole = Counter::new(is_event_stream);
        let mut split = Counter::new(is_event_stream);
        whole.push(input);
        let counts = reads(input).chain([&[][..]]).map(|read| split.push(read));
        let counts: Vec<_> = counts.collect();
        assert_eq!(counts.last(), Some(&whole.push(&[])));
        assert!(counts.is_sorted_by_key(|tokens| tokens.usage().tokens()), "a count fell");
    }
}

/// The input is a credential on one line, then the output around it.
pub fn mask(input: &[u8]) {
    const LABEL: &str = "[masked:K]";
    let (value, around) = two_texts(input);
    // A long value is slow to compile, and one that overlaps the label shows again in it.
    let overlaps_label = value.contains(['[', ']']) || LABEL.contains(&value);
    if !(MIN_MASKED_BYTES..40).contains(&value.len()) || overlaps_label {
        return;
    }
    let masker = Masker::new([(&"K".to_owned(), &Secret::new(&value))]).unwrap();
    let escape = |text: &str| {
        let quoted = Value::from(text).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    let percent = |byte: u8| {
        if byte.is_ascii_alphanumeric() {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    };
    let forms = [
        value.clone(),
        escape(&value),
        escape(&escape(&value)),
        value.bytes().map(percent).collect(),
        STANDARD.encode(&value),
        STANDARD.encode(format!("a{value}b")),
        URL_SAFE_NO_PAD.encode(format!("a:{value}")),
    ];
    for form in &forms {
        assert_eq!(masker.find(form.as_bytes()), Some("K"), "{form:?}");
    }
    // The text is long enough that the stream has to let go of its start.
    let text = (forms.join(&around) + &around).repeat(8);
    let whole = masker.mask_bytes(text.as_bytes());
    assert!(memchr::memmem::find(&whole, value.as_bytes()).is_none(), "the value survives");
    let mut stream = masker.stream();
    let mut streamed = Vec::new();
    for read in reads(text.as_bytes()) {
        stream.push(read, |masked| streamed.extend_from_slice(masked));
    }
    stream.finish(|masked| streamed.extend_from_slice(masked));
    assert_eq!(String::from_utf8_lossy(&streamed), String::from_utf8_lossy(&whole));
}
