"""From the rows of a name/value table to the columns that they become."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import structs

from loadplan_machines.schema.catalog import Catalog, SchemaError, first_few
from loadplan_machines.schema.names import find, require
from loadplan_machines.schema.sync import Pivot


class Pivoted(NamedTuple):
    pivot: Pivot  # with its names spelt as the source spells them
    parent_key: str
    fields: dict[str, str]  # the column that holds each field's values


def resolve(pivot: Pivot, source: Catalog) -> Pivot:
    """The pivot with its tables and columns spelt as the source spells them."""
    table, into = (
        require(name, source.tables, "the source has no table") for name in (pivot.table, pivot.into)
    )

    def column(name: str) -> str:
        return require(name, source.tables[table].columns, f"the source's table {table} has no column")

    return structs.replace(
        pivot,
        table=table,
        into=into,
        key=column(pivot.key),
        name=column(pivot.name),
        type=column(pivot.type),
        values={code: column(name) for code, name in pivot.values.items()},
    )


def pivoted(pivot: Pivot, source: Catalog, found: Iterable[tuple[str, str | None]]) -> Pivoted:
    """`found` has each pair of a field's name and a type code that the data holds."""
    pivot = resolve(pivot, source)
    parent = source.tables[pivot.into]
    parent_key = find(pivot.key, parent.columns) or (parent.key[0] if len(parent.key) == 1 else None)
    if parent_key is None:
        raise SchemaError(f"{pivot.into} has neither a column {pivot.key} nor a primary key of one column")

    codes: dict[str, set[str]] = {}
    for name, code in pivot.fields.items() or sorted(found, key=lambda pair: pair[0]):
        codes.setdefault(name, set()).update(() if code is None else [known_code(code, pivot.values)])
    faults = [fault for name in codes if (fault := _fault(name, codes[name], pivot))]
    if faults:
        raise SchemaError(
            f"{pivot.table} cannot be pivoted: {first_few(faults)}. "
            "Mend the rows, or list the fields and their types under `fields`"
        )
    return Pivoted(pivot, parent_key, {name: pivot.values[min(codes[name])] for name in codes})


def known_code(code: str, known: Iterable[str]) -> str:
    """The code as the sync file spells it: a numeric column gives 1 for "01", and a padded one "01 "."""
    code = code.strip()
    alike = [other for other in known if other.lstrip("0") == code.lstrip("0")]
    return alike[0] if code and len(alike) == 1 else code


def _fault(name: str, codes: set[str], pivot: Pivot) -> str:
    if not codes:
        return f"the field '{name}' has no type code"
    if unknown := sorted(codes - pivot.values.keys()):
        return f"the field '{name}' has the type code '{unknown[0]}', which `values` does not list"
    if len({pivot.values[code] for code in codes}) > 1:
        return f"the rows of the field '{name}' disagree on its type ({', '.join(sorted(codes))})"
    return ""
