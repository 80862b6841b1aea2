// Searching the record: decisions, calls and runs.

import { query } from "./api.js";
import { h } from "./dom.js";
import { save } from "./files.js";
import { asText, costOf, moment, names, timezone, visible } from "./format.js";
import { icon } from "./icons.js";
import { called, runTitle } from "./labels.js";
import {
  badge,
  bar,
  button,
  edit,
  form,
  isStaff,
  pagesOf,
  pausedBadge,
  pending,
  pill,
  problem,
  route,
  scroller,
  select,
  showMore,
} from "./parts.js";
import { act, app, field, kept } from "./state.js";
import { why } from "./steps.js";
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
];
const VALUE = { name: "value", label: t("Value"), example: "order=12345" };

const inALine = (values) =>
  h(
    "code.soft.clamped",
    Object.entries(values ?? {})
      .map(([name, value]) => visible(`${name}: ${asText(value, 0)}`))
      .join(", "),
  );

const DECISIONS = {
  name: "decisions",
  title: t("Decisions"),
  own: t("Your own decisions, and those about your runs."),
  filters: [
    {
      name: "decision",
      label: t("Decision"),
      options: among("approved", "signed", "denied", "answered", "expired"),
    },
    { name: "by", label: t("Decided by") },
    { name: "tool", label: t("Tool") },
    ...SHARED,
    VALUE,
  ],
  columns: [t("When"), t("Decision"), t("Decided by"), t("Call"), t("User"), t("Comment")],
  key: ({ id }) => id,
  cells: (each) => [
    moment(each.at),
    badge(each.decision, each.kind),
    each.by,
    [
      h("a", { href: route("inbox", each.request) }, h("code", each.tool)),
      inALine(each.arguments),
      h("code", edit(each.changes)),
    ],
    each.user,
    [each.text, each.comment].map((said) => said && h("p.comment", { dir: "auto" }, visible(said))),
  ],
};

const CALLS = {
  name: "calls",
  title: t("Calls"),
  own: t("These are only your own."),
  filters: [
    {
      name: "status",
      label: t("Status"),
      options: among(
        ..."ok waiting paused running denied blocked error unknown withdrawn".split(" "),
      ),
    },
    { name: "agent", label: t("Agent") },
    { name: "tool", label: t("Tool") },
    ...SHARED,
  ],
  flags: [{ name: "unsigned", label: t("Only those that ran with nobody's approval") }],
  columns: [t("When"), t("Status"), t("Call"), t("Approval"), t("User"), t("Agent")],
  key: ({ key }) => key,
  cells: (each) => [
    moment(each.at),
    badge(each.status),
    [h("a", { href: route("runs", each.run) }, h("code", each.tool)), inALine(each.arguments)],
    howCleared(each),
    each.user,
    each.path.map((agent) => called(each.path[0], agent)).join(" › "),
  ],
};

function howCleared({ signers, reasons, rules_version: version, started_at, status }) {
  const isUnsigned = started_at && !signers.length;
  const then = isUnsigned ? "allow" : status === "blocked" ? "block" : "ask";
  const rules = reasons.length
    ? why({ then, reasons, version })
    : isUnsigned && t("No rule applied");
  return [
    isUnsigned && pill("warn", t("unsigned")),
    signers.length > 0 && h("p.cleared", t("Signed by {who}", { who: names(signers) })),
    rules && isStaff() && h("p.soft.cleared", rules),
  ];
}

const RUNS = {
  name: "runs",
  title: t("Runs"),
  own: t("These are only your own."),
  filters: [
    {
      name: "status",
      label: t("Status"),
      options: among("running", "waiting", "completed", "failed", "cancelled"),
    },
    { name: "agent", label: t("Agent") },
    ...SHARED,
    VALUE,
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

export const decisionsScreen = () => screen(DECISIONS, exportButton(DECISIONS));

export const callsScreen = () => screen(CALLS, exportButton(CALLS));

function exportButton({ name }) {
  const url = query(name, { ...searched({ name }), format: "csv" });
  const exported = () => act(name, () => save(url, `${name}.csv`));
  return button("", exported, icon("down"), t("Export CSV"));
}

/** A half-typed date would only be refused, so what is typed counts once it is submitted. */
const searched = ({ name }) => ({ ...JSON.parse(kept.get(`${name} search`, "{}")), timezone });

function screen(record, ...actions) {
  const { name, filters, flags = [], columns } = record;
  const loaded = view(name, query(name, { ...searched(record), limit: 50 }), {
    pages: pagesOf(name),
    isList: true,
  });
  const search = () => {
    const typed = [...filters, ...flags].map((filter) => [
      filter.name,
      kept.get(`${name} ${filter.name}`).trim(),
    ]);
    kept.set(`${name} search`, JSON.stringify(Object.fromEntries(typed)));
    kept.set(`pages ${name}`, null);
  };
  const flag = ({ name: filter, label }) => {
    const slot = `${name} ${filter}`;
    const onchange = ({ target }) => {
      kept.set(slot, target.checked ? "true" : null);
      search();
    };
    const checked = Boolean(kept.get(slot));
    return h("label.flag", h("input", { type: "checkbox", checked, onchange }), label);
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
      !app.me.auditor && h("p.soft", record.own),
      form(".search", search, filters.map(input), h("button.button", t("Search")), flags.map(flag)),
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
