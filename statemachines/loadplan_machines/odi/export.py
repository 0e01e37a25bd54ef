"""Reading the objects of an ODI export, which is a flat XML list of objects with named fields."""

from dataclasses import dataclass, field
from xml.parsers import expat

from loadplan_machines.errors import InvalidFile, Mistake
from loadplan_machines.language.yaml_reader import check_file_size


@dataclass(eq=False)
class OdiObject:
    kind: str  # its class, without the package
    line: int
    fields: dict[str, str] = field(default_factory=dict)  # those that are not null
    lines: dict[str, int] = field(default_factory=dict)  # of every field


def read_export(xml: bytes, file: str) -> list[OdiObject]:
    check_file_size(xml, file)
    reader = _Reader(file)
    try:
        reader.parser.Parse(xml, True)
    except expat.ExpatError as error:
        raise reader.refusal(f"not valid XML: {expat.ErrorString(error.code)}") from None
    except (LookupError, ValueError) as error:
        raise reader.refusal(f"cannot read the file's encoding ({error}); export it as UTF-8") from None
    return reader.objects


class _Reader:
    def __init__(self, file: str) -> None:
        self.objects: list[OdiObject] = []
        self._file = file
        self._open: list[str] = []
        self._field = ""
        self._text: list[str] = []
        self.parser = expat.ParserCreate()
        self.parser.StartDoctypeDeclHandler = self._doctype
        self.parser.StartElementHandler = self._start
        self.parser.EndElementHandler = self._end
        self.parser.CharacterDataHandler = self._text.append

    def refusal(self, message: str) -> InvalidFile:
        return InvalidFile([Mistake(self._file, self.parser.CurrentLineNumber, message)])

    def _doctype(self, *_: object) -> None:
        # Entities, which can fill the memory or name other files, can be declared nowhere else.
        raise self.refusal("an ODI export has no DOCTYPE, and entities are not allowed")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._open.append(tag)
        line = self.parser.CurrentLineNumber
        match self._open[:4]:
            case ["SunopsisExport", "Object"]:
                self.objects.append(OdiObject(attributes.get("class", "").rpartition(".")[2], line))
            case ["SunopsisExport", "Object", "Field"]:
                self._field = attributes.get("name", "")
                if self._field in self.objects[-1].lines:
                    raise self.refusal(f"the field {self._field} is given twice")
                self.objects[-1].lines[self._field] = line
                self._text.clear()
            case ["SunopsisExport", *inside] if "Object" in inside or tag == "Object":
                raise self.refusal(f"an export has no <{tag}> at this place")
            case [root] if root != "SunopsisExport":
                raise self.refusal(
                    f"this is not an ODI export: it starts with <{root}>, not <SunopsisExport>"
                )

    def _end(self, _: str) -> None:
        if self._open[1:3] == ["Object", "Field"]:
            text = "".join(self._text).strip()
            if text not in ("", "null"):
                self.objects[-1].fields[self._field] = text
        self._open.pop()
