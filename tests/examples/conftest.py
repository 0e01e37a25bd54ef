import shutil

import pytest

from tests.support.needs import ROOT


@pytest.fixture
def example(project):
    """Copy an example into the test's own folder, where what it writes goes too."""

    def copy(name):
        ignored = shutil.ignore_patterns("out", ".loadplan")
        shutil.copytree(ROOT / "examples" / name, project.folder, ignore=ignored, dirs_exist_ok=True)
        return project

    return copy
