-- The staging tables are not here: `copy` makes them, with the source's types.
-- Money is in whole cents, because SQLite adds decimals as binary fractions.

create table if not exists dim_customer (
    customer_id integer primary key,
    name        text not null,
    city        text,
    country     text
);

create table if not exists dim_track (
    track_id integer primary key,
    name     text not null,
    genre    text not null
);

create table if not exists dim_date (
    day     date primary key,
    year    integer not null,
    quarter integer not null,
    month   integer not null
);

create table if not exists fact_sales (
    invoice_line_id integer primary key,
    invoice_id      integer not null,
    customer_id     integer not null references dim_customer,
    track_id        integer not null references dim_track,
    day             date not null references dim_date,
    country         text not null,
    quantity        integer not null,
    amount_cents    integer not null
);

create table if not exists revenue_by_country (
    country  text primary key,
    invoices integer not null,
    revenue  decimal(12, 2) not null
);
