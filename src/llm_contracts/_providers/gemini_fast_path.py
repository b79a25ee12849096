"""The fast path through google-genai's streams: a chunk with only text skips the SDK's conversion.

That conversion is most of a stream's CPU time, and `should_return_http_response` does not apply to streams.
The SDK still sends the request, retries, decodes the events and follows continuation tokens. It also converts
the first event, and each one with a finish reason, a tool call, an error or any other field. If one of its
methods is patched or absent, the fast path is skipped, so a tracer sees the SDK's own objects.
"""

import copy
import importlib
from collections.abc import AsyncIterator, Callable, Iterator
from functools import cache, partial
from typing import Annotated, Any

from pydantic import ConfigDict, PlainValidator, ValidationError, create_model
from pydantic.alias_generators import to_camel

from .fast_path import is_unpatched

_MODELS_METHODS = (
    "generate_content_stream",
    "_generate_content_stream_with_continuation",
    "_generate_content_stream",
)
_CLIENT_METHODS = ("request_streamed", "async_request_streamed", "_request", "_async_request")


def bind_generate_stream(models: Any, is_async: bool) -> Callable[..., Any]:
    """Return the equivalent of `models.generate_content_stream`. `models` is not modified."""
    if _is_unmodified(models, _MODELS_METHODS) and _is_unmodified(models._api_client, _CLIENT_METHODS):
        original, models = models, copy.copy(models)
        models._generate_content_stream = partial(_open_chunks_async if is_async else _iter_chunks, original)
    generate: Callable[..., Any] = models.generate_content_stream
    return generate


def _is_unmodified(owner: object, method_names: tuple[str, ...]) -> bool:
    return type(owner).__module__ in ("google.genai.models", "google.genai._api_client") and all(
        is_unpatched(getattr(owner, name, None)) for name in method_names
    )


def _iter_chunks(models: Any, **kwargs: Any) -> Iterator[Any]:
    source = _EventSource(event for event in list[Any]())
    try:
        for chunk in source.attach_to(models)._generate_content_stream(**kwargs):
            yield chunk
            for event in source.events:
                if (text_chunk := source.parse_or_defer(event)) is None:
                    break
                yield text_chunk
    finally:
        source.events.close()


async def _open_chunks_async(models: Any, **kwargs: Any) -> AsyncIterator[Any]:
    source = _EventSource(_iter_no_events())
    chunks = await source.attach_to(models)._generate_content_stream(**kwargs)

    async def iter_chunks() -> AsyncIterator[Any]:
        try:
            async for chunk in chunks:
                yield chunk
                async for event in source.events:
                    if (text_chunk := source.parse_or_defer(event)) is None:
                        break
                    yield text_chunk
        finally:
            await source.events.aclose()

    return iter_chunks()


async def _iter_no_events() -> AsyncIterator[Any]:
    return
    yield


class _EventSource:
    """The decoded events of one HTTP response, which the fast path and the SDK read in turn."""

    def __init__(self, events: Any) -> None:
        self.events = events
        """A sync or async generator, which is empty until the response arrives."""
        self._deferred_events: list[Any] = []
        self._validate = _build_text_chunk_validator()

    def attach_to(self, models: Any) -> Any:
        """Return a copy of `models` that reads its response through this source."""
        return type(models)(_ClientProxy(models._api_client, self))

    def parse_or_defer(self, event: Any) -> Any:
        """Return `event` as a chunk if it has only text. Otherwise queue it for the SDK, and return None."""
        try:
            return self._validate(event)
        except ValidationError:
            self._deferred_events.append(event)
            return None

    def iter_sdk_events(self) -> Iterator[Any]:
        for event in self.events:
            yield event
            while self._deferred_events:
                yield self._deferred_events.pop()

    async def iter_sdk_events_async(self) -> AsyncIterator[Any]:
        async for event in self.events:
            yield event
            while self._deferred_events:
                yield self._deferred_events.pop()


class _ClientProxy:
    """The SDK's API client, with the events of its response redirected to `source`.

    A copy of the client would close the shared connection pool when it is garbage-collected. The response is
    copied because a reference cycle would keep an abandoned connection open.
    """

    def __init__(self, client: Any, source: _EventSource) -> None:
        self._client, self._source = client, source

    def __getattr__(self, name: str) -> Any:
        if name in ("request_streamed", "async_request_streamed"):
            return partial(getattr(type(self._client), name), self)
        return getattr(self._client, name)

    def _request(self, *args: Any, **kwargs: Any) -> Any:
        response = self._client._request(*args, **kwargs)
        self._source.events, response = response.segments(), copy.copy(response)
        response.segments = self._source.iter_sdk_events
        return response

    async def _async_request(self, *args: Any, **kwargs: Any) -> Any:
        response = await self._client._async_request(*args, **kwargs)
        self._source.events, response = response.async_segments(), copy.copy(response)
        response.async_segments = self._source.iter_sdk_events_async
        return response


@cache
def _build_text_chunk_validator() -> Callable[[Any], Any]:
    """Return a validator that accepts only an event with nothing but text, token counts and identifiers."""
    types = importlib.import_module("google.genai.types")
    # The SDK adds up the usage of continued requests, which requires its own class.
    validate_usage = partial(types.GenerateContentResponseUsageMetadata.model_validate, extra="ignore")
    part: Any = _build_subset_model(types.Part, text=str, thought=(bool, None))
    content = _build_subset_model(types.Content, parts=list[part], role=(str, None))
    candidate: Any = _build_subset_model(types.Candidate, content=content, index=(int, None))
    chunk = _build_subset_model(
        types.GenerateContentResponse,
        candidates=list[candidate],
        usage_metadata=(Annotated[Any, PlainValidator(lambda usage: validate_usage(usage))], None),
        model_version=(str, None),
        response_id=(str, None),
        create_time=(str, None),
    )
    validate: Callable[[Any], Any] = chunk.__pydantic_validator__.validate_python
    return validate


def _build_subset_model(sdk_model: Any, **fields: Any) -> Any:
    """Return a model that accepts only `fields`, and has None for each other field of `sdk_model`."""
    config = ConfigDict(alias_generator=to_camel, extra="forbid", strict=True, protected_namespaces=())
    model = create_model(sdk_model.__name__, __config__=config, **fields)
    for name in sdk_model.model_fields.keys() - fields.keys():
        setattr(model, name, None)
    return model
