"""Who may call what."""

import getpass
import stat

import pytest

from loadplan.v1.access_pb2 import ROLE_ADMIN, ROLE_OPERATOR, ROLE_VIEWER, ROLE_WORKER
from tests.api.wire import ROUTES, Wire, answer, refusal, source
from tests.support.project import until

ADMITTED = {
    ROLE_VIEWER: {"viewer", "operator", "admin"},
    ROLE_OPERATOR: {"operator", "admin"},
    ROLE_ADMIN: {"admin"},
    ROLE_WORKER: {"worker"},
}
READS = ("Get", "List", "Describe", "Wait", "Watch", "Stream", "Attach")
GATE = "name: gate\nsteps: [{name: gate, approval: 'Go on?', approvers: [alice]}]"


@pytest.fixture(scope="module")
def by_role(shared):
    roles = ("viewer", "operator", "admin", "worker")
    return {role: shared.stranger.using(shared.admin.new_token(f"any-{role}", role)) for role in roles}


@pytest.mark.parametrize("method", ROUTES)
def test_a_method_admits_its_roles_and_nobody_else(shared, by_role, method):
    assert answer(shared.stranger, method) == "UNAUTHENTICATED"
    assert answer(shared.stranger.using("lp_wrong"), method) == "UNAUTHENTICATED"
    answers = {role: answer(wire, method) for role, wire in by_role.items()}
    assert {role for role in answers if answers[role] != "PERMISSION_DENIED"} == ADMITTED[ROUTES[method].role]
    assert not {*answers.values()} & {"UNAUTHENTICATED", "UNIMPLEMENTED", "INTERNAL", "UNKNOWN"}


def test_a_viewer_only_reads():
    assert [
        name for name, route in ROUTES.items() if route.role == ROLE_VIEWER and not name.startswith(READS)
    ] == []


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer ", "Basic {token}", "{token}", "Bearer {token}x"])
def test_a_malformed_authorization_is_refused(shared, header):
    headers = [("authorization", header.format(token=shared.project.token))]
    refusal("UNAUTHENTICATED", Wire(shared.stranger.channel, headers=headers).DescribeEngine)


def test_the_scheme_may_be_in_any_case(shared):
    wire = Wire(shared.stranger.channel, headers=[("authorization", f"bearer  {shared.project.token}")])
    assert wire.DescribeEngine().engine.actor == "owner"


def test_the_socket_is_its_owners_alone_and_needs_no_token(shared):
    home = shared.project.home
    engine = Wire.socket(home).DescribeEngine().engine
    assert (engine.actor, engine.role) == (f"local:{getpass.getuser()}", ROLE_ADMIN)
    modes = {
        path.name: stat.S_IMODE(path.stat().st_mode) for path in (home, home / "engine.sock", home / "token")
    }
    assert modes == {"home": 0o700, "engine.sock": 0o600, "token": 0o600}


def test_a_token_on_the_socket_is_checked_and_names_the_actor(shared):
    local = Wire.socket(shared.project.home)
    viewer = local.using(local.new_token("vera", "viewer"))
    assert viewer.DescribeEngine().engine.actor == "vera"
    assert "needs the role admin" in refusal("PERMISSION_DENIED", viewer.ListTokens).details()
    refusal("UNAUTHENTICATED", local.using("lp_wrong").DescribeEngine)


def test_an_operator_cannot_run_a_file_of_their_own(shared, by_role):
    file = source("name: mine\nsteps: [{shell: id}]")
    shared.admin.StartRun(source=source("name: mine\nsteps: [{fail: no}]"), id="mine", wait=True)
    operator = by_role["operator"]
    refusal("PERMISSION_DENIED", lambda: operator.StartRun(source=file))
    refusal("PERMISSION_DENIED", lambda: operator.RestartRun(run="mine", latest=True, source=file))
    refusal("PERMISSION_DENIED", lambda: operator.RollbackRun(run="mine", latest=True, source=file))


def test_only_an_approver_gets_past_an_approval(shared):
    admin = shared.admin
    alice, bob = (admin.using(admin.new_token(name, "operator")) for name in ("alice", "bob"))
    run = admin.StartRun(source=source(GATE)).run.id
    until(lambda: admin.GetRun(run=run).run.approvals)
    for other in (bob, admin, Wire.socket(shared.project.home)):
        refusal(
            "PERMISSION_DENIED", other.begin("ResolveApproval", run=run, step="gate", approve=True).result
        )
        refusal("PERMISSION_DENIED", other.begin("SkipSteps", run=run, steps=["gate"]).result)
    alice.ResolveApproval(run=run, step="gate", approve=True)
    assert admin.WaitRun(run=run).run.state == "succeeded"
    events = [event for batch in admin.WatchEvents(run=run) for event in batch.events]
    assert [event.actor for event in events if (event.step, event.to_state) == ("gate", "succeeded")] == [
        "alice"
    ]
