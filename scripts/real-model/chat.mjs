// Translates between OpenAI chat messages and the text that SmolLM2 reads and writes.

import { randomUUID } from "node:crypto";

// The model's chat template supplies this when a conversation has no system message.
const DEFAULT_SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face";

export class BadRequest extends Error {}

/** JSON spaced as by Python's json.dumps, which is how the model card presents tools. */
function spacedJson(value) {
  return JSON.stringify(value, null, 1).replace(/,\n */g, ", ").replace(/\n */g, "");
}

function textOf({ content }) {
  if (content == null || typeof content === "string") return content ?? "";
  if (Array.isArray(content) && content.every((part) => typeof part?.text === "string")) {
    return content.map((part) => part.text).join("\n");
  }
  throw new BadRequest("content must be a string or a list of text parts");
}

function renderCall(call) {
  try {
    const { name, arguments: encoded } = call.function;
    return spacedJson({ name, arguments: JSON.parse(encoded || "{}") });
  } catch {
    throw new BadRequest("a tool call needs function.arguments, a string of JSON");
  }
}

/** Returns the conversation as `{role, text}` turns, of which the first is the system's. */
export function renderTurns(messages, tools, toolPrompt) {
  const system = [];
  const turns = [];
  let previousRole;
  for (const message of messages) {
    const role = message?.role;
    if (role === "system" || role === "developer") {
      if (turns.length === 0) system.push(textOf(message));
      else turns.push({ role: "system", text: textOf(message) });
    } else if (role === "user") {
      turns.push({ role, text: textOf(message) });
    } else if (role === "assistant") {
      const calls = message.tool_calls ?? [];
      if (!Array.isArray(calls)) throw new BadRequest("tool_calls must be a list");
      const block = calls.length && `<tool_call>[${calls.map(renderCall).join(", ")}]</tool_call>`;
      turns.push({ role, text: [textOf(message), block].filter(Boolean).join("\n") });
    } else if (role === "tool") {
      // The model card defines no format for results, so a run of them becomes one user turn.
      const text = `<tool_response>\n${textOf(message)}\n</tool_response>`;
      if (previousRole === "tool") turns.at(-1).text += `\n${text}`;
      else turns.push({ role: "user", text });
    } else {
      throw new BadRequest(`unknown role ${JSON.stringify(role)}`);
    }
    previousRole = role;
  }
  if (tools.length) system.push(toolPrompt.replace("{{ tools }}", () => spacedJson(tools)));
  return [{ role: "system", text: system.length ? system.join("\n\n") : DEFAULT_SYSTEM }, ...turns];
}

/** Returns the assistant message for `text`. A cut or malformed call stays in `content`. */
export function parseReply(text) {
  const calls = [];
  const rest = text.replace(/<tool_call>(.*?)(?:<\/tool_call>|$)/gs, (block, json) => {
    let found;
    try {
      found = [JSON.parse(json)].flat();
    } catch {
      return block;
    }
    if (!found.every((call) => typeof call?.name === "string")) return block;
    calls.push(...found);
    return "";
  });
  if (calls.length === 0) return { role: "assistant", content: text };
  return {
    role: "assistant",
    content: rest.trim() || null,
    tool_calls: calls.map((call) => ({
      id: `call_${randomUUID()}`,
      type: "function",
      function: { name: call.name, arguments: JSON.stringify(call.arguments ?? {}) },
    })),
  };
}
