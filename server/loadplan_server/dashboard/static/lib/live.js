// Keeps pages up to date. Events only tell a page that it is stale; it then reads a fresh snapshot.
//
// A browser allows six connections to a server, over all its tabs. So of the tabs in sight only one
// holds the event stream, and passes on what it hears; a hidden tab holds nothing.

import { stream } from "./api.js";
import { sleep, whileVisible } from "./timing.js";

const RETRY_MS = 1000;
const MIN_REFRESH_GAP_MS = 250;
/** Past this many events in a second, the stream is dropped for a while, to spare the engine. */
const BURST_EVENTS = 200;

const otherTabs = new BroadcastChannel("loadplan.events");
const listeners = new Set();

/** News is `{online, events}`. Without `events`, anything may have changed. */
function hear(news) {
  document.getElementById("offline").hidden = news.online;
  document.body.dataset.connection = news.online ? "live" : "lost";
  if (news.online) for (const listener of listeners) listener(news.events);
}

function announce(news) {
  hear(news);
  otherTabs.postMessage(news);
}

async function relayEvents(signal) {
  let second = null;
  try {
    for await (const { events } of stream("RunService/WatchEvents", { liveOnly: true }, signal)) {
      announce({ online: true, events: second ? events : undefined });
      if (!second || Date.now() - second.start > 1000) second = { start: Date.now(), events: 0 };
      second.events += events.length;
      if (second.events > BURST_EVENTS) return;
    }
  } catch {
    if (!signal.aborted) announce({ online: false });
  }
}

export function keepLive(signal) {
  hear({ online: true, events: [] });
  otherTabs.addEventListener("message", ({ data }) => hear(data), { signal });
  whileVisible(signal, (sight) => {
    const lead = async () => {
      for (; !sight.aborted; await sleep(RETRY_MS, sight)) await relayEvents(sight);
    };
    // Browsers offer locks only over HTTPS and on loopback. Elsewhere each tab in sight has its own stream.
    if (navigator.locks) navigator.locks.request("loadplan.events", { signal: sight }, lead).catch(() => {});
    else lead();
  });
}

/**
 * Calls `load` now, and again after each event that `concerns` the page: one call at a time, and never
 * for more than a fifth of the time. Returns a function that asks for another call.
 */
export function keepFresh({ signal, concerns, load, onError }) {
  let stale = false;
  let busy = false;
  let loaded = false;
  async function refresh() {
    stale = true;
    if (busy) return;
    busy = true;
    while (stale && !signal.aborted && !(loaded && document.hidden)) {
      stale = false;
      const start = performance.now();
      let gapMs = MIN_REFRESH_GAP_MS;
      try {
        await load();
        loaded = true;
        onError(null);
        gapMs = Math.max(gapMs, 4 * (performance.now() - start));
      } catch (error) {
        if (signal.aborted) break;
        const passing = error.code === "UNAVAILABLE";
        if (!passing || !loaded) onError(error);
        if (passing) [stale, gapMs] = [true, RETRY_MS];
      }
      await sleep(Math.min(gapMs, 2000), signal);
    }
    busy = false;
  }
  const listener = (events) => (!events || events.some(concerns)) && refresh();
  listeners.add(listener);
  signal.addEventListener("abort", () => listeners.delete(listener));
  document.addEventListener("visibilitychange", refresh, { signal });
  refresh();
  return refresh;
}
