"""What a server tells those who look after it: Prometheus metrics, and a log line for each outcome.

Both listen to the engine's commits. Counting uses plain integers, and the Prometheus library is loaded only
to answer a scrape.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from typing import Any

lazy import prometheus_client as prometheus
lazy from prometheus_client import Metric
lazy from prometheus_client.core import CounterMetricFamily as Total
lazy from prometheus_client.core import GaugeMetricFamily as Gauge
lazy from prometheus_client.core import HistogramMetricFamily, InfoMetricFamily

from loadplan_machines.errors import Unavailable
from loadplan_server import __version__
from loadplan_server.api.routes import Routes
from loadplan_server.engine.engine import Commit, Engine
from loadplan_server.server_log import JsonLog

COMMIT_BUCKETS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0)
LOGGED_FIELDS = ("pipeline", "run", "attempt", "step", "reason", "error", "actor")
LEVELS_OF_RUN_ENDS = {
    "succeeded": "info",
    "stopped": "warning",
    "discarded": "warning",
    "rolled_back": "warning",
    "failed": "error",
    "rollback_failed": "error",
}


class Metrics:
    def __init__(self, routes: Routes) -> None:
        self._routes = routes
        self._transitions: Counter[tuple[str, str, str]] = Counter()
        self._last_success_at: dict[tuple[str], float] = {}
        self._commits = [0] * (len(COMMIT_BUCKETS_S) + 1)
        self._committing_s = 0.0
        self._engine: Engine | None = None

    def watch(self, engine: Engine) -> None:
        self._engine = engine
        engine.listeners.append(self._count)

    def render(self) -> tuple[bytes, str]:
        """The page to scrape, and its content type."""
        registry = prometheus.CollectorRegistry()
        registry.register(self)
        prometheus.ProcessCollector(registry=registry)
        return prometheus.generate_latest(registry), prometheus.CONTENT_TYPE_PLAIN_0_0_4

    def collect(self) -> Iterator[Metric]:
        def labelled(kind: Any, name: str, meaning: str, labels: str, values: Mapping[Any, float]) -> Any:
            family = kind(name, meaning, labels=labels.split())
            for key, value in values.items():
                family.add_metric(key, value)
            return family

        yield InfoMetricFamily("loadplan", "The server's version.", {"version": __version__})
        yield labelled(
            Total, "loadplan_transitions", "States entered.", "machine pipeline state", self._transitions
        )
        yield labelled(
            Gauge,
            "loadplan_last_success_timestamp_seconds",
            "When a run last succeeded.",
            "pipeline",
            self._last_success_at,
        )
        yield labelled(Total, "loadplan_calls", "Calls that ended.", "method code", self._routes.answers)
        yield Gauge("loadplan_open_calls", "Calls and streams now open.", self._routes.in_flight)
        yield HistogramMetricFamily(
            "loadplan_commit_duration_seconds",
            "The time that the store takes to commit.",
            buckets=list(zip([*map(str, COMMIT_BUCKETS_S), "+Inf"], accumulate(self._commits), strict=True)),
            sum_value=self._committing_s,
        )
        if engine := self._engine:
            yield Gauge("loadplan_running_tasks", "Tasks now running.", engine.running_tasks)
            # While the store cannot be read, the other metrics matter all the more.
            with suppress(Unavailable):
                yield labelled(
                    Gauge, "loadplan_live_runs", "Runs not yet ended.", "pipeline state", engine.census()
                )

    def _count(self, commit: Commit) -> None:
        self._commits[bisect_left(COMMIT_BUCKETS_S, commit.duration_s)] += 1
        self._committing_s += commit.duration_s
        for event in commit.events:
            self._transitions[event.machine, event.pipeline, event.to_state] += 1
            if event.machine == "run" and event.to_state == "succeeded":
                self._last_success_at[event.pipeline,] = event.time


def log_outcomes(log: JsonLog, engine: Engine) -> None:
    """Log each run's end, and each failure at the step where it began."""

    def on_commit(commit: Commit) -> None:
        for event in commit.events:
            if event.machine == "run":
                level = LEVELS_OF_RUN_ENDS.get(event.to_state)
            else:
                level = "warning" if event.to_state == "failed" and event.reason != "child" else None
            if level and event.from_state != event.to_state:
                fields = {name: value for name in LOGGED_FIELDS if (value := getattr(event, name))}
                log.add(level, f"{event.machine} {event.to_state}", fields)

    engine.listeners.append(on_commit)
