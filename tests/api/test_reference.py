from loadplan_server.api.statuses import CODES
from scripts.generate_api_reference import INTRODUCTION, PAGE, render


def test_the_api_reference_is_current():
    assert PAGE.read_text(encoding="utf-8") == render(), "run scripts/generate_api_reference.py"


def test_the_reference_explains_every_code_that_the_engine_answers_with():
    assert [code.name for code in CODES.values() if f"\n| `{code.name}` |" not in INTRODUCTION] == []
