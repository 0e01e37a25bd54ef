// One run. Its parts share a `view`: the run as last read, which attempt of it is shown, and `refresh`.

import { call } from "../lib/api.js";
import { fill, h, setTitle } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { link, setQuery } from "../lib/links.js";
import { livePage, tabs } from "../parts/blocks.js";
import { childRunsView, historyView, variablesView } from "../run/other-views.js";
import { stepsView } from "../run/steps-view.js";
import { runSummary } from "../run/summary.js";

const VIEWS = new Map([
  ["", { name: "Steps", create: stepsView }],
  ["history", { name: "History", create: historyView }],
  ["children", { name: "Child runs", create: childRunsView }],
  ["variables", { name: "Variables", create: variablesView }],
]);

export function runPage(page) {
  const { root, signal, id, query } = page;
  setTitle(id);
  const attempt = Number.parseInt(query.get("attempt"), 10) || 0;
  const chosen = VIEWS.get(query.get("view")) ?? VIEWS.get("");
  const view = {
    scope: { run: id, attempt },
    run: null,
    attempts: 0,
    isPast: false,
    refresh: () => refresh(),
  };
  const head = h("div.stack");
  let body = null;
  root.append(head);

  async function readRun() {
    const { run } = await call("RunService/GetRun", { run: view.scope.run }, signal);
    // A link may say "last" or give a prefix. From here on, the page and its address stay with this run.
    if (run.id !== view.scope.run) setQuery({}, run.id);
    view.scope.run = run.id;
    const isPast = attempt > 0 && attempt !== run.attempt;
    const shown = isPast ? (await call("RunService/GetRun", view.scope, signal)).run : run;
    Object.assign(view, { run: shown, attempts: run.attempt, isPast });
  }

  async function showHead() {
    const entries = [...VIEWS].map(([key, { name }]) => [
      name,
      link("runs", view.run.id, { attempt, view: key }),
    ]);
    fill(head, await runSummary(view, signal), tabs(chosen.name, entries));
    setTitle(`${words(view.run.state)}: ${view.run.pipeline}`);
  }

  const concerns = ({ run, parentRun }) => !view.run || run === view.run.id || parentRun === view.run.id;
  const refresh = livePage(page, concerns, async () => {
    await readRun();
    await showHead();
    body ??= chosen.create(view, signal);
    if (!body.element.isConnected) root.append(body.element);
    await body.update();
  });
}
