-- A made-up shop, with those of Chinook's tables and columns that the load reads.

drop table if exists Customer;
create table Customer (
    CustomerId integer primary key,
    FirstName  nvarchar(40) not null,
    LastName   nvarchar(20) not null,
    City       nvarchar(40),
    Country    nvarchar(40)
);
insert into Customer values
    (1, 'Maya', 'Okafor', 'Portland', 'USA'),
    (2, 'Jonas', 'Weiß', 'Köln', 'Germany'),
    (3, 'Inês', 'Carvalho', 'Recife', 'Brazil'),
    (4, 'Tom', 'O''Hara', 'Denver', 'USA');

drop table if exists Genre;
create table Genre (GenreId integer primary key, Name nvarchar(120));
insert into Genre values (1, 'Rock'), (2, 'Jazz');

drop table if exists Track;
create table Track (TrackId integer primary key, Name nvarchar(200) not null, GenreId integer);
insert into Track values (1, 'Night Shift', 1), (2, 'Blue Ledger', 2), (3, 'Cold Start', 1), (4, 'Untitled', null);

drop table if exists Invoice;
create table Invoice (
    InvoiceId      integer primary key,
    CustomerId     integer not null,
    InvoiceDate    datetime not null,
    BillingCountry nvarchar(40),
    Total          numeric(10, 2) not null
);
insert into Invoice values
    (1, 1, '2026-01-05 00:00:00', 'USA', 2.98),
    (2, 2, '2026-02-11 00:00:00', 'Germany', 3.96),
    (3, 3, '2026-04-20 00:00:00', 'Brazil', 1.99),
    (4, 4, '2026-04-20 00:00:00', 'USA', 3.97);

drop table if exists InvoiceLine;
create table InvoiceLine (
    InvoiceLineId integer primary key,
    InvoiceId     integer not null,
    TrackId       integer not null,
    UnitPrice     numeric(10, 2) not null,
    Quantity      integer not null
);
insert into InvoiceLine values
    (1, 1, 1, 0.99, 1),
    (2, 1, 2, 1.99, 1),
    (3, 2, 1, 0.99, 3),
    (4, 2, 3, 0.99, 1),
    (5, 3, 2, 1.99, 1),
    (6, 4, 4, 0.99, 2),
    (7, 4, 2, 1.99, 1);
