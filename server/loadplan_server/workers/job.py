"""One try of a task, as the engine hands it to a worker."""

from typing import Any

from msgspec import Struct


class Job(Struct, array_like=True):
    try_id: str
    run_id: str
    step: str
    attempt: int
    # Differs between attempts, and between runs. A worker that sees a new one looks for edited modules.
    generation: int
    kind: str
    args: dict[str, Any]
    # `values.pack` of what the templates read, out of "vars", "item", "error" and "run". Empty if nothing.
    context: bytes
    connections: dict[str, str]
    workdir: str
    wants_output: bool
    log: str  # the file's path, relative to the folder of logs; it is made on the first write
    output_type: str = ""  # that of the declared variable which the output goes to
