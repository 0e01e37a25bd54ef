-- Each invoice's facts must come to what the shop billed, and belong to a known customer.
select printf('invoice %d was billed %.2f and has facts of %.2f', InvoiceId, Total, cents / 100.0)
from stage_invoice
left join (select invoice_id, sum(amount_cents) as cents from fact_sales group by 1) on invoice_id = InvoiceId
where round(Total * 100) <> coalesce(cents, 0)
union
select printf('invoice %d names the unknown customer %d', invoice_id, customer_id)
from fact_sales
where customer_id not in (select customer_id from dim_customer)
limit 5;
