// The Markdown within a block: code, links and emphasis. HTML has no meaning here.

import { element } from "./dom.js";

const MAX_OPEN_MARKS = 16;
const WEB_ADDRESS = /^(https?:\/\/|mailto:)/i;

// Brackets are not among the escapes: `\(` and `\[` nearly always open LaTeX, which stays as it is.
const TOKEN = new RegExp(
  [
    /\\(?<escaped>[\\`*_~#+\-.!|<>])/,
    /(?<!`)(?<ticks>`+)(?!`)(?<code>[^]*?[^`])\k<ticks>(?!`)/,
    /!?\[(?<label>[^[\]\n]{0,999})\]\((?<target>(?:[^\s()]|\([^\s()]*\))+)(?: "[^"\n]*")?\)/,
    /(?<address>\bhttps?:\/\/(?:[^\s<>()"`*]|\([^\s<>()]*\))+(?<![.,:;!?'_\]]))/,
    /(?<marks>\*+|_+|~~)/,
  ].map((pattern) => pattern.source).join("|"),
  "g",
);

const isSpace = (character) => /\s/.test(character);
const isWord = (character) => /[\p{L}\p{N}]/u.test(character);

function link(href, children) {
  return element("a", { href, target: "_blank", rel: "noopener noreferrer" }, children);
}

// An image also becomes a link: loading it would tell its host what the model wrote.
function renderToken({ groups, 0: source }, isInLink) {
  const { escaped, code, label, target, address } = groups;
  if (code) return element("code", {}, code.replace(/^ (.+) $/, "$1"));
  if (address && !isInLink) return link(address, address);
  if (target && WEB_ADDRESS.test(target)) return link(target, renderInline(label || target, true));
  return escaped ?? source;
}

// Wraps what follows each matching opener, and gives the marks that are left over.
function closeMarks(nodes, openers, marks) {
  while (marks) {
    const place = openers.findLastIndex((index) => nodes[index][0] === marks[0]);
    if (place < 0) break;
    const index = openers[place];
    const width = Math.min(2, marks.length, nodes[index].length);
    const tag = marks[0] === "~" ? "del" : ["em", "strong"][width - 1];
    nodes.push(element(tag, {}, nodes.splice(index + 1)));
    nodes[index] = nodes[index].slice(width);
    openers.length = nodes[index] ? place + 1 : place;
    marks = marks.slice(width);
  }
  return marks;
}

// `openers` are the places in `nodes` of the marks that wait for their closers.
function addMarks(nodes, openers, { 0: marks, index, input }) {
  const before = input[index - 1] ?? " ";
  const after = input[index + marks.length] ?? " ";
  // As in snake_case and 2*3*4.
  const isInWord = marks !== "**" && /\w/.test(before) && isWord(after);
  if (isInWord || marks.length > 3) {
    nodes.push(marks);
    return;
  }
  const startsWord = /[([{"'/-]/.test(before) && isWord(after);
  const rest = isSpace(before) || startsWord ? marks : closeMarks(nodes, openers, marks);
  if (rest && !isSpace(after) && openers.length < MAX_OPEN_MARKS) openers.push(nodes.length);
  nodes.push(rest);
}

// Gives strings and elements.
export function renderInline(text, isInLink = false) {
  const nodes = [];
  const openers = [];
  let done = 0;
  for (const match of text.matchAll(TOKEN)) {
    nodes.push(text.slice(done, match.index));
    done = match.index + match[0].length;
    if (match.groups.marks) {
      addMarks(nodes, openers, match);
    } else {
      nodes.push(renderToken(match, isInLink));
    }
  }
  return [...nodes, text.slice(done)];
}
