// A person's chats, and one of them with the box to write in.

import { path, post, query, randomId } from "./api.js";
import { card } from "./card.js";
import { confirmed } from "./dialog.js";
import { h } from "./dom.js";
import { visible } from "./format.js";
import { icon } from "./icons.js";
import { called } from "./labels.js";
import { isOpen, outboxOf } from "./outbox.js";
import {
  badge,
  bar,
  button,
  empty,
  entry,
  form,
  noWorker,
  pagesOf,
  pausedBadge,
  pausedNotice,
  pending,
  problem,
  relative,
  route,
  showMore,
  submitOnEnter,
  timelineLink,
} from "./parts.js";
import { act, app, busy, kept } from "./state.js";
import { transcript, wasWithdrawn } from "./transcript.js";
import { refetch, view } from "./views.js";
import { t } from "./words.js";

const RUNS_A_PAGE = 10;
const DESK_EXAMPLES = [
  t("Refund 680 yuan for order 12345"),
  t("What is your refund policy?"),
  t("Open a ticket: my keyboard arrived broken"),
];

export function chatList(heading) {
  const sessions = view("sessions", "sessions?limit=30", {
    pages: pagesOf("sessions"),
    isList: true,
  });
  const line = ({ session, title, status, paused, started_at }) =>
    h(
      "li",
      { key: session },
      entry(route("chat", session), title, [
        relative(started_at),
        pausedBadge({ paused }) || (status !== "completed" && badge(status)),
      ]),
    );
  return [
    h(
      "header",
      h(heading, t("Chats")),
      h("a.button", { href: "#/new" }, icon("plus"), t("New chat")),
    ),
    h(
      ".listed",
      { "data-place": "sessions" },
      h("ul.entries", sessions.data?.items.map(line)),
      sessions.data?.more && showMore("sessions"),
      sessions.data
        ? !sessions.data.items.length && h("p.nothing", t("No chats yet."))
        : pending(sessions),
    ),
  ];
}

/** The session that a new chat will have. It is chosen now, so a lost reply cannot lose the chat. */
export function newSession() {
  if (!kept.get("new chat")) kept.set("new chat", `chat-${randomId()}`);
  return kept.get("new chat");
}

export function chatScreen(session) {
  const isNew = session === kept.get("new chat");
  const outbox = outboxOf(session);
  const wanted = { limit: RUNS_A_PAGE * pagesOf(session), sent: outbox.unconfirmed?.key };
  const loaded = isNew
    ? null
    : view(`chat ${session}`, query(path`views/chats/${session}`, wanted));
  const chat = loaded?.data;
  const isEmpty = isNew || (loaded.error?.status === 404 && !chat && kept.get(`began ${session}`));
  const agents = (isEmpty && view("agents", "agents", { isList: true }).data) || [];
  const agent = chat?.agent ?? outbox.unconfirmed?.agent ?? chosenAgent(agents);
  const last = chat?.runs.at(-1);
  if (chat || isEmpty) outbox.notice(chat);
  if (chat?.is_own) acknowledge(last);

  const send = async (words = "") => {
    const { adding } = outbox.picker;
    if (adding && !(await adding)) return;
    if (!outbox.send(agent, words)) return;
    history.replaceState(null, "", route("chat", session));
    if (isNew) kept.set("new chat", null);
    kept.set(`began ${session}`, "here");
    document.querySelector(".from-the-end").scrollTo(0, 0);
  };
  const cardOf = (asked) => {
    const hasFiles = asked.kind === "question" && outbox.picker.files.length > 0;
    const answerWithFiles = hasFiles && ((text) => outbox.answerWithFiles(asked.request, text));
    return card({ ...asked, answerWithFiles });
  };
  const log = chat
    ? [
        h(
          ".log",
          { role: "log", "aria-label": t("Conversation") },
          transcript(chat, session, cardOf),
        ),
        h(".status", status(chat, last)),
      ]
    : isEmpty
      ? greeting(agent, agents, send)
      : pending(loaded);
  const mayWrite = chat ? chat.may_write : isEmpty || outbox.unconfirmed;
  const takesFiles = mayWrite ? outbox.picker.target() : {};
  return [
    bar(
      "#/chat",
      chat?.title ?? (isEmpty ? t("New chat") : t("Chat")),
      last && timelineLink(last.run),
    ),
    h(
      ".scroller.from-the-end",
      { "data-place": session, tabindex: 0, ...takesFiles },
      h(".column", log),
    ),
    mayWrite &&
      h(
        ".dock",
        takesFiles,
        h(
          ".column",
          unconfirmed(outbox),
          problem(outbox.name),
          outbox.picker.chips(),
          outbox.question && answerOrMessage(outbox),
          form(
            ".composer",
            () => send(),
            outbox.picker.button(),
            h("textarea", {
              "aria-label": t("Message"),
              placeholder: outbox.isAnswer
                ? t("Type your answer")
                : t("Message {agent}", { agent: called(agent, agent) }),
              rows: 1,
              onkeydown: submitOnEnter,
              ...outbox.box(),
            }),
            h(
              "button.button.round.primary",
              { "aria-label": t("Send") },
              icon(busy.has(outbox.name) ? "spinner" : "send"),
            ),
          ),
        ),
      ),
  ];
}

function answerOrMessage(outbox) {
  const option = (isAnswer, words) => {
    const onchange = () => Object.assign(outbox, { isAnswer });
    const checked = outbox.isAnswer === isAnswer;
    return h(
      "label",
      h("input", { type: "radio", name: "sent as", checked, onchange }),
      h("span", words),
    );
  };
  return h(
    ".sent-as",
    { role: "radiogroup", "aria-label": t("Send it as") },
    option(true, t("Reply to “{question}”", { question: visible(outbox.question.summary) })),
    option(false, t("Something else")),
  );
}

function unconfirmed(outbox) {
  const message = outbox.unseen;
  if (!message) return null;
  const choices = [
    h("small.soft", t("This may not have arrived.")),
    button("", () => outbox.sendAgain(), t("Send again")),
    button(".quiet", () => outbox.discard(), t("Discard")),
  ];
  return h(
    ".said.unconfirmed",
    h(".sending", [message.text, ...message.files].filter(Boolean).join("\n")),
    h(".working", busy.has(outbox.name) ? h("small.soft", t("Sending…")) : choices),
  );
}

function chosenAgent(agents) {
  const usual = agents.find(({ name }) => name === "desk") ?? agents[0];
  return (
    kept.get("agent") || new URLSearchParams(location.search).get("agent") || usual?.name || "desk"
  );
}

function greeting(agent, agents, send) {
  const choice = ({ name, description }) =>
    h(
      "label.choice",
      { key: name },
      h("input", {
        type: "radio",
        name: "agent",
        checked: name === agent,
        onchange: () => kept.set("agent", name),
      }),
      h(
        "span",
        h("b", called(name, name)),
        description && h("small.soft", called(name, description)),
      ),
    );
  const hasDesk = agent === "desk" && agents.some(({ name }) => name === agent);
  const examples = hasDesk ? DESK_EXAMPLES : [];
  return empty(
    "chat",
    t("Hello, {name}", app.me),
    h("p", t("How can we help?")),
    agents.some(({ name }) => name !== agent) &&
      h(".choices", { role: "radiogroup", "aria-label": t("Who to talk to") }, agents.map(choice)),
    h(
      ".examples",
      examples.map((words) => button("", () => send(words), words)),
    ),
  );
}

function status({ is_own, may_write, may_continue }, last) {
  const { run, status, stopping, retrying, held } = last;
  const steer = (verb) =>
    act(`steer ${run}`, () => post(path`runs/${run}/${verb}`).finally(refetch));
  const withdraw = async () => {
    const details = h(
      "p",
      t("What is still waiting will not be done. What is already done stays done."),
    );
    if (await confirmed(t("Withdraw your request?"), details, t("Withdraw"), t("Keep waiting"))) {
      kept.set(`withdrew ${run}`, "here");
      steer("cancel");
    }
  };
  const doing = stopping
    ? t("Stopping")
    : retrying
      ? t("The reply broke off. Trying again")
      : t("Working");
  const mayStop = is_own && !stopping;
  return [
    isOpen({ status }) && noWorker(),
    pausedNotice(last),
    (status === "running" || retrying) &&
      h(
        ".working",
        !app.needsWorker &&
          (stopping || !held) &&
          h("span", { role: "status" }, icon("spinner"), doing),
        status === "running" &&
          mayStop &&
          button(".quiet", () => steer("cancel"), icon("stop"), t("Stop")),
      ),
    status === "waiting" &&
      mayStop &&
      button(".quiet", withdraw, icon("cross"), t("Withdraw the request")),
    // The model would only be told that its call has ended, and the request would not come back.
    may_continue &&
      !wasWithdrawn(last) &&
      button(".primary", () => steer("continue"), t("Continue")),
    is_own && !may_write && h("p.soft", t("This assistant takes no messages here.")),
    problem(`steer ${run}`),
  ];
}

const acknowledged = new Map();

/** Says how far this reader has got, at most once a second. */
function acknowledge({ run, seq }) {
  const known = acknowledged.get(run) ?? { seq: 0, timer: null };
  acknowledged.set(run, known);
  if (seq <= known.seq) return;
  known.seq = seq;
  known.timer ??= setTimeout(() => {
    known.timer = null;
    post(path`runs/${run}/acknowledge`, { seq: known.seq }).catch(() => (known.seq = 0));
  }, 1000);
}
