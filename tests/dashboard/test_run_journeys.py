"""What an operator does with a run, in a browser."""

import json
import re

from playwright.sync_api import expect

from tests.dashboard.support import confirm, offered, press, state

FAILING = """
vars: {table: orders}
exceptions: {page: [{shell: echo paging}]}
steps:
  - {name: extract, shell: "echo extracted", undo: {shell: "true"}}
  - {name: notify, shell: "true"}
  - name: load
    serial:
      - {name: facts, exception: page, shell: "echo loading {{ vars.table }}; test {{ vars.table }} = mended"}
  - {name: publish, shell: "true"}
"""


def planned(page, title):
    return page.locator(".plan", has=page.get_by_text(title, exact=True)).locator(".path")


def test_a_failure_leads_from_the_first_page_to_its_error_command_and_log(site, visit):
    site.finish(FAILING, "paged-at-three")
    page = visit(site)
    page.get_by_role("region", name="Needs attention").get_by_role("link", name="paged-at-three").click()
    expect(page.get_by_role("treeitem", selected=True)).to_have_attribute("title", "load/facts")
    panel = page.get_by_role("region", name="Chosen step")
    expect(panel.locator("pre.bad")).to_contain_text("1")
    expect(panel.locator(".block", has_text="Command, as it ran")).to_contain_text("orders")
    expect(panel.get_by_role("log")).to_contain_text("loading orders")


def test_a_restart_is_previewed_and_the_earlier_attempt_stays_readable(site, visit):
    run = site.finish(FAILING)
    page = visit(site, f"runs/{run}")
    press(page, "Restart")
    expect(planned(page, "Will run")).to_have_text(["load", "load/facts", "publish"])
    expect(planned(page, "Kept as they are")).to_have_text(["extract", "notify"])
    assert site.run(run)["attempt"] == 1
    page.get_by_text("Change variables").click()
    page.get_by_label("table").fill("mended")
    confirm(page, "Restart")
    expect(state(page)).to_have_text("Succeeded")
    page.get_by_role("link", name="Attempt 1").click()
    expect(state(page)).to_have_text("Failed")
    expect(page.get_by_role("log")).to_contain_text("loading orders")
    expect(page.get_by_role("log")).not_to_contain_text("loading mended")
    expect(offered(page)).to_have_count(0)


def test_the_preview_follows_the_options_and_warns_of_repeated_work(site, visit):
    run = site.finish(FAILING)
    page = visit(site, f"runs/{run}?step=notify")
    press(page, "Restart from here")
    expect(planned(page, "Had succeeded, and will run again")).to_have_text(["notify"])
    page.get_by_label("where it failed").check()
    expect(planned(page, "Will be skipped")).to_have_text(["load/facts"])
    confirm(page, "Restart")
    expect(state(page)).to_have_text("Succeeded")


def test_a_restart_is_refused_if_someone_else_restarted_meanwhile(site, visit):
    run = site.finish(FAILING)
    page = visit(site, f"runs/{run}")
    press(page, "Restart")
    expect(planned(page, "Will run")).to_have_count(3)
    site.change("RunService/RestartRun", run=run)
    site.reaches(run, "failed")
    press(page.get_by_role("dialog"), "Restart")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("attempt")
    assert site.run(run)["attempt"] == 2


def test_a_command_sent_again_after_a_lost_reply_acts_once(site, visit):
    name = site.apply("steps: [{sleep: 0}]")
    page = visit(site, f"pipelines/{name}")

    def lose_reply(route):
        route.fetch()
        route.abort()

    page.route("**/StartRun", lose_reply, times=1)
    press(page, "Start a run")
    press(page, "Start")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("cannot be reached")
    confirm(page, "Start")
    assert len(site.call("RunService/ListRuns", pipeline=name)["runs"]) == 1


def test_a_skip_needs_a_reason_which_the_history_keeps(site, visit):
    run = site.finish(FAILING)
    page = visit(site, f"runs/{run}", token=site.token("operator", "dana"))
    press(page, "Skip")
    press(page.get_by_role("dialog"), "Skip")
    expect(page.locator("dialog input:invalid")).to_be_focused()
    page.get_by_label("Reason").fill("loaded by hand")
    confirm(page, "Skip")
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("Skipped")
    press(page, "Unskip")
    confirm(page, "Unskip")
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("Failed")
    page.get_by_role("link", name="History").click()
    expect(page.get_by_role("row").filter(has_text="loaded by hand")).to_contain_text("by dana")


def test_a_rollback_is_previewed_with_what_it_cannot_undo(site, visit):
    page = visit(site, f"runs/{site.finish(FAILING)}")
    press(page, "Roll back")
    expect(planned(page, "Will be undone, in this order")).to_have_text(["extract"])
    expect(planned(page, "Ran, but have no undo: their work stays")).to_contain_text(["notify"])
    confirm(page, "Roll back")
    expect(state(page)).to_have_text("Rolled back")
    expect(offered(page)).to_have_count(0)


def test_a_halted_rollback_can_pass_over_the_failed_undo(site, visit):
    run = site.finish("steps: [{name: a, shell: 'true', undo: {fail: no way back}}]")
    site.change("RunService/RollbackRun", run=run)
    page = visit(site, f"runs/{run}")
    expect(page.locator(".banner")).to_contain_text("no way back")
    press(page, "Go on rolling back")
    page.get_by_label("whose undo failed").check()
    expect(planned(page, "Will be passed over")).to_have_text(["a"])
    confirm(page, "Roll back")
    expect(state(page)).to_have_text("Rolled back")


def test_a_live_run_shows_its_log_as_it_grows_and_can_be_paused_and_stopped(site, visit):
    script = "echo first; until [ -e go ]; do sleep 0.05; done; echo second; sleep 600"
    page = visit(site, "runs/" + site.start(f"steps: [{{shell: '{script}'}}, {{sleep: 0}}]"))
    expect(page.get_by_role("log")).to_have_text("first")
    site.project.write("go")
    expect(page.get_by_role("log")).to_have_text("first second")
    expect(offered(page)).to_have_text(["Pause", "Stop"])
    for verb, result in (("Pause", "Paused"), ("Resume", "Running")):
        press(page, verb)
        confirm(page, verb)
        expect(state(page)).to_have_text(result)
    press(page, "Stop")
    page.get_by_label("Abort the running tasks too").check()
    confirm(page, "Stop")
    expect(state(page)).to_have_text("Stopped")


def test_all_tries_of_a_log_can_be_shown_and_downloaded(site, visit):
    script = r"echo x >> tries; printf '\033[31mtry %s\033[0m\n' $(wc -l < tries); false"
    page = visit(site, "runs/" + site.finish(f"steps: [{{retry: 1, shell: {json.dumps(script)}}}]"))
    expect(page.get_by_role("log")).to_have_text("try 2")
    press(page, "Show all tries in full")
    expect(page.get_by_role("log")).to_have_text(re.compile(r"^try 1\s.*next try.*\stry 2\s*$", re.S))
    with page.expect_download() as download:
        press(page, "Download the log")
    assert re.findall(r"try \d", download.value.path().read_text()) == ["try 1", "try 2"]


def test_an_approval_is_offered_only_to_its_approvers(site, visit):
    run = site.start("steps: [{name: gate, approval: Publish the figures, approvers: [chief]}]", "gated")
    other = visit(site, token=site.token("operator"))
    other.locator(".concern", has_text="Needs approval").get_by_role("link", name="gated").click()
    expect(other.locator(".banner")).to_contain_text("Only chief may decide")
    expect(other.get_by_role("region", name="Chosen step")).to_contain_text("gate")
    expect(offered(other)).to_have_text(["Pause", "Stop"])
    page = visit(site, f"runs/{run}", token=site.token("operator", "chief"))
    expect(page.locator(".banner")).to_contain_text("Publish the figures")
    press(page, "Approve")
    confirm(page, "Approve")
    expect(state(other)).to_have_text("Succeeded")


def test_a_viewer_is_offered_no_command(site, visit):
    run = site.finish(FAILING)
    page = visit(site, f"runs/{run}", token=site.token("viewer"))
    expect(page.get_by_role("log")).to_contain_text("loading")
    expect(offered(page)).to_have_count(0)
    page.locator(".facts").get_by_role("link", name="1").click()
    expect(page.locator(".outline")).to_contain_text("facts")
    expect(offered(page)).to_have_count(0)


def test_a_failed_call_leads_to_its_child_run_and_back(site, visit):
    child = site.apply(FAILING)
    page = visit(site, "runs/" + site.finish(f"steps: [{{name: delegate, call: {child}}}]", "caller"))
    page.get_by_role("link", name="Open the child run").click()
    expect(page.get_by_role("log")).to_contain_text("loading orders")
    page.locator(".facts").get_by_role("link", name="delegate").click()
    page.get_by_role("link", name="Child runs").click()
    expect(page.locator("tbody .row-link")).to_have_text([child])


def test_a_failed_run_is_recovered_with_the_keyboard_alone(site, visit):
    name = site.run(site.finish(FAILING))["pipeline"]
    page = visit(site, "pipelines")
    expect(page.get_by_role("heading", level=1)).to_have_text("Pipelines")
    page.keyboard.type("gr")
    expect(page.locator(".concern", has_text=name)).to_be_visible()
    for _ in range(page.locator(".concern .row-link").all_inner_texts().index(name) + 1):
        page.keyboard.press("j")
    page.keyboard.press("Enter")
    chosen = page.get_by_role("treeitem", selected=True)
    expect(chosen).to_have_attribute("title", "load/facts")
    moves = [("t", "load/facts"), ("j", "load/facts/@exception/shell"), ("ArrowLeft", "load/facts")]
    moves += [("ArrowLeft", "load/facts"), ("ArrowLeft", "load"), ("ArrowLeft", "load"), ("j", "publish")]
    for key, path in moves:
        page.keyboard.press(key)
        expect(chosen).to_have_attribute("title", path)
    for key in ("ArrowUp", "ArrowRight", "ArrowRight", "s"):
        page.keyboard.press(key)
    page.keyboard.type("by hand\n")
    expect(chosen).to_contain_text("Skipped")
    page.keyboard.press("r")
    expect(planned(page, "Will run")).to_contain_text(["publish"])
    page.keyboard.press("Enter")
    expect(state(page)).to_have_text("Succeeded")


def test_a_link_to_a_step_deep_in_a_large_loop_opens_there_with_few_rows_read(site, visit):
    run = site.finish(
        """
        steps:
          - name: each
            for_each: "{{ range(3000) | list }}"
            do: [{name: check, fail: "bad {{ item }}", when: "item == 2345"}]
        """
    )
    page = visit(site, f"runs/{run}")
    chosen = page.get_by_role("treeitem", selected=True)
    expect(chosen).to_have_attribute("title", "each/2345/check")
    expect(chosen).to_be_in_viewport()
    page.get_by_role("tree").press("End")
    expect(chosen).to_have_attribute("title", "each/2999")
    assert page.get_by_role("treeitem").count() < 60
    assert (
        page.evaluate("performance.getEntriesByType('resource').filter(e => /ListSteps/.test(e.name)).length")
        < 40
    )
    page.reload()
    expect(chosen).to_have_attribute("title", "each/2999")
    expect(chosen).to_be_in_viewport()
    page.get_by_label("Go to step").fill("each/1200/check")
    page.keyboard.press("Enter")
    expect(chosen).to_have_attribute("title", "each/1200/check")
    expect(chosen).to_be_in_viewport()
    page.get_by_label("Show", exact=True).select_option("Failed")
    expect(page.get_by_role("treeitem").locator(".name")).to_have_text(
        ["each", "each/2345", "each/2345/check"]
    )
