// Draws Markdown as elements. No text is ever parsed as HTML.

import { copyButton, element } from "./dom.js";
import { highlight } from "./highlight.js";
import { parseBlocks } from "./markdown_blocks.js";
import { renderInline } from "./markdown_inline.js";

const MAX_DEPTH = 16; // Of quotes and lists. What lies deeper is shown as it was written.

const sources = new WeakMap(); // Of the outermost blocks that are on the page.

function renderCode({ title, text }) {
  const [language] = title.toLowerCase().split(" ");
  const caption = element("figcaption", {}, title || "text", copyButton("Copy code", text));
  const code = element("code", {}, highlight(text, language));
  return element("figure", { class: "code" }, caption, element("pre", { tabindex: 0 }, code));
}

function renderTable({ head, alignments, rows }) {
  const cell = (tag) => (text, column) =>
    element(tag, { class: alignments[column] }, renderInline(text));
  const top = element("thead", {}, element("tr", {}, head.map(cell("th"))));
  const body = element("tbody", {}, rows.map((row) => element("tr", {}, row.map(cell("td")))));
  return element("div", { class: "table", tabindex: 0 }, element("table", {}, top, body));
}

function renderList({ start, items }, depth) {
  const children = items.map((lines) => element("li", {}, renderLines(lines, depth + 1)));
  return element(start ? "ol" : "ul", { start }, children);
}

const RENDERERS = {
  code: renderCode,
  table: renderTable,
  list: renderList,
  quote: ({ lines }, depth) => element("blockquote", {}, renderLines(lines, depth + 1)),
  heading: ({ level, text }) => element(`h${level}`, {}, renderInline(text)),
  paragraph: ({ text }) => element("p", {}, renderInline(text)),
  rule: () => element("hr"),
};

function renderLines(lines, depth) {
  if (depth > MAX_DEPTH) return element("p", {}, lines.join("\n"));
  return parseBlocks(lines).map((block) => RENDERERS[block.kind](block, depth));
}

// Replaces only the blocks that changed, so that a selection survives while a reply grows.
export function drawMarkdown(container, text) {
  const blocks = parseBlocks(text.split(/\r?\n/));
  const drawn = [...container.children];
  blocks.forEach((block, index) => {
    if (sources.get(drawn[index]) === block.source) return;
    const node = RENDERERS[block.kind](block, 0);
    sources.set(node, block.source);
    if (drawn[index]) {
      drawn[index].replaceWith(node);
    } else {
      container.append(node);
    }
  });
  drawn.slice(blocks.length).forEach((node) => node.remove());
}
