// All that is known of the chosen step: its error, its command as it ran, and its log.

import { fill, h } from "../lib/dom.js";
import { count, words } from "../lib/format.js";
import { link } from "../lib/links.js";
import { codeBlock, empty, facts } from "../parts/blocks.js";
import { badge } from "../parts/states.js";
import { at, took } from "../parts/times.js";
import { hasLog, isGroup } from "./kinds.js";
import { logView } from "./log.js";
import { stepButtons } from "./offers.js";

const REASONS = {
  error: "",
  timeout: "It ran out of time",
  interrupted: "Its engine or worker died, so its work may or may not have been done",
  rejected: "It was rejected",
  child: "A step inside it failed",
  disabled: "It is disabled in the pipeline",
  condition: "Its condition did not hold",
  bypassed: "The run jumped over it",
  operator: "",
};

function summary(step) {
  const started = step.state !== "pending" && step.startTime;
  return facts({
    Kind: step.kind,
    Started: started && at(step.startTime),
    Took: started && took(step),
    Attempt: step.attempt > 1 && step.attempt,
    Tries: step.tries > 1 && step.tries,
    Holds: isGroup(step) && count(step.childCount, "step"),
    "Child run": step.childRun && h("a.mono", { href: link("runs", step.childRun) }, step.childRun),
    Why: !step.waitingFor && (REASONS[step.reason] ?? words(step.reason)),
    "Waits for": step.waitingFor,
    Approvers: step.approvers.join(", "),
    "Skipped by": step.skippedBy && [step.skippedBy, step.skipNote && [": ", h("q", step.skipNote)]],
  });
}

/** Gives the panel's element, and the function that shows a step, or none, in it. */
export function stepPanel(view, signal) {
  const [head, about, error, command, log] = ["div.panel-head", "div.stack", "div", "div", "div"].map(
    (slot) => h(slot),
  );
  const element = h("section.card.panel", { "aria-label": "Chosen step" }, head, about, error, log, command);
  let logged = { key: false, reader: new AbortController() };

  function showLog(step) {
    const began = step?.attempt > 0 && step.startTime && hasLog(step);
    const key = began && JSON.stringify([step.path, step.attempt, step.tries, step.startTime]);
    if (key === logged.key) return;
    logged.reader.abort();
    logged = { key, reader: new AbortController() };
    log.replaceChildren();
    if (key) log.append(logView(view.run.id, step, AbortSignal.any([signal, logged.reader.signal])));
  }

  function show(step, whyNone = "Choose a step to see its log.") {
    fill(
      head,
      step && h("div.title", h("h2.path", step.path), badge(step.state)),
      step && h("div.actions", stepButtons(view, step)),
    );
    fill(
      about,
      step ? [step.description && h("p.description", step.description), summary(step)] : empty(whyNone),
    );
    fill(error, step?.error && codeBlock("Error", step.error, "bad"));
    fill(command, step?.command && codeBlock("Command, as it ran", step.command));
    showLog(step);
  }
  return { element, show };
}
