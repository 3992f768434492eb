// An OpenAI-compatible chat endpoint on loopback, without streaming. `serve` starts it.

import { randomInt, randomUUID } from "node:crypto";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";

import { BadRequest, parseReply, renderTurns } from "./chat.mjs";
import { CONTEXT_TOKENS, Engine } from "./engine.mjs";

const MODEL = "SmolLM2-1.7B-Instruct";
const MAX_SEED = 2 ** 32 - 2; // llama.cpp reads the next value as "choose a seed".

const [cache, port, threads] = process.argv.slice(2);
const toolPrompt = await readFile(join(cache, "model/tool-prompt.txt"), "utf8");
const engine = await Engine.load(cache, Number(threads));

function number(body, field, low, high) {
  const value = body[field] ?? undefined;
  if (value === undefined || (typeof value === "number" && value >= low && value <= high)) {
    return value;
  }
  throw new BadRequest(`${field} must be a number from ${low} to ${high}`);
}

function integer(body, field, low, high = Number.MAX_SAFE_INTEGER) {
  if (!Number.isInteger(body[field] ?? 0)) throw new BadRequest(`${field} must be an integer`);
  return number(body, field, low, high);
}

function parseRequest(body) {
  if (!Array.isArray(body?.messages) || body.messages.length === 0) {
    throw new BadRequest("messages must be a list that is not empty");
  }
  if (body.stream) throw new BadRequest("streaming is not supported");
  if (body.stop?.length) throw new BadRequest("stop is not supported");
  if ((body.n ?? 1) !== 1) throw new BadRequest("n must be 1");
  if (!["auto", "none"].includes(body.tool_choice ?? "auto")) {
    throw new BadRequest('tool_choice must be "auto" or "none": calls are never forced');
  }
  const tools = body.tool_choice === "none" ? [] : (body.tools ?? []);
  if (!Array.isArray(tools)) throw new BadRequest("tools must be a list");

  const turns = renderTurns(body.messages, tools, toolPrompt);
  const prompt = engine.tokenize(turns);
  // The library drops the start of a context that becomes completely full.
  const room = CONTEXT_TOKENS - 1 - prompt.length;
  if (room < 1) {
    throw new BadRequest(
      `a prompt of ${prompt.length} tokens leaves no room in the context of ${CONTEXT_TOKENS}`,
    );
  }
  const limit = integer(body, "max_completion_tokens", 1) ?? integer(body, "max_tokens", 1);
  return {
    system: turns[0].text,
    prompt,
    hasTools: tools.length > 0,
    maxTokens: Math.min(limit ?? room, room),
    sampling: {
      temperature: number(body, "temperature", 0, 2) ?? 0.7,
      topP: number(body, "top_p", 0, 1) ?? 0.95,
      topK: 40,
      minP: 0.05,
      seed: integer(body, "seed", 0, MAX_SEED) ?? randomInt(MAX_SEED),
    },
  };
}

let queue = Promise.resolve();

async function chatCompletion(body, signal) {
  const request = parseRequest(body);
  const turn = queue.then(() => engine.complete(request, signal));
  queue = turn.catch(() => {});
  const { text, ended, cached, generated, promptTime, replyTime } = await turn;

  const message = request.hasTools ? parseReply(text) : { role: "assistant", content: text };
  const reason = message.tool_calls ? "tool_calls" : "stop";
  return {
    id: `chatcmpl-${randomUUID()}`,
    object: "chat.completion",
    created: Math.floor(Date.now() / 1000),
    model: MODEL,
    choices: [{ index: 0, message, finish_reason: ended ? reason : "length" }],
    usage: {
      prompt_tokens: request.prompt.length,
      completion_tokens: generated,
      total_tokens: request.prompt.length + generated,
      prompt_tokens_details: { cached_tokens: cached },
    },
    seed: request.sampling.seed,
    timings_ms: { prompt: promptTime, completion: replyTime },
  };
}

const server = createServer(async (request, response) => {
  const send = (status, body) => {
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  };
  const refuse = (status, message, type = "invalid_request_error") => {
    send(status, { error: { message, type } });
  };
  const client = new AbortController();
  response.on("close", () => client.abort());

  const route = `${request.method} ${request.url}`;
  if (route === "GET /health") return send(200, { status: "ok" });
  if (route !== "POST /v1/chat/completions") return refuse(404, `no route for ${route}`);
  try {
    const body = await json(request).catch(() => {
      throw new BadRequest("the body is not JSON");
    });
    send(200, await chatCompletion(body, client.signal));
  } catch (error) {
    if (client.signal.aborted) return;
    if (error instanceof BadRequest) return refuse(400, error.message);
    console.error(error);
    refuse(500, error.message, "server_error");
  }
});

server.on("error", (error) => {
  console.error(`serve: ${error.message}`);
  process.exit(1);
});
server.listen(Number(port), "127.0.0.1", () => {
  console.log(`Serving ${MODEL} at http://127.0.0.1:${server.address().port}/v1`);
});
