// The requests that wait for this person, and deciding several of them at once.

import { post, query } from "./api.js";
import { deadline } from "./card.js";
import { confirmed } from "./dialog.js";
import { h } from "./dom.js";
import { count, visible } from "./format.js";
import {
  button,
  entry,
  notice,
  pagesOf,
  pausedBadge,
  pending,
  pill,
  problem,
  relative,
  route,
  select,
  showMore,
} from "./parts.js";
import { act, app, busy, field, kept, redraw } from "./state.js";
import { refetch, view } from "./views.js";
import { KINDS, t } from "./words.js";

const A_PAGE = 30;
const MOST_SHOWN = 1000;
const MOST_AT_ONCE = 100;

const chosen = new Set();
let verdicts = [];

export function inbox() {
  const filters = ["search", "kind", "tool", "order"].map((name) => [
    name,
    kept.get(`inbox ${name}`),
  ]);
  const limit = Math.min(A_PAGE * pagesOf("inbox"), MOST_SHOWN);
  return view("inbox", query("views/inbox", { ...Object.fromEntries(filters), limit }), {
    isList: true,
  });
}

export function inboxList() {
  const loaded = inbox();
  const { cards = [], matching = 0, total = 0, tools = [] } = loaded.data ?? {};
  const choosable = cards.filter(isChoosable).slice(0, MOST_AT_ONCE);
  // Only what is in the list counts, so nobody decides what a filter has hidden from them.
  const selected = cards
    .filter((each) => isChoosable(each) && chosen.has(each.request))
    .slice(0, MOST_AT_ONCE);
  const all = selected.length > 0 && selected.length >= choosable.length;
  const tally =
    matching === total
      ? t("{total} waiting", { total: count(total) })
      : t("{matching} of {total}", { matching: count(matching), total: count(total) });
  const toolNames = [...new Set([...tools, kept.get("inbox tool")])].filter(Boolean);
  return [
    h("header", h("h2", t("Inbox")), loaded.data && h("span.tally", { role: "status" }, tally)),
    h(
      ".filters",
      { role: "search" },
      h("input", {
        type: "search",
        maxlength: 200,
        "aria-label": t("Search"),
        placeholder: t("Search"),
        ...field("inbox search"),
      }),
      select("inbox kind", t("Kind"), [
        ["", t("Any kind")],
        ...["approval", "outcome", "question"].map((kind) => [kind, KINDS[kind]]),
      ]),
      select("inbox tool", t("Tool"), [
        ["", t("Any tool")],
        ...toolNames.map((name) => [name, name]),
      ]),
      select("inbox order", t("Order"), [
        ["oldest", t("Oldest")],
        ["newest", t("Newest")],
        ["deadline", t("Due first")],
      ]),
    ),
    choosable.length > 1 &&
      h(
        "label.all",
        h("input", {
          type: "checkbox",
          checked: all,
          onchange: () => choose(all ? cards : choosable, !all),
        }),
        t("Select all shown"),
      ),
    h(
      ".listed",
      { "data-place": "inbox" },
      h("ul.entries", cards.map(line)),
      cards.length < Math.min(matching, MOST_SHOWN) && showMore("inbox"),
      !loaded.data && pending(loaded),
      loaded.data &&
        !matching &&
        h("p.nothing", total ? t("Nothing matches.") : t("Nothing is waiting for you.")),
    ),
    h(".several", problem("several"), report(), selected.length > 0 && controls(selected)),
  ];
}

const isChoosable = ({ kind, may_decide }) => may_decide && kind === "approval";

function choose(requests, on) {
  for (const { request } of requests) on ? chosen.add(request) : chosen.delete(request);
  verdicts = [];
  redraw();
}

function line(asked) {
  const { request, kind, user, at, needed, missing } = asked;
  const summary = visible(asked.summary || asked.tool);
  const box = {
    type: "checkbox",
    "aria-label": t("Select: {summary}", { summary }),
    checked: chosen.has(request),
  };
  const marks = [
    deadline(asked),
    pausedBadge(asked),
    app.me.auditor && asked.may_decide && pill("warn", t("Waiting for you")),
    asked.queued.length > 0 && pill("busy", t("Decision queued")),
    kind !== "approval" && pill("warn", KINDS[kind]),
    needed > 1 &&
      pill(
        "plain",
        t("{signed} of {needed} signed", {
          signed: needed - missing,
          needed,
        }),
      ),
  ].filter(Boolean);
  return h(
    "li",
    { key: request },
    app.me.approver &&
      h(
        "label.tick",
        isChoosable(asked) &&
          h("input", { ...box, onchange: ({ target }) => choose([asked], target.checked) }),
      ),
    entry(
      route("inbox", request),
      summary,
      [h("span", user), relative(at)],
      marks.length > 0 && marks,
    ),
  );
}

function controls(selected) {
  const number = { number: selected.length };
  const ask = (decision, question, yes) => async () => {
    const lines = selected.map(({ summary, user }) =>
      h("li", visible(summary), user && h("span.soft", ` · ${user}`)),
    );
    if (await confirmed(question, h("ol", { tabindex: 0 }, lines), yes))
      act("several", () => decideAll(selected, decision));
  };
  return h(
    ".controls",
    { "aria-busy": String(busy.has("several")) },
    h("input", {
      "aria-label": t("Comment for all"),
      placeholder: t("Add a comment (optional)"),
      ...field("comment for all"),
    }),
    h(
      ".actions",
      button(
        ".primary",
        ask("approve", t("Approve all of these?"), t("Approve")),
        t("Approve {number}", number),
      ),
      button(
        ".danger",
        ask("deny", t("Deny all of these?"), t("Deny")),
        t("Deny {number}", number),
      ),
    ),
  );
}

async function decideAll(selected, decision) {
  const comment = kept.get("comment for all").trim() || null;
  const given = await post("decisions", {
    decisions: selected.map(({ request }) => ({ request, decision, comment })),
  });
  choose(
    given.filter(({ status }) => status !== "failed"),
    false,
  );
  verdicts = given.map((verdict, index) => ({ ...selected[index], ...verdict }));
  kept.set("comment for all", null);
  await refetch();
}

function report() {
  if (!verdicts.length) return null;
  const refused = verdicts.filter(({ error }) => error);
  const why = ({ request, summary, error }) =>
    h("li", h("a", { href: route("inbox", request) }, visible(summary)), ` ${error.message}`);
  return notice(
    refused.length ? "warn" : "good",
    h(
      "p",
      t("Sent {sent} of {all}.", { sent: verdicts.length - refused.length, all: verdicts.length }),
    ),
    refused.length > 0 && h("ul", refused.map(why)),
    button(".quiet", () => choose([], false), t("Dismiss")),
  );
}
