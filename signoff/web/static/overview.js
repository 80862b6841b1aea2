// An auditor's overview. Each chart has its figures as text, so it reads without being seen.

import { query } from "./api.js";
import { h } from "./dom.js";
import { count, dollars, duration, fromNow, timezone, visible } from "./format.js";
import { titleOf } from "./labels.js";
import { bar, entry, pausedBadge, pending, relative, route, scroller, select } from "./parts.js";
import { kept } from "./state.js";
import { view } from "./views.js";
import { STATUSES, language, t } from "./words.js";

const AGES = [
  t("under 1 hour"),
  t("1 to 4 hours"),
  t("4 to 24 hours"),
  t("1 to 3 days"),
  t("over 3 days"),
];
const ENDINGS = ["approved", "denied", "expired"];
const dates = new Intl.DateTimeFormat(language, {
  month: "short",
  day: "numeric",
  timeZone: "UTC",
});

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const share = (part, whole) => `${(100 * part) / (whole || 1)}%`;

export function overviewScreen() {
  const period = { days: kept.get("overview days", "14"), timezone };
  const loaded = view("overview", query("views/overview", period), { isList: true });
  const periods = ["14", "7", "30", "90"].map((days) => [days, t("Last {days} days", { days })]);
  return [
    bar(null, t("Overview"), select("overview days", t("Period"), periods)),
    scroller("overview", ".sheet.widest", loaded.data ? figures(loaded.data) : pending(loaded)),
  ];
}

function figures({ waiting, oldest, ages, in_doubt, doubts, tools, days }) {
  const total = (list, name) => sum(list.map((each) => each[name]));
  const unpriced = total(days, "unpriced");
  const tile = (name, figure, note) =>
    h("div", h("dt", name), h("dd", h("b", figure), h("small.soft", note)));
  const doubt = (asked) =>
    h(
      "li",
      entry(
        route("inbox", asked.request),
        visible(titleOf(asked)),
        [h("span", asked.user), relative(asked.at)],
        pausedBadge(asked),
      ),
    );
  return [
    h(
      "dl.tiles",
      tile(
        t("Waiting now"),
        count(waiting),
        oldest && t("The oldest opened {when}", { when: fromNow(oldest) }),
      ),
      tile(t("Calls in doubt"), count(in_doubt), in_doubt > 0 && t("Someone has to check")),
      tile(
        t("Approvals"),
        count(total(tools, "approved")),
        t("{denied} denied, {expired} expired", {
          denied: total(tools, "denied"),
          expired: total(tools, "expired"),
        }),
      ),
      tile(
        t("Cost"),
        dollars(total(days, "cost"), unpriced > 0),
        t("Runs: {runs}", { runs: count(total(days, "runs")) }),
      ),
    ),
    h(
      ".panels",
      panel(
        t("How long requests have waited"),
        bars(ages.map((number, index) => [AGES[index], [[number, index > 2 ? "bad" : "warn"]]])),
      ),
      panel(
        t("Approvals and denials by tool"),
        tools.length
          ? bars(
              tools.map((each) => [
                h("code", each.tool),
                ENDINGS.map((name) => [each[name], STATUSES[name][1]]),
              ]),
            )
          : nothing(),
        tools.length > 0 &&
          h(
            "p.legend",
            ENDINGS.map((name) =>
              h("span", h("i", { class: STATUSES[name][1] }), STATUSES[name][0]),
            ),
          ),
      ),
      panel(t("Time to a decision"), times(tools.filter(({ median }) => median !== null))),
      panel(
        t("Cost by day"),
        columns(days),
        unpriced > 0 &&
          h("small.soft", t("Runs with a model call of no known price: {unpriced}", { unpriced })),
      ),
      panel(t("Calls in doubt"), doubts.length ? h("ul.entries", doubts.map(doubt)) : nothing()),
    ),
  ];
}

const panel = (title, ...content) => h("section.panel", h("h2", title), content);

const nothing = () => h("p.nothing", t("None."));

function times(tools) {
  const titles = [t("Tool"), t("Median"), t("Slowest")].map((title) => h("th", title));
  const row = ({ tool, median, slowest }) =>
    h(
      "tr",
      h("td", h("code", tool)),
      [median, slowest].map((seconds) => h("td.took", duration(1000 * seconds))),
    );
  if (!tools.length) return nothing();
  return h("table.times", h("thead", h("tr", titles)), h("tbody", tools.map(row)));
}

/** Each row is a name, and pairs of a number and its colour. */
function bars(rows) {
  const longest = Math.max(...rows.map(([, parts]) => sum(parts.map(([number]) => number))));
  const row = ([name, parts]) =>
    h(
      "li",
      h("span", name),
      h(
        "span.stack",
        parts.map(
          ([number, tone]) =>
            number > 0 && h("i", { class: tone, "--size": share(number, longest) }),
        ),
      ),
      h("span.took", parts.map(([number]) => count(number)).join(" / ")),
    );
  return h("ul.bars", rows.map(row));
}

function columns(days) {
  const highest = Math.max(...days.map(({ cost }) => cost));
  const dateOf = ({ day }) => dates.format(new Date(day));
  const column = (each) => {
    const title = `${dateOf(each)}: ${dollars(each.cost, each.unpriced > 0)}`;
    return h(
      "li",
      { title },
      h("i.accent", { "--size": share(each.cost, highest) }),
      h("span.unseen", title),
    );
  };
  return h(
    "div",
    h(
      "small.soft",
      dollars(
        highest,
        days.some((day) => day.cost === highest && day.unpriced),
      ),
    ),
    h("ol.columns", days.map(column)),
    h(
      "p.axis",
      { "aria-hidden": "true" },
      [days[0], days.at(-1)].map((each) => h("small.soft", dateOf(each))),
    ),
  );
}
