"""The lifecycles of steps, runs, pipelines and schema runs, one transition table each."""
