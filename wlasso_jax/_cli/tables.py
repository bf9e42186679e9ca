"""Named columns of numbers from a CSV, TSV, Parquet or `.npz` file."""

import difflib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wlasso_jax._cli.delimited import read_rows
from wlasso_jax._extras import needing
from wlasso_jax._plink.sheets import MISSING
from wlasso_jax._progress import reporting
from wlasso_jax._storage import DAMAGE

# Given all of a file's column names, returns those for X and the few that go beside it.
Names = tuple[list[str], list[str]]
Choose = Callable[[list[str]], Names]


@dataclass(frozen=True)
class Table:
    path: Path
    names: Names
    X: np.ndarray  # NaN where a value is missing
    beside: np.ndarray
    ids: list[str] | None
    lines: list[int] | None = None  # Each row's line, in a text file.

    def place(self, row: int, name: str) -> str:
        where = f"line {self.lines[row]}" if self.lines else f"row {row + 1}"
        return f"{self.path}, {where}, column {name!r}"

    def require_complete(self, rows: np.ndarray) -> None:
        """Refuse a missing or infinite value in these rows."""
        for names, values in zip(self.names, (self.X, self.beside), strict=True):
            for row in rows[~np.isfinite(values).all(1)[rows]][:1]:
                column = np.isfinite(values[row]).argmin()
                what = "missing" if np.isnan(values[row, column]) else "infinite"
                raise ValueError(
                    f"{self.place(row, names[column])}: the value is {what}. "
                    "Fill it in, or remove its row or column."
                )


def locate(path: Path, names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The position of each wanted column among a file's names."""
    position = {name: at for at, name in enumerate(names)}
    for name in wanted:
        if name not in position:
            folded = {known.casefold(): known for known in names}
            close = [folded[key] for key in difflib.get_close_matches(name.casefold(), folded, 1)]
            hint = f"Did you mean {close[0]!r}?" if close else f"Its first line names {names[:5]}."
            raise ValueError(f"{path} has no column {name!r}. {hint}")
    return [position[name] for name in wanted]


def _select(path: Path, header: list[str], choose: Choose, id_column: str | None) -> Names:
    names = [name for name in header if name]
    for name, times in Counter(names).most_common(1):
        if times > 1:
            raise ValueError(f"{path} has {times} columns named {name!r}. Rename all but one.")
    locate(path, names, [id_column] if id_column else [])
    return choose([name for name in names if name != id_column])


def _numbers(cells: list[str], decimal_comma: bool, place: Callable[[int], str]) -> np.ndarray:
    # With decimal commas, a point could only group thousands. Swapping the two refuses it.
    swapped = str.maketrans(",.", ".,")
    texts = [cell.translate(swapped) for cell in cells] if decimal_comma else cells
    try:
        return np.array(texts, float)
    except ValueError:
        row = np.full(len(cells), np.nan)
    for at, (cell, text) in enumerate(zip(cells, texts, strict=True)):
        try:
            row[at] = np.nan if cell.strip().lower() in MISSING else float(text)
        except ValueError:
            commas = "," in cell and not decimal_comma
            raise ValueError(
                f"{place(at)}: {cell[:40]!r} is not a number. "
                + ("If commas mark decimals, pass --decimal-comma. " if commas else "")
                + "To leave the column out, name it in --ignore or --id-column."
            ) from None
    return row


def _read_text(path: Path, choose: Choose, id_column: str | None, decimal_comma: bool) -> Table:
    with reporting(True, "Reading") as report:
        rows = read_rows(path, report)
        _, header = next(rows)
        names = _select(path, header, choose, id_column)
        wanted, m = locate(path, header, [*names[0], *names[1]]), len(names[0])
        unnamed = [at for at, name in enumerate(header) if at and not name]
        ids_at = header.index(id_column) if id_column else None if header[0] else 0
        values, ids, lines = [], [], []
        for line, cells in rows:
            for at in unnamed:
                if cells[at].strip():
                    raise ValueError(
                        f"{path}, line {line}: column {at + 1} holds {cells[at][:40]!r} but has no "
                        "name. Name it, or remove any title above the header."
                    )

            def place(at: int, line: int = line) -> str:
                return f"{path}, line {line}, column {header[wanted[at]]!r}"

            values.append(_numbers([cells[at] for at in wanted], decimal_comma, place))
            ids.append("" if ids_at is None else cells[ids_at].strip())
            lines.append(line)
    X, beside = np.array([row[:m] for row in values]), np.array([row[m:] for row in values])
    return Table(path, names, X, beside, ids if any(ids) else None, lines)


def _read_parquet(path: Path, choose: Choose, id_column: str | None) -> Table:
    with needing("parquet"):
        import pyarrow as pa
        from pyarrow import parquet
    try:
        with path.open("rb") as file:
            table = parquet.ParquetFile(file).read()
    except pa.ArrowException as error:
        raise ValueError(f"{path} is not a readable Parquet file: {error}") from None
    header = [name.strip() for name in table.column_names]
    # pandas stores its row labels as columns.
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    labels = [name for name in header if name in index]
    names = _select(
        path, header, lambda found: choose([n for n in found if n not in labels]), id_column
    )
    values = np.empty((table.num_rows, sum(map(len, names))), order="F")
    for column, at in enumerate(locate(path, header, [*names[0], *names[1]])):
        kind = table.field(at).type
        tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal
        if not any(test(kind) for test in tests):
            raise ValueError(
                f"{path}, column {header[at]!r} holds {kind}, not numbers. "
                "To leave it out, name it in --ignore or --id-column."
            )
        values[:, column] = table.column(at).cast(pa.float64(), safe=False).to_numpy()
    ids = [table.column(header.index(name)) for name in ([id_column] if id_column else labels)]
    X, beside = np.hsplit(values, [len(names[0])])
    return Table(path, names, X, beside, list(map(str, ids[0].to_pylist())) if ids else None)


def _read_npz(path: Path, choose: Choose, id_column: str | None) -> Table:
    with path.open("rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            X, y, given = archive["X"], archive.get("y"), archive.get("names")
        except DAMAGE as error:
            raise ValueError(
                f"{path} is not an archive of X, y and optional names (as strings): {error}"
            ) from None
    for name, array in (("X", X), ("y", y)):
        if array is not None and array.dtype.kind not in "fiub":
            raise ValueError(f"{path}: {name} holds {array.dtype}, not real numbers.")
    if X.ndim != 2 or (y is not None and y.shape not in ((len(X),), (len(X), 1))):
        shapes = ", ".join(str(array.shape) for array in (X, y) if array is not None)
        raise ValueError(f"{path}: X and y must have shapes (n, M) and (n,), not {shapes}.")
    if given is not None and given.shape != X.shape[1:]:
        raise ValueError(f"{path}: names has shape {given.shape}, but X has {X.shape[1]} columns.")
    header = [f"x{j}" for j in range(X.shape[1])] if given is None else given.astype(str).tolist()
    if "" in header:
        raise ValueError(f"{path}: names[{header.index('')}] is empty.")
    columns = [*X.T] if y is None else [*X.T, y.ravel()]
    everything = header if y is None else [*header, "y"]
    names = _select(path, everything, choose, id_column)

    def read(wanted: list[str]) -> np.ndarray:
        chosen = [columns[at] for at in locate(path, everything, wanted)]
        return X if wanted == header else np.array(chosen).reshape(-1, len(X)).T

    ids = read([id_column])[:, 0].astype(str).tolist() if id_column else None
    return Table(path, names, read(names[0]), read(names[1]), ids)


def read_table(path: Path, choose: Choose, id_column: str | None, decimal_comma: bool) -> Table:
    """Read the chosen columns. The suffix decides the format, and anything unknown is text."""
    match path.suffix.lower():
        case ".npz":
            return _read_npz(path, choose, id_column)
        case ".parquet" | ".pq":
            return _read_parquet(path, choose, id_column)
    return _read_text(path, choose, id_column, decimal_comma)
