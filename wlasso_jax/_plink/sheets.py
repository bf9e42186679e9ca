"""Text files with a row for each person: .fam, .psam, ID lists, phenotypes and covariates."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wlasso_jax._plink.people import People

# How people write a missing value, in lower case.
MISSING = {"", ".", "na", "nan", "n/a", "#n/a", "none", "null"}


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as that, uncompressed.") from None


@dataclass(frozen=True)
class Sheet:
    path: Path
    people: People
    names: list[str]  # Of the columns other than IDs.
    cells: np.ndarray  # (people, names), strings
    lines: list[int]


def _rows(path: Path) -> tuple[list[int], list[list[str]]]:
    numbered = [
        (number, line)
        for number, line in enumerate(read_text(path).split("\n"), 1)
        if line.strip(" \t,;") and not line.startswith("##")
    ]
    if not numbered:
        raise ValueError(f"{path} is empty.")
    numbers, lines = zip(*numbered, strict=True)
    separator = next((mark for mark in "\t;," if mark in lines[0]), None)
    # PLINK itself splits on any white space, so tabs and spaces may be mixed.
    mixed = separator == "\t" and len({line.count("\t") for line in lines}) > 1
    mixed |= separator == "\t" and lines[0].lstrip("#").startswith("FID IID")
    if separator is None or mixed or path.suffix in (".fam", ".psam"):
        rows = list(map(str.split, lines))
    else:
        try:
            split = [next(csv.reader([line], delimiter=separator)) for line in lines]
        except csv.Error as error:
            raise ValueError(f"{path} is not a table: {error}.") from None
        rows = [[cell.strip() for cell in row] for row in split]
    for number, row in zip(numbers, rows, strict=True):
        if len(row) != len(rows[0]):
            raise ValueError(
                f"{path}, line {number}: {len(row)} cells, but line {numbers[0]} has "
                f"{len(rows[0])}. Write NA for a missing value, and remove any title."
            )
    return list(numbers), rows


def read_sheet(path: Path, prefix: str = "PHENO", id_column: str | None = None) -> Sheet:
    """Without a header the columns are FID, IID, then `prefix` 1, 2 and so on; or IID alone."""
    lines, rows = _rows(path)
    header = [name.strip('"') for name in rows[0]]
    marks = [name.lstrip("#").upper() for name in header]
    if id_column in header:
        ids = [header.index(id_column)]
    elif "IID" in marks and path.suffix != ".fam":
        ids = [marks.index(mark) for mark in ("FID", "IID") if mark in marks]
    else:
        ids = [0, 1][: len(header)]
        header = [f"{prefix}{at - 1}" for at in range(len(header))]
        lines, rows = [0, *lines], [header, *rows]
    cells = np.array(rows[1:], object).reshape(-1, len(header))
    if len(cells) == 0:
        raise ValueError(f"{path} lists nobody.")
    people = People(cells[:, ids[0]] if len(ids) == 2 else None, cells[:, ids[-1]])
    others = [at for at, name in enumerate(header) if name and at not in ids]
    return Sheet(path, people, [header[at] for at in others], cells[:, others], lines[1:])
