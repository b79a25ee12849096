"""From CSV files to a certified error rate. Both files are model-written and model-labelled."""

from pathlib import Path
from typing import Literal

from llm_contracts import calibrate, contract, load_examples, prompt

DIRECTORY = Path(__file__).parent


@contract(
    examples=load_examples(DIRECTORY / "sentiment_train.csv", expected="label"),
    max_error_rate=0.1,
    calibration=DIRECTORY / "sentiment.calibration.json",
    fallback=lambda outcome: "ask a person",
)
def sentiment(review: str) -> Literal["positive", "negative"]:
    # llama.cpp would otherwise add 20 alternatives for each token to the recording.
    return prompt(f"What is the sentiment? {review}", model="smollm3:3b", temperature=0, top_logprobs=1)


def test_calibration():
    calibration = calibrate(sentiment, load_examples(DIRECTORY / "sentiment_held_out.csv", expected="label"))
    print(f"\n{calibration}")
    assert calibration.coverage >= 0.7


def test_a_clear_review_is_answered():
    assert sentiment("Excellent quality, I love it.") == "positive"


def test_an_unclear_review_goes_to_a_person():
    assert sentiment("It arrived on Tuesday.") == "ask a person"
