// A conversation, as the gateway has put it together.

import { card } from "./card.js";
import { h } from "./dom.js";
import { files } from "./files.js";
import { asText, visible } from "./format.js";
import { icon } from "./icons.js";
import { button, isStaff, nextPage, notice, standIn } from "./parts.js";
import { statusOf, t } from "./words.js";

const ICONS = { good: "check", bad: "cross", warn: "clock", busy: "spinner", plain: "dot" };

/** `cardOf` draws a request, for a screen that shows one of them elsewhere. */
export function transcript({ runs, more }, name, cardOf = card) {
  return [
    more && button(".earlier", () => nextPage(name), t("Show earlier messages")),
    runs.map((run) =>
      h("article.run", { key: run.run }, entries(run.entries, cardOf), ending(run)),
    ),
  ];
}

export function said({ key, text, files: attached, state, reason }) {
  const notes = {
    unread: t("Sent, and not read yet"),
    refused: `${t("Not delivered.")} ${reason}`,
  };
  return h(
    ".said",
    { key },
    text && h(".bubble", text),
    files(attached, ".sent"),
    notes[state] && h("small.soft", notes[state]),
  );
}

export const callStatus = ({ status, undo }) => (undo?.status === "ok" ? "undone" : status);

const markdown = (node) =>
  node.tag ? h(node.tag, { ...node.attributes, dir: "auto" }, node.children.map(markdown)) : node;

function entries(all, cardOf) {
  return all.map((each, index) => {
    if (each.type === "said") return said(each);
    const { key, agent, stand_in, words, reasoning, draft, calls } = each;
    return h(
      ".speaker",
      { key },
      all[index - 1]?.type !== "reply" && h(".byline", h("b", agent), stand_in && standIn()),
      reasoning && h("details.reasoning", h("summary", t("Reasoning")), h("p", reasoning)),
      words.length > 0 && h(".markdown", { "aria-busy": String(draft) }, words.map(markdown)),
      calls.map((made) => call(made, cardOf)),
    );
  });
}

/** A call on one line, which opens to its arguments and result. */
function call(made, cardOf) {
  const [words, tone] = statusOf(callStatus(made));
  const block = (label, text) =>
    text && [h("span.label", label), h("pre", { tabindex: 0 }, visible(text))];
  const isJustAQuestion = made.tool === "ask_user" && made.cards.length > 0;
  return h(
    ".call",
    { key: made.key },
    !isJustAQuestion &&
      h(
        "details",
        h(
          "summary",
          { class: tone },
          icon(ICONS[tone]),
          toolName(made.tool),
          h("span.soft", words),
        ),
        h(
          ".call-body",
          block(t("Arguments"), asText(made.arguments)),
          block(t("Result"), made.result),
        ),
      ),
    made.replies.length > 0 && h(".nested", entries(made.replies, cardOf)),
    made.cards.map((each) => cardOf(each)),
    files(made.files),
  );
}

const toolName = (tool) => (isStaff() ? h("code", tool) : h("span", tool.replaceAll("_", " ")));

function ending({ error, status, continued, writes }) {
  if (continued) return h("p.soft", t("This broke off, and goes on below."));
  if (!error) return null;
  const stopped = status === "cancelled";
  const why = {
    erased: t("This part of the conversation was removed."),
    pruned: t("Older messages are no longer kept."),
    blocked: error.message,
  }[error.code];
  if (why) return notice("plain", why);
  const done = (each) =>
    h(
      "li",
      toolName(each.tool),
      ` ${Object.values(each.arguments)
        .map((value) => visible(asText(value, 0)))
        .join(", ")}: ${statusOf(callStatus(each))[0]}`,
    );
  return notice(
    stopped ? "plain" : "bad",
    h("p", stopped ? t("Stopped.") : t("Sorry, something went wrong on our side.")),
    writes.length
      ? [h("p", t("Before that:")), h("ul", writes.map(done))]
      : h("p", t("Nothing was changed.")),
    !stopped && error.message && h("p.detail", error.message),
  );
}
