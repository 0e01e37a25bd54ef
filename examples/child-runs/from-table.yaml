# The same loads, but a table says which pipelines to run, and in which version.
#
#   loadplan apply examples/child-runs/pipeline.yaml   # so that they can be called by name
#   loadplan run examples/child-runs/from-table.yaml
name: hr-load-from-table
connections:
  hr: sqlite:///out/hr.db
steps:
  - {name: folder, shell: mkdir -p out}
  - name: sample-schedule
    sql: |
      create table if not exists loads (pipeline text primary key, version text, enabled boolean default true);
      insert or ignore into loads (pipeline, version) values
        ('load-regions', '001'), ('load-countries', '001'), ('load-locations', '001'),
        ('load-departments', '001'), ('load-employees', '001');

  - {name: list, sql: "select pipeline, version from loads where enabled order by pipeline", output: loads}
  - name: start
    for_each: "{{ vars.loads }}"
    do: {call: "{{ item.pipeline }}", version: "{{ item.version }}", mode: async, keywords: [hr]}
  - {name: wait, wait: {keywords: [hr]}, on_failure: continue}
  - {name: report, report: out/report.csv}
