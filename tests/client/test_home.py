import os
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from loadplan.home import find_home, make_home, socket_address


@pytest.fixture
def inside(tmp_path, monkeypatch):
    folder = tmp_path / "a" / "b"
    folder.mkdir(parents=True)
    monkeypatch.chdir(folder)
    monkeypatch.delenv("LOADPLAN_HOME", raising=False)
    return folder


def test_the_nearest_home_above_is_found(inside):
    for folder in inside.parents[:2]:
        make_home(folder / ".loadplan")
    assert find_home() == inside.parent / ".loadplan"


def test_another_users_home_is_passed_over_and_left_alone(inside, monkeypatch):
    make_home(inside.parent / ".loadplan")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert find_home() == inside / ".loadplan"
    with pytest.raises(PermissionError, match="another user"):
        make_home(inside.parent / ".loadplan")


def test_the_environment_names_the_home(inside, monkeypatch):
    monkeypatch.setenv("LOADPLAN_HOME", "elsewhere")
    assert find_home() == inside / "elsewhere"


def test_a_home_that_others_could_read_is_made_private(inside):
    inside.chmod(0o755)
    make_home(inside)
    assert inside.stat().st_mode & 0o777 == 0o700


def test_a_folder_that_all_users_share_is_not_taken_from_them(inside):
    inside.chmod(0o1777)
    with pytest.raises(PermissionError, match="shared"):
        make_home(inside)
    assert inside.stat().st_mode & 0o7777 == 0o1777


@pytest.mark.parametrize("name", ["my café", "50%20?#", "a,b", "long" * 40])
def test_grpc_reaches_the_socket_whatever_the_folder_is_called(tmp_path, name):
    home = tmp_path / name
    make_home(home)
    server = grpc.server(ThreadPoolExecutor(1))
    server.add_insecure_port(socket_address(home))
    server.start()
    try:
        assert (home / "engine.sock").is_socket()
        with grpc.insecure_channel(socket_address(home)) as channel:
            grpc.channel_ready_future(channel).result(30)
    finally:
        server.stop(0).wait()
