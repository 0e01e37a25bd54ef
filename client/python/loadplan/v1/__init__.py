"""Generated from the protos by scripts/generate_stubs.py."""
