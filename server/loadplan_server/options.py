"""What `loadplan serve` can be told."""

from dataclasses import dataclass
from pathlib import Path

DEFAULT_MAX_TASKS = 64
DEFAULT_GRACE_S = 30.0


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
