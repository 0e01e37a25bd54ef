"""The rules of flow, restart and rollback, with no I/O and no clock.

An input (a command, a task's outcome, the time) changes the runs that a `Core` holds. What it changed
collects in the core's journal, and what must be done about it in its effects. The engine commits the
first and only then performs the second.

The flow is driven by state, not by messages. Whatever may let a step move *pokes* it, and the step then
looks at its own record and its children to see what to do. A needless poke does nothing. So recovery
has no rules of its own: it loads the records and pokes every busy step.
"""
