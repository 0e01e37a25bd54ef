"""Each test of this folder that takes `place` runs on a real SQLite file and on a real PostgreSQL."""

import asyncio

import pytest

from loadplan_server.store import open_store
from tests.support.databases import query


class SqlitePlace:
    flags = ()

    def __init__(self, home):
        home.mkdir(0o700)
        self._home = home
        self._url = f"sqlite:///{home}/store.sqlite"

    def open(self):
        return open_store(self._home)

    def sql(self, statement):
        return query(self._url, statement)

    def set_format(self, version):
        self.sql(f"pragma user_version = {version}")


class PostgresPlace:
    def __init__(self, url):
        self._url = url
        self.flags = ("--store", url, "--lease", "6s")

    def open(self):
        from loadplan_server.store.leadership import Leadership

        return asyncio.run(Leadership(self._url, 30).win("here:1", asyncio.sleep))

    def sql(self, statement):
        return query(self._url, "set search_path = loadplan_store", statement)

    def set_format(self, version):
        self.sql(f"update leader set format = {version}")


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, project, new_database):
    return SqlitePlace(project.home) if request.param == "sqlite" else PostgresPlace(new_database("postgres"))


@pytest.fixture
def store(place):
    opened = place.open()
    opened.find_end()
    yield opened
    opened.close()
