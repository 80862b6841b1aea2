// What helps to judge a request: where its values came from, its limits' room, and earlier calls.

import { path } from "./api.js";
import { h } from "./dom.js";
import { exact, names, visible } from "./format.js";
import { icon } from "./icons.js";
import { called } from "./labels.js";
import { badge, isStaff, notice, pill, relative, route } from "./parts.js";
import { refusal } from "./refusals.js";
import { originOf, quoted, windowOf } from "./sentences.js";
import { kept } from "./state.js";
import { settled, view } from "./views.js";
import { t } from "./words.js";

const MOST_LISTED = 5;
const MOST_STOPS = 30;
const UNSOURCED = {
  nowhere: t("nowhere in the conversation"),
  worked_out: t("worked out by the model"),
  own_words: t("the model's own words"),
};

const own = (object, name) => (Object.hasOwn(object, name) ? object[name] : undefined);
const standsOut = (note) => ["nowhere", "in_text"].includes(note);
const valueAt = (values, at) => at.split(".").reduce((value, step) => value?.[step], values);

function said({ origins, origin_notes, path: [agent] }, at) {
  const note = own(origin_notes, at);
  const where = names(origins[at].map((each) => originOf(each, (tool) => called(agent, tool))));
  if (note === "in_text") return t("only in text from {where}", { where });
  return UNSOURCED[note] ?? t("from {where}", { where });
}

/** The path whose passage is open. At first, that of a value which someone may have planted. */
function opened({ request, closed, origin_notes }) {
  const planted = Object.keys(origin_notes).find((at) => origin_notes[at] === "in_text");
  return kept.get(`passage ${request}`, (!closed && planted) || "");
}

/** For `argumentList`. Only with `opens` is a note a way to its passage. */
export function originNote(request, opens = false) {
  const areMany = Object.keys(request.origins).length > MOST_STOPS;
  return (at) => {
    const [origins, edit] = [own(request.origins, at), request.closed?.arguments];
    const spelt = (values) => JSON.stringify(valueAt(values, at));
    const isEdited = edit && spelt(edit) !== spelt(request.arguments);
    if (!origins || isEdited) return null;
    const note = own(request.origin_notes, at);
    const isFetched = !note && origins.every((origin) => origin.startsWith("tool:"));
    const tone = standsOut(note) ? ".badge.warn" : isFetched ? ".badge.plain" : "";
    const words = [standsOut(note) && icon("alert"), visible(said(request, at))];
    const isTyped = origins.every((origin) => ["caller", "approver"].includes(origin));
    if (isTyped || !(opens && isStaff())) return h(`span.origin${tone}`, words);
    const isOpen = opened(request) === at;
    const onclick = async ({ currentTarget }) => {
      await kept.set(`passage ${request.request}`, isOpen ? "" : at);
      await settled();
      const shown = currentTarget.closest("section").querySelector(".passages");
      shown?.scrollIntoView({ block: "nearest" });
    };
    // Or the buttons that decide it would be hundreds of presses of Tab away.
    const tabindex = !standsOut(note) && areMany && -1;
    const state = { type: "button", onclick, tabindex, "aria-expanded": `${isOpen}` };
    return h(`button.origin${tone}`, state, words);
  };
}

/** For a line of the inbox. */
export const originBadge = ({ origin_notes }) =>
  Object.values(origin_notes).some(standsOut) && pill("warn", icon("alert"), t("check the origin"));

/** What goes under the arguments: the values that a long list could bury, and the open passage. */
export function origins(request, opens = false) {
  const notes = Object.entries(request.closed ? {} : request.origin_notes);
  const buried = notes.filter(([at, note]) => standsOut(note) && at.includes("."));
  const more = buried.length - MOST_LISTED;
  return [
    buried.length > 0 &&
      notice(
        "warn",
        buried
          .slice(0, MOST_LISTED)
          .map(([at]) => h("p", h("code", visible(at)), " ", visible(said(request, at)))),
        more > 0 && h("p", t("And {more} more like these.", { more })),
      ),
    opens && isStaff() && opened(request) && passages(request.request, opened(request)),
  ];
}

function passages(request, at) {
  const url = path`requests/${request}/passages?path=${at}`;
  const { data, error } = view(`passages ${request} ${at}`, url, { isCostly: true });
  const passage = ({ origin, file, before, value, after }) =>
    h(
      "figure",
      h(
        "figcaption",
        h("code", visible(at)),
        " ",
        visible(t("from {where}", { where: originOf(origin) })),
        file && [" · ", visible(file)],
      ),
      h("blockquote", visible(before), h("mark", visible(value)), visible(after)),
    );
  const none = t("The passage is no longer kept.");
  return h(
    ".passages",
    { role: "status" },
    data?.map(passage),
    !data?.length && h(".soft", data ? none : error ? refusal(error) : t("Loading…")),
  );
}

/** For an open request, and only for staff. */
export function evidence({ request, closed, path: [agent] }) {
  if (closed || !isStaff()) return null;
  const { data } = view(`evidence ${request}`, path`requests/${request}/evidence`);
  return (
    data && [
      data.limits.map(room),
      data.earlier.length > 0 &&
        h(
          ".earlier-calls",
          h("b", t("Earlier, with the same values")),
          h("ul", data.earlier.map(earlier(agent))),
        ),
    ]
  );
}

function room({ limit, window, max, left, takes }) {
  const said = { limit: quoted([limit]), max: exact(max), window: windowOf(window) };
  return h(
    "p.why",
    t("{limit} has {left} left of {max} {window}. This call takes {takes}.", {
      ...said,
      left: exact(left.startsWith("-") ? "0" : left),
      takes: exact(takes),
    }),
  );
}

const listed = (agent, paths) => ({ names: names(paths.map((at) => called(agent, at))) });

const earlier =
  (agent) =>
  ({ key, run, at, call, same, other, status, by, comment }) =>
    h(
      "li",
      { key },
      h(
        "p",
        badge(status),
        h("a", { href: route("runs", run) }, relative(at)),
        by.length > 0 && h("span", visible(t("decided by {who}", { who: names(by) }))),
        h("span.soft", visible(t("same {names}", listed(agent, same)))),
        other.length > 0 && h("b", visible(t("different {names}", listed(agent, other)))),
      ),
      h("code", visible(call)),
      comment && h("blockquote", visible(comment)),
    );
