"""Measure the false refusals and false passes of `checks.numbers_from` on financial reports.

    python benchmarks/number_checks.py [dev|test_gold]

TAT-QA: Zhu et al., 2021, CC BY 4.0. It is fetched on first use, and never committed. Each answer
span with one number and a labelled scale gives a correct amount. Wrong amounts are derived from it.
"""

import json
import re
import sys
from collections import Counter
from decimal import Decimal

from labelled import DOWNLOAD_PATHS, fetch_data_set

from llm_contracts import checks

EXPONENTS = {"thousand": 3, "million": 6, "billion": 9}
REPOSITORY_PATH = "NExTplusplus/TAT-QA/870accc41953dcde885aabeb963d94aabdc0fbc3/dataset_raw"


def load_reports(split):
    """Yield each report's text, with the digits and scale of each labelled amount."""
    name = f"tatqa_dataset_{split}.json"
    DOWNLOAD_PATHS[name] = f"{REPOSITORY_PATH}/{name}"
    for report in json.loads(fetch_data_set(name)):
        lines = [paragraph["text"] for paragraph in report["paragraphs"]]
        lines += [f"| {' | '.join(row)} |" for row in report["table"]["table"]]
        amounts = [
            (match[1], question["scale"] or match[2])
            for question in report["questions"]
            if question["answer_type"] in ("span", "multi-span")
            for span in question["answer"]
            if (match := re.fullmatch(r"[$£€]? ?(\d[\d,]*(?:\.\d+)?)(?: (\w+))?", span.strip()))
            and (question["scale"] or match[2]) in EXPONENTS
        ]
        yield "\n".join(lines), amounts


def build_cases(digits, scale):
    """Yield the name, the answer and its correctness, for each variant of one amount."""
    number = Decimal(digits.replace(",", ""))
    yield "correct, as a number", number.scaleb(EXPONENTS[scale]), True
    yield "correct, as text", f"It was ${digits} {scale}.", True
    for other_scale in EXPONENTS.keys() - {scale}:
        yield "wrong scale, as a number", number.scaleb(EXPONENTS[other_scale]), False
        yield "wrong scale, as text", f"It was ${digits} {other_scale}.", False
    for suffix in ("T", " crore", " Billionen", "-trillion"):
        yield "wrong scale, other notation", f"It was ${digits}{suffix}.", False
    yield "wrong digit", f"It was ${digits[:-1]}{(int(digits[-1]) + 3) % 10} {scale}.", False


def main(split="test_gold"):
    check = checks.numbers_from("text")
    case_counts, error_counts = Counter(), Counter()
    for text, amounts in load_reports(split):
        source = check.prepare(text)
        for digits, scale in amounts:
            for name, answer, is_correct in build_cases(digits.rstrip(","), scale):
                case_counts[name] += 1
                error_counts[name] += check(answer, source)[0] != is_correct
    for name, count in case_counts.items():
        print(f"{name}: {error_counts[name]} errors in {count} ({error_counts[name] / count:.1%})")


if __name__ == "__main__":
    main(*sys.argv[1:])
