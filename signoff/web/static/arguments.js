// A call's arguments, as an approver reads them. Nothing is cut: what is long scrolls.

import { difference } from "./difference.js";
import { bdi, h } from "./dom.js";
import { editor } from "./editing.js";
import { asText, count } from "./format.js";
import { labelled } from "./labels.js";
import { isolated, visible } from "./legible.js";
import { isStaff } from "./parts.js";
import { t } from "./words.js";

export { edited } from "./editing.js";

const LONG = { lines: 8, characters: 600 };
const MOST_COLUMNS = 8;
const PAIRS = [
  [/^old(?=[_A-Z-]|$)/, "new"],
  [/(?<=_)old$/, "new"],
  [/^Old(?=[A-Z])/, "New"],
];

/** `note` gives what to show after the value at a dotted path, such as `legs.0.iban`. */
export function argumentList(request, editing, note = (_path) => null) {
  const [asked, ran] = [request.arguments, request.closed?.arguments];
  const [agent] = request.path;
  const named = (name) => labelled(agent, name);
  const choice = ([name], [given, other], shown) =>
    typeof given === "string" && other === undefined
      ? labelled(agent, given, shown, `${name}=${given}`)
      : shown;
  const before = (name) =>
    ran &&
    Object.hasOwn(asked, name) &&
    asText(asked[name]) !== asText(ran[name]) &&
    h("del", boxed(name, [asked[name]], value(asked[name], name, none)));
  const rows = editing
    ? Object.keys(asked).map((name) => [h("dt", named(name)), h("dd", editor(request, name))])
    : members(ran ?? asked, "", note, named, (names, values, shown) => [
        names.map(before),
        boxed(names.join(" → "), values, choice(names, values, shown)),
      ]);
  const tool = isStaff() && [
    h("dt", t("tool")),
    h("dd", labelled(agent, request.tool, h("code", request.tool))),
  ];
  return (tool || rows.length > 0) && h("dl.arguments", tool, rows);
}

/** Words that may quote the arguments, such as a summary. Each value stays in its own place. */
export const quoting = (words, values) => isolated(visible(words), bdi, values);

/** A summary for above the arguments. */
export function headline(words, { tool, arguments: values }) {
  const shown = words.split(/(\n)/).map((line) => quoting(line, values));
  return isLong([words], 3) ? boxed(tool, [words], shown) : shown;
}

/** Whether all of a request can be read with no box to scroll. */
export const isShort = ({ summary, arguments: all, is_cut }) =>
  !is_cut &&
  !isLong([summary], 3) &&
  !isLong(Object.values(all), 5) &&
  !groups(all).some((names) => isLong(names.map((name) => all[name])));

const none = () => null;

const isNested = (each) => typeof each === "object" && each && !JSON.isRawJSON?.(each);

const isLeaf = (each) => !isNested(each) || Object.keys(each).length === 0;

const isRecord = (each) => isNested(each) && !Array.isArray(each);

/** Of the texts and numbers inside. The members of a list's object share a line. */
function sizeOf(values) {
  const size = { lines: 0, characters: 0 };
  const add = (each, lines) => {
    if (isNested(each)) {
      const isRow = lines === null && isRecord(each);
      size.lines += isRow ? 1 : 0;
      for (const [name, inner] of Object.entries(each)) {
        size.characters += isRecord(each) ? name.length : 0;
        add(inner, Array.isArray(each) ? null : isRow ? 0 : 1);
      }
    } else {
      size.lines += asText(each).split("\n").length - 1 + (lines ?? 1);
      size.characters += asText(each).length;
    }
  };
  for (const each of values) add(each, 1);
  return size;
}

function isLong(values, times = 1) {
  const { lines, characters } = sizeOf(values);
  return lines > times * LONG.lines || characters > times * LONG.characters;
}

/** The size is said, since blank lines could make a box look as if it ended early. */
function boxed(name, values, shown) {
  if (!isLong(values)) return shown;
  const last = values.at(-1);
  const { lines, characters } = sizeOf([last]);
  const size = Array.isArray(last)
    ? t("Items: {items}. Scroll to read them all.", { items: count(last.length) })
    : t("Lines: {lines}, characters: {characters}. Scroll to read them all.", {
        lines: count(lines),
        characters: count(characters),
      });
  return [
    h("small.size", size),
    h(".box", { tabindex: 0, role: "group", "aria-label": visible(name) }, shown),
  ];
}

/** The name of the new text, if this is the old one. */
function newer(record, name) {
  const found = PAIRS.map(([old, word]) => name.replace(old, word)).find((each) => each !== name);
  return found && [name, found].every((each) => typeof record[each] === "string") ? found : null;
}

/** An object's names, each by itself but for an old text and its new one. */
function groups(record) {
  const names = Object.keys(record);
  const paired = new Set(names.map((name) => newer(record, name)));
  return names
    .filter((name) => !paired.has(name) || newer(record, name) !== null)
    .map((name) => (newer(record, name) === null ? [name] : [name, newer(record, name)]));
}

function members(
  record,
  prefix,
  note,
  named = /** @type {Function} */ (visible),
  wrap = (_names, _values, shown) => shown,
) {
  return groups(record).map((names) => {
    const [values, paths] = [names.map((n) => record[n]), names.map((n) => prefix + n)];
    const isChange = names.length > 1;
    const shown = isChange ? changes(values[0], values[1]) : contents(values[0], paths[0], note);
    const after = isChange
      ? [tally(values[0], values[1]), names.map((name, index) => noted(name, note(paths[index])))]
      : isLeaf(values[0]) && note(paths[0]);
    const isWide = isChange || !isLeaf(values[0]) || isLong(values);
    return [
      h(
        isWide ? "dt.wide" : "dt",
        names.map((name, index) => [index > 0 && " → ", named(name)]),
      ),
      h(isWide ? "dd.wide" : "dd", wrap(names, values, shown), after),
    ];
  });
}

const noted = (name, note) => note && h(".noted", h("span.soft", visible(name)), " ", note);

const value = (given, path, note) => [contents(given, path, note), isLeaf(given) && note(path)];

function contents(given, path, note) {
  if (isLeaf(given)) return leaf(given);
  if (isRecord(given)) return h("dl.members", members(given, `${path}.`, note));
  const columns = given.every(isRecord) ? [...new Set(given.flatMap(Object.keys))] : [];
  const hasChanges = (row) => groups(row).some((names) => names.length > 1);
  if (columns.length > 0 && columns.length <= MOST_COLUMNS && !given.some(hasChanges))
    return table(given, columns, path, note);
  return h(
    "ol",
    { start: 0 },
    given.map((each, index) => h("li", value(each, `${path}.${index}`, note))),
  );
}

function table(rows, columns, path, note) {
  const row = (record, index) =>
    h(
      "tr",
      h("th", { scope: "row" }, String(index)),
      columns.map((name) =>
        h(
          "td",
          { "data-column": visible(name) },
          Object.hasOwn(record, name) && value(record[name], `${path}.${index}.${name}`, note),
        ),
      ),
    );
  const heads = ["#", ...columns].map((name) => h("th", { scope: "col" }, visible(name)));
  return h(
    ".rows",
    { tabindex: 0, role: "group", "aria-label": visible(path) },
    h("table", h("thead", h("tr", heads)), h("tbody", rows.map(row))),
  );
}

/** Text is quoted where it could pass for another value, or for none. */
function leaf(given) {
  if (typeof given !== "string") return h("span.value.literal", asText(given));
  if (given.includes("\n")) return h("span.value.lines", withReturns(given));
  const isUnclear = /^$|^[\s"]|\s$|^(null|true|false)$/.test(given);
  return h("span.value", isUnclear ? ['"', visible(given), '"'] : visible(given));
}

const withReturns = (text) =>
  text.split(/\r(?=\n)/).map((part, index) => [index > 0 && h("span.soft", "\\r"), visible(part)]);

function changes(old, now) {
  const lines = difference(old, now);
  const first = lines.find(([mark]) => mark !== " ");
  const tags = { " ": "span", "-": "del", "+": "ins" };
  const line = (each) => {
    const [mark, text] = each;
    const isCutOff = mark !== " " && !text.endsWith("\n") && /\n$/.test(old) !== /\n$/.test(now);
    return h(
      tags[mark] + (each === first ? ".first" : ""),
      { "data-mark": mark },
      withReturns(text),
      isCutOff && h("i.soft", t(" (no line break)")),
    );
  };
  return h(".changes", lines.map(line));
}

function tally(old, now) {
  const many = (wanted) => count(difference(old, now).filter(([mark]) => mark === wanted).length);
  const said = { removed: many("-"), added: many("+") };
  return h("small.size", t("Lines removed: {removed}, added: {added}", said));
}
