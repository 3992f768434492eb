//! Enforces a server's `tools` setting: no other tool is listed, and no other can be called.

use serde_json::{Value, json};

const INVALID_PARAMS: i32 = -32602;

pub struct Filter<'a> {
    /// `None` allows every tool.
    pub allowed: Option<&'a [String]>,
}

impl Filter<'_> {
    fn allows(&self, tool: &Value) -> bool {
        self.allowed.is_none_or(|names| names.iter().any(|name| tool["name"] == *name))
    }

    /// The reply to a request that may not reach the server.
    pub fn refusal(&self, request: &Value) -> Option<Value> {
        (request["method"] == "tools/call" && !self.allows(&request["params"])).then(|| {
            let error = json!({ "code": INVALID_PARAMS, "message": "that tool is not allowed" });
            json!({ "jsonrpc": "2.0", "id": request["id"], "error": error })
        })
    }

    /// Narrows a page of the list of tools. On the last page, returns the allowed tools that no page had.
    pub fn narrow(&self, message: &mut Value, listed: &mut Vec<Value>) -> Vec<String> {
        let is_last = message["result"]["nextCursor"].is_null();
        let page = message.pointer_mut("/result/tools").and_then(Value::as_array_mut);
        let Some((allowed, page)) = self.allowed.zip(page) else { return Vec::new() };
        page.retain(|tool| self.allows(tool));
        listed.extend(page.iter().map(|tool| tool["name"].clone()));
        let is_missing = |name: &&String| is_last && !listed.iter().any(|seen| seen == *name);
        allowed.iter().filter(is_missing).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_that_is_not_named_is_neither_listed_nor_called() {
        let allowed = ["look".to_owned(), "later".to_owned(), "typo".to_owned()];
        let filter = Filter { allowed: Some(&allowed) };
        let mut listed = Vec::new();
        let call = |name| json!({ "id": 7, "method": "tools/call", "params": { "name": name } });
        let tools = json!([{ "name": "look" }, { "name": "burn" }]);
        let mut first = json!({ "result": { "tools": tools, "nextCursor": "2" } });
        let mut last = json!({ "result": { "tools": [{ "name": "later" }] } });

        assert!(filter.narrow(&mut first, &mut listed).is_empty());
        assert_eq!(filter.narrow(&mut last, &mut listed), ["typo"]);
        assert_eq!(first["result"]["tools"], json!([{ "name": "look" }]));
        assert_eq!(filter.refusal(&call("look")), None);
        assert_eq!(filter.refusal(&call("burn")).unwrap()["id"], 7);
    }
}
