# Loads a music shop's sales into a star schema, out/warehouse.db, and publishes revenue by country.
#
#   loadplan run examples/warehouse/pipeline.yaml
#   loadplan run examples/warehouse/pipeline.yaml --var source=sqlite:////path/to/chinook.sqlite
#   loadplan logs last show
name: warehouse
description: Sales from the shop into the warehouse

vars:
  source:
    default: &sample sqlite:///out/shop.db
    description: A database in the shape of Chinook. By default, a small one that this pipeline makes.

connections:
  shop: "{{ vars.source }}"
  sample: *sample
  warehouse: sqlite:///out/warehouse.db

defaults: {connection: warehouse, timeout: 10m}
max_active_runs: 1 # two runs would share the staging tables

steps:
  - name: prepare
    serial:
      - {name: folder, shell: mkdir -p out}
      - {name: tables, sql_file: sql/tables.sql}
      - name: sample-shop
        when: vars.source == 'sqlite:///out/shop.db'
        connection: sample
        sql_file: sql/sample_shop.sql

  - name: extract
    restart: failed_children
    parallel:
      - name: customers
        copy:
          from: shop
          query: select CustomerId, FirstName, LastName, City, Country from Customer
          into: stage_customer
          mode: replace
      - name: genres
        copy: {from: shop, table: Genre, into: stage_genre, mode: replace}
      - name: tracks
        copy: {from: shop, query: "select TrackId, Name, GenreId from Track", into: stage_track, mode: replace}
      - name: invoices
        copy:
          from: shop
          query: select InvoiceId, CustomerId, InvoiceDate, BillingCountry, Total from Invoice
          into: stage_invoice
          mode: replace
      - name: invoice-lines
        copy: {from: shop, table: InvoiceLine, into: stage_invoice_line, mode: replace}

  - name: dimensions
    restart: failed_children
    parallel:
      - {name: customer, sql_file: sql/dim_customer.sql}
      - {name: track, sql_file: sql/dim_track.sql}
      - {name: date, sql_file: sql/dim_date.sql}

  - name: facts
    restart: all_children # so that a restart looks at the rows again
    serial:
      - {name: find-bad-lines, sql_file: sql/bad_lines.sql, format: column, output: bad_lines}
      - name: refuse-bad-lines
        when: vars.bad_lines | length > 0
        fail: "stage_invoice_line has bad rows: {{ vars.bad_lines | join('; ') }}"
      - {name: sales, sql_file: sql/fact_sales.sql}

  - name: check
    restart: all_children
    serial:
      - {name: reconcile, sql_file: sql/reconcile.sql, format: column, output: mismatches}
      - name: refuse-mismatches
        when: vars.mismatches | length > 0
        fail: "the facts do not add up: {{ vars.mismatches | join('; ') }}"

  - name: publish
    serial:
      - {name: revenue, sql_file: sql/revenue_by_country.sql, format: column, output: summary}
      - {name: show, shell: "printf '%s\\n' {{ vars.summary }}"}
