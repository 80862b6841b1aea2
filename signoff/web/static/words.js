// The page's own words, in the first of the browser's languages that it has.

import { CHINESE } from "./chinese.js";

const preferred = navigator.languages.find((name) => /^(en|zh)\b/.test(name));
export const language = preferred?.startsWith("zh") ? "zh-CN" : "en";

/** `t("Hello, {name}", { name })`. */
export const t = (english, values = {}) =>
  (language === "en" ? english : CHINESE[english]).replace(/\{(\w+)\}/g, (_, name) => values[name]);

/** For each status of a run, a call, a step or a request: its words, and their colour. */
export const STATUSES = {
  answered: [t("answered"), "good"],
  approved: [t("approved"), "good"],
  blocked: [t("blocked"), "bad"],
  cancelled: [t("cancelled"), "plain"],
  completed: [t("completed"), "good"],
  denied: [t("denied"), "bad"],
  edited: [t("edited"), "plain"],
  error: [t("failed"), "bad"],
  expired: [t("expired"), "plain"],
  failed: [t("failed"), "bad"],
  given: [t("given"), "good"],
  held: [t("paused"), "warn"],
  in_doubt: [t("in doubt"), "warn"],
  interrupted: [t("interrupted"), "warn"],
  ok: [t("done"), "good"],
  paused: [t("paused"), "plain"],
  pending: [t("in progress elsewhere"), "busy"],
  proposed: [t("not started"), "plain"],
  replied: [t("replied"), "good"],
  revoked: [t("revoked"), "plain"],
  running: [t("running"), "busy"],
  signed: [t("signed"), "good"],
  undone: [t("undone"), "plain"],
  unknown: [t("outcome unknown"), "warn"],
  used: [t("signed"), "good"],
  waiting: [t("waiting"), "warn"],
  withdrawn: [t("withdrawn"), "plain"],
};

export const KINDS = {
  approval: t("Approval"),
  confirmation: t("Confirmation"),
  question: t("Question"),
  outcome: t("Outcome in doubt"),
};

const OF_AN_OUTCOME = {
  approved: [t("run again"), "warn"],
  denied: [t("left unknown"), "warn"],
  answered: [t("result entered"), "good"],
};

/** A decision on an outcome is stored under the same names as any other, and means another thing. */
export const statusOf = (status, kind = "") =>
  (kind === "outcome" && OF_AN_OUTCOME[status]) || STATUSES[status];

/** Each agent's `labels` in this language, once `labels.js` has fetched them. */
export const byAgent = new Map();

/** A summary or a reason as its application words it here. A label's key may have `{blanks}`. */
export function reworded(text, labels = Object.assign({}, ...byAgent.values())) {
  const longestFirst = Object.keys(labels ?? {}).sort((a, b) => b.length - a.length);
  for (const key of text.length <= 300 ? longestFirst.filter((key) => key.includes(" ")) : []) {
    const literal = key.replace(/[.*+?^$()|[\]\\]|\{(?!\w+\})|(?<!\{\w+)\}/g, "\\$&");
    const blanks = [...key.matchAll(/\{\w+\}/g)].map(([blank]) => blank);
    const found = text.match(new RegExp(`^${literal.replace(/\{\w+\}/g, "(.+?)")}$`));
    // A label that dropped a blank would hide a part of what is signed.
    if (found && blanks.every((blank) => labels[key].includes(blank)))
      return labels[key].replace(/\{\w+\}/g, (blank) => found[blanks.indexOf(blank) + 1]);
  }
  return text;
}
