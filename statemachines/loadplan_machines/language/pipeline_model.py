"""The keys at the top of a pipeline's file."""

from loadplan_machines.language.shapes import (
    ANYTHING,
    DURATION,
    Keys,
    by_form,
    map_of,
    matching,
    number,
    one_of,
)
from loadplan_machines.language.step_model import (
    COUNT,
    DESCRIPTION,
    MAX_NAME_CHARS,
    RETRY,
    STEPS,
    VARIABLE_NAME,
    WORDS,
    exception_shape,
    restart_field,
)
from loadplan_machines.language.values import TYPES

_VARIABLE = Keys(
    {
        "type": (one_of(*TYPES), "How a value is read. By default it is the type of `default`."),
        "default": (ANYTHING, "The value when a start gives none. Without one, the variable is required."),
        "description": (DESCRIPTION, "Shown in the form that starts a run."),
    },
)
_DEFAULTS = Keys(
    {
        "connection": (WORDS, "The connection of the `sql`, `sql_file` and `copy` tasks that name none."),
        "timeout": (DURATION, "The timeout of each task that has none."),
        "retry": (RETRY, "The retries of each task that has none."),
        "queue": (WORDS, "The queue of each task that names none."),
    }
)
_SCHEDULE = Keys(
    {
        "cron": (
            WORDS,
            "Minute, hour, day, month and weekday; or @hourly, @daily, @weekly, @monthly, @yearly.",
        ),
        "timezone": (WORDS, "Such as Europe/Paris. The default is UTC."),
        "catch_up": (one_of("latest", "none", "all"), "Which instants to run of those missed while down."),
        "vars": (map_of(ANYTHING), "The variables of scheduled runs."),
    },
    ["cron"],
)
_LATE = Keys(
    {
        "after": (DURATION, "How long after it was asked for an attempt counts as late."),
        "run": (WORDS, "The entry of `exceptions` to run then."),
    },
    ["after", "run"],
)
PIPELINE_NAME = rf"[^/\x00-\x1f]{{1,{MAX_NAME_CHARS}}}"
PIPELINE = Keys(
    {
        "name": (
            matching(PIPELINE_NAME, "a name on one line, with no '/'"),
            "What runs and calls know it by.",
        ),
        "steps": (STEPS, "The steps, which run in order."),
        "description": (DESCRIPTION, "Shown with the pipeline."),
        "format": (number("integer", 1, 1), "The version of the file format."),
        "vars": (
            map_of(by_form(scalar=ANYTHING, map=_VARIABLE.shape), VARIABLE_NAME),
            "The variables that a start may give: each a default, or {type, default, description}.",
        ),
        "connections": (map_of(WORDS), "The URLs of databases and mail servers, by name."),
        "exceptions": (map_of(STEPS), "The handlers that steps run when they fail, by name."),
        "defaults": (_DEFAULTS.shape, "Settings for the tasks that do not have their own."),
        "pools": (map_of(number("integer", 1)), "How many tasks, of all runs, may hold each pool at once."),
        "schedule": (_SCHEDULE.shape, "When a server starts the pipeline."),
        "max_active_runs": (
            COUNT,
            "How many runs may be active. 0 is no limit; a schedule makes the default 1.",
        ),
        "overlap": (one_of("queue", "reject"), "What happens to a start past `max_active_runs`."),
        "rollback": (one_of("on_failure"), "Roll a run back by itself when it fails."),
        "finally": (STEPS, "Steps that run at the end of every attempt, however it ended."),
        "late": (_LATE.shape, "A handler to run if an attempt takes too long."),
        "label": (WORDS, "A name for this version."),
        "workdir": (WORDS, "Where tasks run. The default is this file's folder."),
        **restart_field("serial"),
        "timeout": (DURATION, "An attempt is aborted and fails after this long."),
        "exception": (exception_shape("raise"), "The handler to run if the pipeline fails."),
    },
    ["name", "steps"],
)
