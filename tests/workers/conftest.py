from tests.workers.rig import rig  # noqa: F401
