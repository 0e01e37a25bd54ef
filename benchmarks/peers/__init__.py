"""The same workloads on loadplan, DBOS and Restate."""
