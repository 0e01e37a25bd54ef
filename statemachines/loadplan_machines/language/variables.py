"""Giving a pipeline's variables their values."""

from collections.abc import Mapping
from typing import Any

from loadplan_machines.errors import Invalid, suggestion
from loadplan_machines.language.definition import Pipeline
from loadplan_machines.language.values import from_json, read_as


def bind(pipeline: Pipeline, given: Mapping[str, Any]) -> dict[str, Any]:
    """The variables that a run starts with. The refusal names every one that is wrong."""
    problems = [
        f"{pipeline.name} has no variable '{name}'{suggestion(name, pipeline.vars)}"
        for name in given
        if name not in pipeline.vars
    ]
    values = {}
    for name, variable in pipeline.vars.items():
        try:
            if name in given:
                values[name] = read_variable(pipeline, name, given[name])
            elif variable.default_json is not None:
                values[name] = read_as(variable.type, from_json(variable.default_json))
            else:
                problems.append(f"variable '{name}' ({variable.type}) is required")
        except Invalid as error:
            problems.append(str(error))
    if problems:
        raise Invalid("\n".join(problems))
    return values


def read_variable(pipeline: Pipeline, name: str, value: Any) -> Any:
    """A value for a variable, read by its declared type if it has one."""
    variable = pipeline.vars.get(name)
    if variable is None:
        return value
    try:
        return read_as(variable.type, value)
    except Invalid as error:
        raise Invalid(f"variable '{name}': {error}") from None
