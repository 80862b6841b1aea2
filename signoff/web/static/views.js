// What the gateway says is true. A screen asks with `view` as it draws, and is drawn again when
// the answer comes or changes.

import { get, list } from "./api.js";
import { redraw } from "./state.js";

const REMEMBERED = 20;
const views = new Map();

class View {
  url = "";
  pages = 0;
  data = null;
  error = null;
  stale = true;
  loading = null;

  /** One request at a time, so that answers cannot overtake each other. */
  load() {
    const { url, pages } = this;
    this.stale = false;
    this.loading = (pages ? list(url, pages) : get(url))
      .then((data) => Object.assign(this, { data, error: null }))
      .catch((error) => Object.assign(this, { error, data: error.outage ? this.data : null }))
      .then(() => {
        this.loading = null;
        return redraw();
      });
  }
}

/**
 * While a new `url` for the same `name` loads, the last answer stays on the screen.
 * With `pages`, `data` is `{ items, more }`. One that `isCostly` is not fetched for a change of lists.
 */
export function view(name, url, { pages = 0, isList = false, isCostly = false } = {}) {
  const found = views.get(name) ?? new View();
  views.delete(name);
  views.set(name, found);
  if (views.size > REMEMBERED) views.delete(views.keys().next().value);
  found.stale ||= found.url !== url || found.pages !== pages;
  Object.assign(found, { url, pages, isList, isCostly });
  if (found.stale && !found.loading) found.load();
  return found;
}

/** Fetches again what is on the screen, and the rest when it next is. */
export async function refetch(which = (_view) => true) {
  for (const each of views.values()) each.stale ||= which(each);
  await redraw();
  await settled();
}

export async function settled() {
  // Twice, since an answer that was already on its way may be out of date.
  for (const _ of [1, 2]) await Promise.all([...views.values()].map((each) => each.loading));
}
