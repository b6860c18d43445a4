"""Reads a numeric CSV table, in the logger's format or as re-exported by a spreadsheet."""

import csv
import io
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from deep_q_rl.errors import UserError

MAX_BYTES = 256 * 2**20
_MAX_HEADER_LINE_NUMBER = 100
_MAX_HEADER_LENGTH = 2000
_MAX_MAGNITUDE = 1e15
_DELIMITERS = ",;\t|"
# A spreadsheet chooses its delimiter according to its decimal mark.
_DECIMAL_MARK_BY_DELIMITER = {",": ".", ";": ","}


@dataclass(frozen=True)
class ColumnSchema:
    """The valid values of a column. The default is any finite number."""

    required: bool = True
    is_nonnegative_int: bool = False
    allow_nonfinite: bool = False  # The 2015 program logged nan or inf and continued training.
    allow_empty: bool = False
    categories: tuple[str, ...] = ()

    def get_valid_mask(self, values: pd.Series) -> pd.Series:
        """Return True for each valid value. NaN is never valid."""
        if self.categories:
            return values.isin(self.categories)
        numbers = values.to_numpy()  # On a short table, the overhead of pandas dominates.
        mask = np.abs(numbers) < _MAX_MAGNITUDE
        if self.is_nonnegative_int:
            mask &= (numbers >= 0) & (numbers == numbers.round())
        return pd.Series(mask, values.index)

    def describe_type(self) -> str:
        """Describe the valid values, for an error message."""
        number_type = "a non-negative integer" if self.is_nonnegative_int else "a number"
        return " or ".join(self.categories) or number_type


TableSchema = Mapping[str, ColumnSchema]


class _Header(NamedTuple):
    line_number: int
    delimiter: str
    column_names: list[str]
    schema_name: str
    schema: TableSchema  # Only the columns that the file has.


class _ParseResult(NamedTuple):
    values: pd.DataFrame
    invalid_mask: pd.DataFrame


def read_table(path: Path, schemas: Mapping[str, TableSchema]) -> tuple[str, pd.DataFrame]:
    """Return the name of the schema that matches the header, and the rows by line number.

    Numeric columns are float64, with NaN for the empty or non-finite cells that the schema allows.
    Any other invalid cell raises UserError.
    """
    if (size := path.stat().st_size) > MAX_BYTES:
        raise UserError(f"{path} has {size:,} bytes; the limit for a log is {MAX_BYTES >> 20} MB")
    lines = path.read_text("utf-8-sig", errors="replace").split("\n", _MAX_HEADER_LINE_NUMBER)
    header = _find_header(path, lines[:_MAX_HEADER_LINE_NUMBER], schemas)
    body = "\n".join(lines[header.line_number :])
    table = _parse_canonical(body, header)
    return header.schema_name, _parse_localized(path, body, header) if table is None else table


def _find_header(path: Path, lines: list[str], schemas: Mapping[str, TableSchema]) -> _Header:
    """Choose the line, delimiter and schema that match the most column names."""
    header, best_rank = None, (0, 0)
    max_match_count = max(map(len, schemas.values()))
    for (line_number, line), delimiter in itertools.product(enumerate(lines, 1), _DELIMITERS):
        cells = next(csv.reader([line[:_MAX_HEADER_LENGTH]], delimiter=delimiter), [])
        names = ["_".join(re.findall(r"\w+", cell.lower())) for cell in cells]
        for schema_name, schema in schemas.items():
            matches = {name: column for name, column in schema.items() if name in names}
            if (rank := (len(matches), -len(schema))) > best_rank:
                header = _Header(line_number, delimiter, names, schema_name, matches)
                best_rank = rank
        if best_rank[0] == max_match_count:
            break
    if header is None:
        example = ",".join(next(iter(schemas.values())))
        raise UserError(f"{path} has no header row such as {example}; a log must be UTF-8 CSV")
    for name, column in schemas[header.schema_name].items():
        if column.required and name not in header.column_names:
            raise UserError(f"{path}, line {header.line_number}: the header has no column {name}")
        if header.column_names.count(name) > 1:
            raise UserError(f"{path}, line {header.line_number}: two columns are named {name}")
    return header


def _parse_canonical(body: str, header: _Header) -> pd.DataFrame | None:
    """Parse a valid table in the logger's own format, or return None.

    This fast path is about 50 times faster than `_parse_localized` on a large games.csv.
    """
    if header.delimiter != "," or header.column_names != list(header.schema) or "\0" in body:
        return None
    dtypes: dict[Any, Any] = {
        index: "category" if column.categories else float
        for index, column in enumerate(header.schema.values())
    }
    try:
        table = pd.read_csv(
            io.BytesIO(body.encode()),
            header=None,
            dtype=dtypes,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=[""],
        ).set_axis(header.column_names, axis="columns")
    except ValueError:
        return None
    is_valid = all(
        column.get_valid_mask(table[name].dropna() if column.allow_empty else table[name]).all()
        for name, column in header.schema.items()
    )
    return table.set_axis(table.index + header.line_number + 1) if is_valid else None


def _parse_localized(path: Path, body: str, header: _Header) -> pd.DataFrame:
    """Parse with the decimal mark that makes every cell valid, or raise UserError."""
    cells = _read_cells(path, body, header)
    results = {mark: _parse_cells(cells, header.schema, mark) for mark in ".,"}
    best, other = sorted(results.values(), key=lambda result: result.invalid_mask.to_numpy().sum())
    if best.invalid_mask.any(axis=None):
        line_number, name, cell = _find_first_cell(cells, best.invalid_mask)
        expected = header.schema[name].describe_type()
        raise UserError(f"{path}, line {line_number}: {name} must be {expected}, not {cell!r}")
    ambiguous_mask = (best.values != other.values) & best.values.notna()
    if other.invalid_mask.any(axis=None) or not ambiguous_mask.any(axis=None):
        return best.values
    line_number, name, cell = _find_first_cell(cells, ambiguous_mask)
    if (mark := _DECIMAL_MARK_BY_DELIMITER.get(header.delimiter)) and mark in cell:
        return results[mark].values
    raise UserError(
        f"{path}, line {line_number}: {name} {cell!r} is ambiguous between a decimal mark and a "
        "thousands separator; save the file with more decimal places, or with comma delimiters"
    )


def _read_cells(path: Path, body: str, header: _Header) -> pd.DataFrame:
    """Return the schema's columns as lowercase text, by line number, skipping blank rows."""
    reader = csv.reader(io.StringIO(body), delimiter=header.delimiter, skipinitialspace=True)
    column_indices = [header.column_names.index(name) for name in header.schema]
    column_count = len(header.column_names)
    rows: dict[int, list[str]] = {}
    try:
        for row in reader:
            if not "".join(row).strip():
                continue
            if len(row) <= max(column_indices) or "".join(row[column_count:]).strip():
                raise csv.Error(f"the header has {column_count} cells and this row has {len(row)}")
            line_number = header.line_number + reader.line_num
            rows[line_number] = [row[index].strip().lower() for index in column_indices]
    except csv.Error as error:
        raise UserError(f"{path}, line {header.line_number + reader.line_num}: {error}") from error
    return pd.DataFrame(list(rows.values()), list(rows), list(header.schema), dtype=str)


def _parse_cells(cells: pd.DataFrame, schema: TableSchema, decimal_mark: str) -> _ParseResult:
    values, invalid_masks = {}, {}
    for name, column in schema.items():
        text = cells[name]
        parsed = text if column.categories else _parse_numbers(text, decimal_mark)
        valid_mask = column.get_valid_mask(parsed)
        values[name] = parsed.where(valid_mask)
        if column.allow_empty:
            valid_mask |= text == ""
        if column.allow_nonfinite:
            valid_mask |= parsed.notna() | text.str.fullmatch("[+\N{MINUS SIGN}-]?(nan|inf)")
        invalid_masks[name] = ~valid_mask
    return _ParseResult(pd.DataFrame(values), pd.DataFrame(invalid_masks))


def _parse_numbers(text: pd.Series, decimal_mark: str) -> pd.Series:
    """Convert localized numbers to float64, with NaN for malformed ones."""
    other_mark = "," if decimal_mark == "." else "."
    thousands = f"[{other_mark}'\N{RIGHT SINGLE QUOTATION MARK}\\s]"
    pattern = rf"[+-]?([1-9]\d{{0,2}}({thousands}\d{{3}})+|\d*)([{decimal_mark}]\d*)?(e[+-]?\d+)?"
    text = text.str.replace("\N{MINUS SIGN}", "-")
    canonical = text.str.replace(thousands, "", regex=True).str.replace(decimal_mark, ".")
    numbers = pd.to_numeric(canonical.where(text.str.fullmatch(pattern)), errors="coerce")
    return numbers.astype(float)


def _find_first_cell(cells: pd.DataFrame, mask: pd.DataFrame) -> tuple[int, str, str]:
    """Return the line number, column name and truncated text of the first cell in `mask`."""
    row, column = np.argwhere(mask.to_numpy())[0]
    return cells.index[row], cells.columns[column], str(cells.iat[row, column])[:40]
