// The runs that need a person, the most urgent first.

import { list } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { link } from "../lib/links.js";
import { rowLink } from "../parts/blocks.js";
import { badge, look, mark } from "../parts/states.js";
import { fromNow } from "../parts/times.js";

export const LIVE_STATES = ["queued", "running", "paused", "suspended", "stopping", "rolling_back"];

/** A failed run that nobody restarts stays failed for ever, so after a week it stops asking. */
const FAILURE_MEMORY_MS = 7 * 86_400_000;
const MAX_FAILURES = 200;
const MAX_LIVE_RUNS = 2000;
const MAX_CARDS = 20;
const URGENCY = ["rollback_failed", "failed", "rolled_back", "suspended", "needs_approval", "late"];

const isRecent = (run) => Date.now() - Date.parse(run.endTime) < FAILURE_MEMORY_MS;

function concern(run) {
  if (run.state === "rollback_failed") return run.state;
  if (run.ended) return isRecent(run) && (run.state === "failed" || !run.rollbackRequested) && run.state;
  if (run.state === "suspended") return !run.parentRun && run.state;
  if (run.approvals.length) return "needs_approval";
  return run.late && "late";
}

const where = (words, path) => h("p", words, h("span.path", path));

function explanation(run, kind) {
  if (kind === "suspended") return "Its engine went away. It waits to be resumed, restarted or stopped.";
  if (kind === "needs_approval") return where("Waits at ", run.approvals.join(", "));
  if (kind === "late")
    return `Still ${run.state.replace("_", " ")}, past the time by which it should have ended.`;
  return [run.failure?.step && where("At ", run.failure.step), h("span.excerpt", run.failure?.message)];
}

function card({ run, kind, others, overtaken }) {
  const ofKind = link("runs", "", { pipeline: run.pipeline, state: run.ended ? run.state : "live" });
  return h(
    `li.card.concern.${look(kind).tone}`,
    h(
      "div.concern-head",
      badge(kind),
      rowLink(link("runs", run.id), run.pipeline),
      h("span.id", run.id),
      h("span.muted.when", fromNow(run.endTime ?? run.startTime ?? run.createTime)),
    ),
    h("div.details", explanation(run, kind)),
    overtaken && h("p.recovered", mark("succeeded"), "A later run of this pipeline succeeded."),
    others > 0 && h("a.others", { href: ofKind }, `and ${count(others, "more run")} of this pipeline`),
  );
}

/** Reads what needs attention. Of a pipeline's runs with one concern, the newest stands for all. */
export async function attention(signal) {
  const runs = (filter, limit) => list("RunService/ListRuns", "runs", filter, signal, limit);
  const lists = await Promise.all([
    runs({ states: ["failed", "rolled_back"], topLevel: true }, MAX_FAILURES),
    runs({ states: ["rollback_failed"], topLevel: true }, MAX_FAILURES),
    runs({ states: LIVE_STATES }, MAX_LIVE_RUNS),
  ]);
  const groups = new Map();
  for (const run of lists.flatMap(({ items }) => items)) {
    const kind = concern(run);
    const key = `${kind} ${run.pipeline}`;
    if (groups.has(key)) groups.get(key).others += 1;
    else if (kind) groups.set(key, { run, kind, others: 0 });
  }
  const urgency = ({ kind, overtaken }) => (overtaken ? URGENCY.length : URGENCY.indexOf(kind));
  const byUrgency = (a, b) => urgency(a) - urgency(b);
  const concerns = [...groups.values()].sort(byUrgency);
  // An old failure may have left a gap in the data, so it stays, but must not hide tonight's trouble.
  const failures = concerns.filter(({ kind }) => kind === "failed" || kind === "rolled_back");
  await Promise.all(
    failures.slice(0, MAX_CARDS).map(async (failure) => {
      const { items } = await runs({ pipeline: failure.run.pipeline, states: ["succeeded"] }, 1);
      failure.overtaken = Date.parse(items[0]?.startTime) > Date.parse(failure.run.endTime);
    }),
  );
  concerns.sort(byUrgency);
  const total = concerns.reduce((sum, { others }) => sum + 1 + others, 0);
  const [failed, ...others] = lists;
  const cutShort = (failed.more && isRecent(failed.items.at(-1))) || others.some(({ more }) => more);
  const partial =
    cutShort && h("p.muted", "There are too many runs to look through: older ones may be missing.");
  if (!total)
    return { total, content: [h("p.card.calm", mark("succeeded"), "Nothing needs attention."), partial] };
  const rest = concerns.length - MAX_CARDS;
  const content = [
    h("h2", "Needs attention ", h("span.count", number(total))),
    h("ul.concerns", concerns.slice(0, MAX_CARDS).map(card)),
    rest > 0 && h("p.muted", `And ${number(rest)} more. Filter the list below by state to see them.`),
    partial,
  ];
  return { total, content };
}
