// The frame, and the screen that the URL's fragment names.

import { login } from "./api.js";
import { watch } from "./changes.js";
import { chatList, chatScreen, newSession } from "./chat.js";
import { h, render } from "./dom.js";
import { count, names } from "./format.js";
import { icon } from "./icons.js";
import { inbox, inboxList } from "./inbox.js";
import { labelsAwaited } from "./labels.js";
import { signIn, takeTokenFromLink } from "./login.js";
import { overviewScreen } from "./overview.js";
import {
  bar,
  brand,
  button,
  iconButton,
  isStaff,
  notice,
  pending,
  readsRules,
  scroller,
} from "./parts.js";
import { callsScreen, decisionsScreen, runsScreen } from "./record.js";
import { requestScreen } from "./request.js";
import { rulesScreen } from "./rules.js";
import { act, app, busy, redraw } from "./state.js";
import { timelineScreen } from "./timeline.js";
import { language, t } from "./words.js";

const FRAGMENT = /^#\/(\w+)(?:\/([^/]*))?$/;
const HOME = ["", "#/", "#login=failed"];
const WITH_AN_ID = ["chat", "inbox", "runs"];
const phone = matchMedia("(max-width: 760px)");

let [signOut, cameFrom, isStillSignedIn] = [null, null, false];

/** The screen's name and its id. Nothing, if the fragment is malformed. */
function named(home) {
  if (HOME.includes(location.hash)) return [home];
  const [, name, id] = location.hash.match(FRAGMENT) ?? [];
  try {
    return id && !WITH_AN_ID.includes(name) ? [] : [name, id && decodeURIComponent(id)];
  } catch {
    return [];
  }
}

/** `pane` is what a phone shows: the `list`, a `detail` in its place, or a `whole` section. */
function current() {
  const { auditor, approver, admin } = app.me;
  const home = approver ? "inbox" : auditor ? "overview" : admin ? "rules" : "new";
  const [name, id] = named(home);
  const pane = id ? "detail" : "list";
  const chat = (session, pane) => ({
    section: "chat",
    pane,
    about: { session },
    list: chatList,
    screen: () => chatScreen(session),
  });
  const screens = {
    new: () => chat(newSession(), "detail"),
    chat: () => chat(id || newSession(), pane),
    inbox: () => ({
      section: "inbox",
      pane,
      about: { request: id },
      list: inboxList,
      screen: () => requestScreen(id),
    }),
    runs: () =>
      id
        ? { section: "runs", about: { run: id }, screen: () => timelineScreen(id, cameFrom) }
        : { section: "runs", screen: runsScreen },
    decisions: () => ({ section: "decisions", screen: decisionsScreen }),
    calls: () => ({ section: "calls", screen: callsScreen }),
    rules: () => ({ section: "rules", about: { rules: true }, screen: rulesScreen }),
    overview: () => ({ section: "overview", screen: overviewScreen }),
  };
  return {
    pane: "whole",
    about: {},
    ...(Object.hasOwn(screens, name) ? screens[name]() : { screen: nowhere }),
  };
}

const nowhere = () => [
  bar("#/", "signoff"),
  scroller("none", "", pending({ error: { status: 404 } })),
];

const leave = () =>
  act("sign out", async () => {
    isStillSignedIn = false;
    await signOut();
    isStillSignedIn = true;
  });

function dismiss() {
  isStillSignedIn = false;
  redraw();
}

const stillSignedIn = () =>
  h(
    ".still-signed-in",
    notice(
      "bad",
      h("p", t("Signing out failed, so you are still signed in.")),
      button("", leave, t("Try again")),
      " ",
      button(".quiet", dismiss, t("Dismiss")),
    ),
  );

function rail(section, waiting) {
  const { name, approver, auditor, admin } = app.me;
  const { paused, has_standing } = inbox().data ?? {};
  const roles = [approver && t("Approver"), auditor && t("Auditor"), admin && t("Admin")];
  const tab = (to, picture, words, ...more) =>
    h(
      "a",
      { href: `#/${to}`, "aria-current": to === section && "true" },
      icon(picture),
      words,
      more,
    );
  return h(
    "nav.rail",
    { "aria-label": t("Sections") },
    brand(),
    auditor && tab("overview", "chart", t("Overview")),
    (isStaff() || waiting > 0 || section === "inbox") &&
      tab("inbox", "inbox", t("Inbox"), waiting > 0 && h("span.count", count(waiting))),
    isStaff() && tab("decisions", "seal", t("Decisions")),
    auditor && tab("calls", "bolt", t("Calls")),
    auditor && tab("runs", "list", t("Runs")),
    (readsRules() || has_standing || section === "rules") &&
      tab(
        "rules",
        "rules",
        readsRules() ? t("Rules") : t("Standing approvals"),
        paused && h("span.count.warn", icon("pause"), h("span.unseen", t("paused"))),
      ),
    tab("chat", "chat", t("Chat")),
    h(
      ".who",
      h("span.avatar", [...name][0]),
      h("b", name),
      h("small", names(roles.filter(Boolean))),
    ),
    signOut &&
      iconButton(".quiet", leave, busy.has("sign out") ? "spinner" : "leave", t("Sign out")),
  );
}

function draw() {
  const { section, pane, about, list, screen } = current();
  const waiting = inbox().data?.total ?? 0;
  watch(about);
  document.title = waiting ? `(${count(waiting)}) signoff` : "signoff";
  // A phone shows only the list, which is then the page's main part.
  const isAlone = pane === "list" && phone.matches;
  const page = [
    rail(section, waiting),
    list &&
      h(
        isAlone ? "main.side" : "aside.side",
        { key: section, tabindex: -1 },
        list(isAlone ? "h1" : "h2"),
      ),
    !isAlone && h("main", { key: `${section} ${Object.values(about)}`, tabindex: -1 }, screen()),
    isStillSignedIn
      ? stillSignedIn()
      : !app.online && h(".banner", { role: "status" }, t("Connection lost. Reconnecting…")),
  ];
  if (labelsAwaited.size) return Promise.all(labelsAwaited).then(redraw);
  document.body.dataset.pane = pane;
  render(document.body, page);
}

async function arrive() {
  await redraw();
  const { pane } = current();
  const box = matchMedia("(pointer: fine)").matches && document.querySelector(".composer textarea");
  /** @type {HTMLElement} */ (
    box || document.querySelector(pane === "list" ? ".side" : "main")
  ).focus();
}

document.documentElement.lang = language;
addEventListener("hashchange", () => takeTokenFromLink() && location.reload());
takeTokenFromLink();
({ me: app.me, signOut } = await signIn());
login.addEventListener("unauthorized", () => location.reload(), { once: true });
addEventListener("hashchange", ({ oldURL }) => {
  cameFrom = new URL(oldURL).hash || null;
  arrive();
});
phone.addEventListener("change", redraw);
app.draw = draw;
arrive();
