import textwrap

import pytest

from loadplan_machines.errors import FilesNeeded, InvalidFile
from loadplan_machines.language.loader import Source, load


def documents(text, others=None, **options):
    """Load p.yaml as a client does, supplying or denying each file that is asked for."""
    data = text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode()
    source = Source("p.yaml", "/loads", {"p.yaml": data}, [])
    while True:
        try:
            return load(source, **options)
        except FilesNeeded as needed:
            for path in needed.paths:
                assert path not in source.files and path not in source.absent
                if path in (others or {}):
                    source.files[path] = others[path]
                else:
                    source.absent.append(path)


def pipeline(text, others=None, **options):
    return documents(text, others, **options)[0].pipeline


def mistakes(text, others=None, **options):
    with pytest.raises(InvalidFile) as refusal:
        documents(text, others, **options)
    return str(refusal.value).splitlines()


EVERYTHING = """
name: everything
description: Uses every key
format: 1
label: 1.10
workdir: work
vars:
  day: {type: date, default: 2027-01-02, description: The day}
  tables: [a, b]
  code: 007
connections: {dw: "postgresql://etl:hunter2@db/{{ vars.code }}", mail: "smtp://mail"}
defaults: {connection: dw, timeout: 1h, retry: 1, queue: far}
pools: {dw: 2}
schedule: {cron: "@daily", timezone: Europe/Paris, catch_up: none, vars: {code: 1.10}}
max_active_runs: 2
overlap: reject
rollback: on_failure
restart: all_children
timeout: 8h
exception: page
late: {after: 2h, run: page}
exceptions:
  page:
    email: {to: [a@example.com], subject: "{{ error.step }}", body: b, attach: r.csv, connection: mail}
finally: {report: r.html}
steps:
  - name: load
    for_each: "{{ vars.tables }}"
    as: table
    output: counts
    max_errors: 1
    do:
      copy: {from: "sqlite:///a.db", query: "select * from {{ vars.table | identifier }}", into: "{{ item }}"}
      output: count
      undo: {sql: "delete from {{ item | identifier }} where n = {{ vars.count }}", transaction: false}
      undo_partial: true
  - parallel:
      - {shell: env, env: {V: 1.10, K: "{{ secrets.K }}"}, format: lines, pool: dw, priority: 9}
      - {python: "jobs:run", with: {rate: 1.5}, retry: {times: 2, delay: 1s, backoff: 2, interrupted: true}}
    max_parallel: 1
    restart: failed_children
    on_failure: {goto: last}
  - case:
      - {when: "{{ vars.counts }}", http: {url: "https://a/", method: POST, json: {a: 1}, expect: [404]}}
      - {file: {action: zip, from: "*.csv", to: a.zip}, on_success: stop}
    exception: {run: page, then: ignore}
  - {call: child, mode: async, version: 3, keywords: dim, with: {code: 1.10}}
  - {wait: {keywords: [dim], max_errors: 1}}
  - {approval: "Go on?", approvers: [ann], timeout: 1d}
  - {serial: {set: {total: 1}}, enabled: false}
  - {copy: {csv: a.csv, into: t, mode: replace, delimiter: ";", decimal: ",", header_line: 2}}
  - {schema_run: {sync: s.yaml, type: sync}}
  - {sleep: 1m}
  - {name: last, fail: "no {{ vars.total }}", description: Ends}
"""
