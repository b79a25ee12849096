"""The record of a `Calibration`, and its table of errors and cost against coverage."""

from llm_contracts import Calibration

from ..results import CalibrationPoint, CalibrationRecord
from .tables import Section, TableRow


def describe_calibration(calibration: Calibration) -> CalibrationRecord:
    row_count = calibration.row_count
    return CalibrationRecord(
        function=calibration.name,
        rows=row_count,
        max_error_rate=calibration.max_error_rate,
        points=[
            CalibrationPoint(
                threshold=point.threshold,
                coverage=point.answer_count / row_count,
                error_rate=point.wrong_count / point.answer_count,
                escalated=calibration.get_escalated_share(point),
                tokens_per_call=point.token_count / row_count,
                is_certified=point is calibration.point,
            )
            for point in calibration.select_points()
        ],
    )


def build_calibration_section(calibration: CalibrationRecord) -> Section:
    rows = [
        TableRow(
            [
                f"{point['threshold']:.6g}" + (", certified" if point["is_certified"] else ""),
                f"{point['coverage']:.0%}",
                f"{point['error_rate']:.1%}",
                f"{point['escalated']:.0%}",
                f"{point['tokens_per_call']:.0f}",
            ]
        )
        for point in calibration["points"]
    ]
    footer = (
        f"{calibration['function']}, on {calibration['rows']} rows: at the certified threshold, with 90% "
        f"confidence, at most {100 * calibration['max_error_rate']:g}% of answers are wrong."
    )
    header = ["threshold", "coverage", "wrong", "escalated", "tokens per call"]
    return Section("llm calibration", header, rows, [footer])
