// Describing elements, and making the document match. A string is always a text node: nothing
// here parses HTML. Elements that stay are kept, and with them focus, selection and scrolling.

import { isolated, visibleButSpaces } from "./legible.js";

const PROPERTIES = ["value", "checked"];
const drawn = new WeakMap();
const scrolled = new Map();

/**
 * `h("a.button.quiet", { href, onclick }, ...children)`. Empty children are left out.
 * No text can hide a character. Nor can it move its neighbours, unless the element has a `dir`.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const given = children[0]?.constructor === Object ? children.shift() : {};
  const { key, ...attributes } = classes.length ? { ...given, class: classes.join(" ") } : given;
  const legible = (child) => {
    if (typeof child !== "string") return child;
    const text = visibleButSpaces(child);
    return attributes.dir ? text : isolated(text, bdi);
  };
  const kept = children
    .flat(Infinity)
    .flatMap(legible)
    .filter((child) => child);
  return new Description(tag || "div", `${selector} ${key ?? ""}`, attributes, kept);
}

export const bdi = (dir, ...children) => h("bdi", { dir }, children);

class Description {
  constructor(tag, name, attributes, children) {
    this.tag = tag;
    this.name = name;
    this.attributes = attributes;
    this.children = children;
  }
}

/** An element with `data-place` comes back scrolled to where it was left. */
export function render(root, ...children) {
  const places = () => [...root.querySelectorAll("[data-place]")].filter((el) => el.clientHeight);
  const before = places();
  for (const element of before) scrolled.set(element.dataset.place, element.scrollTop);
  const focused = [];
  for (let at = document.activeElement; at; at = at.parentElement) focused.push(at);

  patchChildren(root, h("div", children).children);

  for (const element of places())
    if (!before.includes(element)) element.scrollTop = scrolled.get(element.dataset.place) ?? 0;
  if (focused[0] !== document.activeElement) {
    const near = focused.find(
      (at) => at.isConnected && (at === focused[0] || at.hasAttribute("tabindex")),
    );
    /** @type {HTMLElement} */ (near)?.focus({ preventScroll: true });
  }
}

function patchChildren(parent, children) {
  const old = drawn.get(parent)?.nodes ?? new Map();
  const [nodes, counts] = [new Map(), new Map()];
  for (const child of children) {
    const name = child.name ?? "text";
    counts.set(name, (counts.get(name) ?? 0) + 1);
    const id = `${counts.get(name)} ${name}`;
    nodes.set(id, patch(old.get(id) ?? create(child), child));
  }
  for (const [id, node] of old) if (!nodes.has(id)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes.values())
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  drawn.set(parent, { ...drawn.get(parent), nodes });
}

function create({ tag }) {
  if (!tag) return document.createTextNode("");
  if (!["svg", "path"].includes(tag)) return document.createElement(tag);
  return document.createElementNS("http://www.w3.org/2000/svg", tag);
}

function patch(node, wanted) {
  if (!wanted.tag) {
    if (node.data !== String(wanted)) node.data = wanted;
    return node;
  }
  const [old, { attributes }] = [drawn.get(node)?.attributes ?? {}, wanted];
  patchChildren(node, wanted.children);
  for (const name of Object.keys({ ...old, ...attributes })) {
    const value = attributes[name];
    if (name.startsWith("on") || PROPERTIES.includes(name)) {
      if (node[name] !== value) node[name] = value ?? null;
    } else if (value === old[name]) continue;
    else if (name.startsWith("--")) node.style.setProperty(name, value);
    else if ((value ?? false) !== false) node.setAttribute(name, value === true ? "" : value);
    else node.removeAttribute(name);
  }
  drawn.get(node).attributes = attributes;
  return node;
}
