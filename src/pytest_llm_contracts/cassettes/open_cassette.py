"""One scope's open cassette: redacts requests and responses, and replays or records them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..protocol import PLACEHOLDER_KEY, ModelRequest
from . import format_1, responses
from .files import Json
from .matcher import MatchKey, Playback, Query, RecordingMatcher
from .normalization import Mask, digest_request
from .redaction import (
    Redactor,
    Secrets,
    build_error_redactor,
    build_response_redactor,
    build_secret_restorer,
    get_environment_keys,
    make_json_aware,
    redact_request,
)
from .store import CassetteStore


@dataclass
class OutgoingRequest:
    """A request that has no recording."""

    query: Query
    key: MatchKey
    secrets: Secrets
    account_names: list[str]
    playback: Playback | None = None


class OpenCassette:
    def __init__(
        self,
        cassette_store: CassetteStore,
        masks: Sequence[Mask],
        redact: Redactor | None,
        all_hooks: Redactor | None,
        labels: Json,
    ) -> None:
        """Open the recordings of `cassette_store`.

        `redact` applies the hooks of the test's parent directories. Earlier format versions applied
        `all_hooks`, which are those of the whole run.
        """
        self.cassette_store, self.matcher = cassette_store, RecordingMatcher(cassette_store.recordings, masks)
        self.replayed_count = self.sent_count = 0
        self.secrets: set[str] = set()
        self._labels = labels
        self._api_keys = get_environment_keys() | {"placeholder": PLACEHOLDER_KEY}
        self._has_hooks, self._all_hooks = redact is not None, all_hooks
        self._redact: Redactor = make_json_aware(redact) if redact else str
        self._format_versions = {recording.get("format_version") for recording in cassette_store.recordings}

    def play_request(self, request: ModelRequest, sample: int) -> Json | OutgoingRequest:
        credentials = self._api_keys | request.credentials
        normalized_request, secrets = redact_request(request.normalized_request, credentials, self._redact)
        self.secrets.update(secrets.values())
        if self._has_hooks or len(secrets) > len(credentials):
            normalized_request |= self._build_digest(
                request.normalized_request, credentials, normalized_request
            )
        query = Query(
            normalized_request,
            sample,
            request.ordering_key,
            request.is_concurrent,
            request.timeouts,
            request.is_retry,
            request.attempt_id,
        )
        key = self.matcher.build_key(query)
        failed = self.matcher.find_retried_playback(query, key)
        if failed and failed.is_new:
            del failed.recording["response"]
            self.matcher.update_failure_index(failed)
            return OutgoingRequest(query, key, secrets, request.account_names, failed)
        # A client without a retry header may have been recorded sending the same request twice.
        playback = failed if failed and query.is_retry else self.matcher.play_recording(query, key)
        if playback is None:
            playback = self._play_format_2(request, query)
        if playback is None:
            playback = self._play_format_1(request, query)
        if playback is None:
            playback = failed
        if playback is None:
            return OutgoingRequest(query, key, secrets, request.account_names)
        self.replayed_count += 1
        return _restore_secrets(playback.recording, secrets)

    def _build_digest(self, normalized_request: Json, credentials: Secrets, redacted_request: Json) -> Json:
        """Return a digest field that detects changes in redacted text, or {} if nothing was redacted."""
        unredacted_request = redact_request(normalized_request, credentials, str, keep_conversation=True)[0]
        if unredacted_request == redacted_request:
            return {}
        return {"redacted": digest_request(unredacted_request, self.matcher.masks)}

    def _play_format_2(self, request: ModelRequest, query: Query) -> Playback | None:
        if 2 not in self._format_versions:
            return None
        for redact in (self._redact, make_json_aware(self._all_hooks) if self._all_hooks else str):
            normalized_request = redact_request(
                request.normalized_request, self._api_keys | request.credentials, redact
            )[0]
            variants = [normalized_request]
            # Version 2 stored no `contract` for a request to which the library added only tools.
            if normalized_request.get("contract", {}).keys() == {"tools"}:
                variants.append(
                    {key: value for key, value in normalized_request.items() if key != "contract"}
                )
            for variant in variants:
                legacy_query = replace(query, normalized_request=variant)
                key = self.matcher.build_key(legacy_query)
                if playback := self.matcher.play_recording(legacy_query, key, format_version=2):
                    playback.upgraded_request = query.normalized_request
                    return playback
        return None

    def _play_format_1(self, request: ModelRequest, query: Query) -> Playback | None:
        if 1 not in self._format_versions:
            return None
        normalized_request = redact_request(request.build_format_1_request(), {}, self._all_hooks or str)[0]
        for variant in format_1.list_request_variants(normalized_request):
            query = replace(query, normalized_request=variant)
            if playback := self.matcher.play_recording(
                query, self.matcher.build_key(query), format_version=1
            ):
                return playback
        return None

    def start_request(self, outgoing: OutgoingRequest, reused: Json | None = None) -> Json | None:
        """Register `outgoing` as sent or, given `reused` from another cassette, return that for replay."""
        labels = {"sample": outgoing.query.sample} if outgoing.query.sample > 1 else self._labels
        if outgoing.playback is None:
            outgoing.playback = self.matcher.start_recording(outgoing.query, outgoing.key, labels)
        if reused is None:
            self.sent_count += 1
            return None
        self.replayed_count += 1
        outgoing.playback.recording |= {
            name: reused[name] for name in ("timed_out", "response") if name in reused
        }
        return _restore_secrets(outgoing.playback.recording, outgoing.secrets)

    def store_response(self, outgoing: OutgoingRequest, response: Json, should_save: bool) -> Json | None:
        """Store `response`. Return it as it will be replayed, or None if redaction did not change it."""
        playback = outgoing.playback
        assert playback
        if "timed_out" in playback.recording:  # The response arrived after the call timed out.
            return None
        if 300 <= response.get("status", 0) < 400:  # Only the request after a redirect is stored.
            playback.recording["response"] = response
            self.matcher.playbacks.remove(playback)
            return None
        # aiohttp reports the final response of a redirect chain for the same request.
        if playback not in self.matcher.playbacks[-1:] and "response" in playback.recording:
            self.matcher.playbacks.append(playback)
        if responses.is_error(response):
            redact_secrets = build_error_redactor([*outgoing.secrets.values(), *outgoing.account_names])
        else:
            redact_secrets = build_response_redactor(outgoing.secrets)
        redacted_response = responses.transform_text(response, redact_secrets)
        if redacted_response != response and not responses.is_error(response):
            redacted_response["quotes_secrets"] = True
        playback.recording["response"] = responses.transform_text(redacted_response, self._redact)
        self.matcher.update_failure_index(playback)
        if not (playback.has_successful_response and should_save):
            return None
        self.cassette_store.add_recording(playback.recording, self.matcher.get_new_recordings)
        replayed: Json = _restore_secrets(playback.recording, outgoing.secrets)["response"]
        return None if responses.get_content(replayed) == responses.get_content(response) else replayed


def _restore_secrets(recording: Json, secrets: Secrets) -> Json:
    if not recording["response"].get("quotes_secrets"):
        return recording
    return recording | {
        "response": responses.transform_text(recording["response"], build_secret_restorer(secrets))
    }
