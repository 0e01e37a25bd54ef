import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadplan_machines.errors import InvalidFile
from loadplan_machines.language import step_compiler
from tests.language.files import EVERYTHING, documents, mistakes, pipeline
from tests.language.fuzzing import seeded

HEAD = """\
name: p
vars: {day: 1}
connections: {dw: "sqlite:///dw.db"}
exceptions: {page: {shell: x}}
steps:
"""


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("{shell: x, timeuot: 5}", "did you mean 'timeout'"),
        ("{shel: x}", "did you mean 'shell'"),
        ("{name: a}", "does nothing"),
        ("echo hello", "expected a step"),
        ("{shell: x, sql: y}", "one kind"),
        ("{shell: }", "shell: expected text"),
        ("shell: [ -e x ]", "quote"),
        ("shell: ! grep x", "quote"),
        ("shell: {{ vars.day }} x", "quote"),
        ("{shell: echo {{ vars.day }}}", "quote"),
        ("shell: echo a: b", "quote"),
        ("{shell: x, shell: y}", "given twice"),
        ("{shell: x, name: a/b}", "no '/'"),
        ("{shell: x, name: '@a'}", "no '@'"),
        ("{serial: [{shell: x, name: a}, {shell: x, name: a}]}", "also named 'a'"),
        ("{serial: [], retry: 1}", "only to tasks"),
        ("{serial: [], restart: failed_children}", "not one of"),
        ("{shell: x, timeout: 5 minutes}", "duration"),
        ("{shell: x, retry: {tims: 1}}", "retry: unknown key 'tims'; did you mean 'times'"),
        ("{shell: x, retry: -1}", "at least 0"),
        ("{shell: x, priority: 101}", "at most 100"),
        ("{shell: x, pool: dw}", "no 'dw'"),
        ("{shell: x, output: my-var}", "letters"),
        ("{shell: x, exception: pgae}", "did you mean 'page'"),
        ("{shell: x, undo_partial: true}", "needs an `undo`"),
        ("{shell: x, undo: {shell: y, exception: page}}", "inside an undo"),
        ("{case: [shell: x, shell: y]}", "needs a `when`"),
        ("{for_each: [1]}", "'do' is missing"),
        ("{for_each: vars.day, do: []}", "a list, or a template"),
        ("{call: c, mode: async, output: x}", "sync"),
        ("{wait: everyone}", "children"),
        ("{python: jobs.run}", "module:function"),
        ("{sql: x, connection: wd}", "no connection 'wd'"),
        ("{sql_file: '{{ vars.day }}.sql'}", "cannot have a template"),
        ("{http: {method: GET}}", "'url' is missing"),
        ("{http: {url: u, json: 1, body: b}}", "not both"),
        ("{file: {action: delete, from: a}}", "takes 'path'"),
        ("{copy: {table: a, query: b, into: t}}", "exactly one"),
        ("{copy: {table: a, into: t, delimiter: ';'}}", "only to a copy from 'csv'"),
        ("{report: r.pdf}", ".csv"),
        ("{sleep: soon}", "duration"),
        ("{name: a, shell: x, on_failure: {goto: a}}", "backwards"),
        (
            "{serial: [{shell: x, on_failure: {goto: claen}}, {name: clean, shell: x}]}",
            "did you mean 'clean'",
        ),
        ("{parallel: {shell: x, on_failure: continue}}", "no routes"),
        ("{parallel: {serial: {shell: x, on_success: stop}}}", "leave a parallel"),
        (
            "{serial: [{for_each: [1], do: {shell: x, on_success: {goto: z}}}, {name: z, shell: x}]}",
            "a loop item",
        ),
        ("{shell: x, undo: {shell: x, on_success: stop}}", "leave an undo"),
        ("{case: [{when: 1, shell: x, on_success: {goto: z}}, {name: z, shell: x}]}", "branch of a case"),
        ("{parallel: [set: {a: 1}, serial: {shell: x, output: a}]}", "both write vars.a"),
        ("{shell: x, when: vars.dya > 1}", "did you mean 'day'"),
        ("{shell: x, when: '{{ vars.day }} > 1'}", "whole condition"),
        ("{shell: x, when: vars.day = 1}", "cannot read"),
        ("{serial: [{for_each: [1], do: {set: {a: 1}}}, fail: '{{ vars.a }}']}", "inside a loop item"),
        ("{fail: '{{ item }}'}", "no `item`"),
        ("{fail: '{{ error.step }}'}", "no `error`"),
        ("{fail: '{{ run.idd }}'}", "did you mean 'id'"),
        ("{fail: '{{ vars.day'}", "not closed"),
        ("{fail: '{% if a %}'}", "no {% %} blocks"),
        ("{shell: '{{ vars.day | identifier }}'}", "only in SQL"),
        ("{shell: 'echo $(({{ vars.day }}))'}", "arithmetic"),
        ("{sql: \"select '{{ vars.day }}'\"}", "inside quotes"),
        ("{set: {a: ['{{ secrets.K | upper }}']}}", "secret"),
        ("{set: {a: \"{{ secrets['K'] }}\"}}", "secret"),
        ("{for_each: '{{ [secrets] }}', do: []}", "secret"),
        ("{call: c, with: {'{{ secrets.K }}': 1}}", "secret"),
        ("{call: c, keywords: '{{ secrets.K }}'}", "secret"),
        ("{wait: {of: '{{ secrets.K }}'}}", "secret"),
        ("{sleep: '{{ secrets.K }}'}", "secret"),
    ],
)
def test_a_mistake_in_a_step_is_reported_once_with_its_line(step, message):
    [mistake] = mistakes(f"{HEAD}  - {step}\n")
    assert mistake.startswith("p.yaml:6: ")
    assert message in mistake


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("shedule: {}", "did you mean 'schedule'"),
        ("format: 2", "at most 1"),
        ("label: 12", "version's number"),
        ("vars: {a: }", "needs a default"),
        ("vars: {a: {type: int}}", "did you mean 'integer'"),
        ("vars: {a: {type: date, default: soon}}", "expected a date"),
        ("connections: {a: dw.db}", "must be a URL"),
        ("defaults: {connection: dw}", "no connection 'dw'"),
        ("exception: {then: ignore}", "not one of raise"),
        ("finally: {shell: x, undo: {shell: y}}", "inside finally"),
        ("finally: {sql: x}", "needs a database"),
        ("late: {after: 1h, run: page}", "no 'page'"),
        ("pools: {dw: 0}", "at least 1"),
        ("schedule: {cron: 61 * * * *}", "bad minute"),
        ("schedule: {cron: 0 0 30 2 *}", "not a cron"),
        ("schedule: {cron: '@daily', timezone: Paris}", "no time zone"),
        ("schedule: {cron: '@daily', timezone: Europe}", "no time zone"),
        ("schedule: {cron: '@daily', vars: {a: 1}}", "no variable 'a'"),
        ("schedule: {cron: '@daily'}\nvars: {a: {type: date}}", "needs vars.a"),
        ("\tdescription: x", "tab"),
        ("description:\xa0x", "no-break space"),
        ("```", "cannot start"),
        ("description: 'x", "end of stream"),
        ("description: \x1b", "control character"),
        ("description: *nothing", "anchor"),
        ("description: &a [*a]", "anchor"),
    ],
)
def test_a_mistake_at_the_top_is_reported_once_with_its_line(key, message):
    [mistake] = mistakes(f"name: é\n{key}\nsteps: {{shell: x}}\n".encode())
    assert mistake.startswith("p.yaml:2: ")
    assert message in mistake


@pytest.mark.parametrize(
    "step",
    [
        "{serial: [{name: z, shell: x}, {shell: x, on_success: {goto: z}}]}\n  - {name: z, shell: x}",
        "{case: [{when: 1, shell: x, on_success: {goto: z}}]}\n  - {name: z, shell: x}",
        "{case: [{when: 1, set: {a: 1}}, set: {a: 2}]}",
        "{parallel: [&loop {for_each: [1], as: n, do: {set: {a: 1}}}, *loop]}",
        "{set: {a: 1}, when: secrets.K == 'x'}",
        "{shell: '# {{ vars.gone }}', enabled: False, description: }",
    ],
)
def test_what_only_looks_like_a_mistake_is_allowed(step):
    assert pipeline(f"{HEAD}  - {step}\n").root.steps


def test_every_mistake_is_reported_at_once_in_order():
    found = mistakes("""
        name: p
        name: q
        vars: {a: {type: nubmer}}
        steps:
          - serial:
              - shell: |
                  echo {{ vars.a }}
                  echo {{ vars.b }}
            timeout: soon
          - http:
              url: u
              expect:
                - 200
                - ok
        ---
        name: p
        steps: []
    """)
    assert [int(mistake.split(":")[1]) for mistake in found] == [2, 3, 8, 9, 14, 16, 17]


def test_a_mistake_does_not_show_a_password():
    assert "hunter2" not in mistakes("{name: p, connections: 'mysql://a:hunter2@db', steps: {shell: x}}")[0]


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
TOWER = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(300))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"- a", "a pipeline is a map"),
        (b"name: p\ndescription: caf\xe9", "p.yaml:2: this is not UTF-8"),
        (b" " * (32 * 2**20 + 1), "at most 32 MiB"),
        (b"[" * 100_000, "at most 200 deep"),
        (TOWER.encode(), "at most 200 deep"),
        (LAUGHS.encode(), "at most 3,000,000 values"),
        (b"{name: p, steps: " + b"{serial: " * 65 + b"[]" + b"}" * 66, "at most 64 deep"),
        (b"{name: p, steps: {set: {a: " + b"[" * 150 + b"]" * 150 + b"}}}", "at most 100 deep"),
        (b"name: p\nsteps:\n" + b"- x\n" * 1000, "stopped after 200 mistakes"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_file_that_is_no_pipeline_or_is_past_a_limit_is_refused(data, message):
    assert message in mistakes(data)[-1]


def test_too_many_steps_are_refused(monkeypatch):
    monkeypatch.setattr(step_compiler, "MAX_STEPS", 3)
    assert "at most 3 steps" in mistakes("{name: p, steps: [&a {serial: [shell: x]}, *a]}")[0]


TOKENS = re.findall(r'"[^"]*"|[\w./@]+|\s+|.', EVERYTHING)
WORDS = [index for index, token in enumerate(TOKENS) if token.strip() and token not in "{}[]:,-"]
OTHERS = ["null", "[]", "{}", "[[1]]", "{a: {b: }}", "-1", "1.5", "''", "true", "'{{'", "'{{ x }}'", "9" * 30]


@settings(seeded, max_examples=500)
@given(
    st.dictionaries(
        st.sampled_from(WORDS), st.sampled_from(OTHERS + [TOKENS[index] for index in WORDS[::9]]), max_size=3
    )
)
def test_any_damage_to_a_file_is_accepted_or_reported_with_a_line(damage):
    text = "".join(damage.get(index, token) for index, token in enumerate(TOKENS))
    try:
        assert documents(text)
    except InvalidFile as refusal:
        assert all(1 <= mistake.line <= len(text.splitlines()) for mistake in refusal.mistakes)
