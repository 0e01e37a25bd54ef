import asyncio
from contextlib import closing

import pytest

from loadplan.v1.access_pb2 import ROLE_OPERATOR, ROLE_VIEWER
from loadplan_machines.errors import ArchiveError, Unavailable
from loadplan_server.api.routes import MAX_STREAMS
from loadplan_server.api.tokens import Tokens, digest
from loadplan_server.engine.engine import Engine
from loadplan_server.store import open_store
from tests.api.wire import Wire, answer, refusal, source
from tests.support.project import until


def test_no_secret_is_on_disk_but_the_owners_copy(shared):
    def files_holding(secret):
        files = [file for file in shared.project.folder.rglob("*") if file.is_file()]
        return [file.name for file in files if secret.encode() in file.read_bytes()]

    assert files_holding(shared.admin.new_token("hashed", "viewer")) == []
    assert files_holding(shared.project.token) == ["token"]


@pytest.mark.parametrize(
    "name",
    [
        "",
        "local:root",
        "schedule",
        "Schedule",
        "\N{CYRILLIC SMALL LETTER A}lice",
        "a b",
        "a\n",
        "-a",
        "a" * 65,
    ],
)
def test_a_name_cannot_pass_for_another_actor(shared, name):
    refusal("INVALID_ARGUMENT", lambda: shared.admin.new_token(name, "viewer"))


@pytest.mark.parametrize("role", [0, 99])
def test_a_token_needs_a_known_role(shared, role):
    refusal("INVALID_ARGUMENT", lambda: shared.admin.CreateToken(name="roleless", role=role))


def test_of_many_requests_for_one_name_one_wins(shared):
    calls = [shared.admin.begin("CreateToken", name="raced", role=ROLE_VIEWER) for _ in range(10)]
    assert sorted(call.code().name for call in calls) == ["ALREADY_EXISTS"] * 9 + ["OK"]


def test_a_repeated_request_replaces_the_lost_secret_but_never_revives_a_token(shared):
    admin = shared.admin

    def create():
        return admin.using(admin.CreateToken(request_id="c1", name="lost", role=ROLE_OPERATOR).secret)

    lost, found = create(), create()
    refusal("UNAUTHENTICATED", lost.DescribeEngine)
    assert found.DescribeEngine().engine.actor == "lost"
    admin.RevokeToken(name="lost")
    refusal("FAILED_PRECONDITION", create)


def test_a_repeated_revocation_spares_a_newer_token_of_that_name(shared):
    admin = shared.admin
    admin.new_token("reused", "viewer")
    admin.RevokeToken(request_id="r1", name="reused")
    newer = admin.using(admin.new_token("reused", "viewer"))
    admin.RevokeToken(request_id="r1", name="reused")
    assert newer.DescribeEngine().engine.actor == "reused"
    assert "did you mean 'reused'" in refusal("NOT_FOUND", lambda: admin.RevokeToken(name="reusd")).details()


def test_revocation_ends_the_tokens_streams_and_waiting_calls_and_no_others(shared):
    admin = shared.admin
    leaver = admin.using(admin.new_token("leaver", "operator"))
    admin.ApplyPipelines(source=source("name: nap\nsteps: [{sleep: 1h}]"))
    waiting = leaver.begin("StartRun", pipeline="nap", id="nap", wait=True)
    until(lambda: admin.ListRuns(pipeline="nap").runs)
    ended, spared = leaver.WatchEvents(run="nap"), admin.WatchEvents(run="nap")
    next(ended), next(spared)

    admin.RevokeToken(name="leaver")

    assert "revoked" in refusal("UNAUTHENTICATED", waiting.result).details()
    refusal("UNAUTHENTICATED", lambda: list(ended))
    refusal("UNAUTHENTICATED", leaver.DescribeEngine)
    admin.StopRun(run="nap")
    assert [event.to_state for batch in spared for event in batch.events][-1] == "stopped"


def test_an_admin_can_revoke_their_own_token(shared):
    own = shared.admin.using(shared.admin.new_token("own", "admin"))
    own.RevokeToken(name="own")
    refusal("UNAUTHENTICATED", own.DescribeEngine)


def test_tokens_are_listed_in_pages(shared):
    for number in range(5):
        shared.admin.new_token(f"paged-{number}", "viewer")
    pages = [shared.admin.ListTokens(page_size=2)]
    while pages[-1].next_page_token:
        pages.append(shared.admin.ListTokens(page_size=2, page_token=pages[-1].next_page_token))
    assert len(pages) >= 3
    assert [token for page in pages for token in page.tokens] == list(shared.admin.ListTokens().tokens)


def test_a_token_at_its_limit_of_streams_keeps_nobody_else_out(shared):
    greedy = shared.admin.using(shared.admin.new_token("greedy", "viewer"))
    streams = [greedy.Attach() for _ in range(MAX_STREAMS)]
    for stream in streams:
        next(stream)
    assert str(MAX_STREAMS) in refusal("RESOURCE_EXHAUSTED", lambda: next(greedy.Attach())).details()
    assert next(shared.admin.Attach()).engine.actor == "owner"
    for stream in streams:
        stream.cancel()
    until(lambda: answer(greedy, "Attach") == "OK", "closed streams make room")


def test_tokens_and_revocations_outlive_the_server(project):
    server = project.serve()
    first = project.token
    admin = Wire.tcp(server.grpc, first)
    kept, revoked = admin.new_token("kept", "viewer"), admin.new_token("revoked", "viewer")
    admin.RevokeToken(name="revoked")
    server.end()

    wire = Wire.tcp(project.serve().grpc)
    assert project.token == first
    assert wire.using(kept).DescribeEngine().engine.actor == "kept"
    refusal("UNAUTHENTICATED", wire.using(revoked).DescribeEngine)


def test_the_owner_gets_a_new_token_when_theirs_is_revoked_or_lost(project):
    server = project.serve()
    revoked = project.token
    Wire.socket(project.home).RevokeToken(name="owner")
    server.end()

    server = project.serve()
    second = project.token
    assert second != revoked
    (project.home / "token").unlink()
    server.end()

    wire = Wire.tcp(project.serve().grpc)
    assert [wire.using(token).DescribeEngine().engine.actor for token in (second, project.token)] == [
        "owner",
        "owner-2",
    ]


def test_tokens_follow_a_commit_whose_reply_was_lost(tmp_path):
    async def repeated_after_a_lost_reply(engine, request):
        def commit_and_fail(batch):
            del engine.store.commit
            engine.store.commit(batch)
            raise ArchiveError("the connection was lost")

        is_back = asyncio.Event()
        engine.listeners.append(lambda commit: is_back.set())
        engine.store.commit = commit_and_fail
        with pytest.raises(Unavailable):
            await request()
        await is_back.wait()
        return await request()

    async def check(store):
        engine = Engine(store, tmp_path, tmp_path, on_demand=True, max_tasks=1)
        tokens = Tokens(engine)
        await engine.open()
        try:
            secret = await repeated_after_a_lost_reply(engine, lambda: tokens.create("ann", ROLE_VIEWER, "1"))
            access = tokens.accesses[digest(secret)]
            await repeated_after_a_lost_reply(engine, lambda: tokens.revoke("ann", "2"))
            assert "revoked" in str(access.ended)
            assert not tokens.accesses
        finally:
            await engine.close(0)

    with closing(open_store(tmp_path)) as store:
        asyncio.run(check(store))
