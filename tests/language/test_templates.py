import subprocess
import sys
from collections import ChainMap
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadplan_machines.language.filters import JINJA
from loadplan_machines.language.templates import (
    TemplateError,
    evaluate,
    holds,
    render,
    render_text,
    render_url,
)
from loadplan_machines.language.values import pack, same, unpack
from tests.language.fuzzing import seeded

VARS = {
    "total": Decimal("2328.60"),
    "big": 10**40 + 1,
    "day": date(2027, 1, 31),
    "printed": "5",
    "off": "false",
    "nothing": None,
    "items": [3, 1, 2],
    "rows": [{"name": "a", "amount": Decimal("0.10")}, {"name": "b", "amount": 0.2}],
    "trap": "{{ 1 + 1 }}",
}
CONTEXT = {"vars": VARS, "run": {"started_at": datetime(2027, 3, 14, 6, 30, tzinfo=UTC)}, "env": {"A": "b"}}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("vars.total", Decimal("2328.60")),
        ("vars.total + 0.1", Decimal("2328.70")),
        ("-vars.total", Decimal("-2328.60")),
        ("-vars.total // 1000", Decimal(-3)),
        ("vars.big + 1", 10**40 + 2),
        ("9007199254740993 / 1", Decimal(9007199254740993)),
        ("7 / 2", 3.5),
        ("vars.rows | sum(attribute='amount')", Decimal("0.30")),
        ("vars.rows | map(attribute='name') | join('+')", "a+b"),
        ("vars.rows | selectattr('amount', '>', 0.1) | map(attribute='name')", ["b"]),
        ("(vars.rows | groupby('name') | first).grouper", "a"),
        ("vars.items | sort", [1, 2, 3]),
        ("vars.items[1:]", [1, 2]),
        ("vars.items | batch(2)", [[3, 1], [2]]),
        ("vars.printed | int * 2", 10),
        ("'x' | int(0)", 0),
        ("2.5 | round", 3.0),
        ("'2.675' | round(2)", Decimal("2.68")),
        ("'%05.1f' | format(3.14159)", "003.1"),
        ("'{:,}'.format(vars.total)", "2,328.60"),
        ("'a,b'.split(',')", ["a", "b"]),
        ("'-' * 3", "---"),
        ("'is ' ~ true ~ vars.day", "is true2027-01-31"),
        ("vars.unset | default('d')", "d"),
        ("vars.unset.deeper is defined", False),
        ("env.get('B', 'none')", "none"),
        ("{'a': {'b': vars.total}} | tojson", '{"a": {"b": 2328.60}}'),
        ("'[1]' | fromjson", [1]),
        ("'0' or 'other'", "0"),
        ("vars.day - 31", date(2026, 12, 31)),
        ("vars.day - ('2027-01-01' | date)", 30),
        ("vars.day | add_months(1)", date(2027, 2, 28)),
        ("vars.day | add_days(1) | strftime('%d/%m')", "01/02"),
        ("vars.day | start_of('week')", date(2027, 1, 25)),
        ("vars.day | end_of('quarter')", date(2027, 3, 31)),
        ("'31.01.2027' | date('%d.%m.%Y')", date(2027, 1, 31)),
        ("date_range(vars.day, vars.day + 1)", [date(2027, 1, 31), date(2027, 2, 1)]),
        (
            "run.started_at | in_timezone('America/New_York') | add_hours(1) | string",
            "2027-03-14T03:30:00-04:00",
        ),
        ("run.started_at.year", 2027),
    ],
)
def test_an_expression_gives_the_exact_value(expression, expected):
    assert repr(evaluate(expression, CONTEXT)) == repr(expected)


@pytest.mark.parametrize(
    "condition",
    [
        "vars.total > 100",
        "vars.total == 2328.6",
        "vars.big > 10**40",
        "vars.printed == 5 and vars.printed < 10 and 5 in [vars.printed]",
        "'007' != '7' and 'n/a' != 0",
        "vars.day == '2027-01-31' and vars.day < run.started_at",
        "run.started_at > '2027-03-14 06:00:00'",
        "not vars.off and vars.off == false",
        "not (vars.off or '0')",
        "vars.nothing == null",
        "1 < 2 < 3 and not 1 < 3 < 2",
    ],
)
def test_values_compare_as_users_mean_them(condition):
    assert holds(condition, CONTEXT)
    assert not holds(f"not ({condition})", CONTEXT)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("vars.batch", "vars.batch has no value"),
        ("vars.batch == 1", "vars.batch has no value"),
        ("'a' ~ vars.batch", "vars.batch has no value"),
        ("vars.rows[0].nmae", "did you mean 'name'"),
        ("vars.rows | map(attribute='size')", "size"),
        ("vars.rows | map(attribute='size') | join", "size"),
        ("[] | first", "first"),
        ("vars.printed * 2", r"\| int"),
        ("'many' > 5", "cannot compare"),
        ("vars.nothing > 5", "cannot compare"),
        ("vars.day == '31/01/2027'", "cannot compare"),
        ("'many' | int", "expected a number"),
        ("1 / 0", "division by zero"),
        ("vars.day | uper", "did you mean 'upper'"),
        ("vars.items | map('uper')", "uper"),
        ("day", "vars.day"),
        ("vars.items.append(4)", "no method"),
        ("vars.printed.__class__", "has no '__class__'"),
        ("'{0.__class__}'.format(1)", "cannot reach"),
        ("vars.items | map(attribute='__class__')", "__class__"),
        ("1 +", "cannot read"),
    ],
)
def test_an_expression_that_cannot_be_evaluated_names_the_cause(expression, cause):
    with pytest.raises(TemplateError, match=cause):
        evaluate(expression, CONTEXT)


@pytest.mark.parametrize(
    "expression",
    [
        "'x' * 10**10",
        "range(10**12)",
        "9 ** (9 ** 9)",
        "10**3999 * 10**3999",
        "[[0] * 10**4] * 10**4",
        "'x' | center(10**10)",
        "'x'.zfill(10**10)",
        "'%9999999999d' | format(1)",
        "'{:9999999999}'.format(1)",
        "('x' * 10**5) | replace('x', 'y' * 10**5)",
        "range(10**5) | join('x' * 10**5)",
        "range(10**5) | map('center', 10**5)",
        "range(10**5) | select('in', range(10**5))",
        "([{}] * 10**5) | map(attribute='a', default='x' * 10**6) | tojson",
        "([''] * 10**5) | map('default', range(10**5), true)",
        "date_range('0001-01-01', '9999-01-01')",
        "(" * 2000 + "1" + ")" * 2000,
        "1" + " + 1" * 5000,
    ],
    ids=lambda expression: expression[:40],
)
def test_a_costly_expression_is_refused(expression):
    with pytest.raises(TemplateError, match=r"at most|too deeply"):
        evaluate(expression, CONTEXT)


def test_an_expression_touches_only_the_variables_that_it_names():
    class Watched(ChainMap):
        def __iter__(self):
            raise AssertionError("all the variables were listed")

    assert holds("vars.small + 1 == 2", {"vars": Watched({"small": 1, "large": object()})})


def test_bare_paths_are_rendered_without_importing_jinja():
    code = (
        "import sys; from loadplan_machines.language import shell, sql;"
        "shell.render_shell('echo {{ item.a }}', {'item': {'a': 1}});"
        "print({'jinja2', 'yaml', 'pydantic_core'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_lone_template_keeps_its_type_and_others_give_text():
    written = {"a": ["{{ vars.total }}", "= {{ vars.total }}"], "{{ env.A }}": "{{ vars.items }}!", "n": 1}
    assert same(render(written, CONTEXT), {"a": [VARS["total"], "= 2328.60"], "b": "[3, 1, 2]!", "n": 1})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{ vars.trap }}.", "{{ 1 + 1 }}."),
        ("{{ '{{' }} .Id }}", "{{ .Id }}"),
        ("${#a[@]} {%s} {# x #}", "${#a[@]} {%s} {# x #}"),
        ("{{ {'a': {'b': '}} x'}}.a.b }}", "}} x"),
        ('{"n":{{ 1 }}}', '{"n":1}'),
        ("{{{ env.A }}}", "{b}"),
    ],
)
def test_only_double_braces_are_special(text, expected):
    assert render_text(text, CONTEXT) == expected


def test_a_url_encodes_all_values_but_its_beginning():
    context = {"vars": {"base": "https://a.example/v1", "name": "a/b?c#d é", "up": ".."}}
    assert (
        render_url("{{ vars.base }}/{{ vars.name }}", context)
        == "https://a.example/v1/a%2Fb%3Fc%23d%20%C3%A9"
    )
    assert render_url("https://a/?{{ {'q': 'x&y'} | urlencode }}", context) == "https://a/?q=x%26y"
    with pytest.raises(TemplateError, match="another path"):
        render_url("https://a/users/{{ vars.up }}/x", context)


atoms = st.sampled_from(
    [f"vars.{name}" for name in VARS]
    + ["vars.unset", "run.started_at", "env", "0", "-1", "0.5", "''", "'%'", "[]"]
)
signs = st.sampled_from(["+", "-", "*", "/", "//", "%", "**", "~", "==", "<", "in", "and", "or", "if"])
expressions = st.recursive(
    atoms,
    lambda inner: (
        st.builds("({} {} {})".format, inner, signs, inner)
        | st.builds("({} | {})".format, inner, st.sampled_from(sorted(JINJA.filters)))
        | st.builds("({} | {}({}))".format, inner, st.sampled_from(sorted(JINJA.filters)), inner)
        | st.builds("{}[{}]".format, inner, inner)
    ),
    max_leaves=4,
)


@settings(seeded, max_examples=400)
@given(expressions)
def test_any_expression_gives_a_storable_value_or_a_refusal_and_changes_nothing(expression):
    before = pack(CONTEXT)
    try:
        value = evaluate(expression, CONTEXT)
    except TemplateError as error:
        assert str(error)
    else:
        assert same(unpack(pack(value)), value)
    assert pack(CONTEXT) == before


@settings(seeded, max_examples=400)
@given(
    st.lists(st.sampled_from([*"{}'\"\\ \n|([.1é", "{{", "}}", "vars", ".day", "{%"]), max_size=12).map(
        "".join
    )
)
def test_any_text_is_rendered_or_refused(text):
    try:
        assert render_text(text, CONTEXT) == text or "{{" in text
    except TemplateError:
        assert "{{" in text
