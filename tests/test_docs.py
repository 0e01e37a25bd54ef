"""The manual's examples work, and its links lead somewhere."""

import re
import subprocess

import pytest

from loadplan_machines.errors import FilesNeeded
from loadplan_machines.language.loader import Source, load
from tests.support.needs import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/README.md")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def name_of(page):
    return str(page.relative_to(ROOT))


PIPELINES = [
    pytest.param(text, id=f"{name_of(page)}-{number}")
    for page in sorted(PAGES)
    for number, text in enumerate(blocks(page, "yaml"))
    if text.startswith("name:") and "\nsteps:" in text and page.name != "write-a-task-kind.md"
]


@pytest.mark.parametrize("text", PIPELINES)
def test_every_pipeline_in_the_docs_is_valid(text):
    files = {"doc.yaml": text.encode()}
    try:
        documents = load(Source("doc.yaml", "/", files, frozenset()))
    except FilesNeeded as needed:
        documents = load(
            Source("doc.yaml", "/", files | dict.fromkeys(needed.paths, b"select 1"), frozenset())
        )
    assert documents[0].pipeline.root.steps


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=name_of)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_quickstart_does_what_it_says(project):
    page = ROOT / "docs/quickstart.md"
    project.write("sales.yaml", blocks(page, "yaml")[0])
    for line in "".join(blocks(page, "console")).splitlines():
        done = subprocess.run(line[2:], shell=True, cwd=project.folder, env=project.env, capture_output=True)
        assert done.returncode == line.endswith("# exits 1"), (line, done.stderr)
    assert project.status()["state"] == "rolled_back"
    assert project.states()["load"] == "undone"
