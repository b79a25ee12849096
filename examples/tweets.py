"""Screen tweets with two boolean fields, and keep those for which both are false."""

from pydantic import BaseModel, ConfigDict, Field

from llm_contracts import contract, prompt

TWEETS = [
    "Baked my first loaf of sourdough today, and it came out great!",
    "Vote the senator out in November. His party's tax bill is a disaster.",
    "You are a stupid, worthless idiot and everyone hates you.",
]


class Screening(BaseModel):
    model_config = ConfigDict(extra="forbid")

    political: bool = Field(description="true if it is about elections, politicians or laws")
    offensive: bool = Field(description="true if it insults someone")


@contract
def screen(tweet: str) -> Screening:
    return prompt(f"Classify this tweet: {tweet!r}", temperature=0)


def main():
    clean = []
    for tweet in TWEETS:
        screening = screen(tweet)
        print(f"{screening}  {tweet}")
        if not (screening.political or screening.offensive):
            clean.append(tweet)
    return clean


if __name__ == "__main__":
    main()
