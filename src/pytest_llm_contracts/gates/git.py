"""Reading the cassettes of a git commit."""

import io
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest


@dataclass(frozen=True)
class Commit:
    ref: str
    object_id: str
    root: Path
    blob_ids: dict[str, bytes]
    """The object id of each JSON file in the cassette directory, by path."""

    def iter_files(self) -> Iterator[tuple[str, bytes]]:
        """Yield the name and content of each file. The content is empty if git cannot read it."""
        request = b"".join(blob_id + b"\n" for blob_id in self.blob_ids.values())
        output = io.BytesIO(_run_git(self.root, "cat-file", "--batch", stdin=request).stdout)
        for path in self.blob_ids:
            header = output.readline().split()
            yield f"{self.ref}:{path}", output.read(int(header[2]) + 1) if len(header) == 3 else b""


def _run_git(root: Path, *arguments: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    command = ["git", "--literal-pathspecs", *arguments]
    try:
        return subprocess.run(command, cwd=root, input=stdin, capture_output=True, check=False)
    except OSError as error:
        raise pytest.UsageError(
            f"--llm-baseline needs git. Install it, and add it to PATH: {error}"
        ) from None


def resolve_commit(ref: str, root: Path, cassette_directory: Path) -> Commit:
    """Return the commit that `ref` names in the repository of `root`, or raise a `UsageError`."""
    option, root = f"--llm-baseline={ref!r}", root.resolve()
    revision = _run_git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    object_id = revision.stdout.decode().strip()
    if revision.returncode or not object_id.isalnum():
        is_shallow = _run_git(root, "rev-parse", "--is-shallow-repository")
        if is_shallow.returncode:
            details = is_shallow.stderr.decode(errors="replace").strip()
            problem = f"{root} is not in a git repository that git can read. Run it in a clone. {details}"
        elif is_shallow.stdout.strip() == b"true":
            problem = (
                "this shallow clone has no such commit. Fetch it with git fetch, "
                "or in GitHub Actions, set fetch-depth: 0 on actions/checkout."
            )
        else:
            problem = "git has no such commit. Check the name, or run git fetch."
        raise pytest.UsageError(f"{option}: {problem}")
    listing = _run_git(root, "ls-tree", "-r", "-z", object_id, "--", str(cassette_directory.resolve()))
    if listing.returncode:
        raise pytest.UsageError(
            f"{option}: git cannot list {cassette_directory}. Set llm_cassettes to a directory in the "
            f"repository. {listing.stderr.decode(errors='replace').strip()}"
        )
    entries = [entry.partition(b"\t") for entry in listing.stdout.split(b"\0") if entry.endswith(b".json")]
    return Commit(ref, object_id, root, {os.fsdecode(path): header.split()[2] for header, _, path in entries})
