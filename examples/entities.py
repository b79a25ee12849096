"""Extract entities, each copied from the text, and have the model review its answer until it is done."""

from pydantic import BaseModel, ConfigDict

from llm_contracts import Reflect, checks, contract, ensures, prompt, run

TEXT = "Marie Curie left Warsaw for Paris in November 1891, where she later met Pierre Curie."


class Entities(BaseModel):
    model_config = ConfigDict(extra="forbid")

    people: list[str]
    places: list[str]
    dates: list[str]


@contract(strategy=Reflect("Every person, place and date in the text is listed, once."), attempts=10)
@ensures(checks.quoted_from("text"))
@ensures(checks.unique())
def extract(text: str) -> Entities:
    return prompt(f"Text: {text}\n\nWhich people, places and dates does the text name?", model="smollm3:3b")


def main():
    outcome = run(extract, TEXT)
    for number, attempt in enumerate(outcome.attempts, 1):
        print(f"round {number}{' (done)' if attempt.done else ''}: {attempt.value!r}")
    return outcome


if __name__ == "__main__":
    main()
