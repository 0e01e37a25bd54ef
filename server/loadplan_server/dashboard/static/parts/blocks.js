// The small pieces that pages are made of.

import { fill, h } from "../lib/dom.js";
import { keepFresh } from "../lib/live.js";
import { icon } from "./icons.js";
import { look, mark } from "./states.js";

const TOAST_MS = 4000;
let toastTimer;

export function toast(text) {
  const element = document.getElementById("toast");
  element.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), TOAST_MS);
}

/** `style` is "primary", "danger" or "quiet"; `key` is its keyboard shortcut. */
export function button(label, onclick, { shape, style = "plain", key } = {}) {
  const shortcut = key && { "data-key": key, "aria-keyshortcuts": key, title: `Shortcut: ${key}` };
  return h(`button.${style}`, { type: "button", onclick, ...shortcut }, shape && icon(shape), label);
}

export function iconButton(label, shape, onclick, key) {
  const attributes = { type: "button", onclick, title: label, "aria-label": label, "data-key": key };
  return h("button.quiet.square", attributes, icon(shape));
}

/** Browsers offer the clipboard only over HTTPS and on loopback. */
export function copyButton(label, text) {
  const copy = () => navigator.clipboard.writeText(text()).then(() => toast("Copied"));
  return navigator.clipboard && iconButton(label, "copy", copy);
}

export function download(name, parts) {
  const href = URL.createObjectURL(new Blob(parts, { type: "text/plain" }));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

export const empty = (...content) => h("p.empty", ...content);

export const problem = (error) =>
  h("p.problem", { role: "alert" }, icon("warning"), h("span", error.message));

/** A notice across the page, in the look of a state. */
export function banner(state, title, body, actions) {
  const text = h("div.banner-text", h("h2", title), body);
  return h(`section.banner.${look(state).tone}`, mark(state), text, h("div.actions", actions));
}

/** `trail` lists `[text, href]` for the pages above this one, and may end with the id of this one. */
export function heading({ trail = [], title, beside, actions }) {
  const crumbs = trail.map(([text, href], at) => [
    at > 0 && h("span", "/"),
    h(href ? "a" : "span.mono", { href }, text),
  ]);
  return h(
    "div.heading",
    h(
      "div.heading-text",
      trail.length > 0 && h("nav.trail", { "aria-label": "Breadcrumb" }, crumbs),
      h("div.title", h("h1", title), beside),
    ),
    h("div.actions", actions),
  );
}

/** Labelled values. Those without a value are left out. */
export function facts(values) {
  const known = Object.entries(values).filter(([, value]) => value);
  return h(
    "dl.facts",
    known.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

export function section(title, ...content) {
  return h("section.section", h("h2", title), content);
}

export function codeBlock(title, text, tone = "plain") {
  const head = h(
    "div.block-head",
    h("h3", title),
    copyButton(`Copy: ${title}`, () => text),
  );
  return h("div.block", head, h(`pre.code.${tone}`, { tabindex: 0 }, text));
}

/** `columns` maps each title to its cell's content. A title that ends in "?" is left out on a phone. */
export function table(columns, items) {
  const entries = Object.entries(columns);
  const cell = (tag, title, content) => h(title.endsWith("?") ? `${tag}.wide-only` : tag, content);
  const head = h(
    "tr",
    entries.map(([title]) => cell("th", title, title.replace(/\?$/, ""))),
  );
  const row = (item) =>
    h(
      "tr",
      entries.map(([title, content]) => cell("td", title, content(item))),
    );
  return h("div.card.scrolls", h("table", h("thead", head), h("tbody", items.map(row))));
}

/** The link that a whole row or card stands for. */
export const rowLink = (href, ...content) => h("a.row-link", { href }, ...content);

export function tabs(current, entries) {
  const tab = ([name, href], index) =>
    h("a", { href, "aria-current": name === current && "page", "data-key": index + 1 }, name);
  return h("nav.tabs", { "aria-label": "Views" }, entries.map(tab));
}

/** Keeps a page fresh, with a place at its top for the reason why it could not be loaded. */
export function livePage({ root, signal }, concerns, load) {
  const trouble = h("div");
  root.prepend(trouble);
  return keepFresh({ signal, concerns, load, onError: (error) => fill(trouble, error && problem(error)) });
}
