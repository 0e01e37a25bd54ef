// One schema run: its change log for review, and the commands that carry it on.

import { call, pages } from "../lib/api.js";
import { fill, h, setTitle } from "../lib/dom.js";
import { count, number, words } from "../lib/format.js";
import { link, setQuery } from "../lib/links.js";
import { hasRole } from "../lib/session.js";
import { everySecond } from "../lib/timing.js";
import {
  banner,
  button,
  codeBlock,
  download,
  empty,
  facts,
  heading,
  livePage,
  section,
  tabs,
  toast,
} from "../parts/blocks.js";
import { command, noteField } from "../parts/dialog.js";
import { eventList } from "../parts/history.js";
import { badge } from "../parts/states.js";
import { moment } from "../parts/times.js";
import { changeSummary } from "./schema-runs.js";

const COMMANDS = {
  discard: (run) => ({
    verb: "Discard",
    content: [h("p", "The run is closed. It has changed nothing."), noteField()],
    method: "SchemaService/DiscardSchemaRun",
    request: ({ note }) => ({ id: run.id, note: note.value }),
    done: "Discarded",
  }),
  rollback: () => ({
    verb: "Roll back",
    content: h(
      "p",
      "This makes a rollback run and computes its change log. Nothing changes until you execute that.",
    ),
    method: "SchemaService/RollbackSchemaRun",
    done: "The rollback run was made",
    onDone: ({ schemaRun }) => location.assign(link("schema", schemaRun.id)),
  }),
  process: () => ({
    verb: "Process",
    content: h("p", "This computes the change log against the live target. It changes no database."),
    method: "SchemaService/ProcessSchemaRun",
    done: "Processing",
  }),
  execute: (run) => ({
    verb: "Execute",
    danger: true,
    content: h(
      "p",
      `This applies ${count(run.changeCount - run.appliedCount, "change")} to `,
      h("span.path", run.target),
      run.stagingCount > 0 && `, and runs ${count(run.stagingCount, "staging script")}`,
      ".",
    ),
    method: "SchemaService/ExecuteSchemaRun",
    request: () => ({ id: run.id, expectedRevision: run.revision }),
    done: "Executing",
  }),
};

/** `current()` gives the run whose change log is on the screen at the time of the click. */
function buttons(current, refresh) {
  const { allowed } = current();
  const offered = hasRole("admin") ? Object.keys(COMMANDS).filter((name) => allowed.includes(name)) : [];
  return offered.map((name) => {
    const open = () => {
      const run = current();
      const dialog = COMMANDS[name](run);
      const title = `${dialog.verb} the ${run.type} run of ${run.sync}`;
      command({ title, request: () => ({ id: run.id }), onDone: refresh, ...dialog });
    };
    const leads = name === "execute" || (name === "process" && !allowed.includes("execute"));
    return button(COMMANDS[name](current()).verb, open, { style: leads ? "primary" : "plain" });
  });
}

function changeRow(change) {
  const state = change.applied ? badge("succeeded", "Applied") : badge("pending", "Not applied");
  const sql = h("div.stack");
  // The statements are laid out only when asked for: a change log can have thousands.
  const ontoggle = () =>
    fill(sql, codeBlock("SQL", change.sql), change.reversal && codeBlock("Reversal", change.reversal));
  return h("details.change", { ontoggle }, h("summary", h("span.summary", change.summary), state), sql);
}

async function saveScript({ id }, signal) {
  const parts = [];
  for await (const { text } of pages("SchemaService/GetSchemaScript", { id }, signal)) parts.push(text);
  download(`${id}.sql`, parts);
}

async function changeLog(run, signal) {
  if (!run.revision) return empty("It has no change log yet.");
  const [changes, staging, notes] = [[], [], []];
  for await (const page of pages("SchemaService/ListSchemaChanges", { id: run.id }, signal)) {
    changes.push(...page.changes);
    staging.push(...page.staging);
    notes.push(...page.notes);
  }
  const save = () => saveScript(run, signal).catch((error) => toast(error.message));
  const unapplied = [...changes, ...staging].some((change) => !change.applied);
  return [
    h(
      "section.section",
      h(
        "div.section-head",
        h("h2", "Changes to the target"),
        unapplied && button("Download the SQL", save, { shape: "download" }),
      ),
      changes.length ? h("div.card", changes.map(changeRow)) : empty("None."),
    ),
    notes.length > 0 &&
      section(
        "Worth knowing",
        h(
          "ul.card.notes",
          notes.map((note) => h("li", note)),
        ),
      ),
    staging.length > 0 && section("Staging scripts", h("div.card", staging.map(changeRow))),
  ];
}

function notices({ work, error }) {
  const log = work && h("a.button", { href: link("runs", work.run) }, "Open its log");
  if (work && !work.ended) {
    const progress = work.total > 0 && [
      h("progress", { value: work.done, max: work.total }),
      ` ${number(work.done)} of ${number(work.total)}`,
    ];
    return banner(
      "running",
      work.doing ? `${work.doing[0].toUpperCase()}${work.doing.slice(1)}` : "Working",
      h("p", progress),
      log,
    );
  }
  return error && banner("failed", work?.refused ? "Refused" : "Failed", h("p.mono.wraps", error), log);
}

function summary(run, actions) {
  const other = (id) => id && h("a.mono", { href: link("schema", id) }, id);
  return [
    heading({
      trail: [["Schema runs", link("schema")], [run.sync, link("schema", "", { sync: run.sync })], [run.id]],
      title: `${words(run.type)} run of ${run.sync}`,
      beside: badge(run.status),
      actions,
    }),
    facts({
      Updated: moment(run.updateTime),
      By: run.actor,
      Source: h("span.mono", run.source),
      Target: h("span.mono", run.target),
      Changes: changeSummary(run),
      Reverts: other(run.reverts),
      "Reverted by": other(run.revertedBy),
    }),
    notices(run),
  ];
}

export function schemaRunPage(page) {
  const { root, signal, query } = page;
  setTitle(page.id);
  const inHistory = query.get("view") === "history";
  const [head, body] = [h("div.stack"), h("div.stack")];
  let shown = { id: page.id };
  let readEvents = null;
  let logged = "";
  root.append(head, body);

  async function showBody(run) {
    if (inHistory) {
      const filter = { pipeline: run.sync, machines: ["schema_run"] };
      readEvents ??= eventList({ signal, refresh, filter, keep: (event) => event.run === run.id });
      fill(body, await readEvents());
      return;
    }
    const key = JSON.stringify([run.revision, run.appliedCount, run.status]);
    // Not `fill`: a new change log may look the same and yet hold other statements.
    if (key !== logged) body.replaceChildren(h("div.stack", await changeLog(run, signal)));
    logged = key;
  }

  const concerns = (event) =>
    event.run === shown.id || event.run === shown.work?.run || event.machine === "schema_run";
  const refresh = livePage(page, concerns, async () => {
    const { schemaRun: run } = await call("SchemaService/GetSchemaRun", { id: shown.id }, signal);
    if (run.id !== shown.id) setQuery({}, run.id);
    await showBody(run);
    shown = run;
    const views = [
      ["Change log", link("schema", run.id)],
      ["History", link("schema", run.id, { view: "history" })],
    ];
    fill(
      head,
      summary(
        run,
        buttons(() => shown, refresh),
      ),
      tabs(views[Number(inHistory)][0], views),
    );
    setTitle(`${words(run.status)}: ${run.sync}`);
  });
  // Progress makes no events.
  everySecond(signal, () => shown.work && !shown.work.ended && refresh());
}
