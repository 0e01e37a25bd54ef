"""A script that runs in a bash started ahead of it cannot tell."""

import shutil

from tests.support.project import is_alive


def warm_up(rig, **options):
    for _ in range(3):
        assert rig.output({"shell": "echo warm"}, **options) == "warm"


def test_it_sees_its_own_try_and_its_own_line_numbers(rig):
    warm_up(rig)
    seen = rig.output({"shell": "#!/bin/bash\nprintenv LOADPLAN_TRY_ID LOADPLAN_STEP; echo $LINENO"})
    assert seen.split() == [rig.last, "group/step", "2"]


def test_it_sees_its_own_environment(rig):
    warm_up(rig)
    assert rig.output({"shell": "echo $ADDED", "env": {"ADDED": "here"}}) == "here"


def test_it_runs_in_the_workdir_though_that_was_replaced(rig):
    warm_up(rig)
    shutil.move(rig.folder, rig.folder.with_name("old"))
    rig.folder.mkdir()
    rig.output({"shell": "touch made"})
    assert (rig.folder / "made").exists()


def test_a_start_up_file_runs_once_for_each_script(rig):
    (rig.folder / "start").write_text("echo ran >> count")
    warm_up(rig, env={"BASH_ENV": "./start"})
    rig.output({"python": "os:getpid"})
    assert (rig.folder / "count").read_text().split() == ["ran"] * 3


def test_what_it_leaves_in_another_process_group_is_still_ended(rig):
    warm_up(rig)
    assert not is_alive(rig.output({"shell": "set -m; sleep 60 >/dev/null 2>&1 & echo $!"}))
