"""A change to a tool is a miss, also in a request to which the library adds no text."""

import json

import pytest
from server import build_tool_calls


@pytest.mark.parametrize("model", ["m", "openai-responses:m", "anthropic:m", "google:m"])
@pytest.mark.parametrize(("old", "new"), [("Look up", "Cancel"), ("order: str", "order: int")])
def test_a_changed_tool_is_a_miss(project, model, old, new):
    project.record_and_replay(f"""
        def handle_order(order: str) -> str:
            "Look up an order."

        @contract
        def answer() -> str:
            return prompt("Hi", model={model!r}, tools=[handle_order])

        def test_it():
            answer()
    """)
    project.edit(old, new)
    project.replay(failed=1)


def test_a_version_2_recording_without_its_tools_replays_and_is_upgraded(project):
    project.server.set_replies(build_tool_calls(("handle_order", {"order": "A1"})), "Done.")
    project.record_and_replay("""
        def handle_order(order: str) -> str:
            "Look up an order."
            return "Shipped."

        def test_it():
            assert contract(lambda: prompt("Hi", tools=[handle_order]))() == "Done."
    """)
    [(path, content)] = project.files.items()
    cassette = json.loads(content) | {"format_version": 2}
    for recording in cassette["recordings"]:
        del recording["request"]["contract"]
    path.write_text(json.dumps(cassette))
    project.replay(passed=1)
    project.replay("--llm-record", passed=1)
    project.edit("Look up", "Cancel")
    project.replay(failed=1)
