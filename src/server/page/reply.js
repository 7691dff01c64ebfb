// One reply under way: it fills in a message from the server's stream.

import { streamChat } from "./api.js";

const SAMPLE_MS = 250;
const MAX_SAMPLES = 60;

export class Reply {
  progress = null; // The share of a long prompt that has been read.
  speeds = []; // Tokens a second as they arrive, the newest last.
  #tokens = 0; // Since the latest sample.
  #sampled = null;
  #controller = new AbortController();

  constructor(conversation, message) {
    this.conversation = conversation;
    this.message = message;
    message.ending = "interrupted"; // Until the server or the user ends it.
  }

  // Gives the error that ended it, if any. The message keeps whatever had come.
  async run(fields, onChunk) {
    const { signal } = this.#controller;
    try {
      for await (const chunk of streamChat(fields, signal)) {
        this.#take(chunk);
        onChunk();
      }
    } catch (error) {
      if (!signal.aborted) {
        this.message.error = error.message;
        return error;
      }
      this.message.ending = "stopped";
    }
    return null;
  }

  stop() {
    this.#controller.abort();
  }

  #take(chunk) {
    const { message } = this;
    const { delta = {}, finish_reason: ending } = chunk.choices[0] ?? {};
    message.content += delta.content ?? "";
    message.thinking += delta.reasoning_content ?? "";
    if (delta.content || delta.reasoning_content) this.#countToken();
    if (ending) message.ending = ending;
    if (chunk.usage) message.timings = chunk.usage.timings;
    this.progress = chunk.fraction ?? this.progress;
  }

  // Each token has a chunk of its own.
  #countToken() {
    const now = performance.now();
    this.#sampled ??= now;
    if (now - this.#sampled >= SAMPLE_MS) {
      this.speeds.push((1000 * this.#tokens) / (now - this.#sampled));
      this.speeds = this.speeds.slice(-MAX_SAMPLES);
      this.#sampled = now;
      this.#tokens = 0;
    }
    this.#tokens++;
  }
}
