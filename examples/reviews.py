"""Classify many inputs concurrently. A failed call affects only its own outcome."""

from typing import Literal

from llm_contracts import batch, contract, prompt

REVIEWS = [
    "Wonderful kettle, I love it.",
    "It broke after two days. Terrible.",
    "Fast delivery and great quality.",
    "Awful smell, I want my money back.",
]


@contract
def sentiment(review: str) -> Literal["positive", "negative"]:
    return prompt(f"What is the sentiment of this review? {review!r}", temperature=0)


def main():
    outcomes = list(batch(sentiment, REVIEWS, concurrency=4))
    for review, outcome in zip(REVIEWS, outcomes, strict=True):
        print(f"{outcome.value if outcome.ok else outcome.error!r}  {review}")
    return outcomes


if __name__ == "__main__":
    main()
