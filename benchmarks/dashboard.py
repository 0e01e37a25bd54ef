"""How long the dashboard takes to open a run of 100,000 steps, and its frame times while scrolling.

Run it from the repository's root: python -m benchmarks.dashboard [STEPS]
"""

import statistics
import sys
import tempfile
from pathlib import Path

from tests.dashboard.support import Site, find_chromium, open_browser
from tests.support.project import Project

OPENINGS = 3
FRAMES = 240
SCROLL_PX_PER_FRAME = 120

# Counts from the start of navigation until the failed step is in the tree, with every row around it read.
WHEN_OPEN = """
window.opened = new Promise((resolve) => {
  const check = () => {
    const ready = document.querySelector("[role=treeitem][aria-selected=true][data-state=failed]");
    if (ready && !document.querySelector("[data-state=unread]")) resolve(performance.now());
    else requestAnimationFrame(check);
  };
  check();
});
"""

SCROLL = """
async ([frames, pixels]) => {
  const tree = document.querySelector("[role=tree]");
  const nextFrame = () => new Promise(requestAnimationFrame);
  const gaps = [];
  let unread = 0;
  for (let last = await nextFrame(); gaps.length < frames; ) {
    tree.scrollTop -= pixels;
    const now = await nextFrame();
    gaps.push(now - last);
    last = now;
    if (tree.querySelector("[data-state=unread]")) unread++;
  }
  return [gaps, unread];
}
"""


def shapes(steps):
    """Pipelines of about so many steps, of which one fails, three quarters of the way down."""
    items = steps // 2
    loop = f"""
        vars: {{items: {{type: list}}}}
        steps:
          - name: each
            for_each: "{{{{ vars.items }}}}"
            do: [{{name: check, fail: bad row, when: "item == {items * 3 // 4}"}}]
    """
    yield "loop", loop, {"items": str(list(range(items)))}
    children = ["  - {sleep: 0}\n"] * (steps - 1)
    children[steps * 3 // 4] = "  - {fail: bad row}\n"
    yield "parallel", "steps:\n- restart: failed_children\n  parallel:\n" + "".join(children), {}


def measure(site, browser, shape, run):
    context = browser.new_context(viewport={"width": 1440, "height": 900})
    context.add_init_script(WHEN_OPEN)
    openings_ms = []
    for _ in range(OPENINGS):
        page = context.pages[0] if context.pages else context.new_page()
        page.goto("about:blank")
        page.goto(f"{site.url}/#/runs/{run}?ticket={site.ticket()}")
        openings_ms.append(page.evaluate("window.opened"))
    gaps_ms, unread = page.evaluate(SCROLL, [FRAMES, SCROLL_PX_PER_FRAME])
    context.close()
    print(f"{shape}: first opening, with the server just started: {openings_ms[0]:.0f} ms")
    print(f"{shape}: later openings: {statistics.median(openings_ms[1:]):.0f} ms")
    print(f"{shape}: frame time while scrolling, p50: {statistics.median(gaps_ms):.1f} ms")
    print(f"{shape}: frame time while scrolling, p99: {statistics.quantiles(gaps_ms, n=100)[98]:.1f} ms")
    print(f"{shape}: frames with a row not yet read: {100 * unread / FRAMES:.0f}%")


def main():
    if not find_chromium():
        sys.exit("chromium is not on PATH")
    steps = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    with tempfile.TemporaryDirectory() as folder, open_browser() as browser:
        site = Site(Project(Path(folder)))
        try:
            for shape, text, variables in shapes(steps):
                run = site.start(text, vars=variables)
                site.http.timeout = None
                site.call("RunService/WaitRun", run=run)
                site.server.end()
                site.start_again()
                measure(site, browser, f"{shape} of {steps:,} steps", run)
        finally:
            site.close()


if __name__ == "__main__":
    main()
