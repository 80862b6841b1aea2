// Rules, limits and standing approvals in plain words.

import { exact, names, visible } from "./format.js";
import { language, t } from "./words.js";

const OF_THE_RUN = new Map([
  ["ctx.user", t("the user")],
  ["ctx.agent", t("the agent")],
  ["ctx.tenant", t("the tenant")],
  ["ctx.groups", t("the user's list of groups")],
]);
const TESTS = {
  eq: (said) => t("{name} is {value}", said),
  ne: (said) => t("{name} is not {value}", said),
  lt: (said) => t("{name} is under {value}", said),
  le: (said) => t("{name} is at most {value}", said),
  gt: (said) => t("{name} is over {value}", said),
  ge: (said) => t("{name} is at least {value}", said),
  in: (said) => t("{name} is one of {value}", said),
  not_in: (said) => t("{name} is none of {value}", said),
  has: (said) => t("{name} has {value}", said),
  lacks: (said) => t("{name} lacks {value}", said),
  is_true: (said) => t("{name} is true", said),
  is_false: (said) => t("{name} is false", said),
};
const ORIGINS = {
  user: t("the user"),
  instruction: t("the agent's instruction"),
  file: t("an attached file"),
  caller: t("the caller"),
  approver: t("an approver's edit"),
};
const WINDOWS = { day: t("a day"), week: t("a week"), month: t("a month"), run: t("in one run") };

const named = (name) => OF_THE_RUN.get(name) ?? name;

const UNITS = { s: "second", m: "minute", h: "hour", d: "day", w: "week" };

export function windowOf(given) {
  const [, number, letter] = given.match(/^(\d+)([smhdw])$/) ?? [];
  const window = number
    ? Number(number).toLocaleString(language, {
        style: "unit",
        unit: UNITS[letter],
        unitDisplay: "long",
      })
    : given;
  return WINDOWS[given] ?? t("in any {window}", { window });
}

export const originOf = (origin, called = (tool) => tool) =>
  ORIGINS[origin] ?? t("the tool {tool}", { tool: called(origin.replace("tool:", "")) });

export const quoted = (rules) => visible(names(rules.map((name) => `“${name}”`)));

function words({ test, parts, name, values }) {
  if (!parts.length) return TESTS[test]({ name: named(name), value: names(values.map(named)) });
  const each = parts.map((part) => (part.parts.length ? `(${words(part)})` : words(part)));
  return each.join(test === "and" ? t(" and ") : t(" or "));
}

function covered({ tools, agents, when, condition, first_time, unless_from }) {
  let calls = tools.length
    ? t("calls of {tools}", { tools: tools.join(t(" or ")) })
    : t("calls that change something");
  if (agents.length) calls = t("{calls} by {agents}", { calls, agents: agents.join(t(" or ")) });
  if (first_time.length) {
    const what = first_time.length > 1 ? `(${names(first_time.map(named))})` : named(first_time[0]);
    calls = t("{calls} in which {what} is new", { calls, what });
  }
  const strays = Object.entries(unless_from).map(([name, sources]) =>
    t("{name} is not from {sources}", {
      name,
      sources: sources.map((each) => originOf(each)).join(t(" or ")),
    }),
  );
  if (strays.length) calls = t("{calls} in which {what}", { calls, what: strays.join(t(" or ")) });
  if (!when) return calls;
  return t("{calls}, if {condition}", { calls, condition: condition ? words(condition) : when });
}

function asked({ groups }) {
  if (!groups.length) return t("an approver");
  const said = { groups: names(groups) };
  return groups.length > 1
    ? t("a different person from each of {groups}", said)
    : t("someone in {groups}", said);
}

export function ruleSentence(rule) {
  const said = { calls: covered(rule), who: asked(rule) };
  const sentences = {
    allow: t("Allow {calls}.", said),
    ask: t("Ask {who} about {calls}.", said),
    block: t("Block {calls}.", said),
  };
  return visible(sentences[rule.then]);
}

export function limitSentence(limit) {
  const { sum, per, window, max, then } = limit;
  const said = {
    calls: covered(limit),
    sum,
    max: exact(max),
    window: windowOf(window),
    each: per.length ? t(", counted separately by {per}", { per: names(per.map(named)) }) : "",
  };
  const most = sum
    ? t("For {calls}, {sum} may add up to {max} {window}{each}. ", said)
    : t("Of {calls}, there may be {max} {window}{each}. ", said);
  const beyond =
    then === "ask"
      ? t("Beyond that, ask {who}.", { who: asked(limit) })
      : t("Beyond that, block them.");
  return visible(most + beyond);
}

/** The calls that a standing approval signs. Without `given`, it has only what may differ. */
export function termsOf({ any, up_to }, given = null, called = (key) => key) {
  const term = (key) => {
    const name = called(key);
    if (any.includes(key)) return t("{name} is anything", { name });
    if (Object.hasOwn(up_to, key))
      return t("{name} is from 0 to {most}", { name, most: exact(up_to[key]) });
    return TESTS.eq({ name, value: JSON.stringify(given[key]) });
  };
  const terms = (given ? Object.keys(given) : [...any, ...Object.keys(up_to)]).map(term);
  return [...terms, ...(given ? [] : [t("all else is as in the first call")])].map(visible);
}
