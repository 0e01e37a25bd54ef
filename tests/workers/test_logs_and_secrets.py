import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadplan_server.workers.mask import Mask, MaskedStream
from tests.support.project import until

SECRET = "orchid-51-lantern"
ENV = {"LOADPLAN_SECRET_KEY": SECRET}


def test_a_silent_task_has_no_log_file(rig):
    rig.output({"shell": "true"})
    assert not list(rig.logs.rglob("*.log"))


def test_a_log_can_be_read_while_the_task_runs(rig):
    rig.start({"shell": "printf started; sleep 600"}, env=ENV)
    until(lambda: rig.log() == "started")


def test_a_long_log_keeps_its_head_and_its_tail(rig):
    rig.output({"shell": "echo first; head -c 40000000 /dev/zero | tr '\\0' x; echo last"}, output=False)
    log = rig.log()
    assert log.startswith("first\n")
    assert log.endswith("last\n")
    assert "left out" in log
    assert len(log) < 20_000_000


def test_a_log_that_cannot_be_written_does_not_stop_its_task(rig):
    rig.logs.write_text("a file, where the folder should be")
    assert len(rig.output({"shell": "seq 100000"}).splitlines()) == 100_000


def test_a_python_tasks_log_has_its_descriptors_and_its_children(rig):
    rig.write(
        "jobs.py",
        """
        import os, sys
        def talk():
            print("one")
            os.write(2, b"two\\n")
            os.system("echo three")
            sys.stdout.write("four")
        """,
    )
    rig.output({"python": "jobs:talk"})
    assert rig.log() == "one\ntwo\nthree\nfour"


def test_what_a_task_printed_just_before_its_worker_died_is_in_the_log(rig):
    rig.write("jobs.py", "import os\ndef die():\n    print('last words')\n    os._exit(3)")
    for _ in range(10):
        assert rig.run({"python": "jobs:die"}).status == "interrupted"
        assert "last words" in rig.log()


def test_a_secret_is_masked_in_the_log_the_error_and_the_command(rig):
    script = "printf orchid-51; sleep 0.1; echo no >&2; sleep 0.1; echo -lantern; "
    script += "echo {{ secrets.KEY }} >&2; false"
    outcome = rig.run({"shell": script}, env=ENV)
    assert sorted(rig.log().split()) == ["***", "***", "no"]
    assert "***" in outcome.error
    assert SECRET not in outcome.error + outcome.command


@pytest.mark.parametrize("secret", ["it's", "one\ntwo", 'a"b\\c', "zoë 100%"])
def test_a_secret_is_masked_however_a_script_or_an_exception_spells_it(rig, secret):
    env = {"LOADPLAN_SECRET_KEY": secret}
    assert "'***'" in rig.run({"shell": "false {{ secrets.KEY }}"}, env=env).command
    rig.write("jobs.py", "def fail(key): raise KeyError(key)")
    error = rig.error({"python": "jobs:fail", "with": {"key": "{{ secrets.KEY }}"}}, env=env)
    assert error.replace('"', "'") == "KeyError: '***'"


def test_a_secret_that_the_task_did_not_name_is_masked_too(rig):
    assert rig.error({"shell": f"echo {SECRET} >&2; false"}, env=ENV) == "exit status 1: ***"


def test_a_password_in_a_url_is_masked_in_an_error_and_a_command(rig):
    url = "postgresql://etl:hunter2@db/dw"
    outcome = rig.run({"shell": "echo {{ vars.url }} >&2; false"}, vars={"url": url})
    assert "hunter2" not in outcome.error + outcome.command


def test_an_output_that_holds_a_secret_fails_its_step(rig):
    assert "the secret KEY" in rig.error({"shell": "echo a{{ secrets.KEY }}z"}, env=ENV)


def test_a_task_does_not_inherit_secrets_or_the_token(rig):
    seen = rig.output({"shell": "env"}, env=ENV | {"LOADPLAN_TOKEN": "t", "PLAIN": "kept"}).splitlines()
    assert {line for line in seen if line.startswith(("LOADPLAN_SECRET", "LOADPLAN_TOKEN"))} == set()
    assert {"PLAIN=kept", f"LOADPLAN_TRY_ID={rig.last}", "LOADPLAN_STEP=group/step"} <= set(seen)
    assert "has no value" in rig.error({"shell": "echo {{ env.LOADPLAN_SECRET_KEY }}"}, env=ENV)


def test_a_secrets_file_is_read_afresh_and_as_editors_save_it(rig):
    (rig.home / "secrets").mkdir()
    for saved, value in (b"first\n", "first"), (b"\xef\xbb\xbfsecond\r\n", "second"):
        (rig.home / "secrets" / "KEY").write_bytes(saved)
        rig.output({"shell": "printf %s {{ secrets.KEY }} > got"})
        assert (rig.folder / "got").read_text() == value


def test_a_secrets_name_cannot_lead_out_of_the_folder(rig):
    (rig.home / "secrets").mkdir()
    (rig.home / "token").write_text("the owner's")
    outcome = rig.run({"shell": "echo {{ secrets['../token'] }}"})
    assert "is not set" in outcome.error
    assert not outcome.launched


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.text("ab", min_size=1, max_size=4), max_size=3), st.lists(st.text("abc", min_size=1)))
def test_a_stream_is_masked_alike_wherever_it_is_split(secrets, chunks):
    stream = MaskedStream(Mask(secrets))
    shown = b"".join(stream.feed(chunk.encode()) for chunk in [*chunks, ""]).decode()
    assert shown == Mask(secrets).text("".join(chunks))
    assert not any(secret in shown for secret in secrets)
