"""`python -m loadplan_server HOME` is the engine that a client starts on demand."""

import sys
from pathlib import Path

from loadplan_server.launch import run_on_demand

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python -m loadplan_server HOME")
    sys.exit(run_on_demand(Path(sys.argv[1])))
