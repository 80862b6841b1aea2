// The gateway writes in English. In another language the page says the same by its code.

import { h } from "./dom.js";
import { names, visible } from "./format.js";
import { app } from "./state.js";
import { language, reworded, t } from "./words.js";

const GONE = t("It doesn't exist, or it isn't yours to see.");
const TOO_LONG = t("That is too long. Shorten it, and send it again.");
const TOO_LARGE = t("That is too large. Send fewer or smaller files.");
const STALE = t("Things have changed since this was shown. Reload the page, and try again.");
const NOT_VALID = t("Something in it is too long or not valid. Check what you typed.");
const OUTAGE = t("The service is out of reach. Try again shortly.");

const REFUSALS = {
  unauthorized: t("You are not signed in. Reload the page to sign in."),
  not_allowed: t("You may not do this. Ask someone whose role allows it."),
  not_found: GONE,
  not_exposed: GONE,
  unknown_agent: t("There is no such assistant here. Choose another."),
  unknown_run: GONE,
  unknown_session: GONE,
  unknown_call: GONE,
  unknown_file: GONE,
  unknown_request: GONE,
  unknown_tool: GONE,
  unknown_version: GONE,
  unknown_standing: GONE,
  request_closed: t("The request has already been decided, withdrawn or has expired."),
  already_signed: t("You have signed it already. It waits for someone else."),
  user_wrote: t("The user has written since it was asked. Open it to read that."),
  decision_failed: t("The decision could not be processed, and changed nothing. Send it again."),
  wrong_kind: STALE,
  not_started: STALE,
  message_exists: STALE,
  run_exists: STALE,
  method_not_allowed: STALE,
  session_busy: t("This chat is still busy with an earlier message. Wait for that, or stop it."),
  run_ended: t("The run has just ended. Send it again as a new message."),
  cannot_continue: t("This cannot be continued. Send a new message."),
  cannot_undo: t(
    "It cannot be undone: it has not succeeded, is undone already, or has no way back. Check its timeline.",
  ),
  cannot_release: t(
    "Its name cannot be released: the call has acted, may yet act, or holds no name. Check its timeline.",
  ),
  pruned: t("Its content is no longer kept."),
  too_many_messages: t("Too many messages are unread. Wait for a reply."),
  too_many_runs: t("You are sending too fast. Try again in a minute."),
  input_too_large: TOO_LONG,
  values_too_large: TOO_LONG,
  file_too_large: TOO_LARGE,
  body_too_large: TOO_LARGE,
  empty_input: t("The message is empty. Say what you need."),
  invalid_file: t("A file cannot be used. Attach a PNG, JPEG, GIF, WebP or PDF file."),
  invalid_date: t(
    "A date cannot be read, or the first is after the last. Write it as 2026-10-31, today or 7d.",
  ),
  invalid_input: NOT_VALID,
  invalid_json: NOT_VALID,
  invalid_rules: NOT_VALID,
  bad_request: NOT_VALID,
  malformed: t("The answer is empty, or the decision is too long. Check what you typed."),
  invalid_standing: t(
    "It cannot be approved in advance on these terms. Change them, or approve only this call.",
  ),
  invalid_arguments: t("The edit does not fit the tool. Check each value, and send it again."),
  blocked: t("A rule or a check did not allow it."),
  store_unavailable: OUTAGE,
  temporal_unavailable: OUTAGE,
  provider_unavailable: OUTAGE,
  key_needed: t("The service lacks an encryption key, so nothing was sent. Tell its operator."),
};

/** Of a refused decision, where one code has several. */
const causes = (about) => ({
  guard: t("The tool's check refused the edit. Change it, or approve or deny the call as it is."),
  rules: t("The edit is blocked by “{names}”. Change it, or decide the call as it is.", about),
  duplicate: t("The edit would repeat another action. Change it, or decide the call as it is."),
  no_approvers: t("Nobody could approve the edited call. Change it, or decide the call as it is."),
  others_sign: t("You could not approve the edited call. Change it, or decide the call as it is."),
  edits_alone: t(
    "An edit needs a second signature, and nobody else could give one. Approve the call as it is, or deny it and say what to change.",
  ),
  approvers_unknown: t("Who may decide it could not be looked up. Try again later."),
});

const among = (sentences, name) => Object.hasOwn(sentences, name) && sentences[name];

/** An application may give a reason in Chinese. Ours can quote Chinese, but among English words. */
const isChinese = (text) => /\p{Script=Han}/u.test(text) && !/[a-z]+ [a-z]+ [a-z]+/i.test(text);

/** A reason from the server. One in another language than the page's is folded away. */
export function original(written) {
  if (!written) return null;
  const text = reworded(written);
  if (language === "en" || isChinese(text)) return h("p.detail", visible(text));
  return h(
    "details.original",
    h("summary", t("Details, as written")),
    h("p.detail", { lang: "en" }, visible(text)),
  );
}

/** An error with no `code` is the page's own. */
export function refusal({ code = "", message }, about = {}, called = (name) => name) {
  if (language === "en" || !code) return message;
  const { approver, auditor, admin } = app.me ?? {};
  // What an application's hook tells its user is theirs, in whatever language.
  if (code === "blocked" && !about.cause && message) return message;
  const sentence =
    (code === "invalid_arguments" &&
      about.names &&
      t("The value of {names} does not fit the tool. Change it, and send it again.", {
        names: names(about.names.split(", ").map(called)),
      })) ||
    among(causes(about), about.cause) ||
    among(REFUSALS, code) ||
    t("Sorry, something went wrong on our side.");
  const reason = reworded(about.reason || message);
  return [sentence, (approver || auditor || admin || isChinese(reason)) && original(reason)];
}
