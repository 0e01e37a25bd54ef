"""What to do when a test lacks a server, a browser, a tool or the real data."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def missing(why):
    """Skip the test, or fail it where everything is meant to be installed."""
    if os.environ.get("LOADPLAN_TESTS_NEED_ALL"):
        pytest.fail(why)
    pytest.skip(why)


def real_data(name):
    """A file of third-party data, which is kept beside the checkout and not in it."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is not beside the checkout")
    return path
