// Colours code by what most languages share: comments, strings, numbers, keywords and calls.

import { element } from "./dom.js";

const KEYWORDS = new Set(
  `and as async await bool break case catch char class const continue def default defer del do done
   double elif else enum esac except export extends false False fi final finally float fn for from
   func function if impl import in int interface is lambda let long match mut namespace new nil None
   not null NULL or package pass private pub public raise return self sizeof static struct switch
   then this throw trait true True try type typedef unsigned use using var void while with yield
   AND AS BY CREATE DELETE FROM GROUP INSERT INTO JOIN LIMIT NOT ON OR ORDER SELECT SET TABLE UPDATE
   VALUES WHERE`.split(/\s+/),
);

const COMMENTS = [
  [/(?<!\S)#.*/, "bash cmake dockerfile make perl py python r rb ruby sh shell toml yaml yml zsh"],
  [/--.*/, "haskell lua sql"],
  [
    /\/\/.*|\/\*[^]*?(?:\*\/|$)/,
    "c c# c++ cpp cs csharp cuda go java javascript js json jsx kotlin php rs rust scala swift " +
      "ts tsx typescript zig",
  ],
];
const STRING = /"""[^]*?(?:"""|$)|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|`[^`]*`/;
const WORD = /(?<number>\b\d[\w.]*)|[A-Za-z_]\w*/;

function kindOf({ 0: token, groups, index, input }) {
  const named = Object.keys(groups).find((name) => groups[name]);
  if (named) return named;
  if (KEYWORDS.has(token)) return "keyword";
  return input[index + token.length] === "(" ? "call" : null;
}

// Gives strings and elements. An unknown language is left plain.
export function highlight(code, language) {
  const [comment] = COMMENTS.find(([, names]) => names.split(" ").includes(language)) ?? [];
  if (!comment) return [code];
  const tokens = `(?<comment>${comment.source})|(?<string>${STRING.source})|${WORD.source}`;
  const nodes = [];
  let done = 0;
  for (const match of code.matchAll(new RegExp(tokens, "g"))) {
    const kind = kindOf(match);
    if (kind) {
      nodes.push(code.slice(done, match.index), element("span", { class: kind }, match[0]));
      done = match.index + match[0].length;
    }
  }
  return [...nodes, code.slice(done)];
}
