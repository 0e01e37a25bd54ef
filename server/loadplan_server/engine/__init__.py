"""The single writer: it feeds inputs to the core, commits, and only then acts."""
