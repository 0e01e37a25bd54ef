"""Schema runs. `book`, `foreman` and `records` are the engine's side. The rest runs in a task worker."""
