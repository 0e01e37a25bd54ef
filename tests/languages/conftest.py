import shutil
import subprocess

import pytest

from tests.support.needs import ROOT, missing


@pytest.fixture(scope="session")
def typescript(tmp_path_factory):
    """The folder of a freshly built TypeScript client. It is a copy, so that tests can build side by side."""
    client = ROOT / "client" / "typescript"
    if not (shutil.which("npm") and (client / "node_modules").exists()):
        missing("needs Node.js, and `npm ci` in client/typescript")
    root = tmp_path_factory.mktemp("typescript")
    shutil.copytree(ROOT / "protos", root / "protos")
    copy = root / "client" / "typescript"
    shutil.copytree(client, copy, ignore=shutil.ignore_patterns("node_modules", "dist", "generated"))
    (copy / "node_modules").symlink_to(client / "node_modules")
    subprocess.run(["npm", "run", "--silent", "--no-update-notifier", "build"], cwd=copy, check=True)
    return copy


@pytest.fixture
def node(typescript, project):
    """Gives the command that runs a module which imports the client as "loadplan"."""
    (project.folder / "node_modules").mkdir()
    (project.folder / "node_modules" / "loadplan").symlink_to(typescript)
    return lambda script, *args: ["node", project.write("script.mjs", script), *args]
