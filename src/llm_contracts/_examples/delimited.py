"""Parsing CSV and TSV into rows of text cells, with the header and the delimiter found by name."""

import csv
import io
import re
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .example import fold_name, quote_names, quote_value

_DELIMITERS = ",;\t|"
_DELIMITER_DECLARATION = re.compile(r'"?sep=([^"\n])"?[,;\t]*$', re.IGNORECASE | re.MULTILINE)
_QUOTING_REMEDY = 'Enclose a cell that has a delimiter, line break or quote in quotes, and write " as "".'
_field_size_lock = threading.Lock()


class _Header(NamedTuple):
    line_number: int
    delimiter: str


def parse_delimited(text: str, path: str, columns: Sequence[str]) -> list[tuple[int, dict[str, str]]]:
    """Return the line number and the cells of each row below the header, which has one of `columns`."""
    delimiters = _DELIMITERS
    lines = list(io.StringIO(text))
    if declaration := _DELIMITER_DECLARATION.match(text):
        delimiters, lines[0] = declaration[1], "\n"
    with _field_size_lock:  # The limit is global to the process.
        original_limit = csv.field_size_limit()
        csv.field_size_limit(max(original_limit, len(text)))
        try:
            header = _find_header(lines, delimiters, columns) or _find_unlabelled_header(lines, delimiters)
            lines[: header.line_number - 1] = ["\n"] * (header.line_number - 1)
            is_padded = all(
                cell.startswith(" ")
                for _, cells in _iter_records(lines, header.delimiter)
                for cell in cells[1:]
                if cell
            )
            records = list(_iter_records(lines, header.delimiter, path, is_padded))
        finally:
            csv.field_size_limit(original_limit)
    return _build_rows(records, path) if records else []


def _iter_records(
    lines: list[str], delimiter: str, strict_path: str | None = None, is_padded: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Yield each non-empty record with its first line's number. With `strict_path`, reject stray quotes."""
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        strict=strict_path is not None,
        skipinitialspace=is_padded and delimiter != " ",
    )
    line_number = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{strict_path}, line {line_number}: a quote is unclosed, or text follows a closing quote "
            f"({str(error)!r} on line {reader.line_num}). {_QUOTING_REMEDY}"
        ) from None


def _has_several_names(cells: list[str]) -> bool:
    return sum(bool(cell.strip()) for cell in cells) > 1


def _find_header(lines: list[str], delimiters: str, columns: Sequence[str]) -> _Header | None:
    """Return the first record that has one of `columns` and another name, with any delimiter."""
    keys = set(map(fold_name, columns))
    header = None
    for delimiter in delimiters if keys else ():
        for line_number, cells in _iter_records(lines, delimiter):
            if header and line_number >= header.line_number:
                break
            if _has_several_names(cells) and any(fold_name(cell.strip(' "')) in keys for cell in cells):
                header = _Header(line_number, delimiter)
                break
    return header


def _find_unlabelled_header(lines: list[str], delimiters: str) -> _Header:
    """Return the first record with several names and the most frequent cell count, or else the first line."""
    header, best_count = _Header(1, delimiters[0]), 0
    for delimiter in delimiters:
        records = list(_iter_records(lines, delimiter))
        for cell_count, record_count in Counter(len(cells) for _, cells in records).most_common(1):
            line_numbers = (
                number for number, cells in records if len(cells) == cell_count and _has_several_names(cells)
            )
            if record_count > best_count and (line_number := next(line_numbers, None)):
                header, best_count = _Header(line_number, delimiter), record_count
    return header


def _build_rows(records: list[tuple[int, list[str]]], path: str) -> list[tuple[int, dict[str, str]]]:
    (header_line_number, header), *body = records
    names = {index: name.strip() for index, name in enumerate(header) if name.strip()}
    name_counts = Counter(map(fold_name, names.values()))
    if duplicates := [name for name in names.values() if name_counts[fold_name(name)] > 1]:
        raise ValueError(
            f"{path}, line {header_line_number}: the columns {quote_names(duplicates)} are duplicates. "
            "Rename or delete one."
        )
    column_count = max(names) + 1
    # An extra empty cell in only some rows may result from an unquoted delimiter.
    max_cell_count = max(len(header), min((len(cells) for _, cells in body), default=0))
    rows = []
    for line_number, cells in body:
        if not column_count <= len(cells) <= max_cell_count or any(map(str.strip, cells[column_count:])):
            remedy = "Add the missing cells, or delete the row."
            if len(cells) > column_count:
                remedy = f"Name every column. {_QUOTING_REMEDY}"
            raise ValueError(
                f"{path}, line {line_number}: the row {quote_value(cells)} has {len(cells)} cells, but the "
                f"header on line {header_line_number} has {column_count}: {quote_names(names.values())}. "
                + remedy
            )
        if cells != header:  # Concatenated files repeat the header.
            rows.append((line_number, {name: cells[index] for index, name in names.items()}))
    return rows
