"""The scale that a table header, such as `(in millions)`, gives to the amounts in its table."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal

from ._amounts import Amount, shift_decimal
from ._scales import find_header_exponents

_COUNTED_NOUN = re.compile(r" [a-z]")
_PER_SHARE_ROW = re.compile(
    r"(?i)\bexcept\b[^)\n]{0,60}|(?P<row>\b(?:per[ -](?:\w{1,12} ){0,2}share|EPS)\b.*)"
)
_PRICE = re.compile(r"\d[.,]\d\d\Z")
_CELL_END = re.compile(r" ?\)?(?:[^\S\n\t]{0,40}(?:[|\t\n]|\Z)| {1,40}[$£€(]{0,2} ?\d)")


@dataclass
class TableHeaders:
    """A header applies until the next one, and the first header also applies to the amounts before it.

    Headers with no amount between them apply together. So does one in a row's label, with the table's.
    """

    exponents: set[int] = field(default_factory=set)
    previous_exponents: set[int] = field(default_factory=set)
    pending_numbers: list[Decimal] = field(default_factory=list)
    has_rows: bool = False
    cell_starts: set[int] = field(default_factory=set)
    """The indexes, in the last text, of the amounts that are table cells after a header, except prices."""

    def scale_amounts(self, text: str, amounts: list[Amount]) -> Iterator[Decimal]:
        """Yield the values of `amounts` at the scales of their headers. `text` follows earlier texts."""
        headers = deque(find_header_exponents(text))
        header_line_end = -1
        per_share_rows = deque(match.span() for match in _PER_SHARE_ROW.finditer(text) if match["row"])
        self.cell_starts = set()
        for amount in amounts:
            while headers and headers[0][0] <= amount.start:
                index, exponent = headers.popleft()
                self._add_header(exponent)
                if index > header_line_end:
                    line_end = text.find("\n", index)
                    header_line_end = len(text) if line_end < 0 else line_end
            while per_share_rows and per_share_rows[0][1] <= amount.start:
                per_share_rows.popleft()
            is_price = _PRICE.search(amount.literal) is not None
            if is_price and per_share_rows and per_share_rows[0][0] <= amount.start:
                continue
            if _can_take_header_scale(amount, text):
                is_cell = not amount.fields and _CELL_END.match(text, amount.scale.end)
                if self.exponents and is_cell and not is_price:
                    self.cell_starts.add(amount.start)
                if amount.start < header_line_end:
                    self.exponents |= self.previous_exponents
                self.has_rows = bool(self.exponents)
                self.pending_numbers += [*amount.coefficients, *amount.fields]
                yield from self._flush_numbers()
        for _, exponent in headers:
            self._add_header(exponent)
        yield from self._flush_numbers()

    def _add_header(self, exponent: int) -> None:
        if self.has_rows:
            self.previous_exponents, self.exponents, self.has_rows = self.exponents, set(), False
        self.exponents.add(exponent)

    def _flush_numbers(self) -> Iterator[Decimal]:
        while self.exponents and self.pending_numbers:
            number = self.pending_numbers.pop()
            yield from (shift_decimal(number, exponent) for exponent in self.exponents)


def _can_take_header_scale(amount: Amount, text: str) -> bool:
    """Return whether `amount` has no scale, and is neither a year nor a count such as `12 stores`."""
    is_count = (
        amount.literal.isdigit() and not amount.has_currency and _COUNTED_NOUN.match(text, amount.scale.end)
    )
    return not (amount.scale.exponents or amount.unknown_scale or amount.is_year or is_count)
