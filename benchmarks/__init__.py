"""How long things take. `make bench` runs them all; docs/performance.md has the figures."""
