// One pipeline: its structure, runs, versions and source, and the form that starts it.

import { call, pages } from "../lib/api.js";
import { fill, h, setTitle } from "../lib/dom.js";
import { number, valueText } from "../lib/format.js";
import { link } from "../lib/links.js";
import { hasRole } from "../lib/session.js";
import {
  banner,
  button,
  codeBlock,
  facts,
  heading,
  livePage,
  rowLink,
  section,
  table,
  tabs,
} from "../parts/blocks.js";
import { command, noteField } from "../parts/dialog.js";
import { runList } from "../parts/run-table.js";
import { badge } from "../parts/states.js";
import { moment } from "../parts/times.js";
import { variableFields } from "../parts/variables.js";
import { schedule, versionName } from "./pipelines.js";

const MAX_OUTLINE_STEPS = 2000;
const VIEWS = ["Structure", "Runs", "Versions", "Source"];

async function readVersion(name, version, signal) {
  let whole = null;
  for await (const page of pages("PipelineService/GetPipeline", { name, version }, signal)) {
    whole = whole ? { ...whole, steps: whole.steps.concat(page.steps), text: whole.text + page.text } : page;
  }
  return whole;
}

function start({ pipeline, vars }) {
  const { fields, values } = variableFields(vars);
  command({
    title: `Start ${pipeline.name}`,
    content: [
      pipeline.state === "paused" && h("p", "The pipeline is paused, so the run will wait in the queue."),
      fields.length ? fields : h("p", "This pipeline has no variables."),
    ],
    verb: "Start",
    method: "RunService/StartRun",
    request: () => ({ pipeline: pipeline.name, vars: values() }),
    done: "Started",
    onDone: ({ run }) => location.assign(link("runs", run.id)),
  });
}

function change(name, verb, done, effect) {
  command({
    title: `${verb} ${name}`,
    content: [h("p", effect), noteField()],
    verb,
    method: `PipelineService/${verb}Pipeline`,
    request: ({ note }) => ({ name, note: note.value }),
    done,
  });
}

function actions({ name, state }, onStart) {
  if (!hasRole("operator") || state === "retired") return [];
  const pause = () =>
    change(name, "Pause", "Paused", "Its schedule stops firing, and new runs wait in the queue.");
  const resume = () => change(name, "Resume", "Resumed", "Its schedule fires again, and queued runs start.");
  return [
    state === "active" ? button("Pause", pause, { shape: "pause", key: "p" }) : button("Resume", resume),
    button("Start a run", onStart, { shape: "play", style: "primary", key: "r" }),
  ];
}

function outlineRow({ path, kind, depth, description, settings }) {
  const row = h(
    "li",
    h("span.name", /(@[^/]+\/)?[^/]+$/.exec(path)[0]),
    h("span.kind", kind),
    settings.map((setting) => h("code", setting)),
    description && h("span.aside", description),
  );
  row.style.setProperty("--depth", depth);
  return row;
}

function structure({ pipeline, vars, steps }) {
  const variable = {
    Name: ({ name, description }) => [h("span.mono", name), h("span.aside", description)],
    Type: ({ type }) => type,
    Default: ({ defaultJson }) =>
      defaultJson === undefined ? h("span.muted", "required") : h("span.mono.wraps", valueText(defaultJson)),
  };
  const left = steps.length - MAX_OUTLINE_STEPS;
  const upcoming = pipeline.state === "active" ? pipeline.nextTimes : [];
  return h(
    "div.columns",
    section(
      "Steps",
      h("ol.card.outline", steps.slice(0, MAX_OUTLINE_STEPS).map(outlineRow)),
      left > 0 && h("p.muted", `And ${number(left)} more, which the source shows.`),
    ),
    h(
      "div.stack",
      upcoming.length > 0 &&
        section(
          "Next runs",
          h(
            "ol.card.times",
            upcoming.map((time) => h("li", moment(time))),
          ),
        ),
      vars.length > 0 && section("Variables", table(variable, vars)),
    ),
  );
}

function versionTable({ pipeline, versions }) {
  const columns = {
    Version: (each) => [
      rowLink(link("pipelines", pipeline.name, { version: each.version }), versionName(each)),
      " ",
      each.version === pipeline.version && badge("active", "Current"),
    ],
    Applied: ({ createTime }) => h("span.stacks", moment(createTime)),
    By: ({ actor }) => actor,
  };
  return table(columns, versions);
}

export function pipelinePage(page) {
  const { root, signal, id: name, query } = page;
  setTitle(name);
  const version = query.get("version") ?? "";
  const view = VIEWS.find((each) => each.toLowerCase() === query.get("view")) ?? VIEWS[0];
  const [head, body] = [h("div.stack"), h("div")];
  const readRuns = runList({
    signal,
    refresh: () => refresh(),
    whenEmpty: () => "This pipeline has not run yet.",
  });
  const views = {
    Structure: structure,
    Runs: () => readRuns({ pipeline: name }),
    Versions: versionTable,
    Source: ({ text }) => h("div.source", codeBlock("YAML, with passwords masked", text)),
  };
  let current = null;
  root.append(head, body);

  const concerns = (event) => event.pipeline === name && event.machine !== "step";
  const refresh = livePage(page, concerns, async () => {
    const shown = await readVersion(name, version, signal);
    current = version ? await call("PipelineService/GetPipeline", { name }, signal) : shown;
    const { pipeline } = current;
    const older = version && ![String(pipeline.version), pipeline.label].includes(version);
    fill(
      head,
      heading({
        trail: [["Pipelines", link("pipelines")]],
        title: name,
        beside: badge(pipeline.state),
        actions: !older && actions(pipeline, () => start(current)),
      }),
      pipeline.description && h("p.description", pipeline.description),
      facts({ "Current version": versionName(pipeline), Schedule: schedule(pipeline) }),
      older &&
        banner(
          "queued",
          `This is version ${version}`,
          h("a", { href: link("pipelines", name) }, "Show the current one"),
        ),
      tabs(
        view,
        VIEWS.map((each) => [each, link("pipelines", name, { version, view: each.toLowerCase() })]),
      ),
    );
    fill(body, await views[view]({ ...shown, pipeline }));
  });
}
