// Where an action stands, and taking it back.

import { path, post } from "./api.js";
import { confirmed } from "./dialog.js";
import { h } from "./dom.js";
import { asText, visible } from "./format.js";
import { icon } from "./icons.js";
import { badge, button, edit, isStaff, problem, route } from "./parts.js";
import { act, app } from "./state.js";
import { callStatus } from "./transcript.js";
import { refetch } from "./views.js";
import { t } from "./words.js";

export function action(run, call) {
  const { key, tool, undo } = call;
  const ask = async () => {
    const details = [
      h("pre", { tabindex: 0 }, visible(asText(call.arguments))),
      h("p", t("It needs the approvals that the action needed, from someone other than you.")),
    ];
    if (await confirmed(t("Undo {tool}?", call), details, t("Undo")))
      act(`undo ${key}`, () => post(path`runs/${run}/undo`, { key }).finally(refetch));
  };
  const mayFollow = undo && (app.me.auditor || undo.by === app.me.name || !isStaff());
  return h(
    ".action",
    { key },
    h(
      "p",
      h("code", tool),
      badge(callStatus(call)),
      call.may_undo && button("", ask, icon("undo"), t("Undo")),
    ),
    edit(call.changes),
    call.result && h("pre", { tabindex: 0 }, visible(call.result)),
    undo &&
      h(
        "p",
        h(
          mayFollow ? "a" : "span",
          { href: mayFollow && route("runs", undo.run) },
          t("Undo asked for by {by}", undo),
        ),
        badge(undo.status),
      ),
    problem(`undo ${key}`),
  );
}
