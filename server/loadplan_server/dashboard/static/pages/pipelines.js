import { list } from "../lib/api.js";
import { fill, h, setTitle } from "../lib/dom.js";
import { link } from "../lib/links.js";
import { empty, heading, livePage, rowLink, table } from "../parts/blocks.js";
import { badge } from "../parts/states.js";
import { moment } from "../parts/times.js";

export const versionName = ({ version, label }) => (label ? `${version} (${label})` : String(version));

export const schedule = ({ cron, timezone }) => cron && [h("code", cron), " ", h("span.muted", timezone)];

/** A run that a schedule starts moves the schedule's next times on. */
const changesPipelines = (event) => event.machine === "pipeline" || event.actor === "schedule";

const COLUMNS = {
  Pipeline: ({ name, description }) => [rowLink(link("pipelines", name), name), h("span.aside", description)],
  State: ({ state }) => badge(state),
  "Version?": versionName,
  "Schedule?": schedule,
  "Next run": ({ state, nextTimes }) => h("span.stacks", state === "active" && moment(nextTimes[0])),
};

export function pipelinesPage(page) {
  setTitle("Pipelines");
  const rows = h("div");
  page.root.append(heading({ title: "Pipelines" }), rows);
  livePage(page, changesPipelines, async () => {
    const { items } = await list("PipelineService/ListPipelines", "pipelines", {}, page.signal);
    const none = empty(
      "No pipeline has been applied. Apply one with ",
      h("code", "loadplan apply FILE"),
      ".",
    );
    fill(rows, items.length ? table(COLUMNS, items) : none);
  });
}
