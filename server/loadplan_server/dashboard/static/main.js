// Signs in, then shows the page that the address names.

import { onSignedOut } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { listenForKeys } from "./lib/keys.js";
import { place, setQuery } from "./lib/links.js";
import { keepLive } from "./lib/live.js";
import { identify, signIn } from "./lib/session.js";
import { pipelinePage } from "./pages/pipeline.js";
import { pipelinesPage } from "./pages/pipelines.js";
import { runPage } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";
import { schemaRunPage } from "./pages/schema-run.js";
import { schemaRunsPage } from "./pages/schema-runs.js";
import { signInPage } from "./pages/sign-in.js";
import { showBar } from "./parts/bar.js";
import { empty, problem } from "./parts/blocks.js";

/** For each section, the page that lists its things and the page of one of them. */
const SECTIONS = new Map([
  ["runs", [runsPage, runPage]],
  ["pipelines", [pipelinesPage, pipelinePage]],
  ["schema", [schemaRunsPage, schemaRunPage]],
]);

const main = document.getElementById("page");
let shown = new AbortController();
let session = null;

/** Ends the page that is shown, and gives the next one its element and its lifetime. */
function nextPage() {
  shown.abort();
  shown = new AbortController();
  const root = h("div.page");
  main.replaceChildren(root);
  document.querySelector("dialog")?.close();
  return { root, signal: shown.signal };
}

function askForToken(why) {
  session?.abort();
  session = null;
  showBar(null);
  signInPage({ ...nextPage(), why, onSignedIn: route });
}

async function route() {
  const { section, id, query } = place();
  const page = nextPage();
  const ticket = query.get("ticket");
  try {
    if (ticket) {
      setQuery({ ticket: null });
      await signIn({ ticket }).catch((error) => identify().catch(() => Promise.reject(error)));
    }
    if (ticket || !session) await identify();
  } catch (error) {
    if (error.code === "UNAUTHENTICATED") askForToken(ticket ? error.message : "");
    else page.root.append(problem(error));
    return;
  }
  if (page.signal.aborted) return;
  if (!session) {
    session = new AbortController();
    keepLive(session.signal);
  }
  showBar(section);
  const show = SECTIONS.get(section)?.[id ? 1 : 0];
  if (show) show({ ...page, id, query });
  else page.root.append(empty("There is no such page."));
}

onSignedOut(() => session && askForToken("You are signed out."));
addEventListener("hashchange", () => {
  main.focus();
  scrollTo(0, 0);
  route();
});
listenForKeys();
route();
