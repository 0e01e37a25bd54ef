"""One module for each family of commands. `loadplan_cli.main` imports only the one that is asked for."""
