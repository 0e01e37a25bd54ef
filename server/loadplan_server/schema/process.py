"""Processing a schema run: from the source and the live target to a change log. It changes no database."""

from typing import NamedTuple

from msgspec import msgpack, structs

from loadplan_machines.schema.catalog import Catalog, SchemaError
from loadplan_machines.schema.diff import Comparison, reversal_goal
from loadplan_machines.schema.edits import Edit
from loadplan_machines.schema.history import READS_SOURCE
from loadplan_machines.schema.layout import Layout, StagingObject
from loadplan_machines.schema.names import Namespace, require
from loadplan_machines.schema.pivots import pivoted
from loadplan_machines.schema.transform import Databases, Goal, Transformation
from loadplan_server.schema import staging
from loadplan_server.schema.records import Change, ChangeLog, Computed, Plan, Report
from loadplan_server.schema.safety import applied_count, check_fit
from loadplan_server.schema.sites import Sites
from loadplan_server.schema.source import Response, read_source
from loadplan_server.schema.work import FAILURES, Work, decode_plan

_LOG_FAILED = ("log", "ChangeLogFailed")
_TO_CHANGE_LOG = (("transform", "TransformationCompleted"), ("compare", "ChangeLogStarted"))


class _Start(NamedTuple):
    """Where a run stands in the live target."""

    origin: Layout
    earlier: list[Edit]
    now: Layout


class _Aim(NamedTuple):
    goal: Goal
    layout: Layout
    notes: list[str]


def process(work: Work) -> None:
    with work.sites() as sites:
        if work.run.type in READS_SOURCE:
            start, aim = _follow_source(work, sites)
        else:
            work.report(Report([("process", "ChangeLogStarted")], doing="reading the target"))
        with work.failing(_LOG_FAILED):
            if work.run.type not in READS_SOURCE:
                start = _start(work, sites)
                aim = {"install": _install, "alias": _alias, "rollback": _rollback}[work.run.type](
                    work, sites, start
                )
            computed = _compare(work, sites, start, aim)
    work.report(Report([("log", "ChangeLogCompleted")], computed, ended=True))


def _follow_source(work: Work, sites: Sites) -> tuple[_Start, _Aim]:
    work.report(Report([("process", "RequestSent")], doing="reading the source"))
    with work.failing(("read", "ResponseFailed")):
        response = _request(work, sites)
    work.report(
        Report([("read", "ResponseReceived")], doing=f"transforming {len(response.catalog.tables)} tables")
    )
    untransformable = ("transform", "TransformationFailed")
    with work.failing(untransformable):
        pivots = [
            pivoted(pivot, response.catalog, found)
            for pivot, found in zip(work.sync.pivots, response.fields, strict=True)
        ]
    # Names are chosen with an eye on the target. If that cannot be read, it is the change log that fails.
    with work.failing(*_TO_CHANGE_LOG, _LOG_FAILED):
        start = _start(work, sites)
        traits = (sites.source.dialect.traits, sites.target.dialect.traits, sites.staging_dialect.traits)
    with work.failing(untransformable):
        databases = Databases(*traits, "" if sites.staging_apart else sites.prefix)
        made = Transformation(work.sync, response.catalog, sites.target.catalog, start.now, databases)
        made.run(pivots)
    work.report(Report(list(_TO_CHANGE_LOG), doing="comparing with the target"))
    objects = staging.objects(made.layout, sites.staging_dialect)
    layout = structs.replace(made.layout, staging=objects, staging_place=sites.place("staging"))
    if len(start.now.owned.aliases) != len(layout.aliases):
        layout.aliases = {}  # one has been dropped by hand, so an alias run is due
    moved = start.now.staging and start.now.staging_place != layout.staging_place
    left = ["staging has moved: its old objects stay where they are, and can be dropped"] * bool(moved)
    return start, _Aim(made.goal, layout, made.notes + left + response.notes)


def _request(work: Work, sites: Sites) -> Response:
    source = sites.source
    try:
        before, destinations = work.standing_layout(sites), sites.destinations()
    except FAILURES:  # no fault of the source's, and reported when the target is read
        before, destinations = Layout(), set()
    return read_source(source, work.sync, before, destinations)


def _start(work: Work, sites: Sites) -> _Start:
    live, place = sites.read_target(), sites.place("target")
    plan, earlier = work.plan, []
    if plan and plan.goal.target_place == place:
        applied = applied_count(sites.target, work.run, plan)
        earlier = plan.earlier + plan.edits[:applied]
    elif work.run.has_applied:
        raise SchemaError("this run has applied changes to another target: finish it or roll it back there")
    if plan and earlier:
        origin, now = plan.origin, plan.reached(applied)
    else:
        now = _left_by_reverted(work, sites)[0] if work.assignment.reverted else work.standing_layout(sites)
        origin = structs.replace(now, owned=live.only(now.owned))
    return _Start(origin, earlier, structs.replace(now, owned=live.only(now.owned)))


def _left_by_reverted(work: Work, sites: Sites) -> tuple[Layout, Plan, list[Edit]]:
    """Of the run that is being rolled back: the sync as it left it, its plan, and its applied edits."""
    run, plan = work.assignment.reverted, decode_plan(work.assignment.reverted_plan)
    assert run and plan, "only a run that has applied something is rolled back"
    if plan.goal.target_place != sites.place("target"):
        raise SchemaError(f"the target is no longer the database that {run.id} changed")
    if run.state == "Completed":
        return plan.goal, plan, plan.earlier + plan.edits
    applied = applied_count(sites.target, run, plan)
    layout = plan.reached(applied)
    if run.staging_claimed:  # its staging scripts have got to somewhere unknown
        both = _staging_at(plan.goal.staging_place, plan.origin) | plan.goal.staging
        unknown = {name: StagingObject(each.kind, "") for name, each in both.items()}
        layout = structs.replace(layout, staging=unknown, staging_place=plan.goal.staging_place)
    return layout, plan, plan.earlier + plan.edits[:applied]


def _install(work: Work, sites: Sites, start: _Start) -> _Aim:
    note = f"the target has {len(sites.target.catalog.tables)} tables, which the sync will leave alone"
    return _Aim(Goal(start.now.owned, {}, {}), start.now, [note])


def _alias(work: Work, sites: Sites, start: _Start) -> _Aim:
    layout, names = start.now, Namespace(sites.target.dialect.traits)
    tables = {source: name for source, name in layout.table_names.items() if name in layout.owned.tables}
    aliases, notes = {}, []
    for table, alias in work.sync.aliases.items():
        name = names.claim_table(alias)
        aliases[name] = tables[
            require(table, tables, f"the alias {alias} cannot be made, as the sync has no table")
        ]
        if name in Namespace(sites.target.dialect.traits, layout.owned.tables):
            raise SchemaError(f"the alias {alias} cannot be made, as that is the name of a table")
        notes += [f"the alias {alias} is named {name} in the target"] * (name != alias)
    goal = Goal(Catalog(layout.owned.tables, aliases), {}, {})
    return _Aim(goal, structs.replace(layout, aliases=work.sync.aliases), notes)


def _rollback(work: Work, sites: Sites, start: _Start) -> _Aim:
    _, plan, applied = _left_by_reverted(work, sites)
    return _Aim(reversal_goal(plan.origin.owned, applied + start.earlier), plan.origin, [])


def _compare(work: Work, sites: Sites, start: _Start, aim: _Aim) -> Computed:
    target, run = sites.target, work.run
    aside = f"_aside_{run.reverts}" if run.reverts else ""
    comparison = Comparison(target.catalog, start.now, target, target.dialect.traits, aside)
    comparison.run(aim.goal)
    edits = comparison.edits
    check_fit(target, edits)
    plan = Plan(
        target.catalog,
        start.origin,
        start.earlier,
        start.now.owned,
        edits,
        aim.layout,
        target.dialect.guard(target.database, edits),
    )
    plan.goal = structs.replace(aim.layout, owned=plan.reached(len(edits)).owned)

    transactional = target.dialect.traits.transactional_ddl
    rendered = target.dialect.render(target.database, target.catalog, edits)
    log = ChangeLog(
        [
            Change(edit.kind, edit.table, str(edit), sql, reversal, edit.group * transactional)
            for edit, (sql, reversal) in zip(edits, rendered, strict=True)
        ],
        notes=[*(f"already applied: {edit}" for edit in start.earlier), *comparison.notes, *aim.notes],
        prelude=target.dialect.prelude,
    )
    if run.type in (*READS_SOURCE, "rollback"):
        place = sites.place("staging")
        present, wanted = _staging_at(place, start.now), _staging_at(place, plan.goal)
        log.staging, log.staging_apart = (
            staging.scripts(present, wanted, sites.staging_dialect),
            sites.staging_apart,
        )
        # A DBA who has run the script has made the staging objects too.
        plan.staged = list(present) + list(wanted) * (bool(start.earlier) and not run.executed and not place)
    idle = not (edits or log.staging or start.earlier) and plan.goal == start.origin
    return Computed(
        msgpack.encode(plan),
        msgpack.encode(log),
        len(edits),
        len(log.staging),
        nothing_to_do=idle and run.type in ("subsequent", "alias"),
        applied_earlier=bool(start.earlier),
        aliases=plan.goal.aliases,
    )


def _staging_at(place: str, layout: Layout) -> dict[str, StagingObject]:
    return layout.staging if layout.staging_place == place else {}
