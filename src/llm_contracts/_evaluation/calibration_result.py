"""The result of `calibrate`."""

from dataclasses import dataclass

from .._calibration.thresholds import Point
from .._engine.failures import escape_unprintable
from .._types import Usage

_COVERAGE_STEP_COUNT = 10


@dataclass(frozen=True, repr=False)
class Calibration:
    """The certified threshold, and its effect on the calibration rows. Its text is a summary."""

    name: str
    max_error_rate: float
    row_count: int
    models: tuple[str, ...]
    signals: tuple[str, ...]
    """The confidence signal of each of `models`."""
    point: Point
    curve: tuple[Point, ...]
    """The result at each threshold, from the highest down. `point` is the certified one."""
    usage: Usage
    """The tokens that `calibrate` used."""

    @property
    def threshold(self) -> float:
        return self.point.threshold

    @property
    def coverage(self) -> float:
        """The share of rows that get an answer."""
        return self.point.answer_count / self.row_count

    @property
    def error_rate(self) -> float:
        """The share of those answers that are wrong."""
        return self.point.wrong_count / self.point.answer_count

    @property
    def tokens_per_call(self) -> float:
        """The mean cost of a call at the threshold, with repairs, samples and escalation."""
        return self.point.token_count / self.row_count

    def get_escalated_share(self, point: Point) -> float:
        """Return the share of rows that go on to a second model at `point`."""
        return 1 - point.answer_counts[0] / self.row_count if len(self.models) > 1 else 0

    def select_points(self) -> list[Point]:
        """Return the certified point, and the first point of each tenth of coverage and of each model."""
        points: dict[tuple[int, ...], Point] = {}
        for point in self.curve:
            counts = (point.answer_count, point.answer_counts[0])
            points.setdefault(
                tuple(_COVERAGE_STEP_COUNT * count // self.row_count for count in counts), point
            )
        return sorted({*points.values(), self.point}, key=lambda point: -point.threshold)

    def __repr__(self) -> str:
        lines = [
            f"{self.name} answers {self.coverage:.0%} of {self.row_count:,} rows, with "
            f"{self.point.wrong_count} wrong. With 90% confidence, at most "
            f"{100 * self.max_error_rate:g}% of such answers are wrong."
        ]
        for model, signal, count in zip(self.models, self.signals, self.point.answer_counts, strict=True):
            lines.append(f"  {escape_unprintable(model) or 'the client'} answers {count:,} rows, by {signal}")
        lines.append("threshold  coverage   wrong  escalated  tokens per call")
        for point in self.select_points():
            lines.append(
                f"{point.threshold:9.6g}  {point.answer_count / self.row_count:8.0%}  "
                f"{point.wrong_count / point.answer_count:6.1%}  "
                f"{self.get_escalated_share(point):9.0%}  {point.token_count / self.row_count:15,.0f}"
                + ("  certified" if point is self.point else "")
            )
        return "\n".join(lines)
