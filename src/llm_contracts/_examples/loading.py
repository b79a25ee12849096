"""`load_examples`: decode a file, and split each of its rows into inputs and expected cells."""

import codecs
import os
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from .delimited import parse_delimited
from .example import FAILURE_LOG_VERSION_KEY, UNLABELLED, Example, ExampleSource, fold_name, quote_names
from .json_lines import parse_json_lines

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_ENCODING_REMEDY = 'Save the file as UTF-8 ("CSV UTF-8" in Excel).'


def load_examples(
    path: str | os.PathLike[str], expected: str | Sequence[str] | None = "expected"
) -> list[Example]:
    """Return the examples of a CSV, TSV or JSON Lines file, or raise ValueError if it is malformed.

    expected: the column of the correct answer, several columns for fields of the return type, or None for a
        file without labels. The other columns are the `inputs`, as text, by their names in lower case.
    """
    path = os.fspath(path)
    columns = (expected,) if isinstance(expected, str) else tuple(expected or ())
    if expected is not None and not 0 < len(columns) == len({fold_name(name) for name in columns} - {""}):
        raise ValueError(f"expected must be a column name, distinct column names or None, not {expected!r}.")
    text = _read_text(path)
    if Path(path).suffix.lower() in _JSON_SUFFIXES or text.lstrip().startswith('{"'):
        rows = list(parse_json_lines(text, path))
    else:
        rows = parse_delimited(text, path, columns)
    if not rows:
        raise ValueError(f"{path} has no rows. Add at least one example.")
    if f'"{FAILURE_LOG_VERSION_KEY}"' not in text:  # A failure log has no labels until a person adds them.
        _raise_if_missing(path, columns, dict.fromkeys(name for _, cells in rows for name in cells))

    fold = cache(fold_name)
    columns_by_key = {fold(column): column for column in columns}
    examples = []
    for line_number, cells in rows:
        inputs, labels = {}, {}
        for name, cell in cells.items():
            if column := columns_by_key.get(fold(name)):
                labels[column] = cell
            else:
                inputs[name.strip().lower()] = cell
        label: Any = UNLABELLED
        if labels:
            label = labels if len(columns) > 1 else labels[columns[0]]
        examples.append(Example(inputs, label, source=ExampleSource(path, line_number, columns)))
    return examples


def _read_text(path: str) -> str:
    """Return the text of the file, without a byte order mark and with LF line endings."""
    data = Path(path).read_bytes()
    if data.startswith(_WORKBOOK_SIGNATURES):
        raise ValueError(f"{path} is a workbook (.xlsx, .xls, .ods) or an archive. Export it as CSV UTF-8.")
    encoding = "UTF-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "UTF-8"
    try:
        text = _normalize_newlines(data.decode(encoding))
    except UnicodeDecodeError as error:
        line_number = _normalize_newlines(data[: error.start].decode(encoding, "replace")).count("\n") + 1
        raise ValueError(
            f"{path}, line {line_number}: the byte {data[error.start]:#04x} is not valid {encoding}. "
            + _ENCODING_REMEDY
        ) from None
    if "\0" in text:
        line_number = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(
            f"{path}, line {line_number}: a null byte indicates a binary file, UTF-32, or UTF-16 without a "
            f"byte order mark. {_ENCODING_REMEDY}"
        )
    return text.lstrip("\ufeff")


def _normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _raise_if_missing(path: str, columns: Sequence[str], names: Iterable[str]) -> None:
    keys = set(map(fold_name, names))
    if missing_columns := [column for column in columns if fold_name(column) not in keys]:
        raise ValueError(
            f"{path} has no column {quote_names(missing_columns)}. Its columns are {quote_names(names)}. "
            "Pass the column of the correct answer as expected=, or expected=None if there is none."
        )
