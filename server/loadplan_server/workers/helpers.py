"""The helper processes of `multiprocessing`, which wait for an exit that a worker never makes."""

import os
import sys
from contextlib import suppress
lazy import shutil

# joblib has a copy of the standard library's.
_TRACKERS = ("multiprocessing.resource_tracker", "joblib.externals.loky.backend.resource_tracker")


def dismiss_helpers() -> None:
    """Only for a worker that is spent. A tracker ignores SIGTERM, and ends when its pipe closes."""
    # Whatever goes wrong here, the task keeps its outcome and the kill comes anyway.
    with suppress(Exception), open(os.devnull, "wb") as nowhere:
        for tracker in filter(None, map(sys.modules.get, _TRACKERS)):
            os.dup2(nowhere.fileno(), tracker.getfd())
        if util := sys.modules.get("multiprocessing.util"):
            shutil.rmtree(util.get_temp_dir())
