"""Error messages for a request that matches no recording."""

import difflib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from weakref import WeakKeyDictionary

lazy from rapidfuzz.distance import Prefix

from llm_contracts._plugin_api import escape_unprintable

from .files import Json, format_json
from .matcher import MatchKey, Query, RecordingMatcher

_MAX_DIFF_LINES = 60
_CONTEXT_LENGTH = 70
_MAX_CANDIDATE_COUNT = 32
_MAX_DISPLAYED_CAUSE_COUNT = 3
_NO_DIGEST = {"redacted": None}


@dataclass(frozen=True)
class Miss:
    text: str
    cause: str
    """A grouping key, equal for misses that the same edit caused."""


def summarize_misses(misses: Sequence[Miss]) -> str:
    """Return one text for each of the most frequent causes of `misses`, with its count."""
    counts = Counter(miss.cause or miss.text for miss in misses)
    first_misses = {miss.cause or miss.text: miss for miss in reversed(misses)}
    displayed = counts.most_common(_MAX_DISPLAYED_CAUSE_COUNT)
    texts = []
    for cause, count in displayed:
        miss = first_misses[cause]
        heading = f"{count} requests have no recording, for the same cause. The first:\n"
        texts.append(heading + miss.text if miss.cause and count > 1 else miss.text)
    if omitted_count := len(misses) - sum(count for _, count in displayed):
        texts.append(f"{omitted_count} more requests failed too, {len(misses)} in total.")
    return "\n\n".join(texts)


def describe_reusable(path: str, source_path: str) -> Miss:
    text = (
        f"No recording in {path}, but {source_path} has one for this request. "
        "Was the test renamed, or the row moved? Recording will reuse it, with no call to the model."
    )
    return Miss(text, "renamed")


def describe_miss(
    matcher: RecordingMatcher, query: Query, key: MatchKey, path: str, rejection_details: str | None
) -> Miss:
    """Explain why `query` matches no recording in the cassette at `path`.

    `rejection_details` describes the recorded reply that a check has just rejected, if any.
    """
    request = query.normalized_request
    if rejection_details:
        text = f"A check rejected the recorded reply, and {path} has no recording of a further attempt."
        return Miss(f"{text}\n{rejection_details}", rejection_details.partition("\n")[2])
    if key in matcher.played_keys:
        return Miss(
            f"No recording left in {path}: this request is now made more often than it was recorded.",
            "more",
        )
    if not matcher.recordings:
        return Miss(f"No recording for this request to {request['path']}: {path} does not exist yet.", "new")
    nearest = _find_nearest_recording(matcher, request)
    if "timed_out" in nearest and nearest["request"] == request:
        text = (
            f"In {path}, this request ran into a timeout of {nearest['timed_out']:g} s. It has more time now."
        )
        return Miss(text, "timeout")
    if nearest["request"] != request and nearest["request"] | _NO_DIGEST == request | _NO_DIGEST:
        text = (
            f"No recording in {path} matches this request, which has changed in text that is redacted. "
            "If that text changes from run to run, give a pattern for it in llm_ignore."
        )
        return Miss(text, "redacted")
    lines = [f"No recording in {path} matches this request. Against the nearest:"]
    if json.dumps(nearest["request"]) == json.dumps(request, sort_keys=True):
        lines.insert(
            0, "A JSON formatter seems to have sorted the keys, and a schema's order matters. Undo that."
        )
    diff = list(
        difflib.unified_diff(
            _format_request_lines(nearest["request"]),
            _format_request_lines(request),
            "recorded",
            "requested",
            lineterm="",
            n=2,
        )
    )
    return Miss("\n".join([*lines, *_truncate_diff(diff)]), _summarize_changed_words(diff))


def _format_request_lines(request: Json) -> list[str]:
    return format_json(
        {name: value for name, value in request.items() if name != "redacted"}, preserve_order=False
    ).splitlines()


class _WordIndex:
    """An inverted index of recorded requests, so that the time for a miss does not grow with their count."""

    def __init__(self, recordings: list[Json]) -> None:
        self.terms = [_extract_terms(recording["request"]) for recording in recordings]
        self._postings: dict[int, list[int]] = defaultdict(list)
        for index, terms in enumerate(self.terms):
            for term in terms:
                self._postings[term].append(index)

    def find_candidates(self, terms: set[int]) -> set[int]:
        """Return the indexes of the recordings that have the rarest of `terms`."""
        if len(self.terms) <= _MAX_CANDIDATE_COUNT:
            return set(range(len(self.terms)))
        postings = sorted((self._postings[term] for term in terms if term in self._postings), key=len)
        return set(islice(chain.from_iterable(postings), _MAX_CANDIDATE_COUNT)) or {0}


_word_indexes: WeakKeyDictionary[RecordingMatcher, _WordIndex] = WeakKeyDictionary()


def _extract_terms(request: Json) -> set[int]:
    """Return the hashes of the words of `request`, and of its pairs of adjacent words."""
    words = re.findall(r"\w+", json.dumps(request, ensure_ascii=False).replace("\\n", " "))
    return set(map(hash, chain(words, pairwise(words))))


def _find_nearest_recording(matcher: RecordingMatcher, request: Json) -> Json:
    if matcher not in _word_indexes:
        _word_indexes[matcher] = _WordIndex(matcher.recordings)
    word_index, terms = _word_indexes[matcher], _extract_terms(request)

    def get_rank(index: int) -> tuple[bool, int, int]:
        is_played = id(matcher.recordings[index]) in matcher.played_ids
        return is_played, len(terms ^ word_index.terms[index]), index

    return matcher.recordings[min(word_index.find_candidates(terms), key=get_rank)]


def _summarize_changed_words(diff: list[str]) -> str:
    """Return the words that `diff` changes, without their context, which differs between tests."""
    removed, added = (
        re.findall(r"\w+|\S", " ".join(line[1:] for line in diff[2:] if line[0] == sign)) for sign in "-+"
    )
    start = Prefix.similarity(removed, added)
    end = Prefix.similarity(removed[start:][::-1], added[start:][::-1])
    removed, added = removed[start : len(removed) - end], added[start : len(added) - end]
    removed_set, added_set = set(removed), set(added)
    if removed_set == added_set:
        return repr((removed, added))
    return repr((sorted(removed_set - added_set), sorted(added_set - removed_set)))


def _truncate_diff(diff: list[str]) -> list[str]:
    changed_lines = [line[1:] for line in diff[2:] if line[0] in "+-"]
    # In one long line, start near the first difference.
    prefix_length = Prefix.similarity(*changed_lines) if len(changed_lines) == 2 else 0
    offset = prefix_length - _CONTEXT_LENGTH if prefix_length > 2 * _CONTEXT_LENGTH else 0
    lines = [
        f"{line[0]}...{line[offset:]}" if offset and line[1:] in changed_lines else line for line in diff
    ]
    return [escape_unprintable(line, 6 * _CONTEXT_LENGTH) for line in lines[:_MAX_DIFF_LINES]]
