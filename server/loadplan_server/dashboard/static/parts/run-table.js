// A list of runs, wherever one is shown.

import { list } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { link } from "../lib/links.js";
import { button, empty, rowLink, table } from "./blocks.js";
import { badge } from "./states.js";
import { moment, took } from "./times.js";

const PAGE_RUNS = 50;

/** Whether an event can change what a list shows of a run. An approval is a step that waits. */
export const changesRunLists = (event) =>
  event.machine === "run" || event.toState === "waiting" || event.fromState === "waiting";

/** A run's state, and whatever else about it calls for attention. */
export function runBadges(run) {
  return [
    badge(run.state),
    run.approvals.length > 0 && badge("needs_approval"),
    run.late && badge("late"),
    run.warnings > 0 && badge("ignored", count(run.warnings, "warning")),
  ];
}

const COLUMNS = {
  Run: (run) => [
    rowLink(link("runs", run.id), run.pipeline),
    h("span.id", run.id, run.attempt > 1 && ` · attempt ${run.attempt}`),
  ],
  State: (run) => h("div.badges", runBadges(run)),
  Started: (run) => h("span.stacks", moment(run.startTime ?? run.createTime)),
  "Took?": took,
  "By?": (run) => h("span.muted", run.parentRun ? `called by ${run.parentStep}` : run.actor),
};

/** Gives a function that reads the newest runs that match a ListRuns filter, and returns them as a table. */
export function runList({ signal, refresh, whenEmpty }) {
  let limit = PAGE_RUNS;
  function showMore() {
    limit += PAGE_RUNS;
    refresh();
  }
  return async (filter) => {
    const { items, more } = await list("RunService/ListRuns", "runs", filter, signal, limit);
    if (!items.length) return empty(whenEmpty(filter));
    return [table(COLUMNS, items), more && h("div.more", button("Show older runs", showMore))];
  };
}
