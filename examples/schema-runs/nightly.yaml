name: nightly-reporting
steps:
  - name: follow the source
    schema_run: {sync: sync.yaml, type: sync}
  - name: load
    schema_run: {sync: sync.yaml, type: load}
