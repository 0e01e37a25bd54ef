"""Loading: the source into staging, as of one moment, and then each target table from there."""

import time
from collections.abc import Iterable, Iterator

from loadplan_machines.schema.catalog import SchemaError
from loadplan_machines.schema.layout import Layout, Stage
from loadplan_server.databases import Cancelled
from loadplan_server.databases.columns import Batch
from loadplan_server.schema.records import Report
from loadplan_server.schema.refresh import Refresh, transfer
from loadplan_server.schema.sites import Sites
from loadplan_server.schema.source import snapshot
from loadplan_server.schema.work import FAILURES, Work

REPORT_EVERY_S = 0.5
_SYNC_FIRST = "sync it first"


class Load:
    def __init__(self, work: Work) -> None:
        self._work = work
        self._progress = Report()
        self._reported_at = 0.0

    def run(self) -> int:
        """Give the number of rows that were read from the source."""
        work = self._work
        with work.failing(), work.sites() as sites:
            layout = work.standing_layout(sites)
            self._progress.total = len(layout.stages) + len(layout.feeds)
            self._check_target(sites, layout)
            with snapshot(sites.source):
                self._check_source(sites, layout)
                work.task.launch()
                self._mend_staging(sites, layout)
                for stage in layout.stages.values():
                    self._stage(sites, stage)
            self._refresh(sites, layout)
        self._progress.ended, self._progress.doing = True, f"loaded {len(layout.feeds)} tables"
        work.report(self._progress)
        return self._progress.rows

    def _check_target(self, sites: Sites, layout: Layout) -> None:
        if not layout.stages or layout.staging_place != sites.place("staging"):
            raise SchemaError(
                f"the target or the staging database is not the one that was synced: {_SYNC_FIRST}"
            )
        live = sites.read_target()
        for name, feed in layout.feeds.items():
            if name not in live.tables or feed.columns.keys() - live.tables[name].columns.keys():
                raise SchemaError(f"the target has lost {name}, or a column of it: {_SYNC_FIRST}")

    def _check_source(self, sites: Sites, layout: Layout) -> None:
        live = sites.source.reflect(lambda name: name in layout.stages or self._work.sync.covers(name))
        for name in sorted(layout.stages.keys() | live.tables.keys()):
            if name not in live.tables:
                raise SchemaError(f"the source no longer has the table {name}: {_SYNC_FIRST}")
            if name not in layout.stages:
                self._notice(f"the source's table {name} is new, and is left out until the next sync")
                continue
            staged = [column.name for column in layout.stages[name].columns]
            if gone := [column for column in staged if column not in live.tables[name].columns]:
                raise SchemaError(f"the source no longer has the column {name}.{gone[0]}: {_SYNC_FIRST}")
            for column in sorted(live.tables[name].columns.keys() - set(staged)):
                self._notice(
                    f"the source's column {name}.{column} is new, and is left out until the next sync"
                )

    def _mend_staging(self, sites: Sites, layout: Layout) -> None:
        """Staging holds only copies, so its owner may well have thrown it away."""
        present = sites.staging.names()
        if missing := [each.sql for name, each in layout.staging.items() if name not in present]:
            with sites.staging.database.transaction():
                sites.staging.run(missing)

    def _stage(self, sites: Sites, stage: Stage) -> None:
        self._begin(f"staging {stage.source}")
        source, staging, table = sites.source, sites.staging, sites.staging.quote(stage.table.name)
        live = source.catalog.tables[stage.source].columns
        try:
            with staging.database.transaction():
                staging.database.execute(staging.dialect.clear(table))
                columns = [live[column.name] for column in stage.columns]
                transfer(source, stage.source, columns, staging, stage.table, self._counted)
                staging.run(staging.dialect.analyse(table))
        except FAILURES as error:
            raise SchemaError(
                f"could not stage {stage.source}, and no target table has changed: {error}"
            ) from None
        self._progress.done += 1

    def _refresh(self, sites: Sites, layout: Layout) -> None:
        failures = []
        for name in layout.feeds:
            self._begin(f"refreshing {name}")
            try:
                Refresh(sites, layout, name, self._notice).run()
            except Cancelled:
                raise
            except FAILURES as error:
                failures.append(f"could not refresh {name}, which keeps its old rows: {error}")
            self._progress.done += 1
        if failures:
            self._report()
            raise SchemaError("\n".join(failures))

    def _counted(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            self._progress.rows += len(batch)
            if time.monotonic() - self._reported_at > REPORT_EVERY_S:
                self._report()
            yield batch

    def _begin(self, doing: str) -> None:
        self._progress.doing = doing
        self._report()

    def _notice(self, text: str) -> None:
        self._work.task.log(text)
        self._progress.notices.append(self._work.message(SchemaError(text)))

    def _report(self) -> None:
        self._work.report(self._progress)
        self._progress.notices, self._reported_at = [], time.monotonic()
