// Ties the page together: which conversation is open, and the replies that are under way.

import { focusComposer, initComposer, offerImages, showBusy } from "./composer.js";
import * as tree from "./conversation.js";
import { askForKey, initDialogs } from "./dialogs.js";
import { byId } from "./dom.js";
import { closeDrawer, initDrawers } from "./drawers.js";
import { drawPanel } from "./panel.js";
import { Reply } from "./reply.js";
import { chosenModel, health, listModels, watchServer } from "./server_watch.js";
import { requestFields, settings } from "./settings.js";
import { drawSidebar } from "./sidebar.js";
import { conversations, deleteConversation, openStore, saveConversation } from "./store.js";
import * as transcript from "./transcript.js";

const SAVE_MS = 1000;
const DRAW_MS = 50; // The browser often shares its processor with the model.

const replies = new Map(); // Those under way, by their conversation's id.
const replyOf = new WeakMap(); // By message, ended ones too, for the panel's chart.
let current = tree.createConversation();
let isDrawPending = false;

const actions = {
  open,
  remove(id) {
    replies.get(id)?.stop();
    replies.delete(id);
    deleteConversation(id);
    open(id === current.id ? tree.createConversation() : current);
  },
  edit(message, content, images) {
    if (!replies.has(current.id)) ask(message.parent, content, images);
  },
  regenerate(message) {
    tree.dropIfEmpty(current, message);
    answer(current, message.parent);
  },
  choose(message) {
    tree.chooseVersion(current, message);
    saveConversation(current);
    draw();
    transcript.focusTools(message);
  },
};

function drawLive() {
  const message = current.messages[current.leaf];
  drawPanel(health, message?.timings, replyOf.get(message)?.speeds ?? []);
  if (health) offerImages(health.vision && health.model === chosenModel());
}

function draw() {
  const isStored = conversations.has(current.id);
  history.replaceState(null, "", isStored ? `#${current.id}` : location.pathname);
  document.title = isStored ? `${tree.titleOf(current)} · Apus` : "Apus";
  transcript.drawTranscript(current, replies.get(current.id), actions);
  drawSidebar(current, actions);
  showBusy(replies.has(current.id));
  drawLive();
}

function drawSoon() {
  if (isDrawPending) return;
  isDrawPending = true;
  setTimeout(() => {
    isDrawPending = false;
    if (replies.has(current.id)) transcript.drawProgress(replies.get(current.id));
  }, DRAW_MS);
}

function open(conversation) {
  current = replies.get(conversation.id)?.conversation ?? conversation;
  closeDrawer();
  draw();
  transcript.scrollToEnd();
  focusComposer();
}

function ask(parent, content, images) {
  tree.addMessage(current, parent, { role: "user", content, images });
  answer(current, current.leaf);
}

async function answer(conversation, question) {
  const message = tree.addMessage(conversation, question, { role: "assistant" });
  const messages = tree.requestMessages(conversation, settings.system);
  const reply = new Reply(conversation, message);
  replies.set(conversation.id, reply);
  replyOf.set(message, reply);
  saveConversation(conversation);
  open(conversation);
  const error = await reply.run({ model: chosenModel(), messages, ...requestFields() }, drawSoon);
  const wasDeleted = !replies.delete(conversation.id);
  if (wasDeleted) return;
  saveConversation(conversation);
  draw();
  byId("announcer").textContent = error?.message ?? message.content;
  if (error?.needsKey) askForKey();
}

const stop = () => replies.get(current.id)?.stop();

function saveReplies() {
  replies.forEach((reply) => saveConversation(reply.conversation));
}

function takeOtherTabsChange(id) {
  if (id === current.id && !replies.has(id)) {
    current = conversations.get(id) ?? tree.createConversation();
    draw();
  } else {
    drawSidebar(current, actions);
  }
}

function onKey(event) {
  if (event.defaultPrevented || event.isComposing || document.querySelector("dialog[open]")) return;
  if (event.key === "Escape") {
    if (!closeDrawer()) stop();
  } else if ((event.ctrlKey || event.metaKey) && event.shiftKey && event.code === "KeyO") {
    event.preventDefault();
    open(tree.createConversation());
  }
}

function openAddress() {
  open(conversations.get(location.hash.slice(1)) ?? tree.createConversation());
}

initDrawers();
initDialogs(listModels);
await openStore(takeOtherTabsChange);
initComposer({
  send: (content, images) => ask(current.leaf, content, images),
  stop,
  editLast: transcript.editLastQuestion,
});
byId("new-chat").addEventListener("click", () => open(tree.createConversation()));
addEventListener("keydown", onKey);
addEventListener("hashchange", openAddress);
addEventListener("pagehide", saveReplies);
setInterval(saveReplies, SAVE_MS);
openAddress();
watchServer(drawLive);
