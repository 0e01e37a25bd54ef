// Calls the gRPC services through the HTTP bridge.

export const SESSION_KEY = "loadplan.session";
/** Three of the server's keep-alives. A connection can die silently, as when a laptop sleeps. */
const SILENCE_MS = 45_000;

/** A refusal by the server, or a failure to reach it. `code` is a gRPC code's name. */
export class ApiError extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

const unreachable = () => new ApiError({ code: "UNAVAILABLE", message: "The server cannot be reached." });
let signedOut = () => {};

export function onSignedOut(listener) {
  signedOut = listener;
  addEventListener("storage", (change) => change.key === SESSION_KEY && !change.newValue && listener());
}

function refusal(status) {
  if (status.code === "UNAUTHENTICATED") signedOut();
  return new ApiError(status);
}

/** Gives a broken connection the same form as a refusal. An abort stays what it is. */
const reaching = (promise) =>
  promise.catch((error) => Promise.reject(error.name === "AbortError" ? error : unreachable()));

export async function send(path, { method = "POST", body = {}, signal } = {}) {
  const headers = {
    "Content-Type": "application/json",
    "Loadplan-Session-Key": localStorage.getItem(SESSION_KEY) ?? "",
  };
  const response = await reaching(fetch(path, { method, headers, signal, body: JSON.stringify(body) }));
  if (response.ok) return response;
  throw refusal(await reaching(response.json()));
}

/** Calls a unary method, named as "RunService/GetRun". */
export async function call(method, request, signal) {
  const response = await send(`api/loadplan.v1.${method}`, { body: request, signal });
  return reaching(response.json());
}

/** Every page of a paged method. */
export async function* pages(method, request, signal) {
  let pageToken = "";
  do {
    const page = await call(method, { ...request, pageToken }, signal);
    yield page;
    pageToken = page.nextPageToken;
  } while (pageToken);
}

/** The first `limit` items of a paged list, and whether it has more. */
export async function list(method, field, request, signal, limit = Infinity) {
  const items = [];
  for await (const page of pages(method, { ...request, pageSize: Math.min(limit, 500) }, signal)) {
    items.push(...page[field]);
    if (items.length >= limit) return { items, more: Boolean(page.nextPageToken) };
  }
  return { items, more: false };
}

/** The messages of a streaming method. Leaving the loop closes the connection. */
export async function* stream(method, request, signal) {
  const response = await send(`api/loadplan.v1.${method}`, { body: request, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const hangUp = () => reader.cancel().catch(() => {});
  let unfinished = "";
  try {
    for (;;) {
      const watchdog = setTimeout(hangUp, SILENCE_MS);
      const { done, value } = await reaching(reader.read()).finally(() => clearTimeout(watchdog));
      if (done) throw unreachable();
      const events = (unfinished + value).split("\n\n");
      unfinished = events.pop();
      for (const event of events.filter((text) => !text.startsWith(":"))) {
        const [, name, data] = /^event: (\w+)\ndata: (.*)$/s.exec(event);
        if (name === "end") return;
        if (name === "error") throw refusal(JSON.parse(data));
        yield JSON.parse(data);
      }
    }
  } finally {
    hangUp();
  }
}

/** The bytes of a `bytes` field. */
export const decodeBytes = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
