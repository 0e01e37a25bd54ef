"""An insurer's policy database, which keeps most facts as name/value rows.

python policies.py create    makes policies.db
python policies.py change    does to it what a new release of the insurer's system might
"""

import sqlite3
import sys
from contextlib import closing

FIELDS = """
    FieldName varchar(100) not null, FieldTypeCode varchar(2) not null,
    DateValue date, TextValue varchar(200), IntValue integer, FloatValue numeric(15,2)"""

CREATE = f"""
create table AsClient (
    ClientGUID varchar(36) primary key,
    FirstName varchar(40),
    Surname varchar(11) not null
);
create table AsPolicy (
    PolicyGUID varchar(36) primary key,
    PolicyNumber varchar(20) not null unique,
    ClientGUID varchar(36) not null references AsClient
);
create index AsPolicyByClient on AsPolicy (ClientGUID);
create table AsClientField (ClientGUID varchar(36) not null, {FIELDS}, primary key (ClientGUID, FieldName));
create table AsPolicyField (PolicyGUID varchar(36) not null, {FIELDS}, primary key (PolicyGUID, FieldName));
create table AuditTrail (Entry text);

insert into AsClient values ('c1', 'Ada', 'Okafor'), ('c2', 'Nils', 'Lindqvist');
insert into AsPolicy values ('p1', 'TL-1001', 'c1'), ('p2', 'TL-1002', 'c2'), ('p3', 'WL-2001', 'c1');
insert into AsClientField values
    ('c1', 'Date of Birth', '01', '1985-03-14', null, null, null),
    ('c2', 'Date of Birth', '01', '1971-11-02', null, null, null);
insert into AsPolicyField values
    ('p1', 'IssueDate', '01', '2019-06-01', null, null, null),
    ('p1', 'IssueAge', '03', null, null, 34, null),
    ('p1', 'FaceAmount', '04', null, null, null, 250000),
    ('p2', 'IssueDate', '01', '2024-01-15', null, null, null),
    ('p2', 'IssueAge', '03', null, null, 52, null),
    ('p2', 'FaceAmount', '04', null, null, null, 100000),
    ('p3', 'IssueAge', '03', null, null, 41, null),
    ('p3', 'FaceAmount', '04', null, null, null, 75000.50);
"""

CHANGE = """
alter table AsClient rename column Surname to LastName;
alter table AsClient add column Email varchar(120);
insert into AsPolicyField values
    ('p1', 'Smoker', '02', null, 'N', null, null),
    ('p2', 'Smoker', '02', null, 'Y', null, null);
"""

if __name__ == "__main__":
    script = {"create": CREATE, "change": CHANGE}.get(" ".join(sys.argv[1:])) or sys.exit(__doc__)
    with closing(sqlite3.connect("policies.db")) as database:
        database.executescript(script)
