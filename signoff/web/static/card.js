// A request as a card: what is asked, who has signed, the ways to decide it, and how it ended.

import { post } from "./api.js";
import { argumentList, edited, headline } from "./arguments.js";
import { cautions } from "./cautions.js";
import { h } from "./dom.js";
import { evidence, originNote, origins } from "./evidence.js";
import { names } from "./format.js";
import { icon } from "./icons.js";
import { called, titleOf } from "./labels.js";
import {
  button,
  form,
  isStaff,
  notice,
  pausedBadge,
  pill,
  problem,
  relative,
  route,
  submitOnEnter,
} from "./parts.js";
import { waitsFor } from "./people.js";
import { original, refusal } from "./refusals.js";
import { quoted } from "./sentences.js";
import { chosenTerms, termsForm } from "./standing.js";
import { act, app, busy, field, kept, problems } from "./state.js";
import { withdrawButton } from "./undo.js";
import { refetch } from "./views.js";
import { KINDS, statusOf, t } from "./words.js";

const CHOICES = {
  approval: {
    approve: t("Approve"),
    edit: t("Approve as edited"),
    offer: t("Approve, and don't ask again for…"),
    stand: t("Approve, and don't ask again"),
    deny: t("Deny"),
  },
  confirmation: {
    approve: t("Confirm"),
    edit: t("Confirm as edited"),
    offer: t("Confirm, and don't ask again for…"),
    stand: t("Confirm, and don't ask again"),
    deny: t("Decline"),
  },
  outcome: {
    approve: t("Run it again"),
    answer: t("Enter its result"),
    deny: t("Leave it unknown"),
  },
};

export const deadline = ({ expires_at, expired }) =>
  expires_at &&
  h(
    Date.parse(expires_at) - Date.now() < 3_600_000 ? "span.expiry.soon" : "span.expiry",
    icon("clock"),
    expired ? t("Expired") : [t("Expires "), relative(expires_at)],
  );

/** `more` goes just above the buttons, for what must be read before deciding.
 * One that `isAlone` on its screen also fetches its passages and its evidence. */
export function card(request, ...more) {
  const { kind, closed, expired } = request;
  const choices = controls(request);
  return h(
    "section.request",
    {
      key: request.request,
      role: "group",
      "aria-label": KINDS[kind],
      "data-open": !(closed || expired),
      tabindex: -1,
    },
    h(
      "header",
      h("span.label", KINDS[kind]),
      !closed && deadline(request),
      pausedBadge(request),
      state(request),
    ),
    summary(request),
    kind !== "question" &&
      argumentList(request, modeOf(request) === "edit", originNote(request, request.isAlone)),
    origins(request, request.isAlone),
    cautions(request),
    reasons(request),
    request.isAlone && evidence(request),
    signatures(request),
    more,
    h(
      ".verdict",
      [closed?.text, closed?.comment].map((said) => said && h("blockquote", said)),
    ),
    sent(request),
    choices && h(".controls", { "aria-busy": String(busy.has(request.request)) }, choices),
  );
}

export async function decide(request, decision, fields = {}) {
  const comment = kept.get(`comment ${request}`).trim() || null;
  const [{ error }] = await post("decisions", {
    decisions: [{ request, decision, comment, ...fields }],
  });
  await refetch();
  if (error) throw Object.assign(new Error(error.message), error);
  for (const name of ["comment", "mode", "answer"]) kept.set(`${name} ${request}`, null);
}

/** Decisions that no worker has judged yet, and why this person's last one didn't count. */
function sent({ request, queued, refused, closed, path }) {
  const named = ({ by, verb, edits }) => {
    const words = { approve: t("approval"), deny: t("denial"), answer: t("answer") };
    return { by, what: edits ? t("edit") : words[verb] };
  };
  const waits = (each, index) =>
    h(
      "p",
      index
        ? t("Then {by}'s {what}, if the request is still open.", named(each))
        : t("{by}'s {what} is sent, and waits to be processed.", named(each)),
    );
  const error = problems.get(request);
  const isNews = error && error.message !== refused?.error.message;
  return [
    queued.length > 0 && notice("busy", queued.map(waits)),
    isNews && (!closed || error.code === "request_closed")
      ? problem(request)
      : refused &&
        notice(
          "bad",
          t("Your {what} didn't count. ", named(refused)),
          refusal(refused.error, refused.about, (name) => called(path[0], name)),
        ),
  ];
}

function state({ kind, closed, expired, may_decide }) {
  if (expired) return null;
  if (!closed) {
    const forOthers = { outcome: t("Being checked"), approval: t("Waiting for approval") };
    return pill(
      "warn",
      may_decide ? t("Waiting for you") : (forOthers[kind] ?? t("Waiting for the user")),
    );
  }
  const [words, tone] = statusOf(closed.decision, kind);
  const decision = words[0].toUpperCase() + words.slice(1);
  const who = (closed.decision === "approved" && names(closed.signers)) || closed.by;
  const edited = closed.arguments && !closed.replaced_by && t(", with an edit");
  return pill(tone, who ? t("{decision} by {who}", { decision, who }) : decision, edited);
}

export function summary(request) {
  const { kind, summary, closed, key } = request;
  return [
    h(
      "p.summary",
      closed?.arguments && h("span.soft", t("Before the edit: ")),
      headline(titleOf(request), request),
    ),
    kind === "outcome" && [
      original(summary),
      !closed &&
        h(
          "p.soft",
          summary
            ? [
                t("It gave no clear result, and may even be under way. "),
                t("Look for this key in the other system before you choose: "),
                h("code", key),
              ]
            : t("Someone will check, so please don't ask for it again."),
        ),
    ],
  ];
}

const modeOf = ({ request, may_decide }) => may_decide && kept.get(`mode ${request}`);

const reasons = ({ reasons, rules_version: version, signed_ahead }) => [
  reasons.length > 0 &&
    h(
      "p.why",
      t("Asked because of {rules} (rules version {version})", { rules: quoted(reasons), version }),
    ),
  signed_ahead.length > 0 &&
    h("p.why", t("{who} signed by a standing approval", { who: names(signed_ahead) })),
];

function signatures(request) {
  const { closed, expired, signers, missing, waits_for, escalated } = request;
  if (closed?.replaced_by) {
    const link = h("a", { href: route("inbox", closed.replaced_by) }, t("Open the new request"));
    return h("p.signatures", t("The edited call needs its signatures afresh. "), link);
  }
  if (closed || !(signers.length || waits_for || missing > 1 || escalated)) return null;
  return h(
    "p.signatures",
    { role: "status" },
    signers.length > 0 &&
      pill("good", icon("check"), t("Signed by {who}", { who: names(signers) })),
    !expired && pill("plain", waitsFor(request)),
    escalated && isStaff() && pill("warn", t("Escalated")),
  );
}

function controls(asked) {
  const { request, kind } = asked;
  const [words, mode] = [CHOICES[kind], modeOf(asked)];
  const send =
    (decision, fields = () => ({})) =>
    () =>
      act(request, () => decide(request, decision, fields()));
  const switchTo =
    (next) =>
    async ({ currentTarget }) => {
      const section = currentTarget.closest("section");
      problems.delete(request);
      await kept.set(`mode ${request}`, next);
      section.querySelector("textarea, select")?.focus();
    };
  const back = button("", switchTo(null), { key: "back" }, t("Back"));
  const comment =
    ["approval", "outcome"].includes(kind) &&
    h("input", {
      "aria-label": t("Comment"),
      placeholder: t("Add a comment (optional)"),
      ...field(`comment ${request}`),
    });

  const deny = words && button(".danger", send("deny"), { key: "deny" }, words.deny);

  if (asked.may_withdraw) return h(".actions", withdrawButton(request, asked.run));
  if (!asked.may_decide) {
    const why = asked.signers.includes(app.me.name)
      ? t("You have signed. You can still deny it while it waits.")
      : t("Your signature is not needed. You can still deny it.");
    return asked.may_deny && deny && [h("p.soft", why), comment, h(".actions", deny)];
  }
  if (kind === "question" || mode === "answer") {
    const label = kind === "question" ? t("Your answer") : t("What the call returned");
    const answer = field(`answer ${request}`);
    const box = {
      "aria-label": label,
      placeholder: label,
      rows: 1,
      required: !asked.answerWithFiles,
    };
    return [
      comment,
      form(
        ".actions",
        asked.answerWithFiles
          ? () => asked.answerWithFiles(answer.value)
          : send("answer", () => ({ text: answer.value })),
        h("textarea", { ...box, ...answer, onkeydown: submitOnEnter }),
        h("button.button.primary", kind === "question" ? t("Answer") : t("Save the result")),
        mode && back,
      ),
    ];
  }
  if (mode === "edit") {
    const submit = send("approve", () => ({ arguments: edited(asked) }));
    return [
      asked.edit_needs_another &&
        h("p.soft", t("Someone else must also sign an edit. Lowering an amount may be exempt.")),
      comment,
      h(".actions", button(".primary", submit, { key: "edit" }, icon("check"), words.edit), back),
    ];
  }
  if (mode === "stand") {
    const terms = chosenTerms(asked);
    const submit = send("approve", () => terms);
    return [
      termsForm(asked),
      comment,
      h(
        ".actions",
        button(".primary", submit, { key: "stand", disabled: !terms }, icon("check"), words.stand),
        back,
      ),
    ];
  }
  // Running a call in doubt again may do it twice, so that is not offered as the usual thing.
  const inDoubt = kind === "outcome";
  return [
    comment,
    h(
      ".actions",
      button(
        inDoubt ? "" : ".primary",
        send("approve"),
        { key: "approve" },
        !inDoubt && icon("check"),
        words.approve,
      ),
      inDoubt && button("", switchTo("answer"), words.answer),
      asked.may_edit &&
        Object.keys(asked.arguments).length > 0 &&
        button("", switchTo("edit"), t("Edit")),
      deny,
    ),
    asked.may_stand && button(".quiet.offer", switchTo("stand"), words.offer),
  ];
}
