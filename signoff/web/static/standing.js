// "And don't ask again": choosing the terms of a standing approval.

import { h } from "./dom.js";
import { asText, visible } from "./format.js";
import { called, labelled } from "./labels.js";
import { notice, select } from "./parts.js";
import { termsOf } from "./sentences.js";
import { field, kept } from "./state.js";
import { t } from "./words.js";

const SPANS = [
  ["1h", t("1 hour")],
  ["8h", t("8 hours")],
  ["24h", t("24 hours")],
  ["7d", t("7 days")],
  ["30d", t("30 days")],
];
const BOUND = /^\d+(\.\d+)?$/;

const slot = ({ request }, what, name = "") => `stand ${request} ${what} ${name}`;

const boundOf = (asked, name) => field(slot(asked, "most", name), asText(asked.arguments[name]));

/** A bound stays text, so that it keeps every digit. Null while one is no number. */
export function chosenTerms(asked) {
  const those = (way) =>
    Object.keys(asked.arguments).filter((name) => kept.get(slot(asked, "way", name)) === way);
  const bounds = those("up_to").map((name) => [name, boundOf(asked, name).value.trim()]);
  if (!bounds.every(([, most]) => BOUND.test(most))) return null;
  const until = kept.get(slot(asked, "span"), SPANS[0][0]);
  return { until, any: those("any"), up_to: Object.fromEntries(bounds) };
}

export function termsForm(asked) {
  const label = (name) => called(asked.path[0], name);
  const row = (name) => {
    const [way, said] = [slot(asked, "way", name), { name: visible(label(name)) }];
    return [
      h("span.soft", labelled(asked.path[0], name)),
      h(
        ".way",
        select(way, t("In later calls, {name} may be", said), [
          ["same", t("the same")],
          ...(asked.numbers.includes(name) ? [["up_to", t("up to")]] : []),
          ["any", t("anything")],
        ]),
        kept.get(way) === "up_to" &&
          h("input", {
            "aria-label": t("The most for {name}", said),
            inputmode: "decimal",
            ...boundOf(asked, name),
          }),
      ),
    ];
  };
  return [
    h(
      ".terms",
      h("b", t("Don't ask again for")),
      select(slot(asked, "span"), t("Don't ask again for"), SPANS),
      Object.keys(asked.arguments).map(row),
    ),
    signedFor(asked, label),
  ];
}

function signedFor(asked, label) {
  const terms = chosenTerms(asked);
  if (!terms) return notice("warn", t("Give the most in plain digits, such as 1000 or 12.5."));
  const said = {
    span: SPANS.find(([span]) => span === terms.until)[1],
    tool: label(asked.tool),
    agent: asked.path.map(label).join(" › "),
    user: asked.user ?? t("nobody named"),
  };
  const lines = termsOf(terms, asked.arguments, label).map((line) => h("li", line));
  return h(
    ".signed-for",
    { role: "status" },
    h(
      "p",
      t("You sign this call. For {span}, you also sign every {tool} by {agent} for {user}", said),
      lines.length ? t(" in which:") : t("."),
    ),
    lines.length > 0 && h("ul", lines),
    h("small.soft", t("Limits, doubts and new rules still ask. You can revoke this at any time.")),
  );
}
