import json

import jsonschema
import pytest
import yaml

from loadplan_machines.errors import InvalidFile
from loadplan_machines.schema.sync_file import read_sync, sync_schema
from tests.support.needs import ROOT

EXAMPLE = (ROOT / "examples/schema-runs/sync.yaml").read_text()
HEAD = "name: s\nsource: sqlite:///a.db\ntarget: sqlite:///b.db\n"
PIVOT = "pivot:\n  - {table: F, into: P, key: k, name: n, type: t, values: {01: a, 2: b}%s}\n"


def read(text, encoding="utf-8"):
    return read_sync(text.encode(encoding), "sync.yaml", "/syncs/sync.yaml")


@pytest.mark.parametrize(
    ("text", "mistake"),
    [
        ("", "1: a sync is a map"),
        ("name: s\nsource: sqlite:///a.db\n", "1: 'target' is missing"),
        (HEAD + "alias: {a: b}\n", "4: unknown key 'alias'; did you mean 'aliases'?"),
        (HEAD + "staging: staging.db\n", "4: staging: expected a URL"),
        (
            HEAD + "staging: '{{ vars.url }}'\n",
            "4: staging: a sync's templates read only `secrets` and `env`",
        ),
        (HEAD + "staging: sqlite:///a.db\n", "4: staging: this is the source"),
        (HEAD + "tables: []\n", "4: tables: the list is empty"),
        (HEAD + "aliases: {a: X, b: x}\n", "4: aliases: 'x' is given to more than one table"),
        (HEAD + PIVOT % ", fields: {Age: 3}", "5: pivot.fields: 'Age' has the type code '3'"),
        (HEAD + PIVOT % ", field: {}", "5: pivot: unknown key 'field'"),
        (HEAD + "---\n" + HEAD, "a sync file holds one sync"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, mistake):
    with pytest.raises(InvalidFile) as refused:
        read(text)
    assert mistake in str(refused.value)


def test_type_codes_keep_their_spelling_and_short_forms_are_read():
    sync = read(HEAD + "tables: As*\nrenames:\n" + PIVOT % ", fields: {NO: 1}")
    assert (sync.tables, sync.renames) == (("As*",), {})
    assert (sync.pivots[0].values, sync.pivots[0].fields) == ({"01": "a", "2": "b"}, {"NO": "1"})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(encoding):
    assert read(EXAMPLE.replace("\n", "\r\n"), encoding) == read(EXAMPLE)


def test_the_json_schema_accepts_the_example_and_refuses_a_misspelt_key():
    validator = jsonschema.Draft7Validator(json.loads(json.dumps(sync_schema())))
    validator.validate(yaml.safe_load(EXAMPLE))
    assert not validator.is_valid(yaml.safe_load(HEAD + "alias: {}"))


def test_the_sync_file_on_the_page_is_valid():
    page = (ROOT / "docs/how-to/schema-runs.md").read_text()
    assert read(page.partition("```yaml\n")[2].partition("```")[0]).name == "reporting"
