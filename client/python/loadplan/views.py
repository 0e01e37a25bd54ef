"""Read-only views of the engine's messages. A field is converted only when it is read."""

from datetime import UTC, datetime
from typing import Any

from google.protobuf.message import Message


class View[Viewed: Message]:
    __slots__ = ("message",)

    def __init__(self, message: Viewed) -> None:
        self.message = message

    def __eq__(self, other: object) -> bool:
        return isinstance(other, View) and self.message == other.message

    def __repr__(self) -> str:
        scalars = (
            f"{field.name}={value!r}" for field, value in self.message.ListFields() if _is_scalar(value)
        )
        return f"{type(self).__name__}({', '.join(scalars)})"


class Field[Value]:
    """The message's field of the same name, or of the name given."""

    def __init__(self, name: str = "") -> None:
        self._name = name

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = self._name or name

    def __get__(self, view: View[Any] | None, owner: type) -> Value:
        # `help` and `inspect` read the attribute from the class.
        value: Value = self if view is None else self._read(view.message)  # type: ignore[assignment]
        return value

    def _read(self, message: Message) -> Any:
        return getattr(message, self._name)


class Names(Field[list[str]]):
    def _read(self, message: Message) -> list[str]:
        return list(getattr(message, self._name))


class Time(Field[datetime | None]):
    def _read(self, message: Message) -> datetime | None:
        return getattr(message, self._name).ToDatetime(UTC) if message.HasField(self._name) else None


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | int)
