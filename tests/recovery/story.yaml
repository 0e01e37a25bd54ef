# Every task adds its try's id to the ledger. Each group keeps what is done when it restarts.
# No two tasks or timers race, so every life makes the same commits.
name: story
pools: {one: 1}
exceptions:
  page: {name: page, shell: &note 'echo "$LOADPLAN_TRY_ID" >> ledger'}
finally: {name: close, shell: *note}
steps:
  - name: read
    shell: 'echo "$LOADPLAN_TRY_ID" >> ledger; echo a; echo b'
    format: lines
    output: tables
    undo: &undo {name: back, shell: *note}
  - {name: aside, call: part, mode: async, keywords: [aside], with: {table: c}, restart: failed_task}
  - name: load
    for_each: "{{ vars.tables }}"
    do:
      - {name: part, call: part, with: {table: "{{ item }}"}, restart: failed_task}
  - {name: join, wait: {keywords: [aside]}}
  - name: both
    restart: failed_children
    parallel:
      - name: flaky
        shell: 'echo "$LOADPLAN_TRY_ID" >> ledger; test -e tried || { : > tried; exit 1; }'
        retry: {times: 2, delay: 5ms, interrupted: true}
      - {name: quick, set: {rows: 2}}
  - {name: nap, sleep: 5ms}
  - {name: optional, fail: not today, exception: {then: ignore}, on_success: {goto: choose}}
  - {name: bypassed, shell: *note}
  - name: choose
    case:
      - {name: never, when: "vars.tables | length == 0", shell: *note}
      - {name: chosen, set: {mode: full}}
  - name: gate
    shell: 'echo "$LOADPLAN_TRY_ID" >> ledger; test -e mended'
    exception: page
    on_failure: {goto: tidy}
    undo: *undo
    undo_partial: true
  - {name: ask, approval: Publish?}
  - name: publish
    shell: 'echo "$LOADPLAN_TRY_ID" >> ledger; test {{ vars.mode }} = full'
    undo: {name: back, shell: 'echo "$LOADPLAN_TRY_ID" >> ledger; test -e unlocked'}
  - {name: tidy, shell: *note}
---
name: part
vars: {table: {type: string}}
pools: {one: 1}
steps:
  - name: copy
    shell: &note 'echo "$LOADPLAN_TRY_ID" >> ledger'
    pool: one
    undo: {name: back, shell: *note}
