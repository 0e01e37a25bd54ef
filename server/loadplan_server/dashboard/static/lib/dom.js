// Builds elements. Strings only ever become text nodes or attribute values, so users' text stays text.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** An element from "tag.class.class", optional attributes ("onclick" adds a listener) and children. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

/** A click is lost if what was pressed is replaced before it is let go, so that waits for this long. */
const CLICK_MS = 500;
let press = null;
addEventListener("pointerdown", (event) => (press = event), { capture: true });
addEventListener("click", () => (press = null), { capture: true });

const postponed = new WeakMap();
const lastFilled = new WeakMap();
const identity = (element) => element.getAttribute("href") ?? element.textContent;

/**
 * Replaces a slot's children, unless they would look the same: an update must not cost the reader
 * their selection, their focus or a click. Listeners may thus outlive an update, and should not hold its data.
 */
export function fill(slot, ...children) {
  clearTimeout(postponed.get(slot));
  if (press && performance.now() - press.timeStamp < CLICK_MS && slot.contains(press.target)) {
    postponed.set(slot, setTimeout(fill, CLICK_MS / 5, slot, ...children));
    return;
  }
  const fresh = h("div", ...children);
  const looks = fresh.outerHTML;
  if (lastFilled.get(slot) === looks) return;
  lastFilled.set(slot, looks);
  const focused = slot.contains(document.activeElement) && identity(document.activeElement);
  slot.replaceChildren(...fresh.childNodes);
  if (!focused) return;
  const controls = [...slot.querySelectorAll("a, button, summary")];
  controls.find((control) => identity(control) === focused)?.focus({ preventScroll: true });
}

export function setTitle(...parts) {
  document.title = [...parts, "loadplan"].join(" · ");
}
