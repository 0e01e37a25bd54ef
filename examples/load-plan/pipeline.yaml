# A load plan in the style of Oracle Data Integrator, with each of its restart types.
# To see one at work, break a job, run, mend the job and restart. out/jobs.log lists what ran.
#
#   cd examples/load-plan && mkdir -p out && touch out/returns-merge.broken
#   loadplan run pipeline.yaml
#   rm out/returns-merge.broken && loadplan restart last
name: load-plan
vars:
  load_type: {default: delta, description: "full, delta or anything else for neither"}

exceptions:
  note-failure: # shared by a step that raises and one that ignores
    - shell: echo {{ error.step }} >> out/failures.log

steps:
  - name: initialise
    restart: all_children # the snapshot is only good with a fresh lock
    serial:
      - {name: lock, shell: bash job.sh lock}
      - {name: snapshot, shell: bash job.sh snapshot}

  - name: stage
    restart: all_children # these must be of one moment, so a failure aborts and repeats both
    parallel:
      - {name: headers, shell: bash job.sh headers}
      - {name: lines, shell: bash job.sh lines}

  - name: dimensions
    restart: failed_children
    exception: note-failure # and then raise
    parallel:
      - {name: customers, shell: bash job.sh customers}
      - {name: products, shell: bash job.sh products}

  - name: feeds
    restart: failed_children
    max_errors: 1 # the load can do without one of these
    parallel:
      - {name: weather, shell: bash job.sh weather}
      - {name: rates, shell: bash job.sh rates}

  - name: by-load-type
    case:
      - {name: full, when: vars.load_type == 'full', shell: bash job.sh empty-facts}
      - {name: delta, when: vars.load_type == 'delta', shell: bash job.sh find-changes}
      - {name: else, shell: bash job.sh keep-facts}

  - name: facts
    restart: from_failure
    serial:
      - {name: orders, call: scenario, with: {table: orders}, restart: new_run}
      - {name: shipments, call: scenario, with: {table: shipments}, restart: failed_step}
      - {name: returns, call: scenario, with: {table: returns}, restart: failed_task}

  - name: statistics
    shell: bash job.sh statistics
    exception: {run: note-failure, then: ignore}
---
# If `merge` fails, new_run repeats all three jobs, failed_step the two of `integrate`, and failed_task that one.
name: scenario
vars:
  table: {type: string}
steps:
  - {name: load, shell: "bash job.sh {{ vars.table }}-load"}
  - name: integrate
    serial:
      - {name: check, shell: "bash job.sh {{ vars.table }}-check"}
      - {name: merge, shell: "bash job.sh {{ vars.table }}-merge"}
