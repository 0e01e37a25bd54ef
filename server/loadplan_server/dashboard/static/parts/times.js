// Times on the page. Those that depend on the present keep themselves current.

import { h } from "../lib/dom.js";
import { distance, duration, fullTime, shortTime } from "../lib/format.js";
import { everySecond } from "../lib/timing.js";

const TICKING = {
  distance,
  elapsed: (instant) => duration(Date.now() - Date.parse(instant)),
};

const time = (instant, text, ticks) =>
  h("time", { datetime: instant, title: fullTime(instant), "data-ticks": ticks }, text);

export const at = (instant) => instant && time(instant, shortTime(instant));

export const fromNow = (instant) => instant && time(instant, distance(instant), "distance");

export const moment = (instant) => instant && [at(instant), " ", h("span.muted.relative", fromNow(instant))];

/** How long a run or step took, or has taken so far. */
export function took({ startTime, endTime }) {
  if (!startTime) return "";
  if (endTime) return duration(Date.parse(endTime) - Date.parse(startTime));
  return time(startTime, TICKING.elapsed(startTime), "elapsed");
}

everySecond(new AbortController().signal, () => {
  for (const element of document.querySelectorAll("time[data-ticks]")) {
    const text = TICKING[element.dataset.ticks](element.dateTime);
    if (element.textContent !== text) element.textContent = text;
  }
});
