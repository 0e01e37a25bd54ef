"""Warm worker processes, and the pool through which the engine uses them."""
