delete from dim_date;

insert into dim_date
select day, strftime('%Y', day), (strftime('%m', day) + 2) / 3, strftime('%m', day)
from (select distinct date(InvoiceDate) as day from stage_invoice);
