import enum
import uuid
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadplan_machines.errors import Invalid
from loadplan_machines.language.durations import format_duration, parse_duration
from loadplan_machines.language.masking import mask_urls, url_passwords
from loadplan_machines.language.values import from_json, pack, plain, read_as, same, to_json, unpack
from tests.language.fuzzing import seeded

zones = st.sampled_from([None, UTC, timezone(timedelta(hours=-3, minutes=-30))])
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**50), 10**50)
    | st.floats()
    | st.decimals(allow_nan=False)
    | st.text()
    | st.dates()
    | st.datetimes(timezones=zones).map(lambda moment: moment.replace(fold=0)),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@seeded
@given(values)
def test_a_stored_value_comes_back_with_its_type_and_spelling(value):
    assert repr(unpack(pack(value))) == repr(value)
    assert same(unpack(pack(value)), value)


def test_the_stored_form_does_not_change():
    stored = bytes.fromhex("94c7040231 2e3130 c70a03323032372d30312d3032 81a161c0 01")
    assert repr(unpack(stored)) == repr([Decimal("1.10"), date(2027, 1, 2), {"a": None}, 1])


def test_json_keeps_every_digit():
    value = {"big": 10**30 + 1, "total": Decimal("2328.60"), "day": date(2027, 1, 2), "nan": float("nan")}
    assert to_json(value) == f'{{"big": {10**30 + 1}, "total": 2328.60, "day": "2027-01-02", "nan": "nan"}}'
    assert (
        repr(from_json("[0.5, 0.12345678901234567890123]")) == "[0.5, Decimal('0.12345678901234567890123')]"
    )


@pytest.mark.parametrize("text", ["{", "[" * 100_000, "1e999999999", "9" * 5000, '"\\ud800"'])
def test_bad_json_is_refused(text):
    with pytest.raises(Invalid):
        from_json(text)


def test_what_python_code_returns_becomes_plain():
    class Colour(enum.StrEnum):
        RED = "red"

    @dataclass
    class Row:
        at: time
        path: Path

    returned = {
        1: (Colour.RED, {10, 9}),
        "row": Row(time(3), Path("a/b")),
        "id": uuid.UUID(int=0),
        "n": range(2),
    }
    assert repr(plain(returned)) == repr(
        {
            "1": ["red", [9, 10]],
            "row": {"at": "03:00:00", "path": "a/b"},
            "id": str(uuid.UUID(int=0)),
            "n": [0, 1],
        }
    )


def test_what_cannot_be_a_value_is_refused():
    cycle = []
    cycle.append(cycle)
    for returned, cause in [
        (b"x", "binary"),
        (object(), "object"),
        (cycle, "nest"),
        ({1: 1, "1": 2}, "same"),
    ]:
        with pytest.raises(Invalid, match=cause):
            plain(returned)


def test_values_of_different_types_are_not_the_same():
    assert not same([1], [True])
    assert not same(1, 1.0)
    assert same({"a": 1, "b": 2}, {"b": 2, "a": 1})


@pytest.mark.parametrize(
    ("type_name", "given_value", "expected"),
    [
        ("string", Decimal("1.10"), "1.10"),
        ("integer", "007", 7),
        ("integer", "9007199254740993", 9007199254740993),
        ("number", "1.5", 1.5),
        ("number", "12345678901234567890.12", Decimal("12345678901234567890.12")),
        ("boolean", "No", False),
        ("date", "2027-01-02", date(2027, 1, 2)),
        ("date", datetime(2027, 1, 2, 3), date(2027, 1, 2)),
        ("list", '["a", 1]', ["a", 1]),
        ("map", "{}", {}),
    ],
)
def test_a_value_is_read_by_its_type(type_name, given_value, expected):
    assert repr(read_as(type_name, given_value)) == repr(expected)


@pytest.mark.parametrize(
    ("type_name", "given_value"),
    [
        *[("integer", each) for each in ("1.5", "1_000", "", True, "soon")],
        *[("number", each) for each in ("nan", "1,5", float("inf"))],
        *[("date", each) for each in ("01/02/2027", "2027-02-30")],
        *[("string", each) for each in (None, [])],
        ("boolean", "maybe"),
        ("list", "a,b"),
        ("map", "[]"),
    ],
)
def test_a_value_of_another_type_is_refused(type_name, given_value):
    with pytest.raises(Invalid, match="expected"):
        read_as(type_name, given_value)


@pytest.mark.parametrize(
    ("written", "seconds"),
    [(90, 90), ("1.5", 1.5), ("250ms", 0.25), ("1h30m", 5400), ("1d 2h", 93600), (0, 0)],
)
def test_durations_are_read(written, seconds):
    assert parse_duration(written) == seconds


@pytest.mark.parametrize("written", [-1, "-1s", "1h30", "5 minutes", "", True, None, "1e999", "1M", "inf"])
def test_bad_durations_are_refused(written):
    with pytest.raises(Invalid, match="duration"):
        parse_duration(written)


@seeded
@given(st.integers(0, 10**11))
def test_a_formatted_duration_reads_back(milliseconds):
    assert parse_duration(format_duration(milliseconds / 1000)) == milliseconds / 1000


@seeded
@given(st.text("0123456789.-e smhdw\n٣", max_size=12))
def test_any_text_is_a_duration_or_is_refused(text):
    try:
        assert 0 <= parse_duration(text) < float("inf")
    except Invalid as error:
        assert "duration" in str(error)


@pytest.mark.parametrize(
    "password", ["s3cret", "p@ss", "a/b#c", "two words", "12345", "123/abc", "it's", "a?b=c"]
)
def test_a_password_in_a_url_is_hidden(password):
    line = f"cannot reach postgresql://etl:{password}@db:5432/dw?user=a@b, tell me@example.com"
    assert mask_urls(line) == "cannot reach postgresql://etl:***@db:5432/dw?user=a@b, tell me@example.com"
    assert url_passwords(line) == [password]


def test_a_password_in_a_query_is_found_as_written_and_decoded():
    assert url_passwords("mysql://db/dw?password=a%20b&x=1") == ["a%20b", "a b"]


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://etl:{{ secrets.PW }}@db/dw",
        "postgresql://db:5432/dw failed, tell me@example.com",
        "https://example.com:8443/users/me@example.com",
        "https://example.com:8443/@me",
        "https://example.com:{{ vars.port }}/x me@example.com",
        "sqlite:///C:/data/a@b.db",
    ],
)
def test_text_without_a_password_is_left_alone(text):
    assert mask_urls(text) == text
