// The tab's one stream, which says when to fetch the views again.
//
// Over HTTP/1.1 a browser gives a site six connections for all its tabs. So only the tabs that were
// used last hold a stream, and any other asks the same question every few seconds.

import { get, query, randomId, stream } from "./api.js";
import { app, redraw, setOnline } from "./state.js";
import { refetch } from "./views.js";

const STREAMS = 3;
const SILENCE = 12_000; // The gateway speaks every three seconds.
const PAUSE = 2000;

const tab = randomId();
const tabs = new BroadcastChannel("signoff");
const usedSince = new Set();
let [url, last, connection] = [null, null, new AbortController()];

const mayStream = () => usedSince.size < STREAMS;

/** Follows the lists, and the session, request or run that the screen is about. */
export function watch(about) {
  const wanted = query("views/changes", about);
  if (wanted === url) return;
  const first = !url;
  url = wanted;
  app.needsWorker = false;
  connection.abort();
  if (first) start();
}

async function start() {
  tabs.onmessage = ({ data }) =>
    reconsider(() => (data.used ? usedSince.add(data.used) : usedSince.delete(data.left)));
  const claim = () => {
    tabs.postMessage({ used: tab });
    reconsider(() => usedSince.clear());
  };
  for (const event of ["focus", "pageshow"]) addEventListener(event, claim);
  addEventListener("pagehide", () => tabs.postMessage({ left: tab }));
  addEventListener("online", () => connection.abort());
  addEventListener("offline", () => connection.abort());
  claim();
  for (;;) {
    connection = new AbortController();
    const { signal } = connection;
    const heard = await listen(signal).catch(() => false);
    if (signal.aborted) continue;
    if (!heard) {
      last = null;
      setOnline(false);
    }
    await new Promise((resolve) => {
      setTimeout(resolve, heard && mayStream() ? 200 : PAUSE);
      signal.onabort = resolve;
    });
  }
}

function reconsider(change) {
  const before = mayStream();
  change();
  if (mayStream() !== before) connection.abort();
}

/** Returns whether the gateway answered. */
async function listen(signal) {
  if (!mayStream()) return hear(await get(url));
  const silence = new AbortController();
  let [heard, watchdog] = [false, setTimeout(() => silence.abort(), SILENCE)];
  for await (const changes of stream(url, AbortSignal.any([signal, silence.signal]))) {
    clearTimeout(watchdog);
    watchdog = setTimeout(() => silence.abort(), SILENCE);
    heard = hear(changes);
  }
  return heard;
}

function hear(changes) {
  const lists = changes.lists !== last?.lists;
  const screen = changes.screen !== last?.screen;
  last = changes;
  app.needsWorker = changes.needs_worker;
  setOnline(true);
  refetch(
    (view) => (lists && !view.isCostly) || (screen && !view.isList) || Boolean(view.error?.outage),
  );
  redraw(); // Also keeps "3 minutes ago" true.
  return true;
}
