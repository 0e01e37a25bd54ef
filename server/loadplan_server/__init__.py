"""The side of loadplan that does I/O: the engine, its store, its tasks and its API."""
