delete from dim_customer;

insert into dim_customer
select CustomerId, FirstName || ' ' || LastName, City, Country
from stage_customer;
