// Runs the model through node-llama-cpp and keeps recent prompts cached.

import { mkdtemp, rm } from "node:fs/promises";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

export const CONTEXT_TOKENS = 4096;
// A slot caches one system turn, with the last conversation that followed it, in 0.8 GB.
const SLOTS = 4;
// A request whose client has left stops after at most this many more prompt tokens.
const BATCH_TOKENS = 128;

/** Measures from now until the returned function is called, in milliseconds. */
function stopwatch() {
  const start = performance.now();
  const cpuStart = process.cpuUsage();
  return () => {
    const { user, system } = process.cpuUsage(cpuStart);
    return { wall: Math.round(performance.now() - start), cpu: Math.round((user + system) / 1000) };
  };
}

export class Engine {
  #cache;
  #model;
  /** Least recently used first. */
  #slots;

  static async load(cache, threads) {
    const entry = join(cache, "runtime/node_modules/node-llama-cpp/dist/index.js");
    const { getLlama } = await import(pathToFileURL(entry));
    const llama = await getLlama({ gpu: false, build: "never", maxThreads: threads });
    const model = await llama.loadModel({ modelPath: join(cache, "model/model.gguf") });
    const context = await model.createContext({
      contextSize: CONTEXT_TOKENS,
      sequences: SLOTS,
      batchSize: BATCH_TOKENS,
      // On a CPU, flash attention gains little on the prompt and slows generation by a third.
      flashAttention: false,
      threads,
    });
    return new Engine(cache, model, context);
  }

  constructor(cache, model, context) {
    this.#cache = cache;
    this.#model = model;
    this.#slots = Array.from({ length: SLOTS }, () => ({ sequence: context.getSequence() }));
  }

  /** Applies the ChatML template. Markers inside a turn's text remain ordinary text. */
  tokenize(turns) {
    const marker = (text) => this.#model.tokenize(text, true);
    return [
      ...turns.flatMap(({ role, text }) => [
        ...marker("<|im_start|>"),
        ...this.#model.tokenize(`${role}\n${text}`, false),
        ...marker("<|im_end|>\n"),
      ]),
      ...marker("<|im_start|>assistant\n"),
    ];
  }

  /** Returns the sequence kept for `system`, holding as much of `tokens` as is cached. */
  async #sequenceFor(system, tokens) {
    const shared = ({ sequence }) => sequence.compareContextTokens(tokens).firstDifferentIndex;
    const slot = this.#slots.find((other) => other.system === system) ?? this.#slots[0];
    this.#slots = [...this.#slots.filter((other) => other !== slot), slot];
    slot.system = system;

    // Prompts that differ in one tool's description share everything before it. Copying that is
    // far cheaper than evaluating it, and the library copies a sequence only through a file.
    const closest = this.#slots.reduce((a, b) => (shared(b) > shared(a) ? b : a));
    if (shared(closest) > shared(slot) + 32) {
      const folder = await mkdtemp(join(this.#cache, "state-"));
      try {
        const file = join(folder, "sequence");
        await closest.sequence.saveStateToFile(file);
        await slot.sequence.loadStateFromFile(file, { acceptRisk: true });
      } finally {
        await rm(folder, { recursive: true });
      }
    }
    await slot.sequence.adaptStateToTokens(tokens, false);
    return slot.sequence;
  }

  /** Continues `prompt`, whose system turn is `system`. Calls must not overlap. */
  async complete({ system, prompt, maxTokens, sampling }, signal) {
    signal.throwIfAborted();
    const promptWatch = stopwatch();
    // The last token is always evaluated afresh, because logits are not cached.
    const head = prompt.slice(0, -1);
    const sequence = await this.#sequenceFor(system, head);
    const cached = sequence.nextTokenIndex;
    for (let at = cached; at < head.length; at += BATCH_TOKENS) {
      await sequence.evaluateWithoutGeneratingNewTokens(head.slice(at, at + BATCH_TOKENS));
      signal.throwIfAborted();
    }
    const promptTime = promptWatch();

    const replyWatch = stopwatch();
    const reply = [];
    let ended = false;
    const options = { ...sampling, yieldEogToken: true };
    for await (const token of sequence.evaluate(prompt.slice(-1), options)) {
      signal.throwIfAborted();
      reply.push(token);
      ended = this.#model.isEogToken(token);
      if (ended || reply.length >= maxTokens) break;
    }
    return {
      text: this.#model.detokenize(ended ? reply.slice(0, -1) : reply),
      ended,
      cached,
      generated: reply.length,
      promptTime,
      replyTime: replyWatch(),
    };
  }
}
