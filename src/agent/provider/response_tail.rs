//! The end of a response's text and why it ended, in any of the four model APIs.
//!
//! ACP agents report a cut answer as an ordinary end of turn, so the relay has to see for itself.
//! They also ask the model for titles and notes, so the answer's response is known by its text.

use serde_json::Value;

use crate::agent::json::elements;
use crate::domain::text::tail;

const KEPT_BYTES: usize = 200;
const UNSEEN: &str = "text that is in no response that the relay saw";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ResponseTail {
    /// The text has no white space, which an agent may trim or add.
    text: String,
    ending: Option<String>,
}

impl ResponseTail {
    /// Takes a whole response or one event of a stream.
    pub fn observe(&mut self, event: &Value) {
        let choice = &event["choices"][0];
        let candidate = &event["candidates"][0];
        let contents = [
            &choice["delta"]["content"],
            &choice["message"]["content"],
            &event["delta"]["text"],
            &event["content"],
            &candidate["content"]["parts"],
        ];
        let delta = if event["type"] == "response.output_text.delta" {
            Some(&event["delta"])
        } else {
            None
        };
        let response = event.get("response").unwrap_or(event);
        // The last event repeats the text, and some servers send the text only there.
        let output = if self.text.is_empty() { elements(&response["output"]) } else { &[] };
        let output = output.iter().map(|item| &item["content"]);
        for content in contents.into_iter().chain(delta).chain(output) {
            let parts = elements(content).iter().filter(|part| part["thought"] != true);
            let texts = parts.map(|part| &part["text"]).chain([content]);
            self.text.extend(texts.filter_map(Value::as_str).flat_map(str::split_whitespace));
        }
        self.text = tail(&self.text, KEPT_BYTES).to_owned();

        let endings = [
            &choice["finish_reason"],
            &candidate["finishReason"],
            &event["delta"]["stop_reason"],
            &event["stop_reason"],
            &response["incomplete_details"]["reason"],
            &response["status"],
        ];
        if let Some(ending) =
            endings.into_iter().filter_map(Value::as_str).find(|it| !it.is_empty())
        {
            self.ending = Some(ending.to_owned());
        }
    }
}

/// How the response that gave `answer` ended, or `None` for an empty answer. `responses` come oldest
/// first.
pub fn ending_of<'a>(
    answer: &str,
    responses: impl Iterator<Item = &'a ResponseTail>,
) -> Option<&'a str> {
    let answer: String = answer.split_whitespace().collect();
    if answer.is_empty() {
        return None;
    }
    // An agent may join several responses, or drop the thinking that one starts with.
    let source = responses
        .filter(|words| answer.ends_with(&words.text) || words.text.ends_with(&answer))
        .map(|words| (words.text.len().min(answer.len()), words))
        .filter(|(shared, _)| *shared > 0)
        .max_by_key(|(shared, _)| *shared);
    Some(source.map_or(UNSEEN, |(_, words)| words.ending.as_deref().unwrap_or("no reason")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn heard(events: &[Value]) -> ResponseTail {
        let mut words = ResponseTail::default();
        events.iter().for_each(|event| words.observe(event));
        words
    }

    fn chat(text: &str, ending: Option<&str>) -> ResponseTail {
        heard(&[json!({"choices": [{"message": {"content": text}, "finish_reason": ending}]})])
    }

    #[test]
    fn all_four_apis_are_read_streamed_and_whole() {
        let blocks = json!([{"text": "a b"}]);
        let why = json!({"reason": "cut"});
        let responses = [
            vec![
                json!({"choices": [{"delta": {"content": "a "}}]}),
                json!({"choices": [{"delta": {"content": "b"}, "finish_reason": "cut"}]}),
                json!({"choices": [], "usage": {}}),
            ],
            vec![json!({"delta": {"text": "a b"}}), json!({"delta": {"stop_reason": "cut"}})],
            vec![json!({"content": blocks, "stop_reason": "cut"})],
            vec![
                json!({"type": "response.output_text.delta", "delta": "a b"}),
                json!({"response": {"output": [{"content": blocks}], "incomplete_details": why}}),
            ],
            vec![json!({"response": {"output": [{"content": blocks}], "incomplete_details": why}})],
            vec![json!({"output": [{"content": blocks}], "incomplete_details": why})],
            vec![
                json!({"candidates": [{"content": {"parts": [{"text": "hm", "thought": true}]}}]}),
                json!({"candidates": [{"content": {"parts": blocks}, "finishReason": "cut"}]}),
            ],
        ];
        for events in responses {
            assert_eq!(heard(&events), chat("ab", Some("cut")), "{events:?}");
        }
    }

    #[test]
    fn the_answers_own_response_decides() {
        let responses = [
            chat("The first half", Some("length")),
            chat("and the rest.", Some("stop")),
            chat(".", Some("length")),
            chat("", Some("tool_calls")),
            chat("<think>So.</think> Broken o", None),
        ];
        let ending = |answer| ending_of(answer, responses.iter());
        assert_eq!(ending("The first half"), Some("length"));
        assert_eq!(ending("The first half\n\nand the rest."), Some("stop"));
        assert_eq!(ending("Broken o"), Some("no reason"));
        assert_eq!(ending("Something else"), Some(UNSEEN));
    }
}
