// Keyboard shortcuts. A control with a `data-key` is pressed by that key, so a key can do only what the
// page offers, and whatever changes something still asks first.

let afterG = false;

function moveAmongRows(step) {
  const rows = [...document.querySelectorAll("a.row-link")];
  const at = rows.indexOf(document.activeElement);
  rows[at < 0 ? 0 : at + step]?.focus();
}

function onKey(event) {
  const typing = event.target.matches("input:not([type=checkbox]), textarea, select");
  const modified = event.ctrlKey || event.metaKey || event.altKey;
  if (typing || modified || event.defaultPrevented || document.querySelector("dialog")) return;
  const keys = afterG ? `g ${event.key}` : event.key;
  afterG = keys === "g";
  const control = document.querySelector(`[data-key="${CSS.escape(keys)}"]`);
  if (control) {
    event.preventDefault();
    control.focus();
    control.click();
  } else if (keys === "j" || keys === "k") {
    moveAmongRows(keys === "j" ? 1 : -1);
  }
}

export function listenForKeys() {
  document.addEventListener("keydown", onKey);
}
