// A run's step tree as numbered rows, of which only those in sight need to have been read.
//
// A small run is read whole. A large one is read in blocks of siblings, by parent and offset, so the
// work depends on what is on the screen and not on the size of the run.

import { call, list } from "../lib/api.js";
import { isGroup } from "./kinds.js";

const WHOLE_RUN_STEPS = 300;
const BLOCK_STEPS = 100;
const MAX_MATCHES = 1000;
/** A finished group with more children than this starts closed: it is rarely what one came for. */
const QUIET_GROUP_STEPS = 12;

/** The children of an open step, or of the root. */
class Branch {
  steps = new Map();
  /** For each block, the generation in which it was read. */
  blocks = new Map();
  /** The branches of the open children, by index. */
  open = new Map();

  constructor(path, total, parent = null, index = 0) {
    Object.assign(this, { path, total, parent, index, depth: parent ? parent.depth + 1 : 0 });
  }
}

export class StepRows {
  #root = new Branch("", 0);
  /** Runs of consecutive rows that are siblings: `{row, branch, from, count}`. */
  #segments = [];
  /** Whether each group is open, once that has been decided. */
  #isOpen = new Map();
  /** The children of each step of a small run, by its path. */
  #children = new Map();
  #generation = 0;
  #large = false;
  #read;
  #readFirst;
  length = 0;
  truncated = false;

  /** With `states`, the rows are a flat list of the steps in those states. */
  constructor(scope, states, signal) {
    this.states = states;
    this.#read = (request) => call("RunService/ListSteps", { ...scope, ...request }, signal);
    this.#readFirst = (limit) => list("RunService/ListSteps", "steps", { ...scope, states }, signal, limit);
  }

  /** Makes all rows stale. A large run's are then read again by `readRange`. */
  async refresh() {
    this.#generation += 1;
    if (this.#large) return;
    const { items: steps, more } = await this.#readFirst(this.states ? MAX_MATCHES : WHOLE_RUN_STEPS);
    this.truncated = Boolean(this.states) && more;
    this.#large = !this.states && more;
    const root = new Branch("", 0);
    if (this.#large) await this.#readBlock(root, 0);
    else this.#plant(root, steps);
    this.#root = root;
    this.#layOut();
  }

  /** Reads the rows of a range that are missing or stale, and tells whether there were any. */
  async readRange(first, last) {
    if (!this.#large) return false;
    const wanted = new Map();
    for (let row = Math.max(0, first); row <= Math.min(last, this.length - 1); row++) {
      const { branch, index } = this.at(row);
      const block = Math.floor(index / BLOCK_STEPS);
      if (branch.blocks.get(block) !== this.#generation)
        wanted.set(`${block} ${branch.path}`, [branch, block]);
    }
    if (!wanted.size) return false;
    await Promise.all([...wanted.values()].map(([branch, block]) => this.#readBlock(branch, block)));
    this.#layOut();
    return true;
  }

  /** A row. Its `step` is undefined until it has been read. */
  at(row) {
    const segment = this.#segments.findLast((each) => each.row <= row);
    const { branch } = segment;
    const index = segment.from + row - segment.row;
    return { branch, index, step: branch.steps.get(index), open: branch.open.has(index) };
  }

  /** The row of a branch's child, or -1 if it is inside a closed group. */
  rowOf(branch, index) {
    const holds = (each) => each.branch === branch && each.from <= index && index < each.from + each.count;
    const segment = this.#segments.find(holds);
    return segment ? segment.row + index - segment.from : -1;
  }

  /** The paths of the tasks that are running. In a large run there is no telling, at any fair cost. */
  get running() {
    const steps = this.#large ? [] : [...this.#children.values()].flat();
    const busy = (step) => !isGroup(step) && ["running", "undoing"].includes(step.state);
    return steps.filter(busy).map((step) => step.path);
  }

  setOpen(row, open) {
    const { branch, index, step } = this.at(row);
    this.#isOpen.set(step.path, open);
    this.#place(branch, index, step);
    this.#layOut();
  }

  /** Opens the groups around a step, and gives its row, or -1. */
  async reveal(path) {
    if (this.states) return [...this.#root.steps.values()].findIndex((step) => step.path === path);
    const paths = path.split("/").map((_, last, names) => names.slice(0, last + 1).join("/"));
    const { steps } = await this.#read({ paths });
    const target = steps.pop();
    if (target?.path !== path) return -1;
    let branch = this.#root;
    for (const step of steps) {
      this.#isOpen.set(step.path, true);
      this.#place(branch, step.index, step);
      branch = branch.open.get(step.index);
    }
    this.#place(branch, target.index, target);
    this.#layOut();
    return this.rowOf(branch, target.index);
  }

  #plant(root, steps) {
    this.#children = new Map([["", []]]);
    const enclosing = [""];
    for (const step of steps) {
      const depth = this.states ? 0 : step.depth;
      this.#children.get(enclosing[depth]).push(step);
      this.#children.set(step.path, []);
      enclosing[depth + 1] = step.path;
    }
    this.#grow(root);
  }

  #grow(branch) {
    const steps = this.#children.get(branch.path) ?? [];
    branch.total = steps.length;
    steps.forEach((step, index) => this.#place(branch, index, step));
  }

  async #readBlock(branch, block) {
    const generation = this.#generation;
    let index = block * BLOCK_STEPS;
    const end = index + BLOCK_STEPS;
    // The engine sends fewer than asked when the steps are large.
    for (let more = true; more;) {
      const { steps, total } = await this.#read({
        parent: branch.path,
        offset: index,
        pageSize: end - index,
      });
      branch.total = total;
      for (const step of steps) this.#place(branch, index++, step);
      more = steps.length > 0 && index < Math.min(end, total);
    }
    branch.blocks.set(block, generation);
  }

  #opensByItself(branch, step) {
    const quiet = ["succeeded", "skipped"].includes(step.state) && step.childCount > QUIET_GROUP_STEPS;
    if (branch.total === 1 && !branch.parent) return true;
    // Each open group of a large run costs a request.
    return !quiet && (!this.#large || (!branch.parent && branch.total <= QUIET_GROUP_STEPS));
  }

  #place(branch, index, step) {
    branch.steps.set(index, step);
    const opens = step.childCount > 0 && !this.states;
    if (opens && !this.#isOpen.has(step.path)) this.#isOpen.set(step.path, this.#opensByItself(branch, step));
    if (!opens || !this.#isOpen.get(step.path)) {
      branch.open.delete(index);
    } else if (branch.open.get(index)?.path === step.path) {
      branch.open.get(index).total = step.childCount;
    } else {
      const inside = new Branch(step.path, step.childCount, branch, index);
      branch.open.set(index, inside);
      if (!this.#large) this.#grow(inside);
    }
  }

  #layOut() {
    this.#segments = [];
    this.length = 0;
    const add = (branch, from, to) => {
      if (to <= from) return;
      this.#segments.push({ row: this.length, branch, from, count: to - from });
      this.length += to - from;
    };
    const walk = (branch) => {
      let from = 0;
      for (const index of [...branch.open.keys()]
        .filter((each) => each < branch.total)
        .sort((a, b) => a - b)) {
        add(branch, from, index + 1);
        walk(branch.open.get(index));
        from = index + 1;
      }
      add(branch, from, branch.total);
    };
    walk(this.#root);
  }
}
