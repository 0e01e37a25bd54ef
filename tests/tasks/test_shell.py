from decimal import Decimal

import pytest


@pytest.mark.parametrize(
    ("script", "form", "output"),
    [
        ("printf ' a\\n\\n'", None, " a"),
        ("printf 'a b\\r\\nc\\n'", "lines", ["a b", "c"]),
        ("true", "lines", []),
        ("echo '[0.12345678901234567890123]'", "json", [Decimal("0.12345678901234567890123")]),
        ("cat; echo no input", None, "no input"),
        ("{ yes || echo $? > status; } | head -1 > /dev/null; cat status", None, "141"),
        ("exec > >(sleep 0.01; cat); echo through a helper", None, "through a helper"),
    ],
)
def test_the_output_is_the_standard_output(rig, script, form, output):
    assert rig.output({"shell": script, "format": form}) == output


def test_a_failure_gives_the_status_and_the_end_of_the_standard_error(rig):
    outcome = rig.run({"shell": "seq 1000 >&2; exit {{ vars.code }}"}, vars={"code": 7})
    assert outcome.error.startswith("exit status 7")
    assert outcome.error.endswith("999\n1000")
    assert len(outcome.error) < 200
    assert "'7'" in outcome.command


@pytest.mark.parametrize("number", [9, 40])
def test_a_script_that_a_signal_ends_fails(rig, number):
    assert "ValueError" not in rig.error({"shell": f"kill -{number} $$"})


def test_a_long_value_arrives_whole(rig):
    script = {"shell": "printf %s {{ vars.wide }} | wc -c"}
    assert int(rig.output(script, vars={"wide": "x" * 2_000_000})) == 2_000_000


def test_env_is_for_one_task_only(rig):
    assert rig.output({"shell": "echo $ADDED", "env": {"ADDED": "{{ vars.n }}"}}, vars={"n": 5}) == "5"
    assert rig.output({"shell": "echo $ADDED"}) == ""


def test_an_output_past_the_limit_is_refused_by_name(rig):
    assert "32 MiB" in rig.error({"shell": "head -c 40000000 /dev/zero"})


def test_a_missing_workdir_is_named(rig):
    outcome = rig.run({"shell": "true"}, workdir=rig.folder / "gone")
    assert "gone" in outcome.error
    assert not outcome.launched
