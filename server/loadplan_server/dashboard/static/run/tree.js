// The step tree on the screen. Only the rows in sight exist as elements.

import { fill, h } from "../lib/dom.js";
import { duration, number } from "../lib/format.js";
import { everySecond } from "../lib/timing.js";
import { empty } from "../parts/blocks.js";
import { stepRow, timespan } from "./step-row.js";
import { StepRows } from "./step-rows.js";

/** The height of `.step` in run.css. */
const ROW_PX = 32;
/** Firefox cannot lay out an element much taller. Past it, a pixel of scrolling covers more. */
const MAX_HEIGHT_PX = 15_000_000;
const SPARE_ROWS = 8;
const READ_AHEAD_ROWS = 40;

export class StepTree {
  #window = h("div.tree-window");
  #spacer = h("div.tree-spacer", this.#window);
  #scroller = h(
    "div.tree",
    { role: "tree", tabindex: 0, "aria-label": "Steps", "data-key": "t" },
    this.#spacer,
  );
  #axis = h("span.track.axis");
  #note = h("div");
  element = h(
    "div.tree-frame",
    h(
      "div.step.tree-head",
      h("span.what", "Step"),
      h("span.state", "State"),
      h("span.took", "Took"),
      this.#axis,
    ),
    this.#scroller,
    this.#note,
  );

  #options;
  #rows = null;
  #run = null;
  #states;
  /** What the rows were read for. When it changes, they are read afresh. */
  #basis = "";
  /** The rows' elements, with what each was drawn from. */
  #drawn = new Map();
  #selected = "";
  /** The row that the keyboard has moved to, until its step has been read. */
  #wanted = -1;
  #cursor = 0;
  #reading = null;

  /** `onSelect(step)` hears of the user's choices, and `onError()` of rows that could not be read. */
  constructor(options) {
    this.#options = options;
    const scrolled = () => {
      this.#draw();
      this.#readInSight().catch(options.onError);
    };
    this.#scroller.addEventListener("scroll", scrolled);
    this.#scroller.addEventListener("click", (event) => this.#onClick(event));
    this.#scroller.addEventListener("keydown", (event) => this.#onKey(event));
    addEventListener("resize", scrolled, { signal: options.signal });
    everySecond(options.signal, () => this.#run && !this.#run.endTime && this.#draw({ afresh: true }));
  }

  /** Shows a run as it now stands: as a tree or, with `states`, as a list of the steps in them. */
  async update(run, scope, states) {
    const basis = JSON.stringify([run.attempt, run.version, states]);
    const rows = basis === this.#basis ? this.#rows : new StepRows(scope, states, this.#options.signal);
    await rows.refresh();
    if (states !== this.#states) this.#scroller.scrollTop = 0;
    [this.#rows, this.#run, this.#states, this.#basis] = [rows, run, states, basis];
    this.#draw({ afresh: true });
    fill(
      this.#note,
      rows.length === 0 && empty(states ? "No step is in that state." : "This run has no steps."),
      rows.truncated && empty(`These are the first ${number(rows.length)}.`),
    );
  }

  get running() {
    return this.#rows.running;
  }

  /** Marks a step as the chosen one and, if asked, opens the way to it and brings it into sight. */
  async select(path, reveal) {
    this.#selected = path;
    const row = reveal && path ? await this.#rows.reveal(path) : -1;
    this.#draw();
    if (row >= 0) this.#scrollTo((this.#cursor = row), { centre: true });
    await this.#readInSight();
  }

  /** How many pixels of rows one pixel of scrolling covers. */
  get #scale() {
    const rowsPx = this.#rows.length * ROW_PX;
    const { clientHeight } = this.#scroller;
    return rowsPx > MAX_HEIGHT_PX ? (rowsPx - clientHeight) / (MAX_HEIGHT_PX - clientHeight) : 1;
  }

  #sight() {
    const topPx = this.#scroller.scrollTop * this.#scale;
    const heightPx = this.#scroller.clientHeight;
    return {
      topPx,
      heightPx,
      first: Math.floor(topPx / ROW_PX),
      last: Math.floor((topPx + heightPx) / ROW_PX),
    };
  }

  #scrollTo(row, { centre = false } = {}) {
    const { topPx, heightPx } = this.#sight();
    const [highest, lowest] = [row * ROW_PX, (row + 1) * ROW_PX - heightPx];
    if (lowest <= topPx && topPx <= highest) return;
    const nearest = Math.min(highest, Math.max(lowest, topPx));
    this.#scroller.scrollTop = (centre ? (highest + lowest) / 2 : nearest) / this.#scale;
    this.#draw();
  }

  /** One read at a time, so that fast scrolling does not queue up requests for rows long passed. */
  #readInSight() {
    const read = async () => {
      while (this.#rows) {
        const { first, last } = this.#sight();
        if (!(await this.#rows.readRange(first - READ_AHEAD_ROWS, last + READ_AHEAD_ROWS))) break;
        this.#draw();
      }
    };
    return (this.#reading ??= read().finally(() => (this.#reading = null)));
  }

  #draw({ afresh = false } = {}) {
    const rows = this.#rows;
    if (!rows) return;
    this.#spacer.style.height = `${Math.min(rows.length * ROW_PX, MAX_HEIGHT_PX)}px`;
    const { topPx, first, last } = this.#sight();
    const shiftPx = this.#scroller.scrollTop - topPx;
    const [from, to] = [Math.max(0, first - SPARE_ROWS), Math.min(rows.length - 1, last + SPARE_ROWS)];
    const span = timespan(this.#run);
    if (afresh) fill(this.#axis, h("span", "0"), h("span", duration(span.end - span.start)));
    if (this.#wanted >= 0 && this.#wanted < rows.length && rows.at(this.#wanted).step)
      this.#choose(this.#wanted);

    const before = this.#drawn;
    this.#drawn = new Map();
    this.#scroller.removeAttribute("aria-activedescendant");
    for (let row = from; row <= to; row++) {
      const content = rows.at(row);
      const old = before.get(row);
      const element = old?.element ?? h("div", { id: `step-row-${row}` });
      if (afresh || !old || old.step !== content.step || old.open !== content.open) {
        stepRow(element, content, span, Boolean(this.#states));
      }
      const selected = content.step?.path === this.#selected;
      element.ariaSelected = String(selected);
      if (selected) {
        this.#cursor = row;
        this.#scroller.setAttribute("aria-activedescendant", element.id);
      }
      this.#drawn.set(row, { element, ...content });
    }
    for (const [row, { element }] of before) if (!this.#drawn.has(row)) element.remove();
    // The elements that stay are not moved: that would lose a click that is under way on one.
    let next = this.#window.firstChild;
    for (const { element } of this.#drawn.values()) {
      if (element === next) next = next.nextSibling;
      else this.#window.insertBefore(element, next);
    }
    this.#window.style.transform = `translateY(${from * ROW_PX + shiftPx}px)`;
  }

  #choose(row, { pointed = false } = {}) {
    const { step } = this.#rows.at(row);
    [this.#cursor, this.#wanted] = [row, step ? -1 : row];
    if (!step) return;
    this.#selected = step.path;
    this.#options.onSelect(step, { pointed });
  }

  #setOpen(row, open) {
    this.#rows.setOpen(row, open);
    this.#draw();
    this.#readInSight().catch(this.#options.onError);
  }

  #onClick({ target, detail }) {
    const [row, content] = [...this.#drawn].find(([, { element }]) => element.contains(target)) ?? [];
    if (!content?.step) return;
    const onTwisty = target.closest(".twisty") && content.step.childCount > 0;
    if (onTwisty || detail === 2) this.#setOpen(row, !content.open);
    if (!onTwisty) this.#choose(row, { pointed: true });
    this.#draw();
  }

  #onKey(event) {
    if (!this.#rows?.length || event.ctrlKey || event.metaKey || event.altKey) return;
    const row = Math.min(this.#wanted >= 0 ? this.#wanted : this.#cursor, this.#rows.length - 1);
    const { branch, step, open } = this.#rows.at(row);
    const closed = step?.childCount > 0 && !open && !this.#states;
    const pageRows = Math.floor(this.#scroller.clientHeight / ROW_PX);
    const moveTo = (target) => {
      const bounded = Math.max(0, Math.min(this.#rows.length - 1, target));
      this.#choose(bounded);
      this.#scrollTo(bounded);
      this.#draw();
    };
    const down = () => moveTo(this.#selected ? row + 1 : 0);
    const up = () => moveTo(row - 1);
    const toParent = () => branch.parent && moveTo(this.#rows.rowOf(branch.parent, branch.index));
    const action = new Map([
      ["ArrowDown", down],
      ["j", down],
      ["ArrowUp", up],
      ["k", up],
      ["PageDown", () => moveTo(row + pageRows)],
      ["PageUp", () => moveTo(row - pageRows)],
      ["Home", () => moveTo(0)],
      ["End", () => moveTo(Infinity)],
      ["ArrowRight", () => (closed ? this.#setOpen(row, true) : open && down())],
      ["ArrowLeft", () => (open ? this.#setOpen(row, false) : toParent())],
      ["Enter", () => (open || closed) && this.#setOpen(row, closed)],
    ]).get(event.key);
    if (!action) return;
    event.preventDefault();
    action();
  }
}
