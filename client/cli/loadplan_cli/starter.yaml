# yaml-language-server: $schema=pipeline.schema.json
# That line has editors check and complete this file. In a sync file, name sync.schema.json instead.
name: starter
description: Loads a small table, checks it, and says how it went.

vars:
  who: world  # A default. To change it: loadplan run pipeline.yaml --var who=you

connections:
  db: sqlite:///starter.db

steps:
  - name: prepare
    sql: create table if not exists sales (country text, amount integer)

  - name: load
    sql: |
      delete from sales;
      insert into sales values ('Norway', 120), ('Chile', 80);
    undo: {sql: delete from sales}  # What `loadplan rollback` does about this step.

  - name: total
    sql: select sum(amount) from sales
    format: value
    output: total

  - name: check
    when: vars.total <= 0
    fail: nothing was loaded

  - name: greet
    shell: echo "Hello, {{ vars.who }}. Sales came to {{ vars.total }}."
    retry: 2
