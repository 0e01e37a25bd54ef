"""The short way into PostgreSQL, for lines that need no rewriting.

One pattern checks a whole block of lines, and a few replacements turn it into the text format of COPY. No
cell becomes an object. The first block that is not plain ends this, and the rest is read row by row.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from loadplan_server.csv_files.cells import Cells
from loadplan_server.csv_files.file import CsvFile


def plain_blocks(file: CsvFile, readers: Sequence[Cells]) -> Iterator[str]:
    """A file's first rows, one to a line. Its last block is always left, as that may hold a total."""
    if not file.is_plain:
        return
    gap = re.escape(file.delimiter)
    text = rf'(?:"(?:[^"\r\n\t\0]++|"")*+"|[^{gap}"\r\n\t\0]*+)'
    cells = [text if each.plain is None else f'(?:{each.plain}|"(?:{each.plain})?+")?+' for each in readers]
    blank_or_header = rf'[{gap}" \t\xa0\x1a]*+\r?\n|"?\s*{re.escape(file.names[0])}'
    lines = re.compile(rf"(?:(?!{blank_or_header}){gap.join(cells)}\r?\n)*+")
    for block, _ in pairwise(file.blocks()):
        if not lines.fullmatch(block):
            return
        yield _as_copy_text(block, file.delimiter)


def _as_copy_text(block: str, delimiter: str) -> str:
    # The odd parts are inside quotes. Nothing between two of them is a quote that was doubled.
    parts = ("\n" + block.replace("\r", "").replace("\\", "\\\\")).split('"')
    parts[::2] = [outside.replace(delimiter, "\t") or '"' for outside in parts[::2]]
    text = "".join(parts)
    for empty in ("\t\t", "\t\t", "\t\n", "\n\t"):  # twice, as empty cells in a row share their tabs
        text = text.replace(empty, rf"{empty[0]}\N{empty[1]}")
    return text[1:]
