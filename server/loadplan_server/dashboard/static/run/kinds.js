// Kinds of step. `childCount` does not tell them apart: a task's handler and undo steps are listed under it.

const GROUPS = ["serial", "parallel", "case", "for_each"];
/** The engine carries these out itself. */
const WITHOUT_LOG = [...GROUPS, "call", "wait", "approval", "set", "sleep", "fail"];

export const isGroup = (step) => GROUPS.includes(step.kind);

export const hasLog = (step) => !WITHOUT_LOG.includes(step.kind);
