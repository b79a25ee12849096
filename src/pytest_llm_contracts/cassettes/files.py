"""The cassette file: its name, its format, and reading and writing it.

Invariant: a file is replaced atomically.
"""

import hashlib
import json
import os
import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from . import filesystem, format_1

FORMAT_VERSION = 3
type Json = dict[str, Any]

ROW_KEY = "(row)"
"""The key of the row's data in a cassette's `outcomes`. It cannot collide with a function name."""
EVALUATIONS_KEY = "(evaluations)"

_PORTABLE_NAME = re.compile(r"(?!(?:con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9_]{1,80}")
_LINES_KEY = re.compile(r"\$+lines")
_ORDER_KEY = "$order"
_RESTORE_HINT = "Restore it from version control, or delete it and run pytest --llm-record."


class CassetteError(Exception):
    """A cassette cannot be read or written."""


@lru_cache(maxsize=32)
def get_cassette_path(directory: Path, owner: str) -> Path:
    module, _, name = owner.partition("::")
    *parents, stem = map(_to_portable_name, [*module.removesuffix(".py").split("/"), name])
    return directory.joinpath(*parents, stem + ".json")


def _to_portable_name(name: str) -> str:
    """Return a portable file name for `name`, unique even on a case-insensitive file system."""
    if _PORTABLE_NAME.fullmatch(name):
        return name
    slug = re.sub(r"[^a-z0-9_]+", "-", name.lower())[:60].strip("-")
    return f"{slug or 'x'}-{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:10]}"


def get_staging_directory(directory: Path) -> Path:
    """Return the directory that holds re-recordings until their test passes.

    It is outside the cassette `directory`, so that they are not committed.
    """
    return Path(os.path.normpath(directory) + ".new")


def get_displaced_directory(directory: Path, test: str) -> Path:
    """Return the directory for the recordings of a row whose id now belongs to another row of `test`."""
    return (
        get_staging_directory(directory)
        / ".displaced"
        / hashlib.sha256(ascii(test).encode()).hexdigest()[:16]
    )


def ignore_in_git(directory: Path) -> None:
    """Exclude the staging directory of the cassette `directory` from version control."""
    if not filesystem.exists(path := get_staging_directory(directory) / ".gitignore"):
        filesystem.write_atomically(path, b"*\n")


def get_fingerprint(outcomes: Json) -> int | None:
    """Return the checksum of the parameters of the row that a cassette was recorded for."""
    fingerprint: int | None = outcomes.get(ROW_KEY, {}).get("fingerprint")
    return fingerprint


def _get_journal_path(path: Path) -> Path:
    return path.with_name(path.name + ".log")


def append_to_journal(path: Path, recording: Json) -> None:
    """Append `recording` to the journal of `path`, without rewriting the cassette.

    `load_cassette` reads the journal, and the next `save_cassette` replaces it.
    """
    try:
        filesystem.append_bytes(_get_journal_path(path), json.dumps(recording).encode() + b"\n")
    except OSError as error:
        raise CassetteError(str(error)) from None


def _read_journal(path: Path) -> list[Json]:
    try:
        lines = filesystem.read_bytes(_get_journal_path(path)).splitlines(keepends=True)
        # The last line is incomplete if the process was killed while writing it.
        recordings = [json.loads(line) for line in lines if line.endswith(b"\n")]
    except FileNotFoundError:
        return []
    except ValueError:
        raise CassetteError(f"The file {_get_journal_path(path)} is corrupt. Delete it.") from None
    return list(filter(_is_recording, recordings))


def load_cassette(path: Path) -> Json:
    """Return the cassette at `path`, or an empty cassette if the file does not exist."""
    try:
        content = filesystem.read_bytes(path)
    except FileNotFoundError:
        return {"recordings": []}
    return parse_cassette(content, str(path), _read_journal(path))


def parse_cassette(content: bytes, path: str, journal: Sequence[Json] = ()) -> Json:
    """Return the cassette in `content`, with the recordings of `journal`. Errors name it as `path`."""
    try:
        cassette: Json = json.loads(content, object_hook=_decode_object)
    except (ValueError, TypeError, RecursionError) as error:
        if re.search(rb"^(?:<{7}|={7}|>{7})", content, re.MULTILINE):
            problem = "holds a merge conflict. Take one side of it, then run pytest --llm-record."
        else:
            problem = f"is cut off or corrupt ({error}). {_RESTORE_HINT}"
        raise CassetteError(f"The cassette {path} {problem}") from None
    version = cassette.get("format_version") if isinstance(cassette, dict) else None
    if type(version) is int and version > FORMAT_VERSION:
        raise CassetteError(
            f"The cassette {path} has format version {version}, but this release reads {FORMAT_VERSION}. "
            "Upgrade pytest-llm-contracts."
        )
    recordings = cassette.get("recordings") if version in (1, 2, FORMAT_VERSION) else None
    if not isinstance(recordings, list) or not all(map(_is_recording, recordings)):
        raise CassetteError(
            f"The file {path} is not a cassette in format version {FORMAT_VERSION}. {_RESTORE_HINT}"
        )
    if version == 1:
        cassette["recordings"] = [format_1.migrate_recording(recording) for recording in recordings]
    cassette["recordings"] += journal
    if version == 2:  # It has no digest of redacted text, so it is matched without one.
        cassette["recordings"] = [{"format_version": 2} | recording for recording in cassette["recordings"]]
    return cassette


def _is_recording(recording: object) -> bool:
    match recording:
        case {"request": {"path": str()}, "response": {"unanswered": str()}}:
            return True
        case {"request": {"path": str()}, "response": {"status": int(), "headers": dict()} as response}:
            return len(response.keys() & {"json", "text", "base64"}) == 1
    return False


def read_header(path: Path) -> Json:
    """Return a cassette's `owner` and `root`. Read only its first lines, unless a formatter moved them."""
    head = filesystem.read_bytes(path, 16_384)
    match = re.match(rb'(\{\s*"format_version": \d+,\s*"owner".*?),\s*"recordings": \[', head, re.DOTALL)
    header: Json = json.loads(match[1] + b"}") if match else load_cassette(path)
    return header


def delete_recordings(path: Path, indexes: Collection[int] | None, should_write: bool) -> int:
    """Delete the recordings at `indexes`, or all for None, and return their count.

    If `should_write` is false, only count them.
    """
    cassette = load_cassette(path)
    remaining = [
        recording
        for index, recording in enumerate(cassette["recordings"])
        if indexes is not None and index not in indexes
    ]
    if should_write and cassette["recordings"]:
        save_cassette(path, cassette["owner"], remaining, cassette.get("outcomes", {}), cassette.get("root"))
    return len(cassette["recordings"]) - len(remaining)


def save_cassette(
    path: Path, owner: str, recordings: list[Json], outcomes: Json, root: str | None = None
) -> None:
    if not recordings:
        filesystem.remove(path)
        filesystem.remove(_get_journal_path(path))
        return
    cassette: Json = {"format_version": FORMAT_VERSION, "owner": owner}
    if root:
        cassette["root"] = root
    cassette |= {"recordings": recordings, "outcomes": outcomes}
    try:
        filesystem.write_atomically(path, format_json(cassette).encode(errors="backslashreplace") + b"\n")
        filesystem.remove(_get_journal_path(path))
    except OSError as error:
        raise CassetteError(
            f"The cassette {path} could not be written, and is unchanged: {error}. Fix that and record again."
        ) from None


def format_json(value: object, preserve_order: bool = True) -> str:
    """Format `value` as JSON, with one line per line of a string, and arrays of numbers on one line."""
    return re.sub(
        r"\n +(?=-?\d)", " ", json.dumps(_encode_value(value, preserve_order), indent=1, ensure_ascii=False)
    )


def _encode_value(value: object, keeps_order: bool) -> object:
    if isinstance(value, str):
        return {"$lines": value.split("\n")} if "\n" in value else value
    if isinstance(value, list):
        return [_encode_value(item, keeps_order) for item in value]
    if not isinstance(value, dict):
        return value
    needs_escape = len(value) == 1 and _LINES_KEY.fullmatch(next(iter(value)))
    encoded = {
        f"${key}" if needs_escape else key: _encode_value(item, keeps_order) for key, item in value.items()
    }
    # The order of a schema's fields matters, and must survive a formatter that sorts keys.
    fields = value.get("properties")
    if (
        keeps_order
        and isinstance(fields, dict)
        and list(fields) != sorted(fields)
        and _ORDER_KEY not in value
    ):
        encoded[_ORDER_KEY] = " ".join(str(sorted(fields).index(name)) for name in fields)
    return encoded


def _decode_object(value: Json) -> object:
    if _ORDER_KEY in value and isinstance(fields := value.get("properties"), dict):
        names = sorted(fields)
        ranks = str(value[_ORDER_KEY]).split()
        if sorted(ranks) == sorted(map(str, range(len(names)))):
            del value[_ORDER_KEY]
            value["properties"] = {names[int(rank)]: fields[names[int(rank)]] for rank in ranks}
    if len(value) == 1:
        [(key, item)] = value.items()
        if key == "$lines":
            return "\n".join(item)
        if _LINES_KEY.fullmatch(key):
            return {key[1:]: item}
    return value
