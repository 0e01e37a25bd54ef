# A load with two faults, for restart.py to deal with.
name: unlucky
steps:
  - {name: extract, shell: echo extracted}
  - name: load
    shell: |
      # Stands in for a database that is away the first time.
      if [ {{ run.attempt }} = 1 ]; then echo "connection refused" >&2; exit 1; fi
      echo loaded
  - {name: refresh-cubes, fail: the cube server is down for maintenance}
  - {name: announce, shell: echo the warehouse is ready}
