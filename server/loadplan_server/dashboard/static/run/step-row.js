// One row of the step tree, with its bar on the timeline.

import { fill, h } from "../lib/dom.js";
import { duration, number, words } from "../lib/format.js";
import { icon } from "../parts/icons.js";
import { look, mark } from "../parts/states.js";
import { isGroup } from "./kinds.js";

const UNDER_WAY = ["running", "waiting", "undoing"];

/** The stretch of time that the timeline covers: the attempt, up to now while it lasts. */
export function timespan(run) {
  const start = Date.parse(run.startTime ?? run.createTime);
  const end = run.endTime ? Date.parse(run.endTime) : Date.now();
  return { start, end: Math.max(end, start + 1), attempt: run.attempt };
}

/** When a step began and ended, with the end of the span for one that is under way. */
function interval(step, span) {
  if (!step.startTime || step.state === "pending") return null;
  const end = UNDER_WAY.includes(step.state) && !step.endTime ? span.end : Date.parse(step.endTime);
  return Number.isNaN(end) ? null : { start: Date.parse(step.startTime), end };
}

function timelineCell(step, times, span) {
  if (!times) return h("span.track");
  if (step.attempt < span.attempt) return h("span.track.muted", `from attempt ${step.attempt}`);
  const percent = (time) => Math.min(100, Math.max(0, (100 * (time - span.start)) / (span.end - span.start)));
  const bar = h(`span.bar.${look(step.state).tone}${isGroup(step) ? ".group" : ""}`);
  bar.style.left = `${percent(times.start)}%`;
  bar.style.width = `${percent(times.end) - percent(times.start)}%`;
  return h("span.track", bar);
}

/** What is worth knowing about a step beside its name. */
function remark(step) {
  const element = /^\d+$/.test(step.path.split("/").at(-1)) && step.description;
  const size = step.childCount > 12 && number(step.childCount);
  return [element || step.kind, size, step.tries > 1 && `${step.tries} tries`].filter(Boolean).join(" · ");
}

/** Draws a row into its element. In a flat list no step opens. */
export function stepRow(element, { branch, index, step, open }, span, flat) {
  const opens = step?.childCount > 0 && !flat;
  Object.assign(element, {
    className: "step",
    role: "treeitem",
    ariaLevel: branch.depth + 1,
    ariaSetSize: branch.total,
    ariaPosInSet: index + 1,
    ariaExpanded: opens ? String(open) : null,
    title: step?.path ?? "",
  });
  element.dataset.state = step?.state ?? "unread";
  element.style.setProperty("--depth", branch.depth);
  if (!step) {
    fill(element, h("span.what", h("span.twisty"), h("span.unread")));
    return;
  }
  const times = interval(step, span);
  fill(
    element,
    h(
      "span.what",
      h("span.twisty", opens && icon("chevron")),
      mark(step.state),
      h("span.name", branch.path ? step.path.slice(branch.path.length + 1) : step.path),
      h("span.kind", remark(step)),
    ),
    h(`span.state.${look(step.state).tone}`, words(step.state)),
    h("span.took", times && duration(times.end - times.start)),
    timelineCell(step, times, span),
  );
}
