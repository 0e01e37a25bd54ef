"""The JSON Schema of pipeline files, for editors. It comes from the shapes that validation uses."""

from collections.abc import Iterable
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from loadplan_machines.language.pipeline_model import PIPELINE
from loadplan_machines.language.shapes import Keys
from loadplan_machines.language.step_model import KINDS, step_keys

DRAFT = "http://json-schema.org/draft-07/schema#"  # the newest that YAML editors fully support


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def tagged_union_schema(self, schema: Any) -> dict[str, Any]:
        """By the value's form, so that an editor complains of the mistake and not of each form in turn."""
        forms = {tag: self.generate_inner(shape) for tag, shape in schema["choices"].items()}
        result = next(iter(forms.values()))
        for tag, json_type in (("[list]", "array"), ("[map]", "object")):
            if tag in forms:
                result = {"if": {"type": json_type}, "then": forms[tag], "else": result}
        return result


def schema_of(keys: Keys) -> dict[str, Any]:
    # Not `generate`, which refuses a reference that it did not make itself.
    return _Generator().generate_inner(keys.shape)


def pipeline_schema(extra_kinds: Iterable[str] = ()) -> dict[str, Any]:
    kinds = {kind: schema_of(step_keys(kind)) for kind in (*KINDS, *extra_kinds)}
    step = {
        "type": "object",
        # What an editor offers before the step has a kind.
        "properties": {
            key: {"description": schema["properties"][key]["description"]}
            for kind, schema in kinds.items()
            for key in (kind, "name")
        },
        "oneOf": [{"required": [kind]} for kind in kinds],
        "allOf": [{"if": {"required": [kind]}, "then": schema} for kind, schema in kinds.items()],
    }
    one_step = {"$ref": "#/$defs/step"}
    steps = {"if": {"type": "array"}, "then": {"items": one_step}, "else": one_step}
    return {
        "$schema": DRAFT,
        "title": "loadplan pipeline",
        **schema_of(PIPELINE),
        "$defs": {"step": step, "steps": steps},
    }
