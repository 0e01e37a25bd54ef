// The stored events of a run or schema run: what happened, who asked for it, and why.

import { stream } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { link } from "../lib/links.js";
import { button, empty, table } from "./blocks.js";
import { badge } from "./states.js";
import { at } from "./times.js";

const PAGE_EVENTS = 300;

function subject(event, run) {
  const own = event.run === run;
  if (event.machine !== "step") {
    return own ? h("strong", "The run") : h("a", { href: link("runs", event.run) }, event.pipeline);
  }
  const href = link("runs", event.run, { step: event.step, attempt: event.attempt });
  return h("a.path", { href }, !own && `${event.pipeline}: `, event.step);
}

const details = (event) => [
  h(
    "span",
    [event.actor && `by ${event.actor}`, event.reason !== "error" && event.reason].filter(Boolean).join(", "),
  ),
  event.note && h("q", event.note),
  event.error && h("span.excerpt", event.error),
];

/**
 * Gives a function that reads the events that are new since its last call, and returns all as a table.
 * `filter` is that of WatchEvents; of the events that pass it, those that `keep` refuses are left out.
 */
export function eventList({ signal, refresh, filter, keep }) {
  const events = [];
  let limit = PAGE_EVENTS;
  let cursor = {};
  const columns = {
    Time: (event) => at(event.time),
    ...(filter.run && { "Attempt?": (event) => event.attempt, What: (event) => subject(event, filter.run) }),
    Became: (event) => badge(event.toState),
    Details: (event) => h("div.details", details(event)),
  };
  function showMore() {
    limit += PAGE_EVENTS;
    refresh();
  }
  return async () => {
    if (events.length <= limit) {
      const request = { ...filter, ...cursor, storedOnly: true };
      for await (const message of stream("RunService/WatchEvents", request, signal)) {
        events.push(...message.events.filter(keep));
        cursor = { afterSeq: message.seq, history: message.history };
        if (events.length > limit) break;
      }
    }
    if (!events.length) return empty("Nothing has happened yet.");
    const more = events.length > limit && h("div.more", button("Show later events", showMore));
    return [table(columns, events.slice(0, limit)), more];
  };
}
