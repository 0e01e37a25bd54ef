// The first page: what needs attention, then all runs.

import { list } from "../lib/api.js";
import { fill, h, setTitle } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { place, setQuery } from "../lib/links.js";
import { heading, livePage } from "../parts/blocks.js";
import { checkbox } from "../parts/dialog.js";
import { changesRunLists, runList } from "../parts/run-table.js";
import { LIVE_STATES, attention } from "./attention.js";

const ENDED_STATES = ["failed", "succeeded", "stopped", "rolled_back", "rollback_failed", "discarded"];

function filterForm(query, names, onChange) {
  const choices = [
    ["", "Any state"],
    ["live", "Not ended"],
    ...[...ENDED_STATES, ...LIVE_STATES].map((state) => [state, words(state)]),
  ];
  const option = ([value, text]) => h("option", { value, selected: value === query.get("state") }, text);
  function apply(event) {
    event.preventDefault();
    const { pipeline, state, children } = Object.fromEntries(new FormData(event.currentTarget));
    setQuery({ pipeline: pipeline.trim(), state, children });
    onChange();
  }
  return h(
    "form.filters",
    { oninput: apply, onsubmit: apply },
    h("input", {
      name: "pipeline",
      type: "search",
      list: names.id,
      value: query.get("pipeline"),
      placeholder: "Pipeline name",
      autocomplete: "off",
      "aria-label": "Pipeline",
      "data-key": "/",
    }),
    names,
    h("select", { name: "state", "aria-label": "State" }, choices.map(option)),
    checkbox("Child runs too", "children", query.has("children")),
  );
}

function currentFilter() {
  const { query } = place();
  const state = query.get("state");
  return {
    pipeline: query.get("pipeline") ?? "",
    states: state === "live" ? LIVE_STATES : [state].filter(Boolean),
    topLevel: !query.has("children"),
  };
}

function whenEmpty({ pipeline, states }) {
  if (pipeline || states.length) return "No run matches these filters.";
  return ["No runs yet. Start one with ", h("code", "loadplan run FILE"), ", or from a pipeline's page."];
}

export function runsPage(page) {
  const { root, signal, query } = page;
  setTitle("Runs");
  const urgent = h("section.section", { "aria-label": "Needs attention" });
  const names = h("datalist", { id: "pipeline-names" });
  const rows = h("div");
  const readRuns = runList({ signal, refresh: () => refresh(), whenEmpty });
  root.append(
    heading({ title: "Runs" }),
    urgent,
    h(
      "section.section",
      h(
        "div.section-head",
        h("h2", "All runs"),
        filterForm(query, names, () => refresh()),
      ),
      rows,
    ),
  );
  const refresh = livePage(page, changesRunLists, async () => {
    const [{ total, content }, runs] = await Promise.all([attention(signal), readRuns(currentFilter())]);
    setTitle(total ? `(${total}) Runs` : "Runs");
    fill(urgent, content);
    fill(rows, runs);
  });
  // The names are only suggestions: the filter works without them.
  list("PipelineService/ListPipelines", "pipelines", {}, signal).then(
    ({ items }) =>
      fill(
        names,
        items.map(({ name }) => h("option", { value: name })),
      ),
    () => {},
  );
}
