// The part of Markdown that models write, as DOM nodes. HTML in it stays text.

import { h } from "./dom.js";

const MAX_DEPTH = 8;
const FENCE = /^\s*(`{3,}|~{3,})[^`]{0,200}$/;
const HEADING = /^ {0,3}(#{1,6}) (.*)/;
const RULE = /^ {0,3}([-*_])(?: ?\1){2,200} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
const DIVIDER = /^(?=.*\|)(?=.*-)[\s|:-]+$/;

// Each span has a bound, so that text full of unclosed marks still takes linear time.
const INLINE = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<ticks>`{1,3})(?<code>[^`].{0,999}?)\k<ticks>/,
    /!?\[(?<label>[^[\]]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})\)/,
    /(?<bare>https?:\/\/[!#-'*-;=?-Z_a-z~]{0,2000}[\w/=#])/,
    /\*\*(?<strong>\S.{0,999}?)\*\*(?!\*)/,
    /~~(?<del>\S.{0,999}?)~~/,
    /(?<![\w*])(?<mark>[*_])(?<em>[^\s*_].{0,499}?)(?<!\s)\k<mark>(?![\w*])/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

export const markdown = (text) => blocks(text.split(/\r\n?|\n/), 0);

function blocks(lines, depth) {
  if (depth > MAX_DEPTH) return [lines.join("\n")];
  const nodes = [];
  let at = 0;
  const takeWhile = (test) => {
    const start = at;
    while (at < lines.length && test(lines[at])) at++;
    return lines.slice(start, at);
  };
  const startsTable = () => lines[at].includes("|") && DIVIDER.test(lines[at + 1] ?? "");
  const startsBlock = (line) => [FENCE, HEADING, RULE, QUOTE, ITEM].some((kind) => kind.test(line));

  while (at < lines.length) {
    const line = lines[at];
    if (!line.trim()) {
      at++;
    } else if (FENCE.test(line)) {
      at++;
      const code = takeWhile((next) => !next.trim().startsWith(line.match(FENCE)[1]));
      nodes.push(h("pre", { tabindex: 0 }, h("code", code.join("\n"))));
      at++;
    } else if (HEADING.test(line)) {
      const [, marks, words] = lines[at++].match(HEADING);
      nodes.push(h(`h${Math.min(marks.length + 2, 6)}`, inline(words)));
    } else if (RULE.test(line)) {
      nodes.push(h("hr"));
      at++;
    } else if (QUOTE.test(line)) {
      const quoted = takeWhile((next) => QUOTE.test(next)).map((next) => next.replace(QUOTE, ""));
      nodes.push(h("blockquote", blocks(quoted, depth + 1)));
    } else if (ITEM.test(line)) {
      const start = line.match(ITEM)[2];
      const items = [];
      while (ITEM.test(lines[at] ?? "") && !lines[at].match(ITEM)[2] === !start) {
        const [marker, indent] = lines[at].match(ITEM);
        const first = lines[at++].slice(marker.length);
        const inner = takeWhile((next) => !next.trim() || next.startsWith(`${indent}  `));
        const unindented = inner.map((next) =>
          next.slice(Math.min(marker.length, next.search(/\S|$/))),
        );
        items.push(h("li", blocks([first, ...unindented], depth + 1)));
      }
      nodes.push(h(start ? "ol" : "ul", { start }, items));
    } else if (startsTable()) {
      const [head, , ...body] = takeWhile((next) => next.includes("|"));
      const table = h(
        "table",
        h("thead", row(head, "th")),
        h(
          "tbody",
          body.map((r) => row(r, "td")),
        ),
      );
      nodes.push(h(".table", { tabindex: 0 }, table));
    } else {
      const paragraph = takeWhile((next) => next.trim() && !startsBlock(next) && !startsTable());
      nodes.push(h("p", inline(paragraph.join("\n"))));
    }
  }
  return nodes;
}

function row(line, tag) {
  const cells = line
    .trim()
    .replace(/^\||\|$/g, "")
    .split(/(?<!\\)\|/);
  return h(
    "tr",
    cells.map((cell) => h(tag, inline(cell.trim()))),
  );
}

function inline(text, depth = 0) {
  if (depth > MAX_DEPTH) return [text];
  const nodes = [];
  let end = 0;
  for (const match of text.matchAll(INLINE)) {
    nodes.push(text.slice(end, match.index), span(match.groups, depth + 1));
    end = match.index + match[0].length;
  }
  return [...nodes, text.slice(end)];
}

function span({ escaped, code, label, target, bare, strong, del, em }, depth) {
  if (escaped) return escaped;
  if (code) return h("code", code);
  // An image becomes a link too: loading it would send its URL's contents to whoever wrote it.
  if (target) return link(target, inline(label || target, depth));
  if (bare) return link(bare, bare);
  return h(strong ? "strong" : del ? "del" : "em", inline(strong ?? del ?? em, depth));
}

function link(href, words) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return words;
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, words);
}
