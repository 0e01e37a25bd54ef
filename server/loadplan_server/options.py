"""What `loadplan serve` can be told."""

from dataclasses import dataclass, field
from pathlib import Path

DEFAULT_MAX_TASKS = 64
DEFAULT_GRACE_S = 30.0
DEFAULT_LEASE_S = 30.0
# A leader beats twice a second, and is replaced after a third of a lease without one.
SHORTEST_LEASE_S = 3.0


@dataclass(frozen=True)
class ServeOptions:
    home: Path
    listen: str = "127.0.0.1:7420"
    http: str = "127.0.0.1:7421"
    max_tasks: int = DEFAULT_MAX_TASKS
    grace_s: float = DEFAULT_GRACE_S
    tls_cert: Path | None = None
    tls_key: Path | None = None
    behind_proxy: bool = False
    public_url: str = ""
    retain_s: float | None = None
    store: str = field(default="", repr=False)
    broker: str = field(default="", repr=False)
    logs: Path | None = None
    lease_s: float = DEFAULT_LEASE_S
