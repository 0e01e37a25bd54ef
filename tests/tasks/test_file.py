import os
import stat
import zipfile

import pytest

from tests.support.project import until


def file(action, source, to=None):
    return {"file": {"action": action, **({"from": source, "to": to} if to else {"path": source})}}


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.fixture(autouse=True)
def files(rig):
    for name in "in/a.csv", "in/b.csv", "in/c.txt", "in/deep/d.csv":
        rig.write(name, name)


@pytest.mark.parametrize(
    ("source", "to", "made"),
    [
        ("in/a.csv", "out/x.csv", ["x.csv"]),
        ("in/a.csv", "out/", ["a.csv"]),
        ("in/*.csv", "out", ["a.csv", "b.csv"]),
        ("in/*.txt", "out", ["c.txt"]),
        ("in/**/*.csv", "out", ["a.csv", "b.csv", "deep/d.csv"]),
        (["in/a.csv", "in/deep"], "out", ["a.csv", "deep/d.csv"]),
        ("in/deep", "out", ["d.csv"]),
    ],
)
@pytest.mark.parametrize("action", ["copy", "move"])
def test_files_arrive_under_the_expected_names(rig, action, source, to, made):
    paths = rig.output(file(action, source, to))
    assert tree(rig.folder / "out") == made
    assert all((rig.folder / path).exists() for path in paths)
    assert len(tree(rig.folder / "in")) == 4 - len(made) * (action == "move")


def test_copying_a_folder_twice_gives_what_once_does(rig):
    for _ in range(2):
        rig.output(file("copy", "in", "out"))
    assert tree(rig.folder / "out") == tree(rig.folder / "in")
    assert (rig.folder / "out/deep/d.csv").read_text() == "in/deep/d.csv"


def test_a_copy_of_a_private_file_is_private(rig):
    (rig.folder / "in/a.csv").chmod(0o600)
    rig.output(file("copy", "in/a.csv", "x"))
    assert stat.S_IMODE((rig.folder / "x").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("args", "says"),
    [
        (file("copy", "in/*.xls", "out"), "nothing matches in/*.xls"),
        (file("move", ["in/a.csv", "absent"], "out"), "there is no absent"),
        (file("copy", "in", "in/deep/again"), "into itself"),
        (file("move", "in/a.csv", "in"), "onto or into itself"),
        (file("move", ["in/a.csv", "other/a.csv"], "out"), "both in/a.csv and other/a.csv"),
        (file("copy", "in/a.csv", "in/b.csv/x"), "in/b.csv"),
        (file("delete", "../work"), "holds the workdir"),
        (file("unzip", "in/a.csv", "out"), "no zip archive"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(rig, args, says):
    rig.write("other/a.csv")
    before = tree(rig.folder)
    assert says in rig.error(args)
    assert tree(rig.folder) == before
    assert "The task's calls" not in rig.log()


def test_delete_removes_what_matches_and_forgives_what_is_absent(rig):
    assert rig.output(file("delete", ["in/*.csv", "in/deep", "absent"])) == [
        "in/a.csv",
        "in/b.csv",
        "in/deep",
    ]
    assert tree(rig.folder) == ["in/c.txt"]


@pytest.mark.parametrize("values", [{"v": ""}, {"v": " "}, {"v": None}, {"v": [""]}, {"other": 1}], ids=str)
@pytest.mark.parametrize(
    "path", ["{{ vars.v }}", "in/{{ vars.v }}", "in/{{ vars.v }}*", "{{ vars.v }}HERE/in/*"]
)
def test_delete_with_an_empty_or_missing_value_deletes_nothing(rig, path, values):
    outcome = rig.run(file("delete", ["in/a.csv", path.replace("HERE", str(rig.folder))]), vars=values)
    assert "vars.v" in outcome.error
    assert not outcome.launched
    assert len(tree(rig.folder)) == 4


@pytest.mark.parametrize("value", ["..", ".", "/", "../deep"])
def test_a_value_cannot_lead_delete_out_of_the_written_folder(rig, value):
    assert "elsewhere" in rig.error(file("delete", "in/deep/{{ vars.v }}"), vars={"v": value})
    assert len(tree(rig.folder)) == 4


def test_a_value_is_never_a_pattern(rig):
    assert rig.output(file("delete", "in/{{ vars.v }}"), vars={"v": "*"}) == []
    rig.write("[i]n/x.csv")
    assert rig.output(file("move", "{{ vars.v }}/*.csv", "out"), vars={"v": "[i]n"}) == ["out/x.csv"]
    assert rig.output(file("delete", "{{ vars.v }}"), vars={"v": ["in/a.csv", "in/*"]}) == ["in/a.csv"]


def test_delete_does_not_go_through_a_link(rig):
    kept = rig.write("elsewhere/kept.csv")
    (rig.folder / "in/link").symlink_to(kept.parent)
    rig.output(file("delete", "in/**/*.csv"))
    rig.output(file("delete", "in/*"))
    assert kept.exists()
    assert not os.listdir(rig.folder / "in")


def test_wait_ends_when_all_are_there(rig):
    try_id = rig.start(file("wait", ["in/a.csv", "late/*.done"]))
    until(lambda: "waiting for late/*.done" in rig.log())
    rig.write("late/x.done")
    assert rig.outcome(try_id).output == ["in/a.csv", "late/x.done"]


def test_a_wait_can_be_aborted(rig):
    try_id = rig.start(file("wait", "never"))
    until(rig.log)
    rig.abort(try_id)
    assert rig.outcome(try_id).status == "aborted"


def test_zip_and_unzip_give_the_files_back(rig):
    for _ in range(2):  # The second time, the archive is among what it is to hold.
        assert rig.output(file("zip", "in", "in/all.zip")) == ["in/all.zip"]
    paths = rig.output(file("unzip", "in/all.zip", "out"))
    assert paths == ["out/in/a.csv", "out/in/b.csv", "out/in/c.txt", "out/in/deep/d.csv"]
    assert (rig.folder / paths[-1]).read_text() == "in/deep/d.csv"


@pytest.mark.parametrize(
    "name", ["../escaped", "a/../../escaped", "..\\escaped", "HERE/escaped", "link/escaped"]
)
def test_unzip_cannot_leave_its_target(rig, name):
    (rig.folder / "out").mkdir()
    (rig.folder / "out/link").symlink_to(rig.folder)
    with zipfile.ZipFile(rig.folder / "x.zip", "w") as archive:
        archive.writestr("harmless", "")
        archive.writestr(name.replace("HERE", str(rig.folder)), "")
    assert "outside out" in rig.error(file("unzip", "x.zip", "out"))
    assert not (rig.folder / "escaped").exists()
    assert os.listdir(rig.folder / "out") == ["link"]


def test_unzip_makes_no_link(rig):
    entry = zipfile.ZipInfo("link")
    entry.external_attr = (stat.S_IFLNK | 0o777) << 16
    with zipfile.ZipFile(rig.folder / "x.zip", "w") as archive:
        archive.writestr(entry, "..")
    assert "symbolic link" in rig.error(file("unzip", "x.zip", "out"))


def test_unzip_refuses_a_bomb_before_it_writes(rig):
    with zipfile.ZipFile(rig.folder / "x.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("zeros", bytes(1000))
        archive.infolist()[0].file_size = 2**30
    assert "limit of 200 times" in rig.error(file("unzip", "x.zip", "out"))
    assert not (rig.folder / "out").exists()


def test_an_entry_that_is_longer_than_it_declares_leaves_no_file(rig):
    with zipfile.ZipFile(rig.folder / "x.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(10**6))
        archive.infolist()[0].file_size = 10
    assert "damaged" in rig.error(file("unzip", "x.zip", "out"))
    assert not os.listdir(rig.folder / "out")
