"""The model requests and tool calls that a body makes without the runtime."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from .._types import Reply, ToolCall

type ToolCallSource = Callable[[], list[ToolCall]]


@dataclass
class TrackedActivity:
    """The activity of one run of a body, through a framework or its own tool loop.

    Other modules read the attributes, and change them only through the methods.
    """

    messages: list[Any] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)
    tool_run_count: int = 0
    requires_conversion: bool = False
    """Whether the framework accepts the list from `with_contract` only after a conversion."""
    tool_call_sources: dict[str, ToolCallSource] = field(default_factory=dict)
    overriding_source: ToolCallSource | None = None
    rejected_calls: list[ToolCall] = field(default_factory=list)
    running_tools: Collection[object] = ()
    """The tools that a framework has started and that have not finished."""
    other_result_count: int = 0
    """The number of tool results that a framework generated without running a tool."""

    # Derived from the body's HTTP requests.
    request_count: int = 0
    offers_tools: bool = False
    initial_result_count: int = 0
    sent_results: Counter[str] = field(default_factory=Counter)
    has_pending_tool_request: bool = False
    has_late_http_client: bool = False
    has_unobserved_tools: bool = False

    def get_tool_calls(self) -> list[ToolCall]:
        """Return the tool calls so far."""
        if self.overriding_source:
            return self.overriding_source()
        return [call for source in self.tool_call_sources.values() for call in source()]

    def set_tool_call_source(self, name: str, source: ToolCallSource) -> None:
        self.tool_call_sources[name] = source

    def override_tool_call_sources(self, source: ToolCallSource) -> None:
        """Make `get_tool_calls` use only `source`, even if other sources are set later."""
        self.overriding_source = source

    def track_running_tools(self, running_tools: Collection[object]) -> None:
        """Keep a reference to `running_tools`, which the caller continues to update."""
        self.running_tools = running_tools

    def set_messages(self, messages: Iterable[Any], *, requires_conversion: bool = False) -> None:
        self.messages = list(messages)
        self.requires_conversion |= requires_conversion

    def add_reply(self, reply: Reply) -> None:
        self.replies.append(reply)

    def add_rejected_call(self, tool_call: ToolCall) -> None:
        self.rejected_calls.append(tool_call)

    def add_tool_runs(self, count: int) -> None:
        self.tool_run_count += count

    def ensure_tool_run_count(self, min_count: int) -> None:
        """Increase `tool_run_count` to `min_count` if it is lower."""
        self.tool_run_count = max(self.tool_run_count, min_count)

    def add_other_results(self, count: int) -> None:
        self.other_result_count += count

    def record_initial_results(self, count: int) -> None:
        self.initial_result_count = count

    def record_http_request(self, result_keys: Counter[str], offers_tools: bool) -> None:
        self.request_count += 1
        self.offers_tools |= offers_tools
        self.has_pending_tool_request = False
        self.sent_results |= result_keys

    def record_pending_tool_request(self) -> None:
        self.has_pending_tool_request = True

    def record_late_http_client(self) -> None:
        self.has_late_http_client = True

    def record_unobserved_tools(self) -> None:
        self.has_unobserved_tools = True
