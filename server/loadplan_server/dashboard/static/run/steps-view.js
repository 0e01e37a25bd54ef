// The tree beside the panel, and which step is chosen.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { place, setQuery } from "../lib/links.js";
import { isGroup } from "./kinds.js";
import { stepPanel } from "./step-panel.js";
import { StepTree } from "./tree.js";

const FILTERS = new Map([
  ["", { label: "All steps" }],
  ["failed", { label: "Failed", states: ["failed", "undo_failed", "ignored"] }],
  ["running", { label: "Running", states: ["running", "undoing"] }],
  ["waiting", { label: "Waiting", states: ["waiting"] }],
  ["skipped", { label: "Skipped", states: ["skipped"] }],
]);

/** Gives the view's element, and the function that brings it up to date with `view.run`. */
export function stepsView(view, signal) {
  const panel = stepPanel(view, signal);
  const tree = new StepTree({ signal, onSelect, onError: view.refresh });
  const chosen = () => place().query.get("step") ?? "";
  let shown = "";
  let revealed = null;

  function onSelect(step, { pointed }) {
    shown = revealed = step.path;
    setQuery({ step: step.path });
    panel.show(step);
    if (pointed) bringPanel(step);
  }

  /** On a narrow screen the panel is below the tree, and out of sight. */
  function bringPanel(step) {
    const below = panel.element.offsetTop > tree.element.offsetTop;
    if (below && !isGroup(step)) panel.element.scrollIntoView({ behavior: "smooth" });
  }

  async function update() {
    const { run, scope } = view;
    await tree.update(run, scope, FILTERS.get(place().query.get("show"))?.states);
    const choice = chosen();
    const notable = choice || run.failure?.step || run.approvals[0];
    // With nothing more notable, the panel follows a task that is running.
    const path = notable || (tree.running.includes(shown) ? shown : (tree.running[0] ?? shown));
    const [step] = path
      ? (await call("RunService/ListSteps", { ...scope, paths: [path] }, signal)).steps
      : [];
    // The user may have chosen another meanwhile.
    const overtaken = chosen() !== choice;
    if (!overtaken) {
      shown = path;
      panel.show(step, path ? `This run has no step “${path}”.` : undefined);
    }
    const reveal = !overtaken && path !== revealed && (Boolean(notable) || revealed === null);
    if (reveal) revealed = path;
    if (reveal && choice && step) bringPanel(step);
    await tree.select(shown, reveal);
  }

  function change(query) {
    revealed = null;
    setQuery(query);
    view.refresh();
  }

  const finder = h("input", {
    type: "search",
    placeholder: "Go to a step's path",
    "aria-label": "Go to step",
    "data-key": "/",
  });
  const option = ([value, { label }]) =>
    h("option", { value, selected: value === place().query.get("show") }, label);
  const filter = h(
    "select",
    { "aria-label": "Show", onchange: () => change({ show: filter.value }) },
    [...FILTERS].map(option),
  );
  function onsubmit(event) {
    event.preventDefault();
    change({ step: finder.value.trim() });
  }
  const tools = h("form.filters.tree-tools", { onsubmit }, finder, filter);
  return { element: h("div.steps", h("section.card.tree-card", tools, tree.element), panel.element), update };
}
