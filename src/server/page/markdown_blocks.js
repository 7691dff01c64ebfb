// Splits Markdown into blocks. Any prefix of a text parses, as a reply is drawn while it arrives.
// A reader takes the lines and a place, and gives a block with its `end`, or null.

const FENCE = /^( *)(`{3,}(?!.*`)|~{3,})(.*)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)])(?: {1,4}|$)/;
const ALIGNMENT = /^:?-+:?$/;

const isBlank = (line) => line.trim() === "";
const indentOf = (line) => line.search(/[^ ]|$/);
const outdent = (line, width) => line.slice(Math.min(width, indentOf(line)));

function endOfRun(lines, start, belongs) {
  let end = start;
  while (end < lines.length && belongs(lines[end], end)) end++;
  return end;
}

function readCode(lines, start) {
  const match = FENCE.exec(lines[start]);
  if (!match) return null;
  const [, indent, fence, title] = match;
  const closer = new RegExp(`^ {0,${indent.length + 3}}${fence[0]}{${fence.length},}\\s*$`);
  const end = endOfRun(lines, start + 1, (line) => !closer.test(line));
  const text = lines.slice(start + 1, end).map((line) => outdent(line, indent.length));
  return { kind: "code", title: title.trim(), text: text.join("\n"), end: end + 1 };
}

function readHeading(lines, start) {
  const match = HEADING.exec(lines[start]);
  return match && { kind: "heading", level: match[1].length, text: match[2], end: start + 1 };
}

function readRule(lines, start) {
  return RULE.test(lines[start]) ? { kind: "rule", end: start + 1 } : null;
}

function readQuote(lines, start) {
  const end = endOfRun(lines, start, (line) => QUOTE.test(line));
  const inner = lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  return end > start ? { kind: "quote", lines: inner, end } : null;
}

// Models indent unevenly, so whatever is two columns deeper than a marker belongs to its item.
function readList(lines, start) {
  const first = ITEM.exec(lines[start]);
  if (!first) return null;
  const items = [];
  let end = start;
  while (end < lines.length && !RULE.test(lines[end])) {
    const marker = ITEM.exec(lines[end]);
    if (!marker || Boolean(marker[2]) !== Boolean(first[2])) break;
    const isInside = (line) => isBlank(line) || indentOf(line) >= marker[1].length + 2;
    const next = endOfRun(lines, end + 1, isInside);
    const rest = lines.slice(end + 1, next).map((line) => outdent(line, marker[0].length));
    items.push([lines[end].slice(marker[0].length), ...rest]);
    end = next;
  }
  return { kind: "list", start: first[2], items, end };
}

function cellsOf(line) {
  const cells = line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/);
  return cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

function alignmentOf(cell) {
  if (!cell.endsWith(":")) return "left";
  return cell.startsWith(":") ? "center" : "right";
}

function startsTable(lines, start) {
  if (!lines[start].includes("|") || !lines[start + 1]?.includes("|")) return false;
  return cellsOf(lines[start + 1]).every((cell) => ALIGNMENT.test(cell));
}

function readTable(lines, start) {
  if (!startsTable(lines, start)) return null;
  const end = endOfRun(lines, start, (line) => line.includes("|"));
  const [head, ruler, ...rows] = lines.slice(start, end).map(cellsOf);
  return { kind: "table", head, alignments: ruler.map(alignmentOf), rows, end };
}

function readParagraph(lines, start) {
  const continues = (line, index) =>
    !isBlank(line) &&
    ![FENCE, HEADING, RULE, QUOTE, ITEM].some((pattern) => pattern.test(line)) &&
    !startsTable(lines, index);
  const end = endOfRun(lines, start + 1, continues);
  return { kind: "paragraph", text: lines.slice(start, end).join("\n"), end };
}

const READERS = [readCode, readHeading, readRule, readQuote, readList, readTable, readParagraph];

// Quotes and lists hold their inner lines, unparsed. Each block also has its `source`.
export function parseBlocks(lines) {
  const blocks = [];
  let start = endOfRun(lines, 0, isBlank);
  while (start < lines.length) {
    let block = null;
    for (const reader of READERS) block ??= reader(lines, start);
    blocks.push({ ...block, source: lines.slice(start, block.end).join("\n") });
    start = endOfRun(lines, block.end, isBlank);
  }
  return blocks;
}
