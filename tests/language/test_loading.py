import json
from datetime import date
from decimal import Decimal

import msgspec
import pytest

from loadplan_machines.errors import Invalid
from loadplan_machines.language.definition import STOP, OnException, Pipeline, Retry, Schedule
from loadplan_machines.language.outline import outline
from loadplan_machines.language.templates import render
from loadplan_machines.language.variables import bind
from tests.language.files import EVERYTHING, documents, mistakes, pipeline


def test_every_key_reaches_the_definition():
    loaded = pipeline(EVERYTHING)
    loop, both, case, call, wait, approval, serial, _, _, sleep, _ = loaded.root.steps
    assert (loaded.workdir, loaded.label, loaded.queues) == ("/loads/work", "1.10", ("far",))
    assert loaded.schedule == Schedule("0 0 * * *", "Europe/Paris", "none", {"code": '"1.10"'})
    assert loaded.written == ("counts", "total")
    assert (loaded.root.timeout_s, loaded.root.restart) == (28800, "all_children")
    assert (loop.max_parallel, loop.restart, loop.timeout_s) == (64, "failed_children", 0)
    assert loop.steps[0].args["copy"]["to"] == "dw"
    assert (loop.steps[0].timeout_s, loop.steps[0].retry) == (3600, Retry(1))
    assert both.on_failure == "last"
    assert both.steps[0].args["env"]["V"] == "1.10"
    assert both.steps[1].retry == Retry(2, 1, 2, interrupted=True)
    assert (case.steps[0].when, case.steps[1].on_success) == ("vars.counts", STOP)
    assert case.exception == OnException("page", ignore=True)
    assert call.args == {
        "call": "child",
        "mode": "async",
        "version": 3,
        "keywords": ["dim"],
        "with": {"code": "1.10"},
    }
    assert (wait.args, wait.max_errors) == ({"keywords": ["dim"]}, 1)
    assert approval.args == {"approval": "Go on?", "approvers": ["ann"]}
    assert not serial.enabled
    assert (sleep.args, sleep.queue) == ({"sleep": 60}, "")


def test_a_definition_is_the_same_after_the_store():
    loaded = pipeline(EVERYTHING)
    assert msgspec.json.decode(msgspec.json.encode(loaded), type=Pipeline) == loaded


def test_a_task_reads_what_its_templates_and_its_connections_name():
    copy = pipeline(EVERYTHING).root.steps[0].steps[0]
    assert copy.reads == ("item", "vars.code", "vars.table")
    [step] = pipeline(
        "{name: p, vars: {a: 1}, steps: {shell: '{{ vars[vars.a] }}', when: run.id}}"
    ).root.steps
    assert step.reads == ("vars",)


def test_passwords_are_hidden_in_the_text_of_each_document():
    first, second = documents(f"# top\n{EVERYTHING}---\nname: q\nsteps: {{shell: x}}\n---\n")
    assert first.text == f"# top\n{EVERYTHING}".replace("hunter2", "***")
    assert second.text == "name: q\nsteps: {shell: x}\n"


def test_default_names_go_around_the_given_ones():
    steps = pipeline("{name: p, steps: [shell: a, shell: b, {name: shell-2, shell: c}, sleep: 1]}").root.steps
    assert [step.name for step in steps] == ["shell", "shell-3", "shell-2", "sleep"]


def test_variables_keep_their_spelling_and_take_their_types():
    loaded = pipeline("""
        name: p
        vars:
          code: 007
          country: NO
          at: 12:30
          rate: {type: string, default: 1.10}
          share: 0.5
          raw: "{{ 1 }}"
          day: {type: date}
        steps: {shell: true}
    """)
    expected = {"code": "007", "country": "NO", "at": "12:30", "rate": "1.10", "share": 0.5, "raw": "{{ 1 }}"}
    assert bind(loaded, {"day": "2027-01-02"}) == expected | {"day": date(2027, 1, 2)}
    with pytest.raises(Invalid, match=r"(?s)did you mean 'code'.*'share'.*'day' \(date\) is required"):
        bind(loaded, {"cdoe": "1", "share": "half"})


def test_long_numbers_in_arguments_keep_every_digit():
    [step] = pipeline(f"{{name: p, steps: {{set: {{a: [{10**30}, 0.12345678901234567890123]}}}}}}").root.steps
    stored = msgspec.msgpack.decode(msgspec.msgpack.encode(step.args))
    assert render(stored, {}) == {"set": {"a": [10**30, Decimal("0.12345678901234567890123")]}}


def test_anchors_and_merges_work_and_a_written_key_wins():
    steps = pipeline("{name: p, steps: [&a {shell: x, retry: 1}, {retry: 2, <<: *a}, *a]}").root.steps
    assert [(step.args["shell"], step.retry.times) for step in steps] == [("x", 1), ("x", 2), ("x", 1)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them_mean_the_same(encoding):
    text = "name: é\nconnections: {db: 'sqlite://'}\nsteps:\n- shell: |\n    a\n    b\n- sql_file: a.sql\n"
    sql = "select 'é';\nselect 2\n"
    saved = [each.replace("\n", "\r\n").encode(encoding) for each in (text, sql)]
    assert pipeline(saved[0], {"a.sql": saved[1]}) == pipeline(text, {"a.sql": sql.encode()})


@pytest.mark.parametrize("indent", [None, "\t"])
def test_json_is_a_pipeline_file(indent):
    text = json.dumps(
        {"name": "p", "steps": [{"shell": "echo 😀 \\ud83d /"}]}, indent=indent, separators=(",", ":")
    )
    assert pipeline(text.encode()).root.steps[0].args == {"shell": "echo 😀 \\ud83d /"}


def test_a_sql_file_is_sought_in_the_workdir_and_then_beside_the_pipeline():
    text = "{name: p, workdir: w, steps: {sql_file: a.sql, connection: 'sqlite://'}}"
    assert pipeline(text, {"w/a.sql": b"1", "a.sql": b"2"}).root.steps[0].args["sql"] == "1"
    assert pipeline(text, {"a.sql": b"2"}).root.steps[0].args["sql"] == "2"
    assert mistakes(text, {"a.sql": b"\n"}) == ["p.yaml:1: a.sql is empty"]
    assert mistakes(text) == ["p.yaml:1: there is no file 'w/a.sql'"]
    assert mistakes(text, {"a.sql": b"\n\nselect {{ vars.x }}"}) == [
        "a.sql:3: nothing declares or writes vars.x"
    ]


def test_called_files_are_loaded_once_each_and_only_when_asked_for():
    text = "{name: p, steps: [call: a, call: applied, call: here]}\n---\n{name: here, steps: {call: p}}"
    others = {
        "a.yaml": b"{name: a, steps: [call: b]}",
        "b.yaml": b"{name: b, steps: [call: a]}",
        "here.yaml": b"[",
    }
    assert [each.pipeline.name for each in documents(text, others, with_called=True)] == [
        "p",
        "here",
        "a",
        "b",
    ]
    assert len(documents(text, others)) == 2
    misnamed = {"a.yaml": b"{name: z, steps: {shell: x}}"}
    assert mistakes(text, misnamed, with_called=True) == ["p.yaml:1: a.yaml has no pipeline named 'a'"]


def test_kinds_of_other_packages_are_looked_up_only_when_needed():
    pipeline(EVERYTHING, extra_kinds=lambda: pytest.fail("plug-ins were loaded"))
    text = "{name: p, steps: {dbt: [run, '{{ run.id }}'], with: {a: 1}, retry: 1}}"
    [step] = pipeline(text, extra_kinds=lambda: ["dbt"]).root.steps
    assert (step.kind, step.args, step.reads) == (
        "dbt",
        {"dbt": ["run", "{{ run.id }}"], "with": {"a": 1}},
        ("run",),
    )


def test_a_flat_file_of_100_000_steps_loads():
    assert len(pipeline(b"name: p\nsteps:\n" + b"- shell: x\n" * 100_000).root.steps) == 100_000


def test_the_outline_lists_every_step_with_what_is_not_default():
    rows = {row.path: row for row in outline(pipeline(EVERYTHING))}
    assert list(rows)[:4] == ["load", "load/*/copy", "load/*/copy/@undo/sql", "parallel"]
    assert list(rows)[-3:] == ["@exception/page", "@exception/page/email", "@finally/report"]
    assert rows["load/*/copy/@undo/sql"].depth == 2
    assert rows["parallel"].settings == [
        "restart: failed_children",
        "max_parallel: 1",
        "on_failure: goto last",
    ]
    assert rows["case"].settings == ["exception: page, then ignore"]
    assert rows["last"].description == "Ends"
