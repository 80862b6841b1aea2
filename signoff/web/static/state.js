// The little that the page knows by itself: what is being typed, and what is being sent.

const OUTAGE_SHOWN = 20_000;

export const app = { me: null, online: true, needsWorker: false, draw: () => {} };

let due = null;

/** Draws the whole page again, once, however often it is called. Resolves when it has. */
export function redraw() {
  due ??= Promise.resolve().then(() => {
    due = null;
    return app.draw();
  });
  return due;
}

const slot = (name) => `${app.me.name}\n${name}`;

/** Text and choices that outlast a change of screen and a reload. */
export const kept = {
  get: (name, otherwise = "") => sessionStorage.getItem(slot(name)) ?? otherwise,
  set(name, value) {
    if (value === null) sessionStorage.removeItem(slot(name));
    else sessionStorage.setItem(slot(name), value);
    return redraw();
  },
};

/** The attributes of a field whose value is kept. */
export const field = (name, otherwise = "") => ({
  value: kept.get(name, otherwise),
  oninput: (event) => kept.set(name, event.target.value),
});

export const busy = new Set();
export const problems = new Map();

/** Does `action` unless it is under way. If it fails, `problems` has why under its name. */
export async function act(name, action) {
  if (busy.has(name)) return;
  busy.add(name);
  problems.delete(name);
  redraw();
  try {
    await action();
  } catch (error) {
    problems.set(name, error);
    const forget = () => problems.get(name) === error && problems.delete(name) && redraw();
    if (error.outage) setTimeout(forget, OUTAGE_SHOWN);
  } finally {
    busy.delete(name);
    redraw();
  }
}

export function setOnline(online) {
  if (online === app.online) return;
  app.online = online;
  if (online) for (const [name, error] of problems) if (error.outage) problems.delete(name);
  redraw();
}
