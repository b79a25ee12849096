"""A calibration: a chart of the error rate against coverage, beside its table."""

from ...results import CalibrationRecord
from ..calibrations import build_calibration_section
from .markup import PageSection, render
from .tables import render_table

_LEFT, _RIGHT, _TOP, _BOTTOM = 45, 385, 15, 195


def build_calibration_page_section(calibration: CalibrationRecord) -> PageSection:
    points, bound = calibration["points"], calibration["max_error_rate"]
    max_rate = 1.2 * max(bound, *(point["error_rate"] for point in points))

    def to_y(error_rate: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * error_rate / max_rate, 1)

    positions = [
        (round(_LEFT + (_RIGHT - _LEFT) * point["coverage"], 1), to_y(point["error_rate"]))
        for point in points
    ]
    line = " ".join(f"{x},{y}" for x, y in positions)
    markers = [
        t'<circle cx="{x}" cy="{y}" r="{6 if point["is_certified"] else 2.5}"/>'
        for point, (x, y) in zip(points, positions, strict=True)
    ]
    chart = t"""<svg class="curve" viewBox="0 0 400 225" role="img"
aria-label="Wrong answers against coverage">
<path class="axis" d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}"/>
<path class="bound" d="M{_LEFT} {to_y(bound)}H{_RIGHT}"/>
<polyline points="{line}"/>{markers}<text x="{_LEFT + 6}" y="{_TOP + 4}">wrong answers</text>
<g text-anchor="end"><text x="{_LEFT - 5}" y="{to_y(bound) + 4}">{100 * bound:g}%</text>
<text x="{_LEFT - 5}" y="{_BOTTOM + 4}">0%</text>
<text x="{_RIGHT}" y="{_BOTTOM + 20}">coverage 100%</text></g></svg>"""
    table = render_table(build_calibration_section(calibration))
    body = t'<div class="panels"><div class="panel">{chart}</div><div class="panel">{table}</div></div>'
    return PageSection("Calibration", render(body), calibration["function"])
