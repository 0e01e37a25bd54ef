// The bar at the top: sections, the connection, the theme, help and the session.

import { fill, h } from "../lib/dom.js";
import { link } from "../lib/links.js";
import { me, signOut } from "../lib/session.js";
import { iconButton, toast } from "./blocks.js";
import { openDialog } from "./dialog.js";

const SECTIONS = { runs: "Runs", pipelines: "Pipelines", schema: "Schema" };

const SHORTCUTS = [
  ["g r", "Go to the runs"],
  ["g p", "Go to the pipelines"],
  ["g s", "Go to the schema runs"],
  ["j k", "Next and previous row; Enter opens it"],
  ["/", "Filter, or go to a step"],
  ["1 2 3 4", "Switch between a page's views"],
  ["t", "Into the step tree"],
  ["↑ ↓ ← →", "Move in the tree, and close or open a group"],
  ["r", "Restart or resume the run; start a pipeline"],
  ["s", "Skip the chosen step"],
  ["b", "Roll the run back"],
  ["p", "Pause"],
  ["x", "Stop the run"],
  ["a", "Approve"],
  ["Esc", "Close a dialog"],
];

function showHelp() {
  const row = ([keys, meaning]) => [
    h(
      "dt",
      keys.split(" ").map((key) => h("kbd", key)),
    ),
    h("dd", meaning),
  ];
  openDialog("Keyboard shortcuts", [
    h("dl.shortcuts", SHORTCUTS.map(row)),
    h("p.muted", `No key changes anything without asking first. This is loadplan ${me.version}.`),
  ]);
}

/** Switches between light and dark. Choosing the system's own theme goes back to following it. */
function switchTheme() {
  const { style } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (style.colorScheme || system) === "dark" ? "light" : "dark";
  style.colorScheme = next === system ? "" : next;
  localStorage.setItem("loadplan.theme", style.colorScheme);
}

/** `current` is the section that is shown, or null when nobody is signed in. */
export function showBar(current) {
  const brand = h("a.brand", { href: link("runs") }, h("img", { src: "icon.svg", alt: "loadplan" }));
  brand.append(h("span.wide-only", { "aria-hidden": "true" }, "loadplan"));
  const entry = ([section, name]) =>
    h(
      "a",
      { href: link(section), "aria-current": section === current && "page", "data-key": `g ${section[0]}` },
      name,
    );
  fill(
    document.getElementById("bar"),
    brand,
    current && h("nav", { "aria-label": "Sections" }, Object.entries(SECTIONS).map(entry)),
    h(
      "div.bar-end",
      current && h("span.connection.wide-only", h("span.when-live", "Live"), h("span.when-lost", "Offline")),
      current && h("span.who.wide-only", me.name, " ", h("span.muted", me.role)),
      current && h("span.wide-only", iconButton("Keyboard shortcuts", "keyboard", showHelp, "?")),
      iconButton("Switch between light and dark", "theme", switchTheme),
      current && iconButton("Sign out", "leave", () => signOut().catch((error) => toast(error.message))),
    ),
  );
}
