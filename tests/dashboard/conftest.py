import pytest

from tests.dashboard.support import Site, find_chromium, open_browser
from tests.support.needs import missing
from tests.support.project import PATIENCE_S, Project


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """One server for a module's tests, which keep apart by using pipelines of their own."""
    made = Site(Project(tmp_path_factory.mktemp("site")))
    yield made
    made.close()


@pytest.fixture
def own_site(project):
    made = Site(project)
    yield made
    made.close()


# Not for the whole session: Playwright keeps a loop running in this thread, which `asyncio.run` refuses.
@pytest.fixture(scope="module")
def browser():
    if not find_chromium():
        missing("chromium is not on PATH")
    from playwright.sync_api import expect

    expect.set_options(timeout=PATIENCE_S * 500)
    with open_browser() as opened:
        yield opened


@pytest.fixture
def visit(browser):
    """Opens a page in a new browser profile. A script's error, or a breach of the policy, fails the test."""
    contexts, errors = [], []

    def on_console(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            errors.append(message.text)

    def open_page(site, place="", *, token=None, signed_in=True, **options):
        # With no GPU, a spinner in each tab would keep the cores busy.
        defaults = {"viewport": {"width": 1400, "height": 900}, "reduced_motion": "reduce"}
        context = browser.new_context(**defaults | options)
        context.on("weberror", lambda event: errors.append(event.error.stack))
        context.on("console", on_console)
        contexts.append(context)
        page = context.new_page()
        ticket = f"{'&' if '?' in place else '?'}ticket={site.ticket(token)}" if signed_in else ""
        page.goto(f"{site.url}/#/{place}{ticket}")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []
