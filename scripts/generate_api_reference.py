"""Write docs/reference/api.md from the protos and their comments."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
    ServiceDescriptorProto,
)

from loadplan.v1.access_pb2 import required_role
from loadplan_server.api.caller import role_name

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "reference" / "api.md"
PREFIX = ".loadplan.v1."
FIRST_SERVICES = ("RunService", "PipelineService", "SchemaService")

# A file's name, then the field numbers and indexes that lead to something in its descriptor.
type Place = tuple[str | int, ...]

INTRODUCTION = """\
<!-- Written by scripts/generate_api_reference.py from protos/. Edit those, and run it again. -->

# gRPC API

The package is `loadplan.v1`, in [protos/](../../protos/loadplan/v1). For clients, see
[Use loadplan from other languages](../how-to/other-languages.md); for tokens and roles,
[Run a server](../how-to/run-a-server.md).

## Conventions

- **Tokens.** Every TCP call carries the header `authorization: Bearer TOKEN`. Each method states the least
  role that may call it. `grpc.health.v1.Health` needs no token, and reflection needs a viewer's.
- **Retries.** Give each command a new `request_id`, and send it again unchanged after `UNAVAILABLE` or a lost
  reply. It acts once, across a restart of the engine too.
- **Pages.** While a reply has a `next_page_token`, call again with it as `page_token`.
- **Values** travel as JSON text, so that integers and decimals keep every digit.

## Errors

| Code | `reason` | Means |
|---|---|---|
| `INVALID_ARGUMENT` | `INVALID` | The request is wrong in itself. |
| `INVALID_ARGUMENT` | `INVALID_FILE` | A file has mistakes. A `google.rpc.BadRequest` lists them. |
| `FAILED_PRECONDITION` | `FILES_NEEDED` | A [Source](#source) lacks files that it refers to. |
| `FAILED_PRECONDITION` | `WRONG_STATE` | The state forbids it. The message says what is allowed. |
| `NOT_FOUND` | `NOT_FOUND` | There is no such run, step, pipeline or token. |
| `ALREADY_EXISTS` | `ALREADY_EXISTS` | The id or name belongs to something else. |
| `UNAUTHENTICATED` | `UNAUTHENTICATED` | The token is missing, unknown or revoked. |
| `PERMISSION_DENIED` | `FORBIDDEN` | The role, or an approval's `approvers`, forbids it. |
| `OUT_OF_RANGE` | `OUT_OF_RANGE` | The cursor is not in the stored history. Take a new snapshot. |
| `RESOURCE_EXHAUSTED` | `EXHAUSTED` | A [limit](limits.md) was reached. |
| `UNAVAILABLE` | `UNAVAILABLE` | The engine is starting, stopping or unable to write. Send it again. |
| `UNIMPLEMENTED` | `UNIMPLEMENTED` | This engine does not offer the method. |
| `INTERNAL` | `INTERNAL` | A bug, which the engine has logged. The call may have had an effect. |

The engine's errors carry a `google.rpc.Status`, whose `ErrorInfo` has the domain `loadplan` and that
`reason`. gRPC libraries drop large trailers, so a long error is cut to fit, and the `ErrorInfo`'s
`metadata["omitted"]` counts the mistakes, files or characters left out. A client that has raised its
limit on metadata gets more by sending the header `loadplan-error-bytes: N`.
"""


class Reference:
    def __init__(self, files: list[FileDescriptorProto]) -> None:
        self._files = files
        self._comments = {
            (file.name, *location.path): location.leading_comments
            for file in files
            for location in file.source_code_info.location
        }
        self._messages = {
            f"{PREFIX}{message.name}": (message, (file.name, file.MESSAGE_TYPE_FIELD_NUMBER, index))
            for file in files
            for index, message in enumerate(file.message_type)
        }
        self._shown_with_methods: set[str] = set()

    def sections(self) -> Iterator[str]:
        services = {
            service.name: (service, (file.name, file.SERVICE_FIELD_NUMBER, index))
            for file in self._files
            for index, service in enumerate(file.service)
        }
        for name in dict.fromkeys([*FIRST_SERVICES, *services]):
            yield from self._service(*services[name])
        yield "## Types"
        for name in sorted(self._messages.keys() - self._shown_with_methods):
            message, place = self._messages[name]
            yield from (f"### {message.name}", self._comment(place), self._fields(name, "Field"))
        for file in self._files:
            for index, enum in enumerate(file.enum_type):
                place = (file.name, file.ENUM_TYPE_FIELD_NUMBER, index)
                rows = [
                    (f"`{value.name}`", self._comment((*place, enum.VALUE_FIELD_NUMBER, position)))
                    for position, value in enumerate(enum.value)
                ]
                yield from (f"### {enum.name}", self._comment(place), table(("Value", "Meaning"), rows))

    def _service(self, service: ServiceDescriptorProto, place: Place) -> Iterator[str]:
        yield f"## {service.name}"
        yield self._comment(place)
        yield ", ".join(link(method.name) for method in service.method)
        for index, method in enumerate(service.method):
            role = role_name(method.options.Extensions[required_role])
            yield f"### {method.name}"
            yield f"{self._comment((*place, service.METHOD_FIELD_NUMBER, index))} Role: `{role}`."
            yield self._fields(
                method.input_type, "Streamed request" if method.client_streaming else "Request"
            )
            yield self._fields(method.output_type, "Streamed reply" if method.server_streaming else "Reply")
            self._shown_with_methods |= {method.input_type, method.output_type}

    def _fields(self, name: str, title: str) -> str:
        message, place = self._messages[name]
        rows = [
            (
                f"`{field.name}`",
                type_of(field, message),
                self._comment((*place, message.FIELD_FIELD_NUMBER, index)),
            )
            for index, field in enumerate(message.field)
        ]
        return table((title, "Type", "Meaning"), rows) if rows else f"The {title.lower()} has no fields."

    def _comment(self, place: Place) -> str:
        return " ".join(self._comments[place].split())


def type_of(field: FieldDescriptorProto, owner: DescriptorProto) -> str:
    for nested in owner.nested_type:
        if nested.options.map_entry and field.type_name.endswith(f".{nested.name}"):
            return "map of {} to {}".format(*(type_of(part, nested) for part in nested.field))
    if field.type_name.startswith(PREFIX):
        name = link(field.type_name.removeprefix(PREFIX))
    else:
        name = field.type_name.rpartition(".")[2] or field.Type.Name(field.type).removeprefix("TYPE_").lower()
    if field.label == field.LABEL_REPEATED:
        return f"list of {name}"
    return f"optional {name}" if field.proto3_optional else name


def link(name: str) -> str:
    """A request is described under its method."""
    return f"[{name}](#{name.removesuffix('Request').lower()})"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cell.replace('|', '&#124;') for cell in row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def compile_protos() -> list[FileDescriptorProto]:
    """The generated stubs have lost the comments, so the protos are compiled again."""
    protos = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("protos/loadplan/v1/*.proto"))
    with tempfile.NamedTemporaryFile() as output:
        options = ("-Iprotos", "--include_source_info", f"--descriptor_set_out={output.name}")
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *options, *protos], cwd=ROOT, check=True)
        return list(FileDescriptorSet.FromString(Path(output.name).read_bytes()).file)


def render() -> str:
    return "\n\n".join([INTRODUCTION.rstrip(), *Reference(compile_protos()).sections()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
