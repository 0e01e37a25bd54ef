"""The pipelines that these tests look after."""

PIPELINES = """
name: load
steps:
  - name: read
    shell: echo read | tee -a {{ run.id }}.ledger
    undo: {shell: "while test -e hold; do sleep 0.02; done"}
  - name: load
    shell: |
      echo load >> {{ run.id }}.ledger
      if test -e word; then cat word; fi
      while test -e hold; do sleep 0.02; done
      test -e mended
---
name: ask
steps:
  - {name: hello, call: hello}
  - {name: ask, approval: "Go on?"}
---
name: hello
steps: [{shell: echo hello}]
---
name: parent
vars: {child: {type: string}, mode: sync}
steps:
  - {when: "vars.mode == 'sync'", call: "{{ vars.child }}"}
  - {when: "vars.mode == 'detached'", call: "{{ vars.child }}", mode: detached}
---
name: busy
steps:
  - {name: items, for_each: "{{ range(3000) | list }}", max_parallel: 2, do: {sleep: 50ms}}
"""


def ledger(project, run):
    return (project.folder / f"{run}.ledger").read_text().split()
