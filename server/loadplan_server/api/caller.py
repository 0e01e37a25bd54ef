"""Who is making a call."""

from typing import NamedTuple

from loadplan.v1.access_pb2 import ROLE_WORKER, Role
from loadplan_machines.errors import Forbidden


def role_name(role: int) -> str:
    return Role.Name(Role.ValueType(role)).removeprefix("ROLE_").lower()


class Caller(NamedTuple):
    name: str
    role: int

    def has(self, role: int) -> bool:
        if ROLE_WORKER in (role, self.role):
            return role == self.role
        return 0 < role <= self.role

    def require(self, role: int) -> None:
        if not self.has(role):
            raise Forbidden(
                f"this needs the role {role_name(role)}, and '{self.name}' has {role_name(self.role)}"
            )
