// The requests that wait for this person, and deciding several of them at once.

import { post, query } from "./api.js";
import { argumentList, isShort, quoting } from "./arguments.js";
import { deadline, summary as summaryOf } from "./card.js";
import { cautions } from "./cautions.js";
import { confirmed } from "./dialog.js";
import { h } from "./dom.js";
import { originBadge, originNote } from "./evidence.js";
import { count, visible } from "./format.js";
import { called, titleOf } from "./labels.js";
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
import { refusal } from "./refusals.js";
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

export function inboxList(heading) {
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
  const label = (tool) => called(cards.find((each) => each.tool === tool)?.path[0], tool);
  const toolNames = [...new Set([...tools, kept.get("inbox tool")])].filter(Boolean);
  return [
    h("header", h(heading, t("Inbox")), loaded.data && h("span.tally", { role: "status" }, tally)),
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
        ...toolNames.map((name) => [name, label(name)]),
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
  const summary = visible(titleOf(asked));
  const box = {
    type: "checkbox",
    "aria-label": t("Select: {summary}", { summary }),
    checked: chosen.has(request),
  };
  const marks = [
    deadline(asked),
    pausedBadge(asked),
    originBadge(asked),
    app.me.auditor && asked.may_decide && pill("warn", t("Waiting for you")),
    asked.queued.length > 0 && pill("busy", t("Decision queued")),
    asked.written_since > 0 && pill("busy", t("has written since")),
    asked.cautions.length > 0 && pill("warn", t("Take care")),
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
      quoting(summary, asked.arguments),
      [h("span", user), relative(at)],
      marks.length > 0 && marks,
    ),
  );
}

function controls(selected) {
  const number = { number: selected.length };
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
      button(".primary", () => approveAll(selected), t("Approve {number}", number)),
      button(".danger", () => denyAll(selected), t("Deny {number}", number)),
    ),
  );
}

const HAS_WRITTEN = t("The user has written since it was asked. Open it to read that.");

/** Why a request cannot be approved along with others, if it cannot. */
const needsReading = (asked) =>
  asked.written_since > 0
    ? HAS_WRITTEN
    : !isShort(asked) && t("It is too long to read here. Open it to decide.");

/** It has no box of its own, so the dialog's buttons are past the last of them. */
const listOf = (requests, more = (_asked) => null) =>
  h(
    "ol.chosen",
    { tabindex: 0, autofocus: true },
    requests.map((each) =>
      h("li", summaryOf(each), each.user && h("p.soft", each.user), more(each)),
    ),
  );

async function approveAll(selected) {
  // The list is not fetched again for a message.
  await act("several", () => refetch(({ isList }) => isList));
  const latest = new Map(inbox().data?.cards.map((each) => [each.request, each]));
  const all = selected.map((each) => latest.get(each.request) ?? each);
  const shown = all.filter((each) => !needsReading(each));
  const left = all.filter(needsReading).map((each) => ({ ...each, why: needsReading(each) }));
  if (shown.length === 0) return decided(left);
  const details = [
    listOf(shown, (each) => [argumentList(each, false, originNote(each)), cautions(each)]),
    left.length > 0 &&
      notice("warn", h("p", t("Left out: {number}", { number: left.length })), reasons(left)),
  ];
  const question = t("Approve all of these?");
  if (await confirmed(question, details, t("Approve"), t("Cancel"), { goesAhead: true }))
    act("several", () => decideAll(shown, { decision: "approve", messages_seen: 0 }, left));
}

async function denyAll(selected) {
  if (await confirmed(t("Deny all of these?"), listOf(selected), t("Deny")))
    act("several", () => decideAll(selected, { decision: "deny" }));
}

async function decideAll(selected, decision, left = []) {
  const comment = kept.get("comment for all").trim() || null;
  const given = await post("decisions", {
    decisions: selected.map(({ request }) => ({ request, comment, ...decision })),
  });
  const why = (error) => (error?.code === "user_wrote" ? HAS_WRITTEN : error && refusal(error));
  const sent = given.map(({ status, error }, at) => ({ ...selected[at], status, why: why(error) }));
  decided([...sent, ...left]);
  if (![...sent, ...left].some(({ why }) => why)) kept.set("comment for all", null);
  await refetch();
}

function decided(all) {
  choose(
    all.filter(({ status }) => status !== "failed"),
    false,
  );
  verdicts = all;
}

function reasons(requests, tag = "span") {
  const line = (each) => {
    const href = tag === "a" && route("inbox", each.request);
    return h("li", h(`${tag}.clamped`, { href }, quoting(titleOf(each), each.arguments)), each.why);
  };
  return h("ul", { tabindex: 0 }, requests.map(line));
}

function report() {
  if (!verdicts.length) return null;
  const refused = verdicts.filter(({ why }) => why);
  return notice(
    refused.length ? "warn" : "good",
    h(
      "p",
      t("Sent {sent} of {all}.", { sent: verdicts.length - refused.length, all: verdicts.length }),
    ),
    refused.length > 0 && reasons(refused, "a"),
    button(".quiet", () => choose([], false), t("Dismiss")),
  );
}
