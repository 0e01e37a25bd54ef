// A task's log, followed while the task runs.

import { decodeBytes, stream } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { sleep, whileVisible } from "../lib/timing.js";
import { button, copyButton, download, iconButton, problem, toast } from "../parts/blocks.js";

const TAIL_BYTES = 64 * 1024;
const MAX_SHOWN_CHARACTERS = 500_000;
const RETRY_MS = 2000;
/** Of a browser's six connections, these may follow logs. Further tabs in sight read theirs now and then. */
const FOLLOW_SLOTS = ["loadplan.log.1", "loadplan.log.2"];
const TERMINAL_CODES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

/** Calls `work(follow)`, where `follow` tells whether it may keep a connection. */
async function withSlot(work, [slot, ...others] = FOLLOW_SLOTS) {
  if (!navigator.locks || !slot) return work(!navigator.locks);
  const outcome = await navigator.locks.request(slot, { ifAvailable: true }, (lock) => lock && work(true));
  return outcome ?? withSlot(work, others);
}

/** The log's text in parts, with a line before each try but the first. */
async function* logText(request, signal) {
  let decoder = null;
  let tryId = null;
  for await (const part of stream("RunService/StreamLogs", request, signal)) {
    if (part.step !== request.step) continue;
    if (part.tryId !== tryId) {
      if (decoder) yield `\n──── next try, in attempt ${part.attempt} ────\n`;
      [decoder, tryId] = [new TextDecoder(), part.tryId];
    }
    yield decoder.decode(decodeBytes(part.data), { stream: true });
  }
}

async function save(request, signal) {
  const parts = [];
  for await (const text of logText(request, signal)) parts.push(text);
  download(`${request.run}-${request.step}.log`, parts);
}

/** The log of a step's last try or, on request, of all its tries in all attempts. */
export function logView(run, step, signal) {
  const output = h("pre.code.log", { tabindex: 0, role: "log", "aria-label": "Log", "aria-live": "off" });
  const trouble = h("div");
  const everything = { run, step: step.path };
  let request = { ...everything, attempt: step.attempt, tailBytes: TAIL_BYTES };
  let reader = new AbortController();
  let text = "";
  let frame = 0;

  function paint() {
    frame = 0;
    const atEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 24;
    const shown = text.replace(TERMINAL_CODES, "");
    const node = output.firstChild;
    // Appending keeps the reader's selection.
    if (node && shown.startsWith(node.data)) node.appendData(shown.slice(node.length));
    else output.textContent = shown;
    if (atEnd) output.scrollTop = output.scrollHeight;
  }

  /** Tells whether the log is complete. */
  async function read(follow, sight) {
    let received = "";
    for await (const part of logText({ ...request, follow }, sight)) {
      received += part;
      if (received.length > MAX_SHOWN_CHARACTERS) {
        received = `──── earlier lines are in the download ────\n${received.slice(-MAX_SHOWN_CHARACTERS / 2)}`;
      }
      text = received;
      frame ||= requestAnimationFrame(paint);
    }
    return follow || Boolean(step.endTime);
  }

  function begin() {
    reader.abort();
    const own = (reader = new AbortController());
    output.ariaBusy = "true";
    whileVisible(AbortSignal.any([signal, own.signal]), async (sight) => {
      for (; !sight.aborted; await sleep(RETRY_MS, sight)) {
        try {
          if (!(await (step.endTime ? read(false, sight) : withSlot((follow) => read(follow, sight)))))
            continue;
        } catch (error) {
          if (sight.aborted || error.code === "UNAVAILABLE") continue;
          fill(trouble, problem(error));
        }
        output.ariaBusy = "false";
        own.abort();
      }
    });
  }

  function showEverything({ currentTarget }) {
    request = everything;
    output.focus();
    currentTarget.remove();
    begin();
  }

  begin();
  const tools = [
    button("Show all tries in full", showEverything, { style: "quiet" }),
    iconButton("Download the log", "download", () =>
      save(everything, signal).catch((error) => toast(error.message)),
    ),
    copyButton("Copy: Log", () => output.textContent),
  ];
  return h("div.block", h("div.block-head", h("h3", "Log"), tools), trouble, output);
}
