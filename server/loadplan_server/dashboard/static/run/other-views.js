// A run's history, child runs and variables. Each view gives its element, and the function that updates it.

import { decodeBytes, pages } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { valueText } from "../lib/format.js";
import { link, place } from "../lib/links.js";
import { button, download, empty, table, toast } from "../parts/blocks.js";
import { eventList } from "../parts/history.js";
import { runList } from "../parts/run-table.js";

function simpleView(content) {
  const element = h("div.stack");
  return { element, update: async () => fill(element, await content()) };
}

export function historyView(view, signal) {
  const { id } = view.run;
  const brief = place().query.has("brief");
  const filter = { run: id, machines: brief ? ["run"] : [] };
  // The root, and the groups that hold handler and undo steps, only repeat what their owners say.
  const keep = (event) => event.machine !== "step" || !/^$|(^|\/)@[^/]*$/.test(event.step);
  const readEvents = eventList({ signal, refresh: view.refresh, filter, keep });
  const other = link("runs", id, { view: "history", brief: !brief && "on" });
  const switcher = () =>
    h("p", h("a", { href: other }, brief ? "Show the steps' events too" : "Leave out the steps' events"));
  return simpleView(async () => [switcher(), await readEvents()]);
}

export function childRunsView(view, signal) {
  const readRuns = runList({
    signal,
    refresh: view.refresh,
    whenEmpty: () => "This run has started no other run.",
  });
  return simpleView(() => readRuns({ parentRun: view.run.id }));
}

export function variablesView(view, signal) {
  async function save(name) {
    const parts = [];
    for await (const { json } of pages("RunService/GetVariable", { ...view.scope, name }, signal)) {
      parts.push(decodeBytes(json));
    }
    download(`${name}.json`, parts);
  }
  const columns = {
    Name: (name) => h("span.mono", name),
    Value: (name) =>
      Object.hasOwn(view.run.vars, name)
        ? h("div.mono.wraps.value", valueText(view.run.vars[name]))
        : button("Too large to show: download it", () => save(name).catch((error) => toast(error.message))),
  };
  return simpleView(() => {
    const names = [...Object.keys(view.run.vars), ...view.run.omittedVars].sort();
    return names.length ? table(columns, names) : empty("This run has no variables.");
  });
}
