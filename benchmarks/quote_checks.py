"""Measure the false refusals and false passes of `quoted_from` on answer spans in 12 languages.

XQuAD: Artetxe et al., 2020, DeepMind, CC BY-SA 4.0. It is downloaded on first use. Pass files in SQuAD's
format, such as those of MLQA, to measure on other data.
"""

import argparse
import json
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

from labelled import DOWNLOAD_PATHS, fetch_data_set

from llm_contracts import checks, ensures, run

LANGUAGES = ["ar", "de", "el", "en", "es", "hi", "ro", "ru", "th", "tr", "vi", "zh"]
XQUAD_PATH = "google-deepmind/xquad/7d30520c717524000f0d9d2f9c10a069acd9d285"
LIGATURES = {"ffi": "ﬃ", "ff": "ﬀ", "fi": "ﬁ", "fl": "ﬂ", "...": "…"}
NUMBER_TAIL = re.compile(r"\d+(?:[.,\xa0\u202f]| (?=\d{3}\b))(\d+)")


@ensures(checks.quoted_from("source"))
def return_quote(source: str, quote: str) -> str:
    return quote


@cache
def typeset_text(text):
    """Return `text` as a PDF might give it: with ligatures, and each long lowercase word hyphenated."""
    text = re.sub(
        r"\b[^\W\d_]{8,}\b",
        lambda word: f"{word[0][:4]}-\n{word[0][4:]}" if word[0].islower() else word[0],
        text,
    )
    for letters, ligature in LIGATURES.items():
        text = text.replace(letters, ligature)
    return text


def iter_cases(paragraphs):
    """Yield the category, the source, the quote and the expected verdict of each case."""
    for index, paragraph in enumerate(paragraphs):
        source = paragraph["context"]
        for question in paragraph["qas"]:
            for answer in question["answers"][:1]:
                quote = answer["text"].strip()
                yield "answer span", source, quote, True
                if quote not in typeset_text(source):
                    yield "answer span, changed by typesetting", typeset_text(source), quote, True
                other = paragraphs[index - 1]["context"]
                if quote.casefold() not in other.casefold():
                    yield "answer of another paragraph", other, quote, False
                if re.match(r"[^\W\d_]{4}", quote) and source.count(quote[1:]) == 1:
                    yield "answer without its first letter", source, quote[1:], False
                if re.search(r"[^\W\d_]{4}$", quote) and source.count(quote[:-1]) == 1:
                    yield "answer without its last letter", source, quote[:-1], False
                if re.match(r"\d", quote) and source.count(quote) == 1 and f" {quote}" in source:
                    signed_source = source.replace(quote, f"-{quote}")
                    yield "number without its inserted sign", signed_source, quote, False
        for number in NUMBER_TAIL.finditer(source):
            if source.count(number[1]) == 1:
                yield "digits after a separator", source, number[1], False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--split", choices=["tune", "report"], default="report", help="alternate articles")
    arguments = parser.parse_args()
    documents = {path.name: path.read_text(encoding="utf-8") for path in arguments.files}
    if not documents:
        names = [f"xquad.{language}.json" for language in LANGUAGES]
        DOWNLOAD_PATHS.update({name: f"{XQUAD_PATH}/{name}" for name in names})
        documents = {name: fetch_data_set(name) for name in names}
    errors = defaultdict(lambda: defaultdict(list))
    for name, document in documents.items():
        articles = json.loads(document)["data"][arguments.split == "report" :: 2]
        paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
        for category, source, quote, expected in iter_cases(paragraphs):
            label = f"False {'refusals' if expected else 'passes'}: {category}"
            errors[label][name].append(run(return_quote, source, quote).ok != expected)
    for label, errors_by_file in sorted(errors.items()):
        results = [is_error for file_errors in errors_by_file.values() for is_error in file_errors]
        print(f"{label}: {sum(results)} of {len(results)} ({sum(results) / len(results):.1%})")
        print(
            "   ", *(f"{name} {sum(rows)}/{len(rows)}" for name, rows in errors_by_file.items() if any(rows))
        )


if __name__ == "__main__":
    main()
