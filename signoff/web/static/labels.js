// What an application calls its agents, tools and parameters: `Agent(labels=)`.

import { get, path } from "./api.js";
import { h } from "./dom.js";
import { asText, names, visible } from "./format.js";
import { isStaff } from "./parts.js";
import { redraw } from "./state.js";
import { byAgent, language, reworded, t } from "./words.js";

const RETRY = 5000;
const WORTH_WAITING = 2000;
const MOST_CHARACTERS = 200;
const OURS = language === "en" ? {} : { ask_user: t("Question"), withdraw: t("Withdraw") };

/** The page waits a moment for these, or it would flash the names that the code uses. */
export const labelsAwaited = new Set();

function fetchLabels(agent) {
  byAgent.set(agent, null);
  const fetched = get(path`views/labels/${agent}`).then(
    (all) => byAgent.set(agent, all[language.slice(0, 2)]),
    () => setTimeout(() => byAgent.delete(agent) && redraw(), RETRY),
  );
  const late = new Promise((resolve) => setTimeout(resolve, WORTH_WAITING));
  const awaited = Promise.race([fetched, late]).then(() => labelsAwaited.delete(awaited));
  labelsAwaited.add(awaited);
  fetched.then(redraw);
}

/** Nothing if it has no label, or until the agent's have been fetched. */
export function labelOf(agent, name) {
  if (agent && !byAgent.has(agent)) fetchLabels(agent);
  const labels = { ...OURS, ...byAgent.get(agent) };
  return Object.hasOwn(labels, name) ? labels[name] : null;
}

export const called = (agent, name) => labelOf(agent, name) || name;

/** Staff also get the real name, which is what they sign. */
export function labelled(agent, name, otherwise = /** @type {any} */ (visible(name)), key = name) {
  const label = labelOf(agent, key);
  return label ? [visible(label), isStaff() && [" ", h("code.name", visible(name))]] : otherwise;
}

/** An undo's title is stored as "Undo KEY", and a direct call's is the call. */
export function runTitle({ kind, title, run }) {
  if (kind === "undo" && title)
    return t("Undo {key}", { key: visible(title.replace("Undo ", "")) });
  return kind === "call" ? h("code", visible(title || run)) : visible(title || run);
}

/** A request in a line: its tool's own summary, or else one that is made here. */
export function titleOf({ kind, headline, summary, undoes, user, tool, path, arguments: all }) {
  const [agent] = path;
  const said = { tool: called(agent, undoes?.tool ?? tool), user };
  if (kind === "outcome")
    return summary && !undoes
      ? t("{tool} may or may not have happened.", said)
      : t("We aren't sure that this went through.");
  if (undoes) return t("Undo {tool}, as {user} asks", said);
  if (headline) return reworded(headline, byAgent.get(agent) ?? {});
  const pairs = Object.entries(all);
  const isAsInCode = language === "en" && said.tool === tool;
  const text = [
    ...names(
      pairs.map(([name, value]) =>
        isAsInCode
          ? `${name}=${JSON.stringify(value)}`
          : called(agent, name) + t(": ") + asText(value, 0),
      ),
    ).replace(/\s+/g, " "),
  ];
  const values = text.slice(0, MOST_CHARACTERS).join("") + (text[MOST_CHARACTERS] ? "…" : "");
  if (isAsInCode) return `${tool}(${values})`;
  return values ? t("Run {tool} ({values})", { ...said, values }) : t("Run {tool}", said);
}
