"""The provider interface, which turns a `Request` into a `Reply`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Any, ClassVar, NamedTuple

from .._effects import Steps
from .._limits import Limits
from .._messages import Message
from .._parsing.output_type import ResponseSchema
from .._types import Reply

_STREAM_CHUNK_LENGTH = 4
_TOKEN_LIMIT_PARAMS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Request:
    """A provider-independent model request."""

    model: str
    messages: Sequence[Message]
    params: Mapping[str, Any] = field(default_factory=dict)
    """The user's parameters, passed to the API unchanged."""
    response_schema: ResponseSchema | None = None
    """The requested JSON output, if any."""
    stream: bool = False
    tools: Sequence[ToolSpec] = ()
    may_call_tools: bool = True
    narrowed_schema: ResponseSchema | None = None
    """`response_schema` with fewer values allowed."""
    logprobs: bool = False
    """Whether to request the log probability of each token, if the API has that option."""


class PreparedRequest(NamedTuple):
    """A request converted to the keyword arguments of one SDK."""

    kwargs: dict[str, Any]
    library_fields: tuple[str, ...] = ()
    """The HTTP body fields that the library controls, as dotted paths."""
    has_format: bool = False


class Stream:
    """A streamed reply."""

    def receive_text(self) -> Steps[Iterator[str] | None]:
        """Return the next fragments of the answer's text, or None at the end of the stream."""
        raise NotImplementedError

    def close(self) -> Steps[None]:
        raise NotImplementedError

    def build_reply(self) -> Reply:
        """Return the assembled reply, marked as truncated if the stream did not signal completion."""
        raise NotImplementedError


class _ReplyStream(Stream):
    def __init__(self, reply: Reply) -> None:
        self._reply, self._is_read = reply, False

    def receive_text(self) -> Steps[Iterator[str] | None]:
        yield from ()
        if self._is_read:
            return None
        self._is_read = True
        return map("".join, batched(self._reply.text, _STREAM_CHUNK_LENGTH, strict=False))

    def close(self) -> Steps[None]:
        yield from ()

    def build_reply(self) -> Reply:
        return self._reply


def open_reply_stream(reply: Reply) -> Steps[Stream]:
    """Return a stream of a `reply` that is already complete."""
    yield from ()
    return _ReplyStream(reply)


class Provider:
    """An adapter for one API, bound to one client."""

    name: ClassVar[str]
    """The provider's name in OpenTelemetry."""
    modes: ClassVar[tuple[str, ...]] = ("json_schema", "json_object", "prompt")
    """The supported JSON output modes, in order of preference."""
    optional_param: ClassVar[str | None] = None
    """An optional parameter that the library adds, and that some servers reject."""

    def __init__(self, client: Any, is_awaited: bool) -> None:
        """`is_awaited` says whether the contracted function is async."""
        self.client, self.is_awaited = client, is_awaited

    @property
    def endpoint_url(self) -> str:
        return str(self.client.base_url)

    @property
    def supports_tools(self) -> bool:
        """Whether the API has native tool calls. If not, tools are described in the prompt."""
        return True

    def is_null_default(self, request: Request) -> bool:
        """Return whether the schema sent for `request` uses null for a field that keeps its default."""
        return False

    def can_narrow(self, request: Request) -> bool:
        """Return whether `request.narrowed_form` can be sent.

        It cannot if it exceeds a schema limit, which would change how the reply is parsed.
        """
        if request.narrowed_schema is None:
            return False
        return self.is_null_default(
            replace(request, response_schema=request.narrowed_schema)
        ) == self.is_null_default(request)

    def prepare(self, request: Request, mode: str, include_optional: bool) -> PreparedRequest:
        raise NotImplementedError

    def send(self, prepared: PreparedRequest, limits: Limits) -> Steps[Reply]:
        raise NotImplementedError

    def open_stream(self, prepared: PreparedRequest, limits: Limits) -> Steps[Stream]:
        raise NotImplementedError


def rename_token_limit(params: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Return `params` with the output token limit renamed to `name`.

    Each API names this parameter differently, and `models=` may span several APIs.
    """
    return {name if key in _TOKEN_LIMIT_PARAMS else key: value for key, value in params.items()}


def get_native_turn(api: str, message: Message) -> Any:
    """Return the assistant turn `message` in the native format of `api`, or None if `api` did not send it."""
    return (message.get("native_message") or {}).get(api)
