"""Answer from retrieved documents. Each citation must quote the document that it names."""

from pydantic import BaseModel, Field

from llm_contracts import checks, ensures, prompt, run

DOCUMENTS = {
    "returns": "Keep your receipt. Unused items can be returned within 30 days. Refunds take a week.",
    "shipping": "Orders leave our warehouse within 2 days. Delivery is free above $50.",
    "warranty": "Every bicycle frame has a lifetime warranty.",
}


class Citation(BaseModel):
    document: str
    quote: str


class CitedAnswer(BaseModel):
    citations: list[Citation] = Field(min_length=1)
    answer: str


def retrieve_documents(question: str) -> dict[str, str]:
    words = set(question.lower().split())
    return {key: text for key, text in DOCUMENTS.items() if words & set(text.lower().split())}


@ensures(checks.cited_from("documents", key="document", quote="quote"), at="citations[*]")
def answer_question(question: str, documents: dict[str, str]) -> CitedAnswer:
    sources = "\n".join(f"{key}: {text}" for key, text in documents.items())
    return prompt(f"Documents:\n{sources}\n\n{question}", model="smollm3:3b", temperature=0)


def main():
    question = "Within how many days can I return an item?"
    outcome = run(answer_question, question, retrieve_documents(question))
    print(outcome.value.answer)
    for span in outcome.spans:
        text = DOCUMENTS[span.source]
        print(f"{span.source}: {text[: span.start]}**{text[span.start : span.end]}**{text[span.end :]}")
    return outcome


if __name__ == "__main__":
    main()
