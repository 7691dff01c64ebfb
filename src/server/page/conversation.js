// A conversation, as it is stored. It is a tree, so an edit or a new reply loses no older one:
// a message names its parent's index, and `leaf` is the end of the branch that is shown.

const FORMAT = "apus-page-conversation";
const VERSION = 1;
const ROOT = -1;
const TITLE_LENGTH = 80;

export function createConversation() {
  const id = crypto.getRandomValues(new Uint32Array(3)).join("-");
  return { format: FORMAT, version: VERSION, id, updated: Date.now(), leaf: ROOT, messages: [] };
}

// Makes it the leaf.
export function addMessage(conversation, parent, fields) {
  const message = { parent, content: "", thinking: "", images: [], ...fields };
  conversation.leaf = conversation.messages.push(message) - 1;
  conversation.updated = Date.now();
  return message;
}

const isBlankReply = (message) => message.role === "assistant" && !message.content;

// A reply that failed before it said anything is not worth keeping as a version.
export function dropIfEmpty(conversation, message) {
  if (isBlankReply(message) && !message.thinking && message === conversation.messages.at(-1)) {
    conversation.messages.pop();
    conversation.leaf = message.parent;
  }
}

export function branchOf({ messages, leaf }) {
  const branch = [];
  for (let index = leaf; index !== ROOT; index = messages[index].parent) {
    branch.push(messages[index]);
  }
  return branch.reverse();
}

export function versionsOf({ messages }, message) {
  return messages.filter((other) => other.parent === message.parent);
}

// Shows the message, and below it the newest of everything.
export function chooseVersion(conversation, message) {
  const { messages } = conversation;
  for (let index = messages.indexOf(message); index >= 0; ) {
    conversation.leaf = index;
    index = messages.findLastIndex((child) => child.parent === conversation.leaf);
  }
}

export function titleOf(conversation) {
  const text = branchOf(conversation)[0]?.content.trim() ?? "";
  return text.slice(0, TITLE_LENGTH).replace(/\s+/g, " ") || "Untitled";
}

function toRequestMessage({ role, content, thinking, images }) {
  if (thinking) return { role, content, reasoning_content: thinking };
  if (images.length === 0) return { role, content };
  const parts = images.map((url) => ({ type: "image_url", image_url: { url } }));
  return { role, content: content ? [...parts, { type: "text", text: content }] : parts };
}

// Templates want the roles to alternate, so the questions around a blank reply become one.
export function requestMessages(conversation, system) {
  const turns = [];
  for (const message of branchOf(conversation).filter((each) => !isBlankReply(each))) {
    const last = turns.at(-1);
    if (last?.role === message.role) {
      last.content += `\n\n${message.content}`;
      last.images = [...last.images, ...message.images];
    } else {
      turns.push({ ...message });
    }
  }
  const messages = turns.map(toRequestMessage);
  return system ? [{ role: "system", content: system }, ...messages] : messages;
}

const isIndexBelow = (index, end) => Number.isInteger(index) && index >= ROOT && index < end;
const isImage = (url) => typeof url === "string" && url.startsWith("data:image/");

function isMessage(message, index) {
  return (
    ["user", "assistant"].includes(message?.role) &&
    isIndexBelow(message.parent, index) &&
    [message.content, message.thinking, message.error ?? ""].every((x) => typeof x === "string") &&
    Array.isArray(message.images) &&
    message.images.every(isImage) &&
    Object.values(message.timings ?? {}).every(Number.isFinite)
  );
}

// Why a stored record cannot be opened, or null if it can.
export function faultOf(record, id) {
  if (record?.format === FORMAT && record.version > VERSION) return "From a newer Apus";
  const isWhole =
    record?.format === FORMAT &&
    record.version === VERSION &&
    record.id === id &&
    Number.isFinite(record.updated) &&
    Array.isArray(record.messages) &&
    Array.from(record.messages).every(isMessage) &&
    isIndexBelow(record.leaf, record.messages.length);
  return isWhole ? null : "Damaged conversation";
}
