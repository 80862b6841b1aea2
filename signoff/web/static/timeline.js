// One run: its figures, its steps and what it changed.

import { path } from "./api.js";
import { h } from "./dom.js";
import { whyItEnded } from "./failures.js";
import { costOf, count, duration, moment } from "./format.js";
import { icon } from "./icons.js";
import { labelled, runTitle } from "./labels.js";
import {
  badge,
  bar,
  facts,
  noWorker,
  notice,
  pausedBadge,
  pausedNotice,
  pending,
  route,
  scroller,
} from "./parts.js";
import { original } from "./refusals.js";
import { app } from "./state.js";
import { steps } from "./steps.js";
import { action } from "./undo.js";
import { view } from "./views.js";
import { t } from "./words.js";

/** `from` is the screen that led here, if any did. */
export function timelineScreen(id, from) {
  const loaded = view(`run ${id}`, path`views/runs/${id}`);
  const run = loaded.data;
  if (!run) return [bar(from ?? "#/", t("Timeline")), scroller("none", "", pending(loaded))];
  const chat =
    run.session && (run.user === app.me.name || app.me.auditor) && route("chat", run.session);
  const end = run.finished_at ? Date.parse(run.finished_at) : Date.now();
  const temporal =
    run.temporal &&
    h(
      "a.button",
      { href: run.temporal, target: "_blank", rel: "noreferrer" },
      "Temporal",
      icon("outside"),
    );
  return [
    bar(
      from ?? (chat || "#/"),
      runTitle(run),
      chat && h("a.button.quiet", { href: chat }, icon("chat"), t("Chat")),
      temporal,
    ),
    scroller(
      id,
      ".sheet.wide",
      facts([
        [t("Status"), [badge(run.status), " ", pausedBadge(run)]],
        [t("User"), run.user],
        [t("Agent"), labelled(run.agent, run.agent)],
        [t("Started"), moment(run.started_at)],
        [t("Took"), duration(end - Date.parse(run.started_at))],
        [
          t("Tokens"),
          run.usage.total_tokens > 0 &&
            !run.steps.some(({ name }) => name === "stand-in") &&
            count(run.usage.total_tokens),
        ],
        [t("Cost"), costOf(run.usage)],
        [t("Run"), h("code", run.run)],
      ]),
      noWorker(),
      pausedNotice(run),
      run.error &&
        notice(
          run.status === "failed" ? "bad" : "plain",
          h("p", whyItEnded(run.error.code)),
          original(run.error.message),
        ),
      steps(run.steps),
      run.writes.length > 0 &&
        h(
          "section.outcome",
          h("h2", t("What it changed")),
          run.writes.map((call) => action(id, call, run.agent)),
        ),
    ),
  ];
}
