// Building elements. Strings only ever become text nodes: the page's policy forbids parsing markup.

const SVG = "http://www.w3.org/2000/svg";
const COPIED_MS = 1500;

export const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      node.addEventListener(name, value);
    } else if (value !== false && value !== undefined) {
      node.setAttribute(name, value);
    }
  }
  for (const child of children.flat()) {
    if (child) node.append(child);
  }
  return node;
}

// An attribute that is a function listens to that event. Children may be arrays, or falsy.
export function element(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function shape(tag, attributes = {}, ...children) {
  return fill(document.createElementNS(SVG, tag), attributes, children);
}

const icon = (name) => shape("svg", {}, shape("use", { href: `#icon-${name}` }));

export function iconButton(name, label, click, disabled = false) {
  const attributes = { type: "button", class: "icon", title: label, "aria-label": label };
  return element("button", { ...attributes, click, disabled }, icon(name));
}

export function textButton(label, click, style = "") {
  return element("button", { type: "button", class: `button ${style}`, click }, label);
}

// Over plain HTTP, as from a phone, there is no clipboard object.
async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const focused = document.activeElement;
  const field = element("textarea", { class: "unseen", readonly: "" }, text);
  document.body.append(field);
  field.select();
  document.execCommand("copy");
  field.remove();
  focused.focus();
}

export function copyButton(label, text) {
  const button = iconButton("copy", label, async () => {
    await copy(text);
    button.replaceChildren(icon("check"));
    setTimeout(() => button.replaceChildren(icon("copy")), COPIED_MS);
  });
  return button;
}

export function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href));
}

// Shows a line above the composer until it is dismissed. A repeat adds nothing.
export function notify(text) {
  const notices = byId("notices");
  if ([...notices.children].some((notice) => notice.textContent === text)) return;
  const dismiss = iconButton("close", "Dismiss", () => notice.remove());
  const notice = element("div", { class: "notice" }, element("span", {}, text), dismiss);
  notices.append(notice);
}

export function fitToText(textarea) {
  textarea.style.height = "auto";
  textarea.style.height = `${textarea.scrollHeight}px`;
}

// A touch keyboard has no Shift-Enter, so there Enter adds a line.
export function isSendKey(event) {
  const isTouch = matchMedia("(pointer: coarse)").matches;
  const isEnter = event.key === "Enter" && !event.shiftKey && !event.isComposing;
  return isEnter && (!isTouch || event.ctrlKey || event.metaKey);
}
