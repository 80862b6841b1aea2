// Attempts and requests against the clock, one row each.

import { h } from "./dom.js";
import { duration, moment, names, timeOfDay, visible } from "./format.js";
import { badge, route } from "./parts.js";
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

function why({ then, reasons, version }) {
  const said = { rules: quoted(reasons), version };
  return {
    allow: t("Allowed by {rules} (rules version {version})", said),
    ask: t("Asked because of {rules} (rules version {version})", said),
    block: t("Blocked by {rules} (rules version {version})", said),
  }[then];
}

/** `here` is the request that the screen already shows. */
export function steps(all, here = null) {
  const span = (step) => [Date.parse(step.start), step.end ? Date.parse(step.end) : Date.now()];
  // A standing approval may be revoked weeks after the run, which would squash all the bars.
  const times = all.filter(({ status }) => status !== "revoked").flatMap(span);
  const [first, last] = [Math.min(...times), Math.max(...times)];
  const share = (milliseconds) => `${(100 * milliseconds) / Math.max(last - first, 1)}%`;
  const row = (step) => {
    const { kind, name, path, by, detail, request, ruled, terms } = step;
    const [from, to] = span(step);
    const status = step.status === "running" && app.needsWorker ? "interrupted" : step.status;
    const decided = kind === "person" ? name : "";
    const own = name === "stand-in" ? t("scripted stand-in") : name;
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
            "span.name",
            [...path.slice(1), title].join(" › "),
            by.length > 0 && h("span.soft", ` · ${names(by)}`),
            ruled && h("small.soft.why", why(ruled)),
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
      isElsewhere &&
        !step.end &&
        h("a.next", { href: route("inbox", request) }, t("Open the request that waits now")),
    );
  };
  return all.length > 0 && h("ol.timeline", all.map(row));
}
