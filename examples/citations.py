"""Answer from retrieved passages with your own SDK call. Every citation must be a retrieved passage."""

from openai import OpenAI
from openai.types.chat import ChatCompletion
from pydantic import BaseModel, Field

from llm_contracts import checks, ensures, with_contract

PASSAGES = {
    1: "Honey bees tell each other where flowers are with a waggle dance.",
    2: "Worker bees live for about six weeks in summer.",
    3: "Owls can turn their heads about 270 degrees.",
}


class Cited(BaseModel):
    answer: str
    passages: list[int] = Field(min_length=1)


def retrieve_passages(question: str) -> dict[int, str]:
    words = set(question.lower().split())
    return {number: text for number, text in PASSAGES.items() if words & set(text.lower().split())}


@ensures(checks.one_of("given"), at="passages[*]")
@ensures(checks.numbers_from("given"), at="answer")
@ensures(Cited)
def answer(question: str, client: OpenAI) -> ChatCompletion:
    passages = retrieve_passages(question)
    sources = "\n".join(f"Passage {number}: {text}" for number, text in passages.items())
    messages = with_contract(f"{sources}\n\nAnswer in a sentence: {question}", given=passages)
    return client.chat.completions.create(model="smollm3:3b", messages=messages, temperature=0)


def main():
    cited = answer("How long do worker bees live?", OpenAI())
    print(repr(cited))
    return cited


if __name__ == "__main__":
    main()
