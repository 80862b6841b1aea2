// Searching the record: decisions and runs.

import { query } from "./api.js";
import { h } from "./dom.js";
import { save } from "./files.js";
import { asText, costOf, moment, timezone, visible } from "./format.js";
import { icon } from "./icons.js";
import { called, runTitle } from "./labels.js";
import {
  badge,
  bar,
  button,
  edit,
  form,
  pagesOf,
  pausedBadge,
  pending,
  problem,
  route,
  scroller,
  select,
  showMore,
} from "./parts.js";
import { act, app, field, kept } from "./state.js";
import { view } from "./views.js";
import { STATUSES, t } from "./words.js";

const among = (...statuses) => [
  ["", t("any")],
  ...statuses.map((status) => [status, STATUSES[status][0]]),
];

const SHARED = [
  { name: "user", label: t("User") },
  { name: "since", label: t("From"), example: t("today, 7d") },
  { name: "until", label: t("To"), example: "2026-10-31" },
  { name: "value", label: t("Value"), example: "order=12345" },
];

const DECISIONS = {
  name: "decisions",
  title: t("Decisions"),
  filters: [
    {
      name: "decision",
      label: t("Decision"),
      options: among("approved", "signed", "denied", "answered", "expired"),
    },
    { name: "by", label: t("Decided by") },
    { name: "tool", label: t("Tool") },
    ...SHARED,
  ],
  columns: [t("When"), t("Decision"), t("Decided by"), t("Call"), t("User"), t("Comment")],
  key: ({ id }) => id,
  cells: (each) => [
    moment(each.at),
    badge(each.decision, each.kind),
    each.by,
    [
      h("a", { href: route("inbox", each.request) }, h("code", each.tool)),
      h(
        "code.soft.clamped",
        Object.entries(each.arguments ?? {})
          .map(([name, value]) => visible(`${name}: ${asText(value, 0)}`))
          .join(", "),
      ),
      h("code", edit(each.changes)),
    ],
    each.user,
    [each.text, each.comment].map((said) => said && h("p.comment", { dir: "auto" }, visible(said))),
  ],
};

const RUNS = {
  name: "runs",
  title: t("Runs"),
  filters: [
    {
      name: "status",
      label: t("Status"),
      options: among("running", "waiting", "completed", "failed", "cancelled"),
    },
    { name: "agent", label: t("Agent") },
    ...SHARED,
  ],
  columns: [t("Started"), t("Status"), t("User"), t("Run"), t("Agent"), t("Cost")],
  key: ({ run }) => run,
  cells: (each) => [
    moment(each.started_at),
    [badge(each.status), " ", pausedBadge(each)],
    each.user,
    [
      h("a.clamped", { href: route("runs", each.run) }, runTitle(each)),
      each.edits.map(({ changes, tool }) => edit(changes, each.agent, tool)),
    ],
    called(each.agent, each.agent),
    costOf(each.usage),
  ],
};

export const runsScreen = () => screen(RUNS);

export function decisionsScreen() {
  const url = query("decisions", { ...searched(DECISIONS), format: "csv" });
  const exported = () => act("decisions", () => save(url, "decisions.csv"));
  return screen(DECISIONS, button("", exported, icon("down"), t("Export CSV")));
}

/** A half-typed date would only be refused, so what is typed counts once it is submitted. */
const searched = ({ name }) => ({ ...JSON.parse(kept.get(`${name} search`, "{}")), timezone });

function screen(record, ...actions) {
  const { name, filters, columns } = record;
  const loaded = view(name, query(name, { ...searched(record), limit: 50 }), {
    pages: pagesOf(name),
    isList: true,
  });
  const search = () => {
    const typed = filters.map((filter) => [filter.name, kept.get(`${name} ${filter.name}`).trim()]);
    kept.set(`${name} search`, JSON.stringify(Object.fromEntries(typed)));
    kept.set(`pages ${name}`, null);
  };
  const input = ({ name: filter, label, options, example }) =>
    h(
      "label",
      { onchange: search },
      h("small.soft", label),
      options
        ? select(`${name} ${filter}`, label, options)
        : h("input", { placeholder: example, ...field(`${name} ${filter}`) }),
    );
  const row = (each) =>
    h(
      "tr",
      { key: record.key(each) },
      record.cells(each).map((cell, index) => h("td", { "data-column": columns[index] }, cell)),
    );
  const items = loaded.data?.items;
  return [
    bar(null, record.title, actions),
    scroller(
      name,
      ".sheet.widest",
      !app.me.auditor && h("p.soft", t("Your own decisions, and those about your runs.")),
      form(".search", search, filters.map(input), h("button.button", t("Search"))),
      h("small.soft", t("Dates and times are those of {timezone}.", { timezone })),
      problem(name),
      !items && pending(loaded),
      items?.length === 0 && h("p.nothing", t("Nothing matches.")),
      items?.length > 0 &&
        h(
          `table.record.${name}`,
          h(
            "thead",
            h(
              "tr",
              columns.map((column) => h("th", column)),
            ),
          ),
          h("tbody", items.map(row)),
        ),
      loaded.data?.more && showMore(name),
    ),
  ];
}
