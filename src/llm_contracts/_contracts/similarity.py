"""Fuzzy string matching, for the suggestions in a repair."""

from collections.abc import Sequence

lazy from rapidfuzz import fuzz, process

_MAX_MATCH_COUNT = 3
_MIN_SIMILARITY = 60


def find_similar_indexes(value: str, texts: Sequence[str], full_match: bool) -> list[int]:
    """Return the indexes of the `texts` that are most similar to `value`, best first.

    Unless `full_match` is set, a text that contains `value` also counts as similar.
    """
    scorer = fuzz.ratio if full_match else fuzz.WRatio
    matches = process.extract(
        value, texts, scorer=scorer, processor=str.lower, limit=_MAX_MATCH_COUNT, score_cutoff=_MIN_SIMILARITY
    )
    return [index for _, _, index in matches]
