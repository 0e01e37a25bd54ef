// The top of a run's page: what it is, and what, if anything, it needs from a person.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { link, place } from "../lib/links.js";
import { banner, facts, heading } from "../parts/blocks.js";
import { runBadges } from "../parts/run-table.js";
import { at, moment, took } from "../parts/times.js";
import { approvalButtons, runButtons } from "./offers.js";

const MAX_APPROVALS = 5;
const MAX_ATTEMPT_LINKS = 8;
const FAILURES = { timeout: "Timed out at ", interrupted: "Interrupted at ", rejected: "Rejected at " };

function attemptLinks({ run, attempts }) {
  const first = Math.max(1, Math.min(run.attempt - MAX_ATTEMPT_LINKS / 2, attempts - MAX_ATTEMPT_LINKS + 1));
  const near = Array.from({ length: MAX_ATTEMPT_LINKS }, (_, offset) => first + offset);
  const entry = (attempt) => {
    const href = link("runs", run.id, {
      view: place().query.get("view"),
      attempt: attempt < attempts && attempt,
    });
    return h(
      "a",
      { href, "aria-label": `Attempt ${attempt}`, "aria-current": attempt === run.attempt && "page" },
      attempt,
    );
  };
  return h(
    "nav.attempts",
    { "aria-label": "Attempts" },
    [...new Set([1, ...near, attempts])].filter((each) => each <= attempts).map(entry),
  );
}

function runFacts(view) {
  const { run } = view;
  const parent = link("runs", run.parentRun, { step: run.parentStep });
  return facts({
    [run.startTime ? "Started" : "Asked for"]: moment(run.startTime ?? run.createTime),
    Took: took(run),
    "Scheduled for": at(run.scheduleTime),
    By: run.actor,
    "Called by": run.parentRun && h("a", { href: parent }, run.parentStep),
    Version: run.file
      ? h("span", { title: run.file }, `${run.version}, from ${run.file.split("/").at(-1)}`)
      : h("a", { href: link("pipelines", run.pipeline, { version: run.version }) }, run.version),
    Attempt: view.attempts > 1 && attemptLinks(view),
  });
}

function failureBanner({ run, scope }, step) {
  const { failure } = run;
  const undoing = run.state === "rollback_failed";
  const opening = undoing ? "The rollback halted at " : (FAILURES[failure.reason] ?? "Failed at ");
  const href = link("runs", run.id, { attempt: scope.attempt, step: failure.step });
  const where = failure.step ? h("a.path", { href }, failure.step) : "the pipeline's top level";
  const child = step?.childRun && h("a.button", { href: link("runs", step.childRun) }, "Open the child run");
  const skipped =
    step?.skippedBy &&
    h("p", `${step.skippedBy} has marked this step as skipped. A restart goes on after it.`);
  return banner("failed", [opening, where], [h("p.excerpt", failure.message), skipped], child);
}

function approvalBanner(view, step) {
  const who = step.approvers.length > 0 && h("p.muted", `Only ${step.approvers.join(" or ")} may decide.`);
  const title = [h("span.path", step.path), " needs approval"];
  return banner("needs_approval", title, [h("p", step.waitingFor), who], approvalButtons(view, step));
}

export async function runSummary(view, signal) {
  const { run } = view;
  const approvals = run.approvals.slice(0, MAX_APPROVALS);
  const paths = [...approvals, run.failure?.step].filter(Boolean);
  const { steps } = paths.length
    ? await call("RunService/ListSteps", { ...view.scope, paths }, signal)
    : { steps: [] };
  const latest = h("a", { href: link("runs", run.id) }, "Show the current one");
  const suspension = "Its engine went away, and a task that was running may or may not have done its work.";
  const unlisted = run.approvals.length - approvals.length;
  return [
    heading({
      trail: [
        ["Runs", link("runs")],
        [run.pipeline, link("runs", "", { pipeline: run.pipeline, children: run.parentRun && "on" })],
        [run.id],
      ],
      title: run.pipeline,
      beside: h("div.badges", runBadges(run)),
      actions: runButtons(view),
    }),
    runFacts(view),
    view.isPast &&
      banner("queued", `This is attempt ${run.attempt} of ${number(view.attempts)}, as it ended`, latest),
    run.state === "suspended" && banner("suspended", "Suspended", h("p", suspension)),
    run.failure &&
      failureBanner(
        view,
        steps.find((step) => step.path === run.failure.step),
      ),
    steps.filter((step) => approvals.includes(step.path)).map((step) => approvalBanner(view, step)),
    unlisted > 0 && h("p.muted", `And ${count(unlisted, "more approval")}.`),
  ];
}
