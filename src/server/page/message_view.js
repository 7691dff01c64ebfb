// One message on the page. `actions` has edit(message, text, images), regenerate(message) and
// choose(message).

import { copyButton, element, fitToText, iconButton, isSendKey, textButton } from "./dom.js";
import { count, duration, percent, rate } from "./format.js";
import { drawTiles, thumbnail } from "./images.js";
import { drawMarkdown } from "./markdown.js";

const ENDINGS = {
  stopped: "Stopped",
  interrupted: "Interrupted",
  length: "Cut off at the limit of tokens",
};

function versionSwitch(message, versions, choose) {
  if (versions.length < 2) return [];
  const place = versions.indexOf(message);
  const step = (name, label, other) => iconButton(name, label, () => choose(other), !other);
  return [
    step("left", "Previous version", versions[place - 1]),
    element("span", { class: "version" }, `${place + 1}/${versions.length}`),
    step("right", "Next version", versions[place + 1]),
  ];
}

function summaryOf({ ending, timings, content, error }) {
  const facts = [
    (content || !error) && ENDINGS[ending],
    timings?.predicted_n && `${count(timings.predicted_n)} tokens`,
    timings?.decode_per_second && `${rate(timings.decode_per_second)} tok/s`,
    timings?.prompt_ms && `first in ${duration(timings.queue_ms + timings.prompt_ms)}`,
  ];
  return element("span", { class: "summary" }, facts.filter(Boolean).join(" · "));
}

export class QuestionView {
  node = element("article", { class: "message user", "aria-label": "You" });

  constructor(message, actions) {
    this.message = message;
    this.actions = actions;
    const { images, content } = message;
    this.bubble = element("div", { class: "bubble", dir: "auto" }, content);
    this.tools = element("div", { class: "tools" });
    const pictures = element("div", { class: "images" }, images.map(thumbnail));
    this.node.append(pictures, this.bubble, this.tools);
  }

  draw(versions, reply) {
    this.tools.replaceChildren(
      ...(reply ? [] : versionSwitch(this.message, versions, this.actions.choose)),
      copyButton("Copy", this.message.content),
      iconButton("edit", "Edit", () => this.edit(), Boolean(reply)),
    );
  }

  edit() {
    if (this.node.querySelector(".editor")) return;
    const field = element("textarea", { "aria-label": "Edited message", rows: 1 });
    const images = [...this.message.images];
    const tiles = element("div", { class: "images tiles" });
    const cancel = () => {
      editor.replaceWith(this.bubble);
      this.tools.lastChild.focus();
    };
    const send = () => {
      const isEmpty = !field.value.trim() && images.length === 0;
      if (!isEmpty) this.actions.edit(this.message, field.value, images);
    };
    const buttons = [textButton("Cancel", cancel), textButton("Send", send, "primary")];
    const row = element("div", { class: "buttons" }, buttons);
    const editor = element("div", { class: "editor" }, tiles, field, row);
    drawTiles(tiles, images, field);
    field.addEventListener("input", () => fitToText(field));
    field.addEventListener("keydown", (event) => {
      if (event.key !== "Escape" && !isSendKey(event)) return;
      event.preventDefault();
      (event.key === "Escape" ? cancel : send)();
    });
    this.bubble.replaceWith(editor);
    field.value = this.message.content;
    fitToText(field);
    field.focus();
  }
}

export class ReplyView {
  #label = element("summary");
  #thought = element("div", { class: "markdown" });
  #fold = element("details", { class: "thinking" }, this.#label, this.#thought);
  #body = element("div", { class: "markdown answer", dir: "auto" });
  #end = element("div");
  node = element("article", { class: "message assistant", "aria-label": "The model" });

  constructor(message, actions) {
    this.message = message;
    this.actions = actions;
    this.#fold.addEventListener("toggle", () => this.#drawThought());
    this.node.append(this.#fold, this.#body, this.#end);
  }

  // `reply` is the one under way in this conversation, if any.
  draw(versions, reply) {
    const { message, actions } = this;
    if (reply?.message === message) {
      this.drawProgress(reply);
      return;
    }
    this.#drawText(false);
    const again = () => actions.regenerate(message);
    const tools = element(
      "div",
      { class: "tools" },
      reply ? [] : versionSwitch(message, versions, actions.choose),
      copyButton("Copy", message.content),
      iconButton("again", "Regenerate", again, Boolean(reply)),
      summaryOf(message),
    );
    this.#end.replaceChildren(tools);
    if (message.error) {
      const retry = !reply && textButton("Try again", again);
      tools.before(element("div", { class: "failure" }, element("p", {}, message.error), retry));
    }
  }

  drawProgress({ progress }) {
    this.#drawText(true);
    const hasBegun = this.message.content || this.message.thinking;
    const status = progress === null ? "" : `Reading the prompt: ${percent(progress, 1)}`;
    this.#end.replaceChildren(hasBegun ? "" : element("p", { class: "waiting" }, status));
  }

  #drawText(isLive) {
    const { content, thinking } = this.message;
    const isThinking = isLive && !content;
    this.node.setAttribute("aria-busy", isLive);
    this.#fold.hidden = !thinking.trim();
    this.#label.textContent = isThinking ? "Thinking…" : "Thoughts";
    this.#label.classList.toggle("waiting", isThinking);
    this.#drawThought();
    drawMarkdown(this.#body, content);
  }

  #drawThought() {
    if (this.#fold.open) drawMarkdown(this.#thought, this.message.thinking);
  }
}
