// How each state looks: a colour, and also a shape and a word, as colour alone is not enough.

import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { icon } from "./icons.js";

const LOOKS = new Map(
  [
    ["good", "check", "succeeded active Completed"],
    ["bad", "cross", "failed undo_failed rollback_failed ChangesPartiallyApplied"],
    ["bad", "cross", "ResponseFailed TransformationFailed ChangeLogFailed ExecutionFailed"],
    ["busy", "spinner", "running stopping undoing rolling_back Applying"],
    ["busy", "spinner", "RequestSent ResponseReceived TransformationCompleted ChangeLogStarted"],
    ["warn", "clock", "waiting late"],
    ["warn", "question", "needs_approval ChangeLogCompleted"],
    ["warn", "warning", "ignored suspended StagingPending"],
    ["warn", "pause", "paused"],
    ["warn", "stop", "stopped"],
    ["back", "undo", "undone rolled_back Reverted"],
    ["idle", "clock", "queued"],
    ["idle", "skip", "skipped"],
    ["idle", "slash", "discarded retired Discarded"],
  ].flatMap(([tone, shape, states]) => states.split(" ").map((state) => [state, { tone, shape }])),
);

export const look = (state) => LOOKS.get(state) ?? { tone: "idle", shape: "ring" };

export function badge(state, text = words(state)) {
  const { tone, shape } = look(state);
  return h(`span.badge.${tone}`, icon(shape), text);
}

/** The shape alone, where the word stands nearby. */
export function mark(state) {
  const { tone, shape } = look(state);
  return h(`span.mark.${tone}`, icon(shape));
}
