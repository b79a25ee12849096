"""Each example, replayed from a real model's recording. `pytest -s` shows what they print."""

import json

import citations
import email_writer
import entities
import providers
import pytest
import question
import refunds
import repair
import retrieval
import reviews
import tweets
import web
from fastapi.testclient import TestClient


@pytest.fixture(autouse=True)
def print_heading(request):
    print(f"\n\n--- {request.node.name.removeprefix('test_')}")


def test_repair():
    outcome = repair.main()
    assert outcome.repaired
    assert len(outcome.value.split()) <= 12


def test_tweets():
    assert tweets.main() == tweets.TWEETS[:1]


def test_question():
    assert "Jupiter" in question.main().answer


def test_entities():
    extracted = entities.main().value
    assert "Marie Curie" in extracted.people
    assert "Paris" in extracted.places


def test_email_writer():
    email = email_writer.main()
    assert "olivia" in email
    assert email.islower()


def test_citations():
    cited = citations.main()
    assert "weeks" in cited.answer
    assert 2 in cited.passages


def test_retrieval():
    outcome = retrieval.main()
    assert "30" in outcome.value.answer
    span = outcome.spans[0]
    assert span.source == "returns"
    assert retrieval.DOCUMENTS["returns"][span.start : span.end] == outcome.value.citations[0].quote


def test_web():
    response = TestClient(web.app).get("/slogan/stream", params={"product": "a bicycle"})
    *updates, final_update = map(json.loads, response.iter_lines())
    print([update["delta"] for update in updates], final_update)
    streamed_text = "".join(
        update["delta"] for update in updates if update["attempt"] == updates[-1]["attempt"]
    )
    assert streamed_text.strip() == final_update["slogan"]


def test_reviews():
    assert [outcome.value for outcome in reviews.main()] == ["positive", "negative"] * 2


@pytest.mark.parametrize("prefix", ["openai-responses", "anthropic"])
def test_providers(prefix):
    assert providers.main(prefix) == providers.Trip(origin="Vienna", destination="Rome")


def test_refunds():
    outcome = refunds.main()
    assert outcome.refused_tool_calls
    assert [call.arguments["amount"] for call in outcome.tool_calls if call.name == "refund"] == [75.5]
