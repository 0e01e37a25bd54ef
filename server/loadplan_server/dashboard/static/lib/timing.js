/** Resolves after a time, or as soon as the signal aborts. */
export function sleep(ms, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", wake);
  });
}

/** Runs `work(signal)` each time the tab comes into sight, and aborts it when the tab is hidden. */
export function whileVisible(signal, work) {
  let sight = null;
  const update = () => {
    sight?.abort();
    if (document.hidden || signal.aborted) return;
    sight = new AbortController();
    work(sight.signal);
  };
  document.addEventListener("visibilitychange", update, { signal });
  signal.addEventListener("abort", update);
  update();
}

export function everySecond(signal, work) {
  whileVisible(signal, async (sight) => {
    for (; !sight.aborted; await sleep(1000, sight)) work();
  });
}
