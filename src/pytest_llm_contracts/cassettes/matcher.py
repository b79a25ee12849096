"""Matches requests against one scope's recordings in memory, and tracks which recordings are used.

Each recording is replayed once. Identical requests are matched in the order in which they were sent or, if
they were concurrent, by their ordering key, such as the index in a batch.
"""

import time
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from . import responses
from .files import Json
from .normalization import Mask, RequestKey, build_match_key

type MatchKey = tuple[int, RequestKey]
"""The sample number and the match key of a normalized request."""


@dataclass(frozen=True)
class Query:
    """The properties of a request that determine which recording it matches."""

    normalized_request: Json
    sample: int = 1
    ordering_key: tuple[int, ...] = ()
    is_concurrent: bool = False
    timeouts: Sequence[float] = ()
    is_retry: bool | None = None
    """None if the client sends no retry header."""
    attempt_id: str | None = None
    """Equal for all requests from one execution of a function body."""


@dataclass(eq=False)
class Playback:
    """One request of this run, replayed or new. A new `recording` has no response until one arrives."""

    key: MatchKey
    query: Query
    recording: Json
    is_new: bool
    start_time: float = field(default_factory=time.monotonic)
    upgraded_request: Json | None = None
    """The request in the current format, if it matched only in format version 2."""

    @property
    def has_successful_response(self) -> bool:
        return "response" in self.recording and not responses.is_error(self.recording["response"])


class RecordingMatcher:
    def __init__(self, recordings: list[Json], masks: Sequence[Mask]) -> None:
        self.recordings, self.masks = recordings, masks
        self.playbacks: list[Playback] = []
        self._unplayed: dict[MatchKey, OrderedDict[int, Json]] = defaultdict(OrderedDict)
        self._preferred: dict[tuple[MatchKey, object], deque[Json]] = defaultdict(deque)
        self.played_keys: set[MatchKey] = set()
        self.played_ids: set[int] = set()
        self._failed: dict[tuple[MatchKey, tuple[int, ...]], Playback] = {}
        for recording in recordings:
            key = (recording.get("sample", 1), build_match_key(recording["request"], masks))
            self._unplayed[key][id(recording)] = recording
            if "item" in recording:
                self._preferred[key, tuple(recording["item"])].append(recording)
            if masks:
                self._preferred[key, build_match_key(recording["request"], ())].append(recording)

    @property
    def unplayed(self) -> list[Json]:
        return [recording for queue in self._unplayed.values() for recording in queue.values()]

    def build_key(self, query: Query) -> MatchKey:
        return query.sample, build_match_key(query.normalized_request, self.masks)

    def play_recording(
        self, query: Query, key: MatchKey, format_version: int | None = None
    ) -> Playback | None:
        """Consume the recording that matches `query`, and return its playback, or None.

        If `format_version` is given, only a recording with that label matches.
        """
        unplayed = self._unplayed.get(key)
        if not unplayed:
            return None
        recording = self._pop_preferred_recording(query, key) or next(iter(unplayed.values()))
        if format_version not in (None, recording.get("format_version")) or _has_shorter_timeout(
            recording, query
        ):
            return None
        del unplayed[id(recording)]
        playback = self._add_playback(Playback(key, query, recording, is_new=False))
        self.update_failure_index(playback)
        return playback

    def _pop_preferred_recording(self, query: Query, key: MatchKey) -> Json | None:
        preference_keys: list[object] = [query.ordering_key] if query.ordering_key else []
        if query.is_concurrent and self.masks:  # Prefer a recording that also matches without masks.
            preference_keys.append(build_match_key(query.normalized_request, ()))
        for preference_key in preference_keys:
            queue = self._preferred.get((key, preference_key))
            while queue:
                recording = queue.popleft()
                if id(recording) in self._unplayed[key]:
                    return recording
        return None

    def find_retried_playback(self, query: Query, key: MatchKey) -> Playback | None:
        """Return the failed playback that `query` retries, or None. Only the last retry is stored."""
        failed = self._failed.get((key, query.ordering_key))
        if failed is None or query.is_retry is False:
            return None
        if query.is_retry or failed.query.attempt_id == query.attempt_id:
            return failed
        return None

    def update_failure_index(self, playback: Playback) -> None:
        failure_key = (playback.key, playback.query.ordering_key)
        if "response" in playback.recording and not playback.has_successful_response:
            self._failed[failure_key] = playback
        elif self._failed.get(failure_key) is playback:
            del self._failed[failure_key]

    def start_recording(self, query: Query, key: MatchKey, labels: Json) -> Playback:
        if query.ordering_key:
            labels = labels | {"item": list(query.ordering_key)}
        return self._add_playback(
            Playback(key, query, {**labels, "request": query.normalized_request}, is_new=True)
        )

    def _add_playback(self, playback: Playback) -> Playback:
        self.playbacks.append(playback)
        self.played_keys.add(playback.key)
        self.played_ids.add(id(playback.recording))
        return playback

    def has_transient_error(self, sample: int, last_only: bool) -> bool:
        recordings = [playback.recording for playback in self.playbacks if playback.key[0] == sample]
        return any(map(responses.is_transient_error, recordings[-1:] if last_only else recordings))

    def get_new_recordings(self, with_errors: bool = False) -> list[Json]:
        new_playbacks = [
            playback for playback in self.playbacks if playback.is_new and "response" in playback.recording
        ]
        return [
            playback.recording
            for playback in new_playbacks
            if with_errors or playback.has_successful_response
        ]

    def get_used_recordings(self, in_row_order: bool = False) -> list[Json]:
        """Return the recordings that a passing test needs for replay.

        An ordering key is stored, as `item`, only if it distinguishes identical requests.
        """
        ordering_key_counts = Counter(
            key for key, _ in {(playback.key, playback.query.ordering_key) for playback in self.playbacks}
        )
        used = []
        playbacks = self.playbacks
        if in_row_order:  # The order of concurrent requests varies, which would make a large diff.
            playbacks = sorted(playbacks, key=lambda playback: playback.query.ordering_key)
        for playback in playbacks:
            recording = {name: value for name, value in playback.recording.items() if name != "item"}
            if recording.get("format_version") == 2:
                del recording["format_version"]
                recording["request"] = playback.upgraded_request or recording["request"]
            if playback.query.ordering_key and ordering_key_counts[playback.key] > 1:
                recording = {"item": list(playback.query.ordering_key), **recording}
            recording.setdefault(
                "response",
                responses.build_missing_response("abandoned", time.monotonic() - playback.start_time),
            )
            used.append(recording)
        return used

    @property
    def is_unchanged(self) -> bool:
        if len(self.playbacks) != len(self.recordings) or any(
            playback.is_new or playback.upgraded_request for playback in self.playbacks
        ):
            return False
        pairs = zip(self.playbacks, self.get_used_recordings(), strict=True)
        return all(playback.recording.get("item") == used.get("item") for playback, used in pairs)


def mark_timed_out(playbacks: Sequence[Playback], timeout: float) -> None:
    """Store `timeout` on those of `playbacks` that were in flight, or else on the last one."""
    recordings = [playback.recording for playback in playbacks]
    pending = [
        recording
        for recording in recordings
        if "response" not in recording or "unanswered" in recording["response"]
    ]
    for recording in pending or recordings[-1:]:
        recording |= {
            "timed_out": timeout,
            "response": recording.get("response", responses.build_missing_response("timeout")),
        }


def _has_shorter_timeout(recording: Json, query: Query) -> bool:
    """Return whether `recording` timed out sooner than `query` would, so that it cannot serve `query`."""
    if "timed_out" not in recording or "unanswered" not in recording["response"]:
        return False
    return not any(timeout <= recording["timed_out"] for timeout in query.timeouts)
