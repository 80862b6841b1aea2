// A chat's next message, from the box to the run.
//
// A message leaves the box at the moment it is sent, and is kept with its key until the gateway has
// it. Every later attempt has that key, after a reload too, and a session takes a key once.

import { path, post, randomId } from "./api.js";
import { Picker } from "./files.js";
import { names } from "./format.js";
import { act, app, busy, field, kept, problems } from "./state.js";
import { callsIn } from "./transcript.js";
import { refetch } from "./views.js";
import { t } from "./words.js";

const outboxes = new Map();

export function outboxOf(session) {
  if (!outboxes.has(session)) outboxes.set(session, new Outbox(session));
  return outboxes.get(session);
}

export const isOpen = (run) => ["running", "waiting"].includes(run?.status);

const isAnswering = (card) => card.queued.some(({ by }) => by === app.me.name);
const namesOf = (files) => files.map(({ name }) => name);
const hash = (text) => [...text].reduce((sum, c) => (sum * 31 + c.codePointAt(0)) % 2 ** 40, 0);

class Outbox {
  /** The chat as the page last had it. Nothing for a new one. */
  #chat = null;
  /** The unconfirmed message's files. A reload loses them. */
  #files = [];
  #isResumed = false;

  constructor(session) {
    this.session = session;
    this.name = `message ${session}`;
    this.picker = new Picker(session);
  }

  /** What was sent, and may or may not have arrived. */
  get unconfirmed() {
    return JSON.parse(kept.get(`unconfirmed ${this.session}`, "null"));
  }

  /** The same, unless the chat shows it. */
  get unseen() {
    const message = this.unconfirmed;
    return message && !this.#hasArrived(message) ? message : null;
  }

  /** The question that waits for this person. */
  get question() {
    const asked = this.#chat?.question;
    return asked && !isAnswering(asked) ? asked : null;
  }

  /** Whether the box has its answer. What was begun before the question came is not, unless they say. */
  get isAnswer() {
    if (!this.question) return false;
    const begunFor = kept.get(this.name) && kept.get(`begun for ${this.session}`);
    const usual = !begunFor || begunFor === this.question.request;
    return kept.get(`answers ${this.question.request}`, String(usual)) === "true";
  }

  set isAnswer(chosen) {
    kept.set(`answers ${this.question.request}`, String(chosen));
  }

  /** The box's attributes. A draft gets its id as it begins, so a copy of the tab shares it. */
  box() {
    const { value, oninput } = field(this.name);
    const typed = (event) => {
      if (!kept.get(this.name)) {
        kept.set(`draft ${this.session}`, randomId());
        kept.set(`begun for ${this.session}`, this.question?.request ?? "a message");
      }
      oninput(event);
    };
    return { value, oninput: typed };
  }

  /** Sends what is in the box, or else `words`. While a message is unconfirmed, it sends that. */
  send(agent, words = "") {
    if (busy.has(this.name)) return;
    if (this.unconfirmed) return this.sendAgain();
    const [text, { files }] = [words || kept.get(this.name), this.picker];
    if (!text.trim() && !files.length) return;

    const draft = (!words && text && kept.get(`draft ${this.session}`)) || randomId();
    const message = {
      key: `${draft}-${hash([text, ...namesOf(files)].join())}`,
      agent,
      text,
      files: namesOf(files),
      question: this.isAnswer ? this.question.request : null,
    };
    this.#isResumed = true;
    this.#keep(message, files);
    if (!words) for (const name of [this.name, `draft ${this.session}`]) kept.set(name, null);
    this.picker.clear();
    // Only a first refusal shows that it has not arrived.
    return act(this.name, () => this.#attempt(message, () => this.#giveBack(message, files)));
  }

  /** For a question's own card, whose answer takes along what is attached here. */
  answerWithFiles(question, text) {
    return act(question, async () => {
      await post(path`requests/${question}/answer`, { text }, {}, this.picker.files).finally(
        refetch,
      );
      this.picker.clear();
      kept.set(`answer ${question}`, null);
    });
  }

  sendAgain() {
    const message = this.unconfirmed;
    return act(this.name, async () => {
      // Whoever has typed or attached it anew means this message, and no second one.
      if (kept.get(this.name).trim() === message.text.trim()) kept.set(this.name, null);
      if (namesOf(this.picker.files).join() === message.files.join()) {
        if (!this.#files.length) this.#files = this.picker.files;
        this.picker.set([]);
      }
      if (this.#files.length < message.files.length)
        throw new Error(t("To send it, attach {files} again.", { files: names(message.files) }));
      await this.#attempt(message);
    });
  }

  discard() {
    problems.delete(this.name);
    this.#keep(null);
  }

  /** The chat can show that a message arrived, though the reply to sending it was lost. */
  notice(chat) {
    this.#chat = chat;
    const message = this.unconfirmed;
    if (!message || busy.has(this.name)) return;
    if (this.#hasArrived(message)) this.#arrived();
    else if (!this.#isResumed) this.sendAgain();
    this.#isResumed = true;
  }

  async #attempt(message, refused = () => {}) {
    // A run ended, or another began, just as this was sent.
    const again = async (error) => {
      if (!["run_ended", "session_busy"].includes(error.code)) throw error;
      await refetch();
      await this.#post(message);
    };
    const error = await this.#post(message)
      .catch(again)
      .then(
        () => null,
        (error) => error,
      );
    await refetch();
    if (!error || this.#hasArrived(message)) return this.#arrived();
    if (!error.outage) refused();
    if (error.code === "unknown_agent")
      throw new Error(t("There is no assistant named {agent}.", message));
    throw error;
  }

  #post({ key, agent, text, question }) {
    if (question) return post(path`requests/${question}/answer`, { text }, {}, this.#files);
    const [last, headers] = [this.#chat?.runs.at(-1), { "Idempotency-Key": key }];
    return isOpen(last) && !last.stopping
      ? post(path`runs/${last.run}/messages`, { text }, headers, this.#files)
      : post("runs", { agent, input: text, session: this.session }, headers, this.#files);
  }

  #arrived() {
    if (this.question && !kept.get(this.name)) kept.set(`answers ${this.question.request}`, null);
    this.discard();
  }

  #hasArrived({ key, text, files, question }) {
    if (!question) return this.#chat?.arrived === key;
    const calls = callsIn(this.#chat?.runs.flatMap((run) => run.entries) ?? []);
    const card = calls.flatMap(({ cards }) => cards).find(({ request }) => request === question);
    if (!card?.closed) return card && isAnswering(card);
    const hasItsWords = !text.trim() || card.closed.text?.trim() === text.trim();
    return hasItsWords && card.closed.files.length === files.length;
  }

  #giveBack({ text }, files) {
    this.#keep(null);
    kept.set(this.name, [text, kept.get(this.name)].filter(Boolean).join("\n"));
    this.picker.set([...files, ...this.picker.files]);
  }

  #keep(message, files = []) {
    this.#files = files;
    kept.set(`unconfirmed ${this.session}`, message && JSON.stringify(message));
  }
}
