// Where an action stands, taking it back, and freeing its name.

import { path, post } from "./api.js";
import { confirmed } from "./dialog.js";
import { h } from "./dom.js";
import { asText, visible } from "./format.js";
import { icon } from "./icons.js";
import { called, labelled } from "./labels.js";
import { badge, button, edit, isStaff, notice, problem, route } from "./parts.js";
import { whyNobody } from "./people.js";
import { act, app, redraw } from "./state.js";
import { callStatus, resultOf } from "./transcript.js";
import { refetch } from "./views.js";
import { t } from "./words.js";

/** Asks about a call, with a box for a comment. If the person agrees, it posts that to `url`. */
async function ask(call, { question, meaning, label, yes }, url, fields = {}) {
  const place = document.querySelector(`.action[data-call="${CSS.escape(call.key)}"]`);
  let comment = "";
  const oninput = ({ target }) => {
    comment = target.value;
  };
  const details = [
    h("pre", { tabindex: 0 }, visible(asText(call.arguments))),
    h("p", meaning),
    h("input", { "aria-label": label, placeholder: label, maxlength: 1000, oninput }),
  ];
  if (!(await confirmed(question, details, yes))) return;
  await act(`action ${call.key}`, () =>
    post(url, { ...fields, comment: comment.trim() || null }).finally(refetch),
  );
  await redraw();
  place?.scrollIntoView({ block: "nearest" }); // What came of it may be below the fold.
}

function undoButton(run, call) {
  const words = {
    question: t("Undo {tool}?", call),
    meaning: t("It needs the approvals that the action needed, from someone other than you."),
    label: t("Why? (optional)"),
    yes: t("Undo"),
  };
  const undo = () => ask(call, words, path`runs/${run}/undo`, { key: call.key });
  return button("", undo, { key: "undo" }, icon("undo"), words.yes);
}

function releaseButton(call) {
  const words = {
    question: t("Release the name of {tool}?", call),
    meaning: t("The same action can then run again. First make sure that this one did not happen."),
    label: t("What did you check? (optional)"),
    yes: t("Release"),
  };
  const release = () => ask(call, words, path`calls/${call.key}/release`);
  return button("", release, { key: "release" }, t("Release its name"));
}

/** A failure is kept under `name`. */
export const withdrawButton = (name, run) =>
  button(
    "",
    () => act(name, () => post(path`runs/${run}/cancel`).finally(refetch)),
    { key: "withdraw" },
    t("Withdraw the undo"),
  );

export function action(run, call, agent) {
  const { key, tool, undo } = call;
  const named = { ...call, tool: called(agent, tool) };
  const mayFollow = undo && (app.me.auditor || undo.by === app.me.name || !isStaff());
  return h(
    ".action",
    { key, "data-call": key, tabindex: -1 },
    h(
      "p",
      h("span", labelled(agent, tool, h("code", tool))),
      badge(callStatus(call)),
      call.may_undo && undoButton(run, named),
      call.may_release && releaseButton(named),
    ),
    edit(call.changes, agent),
    resultOf(call),
    call.released_by && notice("plain", t("{released_by} released its name.", call)),
    undo &&
      h(
        "p",
        h(
          mayFollow ? "a" : "span",
          { href: mayFollow && route("runs", undo.run) },
          t("Undo asked for by {by}", undo),
        ),
        badge(call.undo_stopping ? "withdrawn" : undo.status),
        call.may_withdraw_undo && withdrawButton(`action ${key}`, undo.run),
      ),
    call.undo_obstacle && notice("warn", whyNobody(call.undo_obstacle)),
    problem(`action ${key}`),
  );
}
