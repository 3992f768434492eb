//! What a model's endpoint sends to the built-in agent or the relay, streamed or whole.

use std::io::BufReader;

use super::Check;
use crate::agent::provider::response_tail::ResponseTail;
use crate::agent::provider::tokens::{Counter, Tokens};
use crate::builtin::{api, response};
use crate::config::Api;

pub const CHECKS: &[Check] = &[Check {
    run: reply,
    samples: &[
        r#"data: {"choices":[{"delta":{"content":"a","tool_calls":[{"index":0,"id":"c","function":{"name":"read","arguments":"{"}}]}}]}

data: {"choices":[{"delta":{"content":[{"text":"é"}],"tool_calls":[{"index":0,"function":{"arguments":"}"}}]},"finish_reason":"tool_calls"}]}

data: [DONE]"#,
        r#"event: message_start
data: {"type":"message_start","message":{"content":[],"usage":{"input_tokens":3}}}

data: {"type":"content_block_start","index":0,"content_block":{"type":"tool_use","input":{}}}

data: {"type":"content_block_delta","index":0,"delta":{"partial_json":"{}"}}

data: {"type":"message_delta","delta":{"stop_reason":"end_turn"}}"#,
        r#": hello

data: {"type":"response.output_item.done","item":{"type":"function_call","arguments":"{"}}

data: {"type":"response.completed","response":{"status":"completed","output":[]}}"#,
        r#"{"choices":[{"message":{"content":"a","tool_calls":[{"function":{"arguments":1}}]},"finish_reason":"stop"}],
"content":[{"type":"text","text":"a"}],"stop_reason":"end_turn",
"status":"completed","output":[{"type":"message","content":[{"type":"output_text","text":"a"}]}]}"#,
    ],
}];

fn reply(input: &[u8]) {
    let endings = [
        (Api::Openai, &["stop", "eos", "end_turn", "tool_calls", "function_call"][..]),
        (Api::Responses, &["completed"]),
        (Api::Anthropic, &["end_turn", "stop_sequence", "tool_use", "pause_turn"]),
    ];
    let [whole, split] = [input.len().max(1), 3].map(|size| {
        let mut counter = Counter::new(input.contains(&b'\n'));
        counter.words = Some(ResponseTail::default());
        for piece in input.chunks(size) {
            counter.push(piece);
        }
        (counter.push(&[]), counter.words)
    });
    assert_eq!(whole, split, "the relay");
    let text = String::from_utf8_lossy(input);
    for (api, good) in endings {
        let protocol = api::protocol(api);
        let [whole, split] = [input.len().max(1), 3].map(|size| {
            let body = BufReader::with_capacity(size, input);
            let mut tokens = Tokens::default();
            (response::read(protocol, body, &mut tokens).ok(), tokens)
        });
        assert_eq!(whole, split, "{api:?}");
        let reply = whole.0.and_then(|response| protocol.reply(&response));
        if reply.is_some_and(|reply| reply.ending.failure().is_none()) && !text.contains("\\u") {
            assert!(good.iter().any(|word| text.contains(word)), "{api:?} took it for whole");
        }
    }
}
