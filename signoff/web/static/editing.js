// Editing a call's arguments. What the person leaves alone keeps its bytes.

import { exactly } from "./json.js";
import { h } from "./dom.js";
import { asText } from "./format.js";
import { called } from "./labels.js";
import { isolated, spelt, visible } from "./legible.js";
import { field } from "./state.js";
import { t } from "./words.js";

const ESCAPE = /\\u[0-9a-f]{4}/gi;

/**
 * A value as the text of a field, and the way back. A field would draw a hidden character as
 * nothing, obey a change of direction, and turn every line break into LF.
 */
function spelling(value) {
  if (typeof value !== "string") return { text: visible(asText(value)), read: exactly };
  const isCrlf = value.includes("\r\n") && !/(?<!\r)\n/.test(value);
  const lines = isCrlf ? value.replaceAll("\r\n", "\n") : value;
  const withBreaks = (typed) => (isCrlf ? typed.replaceAll("\n", "\r\n") : typed);
  if (visible(lines) === lines) return { text: lines, read: withBreaks };
  const literal = lines.replace(ESCAPE, (found) => spelt("\\") + found.slice(1));
  const unit = (found) => String.fromCharCode(Number.parseInt(found.slice(2), 16));
  return {
    text: visible(literal.replace(/\r/g, spelt)),
    read: (typed) => withBreaks(typed).replace(ESCAPE, unit),
    hasEscapes: true,
  };
}

function editOf(request, name) {
  const spelled = spelling(request.arguments[name]);
  return { ...spelled, typed: field(`edit ${request.request} ${name}`, spelled.text) };
}

export function editor(request, name) {
  const { typed, hasEscapes } = editOf(request, name);
  // A field cannot isolate a part of its text, nor spell out what is pasted into it.
  const mixes = (line) => /\p{Nd}/u.test(line) && isolated(line, () => null).includes(null);
  const misleads = typed.value.split("\n").some(mixes) || visible(typed.value) !== typed.value;
  return [
    h("textarea", {
      "aria-label": visible(called(request.path[0], name)),
      rows: 1,
      dir: "auto",
      ...typed,
    }),
    hasEscapes &&
      h("small.size", t("Each code such as {code} stands for one character.", { code: "\\u200b" })),
    misleads && [
      h("small.size", t("It reads:")),
      h(".box", { tabindex: 0, role: "group", "aria-label": t("It reads:") }, visible(typed.value)),
    ],
  ];
}

/** A field that was text stays text. Any other is edited as JSON. */
export function edited(request) {
  const entries = Object.entries(request.arguments).map(([name, value]) => {
    const { text, read, typed } = editOf(request, name);
    try {
      return [name, typed.value === text ? value : read(typed.value)];
    } catch {
      throw new Error(
        t('{name} must be JSON, such as 300, true or "text". Nothing was sent.', { name }),
      );
    }
  });
  return Object.fromEntries(entries);
}
