// One request: who asked, what for, what came of it, and the conversation around it.

import { path } from "./api.js";
import { card } from "./card.js";
import { h } from "./dom.js";
import { moment } from "./format.js";
import { called } from "./labels.js";
import {
  bar,
  empty,
  facts,
  noWorker,
  notice,
  pagesOf,
  pausedNotice,
  pending,
  relative,
  scroller,
  standIn,
  timelineLink,
} from "./parts.js";
import { openTo, whyNobody } from "./people.js";
import { steps } from "./steps.js";
import { said, transcript } from "./transcript.js";
import { action } from "./undo.js";
import { view } from "./views.js";
import { t } from "./words.js";

export function requestScreen(id) {
  if (!id) {
    const hint = h("p", t("Choose a request from the list. New ones appear as they open."));
    return [bar(null, t("Inbox")), scroller("none", "", empty("inbox", t("Your inbox"), hint))];
  }
  const loaded = view(`request ${id}`, path`views/requests/${id}?limit=${10 * pagesOf(id)}`);
  if (!loaded.data) return [bar("#/inbox", t("Request")), scroller("none", "", pending(loaded))];
  const { card: asked, call, since, obstacle, open_to, stand_in } = loaded.data;
  const user = asked.user ?? t("nobody named");
  const [agent] = asked.path;
  const label = (name) => called(agent, name);
  const hasWords = loaded.data.runs.some(({ entries }) =>
    entries.some(({ type }) => type === "said"),
  );
  const inHistory = (other) =>
    (other.request !== id || other.kind === "question") &&
    card({ ...other, may_decide: false, may_deny: false, may_withdraw: false });
  return [
    bar(
      "#/inbox",
      t("{tool} for {user}", { tool: label(asked.tool), user }),
      timelineLink(asked.run),
    ),
    scroller(
      id,
      ".sheet",
      facts([
        [t("Asked by"), user],
        [t("Agent"), [loaded.data.path.map(label).join(" › "), " ", stand_in && standIn()]],
        [t("Opened"), relative(asked.at)],
        [t("Deadline"), asked.expires_at && moment(asked.expires_at)],
        [t("Open to"), openTo(open_to, asked.undoes ? null : asked.user)],
      ]),
      noWorker(),
      pausedNotice({ paused: asked.paused || call.status === "held" }),
      obstacle && notice("warn", whyNobody(obstacle)),
      card(
        { ...asked, isAlone: true },
        !asked.closed &&
          since.length > 0 &&
          h(".since", h("b", t("{user} has written since", { user })), since.map(said)),
      ),
      (asked.closed || call.steps.length > 1) &&
        h(
          "section.outcome",
          h("h2", asked.closed ? t("What came of it") : t("So far")),
          action(asked.run, call, agent),
          steps(call.steps, id),
        ),
      hasWords &&
        h(
          "section.history",
          h("h2", t("The conversation")),
          h(".log", transcript(loaded.data, id, inHistory)),
        ),
    ),
  ];
}
