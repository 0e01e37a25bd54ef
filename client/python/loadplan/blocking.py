"""Makes blocking methods out of the coroutines in which every operation is written."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from functools import wraps
from typing import Any, Concatenate, cast


class Blocking[Operations]:
    """The blocking face of a set of operations whose session has the blocking transport."""

    def __init__(self, operations: Operations) -> None:
        self._operations = operations


def complete[Result](work: Awaitable[Result]) -> Result:
    """Run a coroutine that blocks instead of suspending."""
    try:
        work.__await__().send(None)
    except StopIteration as end:
        return cast(Result, end.value)
    raise RuntimeError("an operation awaited something other than its session")


def blocking[**Arguments, Result](
    operation: Callable[Concatenate[Any, Arguments], Awaitable[Result]],
) -> Callable[Concatenate[Blocking[Any], Arguments], Result]:
    @wraps(operation)
    def method(self: Blocking[Any], /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return complete(operation(self._operations, *args, **kwargs))

    return method


def blocking_stream[**Arguments, Result](
    operation: Callable[Concatenate[Any, Arguments], AsyncGenerator[Result]],
) -> Callable[Concatenate[Blocking[Any], Arguments], Generator[Result]]:
    @wraps(operation)
    def method(
        self: Blocking[Any], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Generator[Result]:
        items = operation(self._operations, *args, **kwargs)
        try:
            while True:
                yield complete(anext(items))
        except StopAsyncIteration:
            return
        finally:
            complete(items.aclose())

    return method
