import re
from pathlib import Path

from loadplan_machines.language.filters import FUNCTIONS, JINJA
from loadplan_machines.language.pipeline_model import PIPELINE
from loadplan_machines.language.step_model import KINDS
from loadplan_machines.language.templates import render_text

PAGE = (Path(__file__).parents[2] / "docs" / "reference" / "language.md").read_text()


def test_the_example_expressions_give_what_the_page_says():
    table = PAGE.partition("| Expression | Gives |")[2].partition("\n\n")[0]
    examples = re.findall(r"^\| `(.*)` \| `(.*)` \|$", table.replace("\\|", "|"), re.MULTILINE)
    assert len(examples) > 5
    assert [(source, render_text(f"{{{{ {source} }}}}", {})) for source, _ in examples] == examples


def test_the_page_names_every_key_kind_filter_and_function():
    names = [*PIPELINE.keys, *KINDS, *JINJA.filters, *FUNCTIONS]
    assert [name for name in names if not re.search(f"`{name}[`(]", PAGE)] == []
