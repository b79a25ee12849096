"""`Update.partial` is parsed incrementally, and equals a parse of the whole text so far."""

import json

import jiter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from server import build_chat_stream

from llm_contracts import ensures, prompt, stream

TEXTS = st.text('ab"\\,[]{}é', max_size=5)
VALUES = st.recursive(
    st.none() | st.integers() | TEXTS,
    lambda children: st.lists(children, max_size=3) | st.dictionaries(TEXTS, children, max_size=3),
    max_leaves=8,
)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(TEXTS, VALUES, min_size=1, max_size=3), st.integers(1, 5), st.booleans())
def test_each_partial_equals_a_parse_of_its_text(server, value, chunk_size, is_reversed):
    text = json.dumps(value)
    server.set_replies(
        build_chat_stream([text[start : start + chunk_size] for start in range(0, len(text), chunk_size)])
    )
    updates = list(stream(ensures(dict)(lambda: prompt("Hi"))))[:-1]
    for update in reversed(updates) if is_reversed else updates:
        assert update.partial == jiter.from_json(update.text.encode(), partial_mode="trailing-strings")
