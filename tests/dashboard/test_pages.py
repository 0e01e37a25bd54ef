"""The other pages, and what holds for all of them, in a browser."""

import json
import signal
import sqlite3
from contextlib import closing
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.dashboard.support import confirm, offered, press, state
from tests.support.project import until

MARKUP = "<img src=x onerror=alert(1)><b>&amp;#?%"
HIDE = "Object.defineProperty(document, 'hidden', {value: %s, configurable: true});"


def set_hidden(page, hidden):
    """Headless Chromium keeps every tab in sight."""
    page.evaluate(HIDE % json.dumps(hidden) + "document.dispatchEvent(new Event('visibilitychange'))")


def test_the_command_prints_a_link_that_signs_in_and_leaves_no_secret_in_the_address(site, visit):
    link = site.project.cli("dashboard", "--no-open").stdout.split()[-1]
    assert site.project.token not in link
    page = visit(site, link.partition("#/")[2], signed_in=False)
    expect(page.locator(".who")).to_have_text("owner admin")
    assert "ticket" not in page.url
    assert page.evaluate("document.cookie") == ""
    second_use = visit(site, link.partition("#/")[2], signed_in=False)
    expect(second_use.get_by_role("alert")).to_contain_text("has been used")


def test_a_shared_link_asks_for_a_token_and_then_opens_and_signing_out_ends_every_tab(site, visit):
    run = site.finish("steps: [{name: a, sleep: 0}, {name: b, sleep: 0}]")
    page = visit(site, f"runs/{run}?step=b", signed_in=False)
    page.get_by_label("Token").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("does not know the token")
    page.get_by_label("Token").fill(f" {site.token('viewer')} ")
    press(page, "Sign in")
    expect(page.get_by_role("treeitem", selected=True)).to_have_attribute("title", "b")
    other_tab = page.context.new_page()
    other_tab.goto(page.url)
    press(other_tab, "Sign out")
    for tab in (page, other_tab):
        expect(tab.get_by_role("heading", level=1)).to_have_text("Sign in")


def test_a_revoked_token_is_signed_out_at_once(site, visit):
    page = visit(site, token=site.token("viewer", "leaver"))
    expect(page.locator(".who")).to_contain_text("leaver")
    site.change("AdminService/RevokeToken", name="leaver")
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")


def test_markup_in_users_text_shows_as_text(site, visit):
    text = json.dumps(MARKUP)
    run = site.finish(
        f"""
        description: {text}
        vars: {{note: {text}}}
        steps: [{{name: {text}, description: {text}, shell: "echo '{MARKUP}' >&2; false"}}]
        """
    )
    name = site.run(run)["pipeline"]
    page = visit(site, f"runs/{run}?step={quote(MARKUP)}")
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text(MARKUP)
    expect(page.get_by_role("log")).to_have_text(MARKUP)
    press(page, "Restart")
    expect(page.locator(".plan")).to_contain_text(MARKUP)
    expect(page.locator("main img, main b, dialog img, dialog b")).to_have_count(0)
    for place in ("runs", f"runs/{run}?view=history", f"runs/{run}?view=variables", f"pipelines/{name}"):
        page.goto(f"{site.url}/#/{place}")
        expect(page.locator("main .card", has_text=MARKUP).first).to_be_visible()
        expect(page.locator("main img, main b")).to_have_count(0)


def test_a_secret_is_masked_in_the_command_and_the_log(site, visit):
    site.project.write("home/secrets/KEY", "hunter2hunter2")
    page = visit(site, "runs/" + site.finish("steps: [{shell: 'echo key {{ secrets.KEY }} used; false'}]"))
    expect(page.get_by_role("log")).to_contain_text("used")
    expect(page.get_by_role("heading", name="Command, as it ran")).to_be_visible()
    assert "hunter2" not in page.content()


def test_what_needs_attention_arrives_by_push_the_most_urgent_first(own_site, visit):
    page = visit(own_site)
    expect(page.get_by_text("Nothing needs attention.")).to_be_visible()
    own_site.start("exceptions: {h: [{sleep: 0}]}\nlate: {after: 10ms, run: h}\nsteps: [{sleep: 1h}]", "slow")
    for _ in range(2):
        own_site.finish("steps: [{fail: broken}]", "broken")
    own_site.start("steps: [{approval: Go}]", "gated")
    own_site.finish("steps: [{sleep: 0}]", "fine")
    expect(page.locator(".concern .badge")).to_have_text(["Failed", "Needs approval", "Late"])
    expect(page.locator(".concern .row-link")).to_have_text(["broken", "gated", "slow"])
    expect(page).to_have_title("(4) Runs · loadplan")

    own_site.finish("steps: [{sleep: 0}]", "broken")
    expect(page.locator(".concern .row-link")).to_have_text(["gated", "slow", "broken"])

    page.get_by_label("State").select_option("Not ended")
    page.reload()
    expect(page.locator("tbody .row-link")).to_have_text(["gated", "slow"])
    page.get_by_label("Pipeline").fill("slow")
    expect(page.locator("tbody .row-link")).to_have_text(["slow"])


def test_a_page_says_when_the_server_is_gone_and_catches_up_when_it_is_back(own_site, visit):
    run = own_site.start("steps: [{approval: Go}]")
    page = visit(own_site, f"runs/{run}")
    expect(state(page)).to_have_text("Running")
    own_site.server.end(signal.SIGKILL)
    expect(page.locator("#offline")).to_be_visible()
    own_site.start_again()
    own_site.change("RunService/ResolveApproval", run=run, step="approval", approve=True)
    expect(state(page)).to_have_text("Succeeded")
    expect(page.locator("#offline")).to_be_hidden()


def test_more_tabs_than_a_browser_has_connections_all_stay_live(site, visit):
    run = site.start("steps: [{shell: 'echo begun; until [ -e end ]; do sleep 0.05; done'}]")
    first = visit(site, f"runs/{run}")
    expect(first.get_by_role("log")).to_have_text("begun")
    tabs = [first.context.new_page() for _ in range(7)]
    for tab in tabs:
        tab.goto(first.url)
        expect(tab.get_by_role("log")).to_have_text("begun")
    first.close()
    site.project.write("end")
    for tab in tabs:
        expect(state(tab)).to_have_text("Succeeded")


def test_a_hidden_tab_holds_no_stream_and_catches_up_when_shown(site, visit):
    run = site.start("steps: [{shell: 'echo begun; until [ -e shown ]; do sleep 0.05; done; echo done'}]")
    page = visit(site, f"runs/{run}")
    expect(page.get_by_role("log")).to_have_text("begun")
    closed = []
    page.on("requestfailed", lambda request: closed.append(request.url.rpartition("/")[2]))
    set_hidden(page, True)
    until(lambda: page.title() and {"WatchEvents", "StreamLogs"} <= set(closed), "both streams are closed")
    site.project.write("shown")
    site.reaches(run, "succeeded")
    set_hidden(page, False)
    expect(state(page)).to_have_text("Succeeded")
    expect(page.get_by_role("log")).to_have_text("begun done")


def test_the_start_form_sends_values_exactly_and_shows_a_refusal_in_place(site, visit):
    name = site.apply(
        """
        vars:
          day: {type: date}
          code: {type: string, default: x}
          big: 12345678901234567890
          rows: {type: integer, default: 1}
          full: false
          tables: [a]
        steps: [{sleep: 0}]
        """
    )
    page = visit(site, f"pipelines/{name}")
    press(page, "Start a run")
    expect(page.get_by_label("big")).to_have_value("12345678901234567890")
    for label, value in {"day": "2027-01-02", "code": "007", "rows": "many", "tables": '["b", "c"]'}.items():
        page.get_by_role("dialog").get_by_label(label).fill(value)
    page.get_by_label("full").select_option("true")
    press(page, "Start")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("rows")
    page.get_by_label("rows").fill("98765432109876543210")
    confirm(page, "Start")
    expect(state(page)).to_have_text("Succeeded")
    assert {name: json.loads(text) for name, text in site.run("last")["vars"].items()} == {
        "day": "2027-01-02",
        "code": "007",
        "big": 12345678901234567890,
        "rows": 98765432109876543210,
        "full": True,
        "tables": ["b", "c"],
    }


def test_a_pipeline_shows_its_versions_and_next_times_and_can_be_paused(site, visit):
    schedule = "schedule: {cron: '30 2 1 1 *', timezone: UTC}\n"
    name = site.apply(schedule + "steps: [{name: old, sleep: 0}]")
    site.apply(schedule + "steps: [{name: new, sleep: 0}]", name)
    page = visit(site, "pipelines", timezone_id="Asia/Tokyo")
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.locator(".outline .name")).to_have_text(["new"])
    expect(page.locator(".times li").first).to_contain_text("11:30")
    press(page, "Pause")
    confirm(page, "Pause")
    expect(state(page)).to_have_text("Paused")
    page.get_by_role("link", name="Versions").click()
    page.get_by_role("link", name="1", exact=True).click()
    expect(page.locator(".outline .name")).to_have_text(["old"])
    expect(offered(page)).to_have_count(0)


def test_a_schema_run_is_reviewed_executed_rolled_back_and_discarded(site, visit):
    def tables(file):
        with closing(sqlite3.connect(site.project.folder / file)) as database:
            return {name for (name,) in database.execute("select name from sqlite_master")}

    with closing(sqlite3.connect(site.project.folder / "source.db")) as database:
        database.execute("create table policy (id integer primary key)")
    source = site.source("reporting", "source: sqlite:///source.db\ntarget: sqlite:///target.db")
    for kind in ("install", "initial"):
        run = site.change("SchemaService/CreateSchemaRun", source=source, type=kind)["schemaRun"]["id"]
        page = visit(site, "schema")
        page.locator("tbody .row-link").first.click()
        press(page, "Process")
        confirm(page, "Process")
        expect(state(page)).to_have_text("Change log completed")
        if kind == "initial":
            page.locator(".change summary").first.click()
            expect(page.locator(".change pre").first).to_contain_text("CREATE TABLE")
            operator = visit(site, f"schema/{run}", token=site.token("operator"))
            expect(state(operator)).to_have_text("Change log completed")
            expect(offered(operator)).to_have_count(0)
        press(page, "Execute")
        confirm(page, "Execute")
        expect(state(page)).to_have_text("Completed")
    assert "policy" in tables("target.db")

    press(page, "Roll back")
    confirm(page, "Roll back")
    expect(page.get_by_role("heading", level=1)).to_have_text("Rollback run of reporting")
    expect(state(page)).to_have_text("Change log completed")
    press(page, "Discard")
    page.get_by_label("Reason").fill("not tonight")
    confirm(page, "Discard")
    expect(state(page)).to_have_text("Discarded")
    assert "policy" in tables("target.db")
    page.get_by_role("link", name="History").click()
    expect(page.get_by_role("row").last).to_contain_text("not tonight")


def test_no_page_is_wider_than_a_phone(site, visit):
    long = "a_very_long_name_with_no_place_to_break_" * 3
    run = site.finish(
        f"vars: {{{long}: {long}}}\nsteps: [{{name: {long}, shell: echo {long}; false}}]", long[:60]
    )
    page = visit(site, viewport={"width": 360, "height": 740}, has_touch=True)
    places = {
        "runs": "table",
        f"runs/{run}": ".log:not(:empty)",
        f"runs/{run}?view=history": "table",
        f"runs/{run}?view=variables": "table .value",
        "pipelines": "tbody .row-link",
        f"pipelines/{long[:60]}": ".outline",
    }
    for place, content in places.items():
        page.goto(f"{site.url}/#/{place}")
        expect(page.locator(content).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, place


def test_the_theme_follows_the_system_until_one_is_chosen(site, visit):
    def brightness():
        colour = page.evaluate("getComputedStyle(document.documentElement).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0])

    page = visit(site, color_scheme="dark")
    expect(page.locator(".who")).to_be_visible()
    assert brightness() < 50
    press(page, "Switch between light and dark")
    page.reload()
    assert brightness() > 200


@pytest.mark.parametrize(
    ("place", "says"),
    [
        ("runs/gone", "gone"),
        ("runs/cut%E2%8", "cut"),
        ("pipelines/gone", "gone"),
        ("nowhere", "no such page"),
    ],
)
def test_a_broken_link_says_what_is_wrong(site, visit, place, says):
    expect(visit(site, place).locator("main p")).to_contain_text(says)
