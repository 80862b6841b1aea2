// Files: choosing them for a message, and showing those of a run.

import { download } from "./api.js";
import { h } from "./dom.js";
import { names } from "./format.js";
import { icon } from "./icons.js";
import { button, iconButton, notice } from "./parts.js";
import { kept, redraw } from "./state.js";
import { t } from "./words.js";

const IMAGES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
// The gateway's own rules, from define/files.py.
const [MOST_FILES, MOST_BYTES] = [50, 20_000_000];
// biome-ignore lint/suspicious/noControlCharactersInRegex: a PNG begins with one.
const READABLE = /^(\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|.{0,1024}?%PDF-)/s;
const RETRY = 5000;
const blobs = new Map();

export const files = (links, selector = "") =>
  links.length > 0 && h(`.files${selector}`, links.map(file));

function file({ name, media_type, url }) {
  const isImage = IMAGES.includes(media_type);
  // A blob has the page's origin, so none gets a type that a browser would run.
  const href = blobOf(url, isImage ? media_type : "application/octet-stream");
  const content = href && isImage ? h("img", { src: href, alt: name }) : [icon("clip"), name];
  return h("a.file", { download: name, href }, content);
}

/** A link cannot carry the token, so the content is fetched first. */
function blobOf(url, type) {
  if (!blobs.has(url)) {
    blobs.set(url, null);
    download(url)
      .then((content) => blobs.set(url, URL.createObjectURL(new Blob([content], { type }))))
      .then(redraw, () => setTimeout(() => blobs.delete(url), RETRY));
  }
  return blobs.get(url);
}

export async function save(url, name) {
  const href = URL.createObjectURL(await download(url));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** The files for a chat's next message. A reload loses them, so their names are kept, to say so. */
export class Picker {
  files = [];
  /** While chosen files are read: resolves to whether all of them were taken. */
  adding = null;
  #refusals = [];
  #lost;
  #name;

  constructor(session) {
    this.#name = `files ${session}`;
    this.#lost = JSON.parse(kept.get(this.#name, "[]"));
  }

  set(files) {
    this.files = files;
    this.#refusals = [];
    this.#lost = this.#lost.filter((name) => !files.some((file) => file.name === name));
    const all = [...this.#lost, ...files.map(({ name }) => name)];
    kept.set(this.#name, all.length ? JSON.stringify(all) : null);
  }

  clear() {
    this.#lost = [];
    this.set([]);
  }

  chips() {
    const chip = (file) => {
      const remove = () => this.set(this.files.filter((other) => other !== file));
      const label = { "aria-label": t("Remove {name}", file), title: file.name };
      return button(".file", remove, label, h("span", file.name), icon("cross"));
    };
    const lost = { files: names(this.#lost) };
    const problems = [
      ...this.#refusals,
      ...(lost.files ? [t("Reloading the page removed {files}. Attach again to send.", lost)] : []),
    ];
    const dismiss = () => {
      this.#lost = [];
      this.set(this.files);
    };
    return [
      problems.length > 0 &&
        notice(
          "bad",
          h(
            ".refusals",
            { tabindex: 0 },
            problems.map((words) => h("p", words)),
          ),
          button(".quiet", dismiss, t("Dismiss")),
        ),
      this.files.length > 0 && h(".files.chosen", this.files.map(chip)),
    ];
  }

  button() {
    const onchange = ({ target }) => {
      this.#add([...target.files]);
      target.value = "";
    };
    const accept = [...IMAGES, "application/pdf"].join();
    const open = ({ currentTarget }) => currentTarget.nextSibling.click();
    return [
      iconButton(".round.quiet", open, "clip", t("Attach an image or a PDF")),
      h("input", { type: "file", multiple: true, hidden: true, accept, onchange }),
    ];
  }

  /** The attributes of an element on which files can be dropped or pasted. */
  target() {
    const take = (event, { files }) => {
      if (!files.length) return;
      event.preventDefault();
      this.#add([...files]);
    };
    // Text that is copied from an office program comes with a picture of itself.
    const isText = ({ types }) => types.includes("text/plain") && types.includes("text/html");
    return {
      ondragover: (event) => {
        if (event.dataTransfer.types.includes("Files")) event.preventDefault();
      },
      ondrop: (event) => take(event, event.dataTransfer),
      onpaste: (event) => {
        if (!isText(event.clipboardData)) take(event, event.clipboardData);
      },
    };
  }

  #add(chosen) {
    const adding = Promise.resolve(this.adding).then(async () => {
      const refusals = [];
      for (const file of chosen)
        await checked(file, this.files).then(
          (copy) => this.set([...this.files, copy]),
          ({ message }) => refusals.push(message),
        );
      this.#refusals = refusals;
      if (this.adding === adding) this.adding = null;
      redraw();
      return !refusals.length;
    });
    this.adding = adding;
  }
}

/** A copy, since a browser refuses to upload a file that has changed since it was chosen. */
async function checked(file, others) {
  const about = { name: file.name, most: MOST_FILES, megabytes: MOST_BYTES / 1e6 };
  if (others.length >= MOST_FILES)
    throw new Error(t("{name} was left out. A message takes {most} files.", about));
  if (others.reduce((sum, { size }) => sum + size, file.size) > MOST_BYTES)
    throw new Error(t("{name} is too large. A message takes {megabytes} MB in all.", about));
  const content = await file.arrayBuffer().catch(() => {
    throw new Error(t("{name} could not be read. Choose it again.", about));
  });
  if (!READABLE.test(String.fromCharCode(...new Uint8Array(content.slice(0, 2048)))))
    throw new Error(t("{name} is not a PNG, JPEG, GIF, WebP or PDF file.", about));
  return new File([content], file.name);
}
