"""One contract on three APIs. Only the prefix of the model's name differs."""

from pydantic import BaseModel

from llm_contracts import configure, ensures, prompt


class Trip(BaseModel):
    origin: str
    destination: str


@ensures(lambda result, text: result.origin in text and result.destination in text, "Copy the names exactly.")
def read_trip(text: str) -> Trip:
    return prompt(f"Where does this trip start and end? {text}", max_tokens=100)


def main(prefix):
    with configure(model=f"{prefix}:smollm2:1.7b"):
        trip = read_trip("We take the night train from Vienna to Rome.")
    print(f"{prefix}: {trip}")
    return trip


if __name__ == "__main__":
    for prefix in ("openai", "openai-responses", "anthropic"):
        main(prefix)
