# A month-end close in the style of an Oracle EPM pipeline: stages of jobs, each with its routes.
#
#   export LOADPLAN_SECRET_SMTP_URL=smtp://HOST:PORT
#   loadplan run examples/month-end/pipeline.yaml --var period=2026-12
#   loadplan approve last sign-off                     # in a second terminal
name: month-end
vars:
  period: {type: string, description: "Such as 2026-12. Its balances are in balances-PERIOD.csv."}
  trial: {default: false, description: "Load and check the balances, but do not post them."}
  administrators: [finance-systems@example.com]
connections:
  ledger: sqlite:///out/ledger.db
  mail: "{{ secrets.SMTP_URL }}"
defaults: {connection: ledger}

steps:
  - name: open
    on_failure: stop # with no ledger there is nothing to clean up
    serial:
      - {name: folder, shell: mkdir -p out}
      - name: look-up-period
        sql: |
          create table if not exists incoming (account text, name text, debit decimal(15,2), credit decimal(15,2));
          create table if not exists balances (period text, account text, amount decimal(15,2));
          select count(*) from balances where period = {{ vars.period }};
        format: value
        output: posted

  - name: already-closed
    when: vars.posted > 0
    shell: echo {{ vars.period }} is closed already
    on_success: stop

  - name: load
    restart: all_children
    on_success: continue
    on_failure: {goto: clean-up}
    serial:
      - name: balances
        copy: {csv: "balances-{{ vars.period }}.csv", into: incoming, mode: replace}
      - name: add-up
        sql: select round(total(debit) - total(credit), 2) from incoming
        format: value
        output: difference
      - name: refuse-imbalance
        when: vars.difference != 0
        fail: "debits and credits differ by {{ vars.difference }}"

  - name: trial-only
    when: vars.trial
    shell: echo the balances agree, and nothing is posted
    on_success: {goto: clean-up}

  - name: sign-off
    approval: "Post the balances of {{ vars.period }}?"
    on_failure: {goto: clean-up}

  - name: post
    sql: |
      insert into balances
      select {{ vars.period }}, account, coalesce(debit, 0) - coalesce(credit, 0) from incoming
    undo: {sql: "delete from balances where period = {{ vars.period }}"}
    on_failure: {goto: clean-up}

  - name: archive
    on_failure: continue # the run still fails, but the administrators hear of the close first
    parallel:
      - name: source-file
        file: {action: zip, from: "balances-{{ vars.period }}.csv", to: "out/{{ vars.period }}.zip"}
      - name: report
        report: "out/{{ vars.period }}.html"

  - name: clean-up
    serial:
      # `incoming` stays until the period is posted, as a restart needs it.
      - name: empty-incoming
        sql: |
          delete from incoming where exists (select * from balances where period = {{ vars.period }});
          select iif(count(*) > 0, 'closed', 'not closed') from balances where period = {{ vars.period }};
        format: value
        output: outcome
      - name: tell-administrators
        email:
          connection: mail
          to: "{{ vars.administrators }}"
          subject: "{{ vars.period }} is {{ vars.outcome }}"
          body: "For the details: loadplan status {{ run.id }}"
