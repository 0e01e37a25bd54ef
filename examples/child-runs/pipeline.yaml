# Five table loads start as child runs, are joined by keyword, and are followed by a report: out/report.html.
#
#   loadplan run examples/child-runs/pipeline.yaml
name: hr-load
steps:
  - {name: folder, shell: mkdir -p out}

  # An async call ends as soon as its child run exists, so all five run side by side.
  - {name: regions, call: load-regions, mode: async, keywords: [geography]}
  - {name: countries, call: load-countries, mode: async, keywords: [geography]}
  - {name: locations, call: load-locations, mode: async, keywords: [geography]}
  - {name: departments, call: load-departments, mode: async, keywords: [people]}
  - {name: employees, call: load-employees, mode: async, keywords: [people]}

  # If a load fails, the run fails, but only after the report is written.
  - {name: wait-for-geography, wait: {keywords: [geography]}, on_failure: continue}
  - {name: wait-for-people, wait: {keywords: [people]}, on_failure: continue}
  - {name: report, report: out/report.html}
---
name: load-regions
label: "001"
steps:
  - copy: {csv: data/regions.csv, to: "sqlite:///out/hr.db", into: regions, mode: replace}
---
name: load-countries
label: "001"
steps:
  - copy: {csv: data/countries.csv, to: "sqlite:///out/hr.db", into: countries, mode: replace}
---
name: load-locations
label: "001"
steps:
  - copy: {csv: data/locations.csv, to: "sqlite:///out/hr.db", into: locations, mode: replace}
---
name: load-departments
label: "001"
steps:
  - copy: {csv: data/departments.csv, to: "sqlite:///out/hr.db", into: departments, mode: replace}
---
name: load-employees
label: "001"
steps:
  - copy: {csv: data/employees.csv, to: "sqlite:///out/hr.db", into: employees, mode: replace}
