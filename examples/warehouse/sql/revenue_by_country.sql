delete from revenue_by_country;

insert into revenue_by_country
select country, count(distinct invoice_id), sum(amount_cents) / 100.0
from fact_sales
group by country;

-- The step's output: a line for each country, and the total.
select printf('%-16s %9.2f', country, revenue)
from (
    select country, revenue, 0 as is_total from revenue_by_country
    union all
    select 'Total', sum(amount_cents) / 100.0, 1 from fact_sales
)
order by is_total, revenue desc, country;
