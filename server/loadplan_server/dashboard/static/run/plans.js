// Previews of a restart and of a rollback. The engine computes them with the code that then acts.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { icon } from "../parts/icons.js";

const MAX_LISTED_STEPS = 100;

/** A plan's first reply, with the steps of all its pages. */
async function wholePlan(method, field, request, signal) {
  const plan = await call(method, request, signal);
  for (let pageToken = plan.nextPageToken; pageToken;) {
    const page = await call("RunService/ListPlan", { pageToken }, signal);
    plan.steps = plan.steps.concat(page[field]);
    pageToken = page.nextPageToken;
  }
  return plan;
}

function group(title, steps, { shape, tone, open = true, remark = (step) => step.reason }) {
  if (!steps.length) return null;
  const row = (step) => h("li", h("span.path", step.path), h("span.muted", remark(step)));
  const left = steps.length - MAX_LISTED_STEPS;
  return h(
    "details.plan",
    { open },
    h(
      "summary",
      h(`span.mark.${tone}`, icon(shape)),
      h("span", title),
      h("span.count", number(steps.length)),
    ),
    h(
      "ol",
      steps.slice(0, MAX_LISTED_STEPS).map(row),
      left > 0 && h("li.muted", `and ${count(left, "more step")}`),
    ),
  );
}

const notice = (text) => h("p.notice", icon("warning"), h("span", text));

export async function restartPreview(request, signal) {
  const { steps, notices } = await wholePlan("RunService/RestartRun", "steps", request, signal);
  const those = (action) => steps.filter((step) => step.action === action && !step.repeats);
  return [
    notices.map(notice),
    group(
      "Had succeeded, and will run again",
      steps.filter((step) => step.repeats),
      { shape: "warning", tone: "warn" },
    ),
    group("Will run", those("run"), { shape: "play", tone: "busy" }),
    group("Will be skipped", those("skip"), { shape: "skip", tone: "idle" }),
    group("Kept as they are", those("keep"), { shape: "check", tone: "good", open: false }),
  ];
}

export async function rollbackPreview(request, signal) {
  const { steps } = await wholePlan("RunService/RollbackRun", "undos", request, signal);
  const those = (action) => steps.filter((step) => step.action === action);
  const remark = (step) => `from attempt ${step.attempt}`;
  return [
    those("undo").length === 0 &&
      notice("There is nothing to undo. The run will only be marked as rolled back."),
    group("Will be undone, in this order", those("undo"), { shape: "undo", tone: "back", remark }),
    group("Will be passed over", those("skip"), { shape: "skip", tone: "idle", remark }),
    group("Ran, but have no undo: their work stays", those("none"), {
      shape: "warning",
      tone: "warn",
      remark,
    }),
  ];
}
