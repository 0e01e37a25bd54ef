-- The first few invoice lines that cannot become facts, each with its reason.
select printf('invoice line %d %s', InvoiceLineId, problem)
from (
    select InvoiceLineId, case
        when TrackId not in (select track_id from dim_track) then 'names the unknown track ' || TrackId
        when InvoiceId not in (select InvoiceId from stage_invoice) then 'names the unknown invoice ' || InvoiceId
        when Quantity <= 0 then 'has the quantity ' || Quantity
    end as problem
    from stage_invoice_line
)
where problem is not null
order by InvoiceLineId
limit 5;
