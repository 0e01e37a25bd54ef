"""Run a pipeline, and restart it when it fails, skipping the steps that the morning can do without."""

import sys
from pathlib import Path

from loadplan import Client

PIPELINE = Path(__file__).with_name("pipeline.yaml")
OPTIONAL_STEPS = {"refresh-cubes"}
MAX_ATTEMPTS = 4


def main() -> int:
    with Client() as client:
        run = client.run(PIPELINE)
        while run.state == "failed" and run.failure and run.attempt < MAX_ATTEMPTS:
            print(f"attempt {run.attempt} failed at {run.failure.step}")
            skip = sorted(OPTIONAL_STEPS & {run.failure.step})
            # With `expected_attempt`, this is refused if someone else has restarted the run meanwhile.
            restarted = client.restart(run.id, skip=skip, reason="restart.py", expected_attempt=run.attempt)
            for step in restarted.plan:
                print(f"  {step.action:4} {step.path}")
            run = client.wait(run.id)
    print(f"attempt {run.attempt} {run.state}")
    return 0 if run.state == "succeeded" else 1


if __name__ == "__main__":
    sys.exit(main())
