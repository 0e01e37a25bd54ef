"""Write the Python stubs of the protos into the client package."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main() -> None:
    outputs = [f"--{kind}_out=client/python" for kind in ("python", "grpc_python", "mypy", "mypy_grpc")]
    protos = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("protos/loadplan/v1/*.proto"))
    with_plugins = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(
        [sys.executable, "-m", "grpc_tools.protoc", "-Iprotos", *outputs, *protos],
        cwd=ROOT,
        env=os.environ | {"PATH": with_plugins},
        check=True,
    )


if __name__ == "__main__":
    main()
