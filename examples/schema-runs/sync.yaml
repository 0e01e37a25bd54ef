# Keeps reporting.db in step with policies.db, which `python policies.py create` makes.
name: reporting
source: sqlite:///policies.db
target: sqlite:///reporting.db
staging: sqlite:///staging.db
tables: [As*]
pivot:
  - table: AsPolicyField
    into: AsPolicy
    key: PolicyGUID
    name: FieldName
    type: FieldTypeCode
    values: {"01": DateValue, "02": TextValue, "03": IntValue, "04": FloatValue}
  - table: AsClientField
    into: AsClient
    key: ClientGUID
    name: FieldName
    type: FieldTypeCode
    values: {"01": DateValue, "02": TextValue, "03": IntValue, "04": FloatValue}
aliases: {AsPolicy: Policies, AsClient: Clients}
# This takes effect once the source has made the change: `python policies.py change`.
renames: {AsClient.Surname: LastName}
