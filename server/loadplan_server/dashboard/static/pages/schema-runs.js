import { list } from "../lib/api.js";
import { fill, h, setTitle } from "../lib/dom.js";
import { count, number, words } from "../lib/format.js";
import { link } from "../lib/links.js";
import { button, empty, heading, livePage, rowLink, table } from "../parts/blocks.js";
import { badge } from "../parts/states.js";
import { moment } from "../parts/times.js";

const PAGE_RUNS = 100;

export function changeSummary({ revision, nothingToDo, changeCount, appliedCount }) {
  if (!revision) return "";
  if (nothingToDo) return "Nothing to do";
  const partly = appliedCount > 0 && appliedCount < changeCount;
  return partly ? `${number(appliedCount)} of ${number(changeCount)} applied` : count(changeCount, "change");
}

const COLUMNS = {
  Sync: (run) => [rowLink(link("schema", run.id), run.sync), h("span.id", run.id)],
  Type: (run) => words(run.type),
  Status: (run) => badge(run.status),
  "Changes?": changeSummary,
  "Updated?": (run) => moment(run.updateTime),
  "By?": (run) => h("span.muted", run.actor),
};

export function schemaRunsPage(page) {
  const { root, signal, query } = page;
  setTitle("Schema runs");
  const sync = query.get("sync") ?? "";
  const rows = h("div");
  let limit = PAGE_RUNS;
  function showMore() {
    limit += PAGE_RUNS;
    refresh();
  }
  root.append(
    heading(sync ? { trail: [["Schema runs", link("schema")]], title: sync } : { title: "Schema runs" }),
    rows,
  );
  const refresh = livePage(
    page,
    (event) => event.machine === "schema_run",
    async () => {
      const { items, more } = await list(
        "SchemaService/ListSchemaRuns",
        "schemaRuns",
        { sync },
        signal,
        limit,
      );
      const none = empty("No schema runs yet. Make one with ", h("code", "loadplan schema sync FILE"), ".");
      fill(
        rows,
        items.length ? table(COLUMNS, items) : none,
        more && h("div.more", button("Show older runs", showMore)),
      );
    },
  );
}
