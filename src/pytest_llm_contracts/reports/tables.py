"""A titled table, independent of the output format."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..results import Cost


@dataclass
class TableRow:
    """A table row. The first cell and `notes` may hold user or model text. The other cells are numeric."""

    cells: list[str]
    notes: list[str] = field(default_factory=list)


@dataclass
class Section:
    title: str
    header: list[str]
    rows: list[TableRow]
    footer: list[str] = field(default_factory=list)


def build_cost_header(costs: Sequence[Cost]) -> list[str]:
    return ["tokens", "cost"] if any(cost["dollars"] is not None for cost in costs) else ["tokens"]


def format_cost_cells(cost: Cost, header: Sequence[str]) -> list[str]:
    if not cost["requests"]:
        return ["-", "-"] if "cost" in header else ["-"]
    tokens = "?" if cost["tokens"] is None else str(cost["tokens"])
    dollars = "?" if cost["dollars"] is None else f"${cost['dollars']:.4f}"
    return [tokens, dollars] if "cost" in header else [tokens]
