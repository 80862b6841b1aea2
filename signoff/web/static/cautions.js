// What a card says below its headline: the call that it reverses, and why the gate asks.

import { h } from "./dom.js";
import { moment, names, visible } from "./format.js";
import { facts } from "./parts.js";
import { original } from "./refusals.js";
import { quoted } from "./sentences.js";
import { t } from "./words.js";

/** As in core/cautions.py. */
const sentence = (code, said) =>
  ({
    unknown_twin: t("The same call, {names}, may or may not have happened.", said),
    denied: t("Another call of this tool, {names}, was denied.", said),
    near_name: t("Its name is nearly that of another action, so it may be a duplicate."),
    unclear: t("{quoted} could not be evaluated for this call.", said),
    more_holders: t("And {detail} more.", said),
    no_holder: t("No such name is held now."),
    edited: t("Edited by {names}.", said),
    new_summary: t("Asked again, because what it says has changed since it was approved."),
    new_arguments: t("Asked again, because its arguments have changed since it was approved."),
    new_near_name: t("Asked again, because a name like its own was taken since it was approved."),
    new_rule: t("Asked again, because its approval does not answer {quoted}.", said),
    new_approvers: t("Asked again, because the tool's own approvers are now needed too."),
    standing_ended: t(
      "Asked again, because the standing approval of {names} no longer covers it.",
      said,
    ),
  })[code] ?? t("Take care before you approve this.");

function holder([name, key, state]) {
  const said = { name: name || t("That name"), key };
  return (
    {
      waiting: t("{name} belongs to call {key}, which is waiting for a person.", said),
      running: t("{name} belongs to call {key}, which is running.", said),
      done: t("{name} belongs to call {key}, which is done.", said),
    }[state] ?? t("{name} belongs to call {key}, which may or may not have happened.", said)
  );
}

/** A change with no name is of the summary. */
const line = (name, value) =>
  h(
    "p",
    name && [h("bdi", visible(name)), "="],
    h("bdi", visible(name ? JSON.stringify(value) : value)),
  );

function caution({ code, changes, detail, names: named }) {
  const said = { names: names(named), quoted: quoted(named), detail };
  return h(
    ".caution",
    h("p", visible(code === "holder" ? holder(named) : sentence(code, said))),
    code === "holder" && detail && h("code", visible(detail)),
    ["unclear", "other"].includes(code) && original(detail),
    changes.length > 0 &&
      facts([
        [t("Before"), changes.map(({ name, before }) => line(name, before))],
        [t("Now"), changes.map(({ name, after }) => line(name, after))],
      ]),
  );
}

function reversed({ key, at, signers, result, comment }) {
  return h(
    ".reversed",
    facts([[t("Reason"), comment ? h("bdi", visible(comment)) : t("None given")]]),
    facts([
      [t("The call that it reverses"), h("code", key)],
      [t("Ran"), at && moment(at)],
      [t("Signed by"), names(signers) || t("Nobody had to")],
      [t("Result"), h("code", h("bdi", visible(result)))],
    ]),
  );
}

export const cautions = ({ undoes, cautions }) => [
  undoes && reversed(undoes),
  cautions.map(caution),
];
