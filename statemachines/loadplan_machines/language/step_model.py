"""The keys of each kind of step. A step is checked alone: the steps inside it are checked in their turn."""

from functools import cache
from typing import Any

from loadplan_machines.errors import Invalid
from loadplan_machines.language.definition import GROUP_KINDS
from loadplan_machines.language.durations import parse_duration
from loadplan_machines.language.shapes import (
    ANYTHING,
    BOOLEAN,
    DURATION,
    TEXT,
    Keys,
    Shape,
    annotated,
    by_form,
    list_of,
    map_of,
    matching,
    number,
    one_of,
    one_or_more,
    read_text,
    scalar,
)

MAX_NAME_CHARS = 500
LOOP_MAX_PARALLEL = 64

type Fields = dict[str, tuple[Shape, str]]

STEPS = annotated(ANYTHING, allOf=[{"$ref": "#/$defs/steps"}])
COUNT = number("integer", 0)
STEP_NAME = matching(
    rf"[^/@\x00][^/\x00]{{0,{MAX_NAME_CHARS - 1}}}",
    f"a name of 1 to {MAX_NAME_CHARS} characters, with no '/' and no '@' at its start",
)
# Written by what it leaves out, as JavaScript's \w knows only ASCII.
VARIABLE_NAME = matching(r"[^\x00-@\[-^`{-\xa9][^\x00-/:-@\[-^`{-\xa9]*", "a name of letters, digits and '_'")
WORDS = matching(r"\s*\S[\s\S]*", "some text")
DESCRIPTION = scalar(
    lambda value: "" if value is None else read_text(value), type=["string", "number", "null"]
)
_TEMPLATE = r"\s*\{\{[\s\S]*\}\}\s*"
_ARGUMENTS = map_of(ANYTHING)

RETRY = by_form(
    scalar=COUNT,
    map=Keys(
        {
            "times": (COUNT, "How many further tries. The default is 1."),
            "delay": (DURATION, "The wait before the first of them."),
            "backoff": (number("number", 1, 1000), "What each wait is multiplied by to give the next."),
            "interrupted": (BOOLEAN, "Also try again after a crash, when the task may have done its work."),
        }
    ).shape,
)
# The first of each is the default.
RESTARTS = {
    "serial": ("from_failure", "all_children"),
    "parallel": ("all_children", "failed_children"),
    "for_each": ("failed_children", "all_children"),
    "call": ("new_run", "failed_step", "failed_task"),
}


def exception_shape(*endings: str) -> Shape:
    keys = {
        "run": (WORDS, "The entry of `exceptions` to run."),
        "then": (one_of(*endings), "`raise` leaves the step failed; `ignore` forgives it."),
    }
    return by_form(scalar=WORDS, map=Keys(keys).shape)


def restart_field(kind: str) -> Fields:
    return {
        "restart": (one_of(*RESTARTS[kind]), f"What a restart repeats. The default is {RESTARTS[kind][0]}.")
    }


def _route(*words: str) -> Shape:
    goto = Keys({"goto": (WORDS, "A later sibling of this step, or of one that encloses it.")}, ["goto"])
    return by_form(scalar=one_of(*words), map=goto.shape)


def _read_sleep(value: Any) -> float | str:
    return value.strip() if isinstance(value, str) and "{{" in value else parse_duration(value)


def _read_version(value: Any) -> int | str:
    if type(value) is int and not 1 <= value < 2**31:
        raise Invalid("versions are numbered from 1")
    return value if type(value) is int else read_text(value)


_EVERY_STEP: Fields = {
    "name": (STEP_NAME, "Unique among the step's siblings. The default is its kind."),
    "description": (DESCRIPTION, "Shown with the step."),
    "enabled": (BOOLEAN, "With false, the step is skipped."),
    "when": (WORDS, "An expression. If it is false, the step is skipped."),
    "timeout": (DURATION, "The step is aborted and fails after this long. 0 is no limit."),
    "exception": (exception_shape("raise", "ignore"), "The handler to run if the step fails."),
    "on_success": (_route("continue", "stop"), "Where the flow goes after the step succeeds."),
    "on_failure": (_route("raise", "continue", "stop"), "Where the flow goes after the step fails."),
    "undo": (STEPS, "The steps that a rollback runs to undo this one."),
    "undo_partial": (BOOLEAN, "Also undo the step if it began its work and did not succeed."),
}
_OUTPUT: Fields = {"output": (VARIABLE_NAME, "The variable that takes the step's output.")}
_EVERY_TASK: Fields = {
    "retry": (RETRY, "Further tries after a failure."),
    **_OUTPUT,
    "pool": (WORDS, "The entry of `pools` that the task needs a place in."),
    "priority": (number("integer", 0, 100), "Among waiting tasks, the higher goes first."),
    "queue": (WORDS, "The queue of remote workers that runs the task."),
}
_MAX_ERRORS: Fields = {"max_errors": (COUNT, "How many may fail while this step still succeeds.")}
_MAX_PARALLEL: Fields = {"max_parallel": (number("integer", 1), "How many may run at once.")}
_SQL: Fields = {
    "connection": (WORDS, "An entry of `connections`, or a URL."),
    "transaction": (BOOLEAN, "With false, each statement commits by itself."),
    "format": (one_of("value", "column"), "The output as one value or one column, in place of rows as maps."),
}
_WAIT = Keys(
    {
        "keywords": (one_or_more(WORDS), "Wait only for the children that carry all of these."),
        **_MAX_ERRORS,
        "of": (WORDS, "The id of another run, whose children to watch."),
    }
)
_HTTP = Keys(
    {
        "url": (WORDS, "Values in it are percent-encoded, unless they are its beginning."),
        "method": (matching(rf"[A-Za-z]+|{_TEMPLATE}", "a method, such as POST"), "Such as GET or POST."),
        "headers": (map_of(TEXT), "The request's headers."),
        "query": (_ARGUMENTS, "Parameters to add to the URL."),
        "json": (ANYTHING, "A value to send as JSON."),
        "body": (TEXT, "Text to send."),
        "expect": (one_or_more(number("integer", 100, 599)), "The statuses that count as success."),
    },
    ["url"],
)
_EMAIL = Keys(
    {
        "to": (one_or_more(WORDS), "The recipients."),
        "subject": (TEXT, "The subject."),
        "body": (TEXT, "The text."),
        "attach": (one_or_more(WORDS), "Files to attach."),
        "connection": (WORDS, "An entry of `connections`, or an smtp:// or smtps:// URL."),
    },
    ["to"],
)
# Each action, and the keys that it needs.
FILE_ACTIONS = dict.fromkeys(("copy", "move", "zip", "unzip"), ("from", "to")) | dict.fromkeys(
    ("delete", "wait"), ("path",)
)
_FILE = Keys(
    {
        "action": (one_of(*FILE_ACTIONS), "What to do."),
        "from": (one_or_more(WORDS), "What to copy, move, zip or unzip."),
        "to": (WORDS, "Where it goes."),
        "path": (one_or_more(WORDS), "What to delete, or to wait for."),
    },
    ["action"],
)
CSV_OPTIONS: Fields = {
    "delimiter": (TEXT, "The character between the fields of the CSV file."),
    "encoding": (WORDS, "The CSV file's encoding, such as cp1252."),
    "header_line": (number("integer", 1), "The line of the CSV file that names its columns."),
    "date_format": (WORDS, "How the CSV file spells dates, such as %d/%m/%Y."),
    "decimal": (one_of(".", ","), "The decimal mark of the CSV file's numbers."),
}
_COPY = Keys(
    {
        "from": (WORDS, "The connection to read from."),
        "query": (WORDS, "The query whose rows to copy."),
        "table": (WORDS, "The table to copy."),
        "csv": (WORDS, "The CSV file to copy."),
        "to": (WORDS, "The connection to write to."),
        "into": (WORDS, "The table to write. It is created if it is missing."),
        "mode": (one_of("append", "replace"), "Add to the table's rows, or replace them."),
        **CSV_OPTIONS,
    },
    ["into"],
)
_SCHEMA_RUN = Keys(
    {
        "sync": (WORDS, "The path of the sync file."),
        "type": (
            one_of("install", "initial", "subsequent", "alias", "rollback", "sync", "load"),
            "What to do.",
        ),
    },
    ["sync", "type"],
)

# Each kind's own keys, the kind key first.
KINDS: dict[str, Fields] = {
    "serial": {"serial": (STEPS, "Runs steps in order."), **restart_field("serial")},
    "parallel": {
        "parallel": (STEPS, "Runs steps at the same time."),
        **restart_field("parallel"),
        **_MAX_ERRORS,
        **_MAX_PARALLEL,
    },
    "case": {"case": (STEPS, "Runs the first step whose `when` holds. The last may have none.")},
    "for_each": {
        "for_each": (
            by_form(
                scalar=matching(_TEMPLATE, "a list, or a template that gives one"), list=list_of(ANYTHING)
            ),
            "Runs `do` for each element of a list.",
        ),
        "do": (STEPS, "The steps to run for each element, which they read as `item`."),
        "as": (VARIABLE_NAME, "A variable that also holds the element."),
        **restart_field("for_each"),
        **_OUTPUT,
        **_MAX_ERRORS,
        **_MAX_PARALLEL,
    },
    "call": {
        "call": (WORDS, "Runs another pipeline as a child run."),
        "with": (_ARGUMENTS, "The child's variables."),
        "version": (scalar(_read_version, type=["number", "string"]), "A version's number or label."),
        "mode": (one_of("sync", "async", "detached"), "Wait for the child now, later, or never."),
        "keywords": (one_or_more(WORDS), "Words by which a `wait` can pick this child."),
        **restart_field("call"),
        **_OUTPUT,
    },
    "wait": {"wait": (by_form(scalar=one_of("children"), map=_WAIT.shape), "Waits for async child runs.")},
    "approval": {
        "approval": (TEXT, "Waits for an operator to answer this question."),
        "approvers": (one_or_more(WORDS), "The names of the only tokens that may answer."),
    },
    "shell": {
        "shell": (WORDS, "Runs a bash script."),
        "env": (map_of(TEXT, matching(r"[^=\x00]+", "a name without '='")), "More environment variables."),
        "format": (one_of("json", "lines"), "Read the standard output as JSON, or as a list of lines."),
    },
    "sql": {"sql": (WORDS, "Runs SQL statements, in one transaction."), **_SQL},
    "sql_file": {"sql_file": (WORDS, "Runs the SQL statements of a file, in one transaction."), **_SQL},
    "python": {
        "python": (
            matching(r"[^\s:]+:[^\s:]+|[\s\S]*\{\{[\s\S]*", "module:function"),
            "Calls a Python function, written as module:function.",
        ),
        "with": (_ARGUMENTS, "Its keyword arguments."),
    },
    "http": {"http": (_HTTP.shape, "Makes an HTTP request.")},
    "email": {"email": (_EMAIL.shape, "Sends an email.")},
    "file": {"file": (_FILE.shape, "Copies, moves, deletes, zips, unzips or waits for files.")},
    "copy": {"copy": (_COPY.shape, "Copies rows into a table, from a database or a CSV file.")},
    "report": {
        "report": (
            matching(
                r"[\s\S]*(?:\.(?:csv|json|html|txt|CSV|JSON|HTML|TXT)|\}\})",
                "a .csv, .json, .html or .txt path",
            ),
            "Writes the report of this run so far to a file.",
        )
    },
    "schema_run": {"schema_run": (_SCHEMA_RUN.shape, "Carries a schema run to its end.")},
    "set": {"set": (map_of(ANYTHING, VARIABLE_NAME), "Writes variables.")},
    "sleep": {"sleep": (scalar(_read_sleep, type=["number", "string"]), "Waits for a duration.")},
    "fail": {"fail": (TEXT, "Fails with this message.")},
}
STEP_KEYS = frozenset(_EVERY_STEP).union(_EVERY_TASK, *KINDS.values())


def own_keys(kind: str) -> Fields:
    """The keys that are particular to a kind. One from another package takes any value, and `with`."""
    return KINDS.get(kind) or {
        kind: (ANYTHING, "A task of another package."),
        "with": (_ARGUMENTS, "Its arguments."),
    }


@cache
def step_keys(kind: str) -> Keys:
    def explain(key: str) -> str | None:
        owners = ["tasks"] if key in _EVERY_TASK else []
        owners += [other for other, keys in KINDS.items() if key in keys]
        return f"'{key}' does not apply to {kind}, only to {', '.join(owners)}" if owners else None

    keys = own_keys(kind) | _EVERY_STEP | ({} if kind in GROUP_KINDS else _EVERY_TASK)
    return Keys(keys, [kind, "do"] if kind == "for_each" else [kind], explain)
