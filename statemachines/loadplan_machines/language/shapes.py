"""The pieces from which a YAML file's model is built, and the checking of a value against it.

A shape is a pydantic core schema, so one declaration gives both the validation and the JSON Schema. The core
is used directly because importing pydantic's classes and building models would slow every command's start.
"""

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, cast

from pydantic_core import CoreSchema, ErrorDetails, SchemaValidator, ValidationError, core_schema

from loadplan_machines.errors import Invalid, InvalidFile, Mistake, suggestion
from loadplan_machines.language.durations import DURATION_PATTERN, parse_duration
from loadplan_machines.language.masking import mask_urls
from loadplan_machines.language.values import describe, read_as, to_text
from loadplan_machines.language.yaml_reader import line_of

MAX_MISTAKES = 200

Shape = CoreSchema
_LARGEST_COUNT = 10**9
_SCALAR_TYPES = ["string", "number", "boolean"]
# pydantic puts these in an error's path, among the keys.
_MAP, _LIST, _SCALAR, _KEY = "[map]", "[list]", "[scalar]", "[key]"


def annotated(shape: Shape, **json_schema: Any) -> Shape:
    """A shape with additions to its JSON Schema."""
    metadata = shape.get("metadata", {})
    updates = metadata.get("pydantic_js_updates", {}) | json_schema
    return cast(Shape, {**shape, "metadata": {**metadata, "pydantic_js_updates": updates}})


def scalar(read: Callable[[Any], Any], **json_schema: Any) -> Shape:
    """A shape that `read` converts, or refuses by raising Invalid."""

    def validate(value: Any) -> Any:
        try:
            return read(value)
        except Invalid as error:
            raise ValueError(error) from None

    shape = core_schema.no_info_plain_validator_function(validate, json_schema_input_schema=ANYTHING)
    return annotated(shape, **json_schema)


def read_text(value: Any) -> str:
    if type(value) is str:
        return value
    if value is None:
        raise Invalid("expected text, but the value is missing")
    if isinstance(value, dict):
        raise Invalid("expected text, but got a map; quote a value that has ': ' in it or starts with {")
    if isinstance(value, list):
        raise Invalid("expected text, but got a list; quote a value that starts with [")
    return to_text(value)


def matching(pattern: str, wanted: str) -> Shape:
    """Text that fits a pattern, which must mean the same in Python and in JavaScript."""
    fits = re.compile(pattern).fullmatch

    def read(value: Any) -> str:
        text = read_text(value)
        if not fits(text):
            raise Invalid(f"expected {wanted}, but got {describe(text)}")
        return text

    return scalar(read, type=_SCALAR_TYPES, pattern=f"^(?:{pattern})$")


def one_of(*choices: str) -> Shape:
    def read(value: Any) -> str:
        text = read_text(value)
        if text not in choices:
            raise Invalid(f"'{text}' is not one of {', '.join(choices)}{suggestion(text.lower(), choices)}")
        return text

    return scalar(read, enum=list(choices))


def number(type_name: str, least: int, most: int = _LARGEST_COUNT) -> Shape:
    def read(value: Any) -> Any:
        found = read_as(type_name, value)
        if not least <= found <= most:
            raise Invalid(f"must be at least {least}" if found < least else f"must be at most {most:,}")
        return found

    return scalar(read, type=type_name, minimum=least, maximum=most)


def list_of(element: Shape) -> Shape:
    return core_schema.list_schema(element)


def map_of(value: Shape, key: Shape | None = None) -> Shape:
    return core_schema.dict_schema(key, value)


def by_form(*, scalar: Shape | None = None, list: Shape | None = None, map: Shape | None = None) -> Shape:
    """A shape for each way in which a key may be written. A value of any other form is held to the first."""
    forms = {tag: shape for tag, shape in ((_SCALAR, scalar), (_LIST, list), (_MAP, map)) if shape}
    return core_schema.tagged_union_schema(forms, lambda value: _form(value, forms))


def _form(value: Any, forms: dict[str, Shape]) -> str:
    form = _MAP if isinstance(value, dict) else _LIST if isinstance(value, list) else _SCALAR
    return form if form in forms else next(iter(forms))


def one_or_more(element: Shape) -> Shape:
    return by_form(scalar=element, list=list_of(element))


ANYTHING: Shape = core_schema.any_schema()
TEXT = scalar(read_text, type=_SCALAR_TYPES)
BOOLEAN = scalar(lambda value: read_as("boolean", value), type="boolean")
DURATION = scalar(
    parse_duration, type=["number", "string"], minimum=0, pattern=f"{DURATION_PATTERN}|^[0-9.]+$"
)


class Keys:
    """A map with fixed keys, each with a shape and a description.

    `explain` may give the reason why a key that is known elsewhere does not belong here.
    """

    def __init__(
        self,
        keys: dict[str, tuple[Shape, str]],
        required: Iterable[str] = (),
        explain: Callable[[str], str | None] = lambda key: None,
    ) -> None:
        self.keys = keys
        self.required = frozenset(required)
        self._explain = explain

    def _unknown_key(self, key: str) -> str:
        hint = suggestion(key.lower(), self.keys) or f"; the keys here are {', '.join(self.keys)}"
        return self._explain(key) or f"unknown key '{key}'{hint}"

    @cached_property
    def shape(self) -> Shape:
        fields = {
            key: core_schema.typed_dict_field(
                annotated(shape, description=about), required=key in self.required
            )
            for key, (shape, about) in self.keys.items()
        }
        metadata = {"unknown_key": self._unknown_key}
        return core_schema.typed_dict_schema(fields, extra_behavior="forbid", metadata=metadata)

    @cached_property
    def validator(self) -> SchemaValidator:
        return SchemaValidator(self.shape)

    @cached_property
    def optional(self) -> Keys:
        return Keys(self.keys)


class Report:
    """The mistakes found so far in one file."""

    def __init__(self, file: str) -> None:
        self.file = file
        self._mistakes: dict[Mistake, None] = {}  # a step that is used through aliases is reported once

    @property
    def mistakes(self) -> list[Mistake]:
        return sorted(
            self._mistakes, key=lambda mistake: (mistake.file != self.file, mistake.file, mistake.line)
        )

    def add(self, line: int, message: str, file: str = "") -> None:
        self._mistakes[Mistake(file or self.file, line, mask_urls(message))] = None
        if len(self._mistakes) >= MAX_MISTAKES:
            raise InvalidFile(
                [*self.mistakes, Mistake(self.file, 0, f"stopped after {MAX_MISTAKES} mistakes")]
            )

    def check(self, keys: Keys, value: Any, line: int) -> dict[str, Any]:
        """The keys of a map that are right, converted. Each of the others is reported."""
        try:
            checked: dict[str, Any] = keys.validator.validate_python(value)
        except ValidationError as error:
            problems = error.errors(include_url=False)
            for problem in problems:
                self.add(line_of(value, problem["loc"], line), _message(keys.shape, problem))
            wrong = {problem["loc"][0] for problem in problems if problem["loc"]}
            right = {key: value[key] for key in value if key not in wrong} if isinstance(value, dict) else {}
            checked = keys.optional.validator.validate_python(right)
        return checked


def _message(shape: Shape, problem: ErrorDetails) -> str:
    names = [
        part for part in problem["loc"] if isinstance(part, str) and part not in (_MAP, _LIST, _SCALAR, _KEY)
    ]
    match problem["type"]:
        case "missing":
            message = f"'{names.pop()}' is missing"
        case "extra_forbidden":
            message = _holder(shape, problem["loc"][:-1])["metadata"]["unknown_key"](names.pop())
        case "dict_type" | "list_type" as kind:
            found = (
                "the value is missing" if problem["input"] is None else f"got {describe(problem['input'])}"
            )
            message = f"expected {'a map' if kind == 'dict_type' else 'a list'}, but {found}"
        case _:
            message = problem["msg"].removeprefix("Value error, ")
    return f"{'.'.join(names)}: {message}" if names else message


def _holder(shape: Any, path: tuple[str | int, ...]) -> Any:
    """The shape that an error's path leads to."""
    for part in path:
        if shape["type"] == "typed-dict":
            shape = shape["fields"][part]["schema"]
        elif shape["type"] == "tagged-union":
            shape = shape["choices"][part]
        else:
            shape = shape["items_schema" if shape["type"] == "list" else "values_schema"]
    return shape
