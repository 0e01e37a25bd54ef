"""The pure part of schema runs: what a target should look like, and which changes lead there."""
