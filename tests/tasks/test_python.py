import os
import py_compile
from datetime import date
from decimal import Decimal
from multiprocessing.shared_memory import SharedMemory

import pytest

JOBS = """
    import asyncio, os, sys, threading, time
    def same(value): return value
    async def later(value):
        await asyncio.sleep(0)
        return value
    def fail(): raise ValueError("row 7 is bad")
    def leave(code): sys.exit(code)
    def rows(): return [{"id": n, "name": f"customer {n}", "city": "Oslo"} for n in range(100_000)]
    def meddle():
        os.chdir("/")
        os.environ["LEAK"] = "yes"
        os.umask(0o777)
    def look(): return [os.getcwd(), os.environ.get("LEAK"), os.umask(0o022) == 0o777]
    def leave_a_thread(): threading.Thread(target=time.sleep, args=[600], name="left").start()
    def threads(): return [thread.name for thread in threading.enumerate()]
    def close_stdout(): sys.stdout.close()
    def talk(): print("hello")
"""


@pytest.fixture(autouse=True)
def jobs(rig):
    rig.write("jobs.py", JOBS)


@pytest.mark.parametrize("function", ["same", "later"])
def test_values_go_in_and_come_out_exactly(rig, function):
    value = [2**70, Decimal("1.10"), date(2027, 1, 2), {"a": None}]
    args = {"python": f"jobs:{function}", "with": {"value": "{{ vars.v }}"}}
    assert rig.output(args, vars={"v": value}) == value


def test_the_function_can_be_named_by_a_template(rig):
    assert rig.output({"python": "jobs:{{ vars.f }}", "with": {"value": 1}}, vars={"f": "same"}) == 1


def test_an_exception_is_the_error_and_its_traceback_is_in_the_log(rig):
    assert rig.error({"python": "jobs:fail"}) == "ValueError: row 7 is bad"
    assert 'jobs.py", line' in rig.log()
    assert "loadplan_server" not in rig.log()


def test_sys_exit_fails_unless_its_status_is_zero(rig):
    assert rig.output({"python": "jobs:leave", "with": {"code": 0}}) is None
    assert "sys.exit(3)" in rig.error({"python": "jobs:leave", "with": {"code": 3}})


def test_a_missing_module_or_function_is_named(rig):
    assert "no module 'absent'" in rig.error({"python": "absent:f"})
    assert "did you mean 'rows'" in rig.error({"python": "jobs:rowz"})


def test_a_hundred_thousand_rows_fit_in_an_output(rig):
    assert len(rig.output({"python": "jobs:rows"})) == 100_000


def test_a_task_does_not_change_the_surroundings_of_the_next(rig):
    rig.output({"python": "jobs:meddle"})
    assert rig.output({"python": "jobs:look"}) == [str(rig.folder), None, False]


def test_a_thread_ends_with_its_task(rig):
    rig.output({"python": "jobs:leave_a_thread"})
    assert "left" not in rig.output({"python": "jobs:threads"})


def test_a_task_that_closes_stdout_does_not_break_the_next(rig):
    rig.output({"python": "jobs:close_stdout"})
    rig.output({"python": "jobs:talk"})
    assert rig.log() == "hello\n"


def test_what_a_module_sets_on_import_holds_for_each_of_its_tasks(rig):
    rig.write("dotted.py", "import os\nos.environ['DSN'] = 'set'\ndef read(): return os.environ.get('DSN')")
    assert [rig.output({"python": "dotted:read"}) for _ in range(2)] == ["set", "set"]


def test_a_module_does_not_keep_another_runs_environment(rig):
    rig.write("config.py", "import os\nTARGET = os.environ['TARGET']\ndef read(): return TARGET")
    for generation, target in enumerate(["staging", "production"], 1):
        assert rig.output({"python": "config:read"}, env={"TARGET": target}, generation=generation) == target


def test_modules_of_one_name_in_two_folders_stay_apart(rig):
    for name in "ab":
        rig.write(f"{name}/which.py", f"def name(): return {name!r}")
    for name in "abab":
        assert rig.output({"python": "which:name"}, workdir=rig.folder / name) == name
    for name in "abab":
        assert rig.output({"python": "which:name"}, env={"PYTHONPATH": str(rig.folder / name)}) == name


@pytest.mark.parametrize("compiled_before", [False, True])
def test_a_new_attempt_sees_an_edit_of_the_same_size_in_the_same_second(rig, compiled_before):
    rig.write("outer.py", "from inner import VALUE\ndef read(): return VALUE")
    for version in 1, 2:
        path = rig.write("inner.py", f"VALUE = {version}")
        os.utime(path, ns=(0, 10**18 + version))
        if compiled_before and version == 1:
            py_compile.compile(path)
        assert rig.output({"python": "outer:read"}, generation=version) == version


def test_a_new_attempt_sees_an_edit_made_while_the_last_one_ran(rig):
    code = "def read():\n    with open(__file__, 'w') as me: me.write('def read(): return 2')\n    return 1"
    rig.write("edited.py", code)
    assert [rig.output({"python": "edited:read"}, generation=n) for n in (1, 2)] == [1, 2]


def test_modules_stay_loaded_while_nothing_is_edited(rig):
    rig.write("warm.py", "import os\nMARK = os.urandom(8).hex()\ndef read(): return MARK")
    first = rig.output({"python": "warm:read"}, generation=1)
    rig.output({"shell": "true"})
    assert rig.output({"python": "warm:read"}, generation=2) == first


def test_a_process_pool_works_and_its_helpers_end_tidily_with_the_task(rig):
    code = """
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import shared_memory, util
        def square(number): return number**2
        def main():
            with ProcessPoolExecutor(2) as pool:
                squares = list(pool.map(square, range(4)))
            return squares, shared_memory.SharedMemory(create=True, size=1).name, util.get_temp_dir()
    """
    rig.write("many.py", code)
    squares, memory, folder = rig.output({"python": "many:main"})
    assert squares == [0, 1, 4, 9]
    assert not os.path.exists(folder)
    with pytest.raises(FileNotFoundError):  # The tracker frees it, unless it has to be killed.
        SharedMemory(memory, track=False)
