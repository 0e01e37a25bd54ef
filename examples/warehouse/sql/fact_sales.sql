delete from fact_sales;

insert into fact_sales
select
    line.InvoiceLineId,
    line.InvoiceId,
    invoice.CustomerId,
    line.TrackId,
    date(invoice.InvoiceDate),
    coalesce(invoice.BillingCountry, 'Unknown'),
    line.Quantity,
    round(line.UnitPrice * 100) * line.Quantity
from stage_invoice_line as line
join stage_invoice as invoice using (InvoiceId);
