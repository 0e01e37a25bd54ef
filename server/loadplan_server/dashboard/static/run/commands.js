// The dialogs that steer a run. Each names the attempt that its user saw, so that it is refused if
// someone else has restarted the run meanwhile.

import { h } from "../lib/dom.js";
import { checkbox, command, field, noteField } from "../parts/dialog.js";
import { guessJson, variableFields } from "../parts/variables.js";
import { restartPreview, rollbackPreview } from "./plans.js";

function runCommand(run, { method, request = () => ({}), content, needsReason, ...dialog }) {
  command({
    ...dialog,
    content: [content, noteField(needsReason)],
    method: `RunService/${method}`,
    request: (fields) => ({
      run: run.id,
      expectedAttempt: run.attempt,
      note: fields.note.value,
      ...request(fields),
    }),
  });
}

const path = (step) => h("span.path", step);

/** The newest version of a run that came from a file is in that file, which a browser cannot read. */
const latestBox = (run, label) => !run.file && checkbox(label, "latest");

export function restart(run, fromStep = "") {
  const failed = run.state === "failed" && run.failure?.step;
  const { fields, values } = variableFields(
    Object.entries(run.vars).map(([name, defaultJson]) => ({ name, defaultJson })),
  );
  runCommand(run, {
    title: fromStep ? ["Restart from ", path(fromStep)] : `Restart ${run.pipeline}`,
    content: [
      failed && failed !== fromStep && checkbox(["Skip ", path(failed), ", where it failed"], "skip"),
      latestBox(run, "Use the pipeline's newest version"),
      fields.length > 0 && h("details.options", h("summary", "Change variables"), h("div.stack", fields)),
    ],
    verb: "Restart",
    method: "RestartRun",
    request: ({ skip, latest }) => ({
      fromStep,
      skip: skip?.checked ? [failed] : [],
      latest: latest?.checked,
      vars: values(),
    }),
    preview: restartPreview,
    done: "Restarted",
  });
}

export function rollBack(run) {
  const halted = run.state === "rollback_failed" && run.failure?.step.split("/@undo")[0];
  runCommand(run, {
    title: `Roll back ${run.pipeline}`,
    content: [
      h("p", "This undoes the run's work, newest first. A run that was rolled back cannot be restarted."),
      halted && checkbox(["Pass over ", path(halted), ", whose undo failed"], "skip"),
      latestBox(run, "Take the undo steps from the pipeline's newest version"),
    ],
    verb: "Roll back",
    danger: true,
    method: "RollbackRun",
    request: ({ skip, latest }) => ({ skip: skip?.checked ? [halted] : [], latest: latest?.checked }),
    preview: rollbackPreview,
    done: "Rolling back",
  });
}

export function stop(run) {
  runCommand(run, {
    title: `Stop ${run.pipeline}`,
    content: [
      h(
        "p",
        "Running tasks finish, and nothing more starts but the pipeline's ",
        h("code", "finally"),
        " steps.",
      ),
      checkbox("Abort the running tasks too", "now", run.state === "stopping"),
    ],
    verb: "Stop",
    danger: true,
    method: "StopRun",
    request: ({ now }) => ({ now: now.checked }),
    done: "Stopping",
  });
}

export function pause(run) {
  const content = h(
    "p",
    "Running tasks finish. No other task starts, here or in its child runs, until it is resumed.",
  );
  runCommand(run, {
    title: `Pause ${run.pipeline}`,
    content,
    verb: "Pause",
    method: "PauseRun",
    done: "Paused",
  });
}

export function resume(run) {
  const content = h("p", "The run goes on from where it is.");
  runCommand(run, {
    title: `Resume ${run.pipeline}`,
    content,
    verb: "Resume",
    method: "ResumeRun",
    done: "Resumed",
  });
}

export function skip(run, step) {
  const output = h("input.mono", { name: "output", autocomplete: "off", spellcheck: "false" });
  const hint = "For later steps that read it. Text, or JSON.";
  runCommand(run, {
    title: ["Skip ", path(step.path)],
    content: [
      h(
        "p",
        "The step is marked as skipped, through every restart. ",
        run.ended && "This does not restart the run.",
      ),
      h("details.options", h("summary", "Supply its output"), field("Output", output, hint)),
    ],
    needsReason: true,
    verb: "Skip",
    method: "SkipSteps",
    request: () => ({ steps: [step.path], output: output.value ? guessJson(output.value) : undefined }),
    done: "Skipped",
  });
}

export function unskip(run, step) {
  runCommand(run, {
    title: ["Stop skipping ", path(step.path)],
    content: h("p", "The step gets its earlier state back, unless the run has already passed it."),
    verb: "Unskip",
    method: "UnskipSteps",
    request: () => ({ steps: [step.path] }),
    done: "No longer skipped",
  });
}

export function resolveApproval(run, step, approve) {
  const verb = approve ? "Approve" : "Reject";
  runCommand(run, {
    title: [`${verb} `, path(step.path)],
    content: [h("blockquote", step.waitingFor), !approve && h("p", "The step fails.")],
    verb,
    danger: !approve,
    method: "ResolveApproval",
    request: () => ({ step: step.path, approve }),
    done: approve ? "Approved" : "Rejected",
  });
}
