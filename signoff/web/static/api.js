// Talking to the gateway.

import { parse } from "./json.js";
import { t } from "./words.js";

const PATIENCE = 60_000;

// In sessionStorage, each tab has its own token, so two tabs can be two people.
export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
  clear: () => sessionStorage.removeItem("token"),
};

/** Says "unauthorized". */
export const login = new EventTarget();

/** A template tag that encodes each id. */
export const path = (words, ...ids) => String.raw({ raw: words }, ...ids.map(encodeURIComponent));

/** A URL with those of the parameters that have a value. */
export const query = (url, parameters) =>
  `${url}?${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value))}`;

export const randomId = () =>
  Array.from(crypto.getRandomValues(new Uint32Array(3)), (n) => n.toString(36)).join("");

export const get = async (url) => read(await send(url));

export const download = async (url) => (await send(url)).blob();

export async function post(url, fields = {}, headers = {}, files = []) {
  const form = new FormData();
  for (const [name, value] of Object.entries(fields)) form.append(name, value);
  for (const file of files) form.append("files", file);
  const body = files.length ? form : JSON.stringify(fields);
  return read(await send(url, { method: "POST", body, headers }));
}

/** The first `pages` pages of a list, and whether there are more. */
export async function list(url, pages) {
  const items = [];
  while (url && pages-- > 0) {
    const response = await send(url);
    items.push(...(await read(response)));
    const next = response.headers.get("link")?.match(/<[^?]*(\?[^>]*)>/);
    url = next && url.split("?")[0] + next[1];
  }
  return { items, more: Boolean(url) };
}

/** Each message of a stream, until it ends. */
export async function* stream(url, signal) {
  const response = await send(url, { headers: { Accept: "text/event-stream" }, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const chunk = await reader.read();
    if (chunk.done) return;
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield parse(line.slice(6));
  }
}

async function send(url, options = {}) {
  // With no token, the browser's own cookies or Authorization header may say who this is.
  const bearer = token.get() && { Authorization: `Bearer ${token.get()}` };
  const headers = { ...bearer, ...options.headers };
  const signal = options.signal ?? AbortSignal.timeout(PATIENCE);
  // A proxy's redirect to its own login page would end in a 200.
  const response = await fetch(`api/${url}`, {
    ...options,
    headers,
    signal,
    redirect: "error",
  }).catch(outage);
  if (response.ok) return response;
  if (response.status === 401) login.dispatchEvent(new Event("unauthorized"));
  const failure = await response.json().catch(() => null);
  if (response.status >= 500) outage();
  const { status, statusText } = response;
  const ofAProxy = { code: status === 413 ? "body_too_large" : "refused" };
  const { message = `${status} ${statusText}`, code } = failure?.error ?? ofAProxy;
  throw Object.assign(new Error(message), { status, code });
}

const read = (response) => response.text().then(parse).catch(outage);

/** @returns {never} */
function outage() {
  const message = t("The service is out of reach. Try again shortly.");
  throw Object.assign(new Error(message), { status: 503, outage: true });
}
