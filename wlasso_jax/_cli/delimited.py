"""Rows of cells from a CSV or TSV file, as people save them."""

import csv
import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TextIO

from wlasso_jax._progress import Report

# In order of preference, since a name is likelier to hold a comma than a tab.
_SEPARATORS = "\t;,"

Row = tuple[int, list[str]]


def _split(file: TextIO, separator: str) -> Iterator[Row]:
    file.seek(0)
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))


def _separator(file: TextIO) -> str:
    """The first that splits the header and the row below it alike, else the header's commonest."""

    def merit(separator: str) -> tuple[bool, int]:
        rows = _split(file, separator)
        try:
            header, first = (len(next(rows, (0, []))[1]) for _ in range(2))
        except csv.Error:  # A wide line read as one cell.
            return False, 0
        alike = header > 1 and first - header in (0, 1)
        return alike, 0 if alike else header

    return max(_SEPARATORS, key=merit)


def read_rows(path: Path, report: Report) -> Iterator[Row]:
    """Each line's number and cells, header first. Every row is as long as the header.

    R's `write.table` leaves the row names out of the header. They get an empty name here.
    """
    size = path.stat().st_size
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            rows = _split(file, _separator(file))
            (top, header), first = next(rows, (0, [])), next(rows, None)
            if first is None:
                raise ValueError(f"{path} needs a header and at least one row below it.")
            if len(first[1]) == len(header) + 1 and header[0].strip() and first[1][-1].strip():
                header = ["", *header]
            yield top, [name.strip() for name in header]
            for line, cells in chain([first], rows):
                if len(cells) < len(header) or any(map(str.strip, cells[len(header) :])):
                    raise ValueError(
                        f"{path}, line {line}: {len(cells)} cells, but the header on line {top} "
                        f"has {len(header)}. Remove any title, note or incomplete row."
                    )
                yield line, cells[: len(header)]
                report(os.lseek(file.fileno(), 0, os.SEEK_CUR), size)
        except UnicodeDecodeError:
            raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
        except csv.Error as error:
            raise ValueError(f"{path} is not a table: {error}. Is a quote left open?") from None
