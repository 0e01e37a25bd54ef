// The buttons that a run and its steps offer: what the engine says that their state allows, if the
// role allows it too. `view.run` is read on the click, as a button outlives the snapshot it was made from.

import { hasRole, me } from "../lib/session.js";
import { button } from "../parts/blocks.js";
import { pause, resolveApproval, restart, resume, rollBack, skip, stop, unskip } from "./commands.js";

const allows = (view, thing, name) => hasRole("operator") && !view.isPast && thing.allowed.includes(name);

const isApprover = (step) => !step.approvers.length || step.approvers.includes(me.name);

export function runButtons(view) {
  const { run } = view;
  const offer = (name, label, open, look) =>
    allows(view, run, name) && button(label, () => open(view.run), look);
  const resumes = run.allowed.includes("resume");
  return [
    offer("rollback", run.state === "rollback_failed" ? "Go on rolling back" : "Roll back", rollBack, {
      shape: "undo",
      key: "b",
    }),
    offer("pause", "Pause", pause, { shape: "pause", key: "p" }),
    offer("stop", "Stop", stop, { shape: "stop", key: "x" }),
    // A run that succeeded restarts only from a step.
    run.state !== "succeeded" &&
      offer("restart", "Restart", restart, {
        shape: "restart",
        ...(!resumes && { style: "primary", key: "r" }),
      }),
    offer("resume", "Resume", resume, { shape: "play", style: "primary", key: "r" }),
  ];
}

export function approvalButtons(view, step) {
  if (!allows(view, step, "approve") || !isApprover(step)) return [];
  return [
    button("Reject", () => resolveApproval(view.run, step, false)),
    button("Approve", () => resolveApproval(view.run, step, true), {
      shape: "check",
      style: "primary",
      key: "a",
    }),
  ];
}

export function stepButtons(view, step) {
  const restartsHere = allows(view, view.run, "restart") && !/(^|\/)@/.test(step.path);
  return [
    allows(view, step, "skip") &&
      isApprover(step) &&
      button("Skip", () => skip(view.run, step), { shape: "skip", key: "s" }),
    allows(view, step, "unskip") && button("Unskip", () => unskip(view.run, step)),
    restartsHere && button("Restart from here", () => restart(view.run, step.path), { shape: "restart" }),
  ];
}
