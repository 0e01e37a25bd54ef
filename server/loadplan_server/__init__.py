"""The side of loadplan that does I/O: the engine, its store, its tasks and its API."""

# Reading it from the package's metadata would slow every start. A test keeps the two equal.
__version__ = "0.1.0"
