"""The `loadplan` command."""
