// Small pieces that several screens share.

import { h } from "./dom.js";
import { asText, fromNow, moment, visible } from "./format.js";
import { icon } from "./icons.js";
import { called } from "./labels.js";
import { refusal } from "./refusals.js";
import { app, field, kept, problems } from "./state.js";
import { settled } from "./views.js";
import { statusOf, t } from "./words.js";

export const isStaff = () => app.me.approver || app.me.auditor;

export const readsRules = () => isStaff() || app.me.admin;

export const route = (screen, id) => `#/${screen}/${encodeURIComponent(id)}`;

export const brand = () =>
  h("span.brand", h("img", { src: "static/icon.svg", alt: "" }), "signoff");

export const pill = (tone, ...words) => h(`span.badge.${tone}`, words);

export function badge(status, kind = "") {
  const [words, tone] = statusOf(status, kind);
  return pill(tone, words);
}

export const pausedBadge = ({ paused }) => paused && pill("warn", icon("pause"), t("paused"));

/** Who paused it, and why, is only on the screen of the rules. */
export const pausedNotice = ({ paused }) =>
  paused &&
  h(
    ".notice.warn",
    { role: "status" },
    icon("pause"),
    h(
      "div",
      t("Actions are paused for now. Nothing is lost, and they go on once the pause ends. "),
      readsRules() && h("a", { href: "#/rules" }, t("See the pause")),
    ),
  );

export const standIn = () => h("span.badge.plain.stand-in", t("scripted stand-in, not a model"));

export const notice = (tone, ...words) =>
  h(
    `.notice.${tone}`,
    { role: tone === "bad" ? "alert" : "status" },
    icon("alert"),
    h("div", words),
  );

export const problem = (name) => problems.has(name) && notice("bad", refusal(problems.get(name)));

export const noWorker = () =>
  app.needsWorker &&
  notice(
    "warn",
    isStaff()
      ? [t("No worker can take this, so it waits. Start one with "), h("code", "signoff worker")]
      : t("This is taking longer than usual. Nothing is lost, and it will go on by itself."),
  );

export const empty = (name, title, ...more) => h(".empty", icon(name), h("h2", title), more);

/** What stands in for a view that has no data. */
export function pending({ error }) {
  if (!error) return h("p.nothing", t("Loading…"));
  if (error.outage)
    return empty("clock", t("Waiting for the connection"), h("p", t("This will load by itself.")));
  if (error.status === 404)
    return empty("alert", t("Not found"), h("p", t("It doesn't exist, or it isn't yours to see.")));
  return notice("bad", refusal(error));
}

export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.map(([name, value]) => value && h("div", h("dt", name), h("dd", value))),
  );

/** What an approver changed: each value as it is now, and as it was proposed. */
export function edit(changes, agent = "", tool = "") {
  const shown = (value) => h("bdi", visible(asText(value, 0)));
  const line = ({ name, before, after }) =>
    h(
      "span",
      shown(
        [tool, name]
          .filter(Boolean)
          .map((each) => called(agent, each))
          .join(" › "),
      ),
      t(": "),
      h("b", shown(after)),
      h("span.soft", t(" (edited from "), shown(before), t(")")),
    );
  return changes.length > 0 && h("span.changes", changes.map(line));
}

export const relative = (at) => h("time", { datetime: at, title: moment(at) }, fromNow(at));

export function bar(back, title, ...more) {
  const link =
    back && h("a.button.quiet.back", { href: back, "aria-label": t("Back") }, icon("back"));
  return h("header.bar", link, h("h1", title), more);
}

/** A screen's scrolling part. */
export const scroller = (place, selector, ...children) =>
  h(".scroller", { "data-place": place, tabindex: 0 }, h(`.column${selector}`, children));

export const timelineLink = (run) =>
  h("a.button.quiet", { href: route("runs", run) }, icon("timeline"), t("Timeline"));

export function button(selector, act, ...children) {
  // A double click's second half would land on whatever the first put there.
  const onclick = (event) => event.detail < 2 && act(event);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  return h(`button.button${selector}`, { type: "button", onclick, ...attributes }, children);
}

export const iconButton = (selector, act, name, label) =>
  button(selector, act, { "aria-label": label, title: label }, icon(name));

/** A form that `handle` deals with, and the browser doesn't. */
export function form(selector, handle, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    handle(event.target);
  };
  return h(`form${selector}`, { onsubmit }, children);
}

/** Enter submits, and Shift+Enter makes a new line. */
export function submitOnEnter(event) {
  // An IME's Enter picks a candidate. Safari ends the composition first, and says so only by 229.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

/** `options` are pairs of a value and its words. */
export const select = (name, label, options) =>
  h(
    "select",
    { "aria-label": label, ...field(name, options[0][0]) },
    options.map(([value, words]) => h("option", { key: value, value }, words)),
  );

export const pagesOf = (name) => Number(kept.get(`pages ${name}`, "1"));

export const nextPage = (name) => kept.set(`pages ${name}`, pagesOf(name) + 1);

/** Adds a page to the list before it, and moves the focus to that page's first link. */
export function showMore(name) {
  const more = async ({ currentTarget }) => {
    const list = currentTarget.previousElementSibling;
    const shown = list.querySelectorAll("a").length;
    await nextPage(name);
    await settled();
    list.querySelectorAll("a")[shown]?.focus({ preventScroll: true });
  };
  return button(".quiet.more", more, t("Show more"));
}

/** One line of a side list. */
export const entry = (href, title, ...about) =>
  h(
    "a.entry",
    { href, "aria-current": href === location.hash && "page" },
    h("span.title", title),
    about.map((line) => line && h("span.about", line)),
  );
