// A call's arguments, as an approver reads and edits them.

import { parse } from "./api.js";
import { h } from "./dom.js";
import { asText, visible } from "./format.js";
import { isStaff } from "./parts.js";
import { field } from "./state.js";
import { t } from "./words.js";

/** `note` gives what to show after the value at a dotted path, such as `legs.0.iban`. */
export function argumentList(request, editing, note = (_path) => null) {
  const asked = request.arguments;
  const rows = Object.entries(request.closed?.arguments ?? asked).map(([name, value]) => {
    const was = name in asked && asText(asked[name]) !== asText(value);
    const shown = editing
      ? h("textarea", { "aria-label": name, rows: 1, ...editOf(request, name) })
      : [was && h("del", visible(asText(asked[name]))), visible(asText(value)), note(name)];
    return [h("dt", visible(name)), h("dd", shown)];
  });
  const tool = isStaff() && [h("dt", t("tool")), h("dd", h("code", request.tool))];
  return (tool || rows.length > 0) && h("dl.arguments", tool, rows);
}

const editOf = (request, name) =>
  field(`edit ${request.request} ${name}`, asText(request.arguments[name]));

/** A field that was text stays text. Any other is edited as JSON. */
export function edited(request) {
  const entries = Object.entries(request.arguments).map(([name, value]) => {
    const typed = editOf(request, name).value;
    if (typed === asText(value)) return [name, value];
    try {
      return [name, typeof value === "string" ? typed : parse(typed)];
    } catch {
      throw new Error(
        t('{name} must be JSON, such as 300, true or "text". Nothing was sent.', { name }),
      );
    }
  });
  return Object.fromEntries(entries);
}
