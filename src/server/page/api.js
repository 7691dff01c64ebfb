// The server's routes. Paths are relative, so the page also works under a proxy's prefix.

import { loadKey } from "./settings.js";

const HEALTH_TIMEOUT_MS = 10000;

export class ApiError extends Error {
  constructor(message, status = 0) {
    super(message);
    this.needsKey = status === 401;
  }
}

// A header holds bytes, and the server compares them with its key's UTF-8.
function authorization(key) {
  const bytes = String.fromCharCode(...new TextEncoder().encode(key));
  return key ? { Authorization: `Bearer ${bytes}` } : {};
}

async function request(path, options, key = loadKey()) {
  const headers = { ...options.headers, ...authorization(key) };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new ApiError("the server cannot be reached");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `the server answered with status ${response.status}`;
  throw new ApiError(message, response.status);
}

// Null if the server is away. One whose device has failed still reports.
export async function fetchHealth() {
  try {
    const response = await fetch("health", { signal: AbortSignal.timeout(HEALTH_TIMEOUT_MS) });
    const health = await response.json();
    return health.memory ? health : null;
  } catch {
    return null;
  }
}

export async function fetchModels(key) {
  const response = await request("v1/models", {}, key);
  return (await response.json()).data.map((model) => model.id);
}

async function* eventData(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = (pending + value).split("\n");
    pending = lines.pop();
    yield* lines.filter((line) => line.startsWith("data: ")).map((line) => line.slice(6));
  }
}

// Yields the chunks of a chat completion, and throws unless the stream ends properly.
export async function* streamChat(fields, signal) {
  const response = await request("v1/chat/completions", {
    method: "POST",
    headers: { "Content-Type": "application/json", "X-SwiftLM-Prefill-Progress": "1" },
    body: JSON.stringify({ ...fields, stream: true, stream_options: { include_usage: true } }),
    signal,
  });
  for await (const data of eventData(response)) {
    if (data === "[DONE]") return;
    const chunk = JSON.parse(data);
    if (chunk.error) throw new ApiError(chunk.error.message);
    yield chunk;
  }
  throw new ApiError("the connection to the server was lost");
}
