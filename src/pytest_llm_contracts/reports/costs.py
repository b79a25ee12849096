"""Summing token usage, and pricing it in dollars."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from llm_contracts import Usage

from ..results import Cost, UsageRecord
from .call_counts import sum_counts


def build_usage_record(model: str | None, usage: Usage) -> UsageRecord:
    return UsageRecord(
        model=model,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        requests=1,
    )


def sum_usage_by_model(records: Iterable[UsageRecord]) -> list[UsageRecord]:
    groups: dict[str | None, list[UsageRecord]] = defaultdict(list)
    for record in records:
        groups[record["model"]].append(record)
    return [
        UsageRecord(
            model=model,
            input_tokens=sum_counts([record["input_tokens"] for record in group]),
            output_tokens=sum_counts([record["output_tokens"] for record in group]),
            cache_read_tokens=sum(record["cache_read_tokens"] for record in group),
            cache_write_tokens=sum(record["cache_write_tokens"] for record in group),
            requests=sum(record["requests"] for record in group),
        )
        for model, group in groups.items()
    ]


def compute_cost(records: Sequence[UsageRecord]) -> Cost:
    prices = list(map(_compute_price, records))
    return Cost(
        requests=sum(record["requests"] for record in records),
        tokens=sum_counts(
            [count for record in records for count in (record["input_tokens"], record["output_tokens"])]
        ),
        dollars=None if None in prices or not prices else sum(filter(None, prices)),
    )


def _compute_price(record: UsageRecord) -> float | None:
    model, request_count = record["model"], record["requests"]
    input_tokens, output_tokens = record["input_tokens"], record["output_tokens"]
    if input_tokens == output_tokens == 0:  # For example, an error response.
        return 0
    if (
        model is None
        or input_tokens is None
        or output_tokens is None
        or _look_up_price(model, 0, 0, 0, 0) is None
    ):
        return None
    # Price the mean request, since some prices depend on the request size.
    counts = (input_tokens, output_tokens, record["cache_read_tokens"], record["cache_write_tokens"])
    return request_count * (_look_up_price(model, *(count // request_count for count in counts)) or 0)


@cache
def _look_up_price(
    model: str, input_tokens: int, output_tokens: int, cache_read_tokens: int, cache_write_tokens: int
) -> float | None:
    try:
        from genai_prices import Usage, calc_price

        usage = Usage(
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read_tokens=cache_read_tokens,
            cache_write_tokens=cache_write_tokens,
        )
        return float(calc_price(usage, model).total_price)
    except ImportError, LookupError, ValueError:
        return None
