// What the company has set: pauses, limits, rules, standing approvals, and the file's versions.

import { path, post, query } from "./api.js";
import { confirmed } from "./dialog.js";
import { h } from "./dom.js";
import { count, exact, moment, names, visible } from "./format.js";
import { icon } from "./icons.js";
import {
  bar,
  button,
  form,
  nextPage,
  pagesOf,
  pending,
  pill,
  problem,
  readsRules,
  relative,
  route,
  scroller,
} from "./parts.js";
import { limitSentence, ruleSentence, termsOf } from "./sentences.js";
import { act, app, busy, field, kept, redraw } from "./state.js";
import { refetch, view } from "./views.js";
import { t } from "./words.js";

const FATES = { allow: [t("allow"), "good"], ask: [t("ask"), "warn"], block: [t("block"), "bad"] };
const MARKS = { "+": "ins", "-": "del" };
const MOST_SHOWN = 1000;

const opened = new Set();

export function rulesScreen() {
  const most = (name, aPage) => Math.min(aPage * pagesOf(name), MOST_SHOWN);
  const wanted = { versions: most("versions", 5), standing: most("standing", 30) };
  const loaded = view("rules", query("views/rules", wanted), { isCostly: true });
  const { data } = loaded;
  const sections = readsRules() ? [pauses, limits, rules, standing, versions] : [standing];
  return [
    bar(null, readsRules() ? t("Rules") : t("Standing approvals")),
    scroller("rules", ".sheet", data ? sections.map((each) => each(data)) : pending(loaded)),
  ];
}

/** It can take the focus, since a button in it goes once it has done its work. */
const section = (key, title, ...content) =>
  h("section.panel", { key, tabindex: -1 }, h("h2", title), content);

const listed = (items, otherwise) =>
  items.length ? h("ul.items", items) : otherwise && h("p.soft", otherwise);

const change = (name, url, body) => act(name, () => post(url, body).finally(refetch));

function pauses({ pauses: all, may_pause }) {
  const scope = ({ agent, tool }) =>
    visible(
      [
        tool ? t("{tool} is paused", { tool }) : t("Every action is paused"),
        agent && t(" for the agent {agent}", { agent }),
      ]
        .filter(Boolean)
        .join(""),
    );
  const lift = (pause) => async () => {
    const { agent, tool } = pause;
    const alike = all.filter((each) => each.agent === agent && each.tool === tool && each.may_lift);
    const details = [
      h("p", scope(pause), " · ", names(alike.map(({ by }) => by))),
      h("p", t("Calls that wait will start, unless another pause holds them.")),
    ];
    if (await confirmed(t("Lift the pause?"), details, t("Lift"), t("Cancel"), { goesAhead: true }))
      change("pause", "resume", { agent, tool });
  };
  const line = (pause) =>
    h(
      "li",
      { key: pause.at },
      h(
        "header",
        pill("warn", icon("pause"), scope(pause)),
        h("span.soft", pause.by, " · ", relative(pause.at)),
        pause.may_lift && button("", lift(pause), t("Lift")),
      ),
      pause.comment && h("blockquote", visible(pause.comment)),
      pause.tenant === null && h("small.soft", t("Only whoever runs this service can lift it.")),
    );
  const pause = () =>
    act("pause", async () => {
      const comment = kept.get("pause comment").trim() || null;
      const { under_way } = await post("pause", { comment }).finally(refetch);
      kept.set("pause comment", null);
      if (under_way.length)
        throw new Error(
          t("It is paused, but these calls had started: {keys}", { keys: names(under_way) }),
        );
    });
  const hasPaused = all.some(
    ({ by, tenant, agent, tool }) => by === app.me.name && tenant !== null && !agent && !tool,
  );
  return section(
    "pauses",
    t("Pause"),
    listed(all.map(line), t("Nothing is paused. A pause holds every action, and loses nothing.")),
    problem("pause"),
    may_pause &&
      !hasPaused &&
      h(
        ".controls",
        { "aria-busy": String(busy.has("pause")) },
        form(
          ".actions",
          pause,
          h("input", {
            "aria-label": t("Why pause?"),
            placeholder: t("Why pause?"),
            maxlength: 4000,
            ...field("pause comment"),
          }),
          h("button.button.danger", icon("pause"), t("Pause all actions")),
        ),
      ),
  );
}

const item = (rule, sentence, ...more) =>
  h(
    "li",
    { key: rule.name },
    h("header", h("h3", visible(rule.name)), pill(FATES[rule.then][1], FATES[rule.then][0])),
    h("p", sentence),
    rule.condition && h("code.soft", visible(rule.when)),
    more,
  );

function rules({ rules: all }) {
  return section(
    "rules",
    t("Rules"),
    listed(
      all.map((rule) => item(rule, ruleSentence(rule))),
      t("There are none, so each tool asks as its code says."),
    ),
    h(
      "small.soft",
      all.length > 1 && t("The strictest wins: block, then ask, then allow. "),
      t("They are changed as a file: "),
      h("code", "signoff rules set FILE"),
    ),
  );
}

function limits({ limits: all, zone }) {
  const row = (limit, { per, used, max }) => {
    // Only the bar's length goes through floats. The figures beside it are exact.
    const part = Number(max) ? Number(used) / Number(max) : 1;
    const tone = part >= 1 ? "bad" : part >= 0.8 ? "warn" : "accent";
    const whose = [per ?? []].flat().map((each) => each ?? "—");
    const unnamed = limit.per.length && Number(used) ? t("Unnamed") : t("Used");
    return h(
      "li",
      h("span", visible(names(whose)) || unnamed),
      h("span.stack", h("i", { class: tone, "--size": `${100 * Math.min(part, 1)}%` })),
      h("span.took", t("{matching} of {total}", { matching: exact(used), total: exact(max) })),
    );
  };
  const line = (limit) =>
    item(
      limit,
      limitSentence(limit),
      h(
        "ul.bars",
        limit.totals.map((each) => row(limit, each)),
      ),
      limit.more && h("small.soft", t("Only the fullest are shown.")),
    );
  return (
    all.length > 0 &&
    section(
      "limits",
      t("Limits"),
      listed(all.map(line)),
      h("small.soft", t("Days, weeks and months are those of {zone}.", { zone })),
    )
  );
}

function standing({ standing: all, more_standing }) {
  const line = (each) => {
    const { id, by, user, tool, agent, until, times, used, request, comment } = each;
    const said = { by, tool, agent, user: user ?? t("nobody named"), until: moment(until) };
    const revoke = () => change("standing", path`standing/${id}/revoke`);
    const uses = times ? t("{matching} of {total}", { matching: used, total: times }) : count(used);
    return h(
      "li",
      { key: id },
      h(
        "header",
        h("h3", { id }, visible(t("{by} signs {tool} by {agent} for {user}", said))),
        each.may_revoke && button(".danger", revoke, { "aria-describedby": id }, t("Revoke")),
      ),
      h(
        "ul",
        termsOf(each, each.arguments).map((term) => h("li", term)),
      ),
      comment && h("blockquote", visible(comment)),
      h(
        "small.soft",
        t("Until {until}", said),
        ` · ${t("Uses: {uses}", { uses })} · `,
        each.arguments ? h("a", { href: route("inbox", request) }, id) : id,
      ),
    );
  };
  return section(
    "standing",
    t("Standing approvals"),
    problem("standing"),
    listed(all.map(line), t("None.")),
    more_standing && button(".quiet.more", () => nextPage("standing"), t("Show more")),
  );
}

function versions({ versions: all }) {
  const line = ({ version, at, by }, index) => {
    const ontoggle = ({ target }) => {
      target.open ? opened.add(version) : opened.delete(version);
      redraw();
    };
    return h(
      "li",
      { key: version },
      h(
        "details",
        { ontoggle, open: opened.has(version) },
        h(
          "summary",
          h("b", t("Version {version}", { version })),
          h("span.soft", ` · ${by} · ${moment(at)} `),
          index === 0 && pill("good", t("in force")),
        ),
        opened.has(version) && difference(version),
      ),
    );
  };
  return (
    all.length > 0 &&
    section(
      "versions",
      t("Versions"),
      listed(all.map(line)),
      all.at(-1).version > 1 && button(".quiet.more", () => nextPage("versions"), t("Show more")),
    )
  );
}

function difference(version) {
  const loaded = view(`rules ${version}`, `views/rules/${version}`, {
    isCostly: true,
    isList: true,
  });
  if (!loaded.data) return pending(loaded);
  const line = (text) => h(MARKS[text[0]] ?? "span", text[0] === "@" ? "⋯" : visible(text));
  return h(
    ".call-body",
    h("pre.difference", { tabindex: 0 }, loaded.data.lines.map(line)),
    h(
      "details",
      h("summary", t("The whole file")),
      h("pre", { tabindex: 0 }, visible(loaded.data.text)),
    ),
  );
}
