import pytest
import yaml
from jsonschema import Draft7Validator

from loadplan_machines.language.json_schema import pipeline_schema
from tests.language.files import EVERYTHING, mistakes

SCHEMA = pipeline_schema()


def errors(text):
    # Editors read YAML 1.2, which has no dates.
    return list(
        Draft7Validator(SCHEMA).iter_errors(yaml.safe_load(text.replace("2027-01-02", "'2027-01-02'")))
    )


def test_a_file_that_uses_every_key_fits():
    Draft7Validator.check_schema(SCHEMA)
    assert errors(EVERYTHING) == []


@pytest.mark.parametrize(
    "rest",
    [
        "steps: {shell: x, timeuot: 5}",
        "steps: {shell: x, timeout: soon}",
        "steps: {shell: x, sql: y}",
        "steps: {name: x}",
        "steps: [serial: [{shell: x, name: a/b}]]",
        "steps: {serial: [], retry: 1}",
        "steps: {shell: x, retry: {tims: 1}}",
        "steps: {shell: x, undo: {for_each: [1]}}",
        "steps: {shell: x}, overlap: drop",
        "steps: {shell: x}, vars: {a: {type: int}}",
        "steps: {shell: x}, exceptions: {page: [x]}",
        "description: no steps",
    ],
)
def test_a_file_that_validation_refuses_does_not_fit(rest):
    assert mistakes(f"{{name: p, {rest}}}")
    assert errors(f"{{name: p, {rest}}}")


def test_every_key_has_a_description():
    def keys(node):
        if isinstance(node, dict):
            yield from node.get("properties", {}).items()
        for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
            yield from keys(child)

    found = list(keys(SCHEMA))
    assert len(found) > 100
    assert [name for name, schema in found if not schema.get("description")] == []
