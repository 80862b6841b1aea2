// Attempts and requests against the clock, one row each.

import { h } from "./dom.js";
import { whyItFailed } from "./failures.js";
import { dayOf, duration, moment, names, timeOfDay, visible } from "./format.js";
import { called, labelled } from "./labels.js";
import { badge, edit, route } from "./parts.js";
import { original } from "./refusals.js";
import { quoted, termsOf } from "./sentences.js";
import { app } from "./state.js";
import { KINDS, statusOf, t } from "./words.js";

const LABELS = {
  model: t("model"),
  tool: t("tool"),
  person: t("person"),
  pause: t("tool"),
  standing: t("person"),
};

export function why({ then, reasons, version }) {
  const said = { rules: quoted(reasons), version };
  return {
    allow: t("Allowed by {rules} (rules version {version})", said),
    ask: t("Asked because of {rules} (rules version {version})", said),
    block: t("Blocked by {rules} (rules version {version})", said),
  }[then];
}

function happened({ what, by, to, times }, kind) {
  if (what === "reminded")
    return times > 1 ? t("The last of {times} reminders", { times }) : t("Reminder");
  if (what === "dropped") return t("{by}'s signature no longer counts", { by });
  if (what === "escalated") {
    const groups = to.groups.map((group) => t("the group {group}", { group }));
    const who = [...to.names, ...groups, ...(to.requester ? [t("the user")] : [])];
    return t("Escalated to {who}", { who: names(who) });
  }
  const decision = statusOf(what, kind)[0].replace(/^./, (first) => first.toUpperCase());
  return by ? t("{decision} by {who}", { decision, who: by }) : decision;
}

/** A request can wait for days, so each of these has its date. */
const progress = (step) =>
  step.progress.length > 0 &&
  h(
    "ol.progress",
    step.progress.map((each) =>
      h(
        "li",
        h("time", { datetime: each.at }, moment(each.at)),
        " ",
        visible(happened(each, step.name)),
        each.said.map((words) => h("blockquote", { dir: "auto" }, visible(words))),
      ),
    ),
  );

/** With a space after each comma and colon. */
const inOneLine = (values) =>
  JSON.stringify(values, null, 1).replace(/(,?)\n */g, (_, comma) => comma && ", ");

/** `here` is the request that the screen already shows. */
export function steps(all, here = null) {
  const span = (step) => [Date.parse(step.start), step.end ? Date.parse(step.end) : Date.now()];
  // A standing approval may be revoked weeks after the run, which would squash all the bars.
  const times = all.filter(({ status }) => status !== "revoked").flatMap(span);
  const [first, last] = [Math.min(...times), Math.max(...times)];
  const share = (milliseconds) => `${(100 * milliseconds) / Math.max(last - first, 1)}%`;
  const row = (step) => {
    const { kind, name, path, by, request, ruled, terms, attempt, code } = step;
    const detail = [step.arguments && inOneLine(step.arguments), step.detail]
      .filter(Boolean)
      .join("\n");
    const [from, to] = span(step);
    const status = step.status === "running" && app.needsWorker ? "interrupted" : step.status;
    const decided = kind === "person" ? name : "";
    const own = name === "stand-in" ? t("scripted stand-in") : labelled(path[0], name);
    const title = kind === "standing" ? t("Standing approval") : (KINDS[decided] ?? own);
    const isElsewhere = request && request !== here;
    return h(
      `li.${kind}`,
      h(
        "details",
        h(
          "summary",
          h(
            "time.soft",
            { datetime: step.start, title: moment(step.start) },
            timeOfDay(step.start),
          ),
          h("span.label", LABELS[kind]),
          h(
            "span",
            h(
              "span.name",
              path.slice(1).map((agent) => `${called(path[0], agent)} › `),
              title,
              by.length > 0 && h("span.soft", ` · ${names(by)}`),
            ),
            attempt && h("span.soft.attempt", " · ", t("attempt {attempt}", { attempt })),
            ruled && h("small.soft.why", why(ruled)),
            code && !ruled && h("small.soft.reason", whyItFailed(code)),
            edit(step.changes, path[0]),
          ),
          h("span.step-status", badge(status, decided)),
          h(
            "span.track",
            h("i", {
              class: statusOf(status, decided)[1],
              "--from": share(from - first),
              "--size": share(to - from),
            }),
          ),
          h("span.took", kind !== "standing" && duration(to - from)),
        ),
        h(
          ".call-body",
          detail ? h("pre", { tabindex: 0 }, visible(detail)) : h("p.soft", moment(step.start)),
          original(step.reason),
          terms &&
            h(
              "p",
              t("Until {until}", { until: moment(terms.until) }),
              " · ",
              names(termsOf(terms)),
            ),
          isElsewhere &&
            step.end &&
            h("a", { href: route("inbox", request) }, t("Open this request")),
        ),
      ),
      progress(step),
      isElsewhere &&
        !step.end &&
        h("a.next", { href: route("inbox", request) }, t("Open the request that waits now")),
    );
  };
  const days = all.map(({ start }) => dayOf(start));
  const dated = (step, at) => [days[at] !== days[at - 1] && h("li.day", days[at]), row(step)];
  return all.length > 0 && h("ol.timeline", all.map(dated));
}
