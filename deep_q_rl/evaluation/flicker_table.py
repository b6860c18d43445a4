"""flicker.csv: the mean scores of networks at several probabilities of a blank frame."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

from deep_q_rl.errors import UserError
from deep_q_rl.storage import files

FILE_NAME = "flicker.csv"
DEFAULT_PROBABILITIES = tuple(tenths / 10 for tenths in range(10))
_KIND = "flicker table"
# A spreadsheet evaluates a cell that starts with one of these, unless an apostrophe precedes it.
_ESCAPED_PREFIXES = ("=", "+", "-", "@", "'")


class FlickerRow(NamedTuple):
    """One evaluation. The field names are the CSV header, and docs/evaluating.md describes them."""

    run: str
    rom: str
    network: str
    trunk: str
    training_steps: int | None
    uses_extensions: int
    flicker: float
    mean: float
    half_width: float | None
    games: int
    truncated_games: int
    max_frames: int
    seed: int
    series_id: str


FlickerSeries = list[FlickerRow]
"""The rows with one `series_id`, by ascending `flicker`."""


def group_series(rows: Iterable[FlickerRow]) -> list[FlickerSeries]:
    """Group `rows` by `series_id`, in the order of each series' first row."""
    rows_by_id: dict[str, dict[float, FlickerRow]] = {}
    for row in rows:
        rows_by_id.setdefault(row.series_id, {})[row.flicker] = row
    return [[series[key] for key in sorted(series)] for series in rows_by_id.values()]


def read_rows(path: Path) -> list[FlickerRow]:
    """Read a table. An invalid header or cell raises UserError."""
    with files.wrap_read_errors(path, _KIND), path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file)
        if tuple(next(reader, ())) != FlickerRow._fields:
            raise UserError(
                f"{path} is not a {_KIND}: its header must be {','.join(FlickerRow._fields)}"
            )
        return [_parse_row(cells, f"{path}, line {reader.line_num}") for cells in reader if cells]


def append_row(path: Path, row: FlickerRow) -> None:
    """Atomically rewrite the table at `path` with one more row, or create it."""
    rows = [*(read_rows(path) if path.exists() else ()), row]
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerows([FlickerRow._fields, *(map(_escape_cell, row) for row in rows)])
    with files.atomic_write(path) as file:
        file.write(text.getvalue().encode())


def _escape_cell(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.startswith(_ESCAPED_PREFIXES) else value


def _parse_row(cells: Sequence[str], location: str) -> FlickerRow:
    if len(cells) != len(FlickerRow._fields):
        raise UserError(f"{location}: expected {len(FlickerRow._fields)} cells, got {len(cells)}")
    values: list[Any] = []
    for (name, annotation), cell in zip(FlickerRow.__annotations__.items(), cells, strict=True):
        value_type, *none_type = get_args(annotation) or [annotation]
        if value_type is str:
            values.append(cell.removeprefix("'"))
        elif none_type and not cell:
            values.append(None)
        else:
            values.append(_parse_number(cell, value_type, name, location))
    return FlickerRow(*values)


def _parse_number(cell: str, value_type: type, name: str, location: str) -> Any:
    """Parse a finite int or float. Only the mean score can be negative."""
    try:
        if math.isfinite(value := value_type(cell)) and (value >= 0 or name == "mean"):
            return value
    except ValueError:
        pass
    expected = "integer" if value_type is int else "number"
    qualifier = "finite" if name == "mean" else "non-negative"
    raise UserError(f"{location}: {name} must be a {qualifier} {expected}, not {cell[:40]!r}")
