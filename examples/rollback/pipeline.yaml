# A price rise changes a table and a file, and then fails its check. A rollback undoes both, newest first.
#
#   loadplan run examples/rollback/pipeline.yaml       # fails: 40% is too much
#   loadplan rollback last --dry-run
#   loadplan rollback last
#   loadplan run examples/rollback/pipeline.yaml --var percent=5
name: price-rise
vars:
  percent: 40
connections:
  shop: sqlite:///out/shop.db

steps:
  - {name: folder, shell: mkdir -p out}
  - name: sample-prices
    sql: |
      create table if not exists prices (product text primary key, cents integer not null);
      create table if not exists old_prices (run text, product text, cents integer not null);
      insert or ignore into prices values ('single', 99), ('album', 899);

  - name: raise-prices
    sql: |
      insert into old_prices select {{ run.id }}, product, cents from prices;
      update prices set cents = round(cents * (100 + {{ vars.percent }}) / 100.0);
      select product || ',' || cents from prices order by product;
    format: column
    output: price_list
    undo:
      sql: |
        update prices set cents = old.cents
        from old_prices as old
        where old.run = {{ run.id }} and old.product = prices.product;
        delete from old_prices where run = {{ run.id }};

  - name: write-price-list
    shell: printf '%s\n' product,cents {{ vars.price_list }} > out/prices-{{ run.id }}.csv
    undo_partial: true # a file that was half written goes too
    undo:
      file: {action: delete, path: "out/prices-{{ run.id }}.csv"}

  - name: check
    when: vars.percent > 25
    fail: "a rise of {{ vars.percent }}% is above the limit of 25%"
