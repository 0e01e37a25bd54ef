// Dialogs. Every command is confirmed in one, which stays open with the reason if the server refuses.

import { call } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { sleep } from "../lib/timing.js";
import { button, problem, toast } from "./blocks.js";

const TYPING_PAUSE_MS = 200;

export function openDialog(title, content, ...buttons) {
  const dialog = h("dialog", { "aria-labelledby": "dialog-title", onclose: () => dialog.remove() });
  const close = button(buttons.length ? "Cancel" : "Close", () => dialog.close());
  const head = h("h2", { id: "dialog-title" }, title);
  dialog.append(h("form", head, h("div.dialog-body", content), h("div.actions", close, buttons)));
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function field(label, control, hint) {
  return h("label.field", h("span.label", label), control, hint && h("span.hint", hint));
}

export function checkbox(label, name, checked = false) {
  return h("label.check", h("input", { type: "checkbox", name, checked }), h("span", label));
}

export function noteField(required = false) {
  const placeholder = "Kept in the history, with your name";
  // A phone's keyboard would cover the preview.
  const autofocus = required || matchMedia("(pointer: fine)").matches;
  const input = h("input", { name: "note", required, placeholder, autocomplete: "off", autofocus });
  if (required) input.pattern = ".*\\S.*";
  return field(required ? "Reason" : "Reason (optional)", input);
}

/**
 * Asks before calling `method` with `request(fields)`, where `fields` are the form's controls by name.
 * With `preview(request, signal)`, which gives what to show, the command can be sent only while the
 * preview of the very same request is in sight.
 */
export function command({ title, content, verb, danger, method, request, preview, done, onDone }) {
  const confirm = h(danger ? "button.danger" : "button.primary", verb);
  const trouble = h("div");
  const previewed = preview && h("div.preview", { "aria-live": "polite" });
  const dialog = openDialog(title, [content, previewed, trouble], confirm);
  const form = dialog.querySelector("form");
  let requestId = "";
  let lastSent = "";

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const body = request(form.elements);
    // The same request keeps its id, so that sending it again after a lost reply acts once.
    if (JSON.stringify(body) !== lastSent) requestId = crypto.getRandomValues(new Uint32Array(4)).join("-");
    lastSent = JSON.stringify(body);
    confirm.disabled = true;
    try {
      const reply = await call(method, { ...body, requestId });
      dialog.close();
      toast(done);
      onDone?.(reply);
    } catch (error) {
      fill(trouble, problem(error));
      trouble.scrollIntoView({ block: "nearest" });
      confirm.disabled = false;
    }
  });
  if (!preview) return;

  let previewing = new AbortController();
  async function showPreview(pauseMs) {
    previewing.abort();
    previewing = new AbortController();
    const { signal } = previewing;
    confirm.disabled = true;
    previewed.ariaBusy = "true";
    await sleep(pauseMs, signal);
    try {
      fill(previewed, await preview({ ...request(form.elements), dryRun: true }, signal));
      confirm.disabled = signal.aborted;
    } catch (error) {
      if (!signal.aborted) fill(previewed, problem(error));
    }
    if (!signal.aborted) previewed.ariaBusy = "false";
  }
  form.addEventListener("input", (event) => event.target.name !== "note" && showPreview(TYPING_PAUSE_MS));
  dialog.addEventListener("close", () => previewing.abort());
  fill(previewed, h("p.muted", "Working out what will happen…"));
  showPreview(0);
}
